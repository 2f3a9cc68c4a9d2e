"""The load on the network links that lead to the storage."""

from collections.abc import Sequence

from feedcheck.analysis.counters import LINK_BYTES, Totals
from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import Monitor, Target
from feedcheck.runs.environment_record import Mount
from feedcheck.storage.links import INTERFACES, sysfs_number


class LinkMonitor(Monitor):
    def __init__(self, mounts: Sequence[Mount]) -> None:
        self._names = {link.name for mount in mounts for link in mount.links_in_use}

    def read(self) -> Totals:
        counts = [sysfs_number(INTERFACES / name / "statistics" / "rx_bytes") for name in self._names]
        return {LINK_BYTES: sum(filter(None, counts))} if counts and None not in counts else {}


def open_monitor(target: Target, processes: ProcessGroup) -> Monitor | None:
    return LinkMonitor(target.mounts) if target.mounts[0].links_in_use else None
