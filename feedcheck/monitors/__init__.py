"""Counters over time. A monitor is a module of this package with `open_monitor(target, processes)`, and one line here.

`ontap` alone is not in the table: it follows no host, and runs in the coordinator, which has the login.
No monitor touches a mount: /proc and /sys answer even when one is dead.

A monitor runs on every host of a run. Its counters go into every stage's trace, and its warnings into the summary. A
watch keeps only its warnings. To store a figure of its own, it also needs a field in `feedcheck.runs`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import MonitorSet, Target

_TABLE = (
    "host",
    "waits",
    "nfs",
    "link",
    "block_device",
    "gpus",
)


def open_monitors(target: Target, processes: ProcessGroup) -> MonitorSet:
    """Opens, on this host, each monitor that has something to follow."""
    monitors = []
    with ExitStack() as unless_all_open:
        for name in _TABLE:
            if monitor := import_module(f"{__name__}.{name}").open_monitor(target, processes):
                monitors.append(monitor)
                unless_all_open.callback(monitor.close)
        unless_all_open.pop_all()
    return MonitorSet(target.mounts, monitors)


def open_for_workers(target: Target, descendants: bool, pids: Sequence[int]) -> MonitorSet:
    return open_monitors(target, ProcessGroup(lambda: pids, descendants))
