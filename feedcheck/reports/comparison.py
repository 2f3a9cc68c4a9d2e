"""A comparison, in words and as a page."""

from collections.abc import Iterable, Sequence

import plotly.graph_objects as go

from feedcheck.acceptance.record import EXIT_STATUS
from feedcheck.base.answer import NOT_MEASURED, Answer, Table, TonedCell
from feedcheck.experiments.baseline import LOSS, reason_with_name
from feedcheck.experiments.comparison import (
    BaselineResult,
    Change,
    ComparisonRecord,
    OutcomeChange,
    Pair,
    change_in_words,
    direction_of,
    metric_name,
    value_in_words,
)
from feedcheck.reports.html import render
from feedcheck.runs.codes import Code

_FINDINGS = {"noise": "only noise", "unclear": "too noisy to tell"}
_HEADLINES = {
    "passed": "PASSED: no figure of run {place} is clearly more than {loss} worse than in run 1",
    "inconclusive": "INCONCLUSIVE: run {place} is not shown to be as good as run 1, within {loss}",
}


def _signed(change: float) -> str:
    return f"{round(change * 100, 1) or 0:+.1f}"


def _finding(change: Change) -> str:
    said = _FINDINGS.get(change.finding) or direction_of(change)
    return TonedCell(f"{said}: worse", "failed") if change.is_worse else said


def _went(each: OutcomeChange) -> str:
    return f"{each.check} went from {each.before} to {each.after}"


def _by_weight(changes: Iterable[Change]) -> list[str]:
    """Of a watched job, the change in its GPUs' utilization matters most. Of equal changes, that in MB/s says most."""

    def weight(change: Change) -> tuple[bool, float]:
        size = round(abs(change.change), 2) + 0.02 * (change.metric == "read_mb_s")
        return change.metric == "utilization" and not change.gpus, size

    return [change_in_words(change) for change in sorted(changes, key=weight, reverse=True)]


def _what_got_worse(pair: Pair) -> list[str]:
    """With a limit on the loss, only the figures that fail it count."""
    failed = {(each.check, each.metric, each.gpus) for each in pair.against_baseline if each.outcome == "failed"}
    worse = (x for x in pair.changes if ((x.check, x.metric, x.gpus) in failed if pair.outcome else x.is_worse))
    return [*(_went(each) for each in pair.outcomes if each.is_worse), *_by_weight(worse)]


def _lines(place: int, pair: Pair, max_loss: float | None) -> list[str]:
    worse = _what_got_worse(pair)
    if max_loss and pair.outcome:
        usual = f"{pair.outcome.upper()}: run {{place}} is worse than run 1, with a loss of {{loss}} allowed"
        headline = _HEADLINES.get(pair.outcome, usual).format(place=place, loss=LOSS.as_promised(max_loss))
        return [headline, *(f"Worse: {each}." for each in worse)]
    if pair.verdict == "alike":
        return [f"ALIKE: run {place} differs from run 1 only by noise"]
    if pair.verdict == "unclear":
        return [f"UNCLEAR: cannot tell whether run {place} differs from run 1", pair.reason or ""]
    real = (change for change in pair.changes if change.finding in ("higher", "lower"))
    first, *_ = worse or [*(_went(each) for each in pair.outcomes if each.differs), *_by_weight(real)]
    return [f"DIFFERENT: in run {place}, {first}", *(f"Also worse: {each}." for each in worse[1:])]


def _figure_cells(figure: Change | BaselineResult, before: str, after: str) -> dict[str, str]:
    """`before` and `after` are the headers of the two values."""
    metric, values = figure.metric or NOT_MEASURED, {before: figure.before, after: figure.after}
    return {
        "Check": figure.check or "",
        "GPUs": str(figure.gpus or NOT_MEASURED),
        "What": metric_name(metric, figure.gpus),
        **{key: NOT_MEASURED if value is None else value_in_words(metric, value) for key, value in values.items()},
    }


def baseline_row(figure: BaselineResult, before: str = "Run 1", after: str = "This run") -> dict[str, str]:
    return _figure_cells(figure, before, after) | {
        "Loss %": NOT_MEASURED if figure.loss is None else _signed(figure.loss).removeprefix("+"),
        "Interval %": " to ".join(map(_signed, figure.interval)).replace("+", "") if figure.interval else NOT_MEASURED,
        "Verdict": TonedCell(figure.outcome) if figure.outcome != "not judged" else figure.outcome,
    }


def _change_row(change: Change) -> dict[str, str]:
    return _figure_cells(change, "Run 1", "This run") | {
        "Change %": _signed(change.change),
        "Interval %": " to ".join(map(_signed, change.interval)),
        "Finding": _finding(change),
    }


def changes_table(comparison: ComparisonRecord) -> Table:
    rows = [
        {"Run": str(place), **row}
        for place, pair in enumerate(comparison.comparisons, start=2)
        for row in (map(baseline_row, pair.against_baseline) if pair.outcome else map(_change_row, pair.changes))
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


def _undecided_notes(comparison: ComparisonRecord) -> list[str]:
    notes = (
        f"Run {place}{f', {each.check}' if each.check else ''}: {reason_with_name(each)}"
        for place, pair in enumerate(comparison.comparisons, start=2)
        for each in pair.against_baseline
        if each.outcome in ("inconclusive", "not judged")
    )
    return list(dict.fromkeys(notes))


def _warning_notes(comparison: ComparisonRecord) -> list[str]:
    """The lines of an unclear pair have already said if it has nothing in common."""
    unclear = tuple(f"{pair.run} and " for pair in comparison.comparisons if pair.verdict == "unclear")
    return [
        x.message for x in comparison.warnings if x.code != Code.NO_COMMON_POINTS or not x.message.startswith(unclear)
    ]


def answer_of(comparison: ComparisonRecord) -> Answer:
    """The runs that got worse come first."""
    ranks: dict[str | None, int] = {outcome: rank for rank, outcome in enumerate(EXIT_STATUS)}
    pairs = sorted(
        enumerate(comparison.comparisons, start=2),
        key=lambda x: (ranks.get(x[1].outcome, 0), not _what_got_worse(x[1])),
    )
    lines = [line for place, pair in pairs for line in _lines(place, pair, comparison.max_loss)]
    others = (f"run {place} is {name}" for place, name in enumerate(comparison.runs[1:], start=2))
    lines.append("; ".join([f"Run 1 is {comparison.runs[0]}", *others]) + ".")
    tables = [changes_table(comparison), differences_table(comparison), outcomes_table(comparison)]
    notes = [*_undecided_notes(comparison), *_warning_notes(comparison)]
    return Answer(lines, tables, notes=notes, tone=comparison.outcome or "")


def page_of(comparison: ComparisonRecord, answers: Sequence[Answer], figures: dict[str, go.Figure]) -> str:
    """`answers` has each compared run's own answer, in their order."""
    sides = list(zip(comparison.runs, answers, strict=True))
    answer = answer_of(comparison)
    return render("compare.html", figures, answer=answer, sides=sides, soft_line=len(answer.lines) - 1)
