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
    kind = kind_of(run)
    checkable = kind.checkable
    all_doubtful = bool(checkable and (checkable.reservation(run) or checkable.why_overstated(run)))
    return [
        MeasuredFigure(
            name=each.metric,
            gpus=each.gpus,
            value=each.after,
            margin=max(map(abs, each.interval)),
            doubtful=all_doubtful or bool(kind.comparable.reservation(run, {each.metric})),
            host_limited=_is_host_limited(run, each),
        )
        # Set against itself, a run gives each figure that it has to compare.
        for each in kind.comparable.changes(run, run)
    ]


def _is_host_limited(run: Saved, figure: Change) -> bool:
    """Whether a limit on this figure could not be failed, however easy it was to meet."""
    checkable = kind_of(run).checkable
    limits = (x for x in (checkable.limits if checkable else ()) if x.name.partition("_")[2] == figure.metric)
    return any(each.no_fail and each.gpus == figure.gpus for limit in limits for each in limit.read(run, 0, None))
