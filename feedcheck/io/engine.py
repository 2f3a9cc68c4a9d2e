"""The interface of an I/O engine. A load submits requests in batches, and reaps them as they end.

An engine belongs to one thread, and has memory for one block for each request in flight. No data passes between it and
the load. It fills a write with the test pattern just before it starts it. Of a read it gives each page's checksum,
which it takes while the processor's cache still holds the data, and which the load judges.
"""

import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedcheck.storage.cache import evict
from feedcheck.storage.pages import pages_for
from feedcheck.storage.pattern import PAGE_BYTES

#: `struct request` in loops.h has the same fields.
REQUEST = np.dtype(
    [
        ("file", np.int64),
        ("offset", np.int64),
        ("length", np.int64),
        ("writes", np.int64),
        # The number of the pattern's page with which the block begins.
        ("page", np.int64),
        # The bytes that were moved, which are fewer only where a file ends; or minus the errno.
        ("result", np.int64),
        # Of what was read.
        ("first_word", np.uint64),
        # A read gets checksums if it took at least this long.
        ("check_after_s", np.float64),
        ("has_checksums", np.int64),
        # By the monotonic clock. If it is not 0, a blocking engine starts it no sooner, and `seconds` counts from then.
        ("due_s", np.float64),
        ("seconds", np.float64),
    ]
)
Requests = NDArray[np.void]
#: An `offset` for the start of a file that was just opened. The compiled loop then calls read or write, with no offset.
AT_POSITION = -1

#: One `reap` gives about so many pages at most.
_REAPED_PAGES = 16384


def new_requests(count: int, **fields: Any) -> Requests:
    """Each field is one value for all of them, or an array. The others are 0."""
    requests = np.zeros(count, REQUEST)
    for name, values in fields.items():
        requests[name] = values
    return requests


class EngineUnavailable(Exception):
    """Its text says why this host cannot run the engine."""


class DirectRefused(Exception):
    """cuFile would not open, take a file, or read it."""


class IoEngine:
    #: Whether it sees the first word of every block that it reads. An engine that reads into a GPU does not.
    sees_first_words = True

    def __init__(self, block_bytes: int, queue_depth: int = 1) -> None:
        self.block_bytes, self.queue_depth = block_bytes, queue_depth
        self.memory = self.new_memory(queue_depth * block_bytes)
        pages = block_bytes // PAGE_BYTES
        #: A row for each request that the last `reap` gave, and a column for each of its pages.
        self.checksums = np.empty((queue_depth + max(1, _REAPED_PAGES // pages), pages), np.uint64)
        #: Whether each block is read without readahead, and is then evicted from the page cache.
        self.evicts = False
        #: The open files' paths, by the numbers that requests give as `file`.
        self.paths: dict[int, str] = {}
        #: The requests that have been submitted and not yet started, and the number of those not yet reaped.
        self.waiting: Requests = new_requests(0)
        self.unreaped = 0

    def new_memory(self, size_bytes: int) -> mmap.mmap:
        return pages_for(size_bytes)

    def open(self, path: str, direct: bool, writing: bool = False) -> int:
        """Gives the file's number. With `direct`, its requests bypass the page cache."""
        flags = (os.O_RDWR | os.O_CREAT if writing else os.O_RDONLY) | (os.O_DIRECT if direct else 0)
        return self.adopt(os.open(path, flags, 0o644), path)

    def adopt(self, fd: int, name: str) -> int:
        """Takes over a file that is open already. `name` is for messages."""
        self.paths[fd] = name
        return fd

    def size_of(self, file: int) -> int:
        return os.fstat(file).st_size

    def evict(self, file: int) -> None:
        """Drops a file from this host's page cache, and keeps its later reads from fetching more than they ask for."""
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
        evict(file)

    def flush(self, file: int) -> None:
        """Writes out what this host's page cache holds of a file, to which more will be written."""
        os.fdatasync(file)

    def sync(self, file: int) -> None:
        """Returns once the storage has confirmed the file's writes that have been reaped."""
        os.fsync(file)

    def close_file(self, file: int) -> None:
        del self.paths[file]
        os.close(file)

    def submit(self, requests: Requests) -> None:
        self.waiting = np.concatenate([self.waiting, requests]) if len(self.waiting) else requests
        self.unreaped += len(requests)

    def reap(self) -> Requests:
        """Starts waiting requests, and gives some that have ended. It waits for one, unless none is unreaped."""
        started, ended = self.advance()
        self.waiting, self.unreaped = self.waiting[started:], self.unreaped - len(ended)
        return ended

    def advance(self) -> tuple[int, Requests]:
        """Does the work of `reap`. It also gives how many of the waiting requests it started."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Drops the requests that have not been started."""
        self.waiting, self.unreaped = self.waiting[:0], self.unreaped - len(self.waiting)

    def finish(self) -> None:
        """Closes all files, once all that was read has arrived. The engine can then be used again."""
        for file in list(self.paths):
            self.close_file(file)

    def close(self) -> None:
        """Frees all that it holds."""
        self.finish()
