"""What a bench gathers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from feedcheck.analysis.counters import DONE_OPERATIONS, READ_BYTES, SYNCED_BYTES, WRITTEN_BYTES, Counter
from feedcheck.analysis.servers import far_behind
from feedcheck.analysis.trace import Trace
from feedcheck.catalogs.hardware import PrefillRate
from feedcheck.catalogs.kv_mix import Mix
from feedcheck.catalogs.kv_traffic import KvTraffic
from feedcheck.catalogs.language_models import LanguageModel
from feedcheck.experiments.bench.load.folder import BenchFolder
from feedcheck.experiments.every_host import weakest_proof
from feedcheck.experiments.location import Location
from feedcheck.io import EngineKind
from feedcheck.loads.files import LargeFiles
from feedcheck.loads.kv_cache import Finished
from feedcheck.loads.threads import Concurrency
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.kv_record import KvLoad
from feedcheck.runs.record import Notice
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.storage.proof import Proof


@dataclass(frozen=True)
class GpuStageReport:
    """What one GPU's worker says after a stage."""

    path: GpuPath
    read_bytes: int
    #: The CPU time of the worker's threads outside the kernel.
    user_cpu_s: float
    #: If it read through cuFile: which way all of its reads so far have gone.
    direct: GpuDirect | None = None


@dataclass
class BenchStage:
    """It starts with nothing in flight, and ends when all that it began is finished and synced."""

    #: On each host.
    concurrency: Concurrency
    trace: Trace
    #: The cold fraction of its reads, where that was shown before it began and not by counting.
    vouched_cold: float | None = None
    #: Whether the kernel's count of what it fetched must bear that fraction out. It leaves out holes in sparse files.
    counts_fetches: bool = False
    #: By rank, how long each host took.
    took_s: dict[int, float] = field(default_factory=dict)
    #: By rank, when the coordinator heard that each host had finished.
    finished_s: dict[int, float] = field(default_factory=dict)
    #: It was stopped before it had done what it set out to do.
    given_up: bool = False
    #: If it read into GPUs: their reports, host by host.
    gpus: list[GpuStageReport] = field(default_factory=list)
    #: The bytes that may be counted at one moment, where all threads' large requests can end together.
    burst_bytes: int = 0

    @property
    def elapsed_s(self) -> float:
        """The time in which the threads worked, without the coordinator's time to start them and to hear from them.

        Several hosts have no clock in common and may start apart, so they are timed by the coordinator.
        """
        if self.trace.hosts == 1 and self.took_s:
            return self.took_s[0]
        return self.trace.ended_s - self.trace.began_s

    @property
    def span(self) -> tuple[float, float]:
        """When the threads worked, by the coordinator's clock."""
        return self.trace.ended_s - self.elapsed_s, self.trace.ended_s

    @property
    def finished(self) -> bool:
        return self.trace.ended_s > 0 and not self.trace.cut_short

    @property
    def tail_from_s(self) -> float | None:
        """From when only servers that are far behind the others were still at work, if there was such a time."""
        if len(self.finished_s) < 2:
            return None
        servers = [
            ServerFigure(rank=rank, value=self.trace.latest(DONE_OPERATIONS.on_host(rank)) / took_s)
            for rank, took_s in self.took_s.items()
        ]
        slow = {each.rank for each in far_behind(servers)}
        others_s = max(at_s for rank, at_s in self.finished_s.items() if rank not in slow)
        return others_s if others_s < max(self.finished_s.values()) else None

    def rate(self, counter: Counter) -> float:
        """It leaves out a slow server's tail. Adding up the servers' own rates could exceed what the array gave."""
        trace, whole = self.trace, self.trace.latest(counter) / self.elapsed_s
        if (end_s := self.tail_from_s) is None:
            return whole
        done, written, synced = (trace.counted(x, trace.began_s, end_s) for x in (counter, WRITTEN_BYTES, SYNCED_BYTES))
        if written and counter != READ_BYTES:
            done *= synced / written
        return max(whole, done / (end_s - trace.began_s))


@dataclass(eq=False)
class Measured:
    """The stages behind one result."""

    #: The short stages that chose the concurrency.
    trials: list[BenchStage] = field(default_factory=list)
    #: One for a rate, and one a repeat for a time.
    stages: list[BenchStage] = field(default_factory=list)
    #: The rate was still rising at the most requests in flight that could be tried.
    still_rising: bool = False
    block_bytes: int | None = None
    #: The files that a rate's stages went round.
    files: LargeFiles | None = None
    #: The host's own kernel answered the calls, without asking the storage.
    answered_locally: bool = False


@dataclass(frozen=True)
class Sighting:
    """How long after a change the last of the other hosts saw it."""

    #: By the coordinator's clock, from the end of the change and from its start.
    after_end_s: float
    after_start_s: float
    #: By rank, how long each host looked for it.
    looked_s: list[float]
    seen: bool


@dataclass
class KvStepEvidence:
    load: KvLoad
    #: These four are for a step with a pace. The chunks are those to load, and those to store.
    gpus: float = 0.0
    seconds: float | None = None
    offered_chunks: tuple[int, int] = (0, 0)
    jobs: int = 0
    #: The fraction of the mix's hits that would come while a host still had their missing names cached.
    hidden_fraction: float = 0.0
    #: Its one stage, once that has begun.
    stages: list[BenchStage] = field(default_factory=list)
    #: All hosts' jobs, once they have been fetched. Those of the ceiling are not timed.
    finished: list[Finished] | None = None

    @property
    def is_complete(self) -> bool:
        return any(stage.finished for stage in self.stages) and (self.load == "ceiling" or self.finished is not None)


@dataclass
class KvEvidence:
    model: LanguageModel
    prefill: PrefillRate
    chunk_bytes: int
    threads: int
    store_bytes: int | None = None
    #: The GPUs that hold one copy of the model.
    model_gpus: int = 1
    #: Where the settings fix the load: the most requests that a step will time, and in how many seconds.
    timed_requests: tuple[int, float] | None = None
    #: In chunks, with the time for which it is replayed, and why the array's cache of a stated size may serve it.
    trace: KvTraffic | None = None
    trace_s: float = 0.0
    cache_reservation: str | None = None
    #: For the mix, on each host: the room for the pool that is loaded, and for what is stored meanwhile.
    most_pool_chunks: int = 0
    kept_chunks: int = 0
    #: Of all hosts.
    pool_bytes: int = 0
    peak_bytes: int = 0
    steps: list[KvStepEvidence] = field(default_factory=list)
    #: For how long a host did not see another's new file, whose name it had looked for before.
    negative_lookup_s: float = 0.0
    #: More threads would have raised the ceiling.
    still_rising: bool = False
    #: The mix at the load that the results are for.
    mix: Mix | None = None
    finished: bool = False

    @property
    def store_chunks(self) -> int | None:
        return self.store_bytes and self.store_bytes // self.chunk_bytes


@dataclass
class BenchEvidence:
    #: By rank: where the folder under test lies, and where a given model does.
    locations: list[Location] = field(default_factory=list)
    model_locations: list[Location] = field(default_factory=list)
    #: The mount of the folder that was named, even if only a given model is loaded.
    named_mount: Mount | None = None
    #: It is set before the folder is made, so that it is removed however the bench ends.
    work_folder: BenchFolder | None = None
    #: Whether O_DIRECT bypasses the page cache on every host.
    direct: bool = False
    #: The engines with queues that every host can run on this mount.
    queued_engines: list[EngineKind] = field(default_factory=list)
    #: A host reads what was written by the host so many ranks on.
    shift: int = 0
    origin_s: float = 0.0
    #: By the name of the result.
    measured: defaultdict[str, Measured] = field(default_factory=lambda: defaultdict(Measured))
    sightings: defaultdict[str, list[Sighting]] = field(default_factory=lambda: defaultdict(list))
    #: The stages that only wrote files for others to read.
    preparations: list[BenchStage] = field(default_factory=list)
    #: The stage that checked all of the data after the events, if there were any.
    read_backs: list[BenchStage] = field(default_factory=list)
    #: For each GPU, host by host: which way a first read through cuFile went.
    direct_trials: list[GpuDirect] = field(default_factory=list)
    kv_cache: KvEvidence | None = None
    #: All the tests ran to their end.
    finished: bool = False
    warnings: list[Notice] = field(default_factory=list)

    @property
    def proof(self) -> Proof:
        return weakest_proof(each.proof for each in self.locations)

    def all_stages(self) -> Iterator[tuple[str, BenchStage, bool]]:
        """Gives each stage's purpose, the stage, and whether it counts towards a result."""
        yield from (("preparation", stage, False) for stage in self.preparations)
        yield from (("read-back", stage, False) for stage in self.read_backs)
        for step in self.kv_cache.steps if self.kv_cache else ():
            yield from ((f"kv-{step.load}", stage, True) for stage in step.stages)
        # The mixed test's two results have the same stages.
        for measured, name in {measured: name for name, measured in reversed(self.measured.items())}.items():
            yield from ((name, stage, False) for stage in measured.trials)
            yield from ((name, stage, True) for stage in measured.stages)
