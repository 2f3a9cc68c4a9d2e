"""The limits that a process's cgroup, or any above it, sets on CPU time and memory, in either version of cgroups."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feedcheck.base.process_facts import contents

CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class CpuQuota:
    cores: float
    #: The folder of the cgroup that sets it.
    group: Path

    def used_s(self) -> float | None:
        """The CPU time that all of the group's processes have taken."""
        if microseconds := re.search(rb"usage_usec (\d+)", contents(f"{self.group}/cpu.stat")):
            return int(microseconds[1]) / 1e6
        # Version 1 counts in a tree of its own, unless the two are mounted as one.
        apart = str(self.group).replace("/cpu/", "/cpuacct/", 1)
        nanoseconds = contents(f"{self.group}/cpuacct.usage") or contents(f"{apart}/cpuacct.usage")
        return int(nanoseconds) / 1e9 if nanoseconds else None


def tightest_quota(process: str = "/proc/self", root: Path = CGROUPS) -> CpuQuota | None:
    """Gives the lowest CPU quota that holds for a process, which is named by its folder in /proc."""
    limits = _limits(process, root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    quotas = (CpuQuota(quota / period, group) for group, (quota, period) in limits)
    return min(quotas, key=lambda quota: quota.cores, default=None)


def memory_limit_bytes(process: str = "/proc/self", root: Path = CGROUPS) -> int | None:
    """Gives the lowest memory limit that holds for a process. That also bounds the page cache that it can fill."""
    limits = _limits(process, root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min((figures[0] for _, figures in limits), default=None)


def _limits(
    process: str, root: Path, controller: str, files: list[str], version_1_files: list[str]
) -> Iterator[tuple[Path, list[int]]]:
    """Each group, from the process's own upwards, in whose files a limit is set, with the figures in those."""
    for line in os.fsdecode(contents(f"{process}/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        tree, names = (root / controller, version_1_files) if controllers else (root, files)
        # A container may see its own group as the root, under which the path that it is told does not exist.
        own = Path(path.lstrip("/"))
        for group in (tree / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):
                figures = [int(word) for name in names for word in (group / name).read_text().split()]
                if figures and figures[0] > 0:
                    yield group, figures
