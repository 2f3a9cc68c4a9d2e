"""Runs the further stages that tell why a point is starved."""

import logging
import math
from dataclasses import replace

from feedcheck.analysis.counters import HOST_BUSY_S, WAITING_THREAD_S
from feedcheck.analysis.rate import rate_of
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.errors import InputError
from feedcheck.base.measured import known, reaches
from feedcheck.base.parsers import MAX_THREADS
from feedcheck.experiments.training.conclude.causes import (
    Clues,
    allowed_utilization,
    explained,
    stalls_explain,
    trial_cures,
)
from feedcheck.experiments.training.conclude.points import clues_for, points_and_ceiling
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.experiments.training.settings import MAX_TOTAL_THREADS
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice, Point, Setup

_log = logging.getLogger(__name__)

#: A trial has so many times the threads that proportion says would just do, since each thread adds a little less.
_HEADROOM = 1.5
_TRIALS = 3
#: Reading that would take fewer cores than this at the full rate cannot be short of CPU.
_CLEAR_CORES = 0.5
#: The host is busy when this fraction of its cores is.
_BUSY = 0.8


def diagnose(stages: Stages) -> None:
    run, evidence = stages.run, stages.evidence
    points, ceiling_mb_s = points_and_ceiling(run, evidence)
    starved = [point for point in points if point.verdict == "starved"]
    ram_keeps_up = needs_names = False
    for point in starved[:1] if run.setup.search else reversed(starved):
        own = evidence.points[point.gpus]
        own.clues = clues_for(own, evidence, ceiling_mb_s)
        stages.use(point.gpus)
        # If RAM feeds more GPUs than these, it feeds these.
        if not ram_keeps_up and not needs_names and not _cpu_is_clear(point, run):
            try:
                own.clues = _with_cached(stages, point, own.clues)
            except InputError as error:
                if not run.reader.own:
                    raise
                why = "The CPU was not tested, since the pipeline failed on nameless copies in RAM."
                message = f"{why} {error.shareable_message}"
                evidence.warnings.append(Notice(code=Code.NO_CACHED_STAGE, message=message))
                needs_names = True
            ram_keeps_up = reaches(own.clues.cached_utilization, run.setup.pass_level)
        if run.reader.own:
            waiting, computing = _busy_threads(point, own.traces[0], run.hosts)
            # Without a trial from RAM, only a reader that plainly waits is known not to be short of CPU.
            if not needs_names or (waiting > computing and _has_free_cores(point)):
                own.clues = replace(own.clues, busy_threads=waiting + computing)
        elif not stalls_explain(point, own.clues, run.setup.pass_level):
            own.clues = _with_trial(stages, point, own.clues, run.setup)
        stages.session.save()


def _cpu_is_clear(point: Point, run: ResolvedRun) -> bool:
    """Whether plain reading at the full rate would take under half a core, so that RAM could not be too slow."""
    if not run.only_fetches or point.reader_cores is None:
        return False
    return _has_free_cores(point) and point.reader_cores < _CLEAR_CORES * known(point.utilization)


def _has_free_cores(point: Point) -> bool:
    return point.cpu_fraction is not None and point.cpu_fraction < _BUSY


def _busy_threads(point: Point, trace: PacedTrace, hosts: int) -> tuple[float, float]:
    """The mean numbers, for each GPU, that were waiting for storage and that were computing in the measured time."""
    start_s, span_s = trace.starts_s[trace.window().start], point.measured_s or math.inf
    waiting = (trace.change(WAITING_THREAD_S, start_s, start_s + span_s) or 0) / span_s
    return waiting / point.gpus, (point.reader_cores or 0) * hosts / point.gpus


def _with_cached(stages: Stages, point: Point, clues: Clues) -> Clues:
    _log.info("Feeding %d starved GPUs from RAM, to see whether the CPUs are the cause.", point.gpus)
    trace = stages.cached(point.gpus)
    if (rate := rate_of(trace)) is None:
        return clues
    start_s = trace.starts_s[trace.window().start]
    busy_s = trace.change(HOST_BUSY_S, start_s, start_s + rate.measured_s)
    busy = None if busy_s is None else min(1.0, busy_s / rate.measured_s)
    return replace(clues, cached_utilization=rate.utilization, cached_cpu_fraction=busy)


def _with_trial(stages: Stages, point: Point, clues: Clues, setup: Setup) -> Clues:
    """Raises the threads, if the known limits leave something unexplained, for as long as that helps."""
    allowed = allowed_utilization(point, clues)
    threads, utilization = setup.threads, known(point.utilization)
    most = min(MAX_THREADS, MAX_TOTAL_THREADS * setup.hosts // point.gpus)
    for _ in range(_TRIALS):
        if threads >= most or explained(point, clues, setup.pass_level):
            break
        wanted = threads * max(2, _HEADROOM * allowed / max(utilization, 0.001))
        threads = min(most, 2 ** math.ceil(math.log2(wanted)))
        _log.info("Trying %d threads for each of %d GPUs, to see whether latency is the cause.", threads, point.gpus)
        if (rate := rate_of(stages.trial(point.gpus, threads))) is None or rate.cold_fraction is None:
            break
        cold_utilization = rate.utilization * rate.cold_fraction
        clues = replace(clues, trial_threads=threads, trial_utilization=cold_utilization)
        if trial_cures(point, clues, setup.pass_level) or cold_utilization < 1.2 * utilization:
            break
        utilization = cold_utilization
    return clues
