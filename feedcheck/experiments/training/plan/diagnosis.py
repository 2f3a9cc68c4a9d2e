"""Runs the further stages that tell why a point is starved, and how few threads keep a fed point fed."""

import logging
import math
from dataclasses import replace

from feedcheck.analysis.counters import HOST_BUSY_S, WAITING_THREAD_S
from feedcheck.analysis.rate import STEADY_STEPS, rate_of
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.errors import InputError
from feedcheck.base.latency import total_s
from feedcheck.base.measured import known, reaches
from feedcheck.base.parsers import MAX_THREADS
from feedcheck.base.units import plural
from feedcheck.experiments.training.conclude.causes import (
    Clues,
    allowed_utilization,
    contention_explains,
    explained,
    stalls_explain,
    trial_cures,
)
from feedcheck.experiments.training.conclude.ceiling import best_trial, ended_rising
from feedcheck.experiments.training.conclude.points import clues_for, points_and_ceiling
from feedcheck.experiments.training.conclude.verdict import clears
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.experiments.training.settings import MAX_TOTAL_THREADS
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runs.training_record import Point, Setup
from feedcheck.runtime.group import Member

_log = logging.getLogger(__name__)

#: A trial has so many times the threads that proportion says would just do, since each thread adds a little less.
_HEADROOM = 1.5
_TRIALS = 3
#: Reading that would take fewer cores than this at the full rate cannot be short of CPU.
_CLEAR_CORES = 0.5
#: The host is busy when this fraction of its cores is.
_BUSY = 0.8
#: The first trials go where proportion says that the answer is. If that has not found it, the rest halve the gap.
_MOST_TRIALS, _GUESSED_TRIALS = 6, 3
#: No trial is made where its steps alone would take longer than this.
_LONGEST_TRIAL_S = 30.0
#: One thread plainly does the work of several that were, all together, busy for less than this fraction of the time.
_EASY = 0.6
#: The first guess of a job's workers aims at this utilization, which a short trial can tell from the pass level.
_WELL_FED = 0.97
#: A raw trial vouches for one thread a GPU if they need no more than this fraction of its rate.
_WELL_WITHIN = 0.8
#: More threads cannot help GPUs that have so many each, and so many times those with which the ceiling was reached.
_AMPLE = 4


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
        if stages.session.member:
            own.clues = _with_trial_alone(stages, point, own.clues, stages.session.member)
        if contention_explains(point, own.clues, run.setup.pass_level):
            _log.info("Trying no more threads, since the other checks' loads starved these GPUs.")
        elif run.reader.own:
            waiting, computing = _busy_threads(point, own.traces[0], run.hosts)
            # Without a trial from RAM, only a reader that plainly waits is known not to be short of CPU.
            if not needs_names or (waiting > computing and _has_free_cores(point)):
                own.clues = replace(own.clues, busy_threads=waiting + computing)
        elif not stalls_explain(point, own.clues, run.setup.pass_level):
            own.clues = _with_trial(stages, point, own.clues, run.setup)
            if run.setup.replay:
                own.clues = _with_needs_of_job(stages, point, own.clues, run.setup)
                if point is points[0]:
                    own.clues = _with_fewest_gpus(stages, point, own.clues, run.setup)
        stages.session.save()


def _cpu_is_clear(point: Point, run: ResolvedRun) -> bool:
    """Whether plain reading at the full rate would take under half a core, so that RAM could not be too slow."""
    if not run.only_fetches or point.reader_cores is None:
        return False
    return _has_free_cores(point) and point.reader_cores < _CLEAR_CORES * known(point.utilization)


def _has_ample_threads(stages: Stages, point: Point) -> bool:
    """Whether the raw trials have shown already that more reads in flight add nothing. Each would take a buffer."""
    trials, threads = stages.evidence.raw, stages.run.setup.threads
    if not stages.reads_as_raw(point.gpus) or (best := best_trial(trials)) is None or ended_rising(trials):
        return False
    return threads >= _AMPLE and point.gpus * threads >= _AMPLE * best.threads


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


def _cold_utilization(trial: PacedTrace) -> float | None:
    """The part of a trial's utilization that rests on reads which were proven cold."""
    rate = rate_of(trial)
    return None if rate is None or rate.cold_fraction is None else rate.utilization * rate.cold_fraction


def _with_trial_alone(stages: Stages, point: Point, clues: Clues, member: Member) -> Clues:
    """The other checks' loads have ended by now, so the same threads show what those loads had cost."""
    setup = stages.run.setup
    if explained(point, clues, setup.pass_level) or stalls_explain(point, clues, setup.pass_level):
        return clues
    _log.info("Feeding %d starved GPUs alone, to see whether the other checks' loads are the cause.", point.gpus)
    beside = [each.name for each in member.partners]
    return replace(clues, beside=beside, alone_utilization=_cold_utilization(stages.trial(point.gpus, setup.threads)))


def _with_trial(stages: Stages, point: Point, clues: Clues, setup: Setup) -> Clues:
    """Raises the threads, if the known limits leave something unexplained, for as long as that helps."""
    if _has_ample_threads(stages, point):
        return clues
    allowed = allowed_utilization(point, clues)
    threads, utilization = setup.threads, known(point.utilization)
    most = min(MAX_THREADS, MAX_TOTAL_THREADS * setup.hosts // point.gpus)
    for _ in range(_TRIALS):
        if threads >= most or explained(point, clues, setup.pass_level):
            break
        wanted = threads * max(2, _HEADROOM * allowed / max(utilization, 0.001))
        threads = min(most, 2 ** math.ceil(math.log2(wanted)))
        _log.info("Trying %d threads for each of %d GPUs, to see whether latency is the cause.", threads, point.gpus)
        if (cold_utilization := _cold_utilization(stages.trial(point.gpus, threads))) is None:
            break
        clues = replace(clues, trial_threads=threads, trial_utilization=cold_utilization)
        if trial_cures(point, clues, setup.pass_level) or cold_utilization < 1.2 * utilization:
            break
        utilization = cold_utilization
    return clues


def _with_needs_of_job(stages: Stages, point: Point, clues: Clues, setup: Setup) -> Clues:
    """Finds the fewest workers that feed a recorded job, or whether its opening threads keep any number from it."""
    if not (threads := clues.trial_threads):
        return clues
    if reaches(clues.trial_utilization, setup.pass_level) and not stages.run.thorough:
        guess = math.ceil(setup.threads * _WELL_FED / known(point.utilization))
        threads, utilization = _searched(stages, point.gpus, threads, guess, too_few=setup.threads)
        return replace(clues, trial_threads=threads, trial_utilization=utilization or clues.trial_utilization)
    loader = stages.loader.without_opening_threads()
    if loader == stages.loader or trial_cures(point, clues, setup.pass_level):
        return clues
    _log.info("Having every thread open its own files, to see whether the job's opening threads are the cause.")
    return replace(clues, own_opens_utilization=_cold_utilization(stages.trial(point.gpus, threads, loader)))


def _with_fewest_gpus(stages: Stages, point: Point, clues: Clues, setup: Setup) -> Clues:
    """A ceiling hides whether a job has enough workers. One GPU on each host shows that, if they are within it."""
    gpus, ceiling_mb_s = setup.hosts, clues.ceiling_mb_s or math.inf
    demand_mb_s = point.demand_mb_s * gpus / point.gpus
    if clues.trial_threads or not demand_mb_s <= ceiling_mb_s < point.demand_mb_s:
        return clues
    _log.info("Feeding only %s, to see whether the job's workers would starve those too.", plural(gpus, "GPU"))
    if (rate := rate_of(stages.trial(gpus, setup.threads))) is None or rate.interval[1] >= setup.pass_level:
        return clues
    few = Point(
        gpus=gpus,
        verdict="starved",
        synthetic_samples_per_s=point.synthetic_samples_per_s * gpus / point.gpus,
        demand_mb_s=demand_mb_s,
        utilization=rate.utilization,
        utilization_interval=rate.interval,
    )
    own = _with_trial(stages, few, Clues(ceiling_mb_s), setup)
    return replace(clues, fewest_gpus=(few, _with_needs_of_job(stages, few, own, setup)))


def find_fewest_threads(stages: Stages) -> None:
    """A check promises no such figure, and the threads of a user's own reader cannot be set."""
    run = stages.run
    if run.reader.own or run.thorough or stages.session.events:
        return
    fed = [point for point in points_and_ceiling(run, stages.evidence)[0] if point.verdict == "fed"]
    enough, guess = run.setup.threads, 1
    for point in reversed(fed[-1:] if run.setup.search else fed):
        own = stages.evidence.points[point.gpus]
        if enough == 1 or _one_would_do(stages, point, own.traces[0]) or _one_did_in_raw(stages, point):
            enough = 1
        elif own.traces[0].step_s * STEADY_STEPS <= _LONGEST_TRIAL_S:
            stages.use(point.gpus)
            # What feeds more GPUs feeds fewer, and they seldom need much less.
            too_few = _too_few_to_compute(run.setup)
            enough = _searched(stages, point.gpus, enough, guess, too_few)[0]
            guess = enough - 1
        else:
            continue
        own.clues = replace(own.clues, min_threads=enough)
    stages.session.save()


def _too_few_to_compute(setup: Setup) -> int:
    """The most threads that the workload's computing alone would hold below the pass level."""
    computing = setup.compute_utilization
    return math.ceil(setup.threads * setup.pass_level / computing) - 1 if computing else 0


def _one_would_do(stages: Stages, point: Point, trace: PacedTrace) -> bool:
    if not trace.latencies or not point.measured_s or point.reader_cores is None:
        return False
    reading = (total_s(trace.latencies) / point.measured_s + point.reader_cores * stages.run.hosts) / point.gpus
    computing = stages.loader.compute_s_on(1) * point.synthetic_samples_per_s / point.gpus
    return reading < _EASY * (1 - computing)


def _one_did_in_raw(stages: Stages, point: Point) -> bool:
    """Whether a raw trial with at most one thread for each GPU read well over what they need."""
    # A GPU's only thread may be held up by a slow file or by a cache miss, which other threads would make up for.
    if not stages.reads_as_raw(point.gpus) or stages.evidence.uneven or stages.evidence.array_cache:
        return False
    best = best_trial([trial for trial in stages.evidence.raw if trial.threads <= point.gpus])
    return best is not None and point.demand_mb_s <= _WELL_WITHIN * best.read_mb_s


def _searched(stages: Stages, gpus: int, enough: int, guess: int, too_few: int) -> tuple[int, float | None]:
    """Narrows the gap between too few and enough.

    It gives a count that has been seen to stay fed, and its utilization if it is one that was tried here.
    """
    pass_level, utilization = stages.run.setup.pass_level, None
    for trial in range(_MOST_TRIALS):
        if enough - too_few <= 1:
            break
        if trial >= _GUESSED_TRIALS:
            guess = round(math.sqrt(max(1, too_few) * enough))
        threads = min(max(guess, too_few + 1), enough - 1)
        _log.info("Trying %s for each GPU, to find the fewest that keep %d fed.", plural(threads, "thread"), gpus)
        if (rate := rate_of(stages.trial(gpus, threads))) is None:
            break
        if clears(rate.interval[0], rate.cold_fraction, pass_level):
            enough, guess = threads, threads - 1
            utilization = rate.utilization * known(rate.cold_fraction)
        else:
            too_few, guess = threads, math.ceil(threads * pass_level / max(rate.utilization, 0.001))
    return enough, utilization
