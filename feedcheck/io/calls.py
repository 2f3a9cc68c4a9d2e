"""Opens and reads a file with the very calls that a training job's loader makes."""

import os
import random
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Literal

from feedcheck.io import loops
from feedcheck.storage.cache import uncached_stat
from feedcheck.storage.ranges import read_mapped

BLOCK_BYTES = 4096
_CURRENT_FOLDER = -100


def _times(mean: float) -> int:
    """A whole number whose mean is the given one."""
    return int(mean + random.random())


@dataclass(frozen=True)
class Calls:
    """How one kind of file is fetched. The defaults are the fewest and largest calls that will do."""

    access: Literal["read", "mmap", "direct"] = "read"
    #: The sizes that the reads ask for, from the start of a file or a piece. The last one repeats.
    read_bytes: tuple[int, ...] = (1 << 30,)
    #: For each file or piece that is read: the mean numbers of opens, and of lookups by name that open nothing.
    opens: float = 0.0
    lookups: float = 0.0
    #: Whether the server is asked about each name. The job would meet it for the first time, but we have listed it.
    cold_names: bool = False
    #: For each GPU, if the files are opened by other threads than those that read them.
    opening_threads: int | None = None
    #: The size of the job's buffer. It fills the whole of that, however little of it a piece needs.
    buffer_bytes: int = 1
    #: For a shard: the further opens and lookups for each byte, which are made as it is read.
    opens_a_byte: float = 0.0
    lookups_a_byte: float = 0.0
    #: What they stand for: the fewest calls that will do, a loader's own, or readahead's requests for those.
    stand_for: Literal["fewest", "loader", "readahead"] = "fewest"

    @cached_property
    def is_one_open_and_reads(self) -> bool:
        """Whether the compiled loop for whole files can make these calls."""
        more = self.opens > 1 or self.lookups or self.cold_names or self.opening_threads
        return self.access != "mmap" and not more

    def open(self, path: str, direct: bool, needed: bool = True) -> int:
        """Makes the lookups and opens for one file or piece. It gives -1 if no open is due or `needed`."""
        lookups, opens = _times(self.lookups), max(_times(self.opens), needed)
        if self.cold_names and (lookups or opens):
            uncached_stat(_CURRENT_FOLDER, path)
            lookups -= 1
        for _ in range(lookups):
            os.stat(path)
        for _ in range(opens - 1):
            os.close(self.open_once(path, direct))
        return self.open_once(path, direct) if opens else -1

    def look_and_reopen(self, path: str, direct: bool, read_bytes: int) -> None:
        """Makes the further calls that are due for so many bytes of a shard."""
        if self.opens_a_byte or self.lookups_a_byte:
            for _ in range(_times(self.lookups_a_byte * read_bytes)):
                os.stat(path)
            for _ in range(_times(self.opens_a_byte * read_bytes)):
                os.close(self.open_once(path, direct))

    def open_once(self, path: str, direct: bool) -> int:
        fd = os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))
        if self.access == "direct" and not direct:
            # Where O_DIRECT cannot be used, reads must at least do without readahead, as the job's do.
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        return fd

    def read(self, fd: int, offset: int, length: int, buffer: memoryview, from_start: bool = True) -> int:
        """Gives the bytes read, which are fewer if the file ends. The buffer must have room for whole blocks."""
        if self.access == "mmap":
            return read_mapped(fd, offset, buffer[:length])
        sizes = self.read_bytes if from_start else self.read_bytes[-1:]
        # No more than the file holds: NFS would send requests for all of the buffer.
        buffer = buffer[: length + -length % BLOCK_BYTES]
        if sizes[0] < length and loops.are_built():
            return min(length, loops.read_in_calls(fd, offset, length, buffer, sizes))
        got = 0
        for size in chain(sizes, repeat(sizes[-1])):
            if got >= length or not (count := os.preadv(fd, [buffer[got : got + size]], offset + got)):
                break
            got += count
        return min(length, got)
