"""The figures of one result, for metrics and histories."""

from dataclasses import replace

from feedcheck.experiments.comparison import Figure
from feedcheck.experiments.table import kind_of
from feedcheck.runs.record import Saved


def measured_figures(run: Saved) -> list[Figure]:
    """A doubt about the whole run becomes that of each figure."""
    comparable, checkable = kind_of(run).comparable, kind_of(run).checkable
    of_all = checkable.reservation(run) if checkable else None
    return [comparable.with_doubt(run, replace(each, doubt=each.doubt or of_all)) for each in comparable.figures(run)]
