"""The order of a run's stages: the points, the raw ceiling, and the search for the causes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from feedcheck.base.progress import Progress
from feedcheck.base.units import MB, format_mb_s, percent, plural
from feedcheck.engine.messages import Call
from feedcheck.engine.session import STARTUP_S, Session
from feedcheck.experiments.training.conclude.ceiling import still_rising
from feedcheck.experiments.training.conclude.points import points_and_ceiling
from feedcheck.experiments.training.conclude.search import for_one_host, next_count
from feedcheck.experiments.training.evidence import PointEvidence, RunEvidence
from feedcheck.experiments.training.load.ranks import weights_checksum
from feedcheck.experiments.training.plan.diagnosis import diagnose
from feedcheck.experiments.training.plan.preparation import prepare, start_monitors
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.monitors.gpus import GpusInUse
from feedcheck.runs.record import Point, Weights
from feedcheck.storage.scratch import scratch_folder

_RAW_THREADS = (4, 16, 64, 256, 1024)
_MOST_RAW_THREADS_A_WORKER = 256


def measure(session: Session, run: ResolvedRun, evidence: RunEvidence) -> None:
    with started(session, run, evidence) as stages:
        if not run.setup.search:
            measure_points(stages)
        if not stages.survey.proof.obstacle:
            measure_ceiling(stages)
        if run.setup.search:
            search(stages)
        diagnose(stages)


@contextmanager
def started(session: Session, run: ResolvedRun, evidence: RunEvidence) -> Iterator[Stages]:
    """Readies the workers, the data and the monitors, and gives the stages that can then be run."""
    for warning in run.warnings:
        if warning.code == "no-mpi":
            session.tell(Progress(warning.message, final=True))
    with ExitStack() as stack:
        paths = run.paths or (stack.enter_context(scratch_folder()),)
        stack.callback(session.stop_workers)  # Before their data is removed.
        evidence.prepared = prepare(session, run, paths)
        start_monitors(session, run, evidence.prepared)
        session.save()
        yield Stages(session, run, evidence)


def measure_points(stages: Stages) -> None:
    for gpus in stages.run.setup.gpus:
        _measure_point(stages, gpus * stages.run.hosts)


def measure_ceiling(stages: Stages) -> None:
    """Raises the threads for as long as that raises the rate."""
    session, trials = stages.session, stages.evidence.raw
    session.tell_monitors(GpusInUse(0))
    for threads in _RAW_THREADS:
        if threads > _MOST_RAW_THREADS_A_WORKER * session.workers or not still_rising(trials):
            break
        pauses = len(session.pauses_s)
        trial = stages.raw(threads)
        # A pause, as in a controller's takeover, says nothing of the ceiling.
        trials.append(stages.raw(threads) if len(session.pauses_s) > pauses else trial)
    stages.evidence.raw_finished = True
    session.save()


def search(stages: Stages) -> None:
    """Tries GPU counts until it has the most that stay fed."""
    run, setup, dataset = stages.run, stages.run.setup, stages.survey.dataset
    first, ceiling_mb_s = 1, points_and_ceiling(run, stages.evidence)[1]
    # With decoding the CPUs give out long before the ceiling does, so the search climbs from below.
    if ceiling_mb_s and setup.gpu_rate and not setup.decodes(run.scope):
        first = int(ceiling_mb_s * MB / setup.gpu_rate / dataset.mean_sample_bytes / setup.pass_level)
    most = run.most_gpus(len(dataset.files))
    tried: list[Point] = []
    while gpus := next_count(for_one_host(tried, run.hosts), first // run.hosts, most, setup.pass_level):
        tried.append(_measure_point(stages, gpus * run.hosts))


def _measure_point(stages: Stages, gpus: int) -> Point:
    session, run = stages.session, stages.run
    if before := stages.use(gpus):
        stages.synthetic(gpus)
    own = stages.evidence.points[gpus] = PointEvidence()
    if run.setup.epochs:
        stages.epochs(gpus, own)
    else:
        stages.storage(gpus, own)
    if before:
        after = session.call(Call(weights_checksum), len(before), STARTUP_S)[: len(before)]
        own.weights = Weights(before=before, after=list(after))
    session.save()
    point = next(point for point in points_and_ceiling(run, stages.evidence)[0] if point.gpus == gpus)
    if point.utilization is not None:
        said = f"{plural(gpus, 'GPU')}: {percent(point.utilization)} busy at {format_mb_s(point.read_mb_s or 0)}"
        session.tell(Progress(said, final=True))
    return point
