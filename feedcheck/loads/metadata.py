"""Creates, stats, opens, lists and deletes small files; and watches for another host's change to a file.

To get past the client's cache, each stat forces a request to the server, and a listing is evicted before it is read.
The bench checks that these calls do leave the kernel, and on NFS that the mount sent a request for each stat and open.
On a local disk, or under an NFS 4 delegation, the kernel answers by itself.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from typing import ClassVar

from feedcheck.analysis.counters import DONE_OPERATIONS, Counter
from feedcheck.io import loops
from feedcheck.io.blocking import write_all
from feedcheck.loads.files import FILES_A_FOLDER, SMALL_FILE_BYTES, SmallFiles, Stretch, stretches_for
from feedcheck.loads.threads import LoadThread, fault_of
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import context_switches, evict, uncached_stat
from feedcheck.storage.pattern import PAGE_BYTES, fill

_PROBED_CALLS, _FILLED_AT_ONCE = 10, 16
_LOOK_EVERY_S = 0.005


@contextmanager
def _entered(folder: str) -> Iterator[int]:
    """Names are then found from the folder, so that a call looks up one name and not a whole path."""
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def _sync_folder(folder: str) -> None:
    """A local file system keeps new and deleted names in memory until then. A server has already stored them."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    with suppress(OSError):
        os.fsync(fd)
    os.close(fd)


@dataclass(frozen=True)
class Creating:
    """Each thread adds to the series with its number. A new folder counts as one more create."""

    work_counter: ClassVar[Counter] = DONE_OPERATIONS
    files: SmallFiles
    #: For all of a host's threads together.
    most_files: int

    def work(self, thread: LoadThread) -> None:
        start = thread.reached[thread.number] = int(self.files.created[thread.host, thread.number])
        stretch, contents = (
            Stretch(thread.number, start, start + max(1, self.most_files // thread.concurrency.threads)),
            _contents(),
        )
        for path, names in self.files.by_folder(thread.host, stretch):
            thread.path = path
            if not self.files.one_folder and thread.reached[thread.number] % FILES_A_FOLDER == 0:
                os.mkdir(thread.path)
                thread.operations += 1
            self._create(thread, names, contents)
            if thread.stop.is_set():
                break
        _sync_folder(thread.path)

    def _create(self, thread: LoadThread, names: Iterator[str], contents: Iterator[memoryview]) -> None:
        with _entered(thread.path) as folder:
            for name in names:
                fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                try:
                    write_all(fd, next(contents), 0)
                    os.fsync(fd)  # Only some network file systems store a file when it is closed.
                finally:
                    os.close(fd)
                thread.reached[thread.number] += 1
                thread.operations += 1
                thread.written_bytes += SMALL_FILE_BYTES
                thread.synced_bytes += SMALL_FILE_BYTES
                if thread.stop.is_set():
                    return


def _contents() -> Iterator[memoryview]:
    pages = memoryview(bytearray(_FILLED_AT_ONCE * PAGE_BYTES))
    while True:
        fill(pages, secrets.randbits(62))
        yield from (pages[at : at + SMALL_FILE_BYTES] for at in range(0, len(pages), PAGE_BYTES))


def _open_and_close(folder: int, name: str) -> None:
    os.close(os.open(name, os.O_RDONLY, dir_fd=folder))


def _delete(folder: int, name: str) -> None:
    os.unlink(name, dir_fd=folder)


_CALLS: dict[str, Callable[[int, str], None]] = {"stat": uncached_stat, "open": _open_and_close, "delete": _delete}


@dataclass(frozen=True)
class Visiting:
    """Each thread has an equal part of its host's files. It deletes them once, or stats or opens them over and over."""

    work_counter: ClassVar[Counter] = DONE_OPERATIONS
    files: SmallFiles
    operation: str

    def work(self, thread: LoadThread) -> None:
        once = self.operation == "delete"
        stretches = stretches_for(
            thread.number, thread.concurrency.threads, self.files.created[thread.host].tolist(), thread.turn
        )
        for stretch in stretches if once else cycle(stretches):
            for path, names in self.files.by_folder(thread.host, stretch):
                thread.path = path
                with _entered(thread.path) as folder:
                    for visited in self._visit(folder, names):
                        thread.operations += visited
                        if thread.stop.is_set():
                            return
        if stretches:
            _sync_folder(thread.path)

    def _visit(self, folder: int, names: Iterator[str]) -> Iterator[int]:
        """Yields how many more names it has visited, at least after each time slice.

        With many threads, Python's calls take two to four times the CPU time of the compiled loop's.
        """
        if loops.are_built() and self.operation in loops.VISITS:
            yield from loops.visit_names(self.operation, folder, names)
            return
        call = _CALLS[self.operation]
        for name in names:
            call(folder, name)
            yield 1


@dataclass(frozen=True)
class ListingFolders:
    """Each thread lists folders of its own over and over, and counts the names."""

    work_counter: ClassVar[Counter] = DONE_OPERATIONS
    files: SmallFiles

    def work(self, thread: LoadThread) -> None:
        for path in cycle(_folders_of(self.files, thread.host)[thread.number :: thread.concurrency.threads]):
            thread.path = path
            with _listing(thread.path) as names:
                for _ in names:
                    thread.operations += 1
            if thread.stop.is_set():
                return


def _folders_of(files: SmallFiles, host: int) -> list[str]:
    series = (Stretch(number, 0, count) for number, count in enumerate(files.created[host].tolist()))
    return list(dict.fromkeys(folder for stretch in series for folder, _ in files.by_folder(host, stretch)))


@contextmanager
def _listing(folder: str) -> Iterator[Iterator[object]]:
    """An NFS client keeps a listing in the page cache, from which it can be evicted like a file."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        evict(fd)
        with os.scandir(fd) as entries:
            yield entries
    finally:
        os.close(fd)


def _waits(call: Callable[..., object], *arguments: object) -> bool:
    before = context_switches()
    call(*arguments)
    return context_switches() > before


def _listing_waits(folder: str) -> bool:
    """Opening the folder is left out, since a client may ask its server for that and still list from its cache."""
    with _listing(folder) as names:
        return _waits(next, names, None)


def is_answered_locally(worker: Worker, files: SmallFiles, operation: str) -> bool:
    """Repeats one call, and sees whether this thread has to wait. It does whenever a server or a disk is asked."""
    path, names = next(files.by_folder(worker.host, Stretch(0, 0, 1)))
    name, waits = next(names), 0
    with _entered(path) as folder:
        for _ in range(_PROBED_CALLS):
            waits += _listing_waits(path) if operation == "list" else _waits(_CALLS[operation], folder, name)
            worker.tell(Alive())
    return waits < _PROBED_CALLS / 2


def append_page(worker: Worker, paths: Sequence[str]) -> None:
    """Takes each host's path."""
    try:
        with open(paths[worker.host], "ab") as file:
            file.write(os.urandom(PAGE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise fault_of(error, paths[worker.host]) from None


def look_for(worker: Worker, paths: Sequence[str], pages: int, most_s: float) -> tuple[bool, float]:
    """Takes each host's path. It says whether the file came to have so many pages, and how long it looked."""
    began_s = time.monotonic()
    while not (seen := _size_of(paths[worker.host]) >= pages * PAGE_BYTES) and time.monotonic() - began_s < most_s:
        worker.tell(Alive())
        time.sleep(_LOOK_EVERY_S)
    return seen, time.monotonic() - began_s


def _size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
