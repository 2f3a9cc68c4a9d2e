"""What a disk has read."""

from contextlib import suppress
from pathlib import Path

from feedcheck.analysis.counters import BLOCK_DEVICE_BYTES, Totals
from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import Monitor, Target

_SECTOR_BYTES = 512


class BlockDeviceMonitor(Monitor):
    """All that a block device read, for any program."""

    def __init__(self, sysfs_folder: str) -> None:
        self._stat = Path(sysfs_folder, "stat")

    def read(self) -> Totals:
        with suppress(OSError, ValueError, IndexError):
            return {BLOCK_DEVICE_BYTES: int(self._stat.read_text().split()[2]) * _SECTOR_BYTES}
        return {}


def open_monitor(target: Target, processes: ProcessGroup) -> Monitor | None:
    return BlockDeviceMonitor(target.block_device) if target.block_device else None
