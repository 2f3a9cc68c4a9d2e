"""What every reader is given, and what it gives."""

import errno
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from feedcheck.base.errors import FeedcheckError, InputError, from_os_error
from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets.model import Damage, Dataset, NoSamples
from feedcheck.datasets.verify import damage_in
from feedcheck.devices import Batch
from feedcheck.io.calls import BLOCK_BYTES, Calls
from feedcheck.readers.loader import Loader

#: Larger shuffle buffers only lengthen start-up: once full, they change nothing that storage sees.
SHUFFLE_SAMPLES, _SHUFFLE_BYTES = 256, 16e6
CHUNK_BYTES, _LEAST_CHUNK_BYTES = 1 << 20, 16 << 10
_FEW, _SEARCH_S = 20, 20.0
#: ImageNet's channel means and deviations, for normalizing.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Cache(Protocol):
    """Keeps reads cold. A reader uses O_DIRECT if `direct` is set, and else prepares each file first."""

    #: Pages probed, and those found cold. A reader that forks brings its children's counts back.
    probes: int
    cold_probes: int

    @property
    def direct(self) -> bool: ...

    @property
    def evicting(self) -> bool:
        """Whether `prepare` evicts. It does not in a later epoch, or for the copies in RAM."""

    @property
    def probing(self) -> bool:
        """Whether the mount counts no bytes, so that cold reads rest on probes of the page cache."""

    def prepare(self, file: str | int) -> None:
        """Takes a path or a descriptor. Nothing else in the run may be reading that file."""

    def note_probe(self, cold: bool | None) -> None:
        """For a reader that looks by itself whether a piece was cached."""

    def give_up(self, why: str) -> None:
        """Says that from here on files may be read again without being prepared."""

    def disprove(self, why: str) -> None:
        """Says that the bytes being read may not be the dataset's at all."""

    def vouch_for(self, count: float) -> None:
        """Says that up to so many more bytes came from the dataset's files, for a reader that may read others too."""


class DamageLog:
    """A damaged sample is skipped and another is read in its place, so the demand stays what it was."""

    def __init__(self, samples: int = 0, report: Callable[[Damage], None] = lambda damage: None) -> None:
        self.report, self._most = report, max(_FEW, samples // 100)
        self._seen: set[tuple[str, str]] = set()

    def add(self, damage: Damage) -> None:
        if not isinstance(damage, NoSamples) and (damage.path, damage.problem) not in self._seen:
            self._seen.add((damage.path, damage.problem))
            self.report(damage)
        if len(self._seen) > self._most:
            raise InputError(f"{damage} Over {self._most:,} more are damaged or gone: run feedcheck inspect --verify.")


@dataclass(frozen=True)
class Decoding:
    image_size: int
    distort: bool
    on_gpu: bool = False


@dataclass(frozen=True)
class Partition:
    """One pipeline's work. No other pipeline reads its files."""

    #: With only this pipeline's files, in the order in which to read them.
    dataset: Dataset
    batch_size: int
    threads: int
    #: None reads on whether or not batches are taken.
    prefetch_batches: int | None
    decoding: Decoding | None
    cache: Cache
    tell: Listener
    #: All of the dataset, and this pipeline's place among all, for users' pipelines, which shard it themselves.
    whole: Dataset
    rank: int = 0
    ranks: int = 1
    #: The CUDA device that the batches are for.
    gpu: int | None = None
    #: Given when undecoded bytes are to go to that device. Any thread may call it, and then reuse the memory.
    upload: Callable[[memoryview], None] | None = None
    #: One pass, or round and round.
    once: bool = False
    #: How much is likely to be read, for readers that must index files first.
    planned_bytes: float = float("inf")
    #: Whether it is the first pipeline on its mount.
    first_on_mount: bool = True
    #: The pipelines of this host that read from its mount.
    ranks_on_mount: int = 1
    #: Where a reader that can time its calls counts them, by `latency.bucket_of` their time.
    latencies: Counter[int] = field(default_factory=Counter)
    damage: DamageLog = field(default_factory=DamageLog)
    #: Given where the data may lie in RAM, and set once any stream of this worker finds that its reads do wait.
    reads_wait: threading.Event | None = None
    #: The calls that `native_sources.source_of` makes, and the computing for which the native reader waits.
    loader: Loader = field(default_factory=Loader)
    #: Says that the storage has just answered, for a reader whose batches may come so far apart as to look like a hang.
    note_alive: Callable[[], None] = lambda: None

    @property
    def calls(self) -> Calls:
        return self.loader.calls[0]

    @property
    def shuffle_samples(self) -> int:
        return max(2, min(SHUFFLE_SAMPLES, int(_SHUFFLE_BYTES / self.dataset.mean_sample_bytes)))

    def upload_if_asked(self, content: memoryview) -> memoryview:
        """Uploads what was just read, if that is asked for, and gives it back."""
        if self.upload:
            self.upload(content)
        return content

    def out_of_files(self, said: str) -> FeedcheckError | None:
        """For frameworks, which quote the system's error and drop its number."""
        error = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return from_os_error(error, os.path.dirname(self.dataset.files[0])) if str(error.strerror) in said else None

    def failure(self, what: str) -> InputError:
        """For frameworks, which stop at a damaged sample and do not say in which file."""
        until_s = time.monotonic() + _SEARCH_S
        for at in range(len(self.dataset.files)):
            if damage := next(damage_in(self.dataset, at, self.tell), None):
                return InputError(f"{damage} Or use --reader native, which skips damage.")
            self.tell(Progress("Looking for the damage"))
            if time.monotonic() > until_s:
                break
        return InputError(f"{os.path.dirname(self.dataset.files[0])}: {what}. Run feedcheck inspect --verify.")

    @property
    def chunk_bytes(self) -> int:
        """What a thread reads of a shard before it counts the samples, and computes."""
        most_bytes = chunk_bytes_for(self.prefetch_batches, self.batch_size, self.dataset)
        if not self.dataset.is_recorded:
            return most_bytes
        if self.loader.compute_s:
            # The job stops after each sample, and readahead goes on meanwhile.
            most_bytes = min(most_bytes, max(_LEAST_CHUNK_BYTES, round(self.dataset.own_sample_bytes)))
        call_bytes = BLOCK_BYTES if self.calls.access == "mmap" else self.calls.read_bytes[-1]
        return max(1, most_bytes // call_bytes) * call_bytes

    @property
    def buffer_bytes(self) -> int:
        """The room that a thread needs for its largest call, if a recorded job's are larger than the usual buffer."""
        if not self.dataset.is_recorded or self.dataset.in_pieces:
            return CHUNK_BYTES
        largest = max(self.calls.read_bytes) if self.calls.access != "mmap" else 0
        if not self.dataset.sharded:
            largest = min(largest, 2 * self.dataset.bytes // len(self.dataset.files))
        return max(CHUNK_BYTES, largest + -largest % BLOCK_BYTES)

    def batches_in(self, buffer_bytes: float) -> int:
        return int(buffer_bytes / self.dataset.mean_sample_bytes / self.batch_size) + 1


def chunk_bytes_for(prefetch_batches: int | None, batch_size: int, dataset: Dataset) -> int:
    """The size of a streaming read. A language model takes so little that whole MiB would come minutes apart."""
    ahead_bytes = (prefetch_batches or math.inf) * batch_size * dataset.mean_sample_bytes
    if ahead_bytes >= CHUNK_BYTES / 4:
        return CHUNK_BYTES
    return max(_LEAST_CHUNK_BYTES, 1 << int(ahead_bytes / 4).bit_length())


class Stream(Protocol):
    #: The most batches that it can hold read but not yet taken. They are drained before timing.
    buffered_batches: int

    def next_batch(self) -> Batch | None:
        """None when a single pass is over."""

    def close(self) -> None:
        """Returns once nothing more is being read."""


@runtime_checkable
class AskedStream(Protocol):
    """A stream whose work depends on when its batch is asked for. All such are asked before any is waited for."""

    def ask(self) -> None: ...


class StreamOpener(Protocol):
    """A reader's module."""

    def open_stream(self, partition: Partition) -> Stream: ...
