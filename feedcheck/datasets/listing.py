"""Lists a dataset's files without a stat for each. Hidden names are skipped, which covers ONTAP's `.snapshot`."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.paths import absolute, is_pattern, is_url, unbraced
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.secrets import shareable_url
from feedcheck.base.text_files import read_text
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import conventions
from feedcheck.datasets.file_list import Chunk
from feedcheck.datasets.model import UnknownSample
from feedcheck.datasets.names import LIST_SUFFIXES, LOOSE_SUFFIXES, suffix_of
from feedcheck.io import remote

_NOT_DATA = ("~snapshot", "lost+found", "__MACOSX")
MOST_LIST_BYTES = 2_000_000_000
#: Up to this size a folder is listed in one silent call. A larger one shows progress.
_SMALL_FOLDER_BYTES = 1 << 20


@dataclass
class Listing:
    by_suffix: dict[str, list[Chunk]] = field(default_factory=lambda: defaultdict(list))
    #: Validation and test data beside the training data.
    held_out: list[str] = field(default_factory=list)
    #: Why the layout leaves open what a sample is.
    unknown_sample: UnknownSample | None = None
    #: See `Dataset.signed_urls`.
    signed_urls: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, folder: str, names: Iterable[str]) -> None:
        groups = defaultdict(list)
        for name in sorted(names):
            groups[suffix_of(name)].append(name)
        for suffix, own in groups.items():
            self.by_suffix[suffix].append((folder, os.fsencode("\0".join(own) + "\0")))

    def sifted(self, folder: str, names: list[str]) -> list[str]:
        """The names in a folder that may be training data."""
        self.unknown_sample = self.unknown_sample or conventions.unknown_sample_in(folder, names)
        names = conventions.without_bookkeeping(names)
        held_out = conventions.held_out_among(folder, names)
        self.held_out += [f"{folder}/{name}" for name in held_out]
        return [name for name in names if name not in held_out]


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_DATA


def list_files(places: Sequence[str], tell: Listener) -> Listing:
    """Follows symbolic links, and enters each folder once."""
    listing, folders = Listing(), []
    named: dict[str, set[str]] = defaultdict(set)
    for place in places:
        for path, is_folder in _expanded(place, listing, tell):
            if is_folder:
                folders.append(path)
            else:
                folder, _, name = path.rpartition("/")
                named[folder or ("/" if path.startswith("/") else ".")].add(name)
    entered = _walk(folders, listing, tell)
    for folder, names in named.items():
        if is_url(folder) or not entered or _identity(folder) not in entered:
            listing.add(folder, names)
    listing.held_out = [path for path in listing.held_out if path not in places]
    for chunks in listing.by_suffix.values():
        chunks.sort()
    return listing


def _expanded(place: str, listing: Listing, tell: Listener) -> Iterator[tuple[str, bool]]:
    literal = not is_url(place) and os.path.lexists(place)
    for each in [place] if literal else unbraced(place):
        tell(Progress("Listing files"))
        if is_url(each):
            yield from ((url, False) for url in _remote(each, listing))
        elif is_pattern(each) and not literal:
            matches = [path for path in glob.iglob(each, recursive=True) if not _hidden(os.path.basename(path))]
            if not matches:
                raise InputError(f"{each}: matches no file. Check the pattern, and that its storage is mounted.")
            yield from ((path, suffix_of(path) not in LOOSE_SUFFIXES and os.path.isdir(path)) for path in matches)
        elif stat.S_ISDIR(mode := os.stat(each).st_mode):
            yield each, True
        elif not stat.S_ISREG(mode):
            raise InputError(f"{each}: neither a folder nor a file. Name the folder that holds the dataset.")
        elif each.lower().endswith(LIST_SUFFIXES):
            yield from _listed(each, tell)
        else:
            yield each, False


def _remote(url: str, listing: Listing) -> list[str]:
    found, url = remote.find(url, listing.signed_urls), shareable_url(url)
    root = url.rstrip("/")
    if is_pattern(url) or found == [url] or not all(each.startswith(f"{root}/") for each in found):
        return [each for each in found if each == url or not _hidden(each.rpartition("/")[2])]
    children = defaultdict(set)
    for each in found:
        while len(each) > len(root):
            each, _, name = each.rpartition("/")
            children[each].add(name)
    kept, todo = list[str](), [root]
    while todo:
        folder = todo.pop()
        for name in listing.sifted(folder, [name for name in children[folder] if not _hidden(name)]):
            (todo if f"{folder}/{name}" in children else kept).append(f"{folder}/{name}")
    return kept


def _listed(path: str, tell: Listener) -> Iterator[tuple[str, bool]]:
    """A list file: a path or a URL a line, from the list's own folder, perhaps with a label after it."""
    folder, checked = os.path.abspath(os.path.dirname(path)), 0
    for number, line in enumerate(read_text(Path(path), MOST_LIST_BYTES).split("\n"), start=1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        # MXNet's lists have an index and a label first.
        entry = absolute(re.sub(r'^\d+\t[\d.]+\t|(?<=[.\w"])[ \t,;]+n?\d+$', "", line).strip('"'), folder)
        # Of a million loose files, a few show whether the list is from this folder.
        trusted = suffix_of(entry) in LOOSE_SUFFIXES and (checked := checked + 1) > 10
        if not trusted and not is_url(entry) and ("\0" in entry or not os.path.exists(entry)):
            raise InputError(
                f"{path}, line {number}: {entry[:200]} is not there. Give one path a line, from the list's folder."
            )
        if number % 1000 == 0:
            tell(Progress("Listing files"))
        yield entry, not trusted and os.path.isdir(entry)


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _walk(folders: list[str], listing: Listing, tell: Listener) -> dict[tuple[int, int], object]:
    entered: dict[tuple[int, int], object] = {}
    named = set(folders)

    def scan(folder: str) -> list[str]:
        status = os.stat(folder)
        if entered.setdefault((status.st_dev, status.st_ino), own := object()) is not own:
            return []
        is_small_leaf = status.st_nlink <= 2 and status.st_size <= _SMALL_FOLDER_BYTES
        if folder not in named and is_small_leaf and _plain(folder, listing):
            return []
        names, subfolders = [], set()
        with os.scandir(folder) as entries:
            for entry in entries:
                if not _hidden(entry.name):
                    if _is_folder(entry):
                        subfolders.add(entry.name)
                    elif not entry.is_symlink() and not entry.is_file():
                        continue
                    names.append(entry.name)
                    if len(names) % 1000 == 0:
                        tell(Progress("Listing files"))
        names = listing.sifted(folder, names)
        listing.add(folder, (name for name in names if name not in subfolders))
        return [os.path.join(folder, name) for name in names if name in subfolders]

    while folders:
        found = map_small_calls(scan, sorted(set(folders)), "Listing files", tell)
        folders = [path for subfolders in found for path in subfolders]
    return entered


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return suffix_of(entry.name) not in LOOSE_SUFFIXES and os.path.isdir(entry.path)
    return entry.is_dir()


def _plain(folder: str, listing: Listing) -> bool:
    """Adds a folder in one step if it holds only samples of one suffix, as class folders do. Says whether it did."""
    if not (names := os.listdir(os.fsencode(folder))):
        return True
    blob, ending = b"\0".join(names) + b"\0", os.path.splitext(names[0])[1]
    suffix = os.fsdecode(ending).lower()
    if suffix not in LOOSE_SUFFIXES or blob.count(ending + b"\0") < len(names) or b"\0." in b"\0" + blob:
        return False
    listing.by_suffix[suffix].append((folder, blob))
    return True
