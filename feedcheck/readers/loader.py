"""The model of a loader that the native reader follows: its calls, and its computing between them.

A recorded job's keys become these calls:

- In a sequential order, one worker reads each file whole. With fewer shards than workers, each worker streams a stretch
  of its own. In a random order, pieces of the recorded size come from all over the files.
- A file that is opened for each sample, which takes under half of it, is read as one piece for each open. Its readahead
  starts afresh each time.
- `access = "read"` goes through the page cache, so that readahead acts as it would for the job. For `direct`, readahead
  is turned off where O_DIRECT does not work, or other kinds need the page cache.
- Calls have the recorded sizes, up to 16 MiB. With `block_buffered`, none is smaller than the mount's block size.
- A shard's opens and lookups are spread over its bytes. `opening_threads` open the files ahead of the workers.
- A job meets each name for the first time, but feedcheck has listed them all. So on FUSE, Lustre and the like, the
  client is made to ask the server about each name before it opens the file. NFS asks at each open anyway.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from feedcheck.io.calls import Calls

#: A sleep costs as much CPU time as a small read. So while reads take less than the first time, the computing is added
#: up, and is slept off once it reaches the second.
_QUICK_S, _SUMMED_S = 0.002, 0.01
#: A longer oversleep is not made up for, so that a paused process cannot come back faster than the job.
_MOST_AHEAD_S = 0.05
_LONGEST_SLEEP_S = 0.1
#: By the rules of `turns.py`, starved workers wait for the GIL for this fraction of their reading time with each
#: doubling of their number, from the first count to the second.
_GIL_WAIT_A_DOUBLING, _FEWEST_WORKERS, _MOST_WORKERS = 0.4, 2, 16
#: A read that takes so many times as long as the last is a stall, which holds all the workers up at once.
_STALLED = 4


@dataclass(frozen=True)
class Loader:
    """The default reads with the fewest calls, and computes nothing."""

    #: For the dataset's own files, and then for each of its `further` datasets.
    calls: tuple[Calls, ...] = (Calls(),)
    #: How long a thread is busy with each sample, and so is not reading.
    compute_s: float = 0.0
    #: If set, a sample takes no longer than leaves a pipeline's threads time for so many a second.
    least_samples_per_s: float | None = None
    #: Whether the threads stand for a DataLoader's workers that hold the GIL while they read a batch.
    holds_gil: bool = False
    #: Whether the threads lose as much time as such workers do, but evenly. Short stages cannot measure their bursts.
    waits_for_gil: bool = False
    #: How many GPUs share the pipeline.
    gpus: int = 1

    def for_gpus(self, count: int) -> "Loader":
        """For a pipeline that so many GPUs share."""
        calls = tuple(replace(x, opening_threads=x.opening_threads and count * x.opening_threads) for x in self.calls)
        least_samples_per_s = self.least_samples_per_s and count * self.least_samples_per_s
        return replace(self, calls=calls, least_samples_per_s=least_samples_per_s, gpus=count)

    def without_opening_threads(self) -> "Loader":
        return replace(self, calls=tuple(replace(each, opening_threads=None) for each in self.calls))

    def with_warm_names(self) -> "Loader":
        """For a later epoch, in which the job has met every name before."""
        return replace(self, calls=tuple(replace(each, cold_names=False) for each in self.calls))

    def compute_s_on(self, threads: int) -> float:
        return min(self.compute_s, threads / self.least_samples_per_s) if self.least_samples_per_s else self.compute_s

    def gil_wait_ratio(self, threads: int) -> float:
        """For how many seconds a thread waits for the GIL for each second that it reads."""
        workers = min(_MOST_WORKERS, max(_FEWEST_WORKERS, threads / self.gpus))
        return _GIL_WAIT_A_DOUBLING * math.log2(workers / _FEWEST_WORKERS) if self.waits_for_gil else 0.0


class _OwnWork(threading.local):
    seconds = 0.0


_own_work = _OwnWork()


@contextmanager
def own_work() -> Iterator[None]:
    """Marks what a job would not do, such as evicting and probing. That time counts towards the thread's computing."""
    began_s = time.monotonic()
    try:
        yield
    finally:
        _own_work.seconds += time.monotonic() - began_s


class Computing:
    """One thread's sleeps in place of the loader's computing. Their mean is exact, however late each one ends."""

    def __init__(
        self,
        sample_s: float,
        is_closing: Callable[[], bool],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
        gil_wait_ratio: float = 0.0,
    ) -> None:
        """For each second of reading, except in stalls, it also waits `gil_wait_ratio` seconds.

        That wait overlaps the computing.
        """
        self._sample_s, self._is_closing, self._clock, self._sleep = sample_s, is_closing, clock, sleep
        self._gil_wait_ratio, self._owed_s, self._last_reading_s = gil_wait_ratio, 0.0, 0.0

    def spend(self, samples: int, reading_s: float, decoding_s: float = 0.0) -> None:
        """Takes the number of samples that were just read, how long that took, and how much of it went to decoding."""
        if not samples:
            return
        spent_s, _own_work.seconds = _own_work.seconds, 0.0
        reading_s -= decoding_s
        gil_wait_s = self._gil_wait_ratio * min(reading_s - spent_s, _STALLED * self._last_reading_s)
        # Batches are handed over while a worker computes, so the two times overlap. This fits the rules of `turns.py`.
        busy_s = math.hypot(samples * self._sample_s + decoding_s, max(0.0, gil_wait_s))
        self._owed_s += max(0.0, busy_s - spent_s - decoding_s)
        self._last_reading_s = reading_s
        if self._owed_s < _SUMMED_S and reading_s < _QUICK_S:
            return
        while self._owed_s > 0 and not self._is_closing():
            began_s = self._clock()
            self._sleep(min(self._owed_s, _LONGEST_SLEEP_S))
            self._owed_s = max(-_MOST_AHEAD_S, self._owed_s - (self._clock() - began_s))
