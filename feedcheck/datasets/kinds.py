"""Sorts files into formats, by their contents."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import gunzip, store
from feedcheck.datasets.file_list import Chunk, FileList, count_of
from feedcheck.datasets.formats import OPAQUE, all_formats, format_named
from feedcheck.datasets.formats.files import damage_in_head
from feedcheck.datasets.model import Damage, TextFile
from feedcheck.datasets.names import STRAY_SUFFIXES

SNIFFED_FILES, _HEAD_BYTES = 256, 4096
_NEARLY_ALL = 0.9


class Kind(NamedTuple):
    format: str
    gzip: bool = False


UNKNOWN = Kind(OPAQUE)


@dataclass
class FilesByKind:
    chunks: dict[Kind, list[Chunk]] = field(default_factory=lambda: defaultdict(list))
    #: Files that are in no format, by suffix. They are damage if they are named like the data.
    odd: list[tuple[str, Damage]] = field(default_factory=list)
    suffixes: dict[Kind, set[str]] = field(default_factory=lambda: defaultdict(set))
    files: int = 0
    stray_names: list[str] = field(default_factory=list)
    #: The suffixes of the notes and labels that `--format files` leaves out.
    stray_suffixes: set[str] = field(default_factory=set)

    def merge(self, kind: Kind, into: Kind) -> None:
        self.chunks[into] += self.chunks.pop(kind, [])
        self.suffixes[into] |= self.suffixes.pop(kind, set())


def sorted_by_kind(by_suffix: dict[str, list[Chunk]], format: str | None, tell: Listener) -> FilesByKind:
    if format == OPAQUE:
        return _all_opaque(by_suffix)
    known = FilesByKind()
    for suffix, chunks in sorted(by_suffix.items()):
        _classify(suffix, chunks, known, tell)
    if format and format_named(format).takes_any and Kind(format) not in known.chunks:
        known.merge(UNKNOWN, Kind(format))
    return known


def _all_opaque(by_suffix: dict[str, list[Chunk]]) -> FilesByKind:
    """Files that are named as notes or labels are left out, unless they are nearly all that there is."""
    counts = {suffix: count_of(chunks) for suffix, chunks in by_suffix.items()}
    known, strays = FilesByKind(files=sum(counts.values())), counts.keys() & STRAY_SUFFIXES
    if sum(counts[suffix] for suffix in strays) < _NEARLY_ALL * known.files:
        known.stray_suffixes = strays
    for suffix, chunks in sorted(by_suffix.items()):
        if suffix in known.stray_suffixes:
            known.stray_names.append(FileList.shuffled(chunks[:1])[0])
        else:
            known.chunks[UNKNOWN] += chunks
    return known


def _classify(suffix: str, chunks: list[Chunk], known: FilesByKind, tell: Listener) -> None:
    count = count_of(chunks)
    known.files += count
    named_as = next((each for each in all_formats() if suffix in each.suffixes), None)
    stray = suffix in STRAY_SUFFIXES and not named_as
    if stray and not any(suffix in each.shared_suffixes for each in all_formats()):
        known.stray_names.append(FileList.shuffled(chunks[:1])[0])
        return
    # Some from each part of the tree.
    few = FileList.shuffled(chunks[:: max(1, len(chunks) // 64)] if count > SNIFFED_FILES else chunks)[:SNIFFED_FILES]
    kinds = dict(zip(few, map_small_calls(_kind_of, few, "Recognizing files", tell), strict=True))
    if stray and all(kind == UNKNOWN or isinstance(kind, Damage) for kind in kinds.values()):
        known.stray_names.append(few[0])
        return
    usual = Kind(named_as.name) if named_as and not named_as.sharded else UNKNOWN
    are_alike = sum(kind == usual for kind in kinds.values()) >= _NEARLY_ALL * len(few)
    if count > len(few) and suffix and not stray and are_alike:
        # Opening a million files would take longer than the run, so a sample speaks for its suffix.
        known.chunks[usual] += chunks
        known.suffixes[usual].add(suffix)
        return
    rest = [path for path in FileList.shuffled(chunks) if path not in kinds]
    kinds |= zip(rest, map_small_calls(_kind_of, rest, "Recognizing files", tell), strict=True)
    for path, kind in sorted(kinds.items()):
        if kind == UNKNOWN and named_as:
            kind = Damage(path, f"does not begin as {named_as.noun or f'a {suffix} file'} does")
        if stray and (kind == UNKNOWN or isinstance(kind, TextFile)):
            known.stray_names.append(path)
        elif isinstance(kind, Damage):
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
        if format.may_be_gzipped and inner and (format.recognizes(inner) or format.claims(path, inner)):
            return Kind(format.name, gzip=True)
        if format.recognizes(head) or format.claims(path, head):
            return Kind(format.name)
    return damage_in_head(path, head) or UNKNOWN
