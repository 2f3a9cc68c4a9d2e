"""The engine for object stores, through fsspec. A read is a ranged GET, and a file is one upload in parts."""

from itertools import count
from typing import Any

from feedcheck.io import buckets, remote
from feedcheck.io.blocking import BlockingEngine


class ObjectEngine(BlockingEngine):
    """An object cannot be changed or continued, so a load must write each from its start to its end."""

    def __init__(self, block_bytes: int, queue_depth: int = 1) -> None:
        super().__init__(block_bytes, queue_depth)
        self._numbers = count()
        self._uploads: dict[int, Any] = {}

    def open(self, path: str, direct: bool, writing: bool = False) -> int:
        file = self.adopt(next(self._numbers), path)
        if writing:
            self._uploads[file] = buckets.new_upload(path, max(buckets.PART_BYTES, self.block_bytes))
        return file

    def size_of(self, file: int) -> int:
        return remote.size_of(self.paths[file])

    def read(self, file: int, offset: int, length: int) -> int:
        content = remote.read(self.paths[file], offset, offset + length)
        self.view_of(len(content))[:] = content
        return len(content)

    def write(self, file: int, offset: int, length: int) -> int:
        with buckets.writing_to(self.paths[file]):
            return int(self._uploads[file].write(self.view_of(length)))

    def evict(self, file: int) -> None:
        """A read passes no page cache."""

    def flush(self, file: int) -> None:
        """An upload passes no page cache."""

    def sync(self, file: int) -> None:
        with buckets.writing_to(self.paths[file]):
            self._uploads.pop(file).close()

    def close_file(self, file: int) -> None:
        del self.paths[file]
