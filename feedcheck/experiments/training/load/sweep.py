"""In a worker: reads pieces from all over the dataset, and times each."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import NamedTuple

from feedcheck.base.paths import is_url
from feedcheck.datasets.model import Damage, Dataset
from feedcheck.datasets.portions import on_mirror
from feedcheck.datasets.store import damage_of
from feedcheck.experiments.training.load.job import TrainingState
from feedcheck.io.blocking import BlockingEngine
from feedcheck.io.buckets import ObjectEngine
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.pattern import PAGE_BYTES


@dataclass(frozen=True)
class Sweep:
    """Which pieces to read. The workers of all hosts share them out, and each takes its own in order."""

    #: For each piece: its file's position in the dataset, and how far into the file it lies, from 0 to 1.
    spots: Sequence[tuple[int, float]]
    piece_bytes: int
    #: The processes and the threads on each host.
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
        # A list may name both files and URLs, but few do, so each kind's engine is made when it is first needed.
        engine_for = cache(lambda is_remote: (ObjectEngine if is_remote else BlockingEngine)(sweep.piece_bytes))
        while time.monotonic() - began_s < sweep.most_s and (spot := next(spots, None)):
            engine = engine_for(is_url(dataset.files[spot[0]]))
            start_s = time.monotonic() - began_s
            with suppress(Damage):
                file_bytes, got = _read(copies[next(turns) % len(copies)], spot, engine, sweep)
                pieces.append(Piece(spot, file_bytes, got, start_s, time.monotonic() - began_s - start_s))
            worker.tell(Alive())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_until_done, range(threads)))
    return [piece for piece in pieces if piece.bytes]


def _read(dataset: Dataset, spot: tuple[int, float], engine: BlockingEngine, sweep: Sweep) -> tuple[int, int]:
    """Gives the file's size, and the bytes that were read."""
    at, how_far = spot
    try:
        file = engine.open(dataset.files[at], sweep.direct)
        size = _used_bytes(dataset, at, engine, file)
        offset, length = sweep.span_of(how_far, size)
        if not sweep.direct:
            engine.evict(file)
        return size, length and engine.read(file, offset, length + -length % PAGE_BYTES)
    except OSError as error:
        raise damage_of(error, dataset.files[at]) from None
    finally:
        engine.finish()


def _used_bytes(dataset: Dataset, at: int, engine: BlockingEngine, file: int) -> int:
    """A database's file may end in space that holds nothing yet, and any file may have shrunk since it was listed."""
    if not dataset.shard_sizes:
        return engine.size_of(file)
    if is_url(dataset.files[at]):
        return dataset.shard_sizes[at]  # To ask would take a request, which would count in the piece's time.
    return min(dataset.shard_sizes[at], engine.size_of(file))
