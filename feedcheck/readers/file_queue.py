"""Opens a pipeline's files for the native reader, and reads them."""

import os
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise

from feedcheck.base.progress import Progress
from feedcheck.datasets import store
from feedcheck.datasets.formats import format_named, is_read_like_pillow
from feedcheck.datasets.model import Damage
from feedcheck.io import remote
from feedcheck.readers.protocol import Partition

BLOCK_BYTES = 4096
#: Pillow takes a picture in reads of this size, after a first one that fills Python's buffer.
_PILLOW_READ_BYTES = 65536
_READING = Progress("Reading")


class OpenFile:
    """An open file. That of a URL has no descriptor."""

    __slots__ = ("at", "fd", "path", "size")

    def __init__(self, at: int, path: str, fd: int, size: int) -> None:
        self.at, self.path, self.fd, self.size = at, path, fd, size


class FileQueue:
    """Gives each file to one thread at a time, so that two reads never share one fetch."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._files, self._count = partition, partition.dataset.files, len(partition.dataset.files)
        self._remote = partition.dataset.is_remote
        self._like_pillow = is_read_like_pillow(partition.dataset) and not partition.cache.direct
        self._has_spare_room = bool(format_named(partition.dataset.format).used_bytes)
        self.flags = os.O_RDONLY | (os.O_DIRECT if partition.cache.direct else 0)
        self._lock, self._turns = threading.Lock(), 0
        self._in_use: set[int] = set()
        self._dropped: set[int] = set()

    def open_next(self) -> OpenFile | None:
        """None when the pass is over, or when other threads have all that is left."""
        while (at := self._next()) is not None:
            path, fd, sizes = self._files[at], -1, self._partition.dataset.shard_sizes
            if self._remote:
                return OpenFile(at, path, fd, sizes[at] if sizes else -1)
            try:
                fd = os.open(path, self.flags)
                if not self._partition.cache.direct:
                    self._partition.cache.prepare(fd)
                size = os.fstat(fd).st_size
                return OpenFile(at, path, fd, min(size, sizes[at]) if sizes and self._has_spare_room else size)
            except OSError as error:
                if not isinstance(damage := store.damage_of(error, path), Damage):
                    raise
                self.drop(OpenFile(at, path, fd, 0), damage)
        return None

    def _next(self) -> int | None:
        with self._lock:
            while len(self._in_use) < self._count and not (self._partition.once and self._turns >= self._count):
                at, self._turns = self._turns % self._count, self._turns + 1
                if at not in self._in_use:
                    self._in_use.add(at)
                    return at
        return None

    def reserve(self, most: int) -> range:
        """Takes the next few files at once, unopened, by their places in the list. `release` gives them back."""
        with self._lock:
            first = self._turns % self._count
            places = range(first, min(first + most, self._count))
            if not (self._partition.once and self._turns >= self._count) and self._in_use.isdisjoint(places):
                self._turns += len(places)
                self._in_use.update(places)
                return places
        return range(0) if (at := self._next()) is None else range(at, at + 1)

    def release(self, places: Sequence[int], damaged: Sequence[tuple[int, Damage]]) -> None:
        self._in_use.difference_update(set(places).difference(at for at, _ in damaged) if damaged else places)
        for at, damage in damaged:
            self.drop(OpenFile(at, damage.path, -1, 0), damage)

    def give_back(self, open_file: OpenFile) -> None:
        if open_file.fd >= 0:
            os.close(open_file.fd)
        self._in_use.discard(open_file.at)

    def drop(self, open_file: OpenFile, damage: Damage) -> None:
        """Notes the damage, and never gives out the file again."""
        if open_file.fd >= 0:
            os.close(open_file.fd)
        self._dropped.add(open_file.at)
        if len(self._dropped) == self._count:
            raise damage
        self._partition.damage.add(damage)

    def read(self, open_file: OpenFile, offset: int, buffer: memoryview) -> memoryview:
        return self._partition.upload_if_asked(self._read(open_file, offset, buffer))

    def _read(self, open_file: OpenFile, offset: int, buffer: memoryview) -> memoryview:
        wanted, got = min(len(buffer), open_file.size - offset), 0
        try:
            if self._remote:
                self._partition.tell(_READING)
                if len(content := remote.read(open_file.path, offset, offset + wanted)) == wanted:
                    return memoryview(content)
            else:
                # No more than the file holds: NFS would send requests for all of the buffer.
                end = wanted + -wanted % BLOCK_BYTES
                while got < wanted and (count := os.preadv(open_file.fd, [buffer[got:end]], offset + got)):
                    got += count
        except OSError as error:
            raise store.damage_of(error, open_file.path) from None
        if got < wanted:
            raise Damage(open_file.path, "shrank while it was read")
        return buffer[:wanted]

    def read_companion(self, path: str, buffer: memoryview) -> int:
        """Gives its size. A sample may lack it, as a photo with nothing in it lacks a label file."""
        if self._remote:
            return len(self._partition.upload_if_asked(memoryview(store.contents(path)))) if store.exists(path) else 0
        try:
            fd = os.open(path, self.flags)
        except FileNotFoundError:
            return 0
        except OSError as error:
            raise store.damage_of(error, path) from None
        try:
            if not self._partition.cache.direct:
                self._partition.cache.prepare(fd)
            return sum(map(len, self.chunks(OpenFile(-1, path, fd, os.fstat(fd).st_size), buffer)))
        finally:
            os.close(fd)

    def chunks(self, open_file: OpenFile, buffer: memoryview) -> Iterator[memoryview]:
        if self._remote:
            self._partition.tell(_READING)
            yield self._partition.upload_if_asked(memoryview(store.contents(open_file.path)))
        if self._like_pillow:
            # The kernel's readahead grows only step by step, so each of these may cost a round trip.
            first = min(len(buffer), os.fstat(open_file.fd).st_blksize)
            starts = [0, *range(first, open_file.size, max(first, _PILLOW_READ_BYTES))] if open_file.size else []
            for start, end in pairwise([*starts, open_file.size]):
                yield self.read(open_file, start, buffer[: end - start])
            return
        for offset in range(0, open_file.size, len(buffer)):
            yield self.read(open_file, offset, buffer)
