"""Keeps reads cold without root, and checks that they are."""

import ctypes
import mmap
import os
import random
import threading
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import psutil

from feedcheck.base.memory_files import new_memory_file

#: `direct` and `evict` are cold. `keep` leaves the cache alone, as a later epoch does.
CacheMode = Literal["direct", "evict", "keep"]

_PAGE = mmap.PAGESIZE
_PROBE_EVERY_BYTES = 4 << 20
_AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_BYTES = 0x2000, 0x7FF, 256


def evict(fd: int) -> None:
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def settle(fd: int) -> None:
    """Flushes the file, since pages that were just written cannot be evicted until they are on the storage."""
    with suppress(OSError):
        os.fdatasync(fd)


def major_faults() -> int:
    """How often this thread has had to wait for a page to be fetched."""
    import resource  # Not on Windows, where the rest of the package must still import.

    return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt


def context_switches() -> int:
    """How often this thread has left its core, as it does whenever it waits for a server or a disk."""
    import resource  # Not on Windows, where the rest of the package must still import.

    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_nvcsw + usage.ru_nivcsw


def uncached_stat(folder_fd: int, name: str) -> None:
    """Makes a network file system ask its server for a file's attributes. Python has no call for that."""
    statx, ignored_result = _statx()
    if statx(folder_fd, os.fsencode(name), _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, ignored_result):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def _statx() -> tuple[Any, Any]:
    return ctypes.CDLL(None, use_errno=True).statx, ctypes.create_string_buffer(_STATX_BYTES)


def page_is_cold(fd: int, offset: int) -> bool | None:
    """Touches a page, which loads it, and sees whether that was a major fault. None if it cannot be mapped.

    mincore lies to a user who does not own the file, and cachestat refuses them.
    """
    try:
        mapping = mmap.mmap(fd, 1, mmap.MAP_PRIVATE, mmap.PROT_READ, offset=offset - offset % _PAGE)
    except (OSError, ValueError):
        return None
    with mapping, open(new_memory_file(), "wb", buffering=0) as sink:
        mapping.madvise(mmap.MADV_RANDOM)
        before = major_faults()
        try:
            # The kernel does the touching: that frees the GIL, and makes an I/O error no SIGBUS.
            sink.write(mapping)
        except OSError:
            return None
        return major_faults() > before


def _own_page_is_cold(fd: int) -> bool:
    """Touches the first page of a file that cannot shrink. strace would load it early, were it passed to the kernel."""
    try:
        mapping = mmap.mmap(fd, 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
    except OSError:
        return False
    with mapping:
        before = major_faults()
        mapping.read_byte()
        return major_faults() > before


def direct_reads_work(path: str, aligned: bool = True, own_file: bool = False) -> bool:
    """Whether O_DIRECT bypasses the page cache. Some file systems refuse it, and some accept it and still cache."""
    with open(path, "rb", buffering=0) as file, mmap.mmap(-1, _PAGE) as buffer:
        settle(file.fileno())
        evict(file.fileno())
        try:
            with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as direct:
                direct.readinto(buffer if aligned else bytearray(1001))
        except OSError:
            return False
        left_uncached = _own_page_is_cold(file.fileno()) if own_file else page_is_cold(file.fileno(), 0)
        evict(file.fileno())
        return bool(left_uncached)


class CacheControl:
    """One worker's `readers.protocol.Cache` for one stage."""

    def __init__(self, mode: CacheMode, probing: bool) -> None:
        self.direct = mode == "direct"
        self.evicting, self.probing = mode == "evict", probing
        #: Direct reads were shown to bypass the cache before the run began, which stands as one probe.
        self.probes = self.cold_probes = int(self.direct)
        self.obstacle: str | None = None
        self.disproof: str | None = None
        self.vouched_bytes: float | None = None
        self._unprobed_bytes = _PROBE_EVERY_BYTES
        self._lock = threading.Lock()

    def prepare(self, file: str | int) -> None:
        if not (self.evicting or self.probing):
            return
        if isinstance(file, str):
            with open(file, "rb", buffering=0) as opened:
                return self.prepare(opened.fileno())
        if self.evicting:
            evict(file)
        if self.probing and (size := os.fstat(file).st_size) and self._probe_is_due(size):
            self._probe(file, size)

    def note_probe(self, cold: bool | None) -> None:
        if cold is not None:
            with self._lock:
                self.probes += 1
                self.cold_probes += cold

    def give_up(self, why: str) -> None:
        if self.evicting:
            self.obstacle = why

    def disprove(self, why: str) -> None:
        self.disproof = why

    def vouch_for(self, count: float) -> None:
        self.vouched_bytes = (self.vouched_bytes or 0) + count

    def _probe_is_due(self, size: int) -> bool:
        with self._lock:
            self._unprobed_bytes += size
            due = self._unprobed_bytes >= _PROBE_EVERY_BYTES
            if due:
                self._unprobed_bytes = 0
            return due

    def _probe(self, fd: int, size: int) -> None:
        cold = page_is_cold(fd, random.randrange(size))
        if self.evicting:
            evict(fd)
        self.note_probe(cold)


def buffered_reads_are_counted(path: str) -> bool:
    """Whether a cold, buffered read of this file shows among the bytes that this process has fetched."""
    process = psutil.Process()
    with open(path, "rb", buffering=0) as file:
        evict(file.fileno())
        before = process.io_counters().read_bytes
        file.read(1)
        return bool(process.io_counters().read_bytes > before)
