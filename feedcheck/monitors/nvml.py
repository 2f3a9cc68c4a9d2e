"""One GPU's counters, through NVML. Any call may be unsupported, which gives None."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import pynvml as nv

from feedcheck.base.units import MB
from feedcheck.monitors import cuda_order
from feedcheck.runs.gpu_record import Gpu, GpuReading, PcieLink

_VIRTUALIZATION = {0: "none", 1: "pass-through", 2: "vgpu", 3: "vgpu-host", 4: "vsga-host"}
#: Idle and clock settings have bits too, but are no slowdown.
_SLOWDOWNS = {0x8: "hardware", 0x20: "thermal", 0x40: "thermal", 0x80: "power"}
#: A GPU at full load is often held to its power limit. That is a slowdown only if someone has lowered the limit.
_POWER_CAP = 0x4
#: PCIe takes 20 ms to read, and the others hardly change.
_SLOW_EVERY_S = 2.0


class NvmlGpu:
    def __init__(self, handle: Any, instance: Any = None) -> None:
        """`instance` is a MIG instance of the GPU, if that is what the job sees."""
        self._handle, self._own = handle, instance or handle
        self.lost = False
        self.utilization_error: str | None = None
        self._latest_error: str | None = None
        mig, ecc = (self._call(call, handle) for call in (nv.nvmlDeviceGetMigMode, nv.nvmlDeviceGetEccMode))
        memory, bus = self._call(nv.nvmlDeviceGetMemoryInfo, self._own), self._call(nv.nvmlDeviceGetPciInfo, handle)
        self.description = Gpu(
            uuid=self._call(nv.nvmlDeviceGetUUID, self._own) or "",
            name=self._call(nv.nvmlDeviceGetName, self._own) or "GPU",
            pci_bus_id=bus and os.fsdecode(bus.busId),
            memory_bytes=memory and memory.total,
            mig=None if mig is None else bool(mig[0]),
            ecc=None if ecc is None else bool(ecc[0]),
            virtualization=_VIRTUALIZATION.get(self._call(nv.nvmlDeviceGetVirtualizationMode, handle)),
        )
        support = self._call(nv.nvmlGpmQueryDeviceSupport, handle)
        self._gpm = (
            [self._call(nv.nvmlGpmSampleAlloc) for _ in range(2)] if support and support.isSupportedDevice else []
        )
        limit, default = (
            self._call(call, handle)
            for call in (nv.nvmlDeviceGetEnforcedPowerLimit, nv.nvmlDeviceGetPowerManagementDefaultLimit)
        )
        self._slowdowns = _SLOWDOWNS | ({_POWER_CAP: "power"} if limit and default and limit < default else {})
        self._gpm_primed = False
        self._slow: dict[str, Any] = {}
        self._slow_s = float("-inf")
        self.pids: list[int] = []

    @property
    def compute_capability(self) -> tuple[int, int] | None:
        return cast(tuple[int, int] | None, self._call(nv.nvmlDeviceGetCudaComputeCapability, self._handle))

    @property
    def driver_cuda(self) -> int | None:
        """The newest major version of CUDA that the driver can run."""
        version: int | None = self._call(nv.nvmlSystemGetCudaDriverVersion)
        return version and version // 1000

    def pcie_link(self) -> PcieLink | None:
        return self._link(nv.nvmlDeviceGetCurrPcieLinkGeneration, nv.nvmlDeviceGetCurrPcieLinkWidth)

    def best_pcie_link(self) -> PcieLink | None:
        return self._link(nv.nvmlDeviceGetMaxPcieLinkGeneration, nv.nvmlDeviceGetMaxPcieLinkWidth)

    def _link(self, ask_generation: Callable[..., int], ask_lanes: Callable[..., int]) -> PcieLink | None:
        generation, lanes = self._call(ask_generation, self._handle), self._call(ask_lanes, self._handle)
        return PcieLink(generation=generation, lanes=lanes) if generation and lanes else None

    def instances(self) -> list["NvmlGpu"]:
        count = self._call(nv.nvmlDeviceGetMaxMigDeviceCount, self._handle) if self.description.mig else 0
        handles = (self._call(nv.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, n) for n in range(count or 0))
        return [NvmlGpu(self._handle, handle) for handle in handles if handle]

    def read(self, number: int, time_s: float) -> GpuReading:
        handle = self._handle
        if time_s - self._slow_s >= _SLOW_EVERY_S:
            self._slow_s, self._slow = time_s, self._read_slow()
        if (rates := self._call(nv.nvmlDeviceGetUtilizationRates, handle)) is None:
            self.utilization_error = self._latest_error
        memory = self._call(nv.nvmlDeviceGetMemoryInfo, self._own)
        bits = self._newest(("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"))
        milliwatts = self._call(nv.nvmlDeviceGetPowerUsage, handle)
        slowdowns = {name for bit, name in self._slowdowns.items() if (bits or 0) & bit}
        return GpuReading(
            time_s=time_s,
            gpu=number,
            utilization=rates and rates.gpu / 100,
            sm_activity=self._sm_activity(),
            memory_used_bytes=memory and memory.used,
            power_w=None if milliwatts is None else milliwatts / 1000,
            temperature_c=self._newest(
                ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"), nv.NVML_TEMPERATURE_GPU
            ),
            sm_clock_mhz=self._call(nv.nvmlDeviceGetClockInfo, handle, nv.NVML_CLOCK_SM),
            memory_clock_mhz=self._call(nv.nvmlDeviceGetClockInfo, handle, nv.NVML_CLOCK_MEM),
            slowdowns=None if bits is None else " ".join(sorted(slowdowns)) or "none",
            **({} if self.lost else self._slow),
        )

    def _read_slow(self) -> dict[str, Any]:
        processes = self._call(nv.nvmlDeviceGetComputeRunningProcesses, self._own)
        self.pids = [process.pid for process in processes or ()]
        kilobytes_s = self._call(nv.nvmlDeviceGetPcieThroughput, self._handle, nv.NVML_PCIE_UTIL_RX_BYTES)
        corrected, uncorrected = (
            self._call(nv.nvmlDeviceGetTotalEccErrors, self._handle, kind, nv.NVML_VOLATILE_ECC)
            for kind in (nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
        )
        return {
            "pcie_receive_mb_s": None if kilobytes_s is None else kilobytes_s * 1000 / MB,
            "ecc_corrected": corrected,
            "ecc_uncorrected": uncorrected,
        }

    def _sm_activity(self) -> float | None:
        """Hopper and later: the fraction of SMs that were busy since the last reading."""
        if not self._gpm or None in self._gpm:
            return None
        self._gpm.reverse()
        primed, self._gpm_primed = (
            self._gpm_primed,
            self._call(nv.nvmlGpmSampleGet, self._own, self._gpm[1]) is not None,
        )
        request = nv.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, 1
        request.sample1, request.sample2 = self._gpm
        request.metrics[0].metricId = nv.NVML_GPM_METRIC_SM_UTIL
        if not (primed and self._gpm_primed and self._call(nv.nvmlGpmMetricsGet, request)):
            return None
        return None if request.metrics[0].nvmlReturn else float(request.metrics[0].value / 100)

    def _newest(self, names: tuple[str, ...], *arguments: Any) -> Any:
        """For calls that were renamed: the bindings and the driver may each know only one name."""
        answers = (self._call(getattr(nv, name), self._handle, *arguments) for name in names if hasattr(nv, name))
        return next((answer for answer in answers if answer is not None), None)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except nv.NVMLError as error:
            self._latest_error = f"{error}, code {error.value}"
            self.lost |= error.value == nv.NVML_ERROR_GPU_IS_LOST
            return None


@dataclass(frozen=True)
class Visible:
    """The GPUs that a CUDA job would see here, in its order."""

    gpus: list[NvmlGpu]
    #: Why there are none, or why these may be more than the job's.
    trouble: str | None = None
    #: What to do about it, where there is something.
    fix: str | None = None


def _cards() -> list[NvmlGpu]:
    """Gives this host's GPUs in their order on the PCI bus."""
    nv.nvmlInit()
    cards = []
    for index in range(nv.nvmlDeviceGetCount()):
        try:
            cards.append(NvmlGpu(nv.nvmlDeviceGetHandleByIndex(index)))
        except nv.NVMLError:
            continue  # The count includes GPUs that this container may not use.
    return sorted(cards, key=lambda card: card.description.pci_bus_id or "")


def _has_no_driver(error: nv.NVMLError) -> bool:
    return error.value in (nv.NVML_ERROR_LIBRARY_NOT_FOUND, nv.NVML_ERROR_DRIVER_NOT_LOADED)


def installed_gpus() -> list[Gpu]:
    """This host's GPUs, including those that CUDA_VISIBLE_DEVICES hides. It does not start CUDA.

    A driver that does not answer may have any GPU, and so gives one of which nothing is known.
    """
    try:
        return [card.description for card in _cards()]
    except nv.NVMLError as error:
        return [] if _has_no_driver(error) else [Gpu(uuid="", name=f"GPU that NVML could not name ({error})")]


def visible_gpus() -> Visible:
    try:
        cards = _cards()
    except nv.NVMLError as error:
        return Visible([], "this host has no NVIDIA driver" if _has_no_driver(error) else f"NVML says: {error}")
    known = {cuda_order.bare(gpu.description.uuid): gpu for card in cards for gpu in (card, *card.instances())}
    by_bus = [cuda_order.bare((card.instances() or [card])[0].description.uuid) for card in cards]
    order = cuda_order.ask_driver(known) if cards else []
    if order is None or not set(order) <= set(known):
        order = cuda_order.infer(by_bus, list(known), len({card.description.name for card in cards}) <= 1)
    if order is None:
        return Visible(cards, "the numbers in CUDA_VISIBLE_DEVICES could mean any of these GPUs", "Put UUIDs in it")
    gpus = [known[each] for each in order]
    hidden = "CUDA_VISIBLE_DEVICES hides every GPU" if cards else "the driver shows no GPU"
    return Visible(gpus, None if gpus else hidden)
