"""What the limits that are held against each point share."""

from dataclasses import replace
from typing import NamedTuple

from feedcheck.analysis.thresholds import COLD, SETTLED_SUPPLY
from feedcheck.base.measured import reaches
from feedcheck.experiments.limit import Reading
from feedcheck.experiments.training.answer.sentences import why_sample_unknown
from feedcheck.experiments.training.conclude.causes import host_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.experiments.training.conclude.search import gpus_found_by_search
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.training_record import Point, Summary

_CHECKPOINT_RESERVATIONS = {
    "warm": "The checkpoints' folder is not on storage whose writes can be trusted.",
    "elsewhere": "The checkpoints did not go to the data's storage. If that is meant, add checkpoint_elsewhere = true.",
}
HOST_SET_THE_LIMIT = "The test host's CPUs set the limit, not the storage. Use a host with more cores."
_WARM = "Its reads were not all proven cold."


def judged_points(run: Summary) -> list[Point]:
    """After a search, the other counts were tried only to find the largest that is fed."""
    found = gpus_found_by_search(run)
    return [point for point in run.points if not found or point.gpus == found]


def host_limit_at(point: Point) -> str | None:
    """Says so if the test host starved this point, which then shows nothing against the storage."""
    return HOST_SET_THE_LIMIT if point.cause == "client" else None


def host_limit_of_ceiling(run: Summary) -> str | None:
    return HOST_SET_THE_LIMIT if host_bound(best_trial(run.raw)) else None


def checkpoint_reservation(run: Summary) -> str | None:
    """Why the checkpoints' times are not those of the storage under test, if so."""
    return _CHECKPOINT_RESERVATIONS[run.checkpoint_doubt] if run.checkpoint_doubt else None


def reading_at(point: Point, value: float | None, interval: tuple[float, float] | None = None) -> Reading:
    """A point's figure. It cannot pass on reads that were warm, nor fail where the test host was the limit."""
    measured = bool(point.utilization and point.utilization_interval)
    return Reading(
        value if measured else None,
        point.gpus,
        interval,
        no_pass=(None if point.too_close else point.reason) or _warm(point),
        no_fail=host_limit_at(point),
    )


def time_at(point: Point, value: float | None) -> Reading:
    """A time that was measured at a point. It needs cold reads, but not a steady rate."""
    return replace(reading_at(point, value), no_pass=_warm(point))


def fraction_not_warm(point: Point) -> float:
    """The cold fraction, with the benefit of the doubt that buffers leave even where every read is cold."""
    return min(1.0, (point.cold_fraction or 0) + SETTLED_SUPPLY)


def _warm(point: Point) -> str | None:
    return None if reaches(point.cold_fraction, COLD) else point.reason or _WARM


def unreached(run: Summary) -> str | None:
    """Why the reads may not have come from the storage, if so."""
    if not (points := judged_points(run)):
        return why_sample_unknown(run) or "No GPU count was measured."
    return next(filter(None, map(_warm, points)), None)


class GpuDemand(NamedTuple):
    gpus: int
    samples_per_s: float


def least_demand(run: ResolvedRun) -> GpuDemand | None:
    """The fewest GPUs that a check tries, and the samples/s that they ask for, if that is known beforehand."""
    if not run.setup.gpu_rate or not run.planned_gpus:
        return None
    gpus = min(run.planned_gpus)
    return GpuDemand(gpus, gpus * run.setup.gpu_rate)


def rate_at(point: Point, value: float | None, proven: float | None, most: float = 1.0) -> Reading:
    """A figure that rises and falls with the steps, and so shares their margin.

    Only the fraction `proven` of it is sure, and it may be up to `most` times higher still.
    """
    if value is None or not point.utilization or not point.utilization_interval:
        return reading_at(point, None)
    low, high = (end / point.utilization for end in point.utilization_interval)
    return reading_at(point, value, (value * low * (proven or 0), value * high * most))


def capped_by_demand(reading: Reading, promised: float, demand: float, unit: str) -> Reading:
    """The storage is not at fault where the GPUs never asked for what was promised."""
    if promised <= demand:
        return reading
    return replace(reading, no_fail=f"These GPUs ask for only {demand:,.1f} {unit}. Add GPUs, or use min_ceiling_mb_s.")


def why_untrusted(run: Summary) -> str | None:
    """Why the run's figures cannot be trusted, if so. Being too close to the pass level to call is no such reason."""
    if run.settings.workload_has_checkpoints and run.checkpoint_doubt:
        return checkpoint_reservation(run)
    flawed = [point for point in run.points if point.verdict == "inconclusive" and not point.too_close]
    sound = run.verdict != "inconclusive" or (run.complete and run.points and not flawed)
    if sound or gpus_found_by_search(run):
        return None
    return next((point.reason for point in flawed), None) or why_sample_unknown(run) or "The run is inconclusive."
