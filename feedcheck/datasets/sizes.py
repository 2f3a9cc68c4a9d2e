"""The size of each file, and which files are only further links to another."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets.file_list import FileList
from feedcheck.datasets.model import Damage
from feedcheck.datasets.store import damage_of
from feedcheck.io import remote

#: Counting goes on while it looks like ending within the first time. That is judged once it has run for the second.
COUNTING_S, _JUDGED_AFTER_S = 30.0, 3.0
#: A count that is given up still takes this many files, which gives ImageNet's bytes to about 1 %.
_LEAST_FILES = 4000
_MOST_BATCH = 256
_FIELDS = attrgetter("st_size", "st_dev", "st_ino", "st_nlink", "st_ctime_ns")
#: An odd multiplier keeps the inodes of one device apart from those of another.
_ODD = np.uint64(0x9E3779B97F4A7C15)

_StatusRow = tuple[int, int, int, int, int]


@dataclass(frozen=True)
class Sizes:
    #: How many of the first files were looked at.
    examined: int
    #: The positions of those that are neither damaged nor a further link to an earlier one, with their sizes.
    positions: NDArray[np.uint32]
    bytes: NDArray[np.int64]
    #: The names that each has in its file system, some of which may be among the files that were not looked at.
    links: NDArray[np.uint16]
    #: How many were further links.
    repeats: int
    #: The bytes that are surely distinct, even where each hard link has an inode of its own, as on some FUSE mounts.
    distinct_bytes: int
    #: How many could not be found or opened. Empty files are not among them.
    missing: int


class _Statuses:
    """What `stat` said of each file. There may be tens of millions, so each takes few bytes."""

    def __init__(self, count: int) -> None:
        self.size, self.identity = np.zeros(count, np.int64), np.zeros(count, np.uint64)
        self.links = np.zeros(count, np.uint16)
        #: Its pages take memory only where a file has several links.
        self.changed = np.zeros(count, np.int64)

    def put(self, start: int, rows: list[_StatusRow]) -> None:
        size, device, inode, links, changed = zip(*rows, strict=True)
        own = slice(start, start + len(rows))
        self.size[own], self.links[own] = size, np.minimum(links, 2**16 - 1)
        self.identity[own] = np.array(inode, np.uint64) + np.array(device, np.uint64) * _ODD
        if max(links) > 1:
            self.changed[own] = changed

    def pick(self, indexes: Any) -> None:
        """Keeps only these files. It goes one column at a time, so that only one is held twice."""
        has_links = bool(self.links.max(initial=0) > 1)
        self.size = self.size[indexes]
        self.identity = self.identity[indexes]
        self.links = self.links[indexes]
        self.changed = self.changed[indexes] if has_links else np.zeros(len(self.size), np.int64)


def sizes_of(files: Sequence[str], damaged: list[Damage], tell: Listener, most_s: float = math.inf) -> Sizes:
    """Finds the files' sizes. If that would take over `most_s`, it takes only the first, so they must be shuffled."""
    if isinstance(files, FileList) and files.is_whole and len(files) > _LEAST_FILES and not is_url(files[0]):
        if found := _in_folder_order(files, damaged, tell, most_s):
            return _summed_up(found)
        files, most_s = files[:_LEAST_FILES], math.inf
    found = _Statuses(len(files))

    def examine(start: int, end: int) -> None:
        found.put(start, [_status(path, damaged) for path in files[start:end]])

    found.pick(slice(_examined(examine, len(files), tell, most_s)))
    return _summed_up(found)


def _in_folder_order(files: FileList, damaged: list[Damage], tell: Listener, most_s: float) -> _Statuses | None:
    """Goes folder by folder, which is several times quicker. A part is no fair sample, so it gives all or None."""
    found, own_damage = _Statuses(len(files)), list[Damage]()

    def examine(start: int, end: int) -> None:
        for first, folder, names in files.by_folder(start, end):
            found.put(first, _statuses_in(folder, names, own_damage))

    if _examined(examine, len(files), tell, most_s) < len(files):
        return None
    damaged += own_damage
    found.pick(files.order)
    return found


def _examined(examine: Callable[[int, int], None], count: int, tell: Listener, most_s: float) -> int:
    """Calls `examine` for batch after batch, and says how many of the first files it was given."""
    batch, began_s, examined = max(1, min(_MOST_BATCH, count // 1000)), time.monotonic(), count

    def next_batch(start: int) -> None:
        nonlocal examined
        elapsed_s = time.monotonic() - began_s
        is_judged = start >= _LEAST_FILES and elapsed_s > min(most_s, _JUDGED_AFTER_S)
        too_slow = is_judged and elapsed_s * count / start > most_s
        # Three quarters of the way, it is better to finish than to lose it all.
        if too_slow and start < 0.75 * count:
            examined = min(examined, start)
        if start < examined:
            examine(start, min(count, start + batch))

    map_small_calls(next_batch, range(0, count, batch), "Reading file sizes", tell)
    return examined


def _summed_up(found: _Statuses) -> Sizes:
    examined, usable, missing = len(found.size), found.size > 0, int(np.count_nonzero(found.links == 0))
    # Links to one file share its cached pages, so only the first counts.
    repeats = _repeats(found.identity, usable)
    usable[repeats] = False
    found.identity = np.zeros(examined, np.uint64)
    positions = np.arange(examined, dtype=np.uint32)
    if not usable.all():
        positions = positions[usable]
        found.pick(positions)
    return Sizes(examined, positions, found.size, found.links, len(repeats), _distinct_bytes(found), missing)


def _repeats(identity: NDArray[np.uint64], usable: NDArray[np.bool_]) -> NDArray[np.intp]:
    in_order = np.sort(identity)
    twice = np.unique(in_order[1:][in_order[1:] == in_order[:-1]])
    suspects = np.flatnonzero(np.isin(identity, twice) & usable) if len(twice) else np.zeros(0, np.intp)
    return np.delete(suspects, np.unique(identity[suspects], return_index=True)[1])


def _distinct_bytes(found: _Statuses) -> int:
    """Files with several links, one size and one moment of their last change are taken to be one file."""
    linked = found.links > 1
    alike = np.column_stack([column[linked].astype(np.int64) for column in (found.size, found.links, found.changed)])
    kinds, names = np.unique(alike, axis=0, return_counts=True)
    return int(found.size.sum(where=~linked) + (kinds[:, 0] * -(-names // kinds[:, 1])).sum())


def _statuses_in(folder: str, names: list[bytes], damaged: list[Damage]) -> list[_StatusRow]:
    """The hot loop. If anything is amiss, the files are looked at again one by one."""
    try:
        fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            stat = os.stat
            rows = [_FIELDS(stat(name, dir_fd=fd)) for name in names]
        finally:
            os.close(fd)
        if min(rows)[0]:
            return rows
    except OSError:
        pass
    return [_status(folder + os.fsdecode(name), damaged) for name in names]


def _status(path: str, damaged: list[Damage]) -> _StatusRow:
    """Gives one file's row. A file that cannot be found is added to `damaged`, and its row is all zeros."""
    try:
        row: _StatusRow = (
            (remote.size_of(path), 0, hash(path) % 2**64, 1, 0) if is_url(path) else _FIELDS(os.stat(path))
        )
    except OSError as error:
        if not isinstance(damage := damage_of(error, path), Damage):
            raise
        damaged.append(damage)
        return 0, 0, 0, 0, 0
    if not row[0]:
        damaged.append(Damage(path, "is empty"))
    return row
