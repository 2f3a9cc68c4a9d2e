"""Warnings about the GPUs themselves."""

from collections.abc import Iterator, Sequence
from statistics import median

from feedcheck.base.measured import reaches
from feedcheck.base.units import percent
from feedcheck.runs.codes import Code
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Notice
from feedcheck.runs.training_record import Point, Setup

_SLOWED_FRACTION = 0.05
_SLOWER_CLOCK = 0.9
_IDLE, _BUSY = 0.1, 0.5
#: NVML leaves out the gaps between kernels, so a GPU at full load shows somewhat less than 1.
_LEAST_BUSY_WITH_DATA = 0.85


def idle_beside_busy(gpus: Sequence[Gpu]) -> list[int]:
    known = {number: gpu.utilization for number, gpu in enumerate(gpus) if gpu.utilization is not None}
    return [number for number, busy in known.items() if busy < _IDLE and max(known.values()) > _BUSY]


def held_back(gpus: Sequence[Gpu]) -> str | None:
    """Says so if a GPU trained more slowly than it should, and so asked for less data than it will once it is well."""
    for gpu in gpus:
        fractions = gpu.thermal_slowdown_fraction, gpu.hardware_slowdown_fraction
        slowed = any(reaches(fraction, _SLOWED_FRACTION) for fraction in fractions)
        if slowed or gpu.other_pids:
            what = "was slowed down to protect it" if slowed else "also ran another program"
            return f"A GPU {what}, so it asked for too little data. Cure that, or emulate it with --gpu-model."
    return None


def launch_bound(points: Sequence[Point], setup: Setup) -> str | None:
    """Says so if real GPUs stood idle with their data at hand, so that the rate measured on them is too low."""
    for point in () if setup.gpu_rate else points:
        # NVML's samples say too little of a GPU that seldom works.
        if point.utilization is None or point.utilization < _BUSY or point.nvml_utilization is None:
            continue
        if (busy := point.nvml_utilization / point.utilization) < _LEAST_BUSY_WITH_DATA:
            return (
                f"NVML shows the GPUs only {percent(busy)} busy while they had their data, so they asked for too "
                "little: the host cannot launch such short steps fast enough. Give a larger --batch-size."
            )
    return None


def gpu_notices(gpus: Sequence[Gpu]) -> Iterator[Notice]:
    for number, gpu in enumerate(gpus):
        peers = [other for other in gpus if other is not gpu and other.name == gpu.name]
        for code, message in _troubles(gpu, peers):
            yield Notice(code=code, message=f"GPU {number}{f' ({gpu.name})' if gpu.name else ''} {message}")


def _troubles(gpu: Gpu, peers: Sequence[Gpu]) -> Iterator[tuple[Code, str]]:
    if gpu.lost:
        yield Code.GPU_LOST, "fell off the bus. Look for an Xid error in the kernel log (dmesg)."
    for code, kind, fraction, what in (
        (Code.THERMAL_SLOWDOWN, "thermal", gpu.thermal_slowdown_fraction, "its cooling"),
        (Code.POWER_SLOWDOWN, "power", gpu.power_slowdown_fraction, "its power limit with nvidia-smi -q -d POWER"),
        (Code.HARDWARE_SLOWDOWN, "hardware", gpu.hardware_slowdown_fraction, "its cooling and its power supply"),
    ):
        if fraction is not None and fraction >= _SLOWED_FRACTION:
            slowed = f"was in {kind} slowdown {percent(fraction)} of the time"
            yield code, f"{slowed}, so it asked for less data. Check {what}."
    if gpu.ecc is False:
        yield Code.ECC_OFF, "has ECC switched off, so memory errors go unseen. nvidia-smi -e 1 switches it on."
    if gpu.ecc_uncorrected or gpu.new_ecc_corrected:
        kinds = {"corrected meanwhile": gpu.new_ecc_corrected, "uncorrected": gpu.ecc_uncorrected}
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count is not None)
        yield Code.ECC_ERRORS, f"is counting ECC errors ({counts}). See nvidia-smi -q -d ECC."
    clocks = [peer.busy_sm_clock_mhz for peer in peers if peer.busy_sm_clock_mhz]
    if clocks and gpu.busy_sm_clock_mhz and gpu.busy_sm_clock_mhz < _SLOWER_CLOCK * median(clocks):
        speeds = f"{gpu.busy_sm_clock_mhz:.0f} MHz where its peers ran at {median(clocks):.0f}"
        yield Code.SLOW_GPU, f"ran at {speeds}, and they all wait for it. Check its cooling and clock settings."
    if gpu.other_pids:
        pids = ", ".join(map(str, gpu.other_pids))
        yield Code.SHARED_GPU, f"also ran process {pids}. Measure again with the GPU to itself."
