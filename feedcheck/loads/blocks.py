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

from feedcheck.base.latency import histogram_of
from feedcheck.io.engine import IoEngine, Requests, new_requests
from feedcheck.loads.pacer import Pacer
from feedcheck.storage.pattern import PAGE_BYTES, expected_checksums, first_words_of, wrong_data

CHECKPOINT_BLOCK_BYTES = 4 << 20
BATCH_BLOCKS = 4096
#: The `page` of a read of other data than the pattern. It must ask for no checksums.
NOT_PATTERN = -1
_SYNC_TAKES_S, _LEAST_SYNC_BYTES, _FIRST_SYNC_BYTES, _MOST_SYNC_BYTES = 0.25, 1 << 20, 4 << 20, 1 << 30


@dataclass(slots=True)
class Tally:
    """What one thread has finished. No other thread changes it."""

    operations: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    synced_bytes: int = 0
    #: By `latency.bucket_of` their time, for the loads that time their requests.
    latencies: Counter[int] = field(default_factory=Counter)


def blocks_between(file: int, start: int, end: int, block_bytes: int, first_page: int) -> Requests:
    """Reads of these bytes of a file, in order. `first_page` is the pattern's page for the file's first byte."""
    offsets = np.arange(start, end, block_bytes)
    lengths, pages = np.minimum(block_bytes, end - offsets), first_page + offsets // PAGE_BYTES
    return new_requests(len(offsets), file=file, offset=offsets, length=lengths, page=pages)


class BlockIo:
    """One thread's engine, with the counts and the checks of what it does."""

    def __init__(
        self, engine: IoEngine, tally: Tally, should_stop: Callable[[], bool], pacer: Pacer | None = None
    ) -> None:
        self.engine, self._tally, self._should_stop, self._pacer = engine, tally, should_stop, pacer
        self._unsynced_bytes, self._allowed_bytes = 0, _FIRST_SYNC_BYTES

    def read(self, batches: Iterator[Requests], timed: bool = False) -> None:
        """Reads and checks the batches, until they end or it should stop."""
        timed = timed or self._pacer is not None
        for ended in self._carry_out(batches, timed):
            self._tally.read_bytes += self._checked_bytes(ended)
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
        # Buffered writes go one at a time, since the page cache would take a whole batch before a sync could be due.
        batch_bytes = self.engine.block_bytes * (BATCH_BLOCKS if direct and not before_each else 1)

        def batches() -> Iterator[Requests]:
            for start in span[::batch_bytes]:
                end = min(start + batch_bytes, span.stop)
                if before_each:
                    before_each(start, end - start)
                batch = blocks_between(file, start, end, self.engine.block_bytes, first_page)
                batch["writes"] = True
                yield batch

        reached = span.start
        for ended in self._carry_out(batches(), timed):
            written_bytes = self._whole_bytes(ended)
            self._tally.written_bytes += written_bytes
            reached += written_bytes
            if timed and not direct:
                ended["seconds"] += self._timed_flush(file)  # Or the latency would be that of the page cache.
            elif not direct:
                self._sync_if_due(file, written_bytes)
        self.engine.sync(file)
        self._tally.synced_bytes = self._tally.written_bytes
        return reached

    def _carry_out(self, batches: Iterator[Requests], timed: bool) -> Iterator[Requests]:
        """Yields requests as they end. It starts them in order, and after a stop finishes those that are in flight."""
        engine, is_over = self.engine, False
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
                yield ended
                self._tally.operations += len(ended)
                if timed:
                    self._tally.latencies.update(histogram_of(ended["seconds"]))
            if self._should_stop():
                is_over = True
                engine.cancel()

    def check(self, file: int, offset: int, length: int, page: int) -> None:
        """Reads one block that does not count as work, on an idle engine."""
        self.engine.submit(new_requests(1, file=file, offset=offset, length=length, page=page))
        self._checked_bytes(self.engine.reap())

    def transfer(self, request: Requests) -> float:
        """Carries out one request on an idle engine, and gives its time."""
        self.engine.submit(request)
        ended = self.engine.reap()
        if ended["writes"][0]:
            self._tally.written_bytes += self._whole_bytes(ended)
        else:
            self._tally.read_bytes += self._checked_bytes(ended)
        self._tally.operations += 1
        return float(ended["seconds"][0])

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
            wanted = self._allowed_bytes * 2 if self._timed_flush(file) < _SYNC_TAKES_S else self._allowed_bytes // 2
            self._unsynced_bytes, self._allowed_bytes = 0, min(max(wanted, _LEAST_SYNC_BYTES), _MOST_SYNC_BYTES)

    def _timed_flush(self, file: int) -> float:
        began_s = time.monotonic()
        self.engine.flush(file)
        self._tally.synced_bytes = self._tally.written_bytes
        return time.monotonic() - began_s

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
            wrong = (ended["first_word"] != first_words_of(ended["page"])) & (ended["page"] != NOT_PATTERN)
            if self.engine.sees_first_words and wrong.any():
                raise self._wrong(ended[wrong.argmax()], 0)
            ended, checksums = ended[summed], checksums[summed]
        pages = np.arange(checksums.shape[1])
        wrong = checksums != expected_checksums(ended["page"][:, None] + pages)
        # The last block of a file may be short.
        if wrong.any() and (wrong := wrong & (pages < ended["length"][:, None] // PAGE_BYTES)).any():
            block, page = divmod(int(wrong.argmax()), len(pages))
            raise self._wrong(ended[block], page * PAGE_BYTES)
        return read_bytes

    def _wrong(self, request: np.void, into_bytes: int) -> Exception:
        return wrong_data(self.engine.paths[request["file"]], max(0, int(request["offset"])) + into_bytes)
