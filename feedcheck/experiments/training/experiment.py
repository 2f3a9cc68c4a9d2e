"""A run as an experiment: how it is run and shown, and how a spec looks it over and checks it."""

from dataclasses import replace

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.analysis.rate import STEADY_STEPS
from feedcheck.base.errors import InputError
from feedcheck.base.units import format_bytes, format_duration, format_mb_s, plural
from feedcheck.catalogs.workloads import load_workload
from feedcheck.experiments.baseline import differences_in_words
from feedcheck.experiments.kind import Checkable, Kind, SignOffFacts
from feedcheck.experiments.limit import Limit
from feedcheck.experiments.location import room_in
from feedcheck.experiments.readiness import Ask, Estimate, Readiness
from feedcheck.experiments.server_sets import for_check
from feedcheck.experiments.survey import survey
from feedcheck.experiments.training import page
from feedcheck.experiments.training.answer import sentences, tables
from feedcheck.experiments.training.conclude.comparison import RUNS, load_of
from feedcheck.experiments.training.conclude.stopping import CHECK, THOROUGH
from feedcheck.experiments.training.conclude.summary import conclude
from feedcheck.experiments.training.conclude.verdict import why_overstated
from feedcheck.experiments.training.evidence import RunEvidence
from feedcheck.experiments.training.follow_ups import follow_ups, joined
from feedcheck.experiments.training.limits import LIMITS
from feedcheck.experiments.training.load.checkpoints import check_folder
from feedcheck.experiments.training.plan.preparation import check_dataset
from feedcheck.experiments.training.plan.run import THOROUGH_SPENDING_S, measure
from feedcheck.experiments.training.plan.sweep import bytes_to_flush
from feedcheck.experiments.training.readings import judged_points, unreached, why_untrusted
from feedcheck.experiments.training.resolve import ResolvedRun, resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runs.training_record import Summary
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment
from feedcheck.runtime.messages import Call

TRAINING = Experiment(
    RunEvidence, measure, conclude, timeline=lambda evidence: evidence.moments, follow_ups=follow_ups, joined=joined
)
#: How long starting, the sweep and the raw ceiling take together.
_FIXED_S = 10.0
#: How long it takes to get a point ready.
_EMULATED_POINT_S, _REAL_POINT_S = 3.0, 60.0
_SEARCHED_POINTS = 6
#: A point that read this fraction of the data has met its slow files.
_MOST_OF_THE_DATA = 0.9
#: In a group, the dataset must be so many times the array's cache, which then serves at most a tenth of the reads.
_TIMES_THE_CACHE = 10


def _cached_beside_others(cache: StatedCache | None, data_bytes: int) -> str | None:
    """GPUs read files at random, so the array's cache serves about that fraction of the data which it holds."""
    least_bytes = _TIMES_THE_CACHE * stated_bytes(cache)
    if data_bytes >= least_bytes:
        return None
    return (
        "Beside other loads, the array's cache may serve much of this dataset and hide what they take from its disks. "
        f"Use a dataset of {format_bytes(least_bytes)} or more, or give --array-cache included."
    )


def look(run: ResolvedRun, ask: Ask) -> Readiness:
    setup, needed_bytes, free_bytes = run.setup, 0, None
    (found,) = ask(Call(survey, run.paths, None, setup.mirrors, run.sample_options), here_only=True)
    if not found.dataset.unknown_sample:
        check_dataset(found.dataset, run, run.paths[0])
    if setup.checkpoint_dir and setup.checkpoint_bytes:
        ask(Call(check_folder, setup.checkpoint_dir, setup.checkpoint_bytes, setup.data))
        (room,) = ask(Call(room_in, setup.checkpoint_dir), here_only=True)
        needed_bytes, free_bytes = setup.checkpoint_bytes * run.hosts, room.bytes
    unproven = found.proof.obstacle and f"Cold reads cannot be proven: {found.proof.obstacle}."
    return Readiness(
        obstacle=found.dataset_summary.sample_doubt or unproven,
        dataset=found.dataset_summary,
        needed_bytes=needed_bytes,
        free_bytes=free_bytes,
        cache_reservation=why_overstated(setup, found.mount, found.dataset_summary),
        cache_reservation_beside_others=_cached_beside_others(setup.array_cache, found.dataset_summary.unique_bytes),
        cache_work_bytes=bytes_to_flush(setup, found.dataset),
    )


def estimate(run: ResolvedRun) -> Estimate:
    """Each smaller set of servers has only the largest point."""
    whole, smaller = _estimate_of_one(run), _estimate_of_one(replace(run, setup=run.setup.changed(gpus=[1])))
    return whole._replace(seconds=whole.seconds + len(run.sets.counts) * smaller.seconds)


def _estimate_of_one(run: ResolvedRun) -> Estimate:
    setup, points = run.setup, len(run.planned_gpus) or _SEARCHED_POINTS
    readying_s = _FIXED_S + points * (_REAL_POINT_S if run.choice.framework else _EMULATED_POINT_S)
    if setup.duration_s:
        spending_s = min(THOROUGH_SPENDING_S, setup.duration_s)
        return Estimate(readying_s + spending_s + points * setup.duration_s, setup.search, setup.duration_s)
    measuring_s = 0 if setup.epochs else (points - 1) * run.patience.least_s + THOROUGH.least_s
    return Estimate(readying_s + THOROUGH_SPENDING_S + measuring_s, setup.search or bool(setup.epochs))


def too_few_steps(run: ResolvedRun) -> str | None:
    """Why no rate could be judged, if the duration is too short for that."""
    setup = run.setup
    if not setup.gpu_rate or not setup.duration_s:
        return None
    least_s = STEADY_STEPS * setup.batch_size / setup.gpu_rate
    if setup.duration_s > least_s * (STEADY_STEPS - 1) / STEADY_STEPS:
        return None
    return f"a rate needs {STEADY_STEPS} steps, which take {least_s:,.3g} s. Give a longer duration"


def lacks_for_events(settings: RunSettings) -> str | None:
    if settings.epochs:
        return "a duration in place of epochs"
    return 'a count of gpus in place of "max"' if settings.gpus == "max" else None


def _gpus_in_words(run: Summary) -> str | None:
    if not (points := judged_points(run)):
        return None
    setup, largest = run.settings, points[-1]
    models = ", ".join(dict.fromkeys(gpu.name for gpu in run.gpus))
    emulated = "emulated" + (f" {setup.gpu_model.upper()}" if setup.gpu_model else "")
    real = f"real {models}".strip() + (" at an emulated step time" if run.steps_are_emulated else "")
    kind = {"emulated": emulated, "cpu": "CPU ranks in place of GPUs"}.get(run.device, real)
    rate = (
        f"{setup.gpu_rate:,.6g}"
        if setup.gpu_rate
        else f"a measured {largest.synthetic_samples_per_s / largest.gpus:,.1f}"
    )
    return (
        f"{', '.join(str(point.gpus) for point in points)} {kind}, each taking {rate} samples/s "
        f"({format_mb_s(largest.demand_mb_s / largest.gpus)}) of {setup.workload}"
    ) + (f", a recorded job whose reads were made {sentences.workers_in_words(setup)}" if setup.replay else "")


def _data_in_words(run: Summary) -> str | None:
    if not (dataset := run.dataset):
        return None
    size = ("" if dataset.bytes_exact else "about ") + format_bytes(dataset.bytes)
    files = plural(dataset.files, "file")
    return f"a dataset of {size} in {files} ({dataset.format}); {format_bytes(run.working_set_bytes)} of it read"


def _checkpoint_in_words(run: Summary) -> str | None:
    setup = run.settings
    if not setup.checkpoint_bytes or not setup.checkpoint_every_s:
        return None
    each = f" ({format_bytes(setup.checkpoint_bytes)} from each server)" if setup.hosts > 1 else ""
    return (
        f"{format_bytes(setup.checkpoint_bytes * setup.hosts)}{each} every {format_duration(setup.checkpoint_every_s)}"
    )


class TrainingChecks(Checkable[RunSettings, ResolvedRun, Summary]):
    command = "run"
    experiment = TRAINING
    settings = RunSettings
    limits = tuple(LIMITS.values())
    rivals = (("gpu_model", "gpu_rate"), ("duration", "epochs"))
    limits_measured_alone = ("min_ceiling_mb_s", "min_server_read_mb_s")
    look = staticmethod(look)
    estimate = staticmethod(estimate)
    lacks_for_events = staticmethod(lacks_for_events)
    undecidable = staticmethod(too_few_steps)

    def resolve(self, data: tuple[str, ...], settings: RunSettings, cluster: Cluster) -> ResolvedRun:
        """A check that asks for no emulation needs real GPUs, and never falls back."""
        workload = load_workload(settings.workload)
        emulating = settings.gpu_model or settings.gpu_rate or workload.gpu_rate or workload.files
        if settings.device == "auto" and not emulating:
            settings = replace(settings, device="emulated" if settings.gpus == "max" else "cuda")
        run = resolve(data, for_check(settings, len(cluster)), cluster)
        if run.setup.checkpoints_left_out:
            raise InputError(
                f"{settings.workload} has checkpoints, and the check would not write them. Add --checkpoint-dir, or "
                "promise only its reads with a copy of that file without checkpoint_bytes."
            )
        if settings.duration:
            return replace(run, thorough=True)
        # With checkpoints, a point lasts two of their periods unless that is too short.
        duration_s = run.setup.duration_s and max(run.setup.duration_s, THOROUGH.least_s)
        return replace(run, setup=run.setup.changed(duration_s=duration_s), patience=CHECK, thorough=True)

    def default_limits(self, run: ResolvedRun) -> dict[Limit[RunSettings, ResolvedRun, Summary], float]:
        return {LIMITS["min_utilization"]: run.setup.pass_level}

    def for_together(self, run: ResolvedRun) -> ResolvedRun:
        if run.setup.epochs:
            raise InputError("together needs a steady load. Give a duration in place of epochs.")
        if run.sets.counts:
            raise InputError("together measures one set of servers. Give servers one count, or drop it.")
        if len(run.planned_gpus) != 1:
            raise InputError("together needs a steady load. Give one count of GPUs, like gpus = 8.")
        return replace(run, setup=run.setup.changed(duration_s=run.setup.duration_s or THOROUGH.least_s))

    def uses_real_gpus(self, run: ResolvedRun) -> bool:
        return run.choice.device == "cuda"

    def baseline_mismatch(self, run: ResolvedRun, baseline: ResolvedRun | Summary) -> str | None:
        theirs = [point.gpus for point in baseline.points] if isinstance(baseline, Summary) else baseline.planned_gpus
        if not run.planned_gpus or set(run.planned_gpus) - set(theirs):
            return "lacks some of this check's GPU counts. Give both the same gpus"
        return None

    def other_settings(self, run: ResolvedRun, baseline: Summary) -> str | None:
        setups = baseline.settings, run.setup
        return differences_in_words(*(load_of(x) | {"gpus": "max" if x.search else sorted(x.gpus)} for x in setups))

    def gpu_model(self, of: ResolvedRun | Summary) -> str | None:
        return (of.settings if isinstance(of, Summary) else of.setup).gpu_model

    def datasets(self, run: ResolvedRun) -> tuple[str, ...]:
        return run.paths

    def scratch_folders(self, run: ResolvedRun) -> list[str]:
        return [run.setup.checkpoint_dir] if run.setup.checkpoint_dir and not run.setup.checkpoint_elsewhere else []

    def own_code(self, run: ResolvedRun) -> str | None:
        return run.reader.name if run.reader.own else None

    def workload_text(self, run: ResolvedRun) -> str | None:
        return run.setup.workload_text

    def reservation(self, run: Summary) -> str | None:
        return why_untrusted(run)

    def why_overstated(self, run: Summary) -> str | None:
        return why_overstated(run.settings, run.mount, run.dataset)

    def why_no_load(self, run: Summary) -> str | None:
        """GPUs are bound to idle during checkpoints and events, which are part of the load that the spec says."""
        if run.verdict == "starved" and run.cause != "writes" and not (run.disruptions and run.disruptions.events):
            return "Its GPUs starved, so its load was lighter than the spec says."
        return unreached(run)

    def why_overstated_beside_others(self, run: Summary) -> str | None:
        """The sweep times the array's disks and its slow files alone, so only the point shows them under load."""
        if not run.dataset:
            return None
        read_bytes = min((point.working_set_bytes for point in run.points), default=0)
        if run.uneven and read_bytes < _MOST_OF_THE_DATA * run.dataset.unique_bytes:
            return (
                "Some files are slow, and it may have read none of them beside the other loads. Move those files, or "
                "give a duration in which all the data is read."
            )
        return _cached_beside_others(run.settings.array_cache, run.dataset.unique_bytes)

    def mounts(self, run: Summary) -> list[Mount]:
        checkpoints = None if run.settings.checkpoint_elsewhere else run.checkpoint_mount
        return list(filter(None, [run.mount, checkpoints, *run.mirrors, *(host.mount for host in run.hosts)]))

    def mounts_reservation(self, run: Summary) -> str | None:
        return "The files lie on several mounts." if run.several_mounts else None

    def array_cache(self, run: Summary) -> StatedCache | None:
        return run.settings.array_cache

    def scope(self, run: Summary) -> str:
        real = "Real GPUs at an emulated step time" if run.steps_are_emulated else "Real GPUs"
        gpus = {"emulated": "Emulated GPUs", "cpu": "The CPU in place of GPUs"}.get(run.device, real)
        return f"{gpus}, testing the {run.scope} for {sentences.basis_of(run)}."

    def sign_off(self, run: Summary) -> SignOffFacts:
        figures = sentences.answer_of(run).tables[0]
        return SignOffFacts(
            figures,
            bool(run.points),
            run.hosts,
            [run.checkpoint_mount, *run.mirrors],
            gpus=_gpus_in_words(run),
            data=_data_in_words(run),
            checkpoint=_checkpoint_in_words(run),
        )


TRAINING_CHECKS = TrainingChecks()
KIND = Kind(
    Summary,
    rows="points",
    answer=sentences.answer_of,
    comparable=RUNS,
    checkable=TRAINING_CHECKS,
    facts=page.run_facts,
    figures=page.run_figures,
    compared_figures=page.compared_figures,
    template="run.html",
    template_values={"sentences": sentences, "tables": tables},
)
