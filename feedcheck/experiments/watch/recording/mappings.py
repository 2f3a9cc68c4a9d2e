"""Follows which pages of its mapped data a job touches, since no call shows that.

/proc/PID/pagemap says which pages a process has touched so far, so two looks give those that are new. From Linux 6.7
on it can be scanned, at a cost that goes by what was touched. Before that it must be read, at 8 bytes for every page
that is mapped. Where either would cost too much, evenly spread stripes stand for the rest.
"""

import fcntl
import math
import mmap
import os
import re
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.process_facts import contents, lineage_of, threads_of
from feedcheck.experiments.watch.recording.trace import suffix_code

#: On a fault the kernel also maps what it has of the aligned block around it. So a block is the least that can be seen.
BLOCK_BYTES = max(64 << 10, mmap.PAGESIZE)
#: A look at a process's files of one suffix reads the entries of so many bytes, or scans about so many runs.
_MOST_READ_BYTES, _MOST_SCANNED_RUNS = 4 << 30, 4096
#: A stripe has at least this size. A scan takes a call for each, so it cuts the mappings into no more than so many.
_STRIPE_BYTES, _MOST_SCANNED_STRIPES = 8 << 20, 1024
#: A header lies in at most two huge pages.
_LONGEST_HEADER_BYTES = 4 << 20
_ENTRY_BYTES, _PAGES_A_BLOCK = 8, BLOCK_BYTES // mmap.PAGESIZE
#: From ioctl_pagemap_scan(2). Its argument is size, flags, start, end, walk_end, vec, vec_len, max_pages and 4 masks.
_PAGEMAP_SCAN, _SCAN_ARGUMENT, _PAGE_IS_PRESENT = 0xC0606610, struct.Struct("12Q"), 1 << 3
_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) r\S+ \S+ \S+ (\d+) +(/.*)$", re.MULTILINE)

#: The numbers of some blocks in a process's addresses, in rising order.
Blocks = NDArray[np.int64]
_NO_BLOCKS: Blocks = np.zeros(0, np.int64)


class _Mapping(NamedTuple):
    start: int
    end: int
    inode: int

    @property
    def blocks(self) -> range:
        return range(self.start // BLOCK_BYTES, math.ceil(self.end / BLOCK_BYTES))


class Growth(NamedTuple):
    """The blocks that a process newly touched between two looks. A run is a row of neighbouring blocks."""

    #: All the blocks that were followed, those of them that had not been touched before, and those that are new.
    blocks: int = 0
    untouched: int = 0
    new: int = 0
    #: The new blocks that go on from where the last new ones ended, or that form a very long run.
    continuing: int = 0
    #: The new runs that border on no other touched block, and so show the size of one piece; and their blocks.
    lone_runs: int = 0
    lone_blocks: int = 0
    #: The sum of the powers of two, in blocks, at which those begin and end. It shows if the kernel maps huge pages.
    lone_alignments: int = 0


class MappedLook(NamedTuple):
    """One look at a process's mappings of the files that have one suffix."""

    time_s: float
    span_s: float
    pid: int
    suffix: int
    growth: Growth
    #: The size of all those mappings, of which `growth` may cover only a part, and the sizes of some.
    mapped_bytes: int
    file_bytes: tuple[int, ...]

    @property
    def new_bytes(self) -> float:
        return self.growth.new / self.growth.blocks * self.mapped_bytes


class ThreadCounts(NamedTuple):
    pid: int
    minor_faults: int
    major_faults: int
    user_s: float


def growth_of(before: Blocks, after: Blocks, last_new: Blocks, followed: int, left_out: Blocks = _NO_BLOCKS) -> Growth:
    """`last_new` are the blocks that were new the last time that any were.

    `followed` counts all the blocks, with those that are `left_out` of the other three.
    """
    new = _without(after, before)
    # A stream goes on across the blocks that are left out, so here the rest are numbered without them.
    starts, ends = _runs_of(new - np.searchsorted(left_out, new))
    follows = _are_among(starts - 1, last_new - np.searchsorted(left_out, last_new))
    continuing = (ends - starts)[follows | ((ends - starts) * BLOCK_BYTES >= _STRIPE_BYTES)]
    starts, ends = _runs_of(new)
    lone = ~_are_among(starts - 1, after) & ~_are_among(ends, after)
    both_edges = (starts | ends)[lone]
    return Growth(
        blocks=followed - len(left_out),
        untouched=followed - len(left_out) - len(before),
        new=len(new),
        continuing=int(continuing.sum()),
        lone_runs=int(lone.sum()),
        lone_blocks=int((ends - starts)[lone].sum()),
        lone_alignments=int((both_edges & -both_edges).sum()),
    )


def _are_among(blocks: Blocks, others: Blocks) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(others, blocks, "right") > np.searchsorted(others, blocks))


def _without(blocks: Blocks, others: Blocks) -> Blocks:
    return blocks[~_are_among(blocks, others)]


def _runs_of(blocks: Blocks) -> tuple[Blocks, Blocks]:
    """Each run's first block, and the block after its last."""
    is_first = np.diff(blocks, prepend=-2) > 1
    return blocks[is_first], blocks[np.roll(is_first, -1)] + 1


def _blocks_in(starts: Blocks, ends: Blocks) -> Blocks:
    lengths = ends - starts
    return np.unique(np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum()))


class ProcessMappings:
    """The mapped data of one process."""

    def __init__(self, pid: int, least_bytes: int = 0) -> None:
        """Mappings under `least_bytes` are passed over."""
        self._pid, self._least_bytes = pid, least_bytes
        self._by_suffix: dict[int, _Followed] = {}
        self._looked_s = 0.0

    def look(self, now_s: float, is_data: Callable[[str], bool]) -> list[MappedLook]:
        found: dict[int, list[_Mapping]] = {suffix: [] for suffix in self._by_suffix}
        for mapping, path in _mappings_of(self._pid).items():
            if mapping.end - mapping.start >= self._least_bytes and is_data(path):
                found.setdefault(suffix_code(path), []).append(mapping)
        looks, span_s = [], now_s - self._looked_s
        self._looked_s = now_s
        for suffix, mappings in found.items():
            sizes = [each.end - each.start for each in mappings]
            with suppress(OSError):  # The process has gone.
                if growth := self._by_suffix.setdefault(suffix, _Followed(self._pid)).growth(mappings):
                    looks.append(MappedLook(now_s, span_s, self._pid, suffix, growth, sum(sizes), tuple(sizes[:64])))
        return looks


class _Followed:
    """What a process has touched of its files of one suffix, in one stripe out of `_every`."""

    def __init__(self, pid: int) -> None:
        self._pid, self._every = pid, 0
        self._stripe_blocks = _STRIPE_BYTES // BLOCK_BYTES
        self._mappings: Sequence[_Mapping] = ()
        self._touched = self._last_new = self._headers = _NO_BLOCKS

    def growth(self, mappings: Sequence[_Mapping]) -> Growth | None:
        """Since the last call. None if other stripes were followed then, or none are now."""
        for gone in set(self._mappings).difference(mappings):
            self._touched, self._headers = (
                each[(each < gone.blocks.start) | (each >= gone.blocks.stop)] for each in (self._touched, self._headers)
            )
        self._mappings = mappings
        least_every = 1 if can_scan() else max(1, self._blocks() * BLOCK_BYTES / _MOST_READ_BYTES)
        if self._every < least_every:
            self._start_anew(least_every)
            return None
        stripes = self._stripes(mappings)
        before, self._touched = self._touched, _without(_present(self._pid, stripes), self._headers)
        growth = growth_of(before, self._touched, self._last_new, sum(map(len, stripes)), self._headers)
        if growth.new:
            self._last_new = _without(self._touched, before)
        if can_scan() and (runs := len(_runs_of(self._touched)[0])) > _MOST_SCANNED_RUNS:
            self._start_anew(self._every * runs / _MOST_SCANNED_RUNS)
        return growth if growth.blocks > 0 else None

    def _blocks(self) -> int:
        return sum(len(each.blocks) for each in self._mappings)

    def _start_anew(self, least_every: float) -> None:
        self._every = 2 ** math.ceil(math.log2(least_every))
        if can_scan():
            self._stripe_blocks *= math.ceil(max(1, self._blocks() / _MOST_SCANNED_STRIPES / self._stripe_blocks))
        self._headers = self._parents_headers()
        self._touched = _without(_present(self._pid, self._stripes(self._mappings)), self._headers)

    def _stripes(self, mappings: Collection[_Mapping]) -> list[range]:
        if self._every == 1:
            return [each.blocks for each in mappings]
        length, stripes = self._stripe_blocks, list[range]()
        for each in mappings:
            starts = each.blocks[hash(each) % self._every * length :: self._every * length]
            stripes += (range(start, min(each.blocks.stop, start + length)) for start in starts)
        return stripes

    def _parents_headers(self) -> Blocks:
        """The small places that the parent touched as it opened the data, before it forked this process.

        They hold headers and indexes, such as the offsets of an Arrow batch's rows, and are in the page cache. A worker
        touches them too, beside its samples, so they are left out.
        """
        if not (lineage := lineage_of(self._pid)):
            return _NO_BLOCKS
        if not (shared := _mappings_of(lineage.parent).keys() & self._mappings):
            return _NO_BLOCKS
        starts, ends = _runs_of(_present(lineage.parent, self._stripes(shared)))
        # An index may reach into the block beside its header, unless the kernel maps far more than a block at a time.
        is_short, reach = (ends - starts) * BLOCK_BYTES <= _LONGEST_HEADER_BYTES, ends - starts <= 2
        return _blocks_in((starts - reach)[is_short], (ends + reach)[is_short])


def _mappings_of(pid: int) -> dict[_Mapping, str]:
    found = _MAPPING.findall(contents(f"/proc/{pid}/maps"))
    return {_Mapping(int(start, 16), int(end, 16), int(inode)): os.fsdecode(path) for start, end, inode, path in found}


def _present(pid: int, stripes: Sequence[range]) -> Blocks:
    """The blocks of which the process has a page in its page tables."""
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        return (_scanned if can_scan() else _read)(pagemap.fileno(), stripes)


@cache
def can_scan() -> bool:
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        _scanned(pagemap.fileno(), [range(1, 2)])
        return True
    return False


def _scanned(pagemap: int, stripes: Sequence[range]) -> Blocks:
    # The kernel gives the start, the end and the flags of each row of pages.
    regions, found = np.empty((_MOST_SCANNED_RUNS, 3), np.int64), [np.zeros((0, 3), np.int64)]
    wanted = regions.ctypes.data, len(regions), 0, 0, _PAGE_IS_PRESENT, 0, _PAGE_IS_PRESENT
    for stripe in stripes:
        start, count = stripe.start * BLOCK_BYTES, len(regions)
        while count == len(regions):
            argument = _SCAN_ARGUMENT.pack(_SCAN_ARGUMENT.size, 0, start, stripe.stop * BLOCK_BYTES, 0, *wanted)
            if count := fcntl.ioctl(pagemap, _PAGEMAP_SCAN, bytearray(argument)):
                found.append(regions[:count].copy())
                start = int(regions[count - 1, 1])
    starts, ends, _ = np.concatenate(found).T
    return _blocks_in(starts // BLOCK_BYTES, -(-ends // BLOCK_BYTES))


def _read(pagemap: int, stripes: Sequence[range]) -> Blocks:
    found, size = [_NO_BLOCKS], _ENTRY_BYTES * _PAGES_A_BLOCK
    for stripe in stripes:
        if len(entries := os.pread(pagemap, size * len(stripe), size * stripe.start)) < size * len(stripe):
            raise ProcessLookupError
        # An entry's highest bit says that its page is present.
        found.append(stripe.start + np.flatnonzero(np.frombuffer(entries, np.int64) < 0) // _PAGES_A_BLOCK)
    return np.unique(np.concatenate(found))


def thread_counts_of(pid: int) -> Iterator[tuple[int, ThreadCounts]]:
    """Each with the thread's id. Its faults show whether it is one that touches the mappings."""
    for thread in threads_of(pid):
        if fields := contents(f"{thread}/stat").rpartition(b") ")[2].split():
            user_s = int(fields[11]) / os.sysconf("SC_CLK_TCK")
            yield int(os.path.basename(thread)), ThreadCounts(pid, int(fields[7]), int(fields[9]), user_s)
