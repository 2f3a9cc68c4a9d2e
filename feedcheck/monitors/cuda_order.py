"""Which GPUs CUDA shows a job, and in what order. NVML numbers them differently, and ignores CUDA_VISIBLE_DEVICES.

Run as a script, it asks the driver. That is done in a child, since starting CUDA cannot be undone.
"""

import ctypes
import os
import subprocess
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache


def bare(identifier: str) -> str:
    return identifier.strip().lower().removeprefix("mig-").removeprefix("gpu-")


def ask_driver(known: Iterable[str]) -> list[str] | None:
    """The visible devices' UUIDs, without a prefix; None if the driver does not answer."""
    return _ask_once(tuple(known), os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER"))


@cache
def _ask_once(*what_it_depends_on: object) -> list[str] | None:
    """Starting CUDA can take seconds."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run([sys.executable, "-I", "-S", __file__], capture_output=True, text=True, timeout=60)
        if done.returncode == 0:
            return done.stdout.split()
    return None


def infer(
    by_bus: Sequence[str], known: Sequence[str], alike: bool, environment: Mapping[str, str] = os.environ
) -> list[str] | None:
    """The visible devices' UUIDs, from CUDA_VISIBLE_DEVICES alone; None if its numbers could mean any GPU.

    CUDA puts the fastest first, which is the order on the bus only if the GPUs are all alike.
    """
    if (variable := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(by_bus)
    chosen = []
    for entry in map(bare, variable.split(",")):
        if entry.isdecimal() and len(entry) < 4:
            if not alike and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
                return None
            matches = list(by_bus[int(entry) : int(entry) + 1])
        else:
            matches = [each for each in known if entry and each.startswith(entry)]
        if len(matches) != 1:
            break  # As CUDA does, at the first entry that is not valid.
        chosen += matches
    return chosen


def _print_uuids() -> int:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return 1
    for number in range(count.value):
        # Only the second version gives a MIG instance's own UUID.
        if cuda.cuDeviceGet(ctypes.byref(device), number) or cuda.cuDeviceGetUuid_v2(raw, device):
            return 1
        print(uuid.UUID(bytes=raw.raw))
    return 0


if __name__ == "__main__":
    raise SystemExit(_print_uuids())
