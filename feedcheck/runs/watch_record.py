"""`summary.json` of `feedcheck watch`, and of `feedcheck correlate`."""

from typing import Literal, get_args

from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runs.record import Cause, Finding, SavedVerdict, Verdict
from feedcheck.runs.storage_record import NfsStats

ReadSource = Literal["server", "device", "job", "delivered", "log"]
Confidence = Literal["high", "medium", "low"]
#: What a job did while its GPUs were idle. It is `unknown` where its processes were not seen.
SpentOn = Literal["reading", "preparing", "writing", "nothing", "unknown"]
#: `waiting` is a wait on the mount of which the kernel does not say whether it is to open or to read.
WorkerState = Literal["opening", "reading", "waiting", "writing", "computing", "idle"]
WORKER_STATES: tuple[WorkerState, ...] = get_args(WorkerState)
#: What an inconclusive watch does show: that the GPUs were busy, or that they idled for another reason than data.
Known = Literal["not_held_up", "idle_not_for_data"]


class Stall(Record):
    """A span in which the least busy GPU was under half busy, with the storage and the CPU during it."""

    start_s: float
    duration_s: float
    utilization: float
    read_mb_s: float | None
    cpu_fraction: float | None
    io_wait_fraction: float | None
    write_mb_s: float | None = None
    spent_on: SpentOn = "unknown"


class TimeShares(Record):
    """Where the time of a worker, or of several, went. The fractions add up to 1."""

    #: Its number within its rank. Null for a training process that reads by itself, and for a mean.
    worker: int | None = None
    #: How many times it was looked at.
    looks: int
    #: Waiting to open, look up, list or close a file.
    opening: float
    #: Waiting in a read call or a page fault.
    reading: float
    #: Waiting on the mount, where the kernel does not say for which of those two.
    waiting: float
    writing: float
    #: On a core or waiting for one, which includes reads from the page cache.
    computing: float
    #: Doing none of these, as when its batches are ready.
    idle: float


class WatchedRank(Record):
    """One training process, and those who read for it."""

    rank: int
    #: The job's number of ranks, on all hosts, if its launcher said so.
    of_ranks: int | None
    pid: int
    workers: int
    #: The fraction of their time in which they waited for the storage, over the whole watch.
    workers_waiting: float
    workers_computing: float
    #: The files for which they were most often seen to wait, if the job has several ranks.
    awaited_files: list[Text] = []
    #: Each worker's shares of the active time.
    worker_times: list[TimeShares] = []


class KnownSupply(Record):
    """The most that the storage gives this host."""

    mb_s: float
    #: The run or the bench that measured it. Null if it was given as a figure.
    run: Text | None = None
    #: The host's network link was full at that rate.
    is_link: bool = False


class Recording(Record):
    """What came of `--record`: a workload file, or the reason why none was written."""

    path: Text | None = None
    problem: Text | None = None
    #: The steady training that it was made from.
    seconds: float = 0.0
    #: The fraction of the job's bytes that it accounts for.
    coverage: float = 0.0
    #: The job's GPUs on this host.
    gpus: int = 0
    #: The samples/s that each would take. Null if that is not known.
    gpu_rate: float | None = None
    #: Where the record may differ from the job.
    warnings: list[Text] = []


class LogSources(Record):
    """Where `correlate` took its figures from."""

    gpus: Text
    reads: Text
    #: The labels of the GPUs that were left out, since they never worked.
    unused_gpus: list[Text] = []
    #: The logs seem to be in different time zones.
    shifted: bool = False
    #: Together they cover only a part of the job.
    short_overlap: bool = False


class WatchedHost(Record):
    """One server of a watch with `--hosts`. It has only its name if it could not be watched."""

    name: Text
    verdict: Verdict = "inconclusive"
    cause: Cause | None = None
    gpus: int = 0
    utilization: float | None = None
    read_mb_s: float | None = None
    machine: Machine | None = None
    mount: Mount | None = None


class WatchSummary(SavedVerdict):
    kind: Literal["watch"] = "watch"
    #: The folder that was watched.
    data: Text
    #: The program alone, since its arguments may hold secrets. Releases up to 0.2.0 stored those too.
    command: list[Text] = []
    #: The command's.
    exit_status: int | None = None
    #: The time between readings.
    interval_s: float
    #: Whose count `read_mb_s` is. `delivered` includes cache hits, and `log` is for `correlate`.
    read_source: ReadSource
    #: How sure the verdict is.
    confidence: Confidence = "low"
    #: Why.
    reason: Text = ""
    #: What an inconclusive watch does show: that the GPUs were busy, or that they idled for another reason than data.
    known: Known | None = None
    #: The mean over the whole watch.
    read_mb_s: float | None = None
    cpu_fraction: float | None = None
    #: Of the least busy GPU at each moment, in the active time: from the first work to the last, without the warm-up.
    utilization: float | None = None
    #: The time that was left out as warm-up.
    warm_up_s: float = 0.0
    #: Between reads and utilization, at the strongest lag. Negative if the job alternates reading and computing.
    correlation: float | None = None
    #: How long utilization follows reads by.
    lag_s: float | None = None
    stall_count: int = 0
    #: The total time of the stalls.
    stalled_s: float = 0.0
    #: The longest thousand, in order of time.
    stalls: list[Stall] = []
    #: When the job went on without the storage, since the dataset had fitted into RAM.
    cached_at_s: float | None = None
    nfs: NfsStats | None = None
    #: For each cause, its evidence and advice.
    findings: list[Finding] = []
    #: The workers that would do, for each training process.
    advised_threads: int | None = None
    #: The workers that each training process has. It is 0 where one reads by itself, and null if none was seen.
    workers: int | None = None
    ranks: list[WatchedRank] = []
    #: Where the workers' time went in the active time, as a mean.
    worker_time: TimeShares | None = None
    #: The rank whose loader held up the others, if one stands out.
    starved_rank: int | None = None
    #: The job's writes to any file. If the job was not seen, the writes to the mount.
    write_mb_s: float | None = None
    #: At 95 %, from eight equal stretches of the active time.
    utilization_interval: tuple[float, float] | None = None
    #: What is left of `utilization` if the GPUs waited in turn, so that their idle times add up.
    least_utilization: float | None = None
    #: The reads from the storage in the active time. Without a GPU's readings, that is from the first read to the last.
    active_read_mb_s: float | None = None
    active_read_interval: tuple[float, float] | None = None
    #: All that the job read in the active time, cached or not.
    delivered_mb_s: float | None = None
    #: What the storage would have to give for the GPUs to be busy all the time.
    demand_mb_s: float | None = None
    #: The fraction of the time that the GPUs lost, by what the job did meanwhile.
    lost_fractions: dict[SpentOn, float] = {}
    #: The part of that which went to writing.
    checkpoint_fraction: float | None = None
    supply: KnownSupply | None = None
    #: Whether the job was seen with a file under `data` open or mapped.
    saw_data: bool = False
    #: With `--record`.
    recording: Recording | None = None
    #: From `correlate`, whose `machine` is blank.
    logs: LogSources | None = None
    #: With `--hosts`, the verdict covers all of these, and the figures are those of the worst, which is `shown_host`.
    hosts: list[WatchedHost] = []
    shown_host: Text | None = None
    #: The GPUs that were watched at the same time on other hosts.
    gpus_elsewhere: int = 0

    def upgraded(self) -> "WatchSummary":
        if not self.logs or "shifted" in self.logs.model_fields_set:
            return self
        codes = {warning.code for warning in self.warnings}
        return self.changed(
            logs=self.logs.changed(shifted=Code.SHIFTED_LOGS in codes, short_overlap=Code.SHORT_OVERLAP in codes)
        )
