"""`summary.json`. Programs rely on these names: add to them, and rename or remove none.

A field added after a release needs a default, so that older run folders still open.
"""

from typing import Literal

from feedcheck.base.answer import NextStep
from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.disruption_record import Disruptions, Event
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runs.gpu_record import Gpu

FORMAT_VERSION = 1
MOST_DAMAGED = 1000

Verdict = Literal["fed", "starved", "inconclusive"]
Cause = Literal[
    "cpu", "bandwidth", "uneven", "link", "client", "latency", "stalls", "writes", "straggler", "contention", "unknown"
]
ProofName = Literal["server", "device", "probe", "remote", "none"]


class DatasetSummary(Record):
    format: str
    #: In a replay, `files` and `bytes` count every kind of file.
    files: int
    bytes: int
    samples: int
    #: False if `samples` is estimated.
    samples_exact: bool
    #: The stored bytes of one sample.
    mean_sample_bytes: int
    #: False if `bytes` is estimated from some of the files.
    bytes_exact: bool = True
    #: The bytes that are surely distinct, if some files may be only further links to others. In a replay, what is read
    #: before any kind of file repeats.
    distinct_bytes: int | None = None
    gzip: bool = False
    #: The fraction of a sample of the bytes that was all zeros.
    zero_fraction: float | None = None
    #: The fraction that was holes in sparse files.
    hole_fraction: float | None = None
    #: How long it took to find the files, their format and their sizes.
    listing_s: float | None = None
    #: What a sample is, where the format's name does not say so.
    sample_is: Text | None = None
    #: Why that is not known, if it is not.
    sample_doubt: Text | None = None
    access: Literal["stream", "random", "mmap"] = "stream"
    #: The pieces, or else the files, that a loader fetches for each sample.
    reads_per_sample: float | None = None

    @property
    def unique_bytes(self) -> int:
        """The bytes that a cache must hold to serve all of the data."""
        return self.distinct_bytes or self.bytes


class Damaged(Record):
    path: Text
    problem: Text


class ColdReads(Record):
    #: How reads were kept from the page cache.
    method: Literal["direct", "evict"]
    #: What shows that they came from the storage.
    proof: ProofName
    #: Why there is no proof, if there is none.
    obstacle: Text | None = None

    @property
    def provable(self) -> bool:
        return self.proof != "none"

    @property
    def probed(self) -> bool:
        return self.proof == "probe"


class Finding(Record):
    cause: Cause
    evidence: Text
    advice: Text


class Notice(Record):
    code: Code
    message: Text

    @property
    def text(self) -> str:
        """The message, without any opening that says which results it is about."""
        return self.message


class Advice(Notice):
    """Its `message` says what was seen and why that matters, and then gives the `fix`."""

    fix: Text
    #: The causes of starving that it may help with.
    causes: list[Cause] = []

    @classmethod
    def of(cls, code: Code, reason: str, fix: str, *causes: Cause) -> "Advice":
        return cls(code=code, message=f"{reason} Try: {fix}", fix=fix, causes=list(causes))

    @property
    def next_step(self) -> NextStep:
        return NextStep(self.message.removesuffix(f" Try: {self.fix}"), self.fix)


class Saved(Record):
    """What the summaries of all experiments share."""

    format_version: int = FORMAT_VERSION
    #: Each experiment's summary has its own name here.
    kind: str = "run"
    #: Whether it ran to its end.
    complete: bool = False
    warnings: list[Notice] = []
    #: What cut it short, if that is known.
    error: Text | None = None
    mount: Mount | None = None
    machine: Machine
    #: Each real GPU. On several servers, those of the first.
    gpus: list[Gpu] = []
    #: Of feedcheck, its compiled loops (`feedcheck-loops`, if they are installed) and the framework.
    versions: dict[str, str]
    started_at: str
    elapsed_s: float = 0.0
    #: Where it was saved.
    folder: Text
    #: Only for an acceptance check that limits outages or has events.
    disruptions: Disruptions | None = None

    @property
    def events(self) -> list[Event]:
        return self.disruptions.events if self.disruptions else []

    def upgraded(self) -> "Saved":
        """Fills in the fields that releases up to 0.2.0 stated only as warnings."""
        return self


class SavedVerdict(Saved):
    """The summary of an experiment that says whether GPUs were fed."""

    #: In a run, that of the worst point.
    verdict: Verdict = "inconclusive"
    #: The first of `causes`.
    cause: Cause | None = None
    causes: list[Cause] = []


class Moment(Record):
    """A row of `timeline.parquet`: the `span_s` seconds that end `time_s` after the start of the run."""

    time_s: float
    span_s: float
    #: In a bench, the name of a result.
    stage: str
    gpus: int | None = None
    epoch: int | None = None
    #: False while the stage settles, and at the tail of an epoch.
    measured: bool
    utilization: float | None = None
    samples_per_s: float | None = None
    read_mb_s: float | None = None
    #: The fraction of the usable cores that all programs took, or of the CPU quota if that is fuller.
    cpu_fraction: float | None = None
    nvml_utilization: float | None = None
    #: In a watch: all that the job read, cached or not.
    delivered_mb_s: float | None = None
    #: In a watch.
    io_wait_fraction: float | None = None
    nfs_round_trip_ms: float | None = None
    array_read_mb_s: float | None = None
    array_latency_ms: float | None = None
    #: In a bench: those of each server.
    threads: int | None = None
    #: In a bench or a watch.
    write_mb_s: float | None = None
    #: In a bench.
    ops_s: float | None = None
    #: Only a watch fills this column and the rest. The workers are the busiest rank's, and 0 where it reads by itself.
    workers: float | None = None
    #: The fraction of their time in which they waited for the storage.
    workers_waiting: float | None = None
    #: The fraction in which they computed.
    workers_computing: float | None = None
    #: The fraction of the time in which the job was writing to a file.
    writing_fraction: float | None = None
    #: The job's threads that were on a core or waiting for one.
    running_threads: float | None = None
    #: What is left of the utilization if the GPUs waited in turn, so that their idle times add up.
    least_utilization: float | None = None
    link_fraction: float | None = None
