"""What a stage's workers are told, what they tell, and what they keep for the next stage."""

import threading
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from feedcheck.analysis.counters import Totals, added
from feedcheck.datasets.model import Dataset
from feedcheck.devices.training import Trainer
from feedcheck.readers.declaration import Reader
from feedcheck.readers.loader import Loader
from feedcheck.readers.protocol import Decoding
from feedcheck.runtime.messages import Timed
from feedcheck.storage.cache import CacheMode

if TYPE_CHECKING:
    from feedcheck.io.cuda import Uploader


@dataclass(frozen=True)
class Job:
    """One stage, as each of its workers is told it."""

    reader: Reader
    #: The GPUs and the workers of one host, and the threads of one GPU.
    gpus: int
    workers: int
    threads: int
    batch_size: int
    #: None reads flat out, with no GPUs.
    step_s: float | None
    prefetch_batches: int | None
    mode: CacheMode
    probing: bool
    seed: int
    decoding: Decoding | None = None
    once: bool = False
    from_ram: bool = False
    #: Whether nothing shows that reads have to wait, as on a RAM disk or in a later epoch.
    may_be_in_ram: bool = False
    cuda: bool = False
    planned_bytes: float = float("inf")
    #: Folders that hold the same files. The dataset names those in the first.
    mirrors: tuple[str, ...] = ()
    #: For one GPU.
    loader: Loader = field(default_factory=Loader)


@dataclass(frozen=True)
class Tally:
    """Where a worker stands, or all workers together. Counts run from the start of the stage."""

    ready_s: float
    samples: int
    bytes: int
    #: The further counters, for the stage's trace.
    counts: Totals
    #: Why reads may no longer be cold, and why they may not be the dataset's at all.
    obstacle: str | None = None
    disproof: str | None = None
    #: The most batches that any pipeline holds ready.
    buffered_batches: int = 0
    #: Whether any pipeline, or every one, has finished its single pass.
    any_ended: bool = False
    all_ended: bool = False
    stop: bool = False
    #: The idle time that the last meeting of the hosts cost. A sum keeps the least, since a host whose own batch was
    #: late waits only for the coordinator, and the others wait for that host too.
    coordinator_wait_s: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            ready_s=max(self.ready_s, other.ready_s),
            samples=self.samples + other.samples,
            bytes=self.bytes + other.bytes,
            counts=added(self.counts, other.counts),
            obstacle=self.obstacle or other.obstacle,
            disproof=self.disproof or other.disproof,
            buffered_batches=max(self.buffered_batches, other.buffered_batches),
            any_ended=self.any_ended or other.any_ended,
            all_ended=self.all_ended and other.all_ended,
            stop=self.stop or other.stop,
            coordinator_wait_s=min(self.coordinator_wait_s, other.coordinator_wait_s),
        )

    def for_other_hosts(self) -> "Tally":
        return replace(self, counts={})


@dataclass(frozen=True)
class Disproof:
    """From any worker, after its last step: why the bytes that were taken may not have been read from the dataset."""

    why: str


class PacedStep(NamedTuple):
    start_s: float
    #: What all GPUs had taken before it.
    samples: int
    bytes: int


@dataclass(frozen=True)
class Steps(Timed):
    """The first worker's news for the coordinator: the steps since its last, and where all workers stand."""

    steps: list[PacedStep]
    tally: Tally

    def later_by(self, seconds: float) -> "Steps":
        return Steps([step._replace(start_s=step.start_s + seconds) for step in self.steps], self.tally)


class CheckpointFile(NamedTuple):
    fd: int
    size_bytes: int
    #: Where its data starts in the pattern's stream.
    first_page: int


@dataclass
class TrainingState:
    dataset: Dataset | None = None
    #: A few of its samples, copied to RAM.
    in_ram: Dataset | None = None
    #: None when the steps are emulated.
    trainer: Trainer | None = None
    #: Moves undecoded bytes to this worker's real GPU. None when they are decoded, or there is no such GPU.
    uploader: "Uploader | None" = None
    #: The latest checkpoint's files.
    checkpoint: list[CheckpointFile] = field(default_factory=list)
    #: Held by a host's first worker while it writes a checkpoint for which the GPUs pause.
    pausing: threading.Lock = field(default_factory=threading.Lock)
