"""The tuned path: threads that make large reads into reused buffers, and count whole samples."""

import threading
from collections import deque
from collections.abc import Iterable

import numpy as np

from feedcheck.devices import Batch
from feedcheck.readers.native_sources import aligned_buffer, source_of
from feedcheck.readers.pillow_decode import Picture
from feedcheck.readers.protocol import Share, Stream
from feedcheck.readers.source import Samples

#: Most threads are waiting for room at any moment, and need no buffer then. The latest is still in the CPU's cache.
_idle_buffers: list[memoryview] = []


class NativeStream:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._source = source_of(share)
        # Without decoding, a sample is only its size: the bytes stay in the buffer that is reused.
        self._sizes: deque[int] = deque()
        self._pictures: deque[Picture] = deque()
        self._lock = threading.Lock()
        self._room, self._filled = threading.Condition(self._lock), threading.Condition(self._lock)
        self._closed = False
        self._error: BaseException | None = None
        self._running = self._source.threads
        in_flight = (
            0 if share.dataset.in_pieces else min(share.chunk_bytes, share.dataset.bytes / len(share.dataset.files))
        )
        in_flight = max(in_flight, share.dataset.mean_sample_bytes) * self._running
        self._samples_a_read = in_flight / self._running / share.dataset.mean_sample_bytes
        self._waiting = 0
        self.buffered_batches = (share.prefetch_batches or 0) + share.batches_in(in_flight)
        self._threads = [
            threading.Thread(target=self._work, args=(number,), daemon=True) for number in range(self._running)
        ]
        for thread in self._threads:
            thread.start()

    def next_batch(self) -> Batch | None:
        wanted = self._share.batch_size
        with self._lock:
            if self._share.prefetch_batches is None:
                wanted = len(self._sizes)
            self._filled.wait_for(lambda: len(self._sizes) >= wanted or self._error or not self._running)
            if self._error:
                raise self._error
            sizes = [self._sizes.popleft() for _ in range(min(wanted, len(self._sizes)))]
            pictures = [self._pictures.popleft() for _ in sizes] if self._pictures else []
            self._room.notify_all()
            if not sizes and not self._running:
                return None
        return Batch(len(sizes), sum(sizes), np.stack(pictures) if pictures else None)

    def close(self) -> None:
        with self._lock:
            self._closed = self._source.closing = True
            self._room.notify_all()
        for thread in self._threads:
            thread.join()
        self._source.close()

    def _work(self, number: int) -> None:
        try:
            while (samples := self._read(number)) and self._offer(*samples):
                pass
        except BaseException as error:
            self._error = self._error or error
        finally:
            with self._lock:
                self._running -= 1
                self._filled.notify()

    def _read(self, number: int) -> Samples | None:
        try:
            buffer = _idle_buffers.pop()
        except IndexError:
            buffer = aligned_buffer()
        samples = self._source.read(number, buffer)
        _idle_buffers.append(buffer)
        return samples

    def _offer(self, sizes: Iterable[int], pictures: Iterable[Picture]) -> bool:
        """Queues samples, waits for room for more, and says whether to go on."""
        batch_size, depth = self._share.batch_size, self._share.prefetch_batches
        with self._lock:
            self._sizes.extend(sizes)
            self._pictures.extend(pictures)
            if depth is None:
                return not self._closed
            if len(self._sizes) >= batch_size:
                self._filled.notify()
            # Each idle thread leaves room for one more read. Reads so resume one by one as batches are
            # taken, where waking all the threads at once would make them come in bursts.
            self._waiting += 1
            while not self._closed:
                if len(self._sizes) < depth * batch_size + (self._waiting - 1) * self._samples_a_read:
                    break
                self._room.wait()
            self._waiting -= 1
            return not self._closed


def open_stream(share: Share) -> Stream:
    return NativeStream(share)
