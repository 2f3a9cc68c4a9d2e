"""The search for the most GPUs that stay fed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feedcheck.analysis.rate import STEADY_STEPS
from feedcheck.analysis.thresholds import COLD
from feedcheck.base.measured import reaches
from feedcheck.runs.training_record import Point, SearchLimit, Summary

_LIMITS: dict[str | None, SearchLimit] = {
    "bandwidth": "storage",
    "uneven": "storage",
    "latency": "storage",
    "stalls": "storage",
    "link": "link",
    "client": "host",
    "cpu": "host",
    "straggler": "straggler",
}
#: A search tries at most so many counts. After the first few it may halve the gap in place of guessing.
_MOST_POINTS, _GUESSES = 14, 3
#: An interval of utilization that is wider than this says next to nothing.
_VAGUE = 0.2


@dataclass(frozen=True)
class SearchResult:
    gpus: int | None
    confirmed: bool
    #: None if there was no search.
    limit: SearchLimit | None


def _resolution(gpus: int) -> int:
    """Counts closer than 2 % cannot be told apart."""
    return max(1, gpus // 50)


def bounds(points: Sequence[Point]) -> tuple[Point | None, Point | None]:
    """The largest fed point below every starved one, and the smallest starved point."""
    ordered = sorted(points, key=lambda point: point.gpus)
    starved = next((point for point in ordered if point.verdict == "starved"), None)
    fed = [point for point in ordered if point.verdict == "fed" and (not starved or point.gpus < starved.gpus)]
    return fed[-1] if fed else None, starved


def gpus_found_by_search(summary: Summary) -> int | None:
    """The most GPUs that a search showed to be fed. It is None without a search, and where not even one was fed."""
    return summary.max_gpus if summary.settings.search and summary.max_gpus else None


def for_one_host(points: Sequence[Point], hosts: int) -> list[Point]:
    """Under MPI the search is over each server's GPUs."""
    return [point.changed(gpus=point.gpus // hosts) for point in points]


def _warm(point: Point) -> bool:
    return point.verdict == "inconclusive" and not reaches(point.cold_fraction, COLD)


def _width(point: Point) -> float:
    low, high = point.utilization_interval or (0, 1)
    return high - low


def next_count(points: Sequence[Point], first: int, most: int, pass_level: float) -> int | None:
    """Takes the points in the order in which they were tried. None ends the search."""
    if not points:
        return max(1, min(first, most))
    if len(points) >= _MOST_POINTS or sum(map(_warm, points)) > 1 or not points[-1].cold_fraction:
        return None
    vague = [x for x in points if x.verdict == "inconclusive" and (x.steps < STEADY_STEPS or _width(x) > _VAGUE)]
    if len(vague) > 1:
        return None  # The duration is too short for any count.
    fed, starved = bounds(points)
    low, high = fed.gpus if fed else 0, starved.gpus if starved else most + 1
    unclear = [point.gpus for point in points if low < point.gpus < high]
    step, latest = _resolution(low), points[-1]
    # Where GPUs wait, what they did get says how many it would feed. Where they do not, it says nothing.
    waited = (latest.utilization or 1) < 0.98
    guess = math.floor(latest.gpus * (latest.utilization or 0) / pass_level) if waited else 2 * latest.gpus
    if starved and len(points) >= _GUESSES and (not waited or (not fed and latest is starved)):
        guess = (low + high) // 2
    # The largest fed count is sought below the unclear ones, and then a starved one above them.
    for above, below in ((low, min(unclear, default=high)), (max(unclear, default=high), high)):
        if below - above > step:
            return max(above + 1 if starved or unclear else above + step, min(guess, below - step))
    return None


def search_result(points: Sequence[Point], most: int) -> SearchResult:
    fed, starved = bounds(points)
    if fed is None and (starved is None or starved.gpus > 1):
        return SearchResult(None, False, "unknown")
    gpus = fed.gpus if fed else 0
    if starved is None:
        return SearchResult(gpus, False, "search" if gpus + _resolution(gpus) > most else "unknown")
    # The count next to the limit may sit on the pass level itself, where no trial can decide.
    return SearchResult(gpus, starved.gpus - gpus <= 2 * _resolution(gpus), _LIMITS.get(starved.cause, "unknown"))
