"""The figures of one result, for metrics and histories. They are those that its `Kind` compares."""

from dataclasses import dataclass

from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.comparison import Change
from feedcheck.experiments.table import kind_of
from feedcheck.runs.record import Saved

#: A figure's name ends with its unit.
_UNITS = {
    "_mb_s": "MB/s",
    "_ops_s": "ops/s",
    "samples_per_s": "samples/s",
    "_ms": "ms",
    "_s": "s",
    "utilization": "fraction",
}


@dataclass(frozen=True)
class MeasuredFigure:
    #: Its key in the summary.
    name: str
    gpus: int | None
    value: float
    #: The fraction by which a second measurement may differ, going by this one's own interval.
    margin: float
    #: The storage may be worse than this, as where reads were not proven cold.
    doubtful: bool
    #: The storage may be better than this, since the test host set the limit.
    host_limited: bool


def unit_of(name: str) -> str:
    if name in QUANTITIES:
        return QUANTITIES[name].unit
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), "")


def is_time(name: str) -> bool:
    """Less of a time is better, and more of any other figure."""
    return unit_of(name) in ("s", "ms")


def measured_figures(run: Saved) -> list[MeasuredFigure]:
    """Set against itself, a run gives each figure that it has to compare."""
    return [_figure_of(run, change) for change in kind_of(run).comparable.changes(run, run)]


def _figure_of(run: Saved, change: Change) -> MeasuredFigure:
    comparable, checkable = kind_of(run).comparable, kind_of(run).checkable
    caveats = comparable.caveats(run, run, change)
    doubts = caveats.doubt, comparable.reservation(run, {change.metric}), checkable and checkable.reservation(run)
    return MeasuredFigure(
        name=change.metric,
        gpus=change.gpus,
        value=change.after,
        margin=max(map(abs, change.interval)) + caveats.leeway,
        doubtful=any(doubts),
        host_limited=bool(caveats.host_limit),
    )
