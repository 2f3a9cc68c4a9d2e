"""The sweep, which looks for an array's cache and for slow files. It comes first, while the data is still unread.

Stages read files from their starts, and for a few seconds only. The sweep reads pieces from all over the dataset,
chosen afresh for each run, and then reads the same pieces again. Counting the samples of shards would bring them
into the cache, so it looks at those before they are counted. Where the cache's size is stated, it first reads enough of
the dataset to push the rest out, and then looks only at that rest.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.array_cache import fits, stated_bytes
from feedcheck.analysis.trace import LONG_STALL_S
from feedcheck.base.progress import Progress
from feedcheck.base.units import GOLDEN
from feedcheck.datasets.model import Dataset
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.cache_and_slow_files import (
    cache_gap,
    late_in,
    mb_s_of,
    suspects_in,
    uneven_of,
)
from feedcheck.experiments.training.evidence import RunEvidence
from feedcheck.experiments.training.load.sweep import Piece, Sweep, read_pieces
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.storage_record import ArrayCache, Uneven
from feedcheck.runs.training_record import Setup
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session

_log = logging.getLogger(__name__)

_LEAST_PIECE_BYTES, _MOST_PIECE_BYTES, _SMALL_PIECE_BYTES = 256 << 10, 1 << 20, 128 << 10
_LEAST_THREADS, _MOST_THREADS, _MOST_WORKERS = 32, 1024, 8
#: A URL's reads come from one process, so that re-reads meet the same connections as first reads.
_MOST_REMOTE_THREADS = 64
#: Enough is kept in flight to meet the demand from storage that takes this long to answer.
_IN_FLIGHT_S = 0.02
#: What a real GPU is taken to need, since its rate is not known yet; and the GPUs that a search allows for.
_REAL_GPU_BYTES_S, _SEARCH_GPUS = 500e6, 32
_LOOK_S, _WIDE_LOOK_S, _ALONE_S = 0.7, 3.0, 1.0
#: A look leaves most of the data unread, for the next look and for the points.
_MOST_FRACTION, _LEAST_SPOTS, _MOST_SPOTS = 0.1, 64, 20_000
#: So many spots are drawn for each that is needed, since some have been read already.
_CANDIDATES = 3
_RISING = 1.1
#: A stated cache is flushed with so many times its size, unless the dataset is this many times as large.
_FLUSH_TIMES, _DWARFS, _FLUSH_PIECE_BYTES = 1.1, 10, 1 << 20
_UNHURRIED_BYTES, _UNHURRIED_THREADS = 64 << 10, 4
#: Files that can hold an epoch below the link's rate keep at least one of those threads waiting. Half of that will do.
_TELLING_WAIT = 0.5 / _UNHURRIED_THREADS


class _Look(NamedTuple):
    first: list[Piece]
    again: list[Piece]
    #: Whether the storage stopped meanwhile. Such a pause, as in a takeover, would pass for slow disks.
    paused: bool


def first_look_for(session: Session, run: ResolvedRun, evidence: RunEvidence) -> Callable[[Survey], None] | None:
    """Gives the look for a cache that must come before the shards are counted. A stated cache needs none."""

    def first_look(unread: Survey) -> None:
        if not unread.proof.obstacle:
            session.tell(Progress("Looking for a cache"))
            recorded_bytes = sum(kind.sample_bytes for kind in run.sample_options.recorded)
            sample_bytes = recorded_bytes or run.workload.sample_bytes or _LEAST_PIECE_BYTES
            sweeper = _Sweeper(session, run.setup, unread, sample_bytes)
            look = sweeper.look(_LOOK_S)
            evidence.array_cache = sweeper.confirmed_cache(look) if look else None
            evidence.first_look_format = unread.dataset.format

    return None if run.setup.generated or run.setup.array_cache else first_look


def sweep(stages: Stages) -> None:
    session, setup, evidence, dataset = stages.session, stages.run.setup, stages.evidence, stages.survey.dataset
    sweeper = _Sweeper(session, setup, stages.survey, dataset.mean_sample_bytes)
    if flushed_bytes := bytes_to_flush(setup, dataset):
        _log.info("Reading part of the dataset, to push the rest out of the array's stated cache.")
        sweeper.flush_array_cache(flushed_bytes)
    _log.info("Reading pieces from all over the dataset twice, since a short stage would miss a cache or slow files.")
    session.tell(Progress("Looking for a cache and for slow files"))
    if look := sweeper.look(_LOOK_S):
        evidence.swept_undisturbed = not look.paused
        if setup.array_cache != "included" and evidence.first_look_format != dataset.format:
            evidence.array_cache = sweeper.confirmed_cache(look)
        if flushed_bytes:
            # Slow files may lie anywhere, so this look is at all of the data.
            sweeper = _Sweeper(session, setup, stages.survey, dataset.mean_sample_bytes)
            look = sweeper.look(_LOOK_S) or look
        evidence.uneven = sweeper.confirmed_uneven(look)


def bytes_to_flush(setup: Setup, dataset: Dataset) -> int:
    """How much of the dataset must be read so that a stated cache holds none of the rest."""
    cache_bytes = stated_bytes(setup.array_cache)
    if fits(setup.array_cache, dataset.unique_bytes) or dataset.unique_bytes >= _DWARFS * cache_bytes:
        return 0
    return round(_FLUSH_TIMES * cache_bytes)


class _Sweeper:
    def __init__(self, session: Session, setup: Setup, survey: Survey, sample_bytes: float) -> None:
        self._session, self._dataset, self._random = session, survey.dataset, np.random.default_rng()
        #: New pieces lie in the files from this one on, and in this one only from so far into it.
        self._first_unflushed = 0, 0.0
        a_gpu = setup.gpu_rate * sample_bytes if setup.gpu_rate else _REAL_GPU_BYTES_S
        in_flight = a_gpu * (_SEARCH_GPUS if setup.search else max(setup.gpus)) * _IN_FLIGHT_S
        piece_bytes = _LEAST_PIECE_BYTES if in_flight < _LEAST_THREADS * _MOST_PIECE_BYTES else _MOST_PIECE_BYTES
        self._most_threads = _MOST_REMOTE_THREADS if self._dataset.is_remote else _MOST_THREADS
        self._cells_read: set[tuple[int, int]] = set()
        self._usual = Sweep(
            spots=(),
            piece_bytes=piece_bytes,
            workers=1 if self._dataset.is_remote else min(self._session.workers, _MOST_WORKERS),
            threads=min(self._most_threads // 2, max(_LEAST_THREADS, round(in_flight / piece_bytes))),
            mirrors=survey.mirrors,
            direct=survey.direct,
            most_s=math.inf,
        )

    def flush_array_cache(self, size_bytes: int) -> None:
        """Reads so much from the start of the dataset, and keeps later looks to the rest."""
        sweep = replace(self._usual, piece_bytes=_FLUSH_PIECE_BYTES)
        spots, left_bytes = self._spots_in_order(sweep.piece_bytes), size_bytes
        while left_bytes > 0:
            self._session.tell(Progress("Pushing the data out of the array's cache", 1 - left_bytes / size_bytes))
            mean_bytes = min(sweep.piece_bytes, self._dataset.bytes / len(self._dataset.files))
            batch = list(islice(spots, min(_MOST_SPOTS, math.ceil(left_bytes / mean_bytes))))
            if not batch:
                return
            left_bytes -= sum(piece.bytes for piece in self._read(replace(sweep, spots=batch)))
        self._first_unflushed = next(spots, self._first_unflushed)

    def _spots_in_order(self, piece_bytes: int) -> Iterator[tuple[int, float]]:
        for file in range(len(self._dataset.files)):
            pieces = max(1, self._size_of(file) // piece_bytes)
            yield from ((file, (number + 0.5) / pieces if number else 0.0) for number in range(pieces))

    def look(self, most_s: float, sweep: Sweep | None = None, spots: int | None = None) -> _Look | None:
        """Reads new pieces, and then the same again. After a pause it tries once more."""
        sweep = sweep or self._usual
        if self._dataset.is_remote:
            # Opening the connections would slow the first reads alone.
            self._read(replace(sweep, spots=self._new_spots(sweep, sweep.threads), piece_bytes=4096))
        for _ in range(2):
            pauses = self._pauses()
            first = self._read(replace(sweep, spots=self._new_spots(sweep, spots, unread=not spots), most_s=most_s))
            self._cells_read.update(cell for piece in first for cell in self._cells_of(piece.spot, sweep))
            # The latest are the likeliest to be in a small cache still.
            again = self._read(replace(sweep, spots=[x.spot for x in sorted(first, key=lambda x: -x.start_s)]))
            if self._pauses() == pauses:
                break
        return _Look(first, again, self._pauses() > pauses) if first and again else None

    def confirmed_cache(self, look: _Look) -> ArrayCache | None:
        """Disks that are slow to answer may still give much, so the gap must hold with more and larger reads."""
        sweep, gap = self._usual, None if look.paused else cache_gap(look.first, look.again)
        while gap and sweep.threads < self._most_threads:
            sweep = replace(sweep, threads=2 * sweep.threads, piece_bytes=min(2 * sweep.piece_bytes, 4 << 20))
            if (deeper := self.look(_LOOK_S, sweep)) is None or deeper.paused:
                break
            before, gap = gap, cache_gap(deeper.first, deeper.again)
            if gap and gap.uncached_mb_s < _RISING * before.uncached_mb_s:
                # What the first look left in the cache adds to the second's first reads.
                return gap.changed(
                    uncached_mb_s=max(gap.uncached_mb_s, before.uncached_mb_s),
                    first_read_mb_s=max(gap.uncached_mb_s, before.first_read_mb_s),
                )
        return gap

    def confirmed_uneven(self, look: _Look) -> Uneven | None:
        """Many reads in flight show files that are slow under load. Few show those that hide in a full link's queue."""
        tried, files = look.again, self._dataset.files
        if suspects_in(tried) and len({piece.spot[0] for piece in tried}) < len(files):
            wide = self.look(_WIDE_LOOK_S, replace(self._usual, piece_bytes=_SMALL_PIECE_BYTES), len(files))
            tried = wide.again if wide else tried
        suspects = suspects_in(tried)
        under_load = self._read_apart(tried, suspects)
        few, slow = self._unhurried(_LOOK_S)
        if not slow or (under_load and not (slow - suspects) & {piece.spot[0] for piece in tried}):
            return under_load
        if len({piece.spot[0] for piece in few}) < len(files):
            few, slow = self._unhurried(_WIDE_LOOK_S)
        found = filter(None, [under_load, self._read_apart(few, slow)])
        return min(found, key=lambda uneven: uneven.epoch_mb_s, default=None)

    def _unhurried(self, most_s: float) -> tuple[list[Piece], set[int]]:
        """Reads small pieces with hardly any queue. Gives them, and the files that were late three times running."""
        sweep = replace(self._usual, piece_bytes=_UNHURRIED_BYTES, threads=_UNHURRIED_THREADS, workers=1)
        tried = self._read(replace(sweep, spots=self._new_spots(sweep, len(self._dataset.files)), most_s=most_s))
        late = late_in(tried, tried) if tried else []
        for _ in range(2):
            if sum(piece.took_s for piece in late) <= _TELLING_WAIT * sum(piece.took_s for piece in tried):
                return tried, set()
            late = late_in(self._read(replace(sweep, spots=[piece.spot for piece in late])), tried)
        # On a busy host, a quick file can be a little late three times too.
        least_s = max((piece.took_s for piece in late), default=0) / (2 * _UNHURRIED_THREADS)
        return tried, {piece.spot[0] for piece in late if piece.took_s >= least_s}

    def _read_apart(self, tried: list[Piece], suspects: set[int]) -> Uneven | None:
        """Noise makes some files slow once. Only those that are slow again when they are read alone count."""
        if not suspects:
            return None
        slow_spots, fast_spots = ([x.spot for x in tried if (x.spot[0] in suspects) is side] for side in (True, False))
        threads = _LEAST_THREADS // 4
        slow = self._alone(slow_spots, threads)
        # Files that are only slow to answer, as on a distant tier, give more with more reads in flight.
        while slow and threads < self._most_threads:
            before, threads = slow, 2 * threads
            slow = max(before, self._alone(slow_spots, threads) or before, key=mb_s_of)
            if mb_s_of(slow) < _RISING * mb_s_of(before):
                break
        fast = self._alone(fast_spots, max(threads, self._usual.threads))
        return uneven_of(tried, slow, fast, suspects, self._dataset.files) if slow and fast else None

    def _alone(self, spots: list[tuple[int, float]], threads: int) -> list[Piece]:
        if not self._usual.direct:
            # Two reads of one piece through the page cache would share one fetch.
            threads = min(threads, max(1, len(spots) // 2))
        sweep = replace(
            self._usual,
            spots=list(islice(cycle(spots), _MOST_SPOTS)),
            workers=min(threads, self._usual.workers),
            threads=threads,
            most_s=_ALONE_S,
        )
        pauses = self._pauses()
        pieces = self._read(sweep)
        return pieces if self._pauses() == pauses else self._read(sweep)

    def _pauses(self) -> int:
        return sum(pause.seconds > LONG_STALL_S for pause in self._session.pauses)

    def _new_spots(self, sweep: Sweep, count: int | None, unread: bool = False) -> list[tuple[int, float]]:
        """The files take turns, in a random order. Steps of the golden ratio keep one file's pieces apart."""
        first_file, flushed_part = self._first_unflushed
        files = len(self._dataset.files) - first_file
        pieces = max(files, self._dataset.bytes * files // len(self._dataset.files) // sweep.piece_bytes)
        count = min(pieces, _MOST_SPOTS, max(_LEAST_SPOTS, count or round(_MOST_FRACTION * pieces)))
        chosen = (first_file + self._random.choice(files, min(files, count), replace=False)).tolist()
        starts = self._random.random(len(chosen)).tolist()
        turns = (divmod(number, len(chosen)) for number in range(min(pieces, _CANDIDATES * count)))
        spots = [(chosen[at], (starts[at] + turn * GOLDEN) % 1) for turn, at in turns]
        spots = [(at, far + (1 - far) * flushed_part * (at == first_file)) for at, far in spots]
        if not unread:
            return spots[:count]
        # A piece that is partly cached would pass for a miss, and flatter the disks.
        new = (spot for spot in spots if self._cells_read.isdisjoint(self._cells_of(spot, sweep)))
        return list(islice(new, count)) or spots[:count]

    def _cells_of(self, spot: tuple[int, float], sweep: Sweep) -> list[tuple[int, int]]:
        """The stretches of its file that a piece touches."""
        offset, length = sweep.span_of(spot[1], self._size_of(spot[0]))
        return [
            (spot[0], cell)
            for cell in range(offset // _LEAST_PIECE_BYTES, (offset + length - 1) // _LEAST_PIECE_BYTES + 1)
        ]

    def _size_of(self, file: int) -> int:
        """Loose files' sizes are not kept, so their mean stands in."""
        sizes = self._dataset.shard_sizes
        return sizes[file] if sizes else self._dataset.bytes // len(self._dataset.files)

    def _read(self, sweep: Sweep) -> list[Piece]:
        return [piece for own in self._session.call(Call(read_pieces, sweep), sweep.workers) for piece in own]
