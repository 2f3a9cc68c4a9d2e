"""Engines that make one call at a time. Only more threads put more of their requests in flight."""

import mmap
import os
import time

from feedcheck.base.memory_files import new_memory_file
from feedcheck.io import loops
from feedcheck.io.engine import IoEngine, Requests
from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.ranges import copy_mapped, evict_range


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

    def read(self, file: int, offset: int, length: int, slot: int) -> int:
        """Gives the bytes that it put into the slot."""
        return read_into(self.view_of(slot, length), file, offset)

    def write(self, file: int, offset: int, length: int, slot: int) -> int:
        write_all(file, self.view_of(slot, length), offset)
        return length

    def keeps(self, slot: int, length: int, is_wanted: bool) -> bool:
        """Whether the block that was just read is in the slot, and stays there."""
        return is_wanted

    def view_of(self, slot: int, length: int) -> memoryview:
        return memoryview(self.memory)[slot * self.block_bytes :][:length]

    def advance(self) -> tuple[int, Requests]:
        began_s, kept, done = time.monotonic(), 0, 0
        until_s = began_s + loops.TIME_SLICE_S
        while done < len(self.waiting) and kept < self.slots and (not done or began_s < until_s):
            file, offset, length, writes, slot, tag, _, _, keep_after_s, due_s, _ = self.waiting[done].item()
            slot = slot if writes else kept
            try:
                result = (self.write if writes else self.read)(file, offset, length, slot)
            except OSError as error:
                error.filename = self.paths[file]
                raise
            if self.evicts:
                evict_range(file, offset, offset + length)
            seconds, first_word = time.monotonic() - (due_s or began_s), self.view_of(slot, 8).cast("Q")[0]
            if not writes and self.keeps(slot, length, seconds >= keep_after_s):
                kept += 1
            else:
                slot = -1
            self.waiting[done] = (
                file,
                offset,
                length,
                writes,
                slot,
                tag,
                result,
                first_word,
                keep_after_s,
                due_s,
                seconds,
            )
            began_s, done = time.monotonic(), done + 1
        return done, self.waiting[:done]


class ThreadEngine(BlockingEngine):
    """pread and pwrite, from the compiled loop if there is one."""

    def advance(self) -> tuple[int, Requests]:
        if not loops.are_built():
            return super().advance()
        ffi, library = loops.compiled()
        requests, memory = ffi.from_buffer("struct request[]", self.waiting), ffi.from_buffer(self.memory)
        done = library.transfer_in_turn(
            requests, len(self.waiting), memory, self.block_bytes, self.slots, self.evicts, loops.TIME_SLICE_S
        )
        return done, self.waiting[:done]


class MappingEngine(BlockingEngine):
    """Reads through a mapping of each block.

    Its memory is a file in RAM, into which the kernel copies the mapping. A page fault in Python would hold the GIL,
    and an I/O error would kill the process.
    """

    def new_memory(self, size_bytes: int) -> mmap.mmap:
        self._copy = new_memory_file()
        os.ftruncate(self._copy, size_bytes)
        return mmap.mmap(self._copy, size_bytes)

    def read(self, file: int, offset: int, length: int, slot: int) -> int:
        lead, copied = offset % mmap.ALLOCATIONGRANULARITY, 0
        try:
            mapping = mmap.mmap(file, lead + length, mmap.MAP_SHARED, mmap.PROT_READ, offset=offset - lead)
        except ValueError:  # The file ends before the block does.
            return 0
        with mapping, memoryview(mapping) as mapped:
            if self.evicts:
                # A page fault would also fetch the blocks around it, and leave them cached for later reads.
                mapping.madvise(mmap.MADV_RANDOM)
                mapping.madvise(mmap.MADV_WILLNEED)
            while copied < length:
                with mapped[lead + copied :] as rest:
                    copied += copy_mapped(rest, self._copy, slot * self.block_bytes + copied)
        return copied

    def close(self) -> None:
        super().close()
        os.close(self._copy)
