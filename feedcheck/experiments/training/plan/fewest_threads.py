"""Finds the fewest threads per GPU with which a fed point stays fed."""

import logging
import math
from dataclasses import replace

from feedcheck.analysis.rate import STEADY_STEPS, rate_of
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.latency import total_s
from feedcheck.experiments.training.conclude.points import points_and_ceiling
from feedcheck.experiments.training.conclude.verdict import clears
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.runs.record import Point

_log = logging.getLogger(__name__)

#: The first trials go where proportion says that the answer is. If that has not found it, the rest halve the gap.
_MOST_TRIALS, _GUESSED_TRIALS = 6, 3
#: No trial is made where its steps alone would take longer than this.
_LONGEST_TRIAL_S = 30.0
#: One thread plainly does the work of several that were, all together, busy for less than this fraction of the time.
_EASY = 0.6


def find_fewest_threads(stages: Stages) -> None:
    """A check promises no such figure, and the threads of a user's own reader cannot be set."""
    run = stages.run
    if run.reader.own or run.thorough or stages.session.events:
        return
    fed = [point for point in points_and_ceiling(run, stages.evidence)[0] if point.verdict == "fed"]
    enough, guess = run.setup.threads, 1
    for point in reversed(fed[-1:] if run.setup.search else fed):
        own = stages.evidence.points[point.gpus]
        if enough == 1 or _one_would_do(point, own.traces[0], run.hosts):
            enough = 1
        elif own.traces[0].step_s * STEADY_STEPS <= _LONGEST_TRIAL_S:
            stages.use(point.gpus)
            # What feeds more GPUs feeds fewer, and they seldom need much less.
            enough = _searched(stages, point.gpus, enough, guess)
            guess = enough - 1
        else:
            continue
        own.clues = replace(own.clues, min_threads=enough)
    stages.session.save()


def _one_would_do(point: Point, trace: PacedTrace, hosts: int) -> bool:
    if not trace.latencies or not point.measured_s or point.reader_cores is None:
        return False
    return (total_s(trace.latencies) / point.measured_s + point.reader_cores * hosts) / point.gpus < _EASY


def _searched(stages: Stages, gpus: int, enough: int, guess: int) -> int:
    """Narrows the gap between too few and enough. It gives a count that has been seen to stay fed."""
    too_few, pass_level = 0, stages.run.setup.pass_level
    for trial in range(_MOST_TRIALS):
        if enough - too_few <= 1:
            break
        if trial >= _GUESSED_TRIALS:
            guess = round(math.sqrt(max(1, too_few) * enough))
        threads = min(max(guess, too_few + 1), enough - 1)
        _log.info("Trying %d threads for each of %d GPUs, to find the fewest that keep them fed.", threads, gpus)
        if (rate := rate_of(stages.trial(gpus, threads))) is None:
            break
        if clears(rate.interval[0], rate.cold_fraction, pass_level):
            enough, guess = threads, threads - 1
        else:
            too_few, guess = threads, math.ceil(threads * pass_level / max(rate.utilization, 0.001))
    return enough
