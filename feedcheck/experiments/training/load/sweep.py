"""In a worker: reads pieces from all over the dataset, and times each."""

import mmap
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from feedcheck.base.paths import is_url
from feedcheck.datasets.model import Damage, Dataset
from feedcheck.datasets.store import damage_of
from feedcheck.experiments.training.load.partitions import on_mirror
from feedcheck.experiments.training.load.state import TrainingState
from feedcheck.io import remote
from feedcheck.io.blocking import read_into
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import evict

_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class Sweep:
    """Which pieces to read. The workers of all hosts share them out, and each takes its own in order."""

    #: For each piece: its file's position in the dataset, and how far into the file it lies, from 0 to 1.
    spots: Sequence[tuple[int, float]]
    piece_bytes: int
    #: Both for each host.
    workers: int
    threads: int
    direct: bool
    #: The pieces take turns on these mounts of one volume, if there are several.
    mirrors: Sequence[str]
    #: No piece is begun after this long, and all that were begun are finished.
    most_s: float

    def span_of(self, how_far: float, file_bytes: int) -> tuple[int, int]:
        """The offset and the length of a piece."""
        offset = int(how_far * max(1, file_bytes // self.piece_bytes)) * self.piece_bytes
        return offset, min(self.piece_bytes, file_bytes - offset)


class Piece(NamedTuple):
    spot: tuple[int, float]
    file_bytes: int
    bytes: int
    #: When it was asked for, counted from the start of the sweep, and how long it took.
    start_s: float
    took_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.took_s


def read_pieces(worker: Worker, sweep: Sweep) -> list[Piece]:
    """Damaged files are left out. The stages name them."""
    dataset = worker.state(TrainingState).dataset
    assert dataset
    own = slice(worker.host * sweep.workers + worker.number, None, worker.hosts * sweep.workers)
    spots, turns = iter(sweep.spots[own]), count(own.start)
    copies = [on_mirror(dataset, sweep.mirrors, number) for number in range(len(sweep.mirrors) or 1)]
    threads = max(1, sweep.threads // sweep.workers)
    pieces: list[Piece] = []
    began_s = time.monotonic()

    def read_until_done(number: int) -> None:
        with mmap.mmap(-1, sweep.piece_bytes, flags=mmap.MAP_PRIVATE) as buffer:
            while (start_s := time.monotonic() - began_s) < sweep.most_s and (spot := next(spots, None)):
                with suppress(Damage):
                    file_bytes, got = _read(copies[next(turns) % len(copies)], spot, buffer, sweep)
                    pieces.append(Piece(spot, file_bytes, got, start_s, time.monotonic() - began_s - start_s))
                worker.tell(Alive())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_until_done, range(threads)))
    return [piece for piece in pieces if piece.bytes]


def _read(dataset: Dataset, spot: tuple[int, float], buffer: mmap.mmap, sweep: Sweep) -> tuple[int, int]:
    """Gives the file's size, and the bytes that were read."""
    at, how_far = spot
    path, direct = dataset.files[at], sweep.direct
    try:
        if is_url(path):
            size = dataset.shard_sizes[at] if dataset.shard_sizes else remote.size_of(path)
            offset, length = sweep.span_of(how_far, size)
            return size, len(remote.read(path, offset, offset + length))
        with open(os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0)), "rb", buffering=0) as file:
            offset, length = sweep.span_of(how_far, size := _used_bytes(dataset, at, fd := file.fileno()))
            if not direct:
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
                evict(fd)
            with memoryview(buffer)[: length + -length % _BLOCK_BYTES] as target:
                return size, read_into(target, fd, offset)
    except OSError as error:
        raise damage_of(error, path) from None


def _used_bytes(dataset: Dataset, at: int, fd: int) -> int:
    """A database's file may end in space that holds nothing yet."""
    size = os.fstat(fd).st_size
    return min(size, dataset.shard_sizes[at]) if dataset.shard_sizes else size
