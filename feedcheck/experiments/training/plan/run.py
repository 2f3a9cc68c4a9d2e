"""The order of a run's stages: the sweep, the points, the raw ceiling, confirming, and the search for the causes."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from feedcheck.base.measured import known
from feedcheck.base.progress import Progress
from feedcheck.base.units import MB, format_mb_s, percent, plural
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.ceiling import RAW_RAMP, best_trial, outran, slowed
from feedcheck.experiments.training.conclude.long_job import storage_pauses, with_checkpoints
from feedcheck.experiments.training.conclude.notices import stalled_within
from feedcheck.experiments.training.conclude.points import points_and_ceiling
from feedcheck.experiments.training.conclude.search import for_one_host, next_count
from feedcheck.experiments.training.evidence import PointEvidence, RunEvidence
from feedcheck.experiments.training.load.feeding import weights_checksum
from feedcheck.experiments.training.plan.diagnosis import diagnose, find_fewest_threads
from feedcheck.experiments.training.plan.preparation import prepare, start_monitors
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.plan.sweep import first_look_for, sweep
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.monitors.gpus import GpusInUse
from feedcheck.runs.codes import Code
from feedcheck.runs.training_record import Point, RawTrial, Weights
from feedcheck.runtime.messages import Call
from feedcheck.runtime.pauses import LEAST_PAUSE_S, Pause
from feedcheck.runtime.session import STARTUP_S, Session
from feedcheck.storage.scratch import scratch_folder

_log = logging.getLogger(__name__)

_FEWEST_RAW_THREADS, _MOST_RAW_THREADS = 4, 1024
_MOST_RAW_THREADS_A_WORKER = 256
#: How long the storage is read flat out before its ceiling is taken a last time.
_SPENDING_S, THOROUGH_SPENDING_S = 1.5, 15.0


def measure(session: Session, run: ResolvedRun, evidence: RunEvidence) -> None:
    with started(session, run, evidence, first_look_for(session, run, evidence)) as stages:
        if stages.survey.dataset.unknown_sample:
            return  # Without a sample there is no demand, and a batch of huge files might never arrive.
        if stages.provable and not run.setup.generated:
            sweep(stages)
        points_come_last = bool(session.events or session.member)
        if not run.setup.search and not points_come_last:
            measure_points(stages)
        if stages.provable:
            measure_ceiling(stages)
        if run.setup.search:
            search(stages)
        if stages.provable and not run.setup.generated:
            confirm_after_burst(stages)
        if points_come_last:
            # A point under events or other checks' loads cannot be repeated, so it comes after the credits are spent.
            measure_points(stages)
        look_longer(stages)
        find_fewest_threads(stages)
        look_longer(stages)  # Its trials too may have met a stall.
        diagnose(stages)


@contextmanager
def started(
    session: Session, run: ResolvedRun, evidence: RunEvidence, first_look: Callable[[Survey], None] | None = None
) -> Iterator[Stages]:
    """Readies the workers, the data and the monitors, and gives the stages that can then be run."""
    for warning in run.warnings:
        if warning.code == Code.NO_MPI:
            session.tell(Progress(warning.message, final=True))
    evidence.pauses, evidence.names = session.pauses, session.names
    with ExitStack() as stack:
        paths = run.paths or (stack.enter_context(scratch_folder()),)
        stack.callback(session.stop_workers)  # Before their data is removed.
        evidence.prepared = prepare(session, run, paths, first_look)
        start_monitors(session, run, evidence.prepared)
        session.save()
        yield Stages(session, run, evidence)


def measure_points(stages: Stages) -> None:
    run = stages.run
    for gpus in run.planned_gpus:
        _log.info("Measuring %s, as was asked.", plural(gpus, "GPU"))
        _measure_point(stages, gpus, thorough=run.thorough and gpus == max(run.planned_gpus))


def measure_ceiling(stages: Stages) -> None:
    """Raises the threads for as long as that raises the rate."""

    def rate_at(threads: int) -> float:
        _log.info("Reading flat out with %d threads, since the ceiling has not levelled yet.", threads)
        stages.evidence.raw.append(_raw_trial(stages, threads))
        return stages.evidence.raw[-1].read_mb_s

    most = min(_MOST_RAW_THREADS, _MOST_RAW_THREADS_A_WORKER * stages.session.workers)
    RAW_RAMP.climb(rate_at, _FEWEST_RAW_THREADS, most)
    stages.evidence.raw_finished = True
    stages.session.save()


def confirm_after_burst(stages: Stages) -> None:
    """Reads flat out, to spend any burst credits, and measures each point again that the storage could not repeat."""
    run, evidence = stages.run, stages.evidence
    if (best := best_trial(evidence.raw)) is None:
        return
    all_starved = all(point.verdict == "starved" for point in _points(stages))
    if all_starved and not run.thorough and not slowed(best, evidence.raw[-1]):
        return
    spending_s = min(THOROUGH_SPENDING_S, run.setup.duration_s or math.inf) if run.thorough else _SPENDING_S
    _log.info("Reading flat out for %g s more, in case the rate so far came from burst credits.", spending_s)
    late = _raw_trial(stages, best.threads // run.hosts, spending_s)
    if slowed(best, late):
        _log.info("Reading flat out again, since the rate fell, and one low trial may be noise.")
        late = max(late, _raw_trial(stages, best.threads // run.hosts), key=lambda trial: trial.read_mb_s)
    if slowed(best, late):
        evidence.burst, evidence.raw = evidence.raw, []
    evidence.raw.append(late)
    for point in _points(stages):
        if outran(point, late, run.setup.pass_level):
            _log.info("Measuring %s again, since they read faster than the ceiling is now.", plural(point.gpus, "GPU"))
            _measure_point(stages, point.gpus, evidence.points[point.gpus].thorough)
    if run.setup.search:
        search(stages)


def look_longer(stages: Stages) -> None:
    """A few seconds can fall between two stalls. So a check, or a run that met one, gives a fed point a minute."""
    run, points = stages.run, stages.evidence.points
    if run.setup.duration_s or run.setup.epochs:
        return
    while fed := [point.gpus for point in _points(stages) if point.verdict == "fed"]:
        stalled = _pauses(stages) or any(map(stalled_within, _points(stages)))
        if points[max(fed)].thorough or not (stalled or run.thorough):
            return
        why = "a stall was seen" if stalled else "a check must not miss rare stalls"
        _log.info("Measuring %s for longer, since %s.", plural(max(fed), "GPU"), why)
        if _measure_point(stages, max(fed), thorough=True).verdict != "fed" and run.setup.search:
            search(stages, thorough=True)


def _raw_trial(stages: Stages, threads: int, lead_s: float = 0.0) -> RawTrial:
    """A pause, as in a controller's takeover, says nothing of the ceiling, so a trial that meets one is repeated."""
    stages.session.tell_monitors(GpusInUse(0))
    earlier = len(stages.session.pauses)
    trial = stages.raw(threads, lead_s)
    paused = any(pause.idle_s(trial.read_mb_s) >= LEAST_PAUSE_S for pause in stages.session.pauses[earlier:])
    if not paused:
        return trial
    _log.info("Repeating that trial, since the storage paused during it.")
    return max(trial, stages.raw(threads), key=lambda each: each.read_mb_s)


def _pauses(stages: Stages) -> list[Pause]:
    return storage_pauses(stages.evidence, points_and_ceiling(stages.run, stages.evidence)[1])


def _points(stages: Stages) -> list[Point]:
    return points_and_ceiling(stages.run, stages.evidence)[0]


def search(stages: Stages, thorough: bool = False) -> None:
    """Tries GPU counts until it has the most that stay fed. It goes on from the points that there are."""
    run, setup, dataset = stages.run, stages.run.setup, stages.survey.dataset
    first, ceiling_mb_s = 1, points_and_ceiling(run, stages.evidence)[1]
    # With decoding the CPUs give out long before the ceiling does, so the search climbs from below.
    if ceiling_mb_s and setup.gpu_rate and not setup.decodes(run.scope):
        first = int(
            ceiling_mb_s * MB / setup.gpu_rate / max(dataset.mean_sample_bytes, dataset.span_bytes) / setup.pass_level
        )
    most = run.most_gpus(len(dataset.files))
    while True:
        order = list(stages.evidence.points)
        points = [with_checkpoints(point, setup) for point in _points(stages)]
        tried = for_one_host(sorted(points, key=lambda point: order.index(point.gpus)), run.hosts)
        if not (gpus := next_count(tried, first // run.hosts, most, setup.pass_level)):
            return
        _log.info("Measuring %s, to narrow the search for the most that stay fed.", plural(gpus * run.hosts, "GPU"))
        _measure_point(stages, gpus * run.hosts, thorough)


def _measure_point(stages: Stages, gpus: int, thorough: bool = False) -> Point:
    """It replaces any earlier measurement of this count."""
    session, run = stages.session, stages.run
    if before := stages.use(gpus):
        _log.info("Training on data that needs no reading, to learn the rate of GPUs that never wait.")
        stages.synthetic(gpus)
    stages.evidence.points.pop(gpus, None)
    own = stages.evidence.points[gpus] = PointEvidence(thorough=thorough)
    if run.setup.epochs:
        stages.epochs(gpus, own)
    else:
        stages.storage(gpus, own)
    if before:
        after = session.call(Call(weights_checksum), len(before), STARTUP_S)[: len(before)]
        own.weights = Weights(before=before, after=list(after))
    session.save()
    point = next(point for point in _points(stages) if point.gpus == gpus)
    shown = with_checkpoints(point, run.setup)
    if shown.utilization is not None:
        said = f"{plural(gpus, 'GPU')}: {percent(shown.utilization)} busy at {format_mb_s(known(shown.read_mb_s))}"
        session.tell(Progress(said, final=True))
    return point
