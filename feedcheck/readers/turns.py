"""The native reader for a job whose DataLoader's workers hold Python's GIL while they read, as on mapped Arrow.

PyTorch gives each worker two batches to make, takes the batches from the workers in turn, and gives a worker a new one
only as it takes one of its own. Finished batches pass through one queue. Both putting a batch in and taking it out need
the GIL of the worker that made it, which hands over the batch's shared memory. So while one worker waits for the
storage, the batches behind its own are held up, and their workers run out of work. Threads follow those rules here.
"""

import random
import threading
import time
from collections import deque

from feedcheck.devices import Batch
from feedcheck.readers.loader import Computing
from feedcheck.readers.native_sources import source_of
from feedcheck.readers.protocol import Partition
from feedcheck.readers.source import free_most_buffers, put_back, take_buffer

#: PyTorch's default `prefetch_factor`.
_PREFETCHED = 2
#: How often a batch is sent before its worker begins the next. The job's host decides that as it schedules the two
#: threads, and no record shows it: 13 to 64 % were measured. By these rules, about this chance gives the lowest rate.
_SENDS_FIRST = 0.1


class Turns:
    """The state of one DataLoader. It never waits. A batch of None says that its worker has no more."""

    def __init__(self, workers: range) -> None:
        #: By worker: the batches that it has been given and has not begun.
        self.to_begin = dict.fromkeys(workers, _PREFETCHED)
        #: Whether the training process waits for a batch; and else the batch that it got.
        self.is_asked = False
        self.answer: Batch | None = None
        self._order, self._reading = deque(workers), set[int]()
        self._unsent: dict[int, Batch | None] = {}
        self._queue: deque[tuple[int, Batch | None]] = deque()
        self._received = {worker: deque[Batch | None]() for worker in workers}

    def ask(self) -> None:
        self.is_asked, self.answer = True, None
        self._receive()

    def begin_reads(self, worker: int) -> None:
        self.to_begin[worker] -= 1
        self._reading.add(worker)

    def end_reads(self, worker: int) -> None:
        self._reading.remove(worker)
        if worker in self._unsent:
            self._queue.append((worker, self._unsent.pop(worker)))
        self._receive()

    def finish(self, worker: int, batch: Batch | None, sends_first: bool) -> None:
        """A worker's next reads, if it has any to do, race for the GIL against the thread that sends this batch."""
        if batch and self.to_begin[worker] and not sends_first:
            self._unsent[worker] = batch
        else:
            self._queue.append((worker, batch))
            self._receive()

    def _receive(self) -> None:
        while self.is_asked:
            if not self._order:
                self.is_asked = False
            elif self._received[self._order[0]]:
                worker = self._order.popleft()
                if batch := self._received[worker].popleft():
                    self.is_asked, self.answer = False, batch
                    self.to_begin[worker] += 1
                    self._order.append(worker)
            elif self._queue and self._queue[0][0] not in self._reading:
                worker, batch = self._queue.popleft()
                self._received[worker].append(batch)
            else:
                return


class StreamInTurns:
    """Each of the GPUs that share the pipeline has a DataLoader of its own, with some of the threads."""

    def __init__(self, partition: Partition) -> None:
        self._source, self._note_alive = source_of(partition), partition.note_alive
        threads = self._source.threads
        count = min(partition.loader.gpus, threads)
        self._compute_s = partition.loader.compute_s_on(threads)
        self._loaders = [(Turns(range(first, threads, count)), threading.Condition()) for first in range(count)]
        self._has_asked = False
        self._error: BaseException | None = None
        self.buffered_batches = _PREFETCHED * len(self._loaders[0][0].to_begin)
        self._threads = []
        for number in range(threads):
            batch_size = len(range(number % count, partition.batch_size, count))
            own = number, batch_size, *self._loaders[number % count]
            self._threads.append(thread := threading.Thread(target=self._work, args=own, daemon=True))
            thread.start()

    def ask(self) -> None:
        """Begins to fetch the next batch. A job's ranks all do so at once, while one thread here serves many."""
        for turns, changed in () if self._has_asked else self._loaders:
            with changed:
                turns.ask()
                changed.notify_all()
        self._has_asked = True

    def next_batch(self) -> Batch | None:
        self.ask()
        for turns, changed in self._loaders:
            with changed:
                while turns.is_asked and not self._error:
                    changed.wait()
        if self._error:
            raise self._error
        self._has_asked, parts = False, [turns.answer for turns, _ in self._loaders if turns.answer]
        return Batch(sum(x.samples for x in parts), sum(x.bytes for x in parts)) if parts else None

    def close(self) -> None:
        self._source.closing = True
        self._wake_all()
        for thread in self._threads:
            thread.join()
        self._source.close()
        free_most_buffers()

    def _wake_all(self) -> None:
        for _, changed in self._loaders:
            with changed:
                changed.notify_all()

    def _work(self, number: int, batch_size: int, turns: Turns, changed: threading.Condition) -> None:
        computing = Computing(self._compute_s, lambda: self._source.closing)
        sizes: list[int] = []
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: turns.to_begin[number] or self._source.closing)
                    if self._source.closing:
                        return
                    turns.begin_reads(number)
                began_s = time.monotonic()
                self._read_up_to(batch_size, number, sizes)
                own, sizes = sizes[:batch_size], sizes[batch_size:]
                with changed:
                    turns.end_reads(number)
                    changed.notify_all()
                computing.spend(len(own), time.monotonic() - began_s)
                with changed:
                    turns.finish(number, Batch(len(own), sum(own)) if own else None, random.random() < _SENDS_FIRST)
                    changed.notify_all()
                if not own:
                    return
        except BaseException as error:
            self._error = self._error or error
            self._wake_all()

    def _read_up_to(self, count: int, number: int, sizes: list[int]) -> None:
        while len(sizes) < count and not self._source.closing:
            samples = self._source.read(number, buffer := take_buffer())
            put_back(buffer)
            if samples is None:
                return
            sizes += samples[0]
            self._note_alive()
