"""The share of a baseline's samples/s that is lost, at each point."""

from collections.abc import Iterator

from feedcheck.base.options import share, within
from feedcheck.experiments.limit import SHARE, Bound, Limit, Reading, Unit
from feedcheck.experiments.training.conclude.comparison import change_in
from feedcheck.experiments.training.limits.readings import judged_points, reading_at, share_not_warm
from feedcheck.runs.record import Summary


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    for point in judged_points(run):
        if baseline and _load_of(baseline) != _load_of(run):
            unlike = "Its baseline ran another workload or GPU rate, so their samples/s do not compare."
            yield Reading(None, point.gpus, no_pass=unlike)
        elif not baseline or not baseline.complete or baseline.verdict == "inconclusive":
            yield Reading(None, point.gpus, no_pass="Its baseline is missing or inconclusive.")
        else:
            before = next((each for each in baseline.points if each.gpus == point.gpus), None)
            if before and (change := change_in("samples_per_s", before, point, between_runs=0)):
                # Reads that were warmer than the baseline's may hide a loss.
                as_cold = min(1.0, share_not_warm(point) / (before.cold_fraction or 1))
                yield reading_at(point, -change.change, (-change.interval[1], 1 - (1 + change.interval[0]) * as_cold))
            else:
                yield reading_at(point, None)


def _load_of(run: Summary) -> tuple[str, str, float | None]:
    return run.settings.workload, run.settings.precision, run.settings.gpu_rate


LIMIT = Limit(
    "max_loss",
    Bound.AT_MOST,
    Unit(within(share, 0.001, 0.99, '0.001 to 0.99, or a percentage like "5%"'), SHARE.show, '"5%"'),
    _read,
    words="At most {} of the baseline's samples/s is lost",
    needs_baseline=True,
)
