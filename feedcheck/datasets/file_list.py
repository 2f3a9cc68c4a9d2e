"""Millions of paths in a few arrays, which are held once for all of a host's processes."""

import mmap
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, cast, overload

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.memory_files import PICKLED_WHOLE, new_memory_file
from feedcheck.io.loops import PackedPaths

#: A folder, and names in it, each ended by a zero byte.
Chunk = tuple[str, bytes]
_SCAN_BYTES = 8 << 20
#: A shorter list is simply copied.
_LEAST_FILES = 50_000


@dataclass(frozen=True, eq=False)
class FileList(Sequence[str]):
    folders: list[str]
    names: bytes
    #: Where each name starts, and the number of each folder's first file.
    starts: NDArray[Any]
    firsts: list[int]
    #: Which files this list holds. Slices share all the rest.
    order: NDArray[Any]

    @classmethod
    def shuffled(cls, chunks: Sequence[Chunk]) -> "FileList":
        names = b"".join(blob for _, blob in chunks)
        codes, kind = np.frombuffer(names, np.uint8), np.min_scalar_type(len(names) + 1)
        ends = (
            (np.flatnonzero(codes[at : at + _SCAN_BYTES] == 0) + at + 1).astype(kind)
            for at in range(0, len(names), _SCAN_BYTES)
        )
        starts = np.concatenate([np.zeros(1, kind), *ends])
        firsts = starts.searchsorted(np.cumsum([0, *(len(blob) for _, blob in chunks[:-1])]).astype(kind))
        order = np.arange(len(starts) - 1, dtype=np.uint32)
        np.random.default_rng(0).shuffle(order)
        return cls([folder.rstrip("/") + "/" for folder, _ in chunks], names, starts, firsts.tolist(), order)

    @cached_property
    def _packing(self) -> tuple[bytes, NDArray[np.int64], NDArray[np.uint32], NDArray[np.uint8]]:
        """All folders in one text, where each starts in it, the number of each one's first file, and the names."""
        folders = [os.fsencode(folder) + b"\0" for folder in self.folders]
        starts = np.cumsum([0, *map(len, folders)], dtype=np.int64)
        return b"".join(folders), starts, np.array(self.firsts, np.uint32), np.frombuffer(self.names, np.uint8)

    def packed(self, places: range) -> PackedPaths:
        folders, folder_starts, firsts, names = self._packing
        numbers = self.order[places.start : places.stop]
        starts = np.empty((len(places), 2), np.int64)
        starts[:, 0] = folder_starts[firsts.searchsorted(numbers, "right") - 1]
        starts[:, 1] = self.starts[numbers]
        return PackedPaths(folders, names, starts)

    @property
    def is_whole(self) -> bool:
        return len(self.order) == len(self.starts) - 1

    def by_folder(self, start: int, end: int) -> Iterator[tuple[int, str, list[bytes]]]:
        """Files by their numbers, unshuffled. For each folder it gives the first one's number, and their names."""
        while start < end:
            home = bisect_right(self.firsts, start)
            stop = min(end, self.firsts[home]) if home < len(self.firsts) else end
            names = self.names[self.starts.item(start) : self.starts.item(stop) - 1]
            yield start, self.folders[home - 1], names.split(b"\0")
            start = stop

    def __len__(self) -> int:
        return len(self.order)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "FileList": ...
    def __getitem__(self, index: int | slice) -> "str | FileList":
        if isinstance(index, slice):
            return replace(self, order=self.order[index])
        number = self.order.item(index)
        name = self.names[self.starts.item(number) : self.starts.item(number + 1) - 1]
        return self.folders[bisect_right(self.firsts, number) - 1] + os.fsdecode(name)

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


def count_of(chunks: Sequence[Chunk]) -> int:
    return sum(names.count(b"\0") for _, names in chunks)


def take(files: Sequence[str], indexes: Any) -> Sequence[str]:
    return replace(files, order=files.order[indexes]) if isinstance(files, FileList) else [files[at] for at in indexes]


def take_with_rest(files: Sequence[str], indexes: Any, rest_from: int) -> Sequence[str]:
    """These of the first files, and then all the rest, without making an index for each of those millions."""
    if isinstance(files, FileList):
        return replace(files, order=np.concatenate([files.order[indexes], files.order[rest_from:]]))
    return [*take(files, indexes), *files[rest_from:]]


def packed_paths(files: Sequence[str], places: range) -> PackedPaths:
    """The paths at these places, as the compiled loop takes them."""
    if not isinstance(files, FileList):
        names = [os.fsencode(files[at]) + b"\0" for at in places]
        starts = np.array([(0, start) for start in accumulate(map(len, names[:-1]), initial=0)], np.int64)
        return PackedPaths(b"", np.frombuffer(b"".join(names), np.uint8), starts)
    return files.packed(places)


def rebased(files: Sequence[str], old: str, new: str) -> Sequence[str]:
    if isinstance(files, FileList) and all(folder.startswith(old) for folder in files.folders):
        return replace(files, folders=[new + folder.removeprefix(old) for folder in files.folders])
    return [new + path.removeprefix(old) for path in files]


@dataclass(frozen=True)
class _MemoryFile:
    """It holds the names, then the starts, then the order. Its maker keeps it open for as long as it lives."""

    path: str
    starts_at: int
    starts_type: str
    order_at: int


@dataclass(frozen=True, eq=False)
class SharedFileList(FileList):
    """Sending it to another process of this host sends only the path of its memory."""

    memory: _MemoryFile = field(kw_only=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # A part of the list, or the list in another order, has an order of its own that must be sent.
        whole = self.order.nbytes == len(self.names) - self.memory.order_at
        as_shared = whole and not self.order.flags.writeable and self.order.flags.c_contiguous
        return _mapped, (self.memory, self.folders, self.firsts, None if as_shared else self.order)


def shared(files: Sequence[str]) -> Sequence[str]:
    if type(files) is not FileList or len(files) < _LEAST_FILES:
        return files
    with open(new_memory_file(), "wb", closefd=False) as file:
        file.writelines([files.names, bytes(-len(files.names) % 8)])
        starts_at = file.tell()
        file.write(files.starts.data)
        order_at = file.tell()
        file.write(np.ascontiguousarray(files.order).data)
        memory = _MemoryFile(f"/proc/{os.getpid()}/fd/{file.fileno()}", starts_at, files.starts.dtype.str, order_at)
    return _mapped(memory, files.folders, files.firsts, None)


def _whole(files: SharedFileList) -> tuple[Any, ...]:
    return FileList, (files.folders, files.names[: files.memory.starts_at], files.starts, files.firsts, files.order)


PICKLED_WHOLE[SharedFileList] = _whole


def _mapped(memory: _MemoryFile, folders: list[str], firsts: list[int], order: Any) -> SharedFileList:
    with open(memory.path, "rb") as file:
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    starts = np.frombuffer(memoryview(whole)[memory.starts_at : memory.order_at], memory.starts_type)
    order = np.frombuffer(whole, np.uint32, offset=memory.order_at) if order is None else order
    # A slice of a mapping is bytes, which is all that a `FileList` asks of its names.
    return SharedFileList(folders, cast(bytes, whole), starts, firsts, order, memory=memory)
