"""The way from a mount into each GPU, and what GPUDirect Storage lacks on it. `bench` and `inspect` share this."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from feedcheck.base.answer import NOT_MEASURED, Table, number
from feedcheck.base.extras import CUDA, install_line
from feedcheck.monitors.nvml import NvmlGpu
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath, PcieLink
from feedcheck.storage.pci import nearest_adapter

NVIDIA_FS = Path("/proc/driver/nvidia-fs")
#: The file systems with a direct path: two on a block device, and those that cufile.h 1.20 lists.
_LOCAL_KINDS = ("ext4", "xfs")
_DIRECT_KINDS = ("nfs", "lustre", "wekafs", "gpfs", "beegfs", "scatefs", "virtiofs", "panfs", *_LOCAL_KINDS)
#: cuFile has statistics from CUDA 13 on, and its bindings say how much was read from this release on.
_LEAST_CUDA, _LEAST_BINDINGS = 13, (13, 1)
_DISTANCES = {
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "through the CPU",
    "NODE": "between the CPU's PCIe roots",
    "SYS": "between CPU sockets",
}


def path_to(gpu: NvmlGpu, rank: int, gpu_number: int, mount: Mount, block: str | None, in_use: bool) -> GpuPath:
    """`block` is the folder in /sys of the mount's disk, if any. `in_use` says that the GPU was just read into."""
    found, link, best = gpu.description, gpu.pcie_link(), gpu.best_pcie_link()
    if link and best and not in_use:
        link = link.changed(generation=best.generation)  # An idle GPU slows its link down to save power.
    nearest = nearest_adapter(found.pci_bus_id, mount, block) if found.pci_bus_id else None
    adapter, distance = nearest or (None, None)
    return GpuPath(
        rank=rank,
        gpu=gpu_number,
        name=found.name,
        pci_bus_id=found.pci_bus_id,
        pcie=link,
        best_pcie=best,
        adapter=adapter,
        distance=distance,
    )


def missing_for_direct(mount: Mount, nvidia_fs: Path = NVIDIA_FS) -> Iterator[str]:
    """What this host and this mount can be seen to lack, each with its fix. Only cuFile knows of all."""
    if not nvidia_fs.exists():
        other_way = ", unless PCI P2PDMA is set up for an NVMe disk" if mount.kind in _LOCAL_KINDS else ""
        yield f"The nvidia-fs module is not loaded. Install and load it{other_way}."
    yield from missing_on_mount(mount)


def missing_on_mount(mount: Mount) -> Iterator[str]:
    if mount.is_nfs and not mount.uses_rdma:
        yield f"{mount.path} is not an RDMA mount. Mount it with proto=rdma,port=20049."
    elif mount.kind not in _DIRECT_KINDS:
        yield f"cuFile has no direct path from {mount.type}. Use NFS over RDMA, a parallel file system, or local NVMe."


def missing_for_proof(gpu: NvmlGpu) -> Iterator[str]:
    """What feedcheck needs in order to show that reads are direct. They may be so without it."""
    if (gpu.driver_cuda or _LEAST_CUDA) < _LEAST_CUDA:
        yield "cuFile has statistics only from CUDA 13 on. Update the NVIDIA driver to 580 or later."
    if _bindings_version() < _LEAST_BINDINGS:
        yield f"feedcheck needs cuda-bindings 13.1 or later to call cuFile. Run {install_line(CUDA.name)}."


def _bindings_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, version("cuda-bindings").split(".")[:2]))
    except PackageNotFoundError:
        return ()


def without_proof(mount: Mount, *why: str) -> GpuDirect:
    """What can be said where cuFile has shown nothing. Only a local disk has a direct way without the module."""
    missing = list(missing_for_direct(mount))
    certain = missing and mount.kind not in _LOCAL_KINDS
    return GpuDirect(state="unavailable" if certain else "unproven", reasons=[*missing, *why])


def gpus_in_words(paths: Sequence[GpuPath]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(each.name for each in paths).items())


def paths_table(paths: Sequence[GpuPath]) -> Table:
    several_hosts = any(each.rank for each in paths)

    def cells(path: GpuPath) -> dict[str, str]:
        best = f" of {_link_text(path.best_pcie)}" if path.best_pcie not in (None, path.pcie) else ""
        adapter = f"{path.adapter}: {_DISTANCES[path.distance]} ({path.distance})" if path.distance else "not known"
        return {
            "GPU": f"{path.gpu} of rank {path.rank}" if several_hosts else str(path.gpu),
            "Name": path.name,
            "PCIe": _link_text(path.pcie) + best,
            "Adapter or disk": adapter,
            "Copy MB/s": number(path.gpu_copy_mb_s),
            "Direct MB/s": number(path.gpu_direct_mb_s),
        }

    return Table.of([cells(path) for path in paths])


def _link_text(link: PcieLink | None) -> str:
    return f"Gen{link.generation} x{link.lanes}" if link else NOT_MEASURED
