"""The memory that a process's reading threads share. O_DIRECT needs it to start on a page, as a mapping does."""

import itertools

from feedcheck.readers.protocol import CHUNK_BYTES
from feedcheck.storage.pages import HUGE_PAGE_BYTES, huge_pages, small_pages

#: A huge page takes all of its memory even if a small file fills only a part, so only the first buffers get them.
_MOST_HUGE_PAGES = 16

_idle: list[memoryview] = []
_made = itertools.count()


def take_buffer() -> memoryview:
    """Gives the buffer that was last put back, which is still in the CPU's cache, or else a new one."""
    try:
        return _idle.pop()
    except IndexError:
        memory = memoryview(huge_pages(HUGE_PAGE_BYTES) if next(_made) < _MOST_HUGE_PAGES else small_pages(CHUNK_BYTES))
        _idle.extend(memory[at : at + CHUNK_BYTES] for at in range(CHUNK_BYTES, len(memory), CHUNK_BYTES))
        return memory[:CHUNK_BYTES]


def put_back(buffer: memoryview) -> None:
    """Most threads are waiting for room at any moment, and need no buffer then."""
    _idle.append(buffer)
