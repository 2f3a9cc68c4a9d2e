"""Adds up where each worker's time went, in memory that does not grow with the length of the watch.

Which part of a watch was training is known only at its end, so the looks are counted by when they were taken.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from feedcheck.experiments.watch.job_threads import TRAINER
from feedcheck.experiments.watch.timeline import Timeline
from feedcheck.runs.watch_record import WORKER_STATES, TimeShares, WatchedRank, WorkerState

Counts = NDArray[np.int64]

#: The watch is cut into this many periods. Their length doubles whenever it outlasts them.
_PERIODS, _FIRST_PERIOD_S = 128, 0.25
#: A worker is left out if it was there for less than this fraction of the looks at its rank's most lasting one.
_LEAST_LOOKS = 0.05
_COLUMNS = {state: column for column, state in enumerate(WORKER_STATES)}


class WorkerLog:
    """The workers of one training process. One that is started anew, as for each epoch, takes a free number."""

    def __init__(self) -> None:
        self._period_s = _FIRST_PERIOD_S
        self._numbers: dict[int, int] = {}
        #: By each worker's number: the looks, with a row for each period and a column for each state.
        self._counts: dict[int, Counts] = {}

    def note(self, time_s: float, states: Mapping[int, WorkerState]) -> None:
        while time_s >= _PERIODS * self._period_s:
            self._join_periods()
        if states.keys() != self._numbers.keys():
            self._renumber(states)
        period = int(time_s / self._period_s)
        for worker, state in states.items():
            self._counts[self._numbers[worker]][period, _COLUMNS[state]] += 1

    def _join_periods(self) -> None:
        self._period_s *= 2
        for counts in self._counts.values():
            counts[: _PERIODS // 2] = counts[::2] + counts[1::2]
            counts[_PERIODS // 2 :] = 0

    def _renumber(self, states: Mapping[int, WorkerState]) -> None:
        kept = {worker: number for worker, number in self._numbers.items() if worker in states}
        taken = set(kept.values())
        free = (number for number in itertools.count() if number not in taken)
        for worker in sorted(states.keys() - kept.keys()):
            kept[worker] = TRAINER if worker == TRAINER else next(free)
            if kept[worker] not in self._counts:
                self._counts[kept[worker]] = np.zeros((_PERIODS, len(WORKER_STATES)), np.int64)
        self._numbers = kept

    def shares(self, active: Timeline | None) -> list[TimeShares]:
        """Each worker's shares of the active time, or of the whole watch if there is none."""
        middles_s = (np.arange(_PERIODS) + 0.5) * self._period_s
        periods = active.covers(middles_s) if active else slice(None)
        looks = {number: counts[periods].sum(axis=0) for number, counts in sorted(self._counts.items())}
        most = max((own.sum() for own in looks.values()), default=0)
        # A training process with workers reads by itself only before they start, and between epochs.
        if TRAINER in looks and looks[TRAINER].sum() < most:
            del looks[TRAINER]
        lasting = {number: own for number, own in looks.items() if own.sum() > _LEAST_LOOKS * most}
        return [_shares_of(own, None if number == TRAINER else number) for number, own in lasting.items()]


def mean_shares(ranks: Sequence[WatchedRank]) -> TimeShares | None:
    """Of all their workers together. Each counts for as long as it was there."""
    workers = [worker for rank in ranks for worker in rank.worker_times]
    looks = np.array([[worker.looks * getattr(worker, state) for state in WORKER_STATES] for worker in workers])
    return _shares_of(looks.sum(axis=0).round(), None) if workers else None


def _shares_of(looks: Counts, worker: int | None) -> TimeShares:
    shares = dict(zip(WORKER_STATES, (looks / looks.sum()).tolist(), strict=True))
    return TimeShares(worker=worker, looks=int(looks.sum()), **shares)
