"""Calls the compiled loops that `loops.h` declares, which make many system calls without holding the GIL.

They are built when feedcheck is installed, if there is a C compiler. Callers ask `are_built()`, and otherwise make the
calls one by one from Python.
"""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedcheck.io.engine import REQUEST
from feedcheck.storage.pattern import NOISE

#: A loop returns after this long, so that its counts are reported and a request to stop is seen.
TIME_SLICE_S = 0.01
#: What `visit_names` can do to a file.
VISITS = ("stat", "open")

_NAMES_AT_ONCE = 512
_FUNCTION = re.compile(r"^\w[\w *]*?(\w+)\(", re.MULTILINE)


class Compiled(NamedTuple):
    """cffi's two objects: one that makes C's values, and the library itself."""

    ffi: Any
    library: Any


@cache
def compiled() -> Compiled:
    ffi = import_module("feedcheck.io._declarations").ffi  # hatch_build.py writes it beside the library.
    return Compiled(ffi, ffi.dlopen(str(Path(__file__).with_name("libloops.so"))))


@cache
def are_built() -> bool:
    """False too if the library was built for another system, or from other declarations."""
    try:
        fields = compiled().ffi.typeof("struct request").fields
        declared = _FUNCTION.findall(Path(__file__).with_name("loops.h").read_text())
    except (ImportError, OSError):
        return False
    return tuple(name for name, _ in fields) == REQUEST.names and all(hasattr(compiled().library, x) for x in declared)


@cache
def noise() -> Any:
    """The test pattern's page of noise, as the loops take it."""
    return compiled().ffi.from_buffer("uint64_t[]", NOISE)


class PackedPaths(NamedTuple):
    """Paths with no Python object for each. Every folder ends in a slash, and every text in a zero byte."""

    folders: bytes
    names: NDArray[np.uint8]
    #: A row for each path: where its folder starts, and where its name does.
    starts: NDArray[np.int64]

    def after(self, count: int) -> "PackedPaths":
        return self._replace(starts=self.starts[count:]) if count else self


class FileEnd(Enum):
    #: It is empty, or it shrank while it was read.
    EARLY = auto()
    UNUSUAL = auto()


class FilesRead(NamedTuple):
    #: Of the files that were read before any that ended the loop.
    sizes: list[int]
    #: The time of each file that could be read to its end.
    seconds: NDArray[np.float64]
    #: What is odd about the next file, if that ended the loop, and that file's size.
    problem: FileEnd | OSError | None
    problem_bytes: int


def read_in_calls(fd: int, offset: int, length: int, buffer: memoryview, calls: Sequence[int]) -> int:
    """Reads in calls of these sizes, of which the last repeats. It gives fewer bytes than `length` if the file ends."""
    ffi, library = compiled()
    count: int = library.read_in_calls(fd, offset, length, ffi.from_buffer(buffer), len(buffer), calls, len(calls))
    if count < 0:
        raise OSError(-count, os.strerror(-count))
    return count


def read_files(
    paths: PackedPaths, flags: int, buffer: memoryview, *, evict: bool, marks: bytes | None, calls: Sequence[int] = ()
) -> FilesRead:
    """Reads whole files into the buffer, each over the last, for one time slice or until a file is odd.

    A file that begins with the first two bytes of `marks` is odd unless it ends with the other two. `calls` are the
    sizes of the reads, which otherwise fill the buffer.
    """
    ffi, library = compiled()
    count, done = len(paths.starts), ffi.new("int64_t *")
    sizes, seconds = np.zeros(count, np.int64), np.zeros(count)
    sources = paths.folders, ffi.from_buffer(paths.names), ffi.from_buffer("int64_t[]", paths.starts)
    results = ffi.from_buffer("int64_t[]", sizes), ffi.from_buffer("double[]", seconds)
    calls = calls or (len(buffer),)
    how = flags, evict, marks or ffi.NULL, ffi.from_buffer(buffer), len(buffer), calls, len(calls)
    code = library.read_files(*sources, *how, *results, count, TIME_SLICE_S, done)
    ends = {0: None, library.ENDED_EARLY: FileEnd.EARLY, library.ENDED_UNUSUALLY: FileEnd.UNUSUAL}
    problem = OSError(code, os.strerror(code)) if code > 0 else ends[code]
    read_to_the_end = done[0] + (problem is FileEnd.UNUSUAL)
    return FilesRead(sizes[: done[0]].tolist(), seconds[:read_to_the_end], problem, int(sizes[done[0]]) if code else 0)


def visit_names(operation: str, folder_fd: int, names: Iterator[str]) -> Iterator[int]:
    """Stats each name in a folder, or opens and closes it. After each time slice it yields how many it visited."""
    ffi, library = compiled()
    visit, done = getattr(library, f"{operation}_names"), ffi.new("int64_t *")
    left: list[str] = []
    while left := left or list(islice(names, _NAMES_AT_ONCE)):
        if code := visit(folder_fd, os.fsencode("\0".join(left)), len(left), TIME_SLICE_S, done):
            raise OSError(code, os.strerror(code))
        del left[: done[0]]
        yield done[0]
