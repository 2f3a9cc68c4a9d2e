"""Finds the dataset in some places: its format, its files, and what a sample is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener
from feedcheck.base.units import format_bytes, plural
from feedcheck.datasets import companions, loose, shards
from feedcheck.datasets.file_list import FileList
from feedcheck.datasets.formats import OPAQUE, format_named
from feedcheck.datasets.kinds import SNIFFED_FILES, UNKNOWN, FilesByKind, Kind, sorted_by_kind
from feedcheck.datasets.listing import Listing, list_files
from feedcheck.datasets.model import Damage, Dataset, NoSamples, Sampling, Standing, TextFile
from feedcheck.datasets.names import family_of
from feedcheck.datasets.sampling import sampled

_NAMED = 3
#: Doubtful files are the data, beside likely ones, only with this many times their bytes.
_DECISIVE_TIMES = 10


@dataclass
class Discovery:
    dataset: Dataset
    #: Files of the dataset that are left out.
    damaged: list[Damage]
    #: Other files, and a few of their names.
    strays: int
    stray_names: list[str]
    held_out: list[str]


def find_dataset(
    places: Sequence[str], tell: Listener, sampling: Sampling | None = None, tolerant: bool = False
) -> Discovery:
    """More than a little damage is an error, unless `tolerant`."""
    where = places[0] if len(places) == 1 else f"{places[0]} and {plural(len(places) - 1, 'other path')}"
    sampling, listing = sampling or Sampling(), list_files(places, tell)
    if not (known := sorted_by_kind(listing.by_suffix, sampling.format, tell)).files:
        raise InputError(
            f"{where}: no files. Check that the storage is mounted, or write data with feedcheck generate."
        )
    unreadable = _set_aside_unreadable(known, sampling)
    damaged: dict[Kind, list[Damage]] = {
        kind: [] for kind, chunks in known.chunks.items() if chunks and sampling.format in (None, kind.format)
    }
    described = {kind: _describe(kind, known, listing, sampling, damaged[kind], tell) for kind in damaged}
    if not (usable := {kind: dataset for kind, dataset in described.items() if dataset}):
        telling = (damage for suffix, damage in known.odd if not isinstance(damage, TextFile))
        if first := next(iter([*(each for own in damaged.values() for each in own), *telling]), None):
            raise first
        raise InputError(
            f"{where}: no {sampling.format or 'shards, no samples and no images'} among {plural(known.files, 'file')}. "
            "Name the folder that holds them, or write data with feedcheck generate."
        )
    kind = max(usable, key=lambda kind: _precedence(usable[kind]))
    if format_named(kind.format).standing(len(usable[kind].files)) < Standing.DOUBTFUL:
        # What lies beside the data does not become the data when that is damaged.
        lost = (each for other in described.keys() - usable.keys() for each in damaged[other])
        if first := next((each for each in lost if not isinstance(each, NoSamples)), None):
            raise first
    dataset, broken = usable[kind], [each for each in damaged[kind] if not isinstance(each, NoSamples)]
    empty = len(damaged[kind]) - len(broken)
    if format_named(kind.format).is_picture:
        dataset = loose.without_cut_images(dataset, broken, tell, tolerant)
    broken += _named_like(dataset, kind, known)
    if not tolerant and len(broken) > max(10, len(dataset.files) // 10):
        raise InputError(
            f"{broken[0]} {len(broken) - 1:,} more files are damaged: feedcheck inspect --verify lists them."
        )
    doubt = listing.doubt or (unreadable if kind == UNKNOWN else _outweighed(dataset, list(usable.values())))
    dataset = sampled(replace(dataset, doubt=doubt), sampling)
    strays = max(0, known.files - len(dataset.files) - dataset.companion_files - len(broken) - empty)
    return Discovery(
        dataset, sorted(broken, key=str), strays, _stray_names(dataset, kind, known, broken), listing.held_out
    )


def _set_aside_unreadable(known: FilesByKind, sampling: Sampling) -> str | None:
    """Makes unknown files of those whose samples cannot be told apart here, and says why."""
    why = None
    for kind, chunks in list(known.chunks.items()):
        format = format_named(kind.format)
        if format.local_only and chunks and is_url(chunks[0][0]):
            why = f"Samples of {format.name} files can be counted only on a mount"
        elif format.extra and not format.extra.installed:
            why = ". ".join(format.extra.lacking_for(f"Counting the samples of {format.name} files"))
        else:
            continue
        if sampling.format == format.name:
            raise InputError(f"{why}.")
        known.merge(kind, UNKNOWN)
    return why


def _describe(
    kind: Kind, known: FilesByKind, listing: Listing, sampling: Sampling, damaged: list[Damage], tell: Listener
) -> Dataset | None:
    format, chunks = format_named(kind.format), known.chunks[kind]
    if format.sharded or (format.divides and format.divides(sampling)):
        return shards.describe(format, kind.gzip, list(FileList.shuffled(chunks)), sampling, damaged, tell)
    rules = () if sampling.format == OPAQUE else companions.companions_of(chunks, listing.by_suffix)
    if not (main := companions.without_companions(chunks, rules)):
        return None
    dataset = loose.describe(kind.format, FileList.shuffled(main), damaged, tell)
    return dataset and companions.with_companions(dataset, rules, tell)


def _precedence(dataset: Dataset) -> tuple[Standing, float]:
    """The better standing wins, and among equals the most bytes."""
    standing = format_named(dataset.format).standing(len(dataset.files))
    if standing is Standing.DOUBTFUL:
        return Standing.LIKELY, dataset.bytes / _DECISIVE_TIMES
    return standing, dataset.bytes


def _outweighed(dataset: Dataset, others: Sequence[Dataset]) -> str | None:
    """A small table beside a few huge files may be only their index."""
    largest = max(others, key=lambda other: other.bytes)
    if not dataset.sharded or largest.bytes < _DECISIVE_TIMES * dataset.bytes:
        return None
    return (
        f"The {dataset.format} files have {format_bytes(dataset.bytes)}, but others such as {largest.files[0]} have "
        f"{format_bytes(largest.bytes)}. If the first are the data, give --format {dataset.format}"
    )


def _named_like(dataset: Dataset, kind: Kind, known: FilesByKind) -> list[Damage]:
    """The files that are in no format, though their names say that they belong to the dataset."""
    families, suffixes = set(map(family_of, dataset.files[:SNIFFED_FILES])), known.suffixes[kind] - {""}
    others = [] if kind == UNKNOWN else FileList.shuffled(known.chunks[UNKNOWN] or [("", b"")])[:10_000]
    odd = [*known.odd, *(("", Damage(path, f"does not begin as {kind.format} data does")) for path in others)]
    return [damage for suffix, damage in odd if suffix in suffixes or family_of(damage.path) in families]


def _stray_names(dataset: Dataset, kind: Kind, known: FilesByKind, broken: Sequence[Damage]) -> list[str]:
    named, endings = {damage.path for damage in broken}, tuple(each.new_ending for each in dataset.companions)
    rest = (FileList.shuffled(chunks)[0] for other, chunks in known.chunks.items() if other != kind and chunks)
    paths = [*rest, *(damage.path for _, damage in known.odd), *known.stray_names]
    return [path for path in paths if path not in named and not path.endswith(endings)][:_NAMED]
