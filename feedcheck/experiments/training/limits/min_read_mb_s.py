"""The rate of cold reads at each point."""

from collections.abc import Iterator

from feedcheck.experiments.limit import MB_S, Bound, Limit, Reading
from feedcheck.experiments.training.limits.readings import capped_by_demand, judged_points, rate_at
from feedcheck.runs.record import Summary


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    for point in judged_points(run):
        # What only filled buffers would not go on being read.
        consumed_mb_s = point.demand_mb_s * (point.utilization or 0) * (point.sample_size_ratio or 1)
        reading = rate_at(point, point.read_mb_s, min(1, consumed_mb_s / (point.read_mb_s or 1)))
        yield capped_by_demand(reading, promised, point.demand_mb_s)


LIMIT = Limit("min_read_mb_s", Bound.AT_LEAST, MB_S, _read)
