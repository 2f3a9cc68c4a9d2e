"""Finds the dataset in some places, by the content of the files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.base.units import plural
from feedcheck.datasets import gunzip, loose, shards, store
from feedcheck.datasets.file_list import Chunk, FileList
from feedcheck.datasets.formats import OPAQUE, all_formats, format_named
from feedcheck.datasets.formats.files import damage_in_head
from feedcheck.datasets.listing import list_files
from feedcheck.datasets.model import Damage, Dataset, Standing, TextFile
from feedcheck.datasets.names import STRAY_SUFFIXES, family_of

_SNIFFED_FILES, _HEAD_BYTES, _NAMED = 256, 4096, 3


class Kind(NamedTuple):
    format: str
    gzip: bool = False


_OPAQUE = Kind(OPAQUE)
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


@dataclass
class _FilesByKind:
    chunks: dict[Kind, list[Chunk]] = field(default_factory=lambda: defaultdict(list))
    #: Files that are in no format, by suffix. They are damage if they are named like the data.
    odd: list[tuple[str, Damage]] = field(default_factory=list)
    suffixes: dict[Kind, set[str]] = field(default_factory=lambda: defaultdict(set))
    files: int = 0
    stray_names: list[str] = field(default_factory=list)


def find_dataset(places: Sequence[str], tell: Listener, format: str | None = None, tolerant: bool = False) -> Discovery:
    """More than a little damage is an error, unless `tolerant`."""
    where = places[0] if len(places) == 1 else f"{places[0]} and {plural(len(places) - 1, 'other path')}"
    listing, known = list_files(places, tell), _FilesByKind()
    for suffix, chunks in sorted(listing.by_suffix.items()):
        _classify(suffix, chunks, known, format, tell)
    if not known.files:
        raise InputError(
            f"{where}: no files. Check that the storage is mounted, or write data with feedcheck generate."
        )
    damaged: dict[Kind, list[Damage]] = {kind: [] for kind in known.chunks if format in (None, kind.format)}
    described = {kind: _describe(kind, FileList.shuffled(known.chunks[kind]), damaged[kind], tell) for kind in damaged}
    if not (usable := {kind: dataset for kind, dataset in described.items() if dataset}):
        telling = (damage for suffix, damage in known.odd if not isinstance(damage, TextFile))
        if first := next(iter([*(each for own in damaged.values() for each in own), *telling]), None):
            raise first
        raise InputError(
            f"{where}: no {format or 'shards, no samples and no images'} among {plural(known.files, 'file')}. "
            "Name the folder that holds them, or write data with feedcheck generate."
        )
    kind = max(usable, key=lambda kind: _precedence(usable[kind]))
    dataset, broken = usable[kind], damaged[kind]
    if format_named(kind.format).is_picture:
        dataset = loose.without_cut_images(dataset, broken, tell, tolerant)
    families, suffixes = set(map(family_of, dataset.files[:_SNIFFED_FILES])), known.suffixes[kind] - {""}
    others = [] if kind == _OPAQUE else FileList.shuffled(known.chunks[_OPAQUE] or [("", b"")])[:10_000]
    odd = [*known.odd, *(("", Damage(path, f"does not begin as {kind.format} data does")) for path in others)]
    broken += [damage for suffix, damage in odd if suffix in suffixes or family_of(damage.path) in families]
    if not tolerant and len(broken) > max(10, len(dataset.files) // 10):
        raise InputError(
            f"{broken[0]} {len(broken) - 1:,} more files are damaged: feedcheck inspect --verify lists them."
        )
    named = {damage.path for damage in broken}
    rest = (FileList.shuffled(chunks)[0] for other, chunks in known.chunks.items() if other != kind and chunks)
    names = [
        path for path in [*rest, *(damage.path for _, damage in known.odd), *known.stray_names] if path not in named
    ]
    strays = known.files - len(dataset.files) - len(broken)
    return Discovery(dataset, sorted(broken, key=str), strays, names[:_NAMED], listing.held_out)


def _precedence(dataset: Dataset) -> tuple[Standing, float]:
    """The better standing wins, and among equals the most bytes."""
    standing = format_named(dataset.format).standing(len(dataset.files))
    if standing is Standing.DOUBTFUL:
        return Standing.LIKELY, dataset.bytes / _DECISIVE_TIMES
    return standing, dataset.bytes


def _describe(kind: Kind, files: FileList, damaged: list[Damage], tell: Listener) -> Dataset | None:
    if (format := format_named(kind.format)).sharded:
        return shards.describe(format, kind.gzip, list(files), damaged, tell)
    return loose.describe(kind.format, files, damaged, tell)


def _classify(suffix: str, chunks: list[Chunk], known: _FilesByKind, format: str | None, tell: Listener) -> None:
    count = sum(blob.count(b"\0") for _, blob in chunks)
    known.files += count
    if format == OPAQUE:
        known.chunks[_OPAQUE] += chunks
        return
    named_as = next((each for each in all_formats() if suffix in each.suffixes), None)
    if suffix in STRAY_SUFFIXES and not named_as:
        known.stray_names.append(FileList.shuffled(chunks[:1])[0])
        return
    # Some from each part of the tree.
    few = FileList.shuffled(chunks[:: max(1, len(chunks) // 64)] if count > _SNIFFED_FILES else chunks)[:_SNIFFED_FILES]
    kinds = dict(zip(few, map_small_calls(_kind_of, few, "Recognizing files", tell), strict=True))
    usual = Kind(named_as.name) if named_as and not named_as.sharded else _OPAQUE
    if count > len(few) and suffix and sum(kind == usual for kind in kinds.values()) >= 0.9 * len(few):
        # Opening a million files would take longer than the run, so a sample speaks for its suffix.
        known.chunks[usual] += chunks
        known.suffixes[usual].add(suffix)
        return
    rest = [path for path in FileList.shuffled(chunks) if path not in kinds]
    kinds |= zip(rest, map_small_calls(_kind_of, rest, "Recognizing files", tell), strict=True)
    for path, kind in sorted(kinds.items()):
        if kind == _OPAQUE and named_as:
            kind = Damage(path, f"does not begin as {named_as.noun or f'a {suffix} file'} does")
        if isinstance(kind, Damage):
            known.odd.append((suffix, kind))
        else:
            folder, _, name = path.rpartition("/")
            known.chunks[kind].append((folder, os.fsencode(name) + b"\0"))
            found_as = format_named(kind.format)
            known.suffixes[kind] |= found_as.suffixes if found_as.is_picture else {suffix}


def _kind_of(path: str) -> Kind | Damage:
    try:
        with store.opened(path, sparse=True) as file:
            head = file.read(_HEAD_BYTES) or b""
    except Damage as damage:
        return damage
    inner = gunzip.head_of(head)
    for format in all_formats():
        if format.recognizes(head):
            return Kind(format.name)
        if format.may_be_gzipped and format.recognizes(inner):
            return Kind(format.name, gzip=True)
    return damage_in_head(path, head) or _OPAQUE
