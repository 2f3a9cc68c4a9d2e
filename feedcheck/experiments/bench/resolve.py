"""Checks a bench's options and fills in their defaults, before anything starts."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from feedcheck.base.errors import InputError
from feedcheck.base.extras import CUDA
from feedcheck.base.options import Name, flag
from feedcheck.base.paths import absolute, is_url
from feedcheck.base.units import MB, either, format_bytes, plural
from feedcheck.catalogs.hardware import GpuModel
from feedcheck.catalogs.language_models import built_in_model, model_named, precision_named
from feedcheck.catalogs.loading import load_catalog
from feedcheck.catalogs.workloads import CHECKPOINT_BYTES
from feedcheck.experiments.bench.load.folder import folder_type
from feedcheck.experiments.bench.quantities import SCALED_TESTS
from feedcheck.experiments.bench.settings import DEFAULT_TESTS, TESTS, BenchSettings, Rate
from feedcheck.experiments.launch import launch_warnings
from feedcheck.experiments.server_sets import ServerSets, server_sets
from feedcheck.io import ENGINES
from feedcheck.io.buckets import PART_BYTES
from feedcheck.monitors.machine import require_linux, usable_cores, versions_with
from feedcheck.monitors.nvml import NvmlGpu, visible_gpus
from feedcheck.runs.bench_record import BenchSetup, Measurement
from feedcheck.runs.record import Notice
from feedcheck.runtime.cluster import Cluster, this_host

#: The tests that share the large files.
DATA_TESTS = ("write", "read", "random-read", "mixed", "gpu-read")
#: The size of their blocks if none is given, where it is not the folder's usual one.
_OWN_BLOCK_BYTES = {"random-read": 4096, "gpu-read": 4 << 20}
READ_TESTS = ("read", "random-read", "mixed", "gpu-read")
#: The tests that can use any engine. The others do as their programs do.
ENGINE_TESTS = ("write", "read", "random-read", "mixed")
_BUCKET_TESTS = ("write", "read", "random-read", "checkpoint")
#: The options that only some tests take.
TESTS_OF_OPTION = {
    "size": (*DATA_TESTS, "checkpoint", "model-load", "kv-cache"),
    "block_size": DATA_TESTS,
    "engine": ENGINE_TESTS,
    "queue_depth": ENGINE_TESTS,
    "rate": ENGINE_TESTS,
    "checkpoint": ("checkpoint",),
    "model": ("model-load", "kv-cache"),
    **dict.fromkeys(
        ("trace", "kv_size", "kv_layout", "kv_bits", "kv_gpus", "gpu_model", "prefill_rate"), ("kv-cache",)
    ),
}
#: The tests that `--each` leaves out, since they are about what the servers share.
SHARED_TESTS = frozenset(("visibility", "kv-cache"))
#: Each server's checkpoint, or a generated model, if no size is given.
DEFAULT_BYTES = 10**9
SEQUENTIAL_BLOCK_BYTES = 1 << 20
#: A thread that reads into a GPU has two pinned blocks, and one to check samples in.
GPU_BUFFERS_A_THREAD = 3
#: For an engine with queues that is asked for without a depth.
_USUAL_QUEUE_DEPTH = 32
#: Longer gaps between requests would look like outages, and leave too few to time.
_FEWEST_PACED_BLOCKS_S = 5
_MOST_WORKERS, MOST_BUFFER_BYTES = 64, 8 << 30
#: cuFile must not put its log into the user's folder. In release 1.15, this variable can also allow its fallback.
_CUFILE_VARIABLES = {"CUFILE_ALLOW_COMPAT_MODE": "false", "CUFILE_LOGFILE_PATH": "/dev/stderr"}


@dataclass(frozen=True)
class ResolvedBench:
    setup: BenchSetup
    cores: int
    versions: dict[str, str]
    warnings: list[Notice]
    #: How many GPUs of each host the gpu-read test reads into.
    gpus: int = 0
    #: Whether events, such as a takeover, will happen meanwhile. All that was written must then be kept and read back.
    has_events: bool = False
    #: Whether other checks run at the same time. Every checkpoint is then kept until the end.
    together: bool = False
    #: How long a rate of reads or writes is measured, and a rate of the metadata test, without `--duration`.
    usual_data_s: float = 10.0
    usual_metadata_s: float = 2.0
    sets: ServerSets = field(default_factory=ServerSets)
    #: The measurements of a baseline, whose threads and queues it takes so that the figures are of the same load.
    baseline: Sequence[Measurement] = ()
    #: If `--model` is a name: the path that it would be otherwise. A worker makes sure that nothing lies there.
    model_name_as_path: str | None = None
    #: The GPU whose memory, and whose prefill rate unless one is given, the kv-cache test takes from the catalog.
    kv_gpu: GpuModel | None = None

    @property
    def timeout_s(self) -> float:
        return self.setup.timeout_s

    @property
    def hosts(self) -> int:
        return self.setup.hosts

    @property
    def data_s(self) -> float:
        """How long each rate of reads or writes is measured."""
        return self.setup.duration_s or self.usual_data_s

    @property
    def metadata_s(self) -> float:
        """How long each rate of the metadata test is measured."""
        return self.setup.duration_s or self.usual_metadata_s

    @property
    def workers(self) -> int:
        if self.setup.tests == ["kv-cache"] and not isinstance(self.setup.array_cache, int):
            return 1
        return max(self.gpus, min(self.cores, _MOST_WORKERS, self.setup.threads or _MOST_WORKERS))

    @property
    def large_block_bytes(self) -> int:
        return self.setup.block_bytes or folder_type(self.setup.data).block_bytes

    def block_bytes_of(self, test: str) -> int:
        return self.setup.block_bytes or _OWN_BLOCK_BYTES.get(test, self.large_block_bytes)

    def offered(self, test: str) -> float | None:
        """What all hosts offer, in the unit of the test's rate. Each side of the mixed test offers half."""
        if not self.setup.rate_mb_s or test not in ENGINE_TESTS:
            return None
        mb_s = self.setup.rate_mb_s * self.hosts
        if test == "random-read":
            return round(mb_s * MB / self.block_bytes_of(test), 6)
        return mb_s / 2 if test == "mixed" else mb_s

    @property
    def writes(self) -> bool:
        """Whether it needs a folder of its own. Loading a given model is the only test that does not."""
        return self.setup.tests != ["model-load"] or not self.setup.model


def resolve(folder: str | None, settings: BenchSettings, cluster: Cluster | None = None) -> ResolvedBench:
    require_linux()
    cluster = cluster or this_host()
    hosts = len(cluster)
    if settings.rate and settings.rate.unit == "ops/s" and not settings.test:
        settings = replace(settings, test=("random-read",))
    if on_bucket := bool(folder and is_url(folder := absolute(folder))):
        folder, settings = str(folder).rstrip("/"), _for_bucket(str(folder), settings)
        cluster.forward_logins([folder])
    elif settings.engine and ENGINES[settings.engine].takes_urls:
        raise InputError(f"--engine {settings.engine} is for a bucket. Drop it, or name one like s3://bucket/prefix.")
    tests = _tests_of(settings)
    if settings.rate and ((settings.queue_depth or 1) > 1 or (settings.engine and ENGINES[settings.engine].queues)):
        raise InputError("--rate paces threads that make one request at a time. Drop --engine and --queue-depth.")
    if "visibility" in tests and hosts < 2:
        raise InputError("The visibility test needs two servers or more. Name them with --hosts.")
    if settings.model and is_url(absolute(settings.model)):
        raise InputError(f"{settings.model}: a model is loaded from a mounted file system. Name a folder.")
    gpus = cluster.on_first(_count_gpus) if "gpu-read" in tests else 0
    if gpus and (settings.threads or 0) % gpus:
        raise InputError(f"--threads is shared equally by the {gpus} GPUs. Give a multiple of {gpus}.")
    if "mixed" in tests and settings.threads == 1:
        raise InputError("The mixed test needs a thread that reads and one that writes. Give --threads 2 or more.")
    model = settings.checkpoint if isinstance(settings.checkpoint, str) else None
    checkpoint = math.ceil(CHECKPOINT_BYTES[model] / hosts) if model else settings.checkpoint or settings.size
    setup = BenchSetup(
        data=folder,
        tests=list(tests),
        threads=settings.threads,
        duration_s=settings.duration,
        size_bytes=settings.size,
        block_bytes=settings.block_size,
        checkpoint_bytes=int(checkpoint or DEFAULT_BYTES) if "checkpoint" in tests else None,
        checkpoint_model=model,
        model=None,
        repeats=settings.repeats,
        timeout_s=settings.timeout,
        hosts=hosts,
        array_cache=settings.array_cache,
        engine="fsspec" if on_bucket else settings.engine,
        queue_depth=_queue_depth_of(settings),
        each=bool(settings.each),
    )
    sets = _sets_of(settings, tests, hosts)
    warnings = list(launch_warnings(settings.mpi, cluster))
    versions = cluster.on_first(versions_with, [CUDA] if gpus else [])
    bench = ResolvedBench(setup, cluster.on_first(usable_cores), versions, warnings, gpus, sets=sets)
    if "kv-cache" in tests:
        bench = _with_kv_cache(bench, settings)
    bench = _with_model(bench, settings)
    _check_blocks(bench)
    if bench.writes and not folder:
        raise InputError("No folder is named. Name one on the storage to test, as in: feedcheck bench /mnt/scratch")
    if settings.rate:
        return replace(bench, setup=setup.changed(rate_mb_s=_paced_mb_s(bench, settings.rate)))
    return bench


def _with_kv_cache(bench: ResolvedBench, settings: BenchSettings) -> ResolvedBench:
    if not (settings.model and bench.setup.data):
        raise InputError(
            "The kv-cache test needs a folder, and a model's name or config.json, as in: "
            "feedcheck bench /mnt/scratch --test kv-cache --model llama3-70b"
        )
    if settings.trace and is_url(absolute(settings.trace)):
        raise InputError(f"{settings.trace}: a trace is read from a file. Download it, and name that.")
    if settings.trace and settings.kv_gpus:
        raise InputError("--trace sets the load, and --kv-gpus is for the built-in mix. Drop one of them.")
    if settings.trace and settings.size and bench.setup.tests == ["kv-cache"]:
        raise InputError("--size does not bound a trace's store. Give --kv-size in its place.")
    gpu = load_catalog(settings.catalog).find(GpuModel, settings.gpu_model or "h100", "--gpu-model")
    setup = bench.setup.changed(
        trace=settings.trace and absolute(settings.trace),
        kv_size_bytes=settings.kv_size,
        kv_layout=settings.kv_layout or "hashed",
        kv_bits=settings.kv_bits,
        kv_gpus=settings.kv_gpus,
        gpu_model=gpu.name if settings.gpu_model or not settings.prefill_rate else None,
        prefill_rate=settings.prefill_rate,
    )
    return replace(bench, setup=setup, kv_gpu=gpu)


def _with_model(bench: ResolvedBench, settings: BenchSettings) -> ResolvedBench:
    """Keeps a built-in model's name apart from a path."""
    typed, setup = settings.model, bench.setup
    if not isinstance(typed, Name) or not (name := model_named(typed)):
        return replace(bench, setup=setup.changed(model=typed and absolute(typed)))
    if not setup.data:
        raise InputError(
            f"--model {typed} is a model's name, so its files are generated. Name a folder for them, as in: "
            f"feedcheck bench /mnt/scratch --model {name}. For a model in a folder of that name, write ./{typed}."
        )
    if settings.size and size_is_the_models(settings, setup.tests):
        raise InputError(f"--model {typed} sets the model's size. Drop --size, or drop --model.")
    weight_bytes = built_in_model(typed).weight_bytes
    precision = f"-{precision_named(typed)}" if weight_bytes != built_in_model(name).weight_bytes else ""
    named = setup.changed(model_name=name + precision, model_bytes=weight_bytes)
    return replace(bench, setup=named, model_name_as_path=absolute(typed, typed.folder))


def size_is_the_models(settings: BenchSettings, tests: Collection[str]) -> bool:
    """Whether a model's name leaves `--size` nothing to set."""
    return isinstance(settings.model, Name) and set(tests) & set(TESTS_OF_OPTION["size"]) == {"model-load"}


def _sets_of(settings: BenchSettings, tests: tuple[str, ...], hosts: int) -> ServerSets:
    if settings.each and (hosts < 2 or set(tests) <= SHARED_TESTS):
        raise InputError("--each needs two servers or more, and a test that one can run alone. Name them with --hosts.")
    if settings.servers and not set(SCALED_TESTS) & set(tests):
        raise InputError(f"--servers is for the test {either(SCALED_TESTS)}. Add that to --test, or drop the option.")
    if settings.servers and settings.rate:
        raise InputError(
            "--servers looks for the array's limit, and --rate would set one of its own. Drop one of them."
        )
    if (settings.workload or (settings.catalog and "kv-cache" not in tests)) and not settings.server:
        raise InputError("--workload and --catalog are for --server and --storage. Add those, or drop the option.")
    return server_sets(
        settings.servers, hosts, settings.server, settings.storage, settings.catalog, workload=settings.workload
    )


def _paced_mb_s(bench: ResolvedBench, rate: Rate) -> float:
    """Gives each server's rate in MB/s, or refuses one that is ambiguous or too low."""
    tests = bench.setup.tests
    blocks_bytes = {bench.block_bytes_of(test) for test in tests if test in ENGINE_TESTS}
    if rate.unit is None and "random-read" in tests:
        typed = f"{rate.amount:.10g}"
        raise InputError(f"--rate {typed} may mean IOPS or MB/s for random-read. Write {typed}iops or {typed}MB/s.")
    if rate.unit == "ops/s" and len(blocks_bytes) > 1:
        raise InputError("--rate in IOPS needs one size of block. Run random-read by itself, or give a rate in MB/s.")
    block_bytes, too_low = max(blocks_bytes), f"--rate must make {_FEWEST_PACED_BLOCKS_S} requests a second."
    if rate.unit == "ops/s":
        if rate.amount < _FEWEST_PACED_BLOCKS_S:
            raise InputError(f"{too_low} Give {_FEWEST_PACED_BLOCKS_S}iops or more.")
        return rate.amount * block_bytes / MB
    if (most_bytes := rate.amount * MB / _FEWEST_PACED_BLOCKS_S) < block_bytes:
        smaller = ", or a smaller --block-size" if most_bytes >= _least_block_bytes(bench.setup) else ""
        least = format_bytes(_FEWEST_PACED_BLOCKS_S * block_bytes * 1.01)
        raise InputError(f"{too_low} Give {least}/s or more{smaller}.")
    return rate.amount


def _least_block_bytes(setup: BenchSetup) -> int:
    return PART_BYTES if setup.engine == "fsspec" and "write" in setup.tests else 4096


def _for_bucket(url: str, settings: BenchSettings) -> BenchSettings:
    """Refuses what an object store cannot do, and fills in the defaults that differ."""
    if not re.fullmatch(r"s3://[^/?#*]+(/[^?#*]*)?", url):
        raise InputError(f"{url}: bench tests a folder or an S3 bucket. Name one like s3://bucket/prefix.")
    if (settings.engine and not ENGINES[settings.engine].takes_urls) or (settings.queue_depth or 1) > 1:
        raise InputError("A bucket is tested with --engine fsspec, which has no queue. Give more --threads instead.")
    tests = _tests_of(settings) if settings.test or settings.checkpoint or settings.model else ("write", "read")
    if unfit := [test for test in tests if test not in _BUCKET_TESTS]:
        raise InputError(
            f"The {unfit[0]} test needs a mounted file system. For a bucket, choose {either(_BUCKET_TESTS)}."
        )
    if "write" in tests and (settings.block_size or PART_BYTES) < PART_BYTES:
        raise InputError(
            "A bucket is written in parts of 8 MiB or more. Raise --block-size, or leave write out of --test."
        )
    return replace(settings, test=tests)


def worker_environment(gpus: int) -> dict[str, str]:
    """On each host: checks that it has as many GPUs as the first, if any are to be read into."""
    if not gpus:
        return {}
    if len(own := _gpus_to_read_into()) != gpus:
        raise InputError(
            f"it shows {plural(len(own), 'GPU')}, and the first host shows {gpus}. Set CUDA_VISIBLE_DEVICES."
        )
    return _CUFILE_VARIABLES | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.description.uuid for gpu in own)}


def _count_gpus() -> int:
    return len(_gpus_to_read_into())


def _gpus_to_read_into() -> list[NvmlGpu]:
    """The driver is looked for before anything calls cuFile, which hangs where there is none."""
    visible = visible_gpus()
    if visible.trouble:
        raise InputError(
            f"The gpu-read test needs a GPU: {visible.trouble}. {visible.fix or 'Run it on a GPU server'}."
        )
    CUDA.require_for("The gpu-read test")
    return visible.gpus


def _tests_of(settings: BenchSettings) -> tuple[str, ...]:
    """Without `--test`, an option that only one test takes asks for that test. So does `--model`, for model-load."""
    given = {name: tests for name, tests in TESTS_OF_OPTION.items() if getattr(settings, name)}
    asked = {takers[0] for takers in given.values() if len(takers) == 1}
    if "model" in given and "kv-cache" not in asked:
        asked.add("model-load")
    implied = tuple(test for test in TESTS if test in asked)
    tests = settings.test or implied or DEFAULT_TESTS
    for name, takers in given.items():
        if not set(takers) & set(tests):
            raise InputError(f"{flag(name)} is for the test {either(takers)}. Add that to --test, or drop the option.")
    return tests


def _queue_depth_of(settings: BenchSettings) -> int | None:
    """None if trials choose it."""
    if not settings.engine:
        return settings.queue_depth
    if ENGINES[settings.engine].queues:
        return settings.queue_depth or _USUAL_QUEUE_DEPTH
    if (settings.queue_depth or 1) > 1:
        queued = either([name for name, kind in ENGINES.items() if kind.queues])
        raise InputError(f"--engine {settings.engine} has no queue. Drop --queue-depth, or give --engine {queued}.")
    return 1


def _check_blocks(bench: ResolvedBench) -> None:
    setup, queue_depth = bench.setup, bench.setup.queue_depth or 1
    block_bytes = max((bench.block_bytes_of(test) for test in setup.tests if test in DATA_TESTS), default=0)
    in_flight_bytes = block_bytes * queue_depth * max(2 * ("mixed" in setup.tests), setup.threads or bench.gpus or 1)
    said = f"One block for each request in flight makes {format_bytes(in_flight_bytes)}"
    can_fall = {
        "--threads": (setup.threads or 0) > max(1, 2 * ("mixed" in setup.tests), bench.gpus),
        "--queue-depth": queue_depth > 1,
        "--block-size": block_bytes > _least_block_bytes(setup),
    }
    options = [name for name, can in can_fall.items() if can]
    if in_flight_bytes > (most_bytes := MOST_BUFFER_BYTES / (GPU_BUFFERS_A_THREAD if bench.gpus else 1)):
        raise InputError(f"{said}, over the limit of {most_bytes / 2**30:.2g} GiB. Lower {either(options)}.")
    if setup.size_bytes and in_flight_bytes > setup.size_bytes:
        lower = f", or lower {either(options)}" if options else ""
        raise InputError(f"{said}, which is more than --size. Raise that{lower}.")
