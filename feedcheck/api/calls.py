"""The commands, as functions."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from feedcheck.acceptance.record import Acceptance
from feedcheck.acceptance.spec import Check
from feedcheck.api.acceptance_result import AcceptanceResult
from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, listening, listening_as, paths_in
from feedcheck.api.keywords import keywords_from
from feedcheck.api.metrics import MetricsFile
from feedcheck.api.result import Run
from feedcheck.base.errors import FeedcheckError, InputError, Interrupted
from feedcheck.base.options import fill
from feedcheck.base.progress import Listener, Progress
from feedcheck.experiments.bench.experiment import BENCH
from feedcheck.experiments.bench.resolve import resolve as resolve_bench
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.logs.correlating import correlate_and_save
from feedcheck.experiments.logs.settings import LogSettings
from feedcheck.experiments.training.experiment import TRAINING
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.experiments.watch.evidence import ResolvedWatch
from feedcheck.experiments.watch.experiment import WATCH
from feedcheck.experiments.watch.hosts import WATCH_ON_HOSTS
from feedcheck.experiments.watch.settings import RECORDING_INTERVAL_S, WatchSettings
from feedcheck.reports import acceptance_answer, run_page
from feedcheck.runs.opening import acceptance_folder
from feedcheck.runtime.cluster import Cluster, open_cluster
from feedcheck.runtime.experiment import Experiment, Resolved
from feedcheck.runtime.failover.plan import FailoverPlan
from feedcheck.runtime.group import Member
from feedcheck.runtime.saving import conduct_and_save
from feedcheck.sizing.modelled_ratio import with_modelled_ratio

SettingsT = TypeVar("SettingsT")
ResultT = TypeVar("ResultT")


@keywords_from(RunSettings)
def run(data: PathLike | Iterable[PathLike] | None = None, *, progress: bool = True, **options: Any) -> Run:
    """Measures whether the storage under `data` keeps the GPUs busy.

    `options` are those of `feedcheck run`, with underscores: `run("/mnt/data", gpus=[4, 8], gpu_model="a100")`.
    Raises `InputError` or `Fault`; if something was measured by then, the error's `folder` holds it.
    With `hosts="dgx[01-16]"`, a list of names or a file's path, it tests from those servers.
    With `mpi=True` every rank must call it, and all but rank 0 get None.
    """

    def measure(settings: RunSettings, cluster: Cluster) -> Run:
        resolved = resolve(() if data is None else paths_in(data), settings, cluster)
        return _conducted(TRAINING, resolved, settings.out, listening(progress), cluster)

    return on_cluster(RunSettings, options, measure)


@keywords_from(BenchSettings)
def bench(folder: PathLike | None = None, *, progress: bool = True, **options: Any) -> Run:
    """Measures the storage under `folder` alone: its writes, reads, metadata, checkpoints and model loads.

    `options` are those of `feedcheck bench`, with underscores: `bench("/mnt/scratch", test=["write", "read"])`.
    The figures are under `results`, as in `results.write_mb_s`. Errors, `hosts` and `mpi` are as for `run`.
    """

    def measure(settings: BenchSettings, cluster: Cluster) -> Run:
        resolved = resolve_bench(None if folder is None else paths_in([folder])[0], settings, cluster)
        return _conducted(BENCH, resolved, settings.out, listening(progress), cluster)

    return on_cluster(BenchSettings, options, measure)


def run_check(check: Check, out: str, member: Member | None = None, *, progress: bool) -> Run:
    """Measures one check of a spec. If the run is complete and only its page cannot be written, that is no error.

    Its page has no plots, so that the test's folder holds plotly only once, in the sign-off page.
    """
    # A line that is redrawn would wipe out what an operator types.
    redraw = not any(event.prompt for event in check.events)
    listener = listening_as(check.name, progress) if member else listening(progress, redraw)
    try:
        return _conducted(
            check.subject.experiment, check.resolved, out, listener, check.cluster, check.failover, member, plots=False
        )
    except FeedcheckError as error:
        if error.folder and not error.unsaved and (run := Run(error.folder)).complete:
            with listening(progress, redraw=False) as tell:
                tell(Progress(f"This check has no page. {error}", final=True))
            return run
        raise


@keywords_from(WatchSettings)
def watch(data: PathLike, command: Sequence[PathLike] = (), *, progress: bool = True, **options: Any) -> Run:
    """Records reads from `data`'s mount and GPU utilization, around `command` or for `duration` seconds.

    With `hosts`, it watches those servers, and `command` runs here, as srun does.
    With `record="job.toml"`, it writes the command's reads as a workload file. The result's `recording.path` is that
    file, or else None, and then `recording.problem` says why.
    """
    return watch_job(data, command, options, progress)


def watch_job(
    data: PathLike,
    command: Sequence[PathLike],
    options: Mapping[str, Any],
    progress: bool,
    stdout: int | None = None,
    on_exit: Callable[[int | None], None] = lambda status: None,
) -> Run:
    """Does what `watch` does, with the two further arguments that the command line needs. See `ResolvedWatch`."""
    if isinstance(command, str):
        raise InputError("The command must be a list of words, like ['python', 'train.py'].")
    if options.get("record") and options.get("interval") is None:
        options = {**options, "interval": RECORDING_INTERVAL_S}
    path, words, settings = paths_in([data])[0], [str(word) for word in command], fill(WatchSettings, options)
    resolved = ResolvedWatch(path, words, settings, stdout, on_exit)
    with open_cluster(hosts=settings.hosts) as cluster:
        experiment = WATCH_ON_HOSTS if settings.hosts else WATCH
        return _conducted(experiment, resolved, settings.out, listening(progress, not command), cluster)


@keywords_from(LogSettings)
def correlate(*, progress: bool = True, **options: Any) -> Run:
    """Gives a watch's answer from logs of a job that has ended.

    `options` are those of `feedcheck correlate`, with underscores:
    `correlate(gpu_log="gpus.csv", read_log="iostat.txt", mount="nvme0n1")`. Times may be `datetime`s.
    """
    settings = fill(LogSettings, options)
    with listening(progress) as tell:
        result = Run(correlate_and_save(settings, tell))
    return _with_page(result)


def _conducted(
    experiment: Experiment[Any, Any, Any],
    resolved: Resolved,
    out: str | None,
    listener: AbstractContextManager[Listener],
    cluster: Cluster | None = None,
    failover: FailoverPlan | None = None,
    member: Member | None = None,
    plots: bool = True,
) -> Run:
    """Runs the experiment, and writes the page for whatever it saved, even if it failed."""
    resolved = with_modelled_ratio(resolved)
    try:
        with listener as tell:
            result = Run(conduct_and_save(experiment, resolved, out, tell, failover, cluster, member))
    except (FeedcheckError, Interrupted) as error:
        if error.folder and not error.unsaved:
            with suppress(FeedcheckError):
                Run(error.folder).report(plots=plots)
        raise
    return _with_page(result, plots)


def _with_page(result: Run, plots: bool = True) -> Run:
    try:
        result.report(plots=plots)
    except FeedcheckError as error:
        elsewhere = shlex.join(["feedcheck", "report", str(result.folder), "--out", "FILE"])
        error.args = (f"{error} The run is saved, and {elsewhere} writes its page elsewhere.",)
        error.folder = result.folder
        raise
    return result


def measured_before(error: FeedcheckError | Interrupted) -> Result | None:
    """What had been measured when the error came, whether or not it could be saved."""
    if error.unsaved:
        is_acceptance = isinstance(error.unsaved, Acceptance)
        return Result(error.unsaved, acceptance_answer.answer_of if is_acceptance else run_page.answer_of)
    return load(error.folder) if error.folder else None


def load(folder: PathLike) -> Any:
    """Opens a run folder, from this release or any earlier one. It gives a `Run`, or what `accept` gave."""
    path = Path(paths_in([folder])[0]).absolute()
    return AcceptanceResult(found) if (found := acceptance_folder(path)) else Run(path)


def on_cluster(
    settings_type: type[SettingsT], options: Mapping[str, Any], measure: Callable[[SettingsT, Cluster], ResultT]
) -> ResultT:
    """Gives what `measure` gives. Under `mpi`, only rank 0 calls it and writes metrics, and the others get None."""
    with MetricsFile(options) as metrics:
        if not options.get("mpi"):
            metrics.begin()
        settings: Any = fill(settings_type, options)
        with open_cluster(settings.mpi, settings.hosts) as cluster:
            if cluster is None:
                return cast(ResultT, None)
            if settings.mpi:
                metrics.begin()
            result = measure(settings, cluster)
            metrics.end(result)
            return result
