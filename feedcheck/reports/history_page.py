"""A history, in words, as plots and as a page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from itertools import cycle
from typing import Any

import plotly.graph_objects as go

from feedcheck.analysis.level_changes import CONFIRMING_RESULTS, LEAST_CHANGE
from feedcheck.base.answer import NOT_MEASURED, Answer, Table, TonedCell
from feedcheck.base.figures import BLUE, GREY, ORANGE, RED, TEAL, styled
from feedcheck.base.units import all_of, percent, plural
from feedcheck.experiments.bench.quantities import format_figure
from feedcheck.experiments.comparison import figure_name
from feedcheck.reports.history import HistoryChange, HistoryRecord, HistorySeries, LeftOut
from feedcheck.reports.html import render

_MOST_ROWS, _MOST_NAMED, _MOST_FACTS, _MOST_PLOTS = 20, 5, 6, 60
Changed = tuple[HistorySeries, HistoryChange]


def _day(timestamp: str) -> str:
    return timestamp[:10]


def _marks(series: HistorySeries) -> list[str]:
    return ["doubtful"] * series.doubtful + [f"at load {series.load}"] * (series.load > 1)


def _name(series: HistorySeries) -> str:
    return figure_name(series.metric, series.gpus) + (f" ({', '.join(marks)})" if (marks := _marks(series)) else "")


def _value(series: HistorySeries, value: float) -> str:
    return percent(value) if series.unit == "fraction" else f"{format_figure(value)} {series.unit}".strip()


def _signed(change: HistoryChange) -> str:
    return f"{change.change * 100:+.0f} %"


def _when(change: HistoryChange) -> str:
    return f"{_day(change.since)} to {_day(change.at)}" if change.kind == "drift" else _day(change.at)


def _also(change: HistoryChange) -> list[str]:
    is_step = change.kind == "step"
    said = [
        f"{fact.name} from {fact.before} to {fact.after}"
        + (f" on {_day(fact.at)}" if is_step and fact.at != change.at else "")
        for fact in change.also_changed
    ]
    more = [f"and {len(said) - _MOST_FACTS} more, in --json"] * (len(said) > _MOST_FACTS)
    return ["the test host set the limit"] * change.host_limited + said[:_MOST_FACTS] + more


def _is_unconfirmed(change: HistoryChange) -> bool:
    return change.kind == "step" and change.results < CONFIRMING_RESULTS


def _ranked(history: HistoryRecord) -> list[Changed]:
    """Losses that last come first, and of those the surest, then the latest, and then the largest."""

    def rank(changed: Changed) -> tuple[Any, ...]:
        series, change = changed
        is_sure = not (series.doubtful or change.host_limited or _is_unconfirmed(change))
        return change.worse and change.lasts, is_sure, _day(change.since), round(abs(change.change), 1)

    return sorted(((series, change) for series in history.series for change in series.changes), key=rank, reverse=True)


def _lines(history: HistoryRecord, ranked: Sequence[Changed]) -> list[str]:
    times = sorted(point.started_at for series in history.series for point in series.points)
    repeated = [series for series in history.series if len(series.points) > 1]
    changed = sum(bool(series.changes) for series in repeated)
    basis = f"{plural(history.results, 'result')}, from {_day(times[0])} to {_day(times[-1])}."
    basis += f" {changed} of {plural(len(repeated), 'figure')} changed." * bool(changed)
    left_out = {each.folder for each in history.left_out}
    basis += f" {plural(len(left_out), 'folder')} left out." * bool(left_out)
    unclear = history.unclear_because[:_MOST_NAMED]
    if history.verdict == "unclear":
        first = unclear.pop(0)
        return [f"UNCLEAR: {first[0].lower()}{first[1:].removesuffix('.')}", *unclear, basis]
    if not ranked:
        least = percent(LEAST_CHANGE)
        return [f"NO CHANGE FOUND: none of {plural(len(repeated), 'figure')} moved {least} and beyond its noise", basis]
    series, change = ranked[0]
    way, size = change.change > 0, percent(abs(change.change))
    what = f"{'rose' if way else 'fell'} {size} on {_when(change)}"
    if change.kind == "drift":
        what = f"drifted {size} {'up' if way else 'down'} since {_day(change.since)}"
    detail = f"From {_value(series, change.before)} to {_value(series, change.after)}, in {series.test}."
    if _is_unconfirmed(change):
        detail += f" The new level rests on only {plural(change.results, 'result')}: test again."
    detail += " It has come back since." * (not change.lasts)
    also = "; ".join(_also(change))
    detail += f" Also changed then: {also}." if also else " Nothing else that feedcheck records changed then."
    return [f"{history.verdict.upper()}: {_name(series)} {what}", detail, *unclear, basis]


def _changes_table(ranked: Sequence[Changed]) -> Table:
    rows = [
        {
            "When": _when(change),
            "Test": series.test,
            "Figure": _name(series),
            "Change": TonedCell(
                f"{_signed(change)} {change.kind}" + ", unconfirmed" * _is_unconfirmed(change),
                "failed" if change.worse else "passed",
            ),
            "From": _value(series, change.before),
            "To": _value(series, change.after),
            "Also changed then": "; ".join(_also(change)),
        }
        for series, change in ranked
    ]
    return Table.of(rows, prose=("When", "Also changed then"))


def _series_table(history: HistoryRecord) -> Table:
    rows = [
        {
            "Test": series.test,
            "Figure": _name(series),
            "Host": series.host,
            "Results": f"{len(series.points):,}",
            "Last on": _day(series.points[-1].started_at),
            "First": _value(series, series.points[0].value),
            "Last": _value(series, series.points[-1].value),
            "Standard deviation": percent(series.noise) if len(series.points) > CONFIRMING_RESULTS else NOT_MEASURED,
        }
        for series in history.series
    ]
    return Table.of(rows)


def _left_out_table(history: HistoryRecord) -> Table:
    checks: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in history.left_out:
        checks[each.folder][each.reason] += filter(None, [each.check])
    rows = [
        [folder, " ".join(f"{all_of(names)}: {why}" if names else why for why, names in by_reason.items())]
        for folder, by_reason in checks.items()
    ]
    return Table(["Folder", "Why"], rows, (0, 1))


def answer_of(history: HistoryRecord) -> Answer:
    ranked = _ranked(history)
    table = _changes_table(ranked) if ranked else _series_table(history)
    notes = [f"{len(table.rows) - _MOST_ROWS:,} more rows are on the page."] * (len(table.rows) > _MOST_ROWS)
    if any(series.doubtful for series in history.series):
        notes.append("A doubtful figure may be too good, and is followed apart from sound ones. Its own page says why.")
    left_out = _left_out_table(history).rows
    notes += [f"Left out {folder}: {why}" for folder, why in left_out[-_MOST_NAMED:]]
    if len(left_out) > _MOST_NAMED:
        notes.append(f"The page names all {len(left_out):,} folders that were left out.")
    tone = {"slower": "failed", "unclear": "inconclusive"}.get(history.verdict, "")
    return Answer(_lines(history, ranked), [replace(table, rows=table.rows[:_MOST_ROWS])], notes=notes, tone=tone)


def _plotted(history: HistoryRecord) -> dict[tuple[str, str], list[HistorySeries]]:
    """The series of each plot, by its figure and its test. Those that changed come first."""
    plots: dict[tuple[str, str], list[HistorySeries]] = defaultdict(list)
    for series, _ in _ranked(history):
        plots[figure_name(series.metric, series.gpus), series.test] = []
    for series in history.series:
        plots[figure_name(series.metric, series.gpus), series.test].append(series)
    return {names: own for names, own in plots.items() if sum(len(series.points) for series in own) > 1}


def figures_of(history: HistoryRecord) -> dict[str, go.Figure]:
    return {f"{figure} in {test}": _plot(own, history.left_out) for (figure, test), own in _plotted(history).items()}


def _plot(own: Sequence[HistorySeries], left_out: Sequence[LeftOut]) -> go.Figure:
    traces, shapes, labels = [], [], []
    for series, colour in zip(own, cycle((BLUE, ORANGE, TEAL))):
        points, colour = series.points, GREY if series.doubtful else colour
        times = [point.started_at for point in points]
        name = ", ".join(_marks(series)) or "sound"
        symbols = ["circle-open" if point.host_limited else "circle" for point in points]
        marker = {"color": colour, "size": 4 if len(points) > 60 else 7, "symbol": symbols, "opacity": 0.6}
        values, folders = [point.value for point in points], [escape(point.folder) for point in points]
        shown = len(own) > 1 or series.doubtful
        traces += [
            go.Scatter(x=times, y=values, text=folders, mode="markers", marker=marker, name=name, showlegend=shown),
            go.Scatter(
                x=times,
                y=[point.level for point in points],
                mode="lines",
                line={"color": colour, "width": 1.5, "shape": "hv"},
                showlegend=False,
                hoverinfo="skip",
            ),
        ]
        for number, change in enumerate(series.changes):
            tone, is_drift = RED if change.worse else TEAL, change.kind == "drift"
            place = {"x0": change.since if is_drift else change.at, "x1": change.at, "y0": 0, "y1": 1, "yref": "paper"}
            look = {"fillcolor": tone, "opacity": 0.08} if is_drift else {"line": {"color": tone, "dash": "dot"}}
            shapes.append({"type": "rect" if is_drift else "line", **place, **look})
            text = {"text": _signed(change) + " drift" * is_drift, "font": {"color": tone}, "showarrow": False}
            labels.append(
                {"x": change.at, "y": 0.03 + 0.12 * (number % 3), "yref": "paper", "xanchor": "right", **text}
            )
    for at in (each.started_at for each in left_out if each.check == own[0].check and each.started_at):
        shapes.append({"type": "line", "x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "paper", "line": {"color": GREY}})
    is_fraction = own[0].unit == "fraction"
    axis = {"tickformat": ".0%"} if is_fraction else {"title": own[0].unit}
    layout = {"height": 260, "shapes": shapes, "annotations": labels, "yaxis": axis, "showlegend": True}
    return styled(go.Figure(traces, layout))


def page_of(history: HistoryRecord) -> str:
    plotted = _plotted(history)
    shown = list(plotted)[:_MOST_PLOTS]
    return render(
        "history.html",
        {f"plot{number}": _plot(plotted[names], history.left_out) for number, names in enumerate(shown)},
        answer=answer_of(history),
        folder=history.folder,
        titles=shown,
        unplotted=len(plotted) - len(shown),
        changes=_changes_table(_ranked(history)),
        series=_series_table(history),
        left_out=_left_out_table(history),
    )
