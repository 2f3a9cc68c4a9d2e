"""`summary.json` of `feedcheck bench`."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, model_validator

from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host, Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.kv_record import KvCache, KvLayout
from feedcheck.runs.record import ColdReads, Notice, Saved
from feedcheck.runs.servers_record import Scaling, ServerFigure, Straggler
from feedcheck.runs.storage_record import Latency, NfsStats, StatedCache

_ALL_RESULTS = "All results"


class BenchSetup(Record):
    """The settings of a bench. Sizes and threads are each server's, and null where the tests choose them."""

    #: Null if only a given model was loaded.
    data: Text | None
    tests: list[str]
    threads: int | None
    duration_s: float | None
    size_bytes: int | None
    block_bytes: int | None
    checkpoint_bytes: int | None
    #: The model whose checkpoint the servers shared.
    checkpoint_model: str | None
    #: The path of `--model`. Null if it was a name.
    model: Text | None
    repeats: int
    timeout_s: float
    hosts: int
    array_cache: StatedCache | None = None
    engine: str | None = None
    queue_depth: int | None = None
    rate_mb_s: float | None = None
    each: bool = False
    #: The built-in model that `--model` named, and the size of its weights.
    model_name: str | None = None
    model_bytes: int | None = None
    #: These are for the kv-cache test.
    trace: Text | None = None
    kv_size_bytes: int | None = None
    kv_layout: KvLayout | None = None
    kv_bits: int | None = None
    kv_gpus: int | None = None
    gpu_model: Text | None = None
    prefill_rate: float | None = None


class BenchResults(Record):
    """Rates are those of all servers together. What was not measured is null."""

    write_mb_s: float | None = None
    read_mb_s: float | None = None
    read_ops_s: float | None = None
    p99_read_ms: float | None = None
    p99_write_ms: float | None = None
    p99_sequential_read_ms: float | None = None
    p99_mixed_read_ms: float | None = None
    mixed_read_mb_s: float | None = None
    mixed_write_mb_s: float | None = None
    gpu_copy_mb_s: float | None = None
    gpu_direct_mb_s: float | None = None
    create_ops_s: float | None = None
    stat_ops_s: float | None = None
    open_ops_s: float | None = None
    list_ops_s: float | None = None
    delete_ops_s: float | None = None
    one_folder_create_ops_s: float | None = None
    one_folder_stat_ops_s: float | None = None
    one_folder_open_ops_s: float | None = None
    one_folder_list_ops_s: float | None = None
    one_folder_delete_ops_s: float | None = None
    checkpoint_s: float | None = None
    restore_s: float | None = None
    model_load_s: float | None = None
    read_load_s: float | None = None
    mapped_load_s: float | None = None
    visible_s: float | None = None
    new_file_visible_s: float | None = None
    new_size_visible_s: float | None = None
    awaited_file_visible_s: float | None = None
    kv_hit_rate: float | None = None
    kv_speedup: float | None = None
    p99_kv_load_s: float | None = None
    kv_read_mb_s: float | None = None
    kv_write_mb_s: float | None = None
    kv_max_gpus: float | None = None

    def __getitem__(self, name: str) -> float | None:
        return dict(self)[name]  # type: ignore[no-any-return]


def _known_result(name: str) -> str:
    if name not in BenchResults.model_fields:
        raise ValueError(f"{name!r} is not a result that this release knows, so a later one may have written it")
    return name


class Trial(Record):
    """A short try of one concurrency."""

    threads: int
    value: float
    queue_depth: int = 1
    engine: str = "threads"


class Measurement(Record):
    """One of the results, with its evidence."""

    #: Its key under `results`.
    name: Annotated[str, AfterValidator(_known_result)]
    test: str
    #: Null if it was given up. `gave_up_s` then says after how long.
    value: float | None
    #: At 95 %. For a KV cache's GPUs and throughput, it reaches up to the GPUs that were not ruled out.
    interval: tuple[float, float] | None = None
    gave_up_s: float | None = None
    #: The rate that `--rate` offered, in the unit of the test's rate. The figure is then not the storage's ceiling.
    offered: float | None = None
    #: It fell behind what was offered. A latency is then that of the backlog, and passes no limit.
    fell_behind: bool = False
    #: Why the storage may be worse than this, so that it passes no limit.
    doubt: Text | None = None
    #: The only doubt is that the array's own cache may have served it.
    may_be_cached: bool = False
    #: Why the storage may be better than this, so that it fails no limit.
    host_limit: Text | None = None
    #: A write test with events ran out of room, and read its data back as it wrote over it.
    read_back_meanwhile: bool = False
    #: On each server.
    threads: int | None = None
    #: The requests that each thread kept in flight.
    queue_depth: int = 1
    engine: str = "threads"
    block_bytes: int | None = None
    measured_s: float = 0.0
    #: The distinct bytes that all servers together read or wrote.
    working_set_bytes: int | None = None
    #: The fraction of its reads that was proven cold.
    cold_fraction: float | None = None
    #: How busy the test kept the cores that its threads could use.
    cpu_fraction: float | None = None
    #: How busy the host's cores were meanwhile, with any program.
    host_cpu_fraction: float | None = None
    #: For a rate in MB/s: the CPU time that the test's processes took for each GB.
    cpu_s_per_gb: float | None = None
    #: How full the busiest server's network link was.
    link_fraction: float | None = None
    #: The rate at the end, if it was clearly below that at the start.
    slowed_to: float | None = None
    trials: list[Trial] = []
    #: The time of each repeat.
    times_s: list[float] = []
    servers: list[ServerFigure] = []
    latency: Latency | None = None
    nfs: NfsStats | None = None

    @property
    def in_flight(self) -> int | None:
        return self.threads and self.threads * self.queue_depth


class ResultWarning(Notice):
    """A warning about some of a bench's results. Its `message` opens with their keys, or with "All results"."""

    #: Their keys. It is empty if the warning holds for all of them.
    results: tuple[Annotated[str, AfterValidator(_known_result)], ...]

    @model_validator(mode="before")
    @classmethod
    def _with_results(cls, stored: object) -> object:
        """Releases up to 0.2.0 named the results only in the message."""
        if not isinstance(stored, dict) or "results" in stored:
            return stored
        opening = str(stored.get("message")).partition(": ")[0]
        return stored | {"results": [] if opening == _ALL_RESULTS else opening.split(", ")}

    @classmethod
    def of(cls, warning: Notice, results: Sequence[str]) -> "ResultWarning":
        opening = ", ".join(results) or _ALL_RESULTS
        return cls(code=warning.code, message=f"{opening}: {warning.message}", results=tuple(results))

    @property
    def text(self) -> str:
        return self.message.partition(": ")[2]


class BenchSummary(Saved):
    kind: Literal["bench"] = "bench"
    warnings: list[ResultWarning | Notice] = []
    results: BenchResults = BenchResults()
    #: The evidence for each result that was measured.
    measurements: list[Measurement] = []
    #: The size of the one model that all `settings.hosts` servers loaded at once, each of them whole.
    model_bytes: int | None = None
    #: The faster way to load the model, or `either`.
    model_load_way: Literal["read", "mapped", "either"] | None = None
    #: What the gpu-read test found.
    gpu_direct: GpuDirect | None = None
    gpu_paths: list[GpuPath] = []
    #: What the results of the kv-cache test rest on.
    kv_cache: KvCache | None = None
    #: Of all servers, trials included, as is `bytes_written`.
    bytes_read: int = 0
    bytes_written: int = 0
    cold_reads: ColdReads | None = None
    hosts: list[Host] = []
    #: Where `--model` lies, if other tests ran on `mount`.
    model_mount: Mount | None = None
    #: Why the model's times are not those of the folder that was named, if so.
    model_doubt: Text | None = None
    #: The slowest first. `cause` says whether there are any, as it does in a run.
    stragglers: list[Straggler] = []
    cause: Literal["straggler"] | None = None
    #: With `--each`: the results in which the servers together got less than they did one by one.
    full_array: list[str] | None = None
    scaling: Scaling | None = None
    settings: BenchSetup

    def upgraded(self) -> "BenchSummary":
        said = (warning.message for warning in self.warnings if warning.code == Code.MODEL_ELSEWHERE)
        bench = self if "model_doubt" in self.model_fields_set else self.changed(model_doubt=next(said, None))
        if "model_bytes" not in self.model_fields_set and (found := self.measurement("read_load_s")):
            # Releases up to 0.2.0 added up what each server had loaded.
            bench = bench.changed(model_bytes=(found.working_set_bytes or 0) // self.settings.hosts or None)
        return bench if "awaited_file_visible_s" in self.results.model_fields_set else bench._with_awaited_file()

    def _with_awaited_file(self) -> "BenchSummary":
        """Releases up to 0.2.0 looked for every new file before it was written, and `visible_s` included that time."""
        if not self.measurement("new_file_visible_s"):
            return self
        return self.changed(
            results=self.results.changed(
                visible_s=None, new_file_visible_s=None, awaited_file_visible_s=self.results.new_file_visible_s
            ),
            measurements=[
                each.changed(name="awaited_file_visible_s") if each.name == "new_file_visible_s" else each
                for each in self.measurements
                if each.name != "visible_s"
            ],
        )

    def measurement(self, name: str) -> Measurement | None:
        return next((each for each in self.measurements if each.name == name), None)
