"""Finds, in any data, files for each kind that a recorded job reads, and cuts them into that job's samples.

A record has no names, and the storage cannot tell what a file means. So the files are matched to the kinds by their
sizes alone, and are neither parsed nor paired by name. A sample never takes fewer bytes or files than the job's does.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.base.units import format_bytes, percent, plural
from feedcheck.datasets import loose, shards
from feedcheck.datasets.file_kind import OPENED_EACH_TIME, FileKind
from feedcheck.datasets.file_list import Chunk, FileList, count_of
from feedcheck.datasets.formats import OPAQUE, format_named
from feedcheck.datasets.kinds import FilesByKind
from feedcheck.datasets.model import Access, Damage, Dataset
from feedcheck.datasets.sizes import sizes_of
from feedcheck.runs.codes import Code

_FIX = "Name the folder that holds all of the job's data, or write such data with feedcheck generate --workload"
_DIGITS = re.compile(rb"\d+")
_MOST_GROUPS, _MOST_NAME_PATTERNS, _SIZED_FILES = 256, 8, 16
#: A group's few sampled files may differ from a kind's size by this factor. Its mean is held to the next two.
_GROUP_FACTOR, _LEAST_RATIO, _MOST_RATIO = 8, 0.5, 4
#: Kinds whose sizes differ by less than this factor cannot be told apart, and divide one set of files.
_ALIKE = 1.25
#: A recorded mean is no surer than this, and a difference from it is worth a warning beyond the second.
_SAME, _NOTABLE = 0.98, 1.1
#: All smaller files cost the storage the same.
_PAGE_BYTES = 4096
#: Shards may be smaller than the job's, down to so many pieces, since opening them then still costs little.
_LEAST_PIECES = 16
#: From so many opens a sample, larger files would spare the storage real work.
_MANY_OPENS = 0.05
#: A further kind of loose files needs them for the first fraction of the samples. Below the second, any kind warns.
_LEAST_COVERED, _WELL_COVERED = 0.1, 0.9


@dataclass(frozen=True)
class _Group:
    """Files that are named alike, in folders that are named alike."""

    suffix: str
    chunks: list[Chunk]
    mean_bytes: float

    @property
    def bytes(self) -> float:
        return self.mean_bytes * count_of(self.chunks)


def dataset_for_job(
    kinds: Sequence[FileKind],
    by_suffix: dict[str, list[Chunk]],
    known: FilesByKind,
    where: str,
    damaged: list[Damage],
    tell: Listener,
) -> Dataset:
    """Gives the files of the first kind, with those of the others as its `further` datasets."""
    groups, found = list(_groups(by_suffix, tell)), dict[int, Dataset]()
    for places, own in _matched(kinds, groups):
        if not own:
            raise _lacking(where, kinds[places[0]], groups)
        suffix = max(own, key=lambda group: group.bytes).suffix
        formats = (each.format for each, suffixes in known.suffixes.items() if suffix in suffixes)
        format = next(formats, OPAQUE)
        files = FileList.shuffled([chunk for group in own for chunk in group.chunks])
        weights = [kinds[place].sample_bytes / kinds[place].file_bytes for place in places]
        # Each piece is evicted before it is read, so kinds that are read in pieces stay cold even in the same file.
        must_share = len(files) < len(places) and sum(not kinds[place].in_pieces for place in places) <= 1
        parts = [files] * len(places) if must_share else _divided(files, weights)
        for place, part in zip(places, parts, strict=True):
            # An empty label file is no damage.
            dataset = _described(kinds[place], format, part, [] if place else damaged, tell) if part else None
            if dataset is None:
                raise _lacking(where, kinds[place], groups)
            found[place] = replace(_cut(dataset, kinds[place], where), may_be_empty=bool(place))
    main, *further = (found[place] for place in range(len(kinds)))
    # A job that opens a file for each crop reads that file's label again for each too.
    is_cropped = main.in_pieces and kinds[0].opens_per_sample >= OPENED_EACH_TIME
    for place, (dataset, kind) in enumerate(zip(further, kinds[1:], strict=True)):
        needed = min(main.samples, len(main.files)) if is_cropped and kind.is_loose else main.samples
        covered = dataset.samples / needed
        further[place] = replace(dataset, coverage=covered)
        if kind.is_loose and covered < _LEAST_COVERED:
            raise _lacking(where, kind, groups)
        # Kinds that divide one set of files are uneven only by rounding.
        if covered < _WELL_COVERED and _factor(kind.file_bytes, kinds[0].file_bytes) >= _ALIKE:
            message = (
                f"The files of about {format_bytes(kind.file_bytes)} last for only {percent(covered)} of the samples, "
                "and are then read again. So only that fraction of the data counts against the array's cache."
            )
            main = main.with_notice(Code.OTHER_SAMPLES, message)
    return replace(
        main,
        further=tuple(further),
        companion_files=sum({each.files[0]: len(each.files) for each in (main, *further)}.values()) - len(main.files),
        notices=tuple(notice for each in (main, *further) for notice in each.notices),
        sample_is=", and ".join(str(each.sample_is) for each in (main, *further)) + ", as recorded",
    )


def _lacking(where: str, kind: FileKind, groups: Sequence[_Group]) -> InputError:
    largest = max(groups, key=lambda group: group.bytes)
    return InputError(
        f"{where}: the recorded job reads files of about {format_bytes(kind.file_bytes)}, and there are too few such. "
        f"Most of this data is in files of about {format_bytes(largest.mean_bytes)}. {_FIX}."
    )


def _groups(by_suffix: dict[str, list[Chunk]], tell: Listener) -> Iterator[_Group]:
    """Numbers in names are ignored. If that leaves too many groups, so are deep folders, and then whole names."""
    for suffix, chunks in by_suffix.items():
        tell(Progress("Matching files to the recorded job"))
        fine = defaultdict(list)
        for folder, names in chunks:
            folders = tuple(re.sub(r"\d+", "", folder).split("/"))
            for pattern, own in _by_pattern(names).items():
                fine[pattern, folders].append((folder, own))
        depths = range(max(len(folders) for _, folders in fine), -1, -1)
        for with_names, depth in ((with_names, depth) for with_names in (True, False) for depth in depths):
            coarse: dict[tuple[bytes, tuple[str, ...]], list[Chunk]] = defaultdict(list)
            for (pattern, folders), alike in fine.items():
                coarse[pattern if with_names else b"", folders[:depth]] += alike
            if len(coarse) <= _MOST_GROUPS:
                break
        for alike in coarse.values():
            few = FileList.shuffled(alike[:: max(1, len(alike) // 256)])[:_SIZED_FILES]
            sizes = sizes_of(few, [], tell).bytes
            yield _Group(suffix, alike, float(sizes.mean()) if len(sizes) else 0.0)


def _by_pattern(names: bytes) -> dict[bytes, bytes]:
    """Sets `mask_1.png` apart from `img_1.png`. Names with many patterns, such as hashes, stay together."""
    patterns = _DIGITS.sub(b"", names).split(b"\0")[:-1]
    if len(distinct := set(patterns)) > _MOST_NAME_PATTERNS:
        return {b"": names}
    if len(distinct) == 1:
        return {patterns[0]: names}
    pairs = list(zip(patterns, names.split(b"\0")[:-1], strict=True))
    return {each: b"".join(name + b"\0" for pattern, name in pairs if pattern == each) for each in distinct}


def _matched(kinds: Sequence[FileKind], groups: Sequence[_Group]) -> Iterator[tuple[list[int], list[_Group]]]:
    """Gives the places of kinds that are alike, with the groups whose size is nearest to theirs."""
    families: list[list[int]] = []
    for place, kind in enumerate(kinds):
        alike = (each for each in families if _factor(kinds[each[0]].file_bytes, kind.file_bytes) < _ALIKE)
        if family := next(alike, None):
            family.append(place)
        else:
            families.append([place])
    taken = defaultdict(list)
    for group in groups:
        if fitting := [family[0] for family in families if _may_serve(group.mean_bytes, kinds[family[0]])]:
            taken[min(fitting, key=lambda place: _factor(kinds[place].file_bytes, group.mean_bytes))].append(group)
    for family in families:
        own = taken[family[0]]
        if own and not kinds[family[0]].is_loose:
            # Indexes lie beside shards, and are far smaller.
            least_bytes = max(own, key=lambda group: group.bytes).mean_bytes / _GROUP_FACTOR
            own = [group for group in own if group.mean_bytes >= least_bytes]
        yield family, own


def _ratio(size: float, recorded: float) -> float:
    return max(size, _PAGE_BYTES) / max(recorded, _PAGE_BYTES)


def _factor(one: float, other: float) -> float:
    return max(_ratio(one, other), _ratio(other, one))


def _may_serve(mean_bytes: float, kind: FileKind) -> bool:
    if kind.is_loose:
        return bool(mean_bytes) and _factor(mean_bytes, kind.file_bytes) <= _GROUP_FACTOR
    return mean_bytes >= min(_LEAST_RATIO * kind.file_bytes, _LEAST_PIECES * kind.piece_bytes)


def _divided(files: FileList, weights: Sequence[float]) -> Iterator[FileList]:
    start = 0
    for place, weight in enumerate(weights):
        later = len(weights) - place - 1
        end = start + max(1, round((len(files) - start) * weight / sum(weights[place:])))
        end = max(start, min(end, len(files) - later))
        yield files[start:end]
        start = end


def _described(kind: FileKind, format: str, files: FileList, damaged: list[Damage], tell: Listener) -> Dataset | None:
    if kind.is_loose:
        return loose.describe(format, files, damaged, tell)
    dataset = shards.unread(format_named(format), False, list(files), damaged, tell)
    if dataset and (used_bytes := format_named(format).used_bytes):
        sizes = map_in_threads(used_bytes, dataset.files, "Reading file sizes", tell)
        return replace(dataset, shard_sizes=sizes, bytes=sum(sizes))
    return dataset


def _cut(dataset: Dataset, kind: FileKind, where: str) -> Dataset:
    mean_bytes = dataset.bytes / len(dataset.files)
    ratio = _ratio(mean_bytes, kind.file_bytes)
    sizes = (
        f"the recorded job reads files of {format_bytes(kind.file_bytes)}, and these have {format_bytes(mean_bytes)}"
    )
    opens_often = kind.sample_bytes / kind.file_bytes >= _MANY_OPENS
    too_large = ratio > _MOST_RATIO and (kind.is_loose or (not kind.in_pieces and opens_often))
    if too_large or (kind.is_loose and ratio < _LEAST_RATIO):
        raise InputError(f"{where}: {sizes}. {_FIX}.")
    sample_bytes: int | None = kind.sample_bytes
    sample_is = f"{format_bytes(kind.sample_bytes)} of a file"
    if kind.is_loose:
        files = kind.files_read_per_sample / (1 if ratio >= _SAME else ratio)
        sample_bytes = None if files == 1 else math.ceil(files * mean_bytes)
        sample_is = f"{plural(files, 'file')} of {format_bytes(mean_bytes)}"
    if sample_bytes and dataset.bytes < sample_bytes:
        raise InputError(f"{where}: has less than one of the recorded job's samples. {_FIX}.")
    read_bytes: float = dataset.bytes
    access: Access = "stream"
    if kind.in_pieces:
        access = "mmap" if kind.access == "mmap" else "random"
        # What is left of a file beyond its whole pieces is not read in a pass.
        read_bytes = sum(size - size % kind.piece_bytes or size for size in dataset.shard_sizes or ())
    dataset = replace(
        dataset,
        is_recorded=True,
        access=access,
        sample_bytes=sample_bytes,
        samples=max(1, round(read_bytes) // sample_bytes) if sample_bytes else dataset.samples,
        exact=dataset.exact or dataset.sharded,
        piece_bytes=kind.piece_bytes if kind.in_pieces else None,
        sample_is=sample_is,
    )
    if kind.is_loose and _factor(mean_bytes, kind.file_bytes) > _NOTABLE:
        more = "bytes" if ratio > 1 else "files"
        message = f"A sample takes more {more} here than in the job, since {sizes}. Use generate --workload."
        return dataset.with_notice(Code.OTHER_SAMPLES, message)
    return dataset
