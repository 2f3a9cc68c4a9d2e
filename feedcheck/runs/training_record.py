"""The `summary.json` of a run. The rules in `record.py` hold for it too."""

from typing import Literal

from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host, HostReads, Mount
from feedcheck.runs.record import (
    Advice,
    Cause,
    ColdReads,
    Damaged,
    DatasetSummary,
    Finding,
    SavedVerdict,
    Verdict,
)
from feedcheck.runs.servers_record import Scaling, ServerFigure, Straggler
from feedcheck.runs.storage_record import (
    Array,
    ArrayCache,
    Checkpoints,
    Latency,
    MirrorRate,
    NfsStats,
    StatedCache,
    Uneven,
)

CheckpointReservation = Literal["warm", "elsewhere"]
Scope = Literal["storage", "pipeline"]
SearchLimit = Literal["storage", "link", "host", "straggler", "workers", "search", "unknown"]


class Setup(Record):
    """The settings of a run, with every default filled in."""

    data: list[Text]
    #: No data was named, so the run wrote a little of its own to the local disk.
    generated: bool
    workload: Text
    #: The counts for one server.
    gpus: list[int]
    #: The GPU whose rate was emulated, or that trained. Null if only a rate was given.
    gpu_model: str | None
    precision: str
    #: Null for a device that really trains, whose rate is measured at each point.
    gpu_rate: float | None
    gpu_rate_source: Text
    decode: str
    distort: bool
    image_size: int
    threads: int
    batch_size: int
    pass_level: float
    duration_s: float | None
    epochs: int | None
    timeout_s: float
    #: `--gpus max`. `gpus` then lists the counts that were tried.
    search: bool = False
    gpus_per_server: int = 8
    mirrors: bool = False
    #: The servers under test.
    hosts: int = 1
    format: str | None = None
    checkpoint_bytes: int | None = None
    checkpoint_every_s: float | None = None
    checkpoint_dir: Text | None = None
    checkpoint_elsewhere: bool = False
    access: str | None = None
    sample_size: int | None = None
    sample_files: int | None = None
    sequence_length: int | None = None
    clip_s: float | None = None
    #: Whether the GPUs pause while a checkpoint is written.
    checkpoint_pauses: bool = False
    #: The array's cache as it was stated, in bytes.
    array_cache: StatedCache | None = None
    #: Whether the workload is a recorded job, whose own calls were made.
    replay: bool = False
    #: The workload's own computing for each sample, for which the threads waited. Null for the usual loader's.
    compute_ms: float | None = None
    #: All that a user's workload file says, without its comments.
    workload_text: Text | None = None
    #: The workload has checkpoints, and the run wrote none.
    checkpoints_left_out: bool = False
    #: Whether any checkpoints that the run wrote are part of the job that a user's file describes.
    workload_has_checkpoints: bool = False

    @property
    def compute_utilization(self) -> float | None:
        """The utilization that the workload's computing alone allows. Above 1, its threads have time to read."""
        return self.threads * 1000 / self.compute_ms / self.gpu_rate if self.compute_ms and self.gpu_rate else None

    def decodes(self, scope: Scope) -> bool:
        """Whether this host's CPUs prepare the samples, and so may give out before the storage does."""
        return self.decode != "none" or scope == "pipeline"


class Epoch(Record):
    epoch: int
    seconds: float
    samples: int
    #: All that the pass had, measured or not.
    steps: int | None = None
    samples_per_s: float | None
    utilization: float | None
    read_mb_s: float | None
    cold_fraction: float | None


class Weights(Record):
    """Each rank's checksum of its trainable weights, before and after a point."""

    before: list[float | None]
    after: list[float | None]


class Point(Record):
    """One GPU count that a run tried, with what was measured for it."""

    #: Of all servers together.
    gpus: int
    verdict: Verdict
    cause: Cause | None = None
    causes: list[Cause] = []
    #: For each cause, its evidence and advice.
    findings: list[Finding] = []
    #: Why the verdict is inconclusive, and what to try.
    reason: Text | None = None
    #: It is inconclusive only because its interval spans the pass level. Its figures are sound.
    too_close: bool = False
    complete: bool = True
    #: The rate of all GPUs together, fed from the storage.
    samples_per_s: float | None = None
    #: Their rate when they never wait for data.
    synthetic_samples_per_s: float
    #: Their rate with the data in RAM.
    cached_samples_per_s: float | None = None
    #: The rate read from the storage. Without a proof of cold reads, it counts all reads.
    read_mb_s: float | None = None
    #: On real GPUs with no decoding: the bytes that were copied into their memory. That leaves out what readahead
    #: fetched in vain, and with DALI all of a record but its picture.
    gpu_copy_mb_s: float | None = None
    #: The rate that they need.
    demand_mb_s: float
    #: `samples_per_s` as a fraction of `synthetic_samples_per_s`.
    utilization: float | None = None
    utilization_interval: tuple[float, float] | None = None
    #: What the measured time itself showed, where a whole epoch would get less.
    observed_utilization: float | None = None
    #: The fraction of the reads that is proven to have come from the storage.
    cold_fraction: float | None = None
    #: The bytes that the storage gave for each byte that was used.
    read_amplification: float | None = None
    #: Pearson's, between reads and utilization. No verdict rests on it. It is null if either hardly varies.
    correlation: float | None = None
    #: The mean size of the samples consumed, against the dataset's.
    sample_size_ratio: float | None = None
    #: The fraction of this host's cores in use.
    cpu_fraction: float | None = None
    #: The cores that one host's workers kept busy.
    reader_cores: float | None = None
    steady: bool = False
    steps: int = 0
    #: The time at the start that was left out.
    startup_s: float | None = None
    measured_s: float | None = None
    #: The utilization in the worst 10 s.
    worst_window_utilization: float | None = None
    #: The longest wait for one batch.
    longest_stall_s: float | None = None
    #: The measured time that went to stalls in which next to nothing was read.
    stalled_s: float | None = None
    #: On several hosts: the measured time in which the GPUs had their batches, and waited for the coordinator.
    coordinator_wait_s: float | None = None
    #: The distinct bytes read. It is 0 if your own pipeline was seen not to read what it claims.
    working_set_bytes: int = 0
    #: The threads per GPU with which a trial cured `latency`. For your own reader, an estimate. In a replay, the fewest
    #: workers that fed the job, also for `cpu`.
    advised_threads: int | None = None
    #: For a fed point: the fewest reads in flight per GPU with which it stays fed. It is null in an acceptance check,
    #: for your own reader, and where ten steps would take over 30 s. In a search, only the largest fed point has it.
    min_threads: int | None = None
    #: With `--epochs`.
    epochs: list[Epoch] = []
    #: A GPU's rate here, as a fraction of its rate at the smallest point.
    scaling_efficiency: float | None = None
    #: The mean fraction of the time in which NVML saw a kernel running. No verdict rests on it.
    nvml_utilization: float | None = None
    weights: Weights | None = None
    #: Only the readers `native` and `torch` time their calls.
    read_latency: Latency | None = None
    nfs: NfsStats | None = None
    #: The fraction of the network link's speed that was in use.
    link_fraction: float | None = None
    mirrors: list[MirrorRate] = []
    #: On several servers, each one's figures.
    hosts: list[HostReads] = []
    #: The rank for which the others waited most, if that starved them.
    straggler: int | None = None
    checkpoints: Checkpoints | None = None


class RawTrial(Record):
    threads: int
    read_mb_s: float
    cold_fraction: float | None
    #: The fraction of the usable cores that feedcheck itself took.
    cpu_fraction: float
    link_fraction: float | None = None
    mirrors: list[MirrorRate] = []
    #: Each server's own MB/s. They do not wait for each other here.
    servers: list[ServerFigure] = []


class Summary(SavedVerdict):
    kind: Literal["run"] = "run"
    #: Whether it tested the storage alone, or the whole input pipeline.
    scope: Scope
    device: str
    reader: Text
    #: What trained, on a real device.
    framework: str | None = None
    #: The most that the servers under test can read.
    ceiling_mb_s: float | None = None
    #: The most distinct bytes that any point read.
    working_set_bytes: int = 0
    #: The measured time of all the points together.
    measured_s: float | None = None
    #: Set if re-reads were faster.
    array_cache: ArrayCache | None = None
    #: Set if some files were slow.
    uneven: Uneven | None = None
    #: The ceiling that the storage gave at first, if it later fell to `ceiling_mb_s`.
    burst_mb_s: float | None = None
    #: The most GPUs that stay fed. It is 0 in a replay whose workers would starve even one GPU. It is null
    #: unless the reads were cold.
    max_gpus: int | None = None
    #: Whether a search found a starved count next to it, or within 2 %. One count that is too close to call may lie
    #: between the two.
    max_gpus_confirmed: bool = False
    #: `max_gpus` in whole servers.
    max_servers: int | None = None
    #: What ended a search for the most GPUs: the storage's throughput or latency, this host's link or CPUs, a slow
    #: server, or a recorded job's own workers. `search` means that every count was fed, up to 512 GPUs, 8,192 threads
    #: or 512 reader processes.
    max_gpus_limit: SearchLimit | None = None
    #: The longest stall or pause in any stage. A point's own figure covers only its measured time.
    longest_stall_s: float | None = None
    #: The fraction of the run's time in which the storage answered no read. It is taken off the ceiling when
    #: `max_gpus` is estimated.
    paused_fraction: float | None = None
    #: The advice that fits the cause.
    advice: list[Advice] = []
    #: With `--mirrors`, the mount under each path.
    mirrors: list[Mount] = []
    #: With `--ontap`.
    array: Array | None = None
    #: On several servers, each one. The first one's GPUs are in `gpus` instead.
    hosts: list[Host] = []
    #: The files of one copy of the data lie on more than one mount.
    several_mounts: bool = False
    #: The mount under `--checkpoint-dir`.
    checkpoint_mount: Mount | None = None
    #: Why the checkpoints' times are not those of the data's storage, if so.
    checkpoint_doubt: CheckpointReservation | None = None
    #: The damaged places that were met.
    damaged_count: int = 0
    #: The first 1,000 of them.
    damaged: list[Damaged] = []
    #: For a URL: the requests that were made again.
    retries: int | None = None
    #: The highest synthetic rate of one real GPU: the `--gpu-rate` that emulates it.
    measured_gpu_rate: float | None = None
    dataset: DatasetSummary | None = None
    #: One for each GPU count that was tried.
    points: list[Point] = []
    #: The trials that measured the ceiling.
    raw: list[RawTrial] = []
    cold_reads: ColdReads | None = None
    #: The servers that starved the others, the slowest first.
    stragglers: list[Straggler] = []
    #: With `--servers`.
    scaling: Scaling | None = None
    settings: Setup

    def upgraded(self) -> "Summary":
        if "several_mounts" in self.model_fields_set:
            return self
        codes = {warning.code for warning in self.warnings}
        reservation = (
            "warm" if Code.CHECKPOINT_WARM in codes else "elsewhere" if Code.CHECKPOINT_ELSEWHERE in codes else None
        )
        return self.changed(several_mounts=Code.SEVERAL_MOUNTS in codes, checkpoint_doubt=reservation)

    @property
    def decodes(self) -> bool:
        return self.settings.decodes(self.scope)

    @property
    def steps_are_emulated(self) -> bool:
        """Whether a step is a pause of a given length. The GPUs may be real all the same, and take the bytes."""
        return self.settings.gpu_rate is not None
