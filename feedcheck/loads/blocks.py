"""Reads and writes blocks of the test pattern through an engine.

Each block that is read is checked: whole if the engine took its checksums, and otherwise by its first word.
"""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from feedcheck.analysis.latencies import histogram_of
from feedcheck.io.engine import IoEngine, Requests, new_requests
from feedcheck.loads.pacer import Pacer
from feedcheck.storage.pattern import PAGE_BYTES, PatternBuffer, expected_checksums, first_words_of, wrong_data

CHECKPOINT_BLOCK_BYTES = 4 << 20
#: The tag of a read of other data than the pattern. It must ask for no checksums.
NOT_PATTERN = -1
_SYNC_TAKES_S, _LEAST_SYNC_BYTES, _FIRST_SYNC_BYTES, _MOST_SYNC_BYTES = 0.25, 1 << 20, 4 << 20, 1 << 30


@dataclass(slots=True)
class Tally:
    """What one thread has finished. No other thread changes it."""

    operations: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    #: By `latency.bucket_of` their time, for the loads that time their requests.
    latencies: Counter[int] = field(default_factory=Counter)


class BlockIo:
    """One thread's engine, with the pattern laid over its memory. Each request's `tag` is its first page's number."""

    def __init__(
        self, engine: IoEngine, tally: Tally, should_stop: Callable[[], bool], pacer: Pacer | None = None
    ) -> None:
        self.engine, self._tally, self._should_stop, self._pacer = engine, tally, should_stop, pacer
        self._pattern = PatternBuffer(engine.queue_depth * engine.block_bytes, engine.memory)
        self._unsynced_bytes, self._allowed_bytes = 0, _FIRST_SYNC_BYTES

    def read(self, batches: Iterator[Requests], timed: bool = False) -> None:
        """Reads and checks the batches, until they end or it should stop. It finishes the reads that are in flight."""
        engine, tally, is_over = self.engine, self._tally, False
        if self._pacer:
            batches = self._paced(self._pacer, batches)
        while engine.unreaped or not is_over:
            # A blocking engine takes its next batch only once it is idle, so that a probe comes just before its read.
            while not is_over and len(engine.waiting) < engine.queue_depth:
                if (batch := next(batches, None)) is None:
                    is_over = True
                else:
                    engine.submit(batch)
            if len(ended := engine.reap()):
                tally.read_bytes += self._checked_bytes(ended)
                tally.operations += len(ended)
                if timed or self._pacer:
                    tally.latencies.update(histogram_of(ended["seconds"]))
            if self._should_stop():
                is_over = True
                engine.cancel()
        self.count_backlog()

    def write(
        self,
        file: int,
        first_page: int,
        span: range,
        direct: bool,
        before_each: Callable[[int, int], None] | None = None,
        timed: bool = False,
    ) -> int:
        """Writes these bytes of a file and syncs it. It gives the offset that it reached before it should stop.

        `first_page` is the pattern's page for the file's first byte. `before_each` gets each block's offset and length.
        """
        engine, tally, offset, end = self.engine, self._tally, span.start, span.stop
        while offset < end or engine.unreaped:
            while offset < end and engine.unreaped < engine.queue_depth:
                length = min(engine.block_bytes, end - offset)
                if before_each:
                    before_each(offset, length)
                slot = engine.take_slot()
                self._pattern.fill(first_page + offset // PAGE_BYTES, length, slot * engine.block_bytes)
                request = new_requests(1, file=file, offset=offset, length=length, writes=True, slot=slot)
                if self._pacer and not list(self._pacer.release(request)):
                    break
                engine.submit(request)
                offset += length
            ended = engine.reap()
            tally.written_bytes += (written_bytes := self._whole_bytes(ended))
            tally.operations += len(ended)
            if timed:
                tally.latencies.update(histogram_of(ended["seconds"]))
            if not direct:
                self._sync_if_due(file, written_bytes)
            if self._should_stop():
                end = offset
        engine.sync(file)
        return offset

    def check(self, file: int, offset: int, length: int, page: int) -> None:
        """Reads one block that does not count as work, on an idle engine."""
        self.engine.submit(new_requests(1, file=file, offset=offset, length=length, tag=page))
        self._checked_bytes(self.engine.reap())

    def _paced(self, pacer: Pacer, batches: Iterator[Requests]) -> Iterator[Requests]:
        for batch in batches:
            yield from pacer.release(batch)
            if self._should_stop():
                return

    def count_backlog(self) -> None:
        """At the end of a timed load: counts the requests that fell due and were never made, each with its wait."""
        if self._pacer:
            moved_bytes = self._tally.read_bytes + self._tally.written_bytes
            self._tally.latencies.update(self._pacer.backlog(moved_bytes, self.engine.block_bytes))

    def _sync_if_due(self, file: int, written_bytes: int) -> None:
        """Keeps buffered writes from running far ahead of the storage. One sync of them all could look like a hang."""
        self._unsynced_bytes += written_bytes
        if self._unsynced_bytes >= self._allowed_bytes:
            began_s = time.monotonic()
            self.engine.flush(file)
            wanted = self._allowed_bytes * 2 if time.monotonic() - began_s < _SYNC_TAKES_S else self._allowed_bytes // 2
            self._unsynced_bytes, self._allowed_bytes = 0, min(max(wanted, _LEAST_SYNC_BYTES), _MOST_SYNC_BYTES)

    def _whole_bytes(self, ended: Requests) -> int:
        """Raises for a request that failed, or that came short."""
        results = ended["result"]
        if (short := results != ended["length"]).any():
            failed = ended[short.argmax()]
            path, result = self.engine.paths[failed["file"]], int(failed["result"])
            if result >= 0 and not failed["writes"]:
                raise self._wrong(failed, result)
            number = -result if result < 0 else errno.EIO
            raise OSError(number, os.strerror(number), path)
        return int(results.sum())

    def _checked_bytes(self, ended: Requests) -> int:
        """Checks every page of the blocks that have checksums, and the first word of the others."""
        read_bytes, checksums = self._whole_bytes(ended), self.engine.checksums[: len(ended)]
        if not (summed := ended["has_checksums"] > 0).all():
            wrong = (ended["first_word"] != first_words_of(ended["tag"])) & (ended["tag"] != NOT_PATTERN)
            if self.engine.sees_first_words and wrong.any():
                raise self._wrong(ended[wrong.argmax()], 0)
            ended, checksums = ended[summed], checksums[summed]
        pages = np.arange(checksums.shape[1])
        wrong = checksums != expected_checksums(ended["tag"][:, None] + pages)
        # The last block of a file may be short.
        if wrong.any() and (wrong := wrong & (pages < ended["length"][:, None] // PAGE_BYTES)).any():
            block, page = divmod(int(wrong.argmax()), len(pages))
            raise self._wrong(ended[block], page * PAGE_BYTES)
        return read_bytes

    def _wrong(self, request: np.void, into_bytes: int) -> Exception:
        return wrong_data(self.engine.paths[request["file"]], int(request["offset"]) + into_bytes)
