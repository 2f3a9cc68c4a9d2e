"""The tuned path: threads that read into reused buffers, count whole samples, and sleep where a loader would compute.

Threads are there to overlap waiting. On data in RAM nothing waits, and they only fight over the GIL. So where the data
may lie in RAM, a stream begins with a thread for each of its cores, and starts the rest once reads are seen to wait.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable

import numpy as np

from feedcheck.devices import Batch
from feedcheck.readers.loader import Computing
from feedcheck.readers.loose_files import longest_run
from feedcheck.readers.native_sources import source_of
from feedcheck.readers.pillow_decode import Picture
from feedcheck.readers.protocol import CHUNK_BYTES, Partition, Stream
from feedcheck.readers.source import Samples, free_most_buffers, put_back, take_buffer
from feedcheck.readers.turns import StreamInTurns

#: Reads wait if a stream is short of samples for this long, while the process uses less than this fraction of a core.
_LOOK_S, _BUSY_FRACTION = 0.05, 0.3


class NativeStream:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._source = source_of(partition)
        # Without decoding, a sample is only its size: the bytes stay in the buffer that is reused.
        self._sizes: list[int] = []
        self._pictures: deque[Picture] = deque()
        self._lock = threading.Lock()
        self._room, self._filled = threading.Condition(self._lock), threading.Condition(self._lock)
        self._closed = False
        self._error: BaseException | None = None
        self._running = 0
        in_flight = (
            0
            if partition.dataset.in_pieces
            else min(partition.chunk_bytes, partition.dataset.bytes / len(partition.dataset.files))
        )
        in_flight = max(in_flight, partition.dataset.mean_sample_bytes)
        self._fills_buffers = in_flight >= CHUNK_BYTES
        self._samples_a_read = in_flight / partition.dataset.mean_sample_bytes
        in_flight *= self._source.threads * longest_run(partition)
        self._waiting = 0
        self.buffered_batches = (partition.prefetch_batches or 0) + partition.batches_in(in_flight)
        self._threads: list[threading.Thread] = []
        self._looked = time.monotonic(), time.process_time()
        own_cores = math.ceil(len(os.sched_getaffinity(0)) / partition.ranks_on_mount)
        self._compute_s = partition.loader.compute_s_on(self._source.threads)
        self._decoding_clock = time.thread_time if partition.decoding else lambda: 0.0
        is_busy = partition.decoding or partition.dataset.is_compressed or self._compute_s
        may_be_in_ram = partition.reads_wait and not is_busy
        self._start_threads(own_cores if may_be_in_ram else self._source.threads)

    def _start_threads(self, count: int) -> None:
        numbers = range(len(self._threads), min(count, self._source.threads))
        with self._lock:
            self._running += len(numbers)
        for number in numbers:
            self._threads.append(thread := threading.Thread(target=self._work, args=(number,), daemon=True))
            thread.start()

    def _add_threads_if_reads_wait(self, reads_wait: threading.Event) -> None:
        """Returns once a batch is ready or all threads are started. A stream that reads flat out is looked at once."""
        flat_out, wanted = self._partition.prefetch_batches is None, self._partition.batch_size
        while not reads_wait.is_set():
            if not flat_out:
                with self._lock:
                    self._looked = time.monotonic(), time.process_time()
                    if self._filled.wait_for(lambda: self._has(wanted), _LOOK_S):
                        return
            wall_s, cpu_s = time.monotonic() - self._looked[0], time.process_time() - self._looked[1]
            if wall_s >= _LOOK_S:
                self._looked = time.monotonic(), time.process_time()
                if cpu_s < _BUSY_FRACTION * wall_s:
                    reads_wait.set()
            if flat_out and not reads_wait.is_set():
                return
        self._start_threads(self._source.threads)

    def _has(self, samples: int) -> bool:
        """Whether so many are ready, or no more will come."""
        return len(self._sizes) >= samples or bool(self._error) or not self._running

    def next_batch(self) -> Batch | None:
        if self._partition.reads_wait and len(self._threads) < self._source.threads:
            self._add_threads_if_reads_wait(self._partition.reads_wait)
        with self._lock:
            wanted = len(self._sizes) if self._partition.prefetch_batches is None else self._partition.batch_size
            self._filled.wait_for(lambda: self._has(wanted))
            if self._error:
                raise self._error
            sizes = self._sizes[:wanted]
            del self._sizes[:wanted]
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
        free_most_buffers()

    def _work(self, number: int) -> None:
        ratio = self._partition.loader.gil_wait_ratio(self._source.threads)
        pauses = self._compute_s or ratio
        computing = Computing(self._compute_s, lambda: self._closed, gil_wait_ratio=ratio) if pauses else None
        try:
            while (samples := self._read(number, computing)) and self._offer(*samples):
                pass
        except BaseException as error:
            self._error = self._error or error
        finally:
            with self._lock:
                self._running -= 1
                self._filled.notify()

    def _read(self, number: int, computing: Computing | None) -> Samples | None:
        began_s, began_cpu_s = time.monotonic(), self._decoding_clock()
        samples = self._source.read(number, buffer := take_buffer(self._fills_buffers))
        put_back(buffer)
        if samples and computing:
            computing.spend(len(samples[0]), time.monotonic() - began_s, self._decoding_clock() - began_cpu_s)
        return samples

    def _offer(self, sizes: Iterable[int], pictures: Iterable[Picture]) -> bool:
        """Queues samples, waits for room for more, and says whether to go on."""
        batch_size, depth = self._partition.batch_size, self._partition.prefetch_batches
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


def open_stream(partition: Partition) -> Stream:
    return StreamInTurns(partition) if partition.loader.holds_gil else NativeStream(partition)
