"""How far a GPU is, on the PCI tree in /sys, from the adapter or the disk through which a mount is read."""

import os
import re
from pathlib import Path
from typing import get_args

from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import PciDistance
from feedcheck.storage.links import sysfs_number
from feedcheck.storage.mount_details import just_beneath, with_all_beneath

SYS = Path("/sys")
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def nearest_adapter(
    gpu_bus_id: str, mount: Mount, block: str | None, sys: Path = SYS
) -> tuple[str, PciDistance] | None:
    """The name and distance of the nearest network port or disk under the mount. None where /sys does not show it.

    `gpu_bus_id` is as NVML writes it, and `block` is the folder in /sys of the mount's block device, if it has one.
    """
    domain, _, rest = gpu_bus_id.lower().partition(":")
    gpu = _on_pci(sys / "bus/pci/devices" / f"{int(domain, 16):04x}:{rest}")
    tops = [Path(block)] if block else [sys / "class/net" / link.name for link in mount.links_in_use]
    lowest = (each for top in tops for each in with_all_beneath(top) if not just_beneath(each))
    adapters = {each.resolve().name: _on_pci(each) for each in lowest}
    found = [(name, _distance(gpu, adapter)) for name, adapter in sorted(adapters.items()) if gpu and adapter]
    return min(found, key=lambda each: get_args(PciDistance).index(each[1]), default=None)


def _on_pci(device: Path) -> Path | None:
    """The folder of the PCI function to which the device belongs."""
    real = device.resolve()
    return next((each for each in (real, *real.parents) if _ADDRESS.fullmatch(each.name) and each.exists()), None)


def _distance(one: Path, other: Path) -> PciDistance:
    shared = Path(os.path.commonpath([one, other]))
    if _ADDRESS.fullmatch(shared.name):
        # Below one switch, each has only a port of that switch above it.
        deepest = max(len(each.relative_to(shared).parts) for each in (one, other))
        return "PIX" if deepest <= 2 else "PXB"
    if shared.name.startswith("pci"):
        return "PHB"
    return "NODE" if sysfs_number(one / "numa_node") == sysfs_number(other / "numa_node") else "SYS"
