"""Finds the dataset in some places: its format, its files, and what a sample is."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener
from feedcheck.base.units import format_bytes, plural
from feedcheck.datasets import companions, loose, path_tables, recorded, shards
from feedcheck.datasets.declaration import Format, Standing
from feedcheck.datasets.file_list import FileList
from feedcheck.datasets.formats import OPAQUE, format_named
from feedcheck.datasets.kinds import SNIFFED_FILES, UNKNOWN, FilesByKind, Kind, sorted_by_kind
from feedcheck.datasets.listing import Listing, list_files
from feedcheck.datasets.model import Damage, Dataset, NoSamples, SampleOptions, TextFile, UnknownSample
from feedcheck.datasets.names import family_of, suffix_of
from feedcheck.datasets.parallel_shards import unknown_beside_other_format, with_parallel_sets_joined
from feedcheck.datasets.sampling import settle_sample

_NAMED = 3
#: Files of a possible format are the data, beside likely ones, only with this many times their bytes.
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


@dataclass
class ListedFiles:
    """The files in some places, sorted by kind. Only the first bytes of a few have been read."""

    #: The places, for messages.
    where: str
    listing: Listing
    known: FilesByKind


@dataclass
class _Choice:
    """Each kind of file as a dataset, and the one that is most likely meant."""

    usable: dict[Kind, Dataset]
    kind: Kind | None
    damaged: dict[Kind, list[Damage]]
    #: Why files of a known format count as unknown ones here.
    unreadable: UnknownSample | None

    @property
    def dataset(self) -> Dataset | None:
        return self.usable[self.kind] if self.kind else None


def find_dataset(
    places: Sequence[str], tell: Listener, options: SampleOptions | None = None, tolerant: bool = False
) -> Discovery:
    """Lists the places and describes their dataset. More than a little damage is an error, unless `tolerant`."""
    options = options or SampleOptions()
    return dataset_among(list_by_kind(places, tell, options), tell, options, tolerant)


def list_by_kind(places: Sequence[str], tell: Listener, options: SampleOptions) -> ListedFiles:
    where = places[0] if len(places) == 1 else f"{places[0]} and {plural(len(places) - 1, 'other path')}"
    listing = list_files(places, tell)
    if not (known := sorted_by_kind(listing.by_suffix, options.format, tell)).files:
        raise InputError(
            f"{where}: no files. Check that the storage is mounted, or write data with feedcheck generate."
        )
    return ListedFiles(where, listing, known)


def unread_shards(listed: ListedFiles, tell: Listener, options: SampleOptions) -> Dataset | None:
    """The kind of shards with the most bytes, if there are any, with no sample counted yet."""
    found = []
    for kind, chunks in listed.known.chunks.items():
        format = format_named(kind.format)
        if chunks and options.format in (None, kind.format) and _is_sharded(format, options) and not format.used_bytes:
            found.append(shards.unread(format, kind.gzip, list(FileList.shuffled(chunks)), [], tell))
    largest = max(filter(None, found), key=lambda dataset: dataset.bytes, default=None)
    return largest and replace(largest, signed_urls=listed.listing.signed_urls)


def _is_sharded(format: Format, options: SampleOptions) -> bool:
    return bool(format.sharded or (format.divides and format.divides(options)))


def dataset_among(listed: ListedFiles, tell: Listener, options: SampleOptions, tolerant: bool) -> Discovery:
    """Chooses the dataset, and reads as much of it as it takes to count its samples."""
    if options.recorded:
        found = _discovery_for_job(listed, tell, options)
    else:
        choice = _choose(listed, tell, options)
        candidates = list(choice.usable.values())
        named, unknown_sample = path_tables.follow(choice.dataset, candidates, listed.listing, options, tell)
        if named:
            found = _discovery_of_rows(named, listed, tell, options, tolerant)
        else:
            found = _discovery_of(choice, listed, tell, options, tolerant, unknown_sample)
    dataset = replace(found.dataset, signed_urls=listed.listing.signed_urls)
    if not dataset.is_remote:
        with suppress(OSError):
            dataset = replace(dataset, block_bytes=os.stat(dataset.files[0]).st_blksize)
    return replace(found, dataset=dataset)


def _discovery_for_job(listed: ListedFiles, tell: Listener, options: SampleOptions) -> Discovery:
    listing, known, damaged = listed.listing, listed.known, list[Damage]()
    dataset = recorded.dataset_for_job(options.recorded, listing.by_suffix, known, listed.where, damaged, tell)
    used = {suffix_of(path) for each in dataset.parts for path in each.files[:SNIFFED_FILES]}
    others = [FileList.shuffled(chunks[:1])[0] for suffix, chunks in listing.by_suffix.items() if suffix not in used]
    strays = max(0, known.files - len(dataset.files) - dataset.companion_files - len(damaged)) if others else 0
    return Discovery(dataset, sorted(damaged, key=str), strays, others[:_NAMED], listing.held_out)


def _choose(listed: ListedFiles, tell: Listener, options: SampleOptions) -> _Choice:
    listing, known = listed.listing, listed.known
    unreadable = _set_aside_unreadable(known, options)
    damaged: dict[Kind, list[Damage]] = {
        kind: [] for kind, chunks in known.chunks.items() if chunks and options.format in (None, kind.format)
    }
    described = {kind: _describe(kind, known, listing, options, damaged[kind], tell) for kind in damaged}
    usable = {kind: dataset for kind, dataset in described.items() if dataset}
    return _Choice(usable, _likeliest(usable, listing, options) if usable else None, damaged, unreadable)


def _discovery_of_rows(
    named: path_tables.NamedFiles, listed: ListedFiles, tell: Listener, options: SampleOptions, tolerant: bool
) -> Discovery:
    """The files that a table names take the place of the listed ones."""
    listing = named.listing_in_place_of(listed.listing)
    files = ListedFiles(named.table, listing, sorted_by_kind(listing.by_suffix, None, tell))
    own = path_tables.options_for_named_files(options)
    found = _discovery_of(_choose(files, tell, own), files, tell, own, tolerant)
    return replace(found, dataset=path_tables.with_rows_as_samples(found.dataset, named, options, tell))


def _discovery_of(
    choice: _Choice,
    listed: ListedFiles,
    tell: Listener,
    options: SampleOptions,
    tolerant: bool,
    unknown_sample: UnknownSample | None = None,
) -> Discovery:
    listing, known, usable, damaged = listed.listing, listed.known, choice.usable, choice.damaged
    if (kind := choice.kind) is None:
        unrecognized = (damage for _, damage in known.odd if not isinstance(damage, TextFile))
        if first := next(chain(*damaged.values(), unrecognized), None):
            raise first
        raise InputError(
            f"{listed.where}: no {options.format or 'shards, no samples and no images'} among "
            f"{plural(known.files, 'file')}. Name the folder that holds them, give --format files if each file is a "
            "sample, or write data with feedcheck generate."
        )
    if format_named(kind.format).standing(len(usable[kind].files)) < Standing.POSSIBLE:
        # If all of the real data is damaged, say so, and do not measure the plots or weights that lie beside it.
        lost = (each for other in damaged.keys() - usable.keys() for each in damaged[other])
        if first := next((each for each in lost if not isinstance(each, NoSamples)), None):
            raise first
    dataset, candidates = usable[kind], list(usable.values())
    broken = [each for each in damaged[kind] if not isinstance(each, NoSamples)]
    empty = len(damaged[kind]) - len(broken)
    unknown_sample = listing.unknown_sample or unknown_sample or dataset.unknown_sample
    if not unknown_sample:
        unknown_sample = choice.unreadable if kind == UNKNOWN else _outweighed(dataset, candidates)
    if not (unknown_sample or options.fixes_sample or options.sequence_length):
        unknown_sample = unknown_beside_other_format(dataset, candidates)
    dataset = replace(dataset, unknown_sample=unknown_sample)
    if not dataset.sharded:
        arrays = listing.by_suffix.get(".npy", [])
        dataset = loose.with_layout_understood(dataset, known.chunks[kind], arrays, options, tell)
    if format_named(dataset.format).is_picture:
        dataset = loose.without_cut_images(dataset, broken, tell, tolerant)
    broken += _named_like(usable[kind], kind, known)
    if not tolerant and len(broken) > max(10, len(dataset.files) // 10):
        raise InputError(
            f"{broken[0]} {len(broken) - 1:,} more files are damaged: feedcheck inspect --verify lists them."
        )
    dataset = settle_sample(dataset, options)
    if dataset.sharded:
        dataset = shards.noting_missing(dataset)
        if not (options.fixes_sample or dataset.unknown_sample or dataset.clip_s):
            dataset = with_parallel_sets_joined(dataset, options, tell)
    strays = max(0, known.files - len(dataset.files) - dataset.companion_files - len(broken) - empty)
    stray_names = _stray_names(dataset, kind, known, broken)
    return Discovery(dataset, sorted(broken, key=str), strays, stray_names, listing.held_out)


def _set_aside_unreadable(known: FilesByKind, options: SampleOptions) -> UnknownSample | None:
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
        if options.format == format.name:
            raise InputError(f"{why}.")
        known.merge(kind, UNKNOWN)
    return UnknownSample(why) if why else None


def _describe(
    kind: Kind, known: FilesByKind, listing: Listing, options: SampleOptions, damaged: list[Damage], tell: Listener
) -> Dataset | None:
    format, chunks = format_named(kind.format), known.chunks[kind]
    if _is_sharded(format, options):
        return shards.describe(format, kind.gzip, list(FileList.shuffled(chunks)), options, damaged, tell)
    rules = companions.companions_of(chunks, listing.by_suffix)
    if options.format == OPAQUE:
        # Each file is a sample, as the user says, unless it is only a label or a note.
        rules = tuple(rule for rule in rules if suffix_of(rule.new_ending) in known.stray_suffixes)
    elif format.is_picture and not options.format and all(rule.folders == ("/", "/") for rule in rules):
        rules += companions.companions_outside(chunks)
    if not (main := companions.without_companions(chunks, rules)):
        return None
    dataset = loose.describe(kind.format, FileList.shuffled(main), damaged, tell)
    return dataset and companions.with_companions(dataset, rules, tell)


def _likeliest(usable: dict[Kind, Dataset], listing: Listing, options: SampleOptions) -> Kind:
    """Which kind of file is the dataset, where there are several."""
    best = max(usable, key=lambda kind: _precedence(usable[kind]))
    if options.sample_bytes and (listing.unknown_sample or _outweighed(usable[best], list(usable.values()))):
        # The user has given a sample's size, which is of the bulk of the data and not of its index.
        return max(usable, key=lambda kind: usable[kind].bytes)
    return best


def _precedence(dataset: Dataset) -> tuple[Standing, float]:
    """Ranks a candidate for the dataset: by its format's standing, and then by its bytes."""
    standing = format_named(dataset.format).standing(len(dataset.files))
    if standing is Standing.POSSIBLE:
        return Standing.LIKELY, dataset.bytes / _DECISIVE_TIMES
    return standing, dataset.bytes


def _outweighed(dataset: Dataset, others: Sequence[Dataset]) -> UnknownSample | None:
    """Says why the sample is unknown if these shards lie beside far larger files, since they may be only an index."""
    largest = max(others, key=lambda other: other.bytes)
    if not dataset.sharded or largest.bytes < _DECISIVE_TIMES * dataset.bytes:
        return None
    return UnknownSample(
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
