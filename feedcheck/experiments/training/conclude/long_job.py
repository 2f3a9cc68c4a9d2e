"""What else a long job would meet: checkpoints, and pauses that fell outside a point's measured time.

These corrections come last, and can only lower a verdict. The search uses the one for checkpoints as it goes.
"""

from collections.abc import Sequence

from feedcheck.analysis.array_cache import cache_reservation, fits, stated_bytes
from feedcheck.analysis.gpu_health import held_back, launch_bound
from feedcheck.analysis.rate import WORST_WINDOW_S
from feedcheck.base.units import percent
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.verdict import reason_of, verdict_of, with_findings
from feedcheck.experiments.training.evidence import RunEvidence
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Finding
from feedcheck.runs.training_record import Point, Setup
from feedcheck.runtime.pauses import LEAST_PAUSE_S, Pause

#: The least that a reader's buffers cover: so many steps, and so long.
_BUFFERED_STEPS, _BUFFERED_S = 2, 0.2
#: Where a checkpoint takes all of its period, the GPUs would never run. A point's figures must stay above zero.
_LEAST_TRAINING = 0.01
#: Checkpoints that cost less of the time than this are no cause.
_WORTH_NAMING = 0.02


def storage_pauses(evidence: RunEvidence, ceiling_mb_s: float | None) -> list[Pause]:
    """The pauses of all stages, each cut to the time that the storage cannot have spent on large or slow reads."""
    mb_s = evidence.uneven.slow_mb_s if evidence.uneven else ceiling_mb_s
    cut = (Pause(each.start_s, each.start_s + each.idle_s(mb_s)) for each in evidence.pauses)
    return [each for each in cut if each.seconds >= LEAST_PAUSE_S * 0.75]


def for_long_job(
    points: Sequence[Point], setup: Setup, evidence: RunEvidence, pauses: Sequence[Pause], gpus: Sequence[Gpu] = ()
) -> list[Point]:
    """`gpus` are the real ones, if there are any."""
    if evidence.prepared is None:
        return []
    survey, corrected = evidence.prepared.survey, [with_checkpoints(point, setup) for point in points]
    # If more GPUs stay fed through the pauses, so do fewer.
    for place, point in reversed(list(enumerate(corrected))):
        if point.verdict == "fed" or point.too_close:
            corrected[place] = _with_pauses(point, setup, evidence, pauses)
            if corrected[place].verdict == "fed":
                break
    slowed = None if setup.gpu_rate else held_back(gpus)
    reason = _not_behind_cache(setup, evidence, survey) or slowed or launch_bound(points, setup)
    return [_not_fed(point, reason) for point in corrected]


def _not_behind_cache(setup: Setup, evidence: RunEvidence, survey: Survey) -> str | None:
    """Why the points may owe their rate to a cache of the stated size. Only the sweep reads from behind it."""
    data_bytes = survey.dataset.unique_bytes
    if evidence.array_cache or not stated_bytes(setup.array_cache):
        return None
    if fits(setup.array_cache, data_bytes):
        return cache_reservation(setup.array_cache, survey.mount, data_bytes)
    if evidence.swept_undisturbed:
        return None
    return "No read from behind the array's cache could be timed, as when the storage pauses. Run it again."


def _not_fed(point: Point, reason: str | None) -> Point:
    if not reason or not (point.verdict == "fed" or point.too_close):
        return point
    return point.changed(verdict="inconclusive", reason=reason, too_close=False)


def with_checkpoints(point: Point, setup: Setup) -> Point:
    """The point was measured between the checkpoints. In each period, the GPUs also stand still for one."""
    found, every_s = point.checkpoints, setup.checkpoint_every_s
    if not (setup.checkpoint_pauses and found and every_s and point.utilization and point.utilization_interval):
        return point
    mean_s = sum(found.writes_s) / len(found.writes_s)
    least, kept, most = (
        max(_LEAST_TRAINING, 1 - write_s / every_s) for write_s in (max(found.writes_s), mean_s, min(found.writes_s))
    )
    low, high = point.utilization_interval
    paused = point.changed(
        utilization=point.utilization * kept,
        utilization_interval=(low * least, high * most),
        samples_per_s=point.samples_per_s and point.samples_per_s * kept,
        read_mb_s=point.read_mb_s and point.read_mb_s * kept,
        worst_window_utilization=point.worst_window_utilization
        and min(point.worst_window_utilization, max(0.0, 1 - max(found.writes_s) / WORST_WINDOW_S)),
    )
    # Figures that are not trusted can still show that the checkpoints alone cost too much.
    if point.verdict == "inconclusive" and not point.too_close and most >= setup.pass_level:
        return paused
    if verdict_of(paused, setup.pass_level) == "starved":
        finding = Finding(
            cause="writes",
            evidence=f"They pause {mean_s:.1f} s for a checkpoint every {every_s:g} s, which costs "
            f"{percent(1 - kept)} of their time.",
            advice="Write checkpoints less often, or to faster storage. If the job writes them in the background, "
            "give --async-checkpoint.",
        )
        own = [finding] if 1 - kept >= _WORTH_NAMING or not point.findings else []
        findings = [*own, *point.findings] if kept < point.utilization else [*point.findings, *own]
        return with_findings(paused, findings).changed(verdict="starved", reason=None, too_close=False)
    if point.verdict == "fed" and verdict_of(paused, setup.pass_level) != "fed":
        return paused.changed(verdict="inconclusive", reason=reason_of(paused, setup, None), too_close=True)
    return paused


def _with_pauses(point: Point, setup: Setup, evidence: RunEvidence, pauses: Sequence[Pause]) -> Point:
    """Pauses elsewhere in the run could as well have come in the measured time: the longest, or all at their rate."""
    trace = evidence.points[point.gpus].traces[0]
    start_s, end_s = trace.starts_s[trace.window().start], trace.starts_s[trace.window().stop]
    outside = [each for each in pauses if each.end_s < start_s or each.start_s > end_s]
    if not outside or not point.measured_s or not point.utilization_interval:
        return point
    buffered_s = max(_BUFFERED_STEPS * trace.step_s, _BUFFERED_S)
    losses_s = [max(0.0, each.seconds - buffered_s) for each in outside]
    observed_s = max(evidence.observed_s, point.measured_s + sum(losses_s))
    least = min(point.measured_s / (point.measured_s + max(losses_s)), 1 - sum(losses_s) / observed_s)
    low, high = point.utilization_interval
    point = point.changed(utilization_interval=(min(low, least), high))
    if least >= setup.pass_level:
        return point
    longest_s = max(each.seconds for each in outside)
    reason = (
        f"The storage stopped for up to {longest_s:.1f} s outside the {point.measured_s:.0f} s that were measured, "
        "which would starve the GPUs if it recurs. Look at the storage's log, and measure for longer with --duration."
    )
    return _not_fed(point, reason)
