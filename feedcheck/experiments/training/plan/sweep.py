"""The sweep, which looks for an array's cache and for slow files. It comes first, while the data is still unread.

Stages read files from their starts, and for a few seconds only. The sweep reads pieces from all over the dataset,
chosen afresh for each run, and then reads the same pieces again.
"""

import math
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from feedcheck.base.progress import Progress
from feedcheck.engine.messages import Call
from feedcheck.experiments.training.conclude.habits import cache_gap, mb_s_of, suspects_in, uneven_of
from feedcheck.experiments.training.load.sweep import Piece, Sweep, read_pieces
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.readers import NATIVE
from feedcheck.runs.storage_record import ArrayCache, Uneven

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
_MOST_SHARE, _LEAST_SPOTS, _MOST_SPOTS = 0.1, 64, 20_000
_GOLDEN = (math.sqrt(5) - 1) / 2
_RISING = 1.1


class _Look(NamedTuple):
    first: list[Piece]
    again: list[Piece]
    #: Whether the storage stopped meanwhile. Such a pause, as in a takeover, would pass for slow disks.
    paused: bool


def sweep(stages: Stages) -> None:
    stages.session.tell(Progress("Looking for a cache and for slow files"))
    sweeper = _Sweeper(stages)
    if look := sweeper.look(_LOOK_S):
        stages.evidence.array_cache = sweeper.confirmed_cache(look)
        stages.evidence.uneven = sweeper.confirmed_uneven(look)


class _Sweeper:
    def __init__(self, stages: Stages) -> None:
        self._session, self._dataset = stages.session, stages.survey.dataset
        setup, self._random = stages.run.setup, np.random.default_rng()
        a_gpu = setup.gpu_rate * self._dataset.mean_sample_bytes if setup.gpu_rate else _REAL_GPU_BYTES_S
        in_flight = a_gpu * (_SEARCH_GPUS if setup.search else max(setup.gpus)) * _IN_FLIGHT_S
        piece_bytes = _LEAST_PIECE_BYTES if in_flight < _LEAST_THREADS * _MOST_PIECE_BYTES else _MOST_PIECE_BYTES
        self._most_threads = _MOST_REMOTE_THREADS if self._dataset.is_remote else _MOST_THREADS
        self._usual = Sweep(
            spots=(),
            piece_bytes=piece_bytes,
            workers=1 if self._dataset.is_remote else min(self._session.workers, _MOST_WORKERS),
            threads=min(self._most_threads // 2, max(_LEAST_THREADS, round(in_flight / piece_bytes))),
            mirrors=stages.survey.mirrors,
            direct=stages.prepared.cold_mode(NATIVE) == "direct",
            most_s=math.inf,
        )

    def look(self, most_s: float, sweep: Sweep | None = None, spots: int | None = None) -> _Look | None:
        """Reads new pieces, and then the same again. After a pause it tries once more."""
        sweep = sweep or self._usual
        if self._dataset.is_remote:
            # Opening the connections would slow the first reads alone.
            self._read(replace(sweep, spots=self._new_spots(sweep, sweep.threads), piece_bytes=4096))
        for _ in range(2):
            pauses = self._pauses()
            first = self._read(replace(sweep, spots=self._new_spots(sweep, spots), most_s=most_s))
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
        """Noise makes some files slow once. Only those that are slow again when they are read alone count."""
        tried, files = look.again, self._dataset.files
        if suspects_in(tried) and len({piece.spot[0] for piece in tried}) < len(files):
            wide = self.look(_WIDE_LOOK_S, replace(self._usual, piece_bytes=_SMALL_PIECE_BYTES), len(files))
            tried = wide.again if wide else tried
        if not (suspects := suspects_in(tried)):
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
        return uneven_of(tried, slow, fast, suspects, files) if slow and fast else None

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
        return len(self._session.pauses_s)

    def _new_spots(self, sweep: Sweep, count: int | None) -> list[tuple[int, float]]:
        """The files take turns, in a random order. Steps of the golden ratio keep one file's pieces apart."""
        files = len(self._dataset.files)
        pieces = max(files, self._dataset.bytes // sweep.piece_bytes)
        count = min(pieces, _MOST_SPOTS, max(_LEAST_SPOTS, count or round(_MOST_SHARE * pieces)))
        chosen = self._random.choice(files, min(files, count), replace=False).tolist()
        starts = self._random.random(len(chosen)).tolist()
        turns = (divmod(number, len(chosen)) for number in range(count))
        return [(chosen[at], (starts[at] + turn * _GOLDEN) % 1) for turn, at in turns]

    def _read(self, sweep: Sweep) -> list[Piece]:
        return [piece for own in self._session.call(Call(read_pieces, sweep), sweep.workers) for piece in own]
