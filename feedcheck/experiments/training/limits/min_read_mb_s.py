"""The rate of cold reads at each point."""

from collections.abc import Iterator

from feedcheck.base.units import MB, format_mb_s, plural
from feedcheck.experiments.limit import MB_S, Bound, Limit, Reading
from feedcheck.experiments.readiness import Readiness
from feedcheck.experiments.training.limits.readings import capped_by_demand, judged_points, least_demand, rate_at
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.record import Summary

#: The mean size of a sample is itself estimated.
_SIZE_DOUBT = 1.02


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    for point in judged_points(run):
        # What only filled buffers would not go on being read.
        consumed_mb_s = point.demand_mb_s * (point.utilization or 0) * (point.sample_size_ratio or 1)
        reading = rate_at(point, point.read_mb_s, min(1, consumed_mb_s / (point.read_mb_s or 1)))
        yield capped_by_demand(reading, promised, point.demand_mb_s)


def _out_of_reach(run: ResolvedRun, promised: float, found: Readiness) -> str | None:
    """Shuffled reads fetch more than the GPUs use, by a factor that only the run shows."""
    if not (least := least_demand(run)) or not found.dataset or found.dataset.access != "stream":
        return None
    demand_mb_s = least.samples_per_s * found.dataset.mean_sample_bytes / MB
    if promised <= demand_mb_s * _SIZE_DOUBT:
        return None
    return (
        f"the demand of {plural(least.gpus, 'GPU')} is only {format_mb_s(demand_mb_s)}. Give more gpus, or promise "
        'min_ceiling_mb_s, or use test = "read"'
    )


LIMIT = Limit("min_read_mb_s", Bound.AT_LEAST, MB_S, _read, words="Reads at least {}", out_of_reach=_out_of_reach)
