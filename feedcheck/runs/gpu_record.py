"""What NVML said. Null means that the GPU or its driver does not offer the figure."""

from feedcheck.runs.base import Record, Text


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
    # Means and peaks, over the time that the GPU was in use.
    utilization: float | None = None
    sm_activity: float | None = None
    power_w: float | None = None
    pcie_receive_mb_s: float | None = None
    busy_sm_clock_mhz: float | None = None
    thermal_slowdown_fraction: float | None = None
    power_slowdown_fraction: float | None = None
    hardware_slowdown_fraction: float | None = None
    peak_memory_bytes: int | None = None
    peak_temperature_c: int | None = None
    new_ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    other_pids: list[int] = []
    #: The share of its readings that had no utilization.
    silent_fraction: float | None = None
    lost: bool = False
    #: What NVML said, if it ever refused to give the utilization.
    utilization_error: str | None = None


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
    pcie_receive_mb_s: float | None = None
    #: "none", or any of "hardware", "power" and "thermal".
    slowdowns: str | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
