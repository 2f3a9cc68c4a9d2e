"""The ring in which the preloaded io/tracer.c logs a job's calls.

It lies in a file in memory that has no name, so the paths in it vanish with feedcheck, however that ends.

The ring takes at most 152 MB. The job gets three variables: `LD_PRELOAD`, `FEEDCHECK_TRACE`, and
`verify_asan_link_order=0` in `ASAN_OPTIONS`. A child in a container or on another host, where the library's path does
not exist, prints an `ld.so` error and runs as usual.

`faccessat`, and calls made while the program is still being loaded, are not logged. The tracer checks a descriptor with
`statx`, for cached attributes only. A file system that ignores `AT_STATX_DONT_SYNC` may ask its server each time.
"""

import ctypes
import mmap
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import feedcheck.io
from feedcheck.base.errors import InputError
from feedcheck.base.memory_files import new_memory_file

LIBRARY = Path(feedcheck.io.__file__).with_name("libtracer.so")
#: tracer.c explains the fields of these two. It does not use a ring whose size differs from its own.
EVENT = np.dtype(
    [
        *((name, "i8") for name in ("time_ns", "offset", "compute_ns")),
        *((name, "u4") for name in ("asked", "got", "took_us", "pid", "thread")),
        *[("file_bytes", "i8"), ("file", "u4"), ("suffix", "u4"), ("parts", "u1", 4), ("operation", "u1")],
        *[("padding", "u1", 3), ("block_bytes", "u4")],
    ]
)
_RING = np.dtype(
    [
        *((name, "u8") for name in ("size", "on", "count", "has_mappings", "device")),
        *((name, "u8") for name in ("data_bytes", "elsewhere_bytes", "no_data_bytes")),
        *[("folders", "S4096", 2), ("names", "S1024", 1024), ("events", EVENT, 1 << 21)],
    ]
)
Events = NDArray[np.void]
#: The dynamic loader splits LD_PRELOAD at spaces and colons, and expands names such as $LIB in it.
_SPECIAL_IN_PRELOAD = re.compile(r"[ :$]")
_AT_STATX_DONT_SYNC, _STATX_BYTES = 0x4000, 256


class Operation(IntEnum):
    OPEN, READ, DIRECT_READ, LOOKUP, MAP, UNMAP, MESSAGE = range(1, 8)


#: The calls that move bytes.
READS = Operation.READ, Operation.DIRECT_READ


def only(events: Events, *operations: Operation) -> Events:
    return np.asarray(events[np.isin(events["operation"], operations)])


def suffix_code(path: str) -> int:
    """A file's suffix, as an event has it."""
    _, dot, suffix = os.fsencode(path).rpartition(b"/")[2].rpartition(b".")
    return int.from_bytes(suffix.translate(None, b"0123456789")[:4], "little") if dot else 0


def require_tracer() -> None:
    """Raises an InputError if the tracer cannot work here."""
    if not LIBRARY.exists():
        raise InputError(
            "--record needs feedcheck's tracer, which was not compiled when feedcheck was installed. Install a C "
            "compiler (apt install gcc libc6-dev), and then install feedcheck again. It needs glibc 2.28 or later."
        )
    if not _has_statx():
        raise InputError(
            "--record needs the statx system call, which is missing or refused here. Record on Linux 4.11 and "
            "glibc 2.28 or later. In a container, allow statx in the seccomp profile."
        )


def _has_statx() -> bool:
    """Where the kernel lacks the call, glibc emulates it, but not with this flag."""
    statx = getattr(ctypes.CDLL(None), "statx", None)
    return statx is not None and statx(-1, b"/", _AT_STATX_DONT_SYNC, 0, ctypes.create_string_buffer(_STATX_BYTES)) == 0


def _preloadable_library(stack: ExitStack) -> Path:
    """If LD_PRELOAD cannot hold the library's path, this gives a link to it, which lasts until `stack` closes."""
    if not _SPECIAL_IN_PRELOAD.search(str(LIBRARY)):
        return LIBRARY
    parents = os.environ.get("XDG_RUNTIME_DIR", ""), tempfile.gettempdir()
    usable = (each for each in parents if os.access(each, os.W_OK) and not _SPECIAL_IN_PRELOAD.search(each))
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="feedcheck-", dir=next(usable, "/tmp")))
    link = Path(folder, LIBRARY.name)
    link.symlink_to(LIBRARY)
    return link


class Trace:
    def __init__(self, real_folder: str, named_folder: str) -> None:
        """Takes the data's path with its links followed, and as the user gave it."""
        self._stack = ExitStack()
        self._library = _preloadable_library(self._stack)
        self._descriptor = new_memory_file()
        self._stack.callback(os.close, self._descriptor)
        os.ftruncate(self._descriptor, _RING.itemsize)
        self._ring = np.frombuffer(mmap.mmap(self._descriptor, _RING.itemsize), _RING)
        self._ring["folders"] = [os.fsencode(each).rstrip(b"/")[:4094] + b"/" for each in (real_folder, named_folder)]
        self._ring["size"], self._ring["on"] = _RING.itemsize, 1

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """The job's variables. Libraries that it preloads already stay in front, as sanitizers require."""
        variables = {**own, "FEEDCHECK_TRACE": f"/proc/{os.getpid()}/fd/{self._descriptor}"}
        # A program that is linked with AddressSanitizer would refuse to start behind a preloaded library.
        added = {"LD_PRELOAD": str(self._library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
        return variables | {name: ":".join(filter(None, [own.get(name), value])) for name, value in added.items()}

    def counter(self, name: str) -> int:
        return int(self._ring[name][0])

    def switch_off(self) -> None:
        self._ring["on"] = 0

    def events(self) -> tuple[Events, bool]:
        """The latest events in order of time, and whether earlier ones were overwritten."""
        events = self._ring["events"][0][: self.counter("count")]
        order = np.argsort(events["time_ns"], kind="stable")
        return events[order[events["time_ns"][order] > 0]], self.counter("count") > len(events)

    def names(self) -> list[str]:
        """The paths of some files that the job has opened lately."""
        names = self._ring["names"][0]
        return [os.fsdecode(name.partition(b"\0")[0]) for name in names[names != b""]]

    def close(self) -> None:
        """The memory is freed once the job's last process has gone too."""
        self.switch_off()
        self._stack.close()
