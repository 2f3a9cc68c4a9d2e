"""Follows which pages of its mapped data a job touches, since no call shows that.

/proc/PID/pagemap says which pages a process has touched so far, so two looks give those that are new.
"""

import math
import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.process_facts import contents, threads_of
from feedcheck.experiments.watch.recording.trace import suffix_code

#: On a fault the kernel also maps what it has of the aligned block around it. So a block is the least that can be seen.
BLOCK_BYTES = max(64 << 10, mmap.PAGESIZE)
#: Of a process that maps more than the first figure, evenly spread stripes of the second size stand for the rest.
_MOST_FOLLOWED_BYTES, _STRIPE_BYTES = 4 << 30, 8 << 20
_ENTRY_BYTES, _PAGES_A_BLOCK = 8, BLOCK_BYTES // mmap.PAGESIZE
_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) r\S+ \S+ \S+ (\d+) +(/.*)$", re.MULTILINE)

#: Whether each block has been touched.
Blocks = NDArray[np.bool_]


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


class ThreadCounts(NamedTuple):
    pid: int
    minor_faults: int
    major_faults: int
    user_s: float


def growth_of(before: Blocks, after: Blocks, last_new: Blocks) -> Growth:
    """`last_new` are the blocks that were new the last time that any were."""
    edges = np.flatnonzero(np.diff(after & ~before, prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    lengths, padded = ends - starts, np.pad(after, 1)
    continuing = np.pad(last_new, 1)[starts] | (lengths * BLOCK_BYTES >= _STRIPE_BYTES)
    lone = ~padded[starts] & ~padded[ends + 1]
    both_edges = (starts | ends)[lone]
    return Growth(
        blocks=len(after),
        untouched=int((~before).sum()),
        new=int(lengths.sum()),
        continuing=int(lengths[continuing].sum()),
        lone_runs=int(lone.sum()),
        lone_blocks=int(lengths[lone].sum()),
        lone_alignments=int((both_edges & -both_edges).sum()),
    )


@dataclass
class _Followed:
    #: In blocks, from the start of the process's addresses.
    stripes: list[range]
    touched: Blocks
    last_new: Blocks


class ProcessMappings:
    """The mapped data of one process."""

    def __init__(self, pid: int, least_bytes: int = 0) -> None:
        """Mappings under `least_bytes` are passed over."""
        self._pid, self._least_bytes = pid, least_bytes
        self._followed: dict[tuple[int, int, int], _Followed] = {}
        self._looked_s: float | None = None

    def look(self, now_s: float, is_data: Callable[[str], bool]) -> list[MappedLook]:
        found = {
            (int(start, 16), int(end, 16), int(inode)): os.fsdecode(path)
            for start, end, inode, path in _MAPPING.findall(contents(f"/proc/{self._pid}/maps"))
            if int(end, 16) - int(start, 16) >= self._least_bytes and is_data(os.fsdecode(path))
        }
        every = math.ceil(sum(end - start for start, end, _ in found) / _MOST_FOLLOWED_BYTES)
        self._followed = {key: self._followed.get(key) or _unread(*key, every) for key in found}
        growths: dict[int, list[Growth]] = {}
        with suppress(OSError), open(f"/proc/{self._pid}/pagemap", "rb", buffering=0) as pagemap:
            for key, own in self._followed.items():
                if own.stripes and (growth := _grown(own, pagemap.fileno())):
                    growths.setdefault(suffix_code(found[key]), []).append(growth)
        before_s, self._looked_s = self._looked_s, now_s
        looks = []
        for suffix, own_growths in growths.items() if before_s else ():
            sizes = [end - start for (start, end, _), path in found.items() if suffix_code(path) == suffix]
            growth = Growth(*map(sum, zip(*own_growths, strict=True)))
            span_s = now_s - (before_s or now_s)
            looks.append(MappedLook(now_s, span_s, self._pid, suffix, growth, sum(sizes), tuple(sizes[:64])))
        return looks


def _unread(start: int, end: int, inode: int, every: int) -> _Followed:
    """A new mapping, of which one stripe in `every` is followed."""
    first, last, length = start // BLOCK_BYTES, math.ceil(end / BLOCK_BYTES), _STRIPE_BYTES // BLOCK_BYTES
    starts = range(first + hash((inode, start)) % every * length, last, length * every)
    stripes = [range(each, min(last, each + length)) for each in starts]
    none = np.zeros(sum(map(len, stripes)), np.bool_)
    return _Followed(stripes, none, none)


def _grown(own: _Followed, pagemap: int) -> Growth | None:
    """None if the process has gone."""
    found, size = [], _ENTRY_BYTES * _PAGES_A_BLOCK
    for stripe in own.stripes:
        if len(entries := os.pread(pagemap, size * len(stripe), size * stripe.start)) < size * len(stripe):
            return None
        # An entry's highest bit says that its page is present.
        found.append(np.frombuffer(entries, np.int64) < 0)
    after = np.asarray(np.concatenate(found).reshape(-1, _PAGES_A_BLOCK).any(axis=1))
    growth = growth_of(own.touched, after, own.last_new)
    if growth.new:
        own.last_new = after & ~own.touched
    own.touched = after
    return growth


def thread_counts_of(pid: int) -> Iterator[tuple[int, ThreadCounts]]:
    """Each with the thread's id. Its faults show whether it is one that touches the mappings."""
    for thread in threads_of(pid):
        if fields := contents(f"{thread}/stat").rpartition(b") ")[2].split():
            user_s = int(fields[11]) / os.sysconf("SC_CLK_TCK")
            yield int(os.path.basename(thread)), ThreadCounts(pid, int(fields[7]), int(fields[9]), user_s)
