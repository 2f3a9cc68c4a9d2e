"""The rate of all GPUs together, at each point."""

import math
from collections.abc import Iterator

from feedcheck.base.options import number, within
from feedcheck.experiments.limit import Bound, Limit, Reading, Unit
from feedcheck.experiments.training.limits.readings import capped_by_demand, judged_points, rate_at
from feedcheck.runs.record import Summary


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    for point in judged_points(run):
        demand = point.synthetic_samples_per_s if run.device == "emulated" else math.inf
        yield capped_by_demand(rate_at(point, point.samples_per_s, point.cold_fraction), promised, demand)


LIMIT = Limit("min_samples_per_s", Bound.AT_LEAST, Unit(within(number, 0.001, 1e12)), _read)
