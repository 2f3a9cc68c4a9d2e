"""Plans the files that have a recorded job's shape: how many of each kind, how large, and in which folders.

Of several kinds, the first goes into `data/`, and the others into `labels/`, `labels-2/` and so on, under the same
names. Samples are noise that does not compress, but the framing of small records does, as in the job's own shards.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.errors import InputError
from feedcheck.base.units import format_bytes, format_size_option, plural
from feedcheck.datasets import jpeg
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.formats import OPAQUE

#: A sample is made in memory.
MOST_SAMPLE_BYTES = 1e9
#: A kind with this many files a sample, or more, has files of its own for each.
_NEARLY_ONE = 0.9
#: The finder pairs a file with no more than eight others, each of which a third of the samples must have.
_MOST_FOLDERS_A_KIND, _LEAST_PAIRED = 8, 1 / 3
#: More files than this go into class folders, even if they are shards.
_MOST_IN_A_FOLDER = 50_000
#: The data may exceed its size by this much, so that files keep theirs.
_SIZE_MARGIN = 1.02


@dataclass(frozen=True)
class FileSet:
    """The files of one kind below one folder."""

    folder: str
    files: int
    file_bytes: int
    file_sd_bytes: int
    #: The samples that all of them together hold a part of.
    samples: int
    #: Whether they hold noise alone, and are not in the dataset's format.
    opaque: bool
    #: Whether they lie in class folders, as loose files do, and shards if there are very many.
    loose: bool


def file_sets_for(
    format: Format, kinds: Sequence[FileKind], size_bytes: int, workers: int
) -> tuple[list[FileSet], list[str]]:
    """Gives the sets, the main one first, and a sentence for each way in which they depart from the record."""
    kinds = list({id(own): own for own in (_owner(kind, kinds) for kind in kinds)}.values())
    stored_bytes = sum(_files_written_per_sample(kind) * kind.file_bytes for kind in kinds)
    if stored_bytes > size_bytes * _SIZE_MARGIN:
        raise InputError(f"--size is less than one sample, which takes {format_bytes(stored_bytes)}. Give more.")
    main, samples, notes = kinds[0], max(1, round(size_bytes / stored_bytes)), []
    if _files_written_per_sample(main) < 1:
        file_and_companions = stored_bytes / _files_written_per_sample(main)
        fitting = size_bytes / file_and_companions
        files = min(round(fitting), math.floor(fitting * _SIZE_MARGIN))
        # Workers that stream need a file each.
        is_streamed = main.order == "sequential"
        wanted = workers if is_streamed else 1
        fix = f"Give --size {format_size_option(wanted * file_and_companions)} or more"
        fix += " for each GPU." if is_streamed else "."
        if not files:
            files = min(wanted, samples)
            kinds = [_shrunk(kind, fitting / files) for kind in kinds]
            sizes = f"{format_bytes(kinds[0].file_bytes)} each, where the job's have {format_bytes(main.file_bytes)}"
            notes.append(f"The files have {sizes}, since --size is less than one of those. {fix}")
        elif files < wanted:
            notes.append(f"The job has {workers} workers, and this size holds only {plural(files, 'shard')}. {fix}")
        samples = max(files, round(files / _files_written_per_sample(kinds[0])))
    sets = [each for place, kind in enumerate(kinds) for each in _sets_of(kind, samples, format, is_main=not place)]
    if len(sets) > 1:
        folders = ["data", "labels", *(f"labels-{number}" for number in range(2, len(sets)))]
        sets = [replace(each, folder=folder) for each, folder in zip(sets, folders, strict=True)]
    if written_format(format, sets) != format.name:
        notes.append(
            f"The files have the sizes of the job's {format.name} files, but hold noise. So only a run with this "
            "workload can use them."
        )
    return sets, notes


def written_format(format: Format, sets: Sequence[FileSet]) -> str:
    """Noise is in no format, unless it stands for tokens."""
    return OPAQUE if sets and sets[0].opaque and not format.holds_tokens else format.name


def _files_written_per_sample(kind: FileKind) -> float:
    files = kind.sample_bytes / kind.file_bytes
    # A loader may open a file for each sample and stop short of its end. Under half of it is replayed as a piece.
    stops_short = kind.order == "sequential" and kind.opens_per_sample >= _NEARLY_ONE and files >= 0.5
    return max(1, round(files)) if files >= _NEARLY_ONE or stops_short else files


def _is_lesser_access(kind: FileKind, other: FileKind) -> bool:
    """Whether `kind` takes a little from the files of `other`, as the reads of a header before a mapping do."""
    is_lesser = kind.sample_bytes < min(other.sample_bytes, kind.file_bytes / 2)
    differs = (kind.order, kind.access == "mmap") != (other.order, other.access == "mmap")
    return kind.file_bytes == other.file_bytes and is_lesser and differs


def _owner(kind: FileKind, kinds: Sequence[FileKind]) -> FileKind:
    """Of the kinds that read the same files as `kind`, the one that takes the most from them."""
    return max(
        (each for each in kinds if _is_lesser_access(kind, each)), key=lambda each: each.sample_bytes, default=kind
    )


def _shrunk(kind: FileKind, fraction: float) -> FileKind:
    """Files that hold many samples come to hold fewer."""
    if _files_written_per_sample(kind) >= 1:
        return kind
    file_bytes = max(kind.sample_bytes, round(kind.file_bytes * fraction))
    return replace(kind, file_bytes=file_bytes, file_sd_bytes=round(kind.file_sd_bytes * fraction))


def _sets_of(kind: FileKind, samples: int, format: Format, is_main: bool) -> Iterator[FileSet]:
    """Where a sample has a few files of this kind, each goes into a parallel folder."""
    per_sample = _files_written_per_sample(kind)
    folders = int(per_sample) if 1 <= per_sample <= _MOST_FOLDERS_A_KIND else 1
    exact = samples * per_sample / folders
    files = max(1, round(exact))
    file_bytes = kind.file_bytes if is_main or exact >= 0.5 else max(1, round(kind.file_bytes * exact))
    if format.sharded:
        record_bytes = min(kind.sample_bytes, kind.file_bytes) - format.overhead_bytes
        # Smaller records would take too long to make, and tokens of 32 bits would compress.
        fits = jpeg.LEAST_BYTES <= record_bytes <= MOST_SAMPLE_BYTES and not format.holds_tokens
        opaque = not (format.write_shard and fits and (is_main or per_sample < _LEAST_PAIRED))
    else:
        fits = format.least_file_bytes <= file_bytes <= MOST_SAMPLE_BYTES and (per_sample >= 1 or format.name != OPAQUE)
        opaque = not (is_main and format.write_sample and fits and (not format.codec or format.codec.installed))
    loose = per_sample >= _LEAST_PAIRED if opaque else not format.sharded
    for number in range(folders):
        is_noise, in_classes = opaque or (loose and number > 0), loose or files > _MOST_IN_A_FOLDER
        yield FileSet("", files, file_bytes, kind.file_sd_bytes, samples, is_noise, in_classes)


def spread_sizes(count: int, mean: float, sd: float, least: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Sizes with just this mean, and about this deviation. As real ones do, they have a long tail of large ones."""
    excess, sizes = max(1.0, mean - least), np.ones(count)
    if sd and count > 1:
        drawn = rng.lognormal(0, math.sqrt(math.log1p((sd / excess) ** 2)), count)
        sizes = np.maximum(0, excess + sd * (drawn - drawn.mean()) / drawn.std())
    return np.asarray(np.rint(mean - excess + sizes * excess / sizes.mean()), np.int64).clip(1)
