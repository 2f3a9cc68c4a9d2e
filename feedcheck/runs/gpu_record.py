"""What is known of the GPUs. Null means that a GPU or its driver does not offer the figure."""

from typing import Literal

from feedcheck.runs.base import Record, Text

#: What lies between two PCI devices, from the nearest to the farthest, in the words of `nvidia-smi topo -m`.
PciDistance = Literal["PIX", "PXB", "PHB", "NODE", "SYS"]


class Gpu(Record):
    uuid: str
    name: Text
    #: What a log calls it. Null for a GPU that was read through NVML, which goes by its place in the list.
    label: Text | None = None
    pci_bus_id: str | None = None
    memory_bytes: int | None = None
    mig: bool | None = None
    ecc: bool | None = None
    virtualization: str | None = None
    #: Means and peaks cover the time in which the GPU was in use.
    utilization: float | None = None
    #: On Hopper and later.
    sm_activity: float | None = None
    power_w: float | None = None
    pcie_receive_mb_s: float | None = None
    busy_sm_clock_mhz: float | None = None
    #: The fraction of the time in this kind of slowdown, as for the next two.
    thermal_slowdown_fraction: float | None = None
    power_slowdown_fraction: float | None = None
    hardware_slowdown_fraction: float | None = None
    peak_memory_bytes: int | None = None
    peak_temperature_c: int | None = None
    new_ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    #: Other processes on the GPU.
    other_pids: list[int] = []
    #: The fraction of its readings that had no utilization. Above a tenth, a watch cannot say "fed".
    silent_fraction: float | None = None
    #: Whether it fell off the bus.
    lost: bool = False
    #: What NVML said, if it ever refused to give the utilization.
    utilization_error: str | None = None


class PcieLink(Record):
    generation: int
    lanes: int

    @property
    def speed_mb_s(self) -> float:
        """In one direction, with the packets' headers. A lane has 985 MB/s in Gen3, which each later one doubles."""
        return self.lanes * (250.0 * self.generation if self.generation < 3 else 985.0 * 2 ** (self.generation - 3))


class GpuPath(Record):
    """The way from a mount into one GPU."""

    #: The server's rank.
    rank: int
    #: The GPU's number there, in CUDA's order.
    gpu: int
    name: Text
    pci_bus_id: str | None
    #: Its link.
    pcie: PcieLink | None
    #: The best that the GPU and its slot allow.
    best_pcie: PcieLink | None
    #: The nearest of the network ports or disks through which the mount is read.
    adapter: Text | None
    #: From that adapter, in the words of `nvidia-smi topo -m`.
    distance: PciDistance | None
    #: What it took in while all GPUs read at once.
    gpu_copy_mb_s: float | None = None
    gpu_direct_mb_s: float | None = None


class GpuDirect(Record):
    """Whether reads from a mount go straight into the GPUs, by GPUDirect Storage."""

    state: Literal["proven", "unavailable", "unproven"]
    #: Unless it is proven: what was seen, what is missing, and the fixes.
    reasons: list[Text] = []

    @property
    def in_words(self) -> str:
        said = {"proven": "proven by cuFile's statistics", "unavailable": "not available", "unproven": "not proven"}
        return " ".join([f"{said[self.state]}.", *self.reasons])


class GpuReading(Record):
    """A row of `gpus.parquet`."""

    time_s: float
    gpu: int
    utilization: float | None = None
    sm_activity: float | None = None
    memory_used_bytes: int | None = None
    power_w: float | None = None
    temperature_c: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    #: PCIe and ECC are read every 2 s.
    pcie_receive_mb_s: float | None = None
    #: "none", or any of "hardware", "power" and "thermal".
    slowdowns: str | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
