"""What the native reader's threads and a DataLoader's processes take their samples from, and read them into.

O_DIRECT needs a buffer to start on a page, as a mapping does. Reads in flight never share one, even if nobody looks at
their bytes: storage that verifies checksums in the reader's memory would take the other read's bytes for corruption.
"""

import itertools
import threading
from typing import Protocol

from feedcheck.readers.pillow_decode import Picture
from feedcheck.readers.protocol import CHUNK_BYTES
from feedcheck.storage.pages import HUGE_PAGE_BYTES, huge_pages, small_pages
from feedcheck.storage.ranges import close_idle_copies

#: The sizes of some samples, and their pictures if they are decoded.
Samples = tuple[list[int], list[Picture]]
#: A huge page takes all of its memory even if a small file fills only a part. So of buffers that will not be filled,
#: only the first get them.
_MOST_HUGE_PAGES = 16
_KEPT_BUFFERS = 32

_idle: list[memoryview] = []
_made = itertools.count()


class Source(Protocol):
    threads: int
    #: Set to abandon large files that are being read.
    closing: bool

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        """Reads a little, and gives the samples thus completed. None ends the thread."""

    def close(self) -> None: ...


class SampleCutter:
    """Counts out samples of one size from stored bytes, whatever the pieces in which those arrive."""

    def __init__(self, sample_bytes: float) -> None:
        self._sample_bytes, self._lock = sample_bytes, threading.Lock()
        self._stored = self._read = 0.0

    def sizes(self, stored_bytes: float, read_bytes: int) -> list[int]:
        """A sample's size is what was read for it, which may be more or less than its fraction of the file."""
        with self._lock:
            self._stored, self._read = self._stored + stored_bytes, self._read + read_bytes
            # Rounding must not lose a pass's last sample.
            if not (count := int(self._stored / self._sample_bytes + 1e-6)):
                return []
            each = round(self._read * self._sample_bytes / self._stored)
            self._stored, self._read = self._stored - count * self._sample_bytes, self._read - count * each
            return [each] * count


def take_buffer(will_be_filled: bool = False) -> memoryview:
    """Gives the buffer that was last put back, which is still in the CPU's cache, or else a new one."""
    try:
        return _idle.pop()
    except IndexError:
        huge = will_be_filled or next(_made) < _MOST_HUGE_PAGES
        memory = memoryview(huge_pages(HUGE_PAGE_BYTES) if huge else small_pages(CHUNK_BYTES))
        _idle.extend(memory[at : at + CHUNK_BYTES] for at in range(CHUNK_BYTES, len(memory), CHUNK_BYTES))
        return memory[:CHUNK_BYTES]


class LargeBuffers(threading.local):
    """A buffer for each thread, for the few reads that do not fit into the usual one."""

    _memory = memoryview(b"")

    def at_least(self, size_bytes: int, usual: memoryview) -> memoryview:
        if size_bytes <= len(usual):
            return usual
        if len(self._memory) < size_bytes:
            self._memory = memoryview(small_pages(size_bytes))
        return self._memory


def put_back(buffer: memoryview) -> None:
    """Most threads are waiting for room at any moment, and need no buffer then."""
    _idle.append(buffer)


def free_most_buffers() -> None:
    """The next stage may need far fewer, and its own memory for other things."""
    del _idle[_KEPT_BUFFERS:]
    close_idle_copies()
