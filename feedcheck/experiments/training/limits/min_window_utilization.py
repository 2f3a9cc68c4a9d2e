"""The utilization in each point's worst 10 s."""

from collections.abc import Iterator

from feedcheck.analysis.rate import WORST_WINDOW_S
from feedcheck.experiments.limit import SHARE, Bound, Limit, Reading
from feedcheck.experiments.training.limits.readings import judged_points, reading_at, share_not_warm
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.record import Summary


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    for point in judged_points(run):
        if (worst := point.worst_window_utilization) is None:
            yield reading_at(point, None)
            continue
        # An epoch's worst stretch is no better than its mean, and only its cold share is sure.
        worst = min(worst, point.utilization or 0)
        yield reading_at(point, worst, (worst * share_not_warm(point), worst))


def _lacks(run: ResolvedRun, promised: float) -> str | None:
    return "a duration of 10 s or more" if (run.setup.duration_s or WORST_WINDOW_S) < WORST_WINDOW_S else None


LIMIT = Limit(
    "min_window_utilization",
    Bound.AT_LEAST,
    SHARE,
    _read,
    lacks=_lacks,
    words="The GPUs are busy at least {} of any 10 s",
)
