"""Opens a pipeline's files for the native reader, and reads them."""

import os
import random
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from feedcheck.base.progress import Progress
from feedcheck.datasets import store
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage
from feedcheck.io import remote
from feedcheck.io.calls import BLOCK_BYTES
from feedcheck.readers.loader import own_work
from feedcheck.readers.protocol import Partition
from feedcheck.storage.cache import page_is_cold
from feedcheck.storage.ranges import evict_range

_READING = Progress("Reading")


class OpenFile:
    """An open file, which is to be read from `start` up to `size`. That of a URL has no descriptor."""

    __slots__ = ("at", "fd", "path", "size", "start")

    def __init__(self, at: int, path: str, fd: int, size: int, start: int = 0) -> None:
        self.at, self.path, self.fd, self.size, self.start = at, path, fd, size, start


class FileQueue:
    """Gives each file to one thread at a time, so that two reads never share one fetch.

    With several `stretches`, it cuts each shard into so many, and gives them out as if they were files.
    """

    def __init__(self, partition: Partition, stretches: int = 1) -> None:
        dataset = partition.dataset
        self._partition, self._files, self._count = partition, dataset.files, len(dataset.files) * stretches
        self._remote, self._calls, self._stretches = dataset.is_remote, partition.calls, stretches
        self._has_spare_room = bool(format_named(dataset.format).used_bytes)
        self.flags = os.O_RDONLY | (os.O_DIRECT if partition.cache.direct else 0)
        self._lock, self._turns = threading.Lock(), 0
        self._in_use: set[int] = set()
        self._dropped: set[int] = set()

    def open_next(self) -> OpenFile | None:
        """None when the pass is over, or when other threads have all that is left."""
        while (at := self._next()) is not None:
            stretch, file = divmod(at, len(self._files))
            path, fd, sizes = self._files[file], -1, self._partition.dataset.shard_sizes
            if self._remote:
                return OpenFile(at, path, fd, sizes[file] if sizes else -1)
            try:
                fd = self._calls.open(path, self._partition.cache.direct)
                size = os.fstat(fd).st_size
                size = min(size, sizes[file]) if sizes and self._has_spare_room else size
                return self._prepared(OpenFile(at, path, fd, size), stretch)
            except OSError as error:
                if not isinstance(damage := store.damage_of(error, path), Damage):
                    raise
                self.drop(OpenFile(at, path, fd, 0), damage)
        return None

    def _prepared(self, file: OpenFile, stretch: int) -> OpenFile:
        cache, dataset = self._partition.cache, self._partition.dataset
        part, parts = dataset.part if dataset.sharded else (0, 1)
        if (count := parts * self._stretches) == 1:
            self._prepare(file.fd)
            return file
        number, blocks = part * self._stretches + stretch, -(-file.size // BLOCK_BYTES)
        start, end = (min(file.size, blocks * each // count * BLOCK_BYTES) for each in (number, number + 1))
        if cache.evicting and start < end:
            with own_work():
                evict_range(file.fd, start, end)
                if cache.probing:
                    cache.note_probe(page_is_cold(file.fd, random.randrange(start, end)))
                    evict_range(file.fd, start, end)
        return OpenFile(file.at, file.path, file.fd, end, start)

    def _prepare(self, fd: int) -> None:
        if not self._partition.cache.direct:
            with own_work():
                self._partition.cache.prepare(fd)

    def close(self) -> None:
        """Comes once no thread reads any more."""

    def _has_next(self) -> bool:
        return len(self._in_use) < self._count and not (self._partition.once and self._turns >= self._count)

    def _next(self) -> int | None:
        with self._lock:
            while self._has_next():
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
                got = self._calls.read(open_file.fd, offset, wanted, buffer, from_start=offset == open_file.start)
                self._calls.look_and_reopen(open_file.path, self._partition.cache.direct, got)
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
            fd = self._calls.open(path, self._partition.cache.direct)
        except FileNotFoundError:
            return 0
        except OSError as error:
            raise store.damage_of(error, path) from None
        try:
            self._prepare(fd)
            return sum(map(len, self.chunks(OpenFile(-1, path, fd, os.fstat(fd).st_size), buffer)))
        finally:
            os.close(fd)

    def chunks(self, open_file: OpenFile, buffer: memoryview) -> Iterator[memoryview]:
        if self._remote:
            self._partition.tell(_READING)
            yield self._partition.upload_if_asked(memoryview(store.contents(open_file.path)))
        for offset in range(0, open_file.size, len(buffer)):
            yield self.read(open_file, offset, buffer)


class OpenedAhead(FileQueue):
    """For a loader such as DALI, in which a few threads open the files, and others read them."""

    def __init__(self, partition: Partition, stretches: int = 1) -> None:
        super().__init__(partition, stretches)
        self._ready: deque[OpenFile] = deque()
        self._opening, self._closed = 0, False
        self._error: BaseException | None = None
        lock = threading.Lock()
        self._for_openers, self._for_readers = threading.Condition(lock), threading.Condition(lock)
        count = min(partition.threads, partition.calls.opening_threads or 1)
        self._openers = [threading.Thread(target=self._open_files, daemon=True) for _ in range(count)]
        for thread in self._openers:
            thread.start()

    def _open_files(self) -> None:
        while True:
            with self._for_openers:
                self._for_openers.wait_for(lambda: self._closed or self._may_open())
                if self._closed:
                    return
                self._opening += 1
            open_file = None
            try:
                open_file = super().open_next()
            except BaseException as error:
                self._error = self._error or error
            with self._for_readers:
                self._opening -= 1
                if open_file:
                    self._ready.append(open_file)
                    self._for_readers.notify()
                if self._none_is_coming():
                    self._for_readers.notify_all()

    def _may_open(self) -> bool:
        has_room = len(self._ready) + self._opening < 2 * self._partition.threads
        return has_room and self._has_next() and not self._error

    def _none_is_coming(self) -> bool:
        return bool(self._error) or not (self._opening or self._has_next())

    def open_next(self) -> OpenFile | None:
        with self._for_readers:
            self._for_readers.wait_for(lambda: self._ready or self._none_is_coming())
            if self._error:
                raise self._error
            self._for_openers.notify()
            return self._ready.popleft() if self._ready else None

    def give_back(self, open_file: OpenFile) -> None:
        super().give_back(open_file)
        with self._for_openers:
            self._for_openers.notify()

    def close(self) -> None:
        with self._for_openers:
            self._closed = True
            self._for_openers.notify_all()
        for thread in self._openers:
            thread.join()
        while self._ready:
            self.give_back(self._ready.pop())


def file_queue_for(partition: Partition, stretches: int = 1) -> FileQueue:
    return (OpenedAhead if partition.calls.opening_threads else FileQueue)(partition, stretches)
