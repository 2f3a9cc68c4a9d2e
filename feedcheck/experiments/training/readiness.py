"""What can be found out about a check of training before it runs."""

from feedcheck.analysis.rate import STEADY_STEPS
from feedcheck.experiments.location import room_in
from feedcheck.experiments.readiness import Ask, Estimate, Readiness
from feedcheck.experiments.survey import survey
from feedcheck.experiments.training.conclude.overstated_rates import why_overstated
from feedcheck.experiments.training.conclude.stopping import THOROUGH
from feedcheck.experiments.training.load.checkpoints import check_folder
from feedcheck.experiments.training.plan.preparation import check_dataset
from feedcheck.experiments.training.plan.run import THOROUGH_SPENDING_S
from feedcheck.experiments.training.plan.sweep import bytes_to_flush
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runtime.messages import Call

#: How long starting, the sweep and the raw ceiling take together.
_FIXED_S = 10.0
#: How long it takes to get a point ready.
_EMULATED_POINT_S, _REAL_POINT_S = 3.0, 60.0
_SEARCHED_POINTS = 6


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
        cache_work_bytes=bytes_to_flush(setup, found.dataset),
    )


def estimate(run: ResolvedRun) -> Estimate:
    setup, points = run.setup, len(run.planned_gpus) or _SEARCHED_POINTS
    readying_s = _FIXED_S + points * (_REAL_POINT_S if run.choice.framework else _EMULATED_POINT_S)
    if setup.duration_s:
        return Estimate(
            readying_s + min(THOROUGH_SPENDING_S, setup.duration_s) + points * setup.duration_s, setup.search
        )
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
