"""Calls the compiled loops in `loops.c`, which make many small system calls without holding the GIL.

They are built when feedcheck is installed, if there is a C compiler. Callers ask `are_built()`, and otherwise make the
calls one by one from Python.
"""

import ctypes
import os
import zlib
from array import array
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_double, c_int, c_int64, c_void_p
from enum import IntEnum
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: A loop returns after this long, so that its counts are reported and a request to stop is seen.
SPELL_S = 0.01
#: What `visit_names` can do to a file.
VISITS = ("stat", "open")

_LIBRARY = Path(__file__).with_name("libloops.so")
_NAMES_AT_ONCE = 512
_LAST_ARGUMENTS = c_int64, c_double, c_void_p
_FIRST_ARGUMENTS = {
    "read_files": (c_char_p, c_void_p, c_void_p, c_int, c_int, c_int, c_void_p, c_int64, c_void_p, c_void_p),
    "read_blocks": (c_void_p, c_void_p, c_void_p, c_int64, c_void_p, c_void_p),
    "stat_names": (c_int, c_char_p),
    "open_names": (c_int, c_char_p),
}


class PackedPaths(NamedTuple):
    """Paths with no Python object for each. Every folder ends in a slash, and every text in a zero byte."""

    folders: bytes
    names: NDArray[np.uint8]
    #: A row for each path: where its folder starts, and where its name does.
    starts: NDArray[np.int64]

    def after(self, count: int) -> "PackedPaths":
        return self._replace(starts=self.starts[count:]) if count else self


class FileProblem(IntEnum):
    EMPTY = -1
    SHRANK = -2
    NO_JPEG_END = -3


class FilesRead(NamedTuple):
    #: Of the files that were read and found whole.
    sizes: list[int]
    #: When the first file was begun, and when each that could be read to its end was done.
    ends_s: Sequence[float]
    #: What is amiss with the next file, if that ended the loop, and that file's size.
    problem: FileProblem | OSError | None
    problem_bytes: int


class BlocksRead(NamedTuple):
    blocks: int
    bytes: int
    #: When the first read was begun, and when each was done.
    ends_s: Sequence[float]


@cache
def are_built() -> bool:
    """False too if the library was built for another system, or from another version of the source."""
    try:
        built_from = ctypes.c_uint32.in_dll(_library(), "source_crc").value
        return built_from == zlib.crc32(_LIBRARY.with_name("loops.c").read_bytes())
    except (OSError, AttributeError, ValueError):
        return False


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_LIBRARY))
    for name, arguments in _FIRST_ARGUMENTS.items():
        getattr(library, name).argtypes = (*arguments, *_LAST_ARGUMENTS)
    return library


def _loop(name: str, *arguments: object, count: int) -> tuple[int, OSError | FileProblem | None]:
    """Gives how many of `count` items were done, and what was wrong with the next."""
    done = c_int64()
    code = getattr(_library(), name)(*arguments, count, SPELL_S, byref(done))
    return done.value, OSError(code, os.strerror(code)) if code > 0 else FileProblem(code) if code else None


def _address(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def read_files(paths: PackedPaths, flags: int, buffer: memoryview, *, evict: bool, check_jpegs: bool) -> FilesRead:
    """Reads whole files into the buffer, each over the last, for one spell or until a file may be damaged."""
    count = len(paths.starts)
    sizes, ends_s = array("q", bytes(8 * count)), array("d", bytes(8 * count + 8))
    sources = paths.folders, paths.names.ctypes.data, _address(paths.starts.data), flags, evict, check_jpegs
    results = _address(buffer), len(buffer), sizes.buffer_info()[0], ends_s.buffer_info()[0]
    done, problem = _loop("read_files", *sources, *results, count=count)
    read_to_the_end = done + (problem is FileProblem.NO_JPEG_END)
    return FilesRead(sizes[:done].tolist(), ends_s[: read_to_the_end + 1], problem, sizes[done] if problem else 0)


def read_blocks(
    fds: NDArray[np.int64], offsets: NDArray[np.int64], buffer: memoryview, block_bytes: int
) -> Iterator[BlocksRead]:
    """Reads a block at each offset into the buffer, side by side, and yields after each spell."""
    places = np.array([fds, offsets], np.int64)
    if len(offsets) * block_bytes > len(buffer):
        raise ValueError("The buffer is too small for the blocks.")
    at, ends_s, read_bytes = 0, array("d", bytes(8 * len(offsets) + 8)), c_int64()
    while at < len(offsets):
        sources = places[0, at:].ctypes.data, places[1, at:].ctypes.data
        results = _address(buffer) + at * block_bytes, block_bytes, byref(read_bytes), ends_s.buffer_info()[0]
        done, error = _loop("read_blocks", *sources, *results, count=len(offsets) - at)
        if isinstance(error, OSError):
            raise error
        at += done
        yield BlocksRead(done, read_bytes.value, ends_s[: done + 1])


def visit_names(operation: str, folder_fd: int, names: Iterator[str]) -> Iterator[int]:
    """Stats each name in a folder, or opens and closes it. After each spell it yields how many it visited."""
    left: list[str] = []
    while left := left or list(islice(names, _NAMES_AT_ONCE)):
        done, error = _loop(f"{operation}_names", folder_fd, os.fsencode("\0".join(left)), count=len(left))
        if isinstance(error, OSError):
            raise error
        del left[:done]
        yield done
