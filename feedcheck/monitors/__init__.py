"""Counters over time. A monitor is a module of this package with `open_monitor(target, processes)`, and one line here.

No monitor touches a mount: /proc and /sys answer even when one is dead.
"""

from collections.abc import Sequence
from importlib import import_module

from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import MonitorSet, Target

_TABLE = (
    "host",
    "nfs",
    "link",
    "block_device",
    "gpus",
    "ontap",
)


def open_monitors(target: Target, processes: ProcessGroup) -> MonitorSet:
    """Opens, on this host, each monitor that has something to follow."""
    opened = (import_module(f"{__name__}.{name}").open_monitor(target, processes) for name in _TABLE)
    return MonitorSet(target.mounts, [monitor for monitor in opened if monitor is not None])


def open_for_workers(target: Target, descendants: bool, pids: Sequence[int]) -> MonitorSet:
    return open_monitors(target, ProcessGroup(lambda: pids, descendants))
