"""A comparison, in words and as a page."""

from collections.abc import Sequence

import plotly.graph_objects as go

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, TonedCell, format_fraction, number
from feedcheck.base.units import plural
from feedcheck.experiments.bench.quantities import QUANTITIES, format_figure
from feedcheck.experiments.comparison import Change, ComparisonRecord, Pair
from feedcheck.reports.html import render

_METRICS = {
    "samples_per_s": "samples/s",
    "utilization": "utilization",
    "read_mb_s": "read MB/s",
    "active_read_mb_s": "read MB/s",
    "ceiling_mb_s": "ceiling MB/s",
    "longest_outage_s": "longest outage, s",
    "recovery_s": "recovery, s",
}
_FINDINGS = {"higher": "higher", "lower": "lower", "noise": "only noise", "unclear": "too noisy to tell"}


def _signed(change: float) -> str:
    return f"{change * 100:+.1f}"


def _name(change: Change) -> str:
    """A bench's results go by their keys."""
    return change.metric if _is_of_bench(change) else _METRICS.get(change.metric, change.metric)


def _is_of_bench(change: Change) -> bool:
    return change.gpus is None and change.metric in QUANTITIES


def _value(change: Change, value: float) -> str:
    if _is_of_bench(change):
        return format_figure(value)
    return format_fraction(value) if change.metric == "utilization" else number(value)


def _finding(change: Change) -> str:
    """A time is said to be longer or shorter, and a rate higher or lower."""
    if change.finding in ("higher", "lower") and not change.metric.endswith(("mb_s", "ops_s", "per_s", "utilization")):
        return "longer" if change.finding == "higher" else "shorter"
    return _FINDINGS[change.finding]


def _line(place: int, pair: Pair) -> str:
    if pair.verdict == "alike":
        return f"ALIKE: run {place} differs from run 1 only by noise"
    if pair.verdict == "unclear":
        return f"UNCLEAR: run {place} is not shown to differ from run 1, nor to be alike"
    if changed := [each for each in pair.outcomes if each.differs]:
        worst_news = min(changed, key=lambda each: each.before != "passed")
        return f"DIFFERENT: in run {place}, {worst_news.check} went from {worst_news.before} to {worst_news.after}"
    real = [change for change in pair.changes if change.finding in ("higher", "lower")]
    # Of a watched job, the change in its GPUs' utilization matters most.
    real = [change for change in real if change.metric == "utilization" and not change.gpus] or real
    most = max(real, key=lambda change: round(abs(change.change), 2) + 0.02 * (change.metric == "read_mb_s"))
    at = f" at {plural(most.gpus, 'GPU')}" if most.gpus else ""
    at += f" in {most.check}" if most.check else ""
    return (
        f"DIFFERENT: in run {place}, {_name(most)}{at} is {format_fraction(abs(most.change))} {_finding(most)}, "
        f"from {_value(most, most.before)} to {_value(most, most.after)}"
    )


def changes_table(comparison: ComparisonRecord) -> Table:
    rows = [
        {
            "Run": str(place),
            "Check": change.check or "",
            "GPUs": str(change.gpus or NOT_MEASURED),
            "What": _name(change),
            "Run 1": _value(change, change.before),
            "This run": _value(change, change.after),
            "Change %": _signed(change.change),
            "Interval %": " to ".join(map(_signed, change.interval)),
            "Finding": _finding(change),
        }
        for place, pair in enumerate(comparison.comparisons, start=2)
        for change in pair.changes
    ]
    return Table.of(rows)


def differences_table(comparison: ComparisonRecord) -> Table:
    return Table(
        ["Run", "What differed", "Run 1", "This run"],
        [
            [str(place), each.name, each.before, each.after]
            for place, pair in enumerate(comparison.comparisons, start=2)
            for each in pair.differences
        ],
    )


def outcomes_table(comparison: ComparisonRecord) -> Table:
    return Table(
        ["Run", "Check", "Run 1", "This run"],
        [
            [str(place), each.check, *(TonedCell(x) if x else NOT_MEASURED for x in (each.before, each.after))]
            for place, pair in enumerate(comparison.comparisons, start=2)
            for each in pair.outcomes
        ],
    )


def answer_of(comparison: ComparisonRecord) -> Answer:
    lines = [_line(place, pair) for place, pair in enumerate(comparison.comparisons, start=2)]
    others = (f"run {place} is {name}" for place, name in enumerate(comparison.runs[1:], start=2))
    lines.append("; ".join([f"Run 1 is {comparison.runs[0]}", *others]) + ".")
    tables = [changes_table(comparison), differences_table(comparison), outcomes_table(comparison)]
    return Answer(lines, tables, notes=[warning.message for warning in comparison.warnings])


def page_of(comparison: ComparisonRecord, answers: Sequence[Answer], figures: dict[str, go.Figure]) -> str:
    """`answers` has each compared run's own answer, in their order."""
    sides = list(zip(comparison.runs, answers, strict=True))
    return render("compare.html", figures, answer=answer_of(comparison), sides=sides)
