"""A run, as the runtime, a spec and the reports see it."""

from dataclasses import replace

from feedcheck.catalogs.workloads import load_workload
from feedcheck.experiments.kind import Checkable, Kind, SignOffFacts
from feedcheck.experiments.limit import Limit
from feedcheck.experiments.training import page, readiness
from feedcheck.experiments.training.answer import sentences, tables
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.experiments.training.conclude.overstated_rates import why_overstated
from feedcheck.experiments.training.conclude.search import gpus_found_by_search
from feedcheck.experiments.training.conclude.stopping import CHECK, THOROUGH
from feedcheck.experiments.training.conclude.summary import conclude
from feedcheck.experiments.training.evidence import RunEvidence
from feedcheck.experiments.training.limits import LIMITS
from feedcheck.experiments.training.plan.run import measure
from feedcheck.experiments.training.resolve import ResolvedRun, resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Summary
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runtime.experiment import Experiment

TRAINING = Experiment(RunEvidence, measure, conclude, timeline=lambda evidence: evidence.moments)


class TrainingChecks(Checkable[RunSettings, ResolvedRun, Summary]):
    command = "run"
    experiment = TRAINING
    settings = RunSettings
    limits = tuple(LIMITS.values())
    rivals = (("gpu_model", "gpu_rate"), ("duration", "epochs"))
    look = staticmethod(readiness.look)
    estimate = staticmethod(readiness.estimate)
    lacks_for_events = staticmethod(readiness.lacks_for_events)
    undecidable = staticmethod(readiness.too_few_steps)

    def resolve(self, data: tuple[str, ...], settings: RunSettings, hosts: int) -> ResolvedRun:
        """A check that asks for no emulation needs real GPUs, and never falls back."""
        emulating = settings.gpu_model or settings.gpu_rate or load_workload(settings.workload).gpu_rate
        if settings.device == "auto" and not emulating:
            settings = replace(settings, device="emulated" if settings.gpus == "max" else "cuda")
        run = resolve(data, replace(settings, mpi=hosts > 1), hosts)
        if settings.duration:
            return replace(run, thorough=True)
        # With checkpoints, a point lasts two of their periods unless that is too short.
        duration_s = run.setup.duration_s and max(run.setup.duration_s, THOROUGH.least_s)
        return replace(run, setup=run.setup.changed(duration_s=duration_s), patience=CHECK, thorough=True)

    def default_limits(self, run: ResolvedRun) -> dict[Limit[RunSettings, ResolvedRun, Summary], float]:
        return {LIMITS["min_utilization"]: run.setup.pass_level}

    def baseline_mismatch(self, run: ResolvedRun, baseline: ResolvedRun | Summary) -> str | None:
        theirs = [point.gpus for point in baseline.points] if isinstance(baseline, Summary) else baseline.planned_gpus
        if not run.planned_gpus or set(run.planned_gpus) - set(theirs):
            return "lacks some of this check's GPU counts. Give both the same gpus"
        return None

    def datasets(self, run: ResolvedRun) -> tuple[str, ...]:
        return run.paths

    def scratch_folders(self, run: ResolvedRun) -> list[str]:
        return [run.setup.checkpoint_dir] if run.setup.checkpoint_dir and not run.setup.checkpoint_elsewhere else []

    def own_code(self, run: ResolvedRun) -> str | None:
        return run.reader.name if run.reader.own else None

    def logs_in_to(self, run: ResolvedRun) -> str | None:
        return run.array.url if run.array else None

    def reservation(self, run: Summary) -> str | None:
        """A point that is only too close to the pass level to call has sound figures."""
        flawed = [point for point in run.points if point.verdict == "inconclusive" and not point.too_close]
        sound = run.verdict != "inconclusive" or (run.complete and run.points and not flawed)
        if sound or gpus_found_by_search(run):
            return None
        return (
            next((point.reason for point in flawed), None)
            or sentences.why_sample_unknown(run)
            or "The run is inconclusive."
        )

    def why_overstated(self, run: Summary) -> str | None:
        return why_overstated(run.settings, run.mount, run.dataset)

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
        return SignOffFacts(figures, bool(run.points), run.hosts, [run.checkpoint_mount, *run.mirrors])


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
