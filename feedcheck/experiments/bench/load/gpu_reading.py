"""In a worker: the gpu-read test. Each of a host's first workers has the GPU of its own number.

The coordinator has the engines opened before each stage and closed after it, so that pinning memory is not timed.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from feedcheck.base.extras import CUDA, install_line
from feedcheck.experiments.bench.evidence import GpuStageReport
from feedcheck.experiments.gpu_paths import missing_for_direct, missing_for_proof, path_to, without_proof
from feedcheck.experiments.location import Location
from feedcheck.io.blocking import BlockingEngine
from feedcheck.io.engine import DirectRefused, IoEngine
from feedcheck.loads.reading import SequentialReading
from feedcheck.loads.threads import LoadThread, fault_of
from feedcheck.monitors.nvml import NvmlGpu, visible_gpus
from feedcheck.runs.gpu_record import GpuDirect
from feedcheck.runtime.worker import Worker

if TYPE_CHECKING:
    from feedcheck.io.cuda import CudaGpu


@dataclass
class _GpuState:
    gpu: "CudaGpu" = field(init=False)
    nvml: NvmlGpu = field(init=False)
    location: Location = field(init=False)
    #: By the number of the thread: its engine in this stage, and the bytes that it read.
    engines: dict[int, IoEngine] = field(default_factory=dict)
    read_bytes: dict[int, int] = field(default_factory=dict)
    #: All that cuFile was asked for since it was opened.
    direct_bytes: int = 0
    refusal: DirectRefused | None = None
    user_cpu_before_s: float = 0.0


@dataclass(frozen=True)
class ReadingIntoGpus(SequentialReading):
    through_cufile: bool = False

    def work(self, thread: LoadThread) -> None:
        state = thread.worker.state(_GpuState)
        try:
            super().work(thread)
        except DirectRefused as refusal:
            state.refusal = refusal
        state.read_bytes[thread.number] = thread.read_bytes

    @contextmanager
    def engine_for(self, thread: LoadThread) -> Iterator[IoEngine]:
        yield (engine := thread.worker.state(_GpuState).engines[thread.number])
        engine.finish()


def open_gpu(worker: Worker, locations: list[Location]) -> None:
    from feedcheck.io.cuda import CudaGpu

    state = worker.state(_GpuState)
    state.gpu, state.location = CudaGpu(worker.number), locations[worker.host]
    state.nvml = visible_gpus().gpus[worker.number]


def open_engines(worker: Worker, task: ReadingIntoGpus, threads: int, gpus: int) -> None:
    state = worker.state(_GpuState)
    for number in range(worker.number, threads, gpus):
        state.engines[number] = _new_engine(state.gpu, task.block_bytes, task.through_cufile)
    state.read_bytes, state.user_cpu_before_s = {}, os.times().user


def _new_engine(gpu: "CudaGpu", block_bytes: int, through_cufile: bool) -> BlockingEngine:
    if through_cufile:
        from feedcheck.io.gpu_direct import GpuDirectEngine

        return GpuDirectEngine(gpu, block_bytes)
    from feedcheck.io.gpu_copy import GpuCopyEngine

    return GpuCopyEngine(gpu, block_bytes)


def close_engines(worker: Worker, task: ReadingIntoGpus) -> GpuStageReport:
    state = worker.state(_GpuState)
    user_cpu_s, read_bytes = os.times().user - state.user_cpu_before_s, sum(state.read_bytes.values())
    path = path_to(state.nvml, worker.host, worker.number, state.location.mount, state.location.block, in_use=True)
    while state.engines:
        state.engines.popitem()[1].close()
    if not task.through_cufile:
        return GpuStageReport(path, read_bytes, user_cpu_s)
    state.direct_bytes += read_bytes
    return GpuStageReport(path, read_bytes, user_cpu_s, _by_cufiles_counts(state))


def try_direct(worker: Worker, task: ReadingIntoGpus) -> GpuDirect:
    """Opens cuFile, reads one block through it, and says which way that went."""
    state = worker.state(_GpuState)
    if task.mode != "direct":
        return _unavailable(state, f"O_DIRECT does not bypass the page cache on {state.location.mount.path}.")
    if lacking := list(missing_for_proof(state.nvml)):
        return without_proof(state.location.mount, *lacking)
    from feedcheck.io.gpu_direct import open_cufile

    path = task.files.path(worker.host, 0)
    try:
        open_cufile(state.gpu)
        with closing(_new_engine(state.gpu, task.block_bytes, True)) as engine:
            length = min(task.block_bytes, task.files.lengths(worker.host)[0])
            state.direct_bytes += engine.read(engine.open(path, direct=True), 0, length)
    except DirectRefused as refusal:
        state.refusal = refusal
    except OSError as error:
        raise fault_of(error, path) from None
    except RuntimeError:
        # The bindings raise this for a library that is missing, or that lacks a function.
        return without_proof(
            state.location.mount, f"cuFile 1.15 or later does not load. Run {install_line(CUDA.name)}."
        )
    return _by_cufiles_counts(state)


def _by_cufiles_counts(state: _GpuState) -> GpuDirect:
    from feedcheck.io.gpu_direct import direct_counts

    if state.refusal:
        return _unavailable(state, f"With its fallback forbidden, cuFile refused to read: {state.refusal}.")
    counts = direct_counts(state.gpu)
    if counts and counts.posix_reads:
        said = f"cuFile fell back to host memory for {'some' if counts.p2p_reads + counts.nvfs_reads else 'all'} reads."
        if counts.unaligned_reads:
            said += " It found them not aligned. Check that the storage takes O_DIRECT in multiples of 4 KiB."
        return _unavailable(state, said)
    if not counts or counts.read_bytes < state.direct_bytes or not counts.p2p_reads + counts.nvfs_reads:
        return without_proof(
            state.location.mount, "cuFile's statistics do not show which way the reads went. Check with gdscheck -p."
        )
    return GpuDirect(state="proven")


def _unavailable(state: _GpuState, evidence: str) -> GpuDirect:
    lacking = list(missing_for_direct(state.location.mount)) or ["Run gdscheck -p to see what it lacks."]
    return GpuDirect(state="unavailable", reasons=[evidence, *lacking])
