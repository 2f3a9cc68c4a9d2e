"""Fills in a run's defaults, and refuses what cannot work, before anything starts."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from feedcheck.base.errors import InputError
from feedcheck.base.extras import CUDA
from feedcheck.base.options import flag
from feedcheck.base.paths import absolute, is_url
from feedcheck.base.units import either
from feedcheck.catalogs.workloads import Workload, as_toml, is_built_in, load_workload, sized_kinds
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.model import SampleOptions
from feedcheck.experiments.launch import launch_warnings
from feedcheck.experiments.logins import forward_logins
from feedcheck.experiments.server_sets import ServerSets, server_sets
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.stopping import DEMO, STORAGE, SYNTHETIC, Patience
from feedcheck.experiments.training.device_choice import (
    DeviceChoice,
    choose_device,
    default_batch_size,
    require_uploading,
)
from feedcheck.experiments.training.gpu_rate import GpuRate, gpu_rate_of
from feedcheck.experiments.training.loaders import loader_for
from feedcheck.experiments.training.settings import MAX_GPUS, MAX_TOTAL_THREADS, RunSettings
from feedcheck.monitors.machine import require_linux, usable_cores, versions_with
from feedcheck.monitors.ontap.client import OntapClient
from feedcheck.monitors.protocol import ArrayAddress
from feedcheck.readers import NATIVE, READERS
from feedcheck.readers.declaration import Reader
from feedcheck.readers.loader import Loader
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runs.training_record import Scope, Setup
from feedcheck.runtime.cluster import Cluster, this_host

_STEP_LEAST_S, _STEP_MOST_S = 0.0005, 60.0
#: A point with checkpoints lasts two of their periods, within these limits. The second is for a workload's own period.
_CHECKPOINTS_LEAST_S, _CHECKPOINTS_MOST_S = 10.0, 60.0
#: A recorded job says all of this itself.
_NOT_FOR_REPLAY = ("access", "sample_size", "sample_files", "sequence_length", "clip_seconds")
_MOST_WORKERS, _MOST_FRAMEWORK_WORKERS = 64, 16


@dataclass(frozen=True)
class ResolvedRun:
    """All that is decided before a run starts."""

    #: The data, as messages should name it. With none, the run generates some.
    paths: tuple[str, ...]
    #: The part that the summary stores.
    setup: Setup
    workload: Workload
    sample_options: SampleOptions
    choice: DeviceChoice
    scope: Scope
    #: The cores that the first host may use, and the worker processes of each host.
    cores: int
    workers: int
    #: How long a point with no duration may take, and the synthetic stage of a real device.
    patience: Patience
    synthetic_patience: Patience
    #: Whether its answer will be signed, so that it looks for longer unless it was given a duration.
    thorough: bool
    array: ArrayAddress | None
    versions: dict[str, str]
    warnings: list[Notice]
    sets: ServerSets = field(default_factory=ServerSets)

    @property
    def reader(self) -> Reader:
        return self.choice.reader

    @property
    def hosts(self) -> int:
        return self.setup.hosts

    @property
    def timeout_s(self) -> float:
        return self.setup.timeout_s

    @property
    def planned_gpus(self) -> list[int]:
        """The points that will be measured. A search's are not known beforehand."""
        return [] if self.setup.search else [gpus * self.hosts for gpus in self.setup.gpus]

    @property
    def asks_for_decoding(self) -> bool:
        """Whether the reader is told to decode. A user's own pipeline may do so unasked: see `Setup.decodes`."""
        return self.setup.decode != "none"

    @property
    def only_fetches(self) -> bool:
        """Whether the workers do next to nothing but wait for the storage and for emulated GPUs."""
        return self.reader.lightweight and not self.asks_for_decoding and not self.choice.is_real

    @property
    def uploads(self) -> bool:
        """Whether the bytes that are read go to real GPUs as they are."""
        return self.choice.uploads_with(self.setup.decode)

    def loader_on(self, found: Survey) -> Loader:
        """The model that the reader follows on this data. A framework that opens the files itself follows none."""
        if not self.reader.uses_sources:
            return Loader()
        waits = self.reader.lightweight and not self.asks_for_decoding
        return loader_for(self.workload, found, self.setup.gpu_rate, waits)

    def most_gpus(self, files: int) -> int:
        """Where a search must stop, for each host."""
        most = min(MAX_GPUS, (MAX_GPUS if self.reader.forks else MAX_TOTAL_THREADS) // self.setup.threads)
        return min(most, files // self.hosts) if self.reader.own else most


def resolve(data: tuple[str, ...], settings: RunSettings, cluster: Cluster | None = None) -> ResolvedRun:
    """Files that the options name are read here. What depends on a host is asked of those under test."""
    require_linux()
    workload = load_workload(settings.workload)
    cluster = cluster or this_host()
    if not data and (settings.mpi or cluster.dispatcher):
        raise InputError(
            f"{'--mpi' if settings.mpi else '--hosts'} needs a dataset that every host has mounted. Name it."
        )
    if workload.files:
        _check_replay(data, settings)
    forward_logins(cluster, data)
    choice = cluster.on_first(choose_device, settings, workload, has_data=bool(data))
    reader, decode, cores = choice.reader, _decode(settings, choice), cluster.on_first(usable_cores)
    if settings.distort and decode == "none":
        raise InputError("--distort needs decoded images. Add --decode cpu.")
    if reader.own and (settings.access or settings.clip_seconds):
        raise InputError("--access and --clip-seconds are for feedcheck's readers. Your own pipeline decides those.")
    longest_s = math.inf if settings.checkpoint_every else _CHECKPOINTS_MOST_S
    settings = _with_own_checkpoints(settings, workload, max(choice.counts), len(cluster))
    periods_s = settings.checkpoint_every and min(longest_s, max(2 * settings.checkpoint_every, _CHECKPOINTS_LEAST_S))
    _check_together(data, settings)
    uploads = choice.uploads_with(decode)
    cluster.on_first(require_uploading, uploads)
    rate = gpu_rate_of(settings, workload, choice, cluster)
    setup = Setup(
        data=[absolute(path) for path in data],
        generated=not data,
        workload=workload.name,
        gpus=list(choice.counts),
        gpu_model=rate.gpu_model,
        precision=settings.precision,
        gpu_rate=rate.samples_per_s,
        gpu_rate_source=rate.source,
        decode=decode,
        distort=decode != "none" and not reader.own and settings.distort is not False,
        image_size=workload.image_size,
        threads=settings.threads or workload.threads,
        batch_size=settings.batch_size or default_batch_size(settings, workload, choice),
        pass_level=settings.pass_level or workload.pass_level,
        duration_s=settings.duration or periods_s,
        epochs=settings.epochs,
        timeout_s=settings.timeout,
        search=settings.gpus == "max",
        gpus_per_server=settings.gpus_per_server,
        mirrors=settings.mirrors,
        hosts=len(cluster),
        format=settings.format,
        access=settings.access,
        sample_size=settings.sample_size,
        sample_files=settings.sample_files,
        sequence_length=settings.sequence_length or workload.sequence_length,
        clip_s=settings.clip_seconds,
        checkpoint_bytes=settings.checkpoint,
        checkpoint_every_s=settings.checkpoint_every,
        checkpoint_pauses=bool(settings.checkpoint) and not settings.async_checkpoint,
        array_cache=settings.array_cache,
        checkpoint_elsewhere=settings.checkpoint_elsewhere,
        checkpoint_dir=settings.checkpoint_dir and os.path.abspath(settings.checkpoint_dir),
        replay=bool(workload.files),
        compute_ms=workload.compute_ms if reader.lightweight and decode == "none" else None,
        workload_text=None if is_built_in(settings.workload) else as_toml(workload),
        checkpoints_left_out=bool(
            workload.includes_checkpoints and workload.checkpoint_bytes and not settings.checkpoint
        ),
        workload_has_checkpoints=workload.includes_checkpoints,
    )
    _check_limits(setup)
    return ResolvedRun(
        # The other hosts may have been started in other folders.
        paths=data if cluster.is_only_here else tuple(setup.data),
        setup=setup,
        workload=workload,
        sample_options=SampleOptions(
            format=settings.format,
            # A user's own pipeline fetches as it likes, and is prepared for as a stream is.
            access="stream" if reader.own else settings.access,
            sample_bytes=settings.sample_size,
            sample_files=settings.sample_files,
            clip_s=settings.clip_seconds,
            sequence_length=setup.sequence_length,
            whole_files=workload.format == OPAQUE,
            recorded=tuple(sized_kinds(workload)),
        ),
        choice=choice,
        scope="pipeline" if reader.own or (not reader.lightweight and decode != "none") else "storage",
        cores=cores,
        workers=_workers(choice, setup, cores),
        patience=STORAGE if data else DEMO,
        synthetic_patience=SYNTHETIC,
        thorough=False,
        array=_array(settings),
        versions=cluster.on_first(versions_with, [reader.extra, choice.framework, CUDA if uploads else None]),
        warnings=[*launch_warnings(settings.mpi, cluster), *_warnings(settings, choice, rate)],
        sets=_sets_of(settings, len(cluster)),
    )


def _check_replay(data: tuple[str, ...], settings: RunSettings) -> None:
    about = f"{settings.workload} is a recorded job"
    if not data or any(map(is_url, data)):
        raise InputError(
            f"{about}, which reads files on a mount. Name a folder with its data, or with that of "
            "feedcheck generate --workload."
        )
    others = {
        f"--reader {settings.reader}": settings.reader not in (None, NATIVE.name),
        f"--decode {settings.decode}": settings.decode not in ("auto", "none"),
        "--device cpu": settings.device == "cpu",
    }
    others |= {flag(name): bool(getattr(settings, name)) for name in _NOT_FOR_REPLAY}
    if given := next((name for name, is_given in others.items() if is_given), None):
        raise InputError(f"{about}, and with {given} the run would be no replay of it. Drop that, or edit the file.")


def _with_own_checkpoints(settings: RunSettings, workload: Workload, gpus: int, hosts: int) -> RunSettings:
    """The job's servers share a checkpoint. More GPUs do not make it larger, and fewer write only their part."""
    if not (settings.checkpoint_dir and workload.includes_checkpoints and workload.checkpoint_bytes):
        return settings
    if not (every_s := settings.checkpoint_every or workload.checkpoint_every):
        raise InputError(f"{settings.workload} has no period for its checkpoints. Give --checkpoint-every.")
    fraction = 1 if settings.gpus == "max" else min(1, gpus * hosts / (workload.job_gpus or 1))
    own_bytes = math.ceil(workload.checkpoint_bytes * fraction / hosts)
    return replace(settings, checkpoint=settings.checkpoint or own_bytes, checkpoint_every=every_s)


def _sets_of(settings: RunSettings, hosts: int) -> ServerSets:
    if settings.servers and settings.gpus == "max":
        raise InputError("--servers needs the GPUs that each server has. Give a count in place of max, like --gpus 8.")
    sizing = {"workload": settings.workload, "precision": settings.precision}
    return server_sets(settings.servers, hosts, settings.server, settings.storage, settings.catalog, **sizing)


def _workers(choice: DeviceChoice, setup: Setup, cores: int) -> int:
    """A lightweight reader fills a core with one process. A framework's fills more, and is costly to start."""
    if choice.framework:
        return max(setup.gpus)
    if choice.reader.lightweight:
        return max(choice.real_gpus, min(cores, _MOST_WORKERS))
    gpus = MAX_GPUS if setup.search else max(setup.gpus)
    return max(1, choice.real_gpus, min(cores // 2, max(gpus, 4), _MOST_FRAMEWORK_WORKERS))


def _array(settings: RunSettings) -> ArrayAddress | None:
    if not (settings.ontap and settings.volume):
        return None
    OntapClient(settings.ontap, settings.ontap_ca)  # It refuses a missing login or certificate, and sends nothing.
    return ArrayAddress(settings.ontap, settings.volume, settings.ontap_ca)


def _warnings(settings: RunSettings, choice: DeviceChoice, rate: GpuRate) -> Iterator[Notice]:
    if choice.fallback:
        yield Notice(code=Code.EMULATED, message=f"The GPUs are emulated because {choice.fallback}.")
    if settings.gpu_model and settings.gpu_rate:
        message = "Both a GPU model and a rate were given. The rate was used, so the answer is for no particular model."
        yield Notice(code=Code.GPU_MODEL_UNUSED, message=message)
    if rate.stand_in:
        yield rate.stand_in
    if rate.caveat:
        message = f"The {rate.gpu_model}'s rate may be too low: {rate.caveat}. Give --gpu-rate if you know yours."
        yield Notice(code=Code.LOW_GPU_RATE, message=message)


def _check_together(data: tuple[str, ...], settings: RunSettings) -> None:
    if settings.duration and settings.epochs:
        raise InputError("--duration and --epochs each set how long a point runs. Give one of them.")
    if settings.gpus == "max" and settings.epochs:
        raise InputError("--gpus max needs steady reads at each count. Drop --epochs.")
    if settings.mirrors and len(data) < 2:
        raise InputError("--mirrors needs the same data under two mounts or more: feedcheck run A B --mirrors.")
    if bool(settings.ontap) != bool(settings.volume) or (settings.ontap_ca and not settings.ontap):
        raise InputError("--ontap URL and --volume NAME go together. Give both.")
    if len({bool(settings.checkpoint), bool(settings.checkpoint_every), bool(settings.checkpoint_dir)}) > 1:
        raise InputError(
            "--checkpoint SIZE, --checkpoint-every S and --checkpoint-dir DIR go together. Give all three."
        )
    if settings.checkpoint and settings.epochs:
        raise InputError("--checkpoint needs steady reads. Give --duration in place of --epochs.")


def _decode(settings: RunSettings, choice: DeviceChoice) -> str:
    can_use_gpu = choice.device == "cuda" and choice.reader.decodes_on_gpu
    if settings.decode == "gpu" and not can_use_gpu:
        able = either([reader.name for reader in READERS.values() if reader.decodes_on_gpu])
        raise InputError(f"--decode gpu needs --reader {able} and --device cuda. Give both, or use --decode cpu.")
    if settings.decode != "auto":
        return settings.decode
    return "none" if choice.framework is None else "gpu" if can_use_gpu else "cpu"


def _check_limits(setup: Setup) -> None:
    if max(setup.gpus) * setup.threads > MAX_TOTAL_THREADS:
        raise InputError(
            f"{max(setup.gpus)} GPUs with {setup.threads} threads each is over the limit of "
            f"{MAX_TOTAL_THREADS:,} threads. Lower --threads."
        )
    if setup.gpu_rate and not _STEP_LEAST_S <= (step_s := setup.batch_size / setup.gpu_rate) <= _STEP_MOST_S:
        raise InputError(
            f"A batch of {setup.batch_size} at {setup.gpu_rate:g} samples/s is a step of {step_s:.3g} s, "
            f"outside {_STEP_LEAST_S} to {_STEP_MOST_S:g} s. Change --batch-size or --gpu-rate."
        )
