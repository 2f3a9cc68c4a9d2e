"""What this machine is, how much of it we may use, and which feedcheck it runs."""

import math
import os
import platform
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

import feedcheck
from feedcheck.base.cgroups import tightest_quota
from feedcheck.base.errors import InputError
from feedcheck.base.extras import Extra, versions_of
from feedcheck.io import loops
from feedcheck.runs.environment_record import Machine
from feedcheck.storage.links import module_version

LOOPS = "feedcheck-loops"


def usable_cores() -> int:
    """The cores that this process may run on, or its cgroup's quota if that is less."""
    cores = len(os.sched_getaffinity(0))
    quota = tightest_quota()
    return min(cores, math.ceil(quota.cores)) if quota else cores


def describe_machine() -> Machine:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return Machine(
        hostname=socket.gethostname(),
        system=f"{platform.system()} {platform.release()}",
        cpu=next(names, platform.machine()),
        cores=usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
        python=platform.python_version(),
        gpu_driver=module_version("nvidia"),
    )


def require_linux() -> None:
    if sys.platform != "linux" or not os.path.exists("/proc/self/io"):
        raise InputError("Measuring needs Linux, with /proc/self/io. Run feedcheck on a host that mounts the storage.")


def own_versions() -> dict[str, str]:
    """The compiled loops are named too, since a host without them reads small files more slowly."""
    return dict.fromkeys(["feedcheck", LOOPS] if loops.are_built() else ["feedcheck"], feedcheck.__version__)


def versions_with(extras: Iterable[Extra | None]) -> dict[str, str]:
    return own_versions() | versions_of(extras)
