"""Engines that make one call at a time. Only more threads put more of their requests in flight."""

import mmap
import os
import time

import numpy as np

from feedcheck.base.memory_files import new_memory_file
from feedcheck.io import loops
from feedcheck.io.engine import IoEngine, Requests
from feedcheck.storage.pattern import PAGE_BYTES, Words, checksums_of, fill
from feedcheck.storage.ranges import copy_mapped, evict_range, map_and_copy


def read_into(target: memoryview, fd: int, offset: int) -> int:
    """Reads until `target` is full or the file ends, and gives the bytes read."""
    filled = os.preadv(fd, [target], offset)
    # O_DIRECT cannot go on from the middle of a page, and a read stops there only where the file ends.
    while filled < len(target) and not filled % PAGE_BYTES:
        if not (more := os.preadv(fd, [target[filled:]], offset + filled)):
            break
        filled += more
    return filled


def write_all(fd: int, content: memoryview, offset: int) -> None:
    written = os.pwrite(fd, content, offset)
    while written < len(content):
        written += os.pwrite(fd, content[written:], offset + written)


class BlockingEngine(IoEngine):
    """The base of an engine that is written in Python. It needs only its own `read`, and perhaps `write`."""

    def read(self, file: int, offset: int, length: int) -> int:
        """Gives the bytes that it put into its memory."""
        return read_into(self.view_of(length), file, offset)

    def write(self, file: int, offset: int, length: int) -> int:
        write_all(file, self.view_of(length), offset)
        return length

    def offers_for_check(self, length: int, is_wanted: bool) -> bool:
        """Whether the block that was just read is to be checked. If so, it is in the engine's memory."""
        return is_wanted

    def view_of(self, length: int) -> memoryview:
        return memoryview(self.memory)[:length]

    def advance(self) -> tuple[int, Requests]:
        until_s = time.monotonic() + loops.TIME_SLICE_S
        for done, request in enumerate(self.waiting[: len(self.checksums)], start=1):
            self._carry_out(request, self.checksums[done - 1])
            if time.monotonic() >= until_s:
                return done, self.waiting[:done]
        return len(ended := self.waiting[: len(self.checksums)]), ended

    def _carry_out(self, request: np.void, checksums: Words) -> None:
        file, offset, length, writes, page, *_ = request.item()
        if writes:
            fill(self.view_of(length), page)
        began_s = request["due_s"] or time.monotonic()
        if (early_s := began_s - time.monotonic()) > 0:
            time.sleep(early_s)
        try:
            request["result"] = (self.write if writes else self.read)(file, max(0, offset), length)
        except OSError as error:
            error.filename = self.paths[file]
            raise
        if self.evicts:
            evict_range(file, offset, offset + length)
        request["seconds"] = seconds = time.monotonic() - began_s
        request["first_word"] = self.view_of(8).cast("Q")[0]
        if not writes and self.offers_for_check(length, seconds >= request["check_after_s"]):
            request["has_checksums"] = True
            checksums[: length // PAGE_BYTES] = checksums_of(self.view_of(length))


class ThreadEngine(BlockingEngine):
    """pread and pwrite, from the compiled loop if there is one."""

    def advance(self) -> tuple[int, Requests]:
        if not loops.are_built():
            return super().advance()
        ffi, library = loops.compiled()
        requests, memory = ffi.from_buffer("struct request[]", self.waiting), ffi.from_buffer(self.memory)
        count, checksums = min(len(self.waiting), len(self.checksums)), ffi.from_buffer("uint64_t[]", self.checksums)
        done = library.transfer_in_turn(
            requests, count, memory, self.block_bytes, checksums, loops.noise(), self.evicts, loops.TIME_SLICE_S
        )
        return done, self.waiting[:done]


class MappingEngine(BlockingEngine):
    """Reads through a mapping of each block. Its memory is a file in RAM, as `copy_mapped` needs."""

    def new_memory(self, size_bytes: int) -> mmap.mmap:
        self._copy = new_memory_file()
        os.ftruncate(self._copy, size_bytes)
        return mmap.mmap(self._copy, size_bytes)

    def read(self, file: int, offset: int, length: int) -> int:
        return map_and_copy(file, offset, length, self._copy, alone=self.evicts)

    def close(self) -> None:
        super().close()
        os.close(self._copy)


class WholeMappingEngine(MappingEngine):
    """Maps a whole file once, as a model server does. It has one file open at a time."""

    _mapping: mmap.mmap | None = None

    def read(self, file: int, offset: int, length: int) -> int:
        self._mapping = self._mapping or mmap.mmap(file, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
        return copy_mapped(self._mapping, offset, offset + length, self._copy)

    def close_file(self, file: int) -> None:
        self._mapping = None
        super().close_file(file)
