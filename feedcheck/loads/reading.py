"""Reads large files back cold, in order or at random."""

import os
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import ClassVar

import numpy as np

from feedcheck.analysis.counters import DONE_OPERATIONS, READ_BYTES, Counter
from feedcheck.base.units import GOLDEN
from feedcheck.io.engine import IoEngine, Requests, new_requests
from feedcheck.loads.blocks import BATCH_BLOCKS, BlockIo
from feedcheck.loads.files import LargeFiles, Stretch, stretches_for
from feedcheck.loads.pacer import pacer_at
from feedcheck.loads.threads import LoadThread
from feedcheck.storage.cache import CacheMode, page_is_cold
from feedcheck.storage.ranges import evict_range

#: A whole check takes up to a tenth of this. It would hold up a quicker read.
_SLOW_S_A_BYTE = 1e-9
#: Where reads go through the page cache, it is probed before each batch, and batches are of this size.
_PROBE_EVERY_BYTES, _PROBE_EVERY_READS = 64 << 20, 64


@dataclass(frozen=True)
class _ReadingBack:
    files: LargeFiles
    block_bytes: int
    mode: CacheMode
    #: A host reads the files of the host so many ranks on.
    shift: int
    #: The rate that each host's threads together hold. Without one, they go flat out.
    offered_bytes_s: float | None = None

    def _blocks(self, thread: LoadThread, engine: IoEngine, part: int, parts: int) -> BlockIo:
        pacer = pacer_at(self.offered_bytes_s, thread.stop, self.block_bytes, part, parts)
        return BlockIo(engine, thread, thread.stop.is_set, pacer)

    def _writer(self, thread: LoadThread) -> int:
        return (thread.host + self.shift) % len(self.files.written)

    def _open(self, thread: LoadThread, engine: IoEngine, number: int) -> int:
        thread.path = self.files.path(self._writer(thread), number)
        file = engine.open(thread.path, direct=self.mode == "direct")
        if engine.evicts:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
        return file


@dataclass(frozen=True)
class SequentialReading(_ReadingBack):
    """Each thread has an equal part of the data to itself, and goes round it.

    A block is checked whole on the first lap, and whenever it was slow to come. Otherwise its first word is.
    """

    work_counter: ClassVar[Counter] = READ_BYTES
    once: bool = False

    def work(self, thread: LoadThread) -> None:
        self.read_part(thread, thread.number, thread.concurrency.threads)

    def read_part(self, thread: LoadThread, part: int, parts: int) -> None:
        with self.engine_for(thread) as engine:
            # Readahead would fetch a paced block before it is due, and so hide its latency.
            engine.evicts = self.mode == "evict" and bool(self.offered_bytes_s)
            self._blocks(thread, engine, part, parts).read(self._batches(thread, engine, part, parts))

    def engine_for(self, thread: LoadThread) -> AbstractContextManager[IoEngine]:
        return thread.new_engine(self.block_bytes)

    def _batches(self, thread: LoadThread, engine: IoEngine, part: int, parts: int) -> Iterator[Requests]:
        writer, block_bytes, evicting = self._writer(thread), self.block_bytes, self.mode == "evict"
        lengths, opened = self.files.lengths(writer), cache(partial(self._open, thread, engine))
        blocks = [-(-length // block_bytes) for length in lengths]
        stretches = stretches_for(part, parts, blocks, 0 if self.once else thread.turn)
        batch_bytes = _PROBE_EVERY_BYTES if evicting else BATCH_BLOCKS * block_bytes
        for lap in range(1) if self.once or not stretches else count():
            for number, first_block, end_block in stretches:
                file, start, end = (
                    opened(number),
                    first_block * block_bytes,
                    min(end_block * block_bytes, lengths[number]),
                )
                if evicting:
                    evict_range(file, start, end)
                for batch_start in range(start, end, batch_bytes):
                    if evicting and (batch_start == start or batch_start + batch_bytes < end):
                        # Readahead has fetched what lies just ahead, so the probe goes to the far part of what is left.
                        probe(thread, file, random.randrange((batch_start + end) // 2, end))
                    offsets = np.arange(batch_start, min(end, batch_start + batch_bytes), block_bytes)
                    yield new_requests(
                        len(offsets),
                        file=file,
                        offset=offsets,
                        length=np.minimum(block_bytes, end - offsets),
                        page=self.files.pages_at(writer, np.array(number), offsets),
                        check_after_s=block_bytes * _SLOW_S_A_BYTE if lap else 0,
                    )


@dataclass(frozen=True)
class RandomReading(_ReadingBack):
    """Each thread draws blocks from its own part of the data. Every block is timed, and checked whole."""

    work_counter: ClassVar[Counter] = DONE_OPERATIONS
    #: It steps by the golden ratio, and so comes back to any place as late as can be. Chance would come back at once.
    evenly: bool = False

    def work(self, thread: LoadThread) -> None:
        blocks = [length // self.block_bytes for length in self.files.lengths(self._writer(thread))]
        if stretches := stretches_for(thread.number, thread.concurrency.threads, blocks):
            with thread.new_engine(self.block_bytes) as engine:
                engine.evicts = self.mode == "evict"
                block_io = self._blocks(thread, engine, thread.number, thread.concurrency.threads)
                block_io.read(self._batches(thread, engine, stretches), timed=True)

    def _batches(self, thread: LoadThread, engine: IoEngine, stretches: list[Stretch]) -> Iterator[Requests]:
        files = np.array([self._open_stretch(thread, engine, stretch) for stretch in stretches])
        numbers, starts, ends = np.array(stretches).T
        passed, generator = np.cumsum(ends - starts), np.random.default_rng()
        batch = _PROBE_EVERY_READS if engine.evicts else BATCH_BLOCKS
        for drawn_before in count(0, batch):
            if self.evenly:
                drawn = ((drawn_before + np.arange(batch)) * GOLDEN % 1 * passed[-1]).astype(np.int64)
            else:
                drawn = generator.integers(passed[-1], size=batch)
            places = np.searchsorted(passed, drawn, side="right")
            offsets = (drawn - passed[places] + ends[places]) * self.block_bytes
            if engine.evicts:
                # The probe fetches the first page of the first read, and so takes the place of that part of it.
                probe(thread, int(files[places[0]]), int(offsets[0]))
            pages = self.files.pages_at(self._writer(thread), numbers[places], offsets)
            yield new_requests(batch, file=files[places], offset=offsets, length=self.block_bytes, page=pages)

    def _open_stretch(self, thread: LoadThread, engine: IoEngine, stretch: Stretch) -> int:
        file = self._open(thread, engine, stretch.row)
        if engine.evicts:
            evict_range(file, stretch.start * self.block_bytes, stretch.end * self.block_bytes)
        return file


def probe(thread: LoadThread, fd: int, offset: int) -> None:
    if (cold := page_is_cold(fd, offset)) is not None:
        thread.probes += 1
        thread.cold_probes += cold
