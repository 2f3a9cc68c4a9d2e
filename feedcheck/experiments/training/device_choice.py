"""Decides what consumes the batches, and which reader and framework go with it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.extras import CUDA, TENSORFLOW, TORCH, Extra
from feedcheck.catalogs.workloads import Workload, is_built_in
from feedcheck.devices import gpu_check
from feedcheck.devices.training import TRAINABLE
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.monitors.nvml import NvmlGpu, visible_gpus
from feedcheck.readers import NATIVE, READERS, reader_named
from feedcheck.readers.declaration import Reader
from feedcheck.runtime.worker import Worker

_DEFAULT_GPUS = (1, 2, 4, 8)
_MOST_CPU_RANKS = 16
#: For a GPU with so much memory, the least batch whose step outlasts the launching of its kernels from Python.
_LEAST_BATCHES = ((70e9, 256), (38e9, 128))
_WORKER_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Otherwise a reader's TensorFlow or JAX takes nearly all of a GPU's memory, though another framework trains.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


@dataclass(frozen=True)
class DeviceChoice:
    device: str
    reader: Reader
    #: The GPU counts to try, on each host.
    counts: tuple[int, ...]
    #: What trains; None when the steps are emulated, even on real GPUs.
    framework: Extra | None = None
    #: The name of the first GPU that trains.
    gpu_name: str | None = None
    #: Why `auto` did not use real GPUs.
    fallback: str | None = None
    #: The memory of the smallest GPU that trains. None with MIG, whose slices a small batch keeps busy.
    gpu_memory_bytes: int | None = None

    @property
    def is_real(self) -> bool:
        """Whether each GPU, or CPU rank, needs a process and a pipeline of its own."""
        return self.device != "emulated"

    @property
    def real_gpus(self) -> int:
        """How many of each host's are used."""
        return max(self.counts) if self.device == "cuda" else 0

    def uploads_with(self, decode: str) -> bool:
        return self.device == "cuda" and decode == "none"


class _CannotTrain(InputError):
    """`--device auto` gives the reason alone, and goes on with emulated GPUs."""

    def __init__(self, reason: str, fix: str, about: str = "") -> None:
        super().__init__(reason, fix, about)
        self.reason = reason

    def __str__(self) -> str:
        reason, fix, about = self.args
        return f"{about}{reason}. {fix}."


def choose_device(settings: RunSettings, workload: Workload, has_data: bool) -> DeviceChoice:
    reader = _named_reader(settings.reader) if settings.reader else None
    real = settings.device in ("cuda", "cpu")
    if settings.gpus == "max":
        if real:
            raise InputError(
                f"--gpus max searches with emulated GPUs. Drop --device {settings.device}, or give counts."
            )
        return DeviceChoice("emulated", reader or NATIVE, (1,))
    emulating = settings.gpu_model or settings.gpu_rate
    if settings.device == "cuda" and _only_takes_bytes(settings, workload):
        return DeviceChoice("cuda", reader or NATIVE, _cuda_gpus_and_counts(settings.gpus)[1])
    if real:
        if emulating:
            other_fix = "add --decode none" if settings.device == "cuda" else "--device cpu"
            raise InputError(f"--gpu-model and --gpu-rate are for emulated steps. Drop them, or {other_fix}.")
        return _real(settings.device, settings, workload, reader)
    fallback = None
    if settings.device == "auto" and not emulating and not workload.gpu_rate and not workload.files and has_data:
        try:
            return _real("cuda", settings, workload, reader)
        except _CannotTrain as error:
            fallback = error.reason
    return DeviceChoice("emulated", reader or NATIVE, settings.gpus or _DEFAULT_GPUS, fallback=fallback)


def _only_takes_bytes(settings: RunSettings, workload: Workload) -> bool:
    """Whether real GPUs get undecoded batches at an emulated step time: one that was asked for, or the only kind."""
    if workload.model in TRAINABLE and not workload.files:
        return settings.decode == "none" and bool(settings.gpu_model or settings.gpu_rate)
    return settings.decode in ("auto", "none")


def worker_environment(choice: DeviceChoice, uploads: bool) -> dict[str, str]:
    """On each host: checks that it can do as the first has chosen, and shows its workers only the GPUs in use."""
    _named_reader(choice.reader.name)
    gpus = _cuda_gpus(choice.real_gpus)[: choice.real_gpus] if choice.real_gpus else []
    _require_framework(choice.framework, choice.device, choice.reader, gpus)
    require_uploading(uploads)
    return _WORKER_VARIABLES | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.description.uuid for gpu in gpus)}


def require_uploading(uploads: bool) -> None:
    if uploads:
        CUDA.require_for("--device cuda with --decode none")


def require_kernels_here(worker: Worker, choice: DeviceChoice) -> None:
    """For the other hosts of a cluster, whose GPUs or framework may differ from the first's."""
    if worker.host:
        _require_kernels(choice.framework, _cuda_gpus(choice.real_gpus))


def _named_reader(name: str) -> Reader:
    reader = reader_named(name)
    if reader.source:
        if not os.path.isfile(reader.source):
            raise InputError(f"--reader: {name!r} names no file that exists. Check the path before the colon.")
        return reader_named(os.path.abspath(reader.source) + name.removeprefix(reader.source))
    if reader.extra:
        reader.extra.require_for(f"--reader {name}")
    return reader


def _real(device: str, settings: RunSettings, workload: Workload, reader: Reader | None) -> DeviceChoice:
    assert settings.gpus != "max"
    gpus, counts = _cuda_gpus_and_counts(settings.gpus) if device == "cuda" else ([], settings.gpus or (1,))
    if device == "cpu" and max(counts) > _MOST_CPU_RANKS:
        raise InputError(f"--device cpu starts a process for each rank, and at most {_MOST_CPU_RANKS}. Lower --gpus.")
    if workload.model is None:
        raise _CannotTrain(f"{settings.workload}: names no model to train", 'Add a line like model = "resnet50"')
    if workload.model not in TRAINABLE:
        fix = f"Give --device emulated, or --device cuda with --decode none, or train one of {', '.join(TRAINABLE)}"
        raise _CannotTrain(f"feedcheck cannot train {workload.name}", fix)
    reader = reader or _best_reader()
    framework = reader.trains_with or _imported_framework(reader)
    _require_framework(framework, device, reader, gpus)
    _require_kernels(framework, gpus[: max(counts)])
    name = gpus[0].description.name if gpus else None
    used = [gpu.description for gpu in gpus[: max(counts)]]
    memory_bytes = min((0 if gpu.mig else gpu.memory_bytes or 0 for gpu in used), default=0) or None
    return DeviceChoice(device, reader, counts, framework, name, gpu_memory_bytes=memory_bytes)


def default_batch_size(settings: RunSettings, workload: Workload, choice: DeviceChoice) -> int:
    """The built-in batches date from the V100. They leave a later GPU half idle, so that it asks for too little."""
    if not choice.gpu_memory_bytes or settings.precision != "mixed" or not is_built_in(settings.workload):
        return workload.batch_size
    fitting = [batch for memory_bytes, batch in _LEAST_BATCHES if choice.gpu_memory_bytes >= memory_bytes]
    return max([workload.batch_size, *fitting])


def _cuda_gpus_and_counts(asked: tuple[int, ...] | None) -> tuple[list[NvmlGpu], tuple[int, ...]]:
    gpus = _cuda_gpus(max(asked or (1,)))
    return gpus, asked or tuple(count for count in _DEFAULT_GPUS if count <= len(gpus))


def _cuda_gpus(needed: int) -> list[NvmlGpu]:
    visible = visible_gpus()
    if visible.trouble:
        fix = ". ".join(filter(None, [visible.fix, "Use --device emulated to test the storage without GPUs"]))
        raise _CannotTrain(visible.trouble, fix, about="--device cuda: ")
    if needed > len(visible.gpus):
        reason = f"--gpus asks for {needed}, and this host shows {len(visible.gpus)}"
        raise _CannotTrain(reason, "Lower it, or use --device emulated")
    return visible.gpus


def _require_kernels(framework: Extra | None, gpus: Sequence[NvmlGpu]) -> None:
    """One GPU of each model is tried."""
    for name, gpu in {gpu.description.name: gpu for gpu in reversed(gpus)}.items():
        if framework and (failure := gpu_check.failure_of(framework.name, gpu.description.uuid)):
            cure = gpu_check.cure_for(failure, _fitting_extra(framework, gpu))
            # The cure is part of the reason, so that a run that falls back names it too.
            reason = f"{framework.name} cannot run on the {name} ({failure}). {cure}"
            raise _CannotTrain(reason, "Or use --device emulated", about="--device cuda: ")


def _fitting_extra(framework: Extra, gpu: NvmlGpu) -> str:
    return gpu_check.fitting_extra(framework.name, gpu.compute_capability, gpu.driver_cuda)


def _require_framework(framework: Extra | None, device: str, reader: Reader, gpus: Sequence[NvmlGpu]) -> None:
    if framework and not framework.installed:
        reason, fix = framework.lacking_for(f"--device {device} with the {reader.title} reader")
        raise _CannotTrain(reason, gpu_check.how_to_install(_fitting_extra(framework, gpus[0])) if gpus else fix)


def _best_reader() -> Reader:
    """The preferred one of those that can run here; or else the one for which the least must be installed."""

    def rank(reader: Reader) -> tuple[bool, int, int | None]:
        extras = {extra for extra in (reader.extra, reader.trains_with) if extra}
        usable = all(extra.installed for extra in extras)
        return not usable, 0 if usable else len(extras), reader.preference

    return min((reader for reader in READERS.values() if reader.preference), key=rank)


def _imported_framework(reader: Reader) -> Extra:
    """A user's file trains with the framework that it imports."""
    source = Path(reader.source or "").read_text(errors="replace")
    imported = set(re.findall(r"^\s*(?:import|from)\s+(tensorflow|torch)\b", source, re.MULTILINE))
    if len(imported) == 1:
        return TENSORFLOW if "tensorflow" in imported else TORCH
    return TENSORFLOW if TENSORFLOW.installed and not TORCH.installed else TORCH
