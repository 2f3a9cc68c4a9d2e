"""Reads small pieces of a file through the page cache, as a loader does, and sees what that fetches."""

import errno
import mmap
import os
from contextlib import suppress

from feedcheck.base.memory_files import new_memory_file
from feedcheck.storage.cache import page_is_cold

_PAGE = mmap.PAGESIZE
#: Files in RAM that no thread is copying into. A forked process must not share its parent's.
_idle_copies: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_copies.clear)


def evict_range(fd: int, start: int, end: int) -> None:
    start = max(0, start)
    os.posix_fadvise(fd, start - start % _PAGE, end - start + 2 * _PAGE, os.POSIX_FADV_DONTNEED)


def read_range(fd: int, offset: int, length: int) -> bytes:
    content = os.pread(fd, length, offset)
    while len(content) < length and (more := os.pread(fd, length - len(content), offset + len(content))):
        content += more
    return content


def copy_mapped(mapping: mmap.mmap, start: int, end: int, copy: int) -> int:
    """Has the kernel copy these bytes to the start of `copy`, a file in RAM, and gives how many there were.

    A page fault in Python would hold the GIL, so that all threads waited for each, and an I/O error would kill the
    process. The kernel reports a page that cannot be read as a bad address.
    """
    copied, length = 0, min(end, len(mapping)) - start
    try:
        while copied < length:
            with memoryview(mapping)[start + copied : end] as rest:
                copied += os.pwrite(copy, rest, copied)
    except OSError as error:
        raise OSError(errno.EIO, os.strerror(errno.EIO)) if error.errno == errno.EFAULT else error from None
    return copied


def map_and_copy(fd: int, offset: int, length: int, copy: int, alone: bool = False) -> int:
    """Maps a piece for `copy_mapped`, or gives 0 if the file is too short. `alone` turns readahead off."""
    lead = offset % mmap.ALLOCATIONGRANULARITY
    try:
        mapping = mmap.mmap(fd, lead + length, mmap.MAP_SHARED, mmap.PROT_READ, offset=offset - lead)
    except ValueError:
        return 0
    with mapping:
        if alone:
            mapping.madvise(mmap.MADV_RANDOM)
            mapping.madvise(mmap.MADV_WILLNEED)
        return copy_mapped(mapping, lead, lead + length, copy)


def read_mapped(fd: int, offset: int, target: memoryview) -> int:
    """Fills `target` through a mapping, and gives its length, or 0 if the file ends too soon.

    Reading the copy back puts the bytes into the process's count of what it has read, which leaves mapped pages out.
    """
    try:
        copy = _idle_copies.pop()
    except IndexError:
        copy = new_memory_file()
    try:
        copied = map_and_copy(fd, offset, len(target), copy)
        return os.preadv(copy, [target[:copied]], 0)
    finally:
        _idle_copies.append(copy)


def close_idle_copies() -> None:
    with suppress(IndexError):
        while True:
            os.close(_idle_copies.pop())


def cached_around(fd: int, start: int, end: int, reach_bytes: int) -> tuple[int, int]:
    """The stretch of cached pages that holds these bytes, up to `reach_bytes` on either side.

    It is found by bisection, since each probe of a page that is not cached is a read from the storage.
    """

    def edge(cached: int, beyond: int) -> int:
        while abs(beyond - cached) > 1:
            middle = (cached + beyond) // 2
            cached, beyond = (cached, middle) if page_is_cold(fd, middle * _PAGE) is not False else (middle, beyond)
        return cached

    first, last, reach = start // _PAGE, (end - 1) // _PAGE, reach_bytes // _PAGE
    return edge(first, max(-1, first - reach - 1)) * _PAGE, (edge(last, last + reach + 1) + 1) * _PAGE
