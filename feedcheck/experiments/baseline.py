"""Holds every figure of a run to that of an earlier run, its baseline.

The figures are those that the experiment's `Comparable` gives for a comparison, so a new one needs no code here.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from feedcheck.base.parsers import parse_loss
from feedcheck.base.units import all_of, percent
from feedcheck.experiments.comparison import (
    Change,
    Comparable,
    HeldFigure,
    change_in_words,
    differences_between,
    figure_name,
)
from feedcheck.experiments.limit import FRACTION, Bound, Limit, Reading, Unit
from feedcheck.runs.record import Saved

S = TypeVar("S", bound=Saved)
LOSS = Unit(parse_loss, lambda loss: FRACTION.show(round(loss, 3) or 0), '"5%"', noun="fraction")
#: A pass must rule out a loss of so many times the allowed one. To rule out the allowed loss itself would make
#: unchanged storage inconclusive whenever an interval is wider than that.
_RULED_OUT = 2


def held_figures(kind: Comparable[S], before: S, after: S, max_loss: float) -> list[HeldFigure]:
    """Gives each figure that either run has, with its outcome. There is always at least one."""
    unlike = _other_settings(kind, before, after)
    held = {(x.metric, x.gpus): _held(kind, before, after, x, max_loss, unlike) for x in kind.changes(before, after)}
    for run in (before, after):
        for own in kind.changes(run, run):
            if (own.metric, own.gpus) not in held and not kind.caveats(run, run, own).optional:
                lacking = "This run" if run is before else "The baseline"
                held[own.metric, own.gpus] = HeldFigure(
                    metric=own.metric,
                    gpus=own.gpus,
                    before=own.before if run is before else None,
                    after=None if run is before else own.after,
                    reason=unlike or f"{lacking} has no such figure, or none under the same load.",
                )
    return list(held.values()) or [HeldFigure(reason=f"It has no {kind.common} in common with the baseline.")]


def _other_settings(kind: Comparable[S], before: S, after: S) -> str | None:
    def load_of(run: S) -> Mapping[str, Any]:
        own = kind.load(run) if kind.load else kind.facts(run).get("settings", {})
        return {**own, "mount type": run.mount and run.mount.kind}

    found = differences_between(load_of(before), load_of(after), absent="not set")
    if not found:
        return None
    listed = all_of([f"{each.name} was {each.before} and is {each.after}" for each in found])
    return f"The baseline was measured differently: {listed}. Use its settings, or make a new baseline."


def _held(kind: Comparable[S], before: S, after: S, change: Change, max_loss: float, unlike: str | None) -> HeldFigure:
    def doubt_of(run: S) -> str | None:
        reservation = kind.reservation(run, [change.metric])
        return kind.caveats(run, run, change).doubt or (reservation and f"Its run {reservation}.")

    caveats, doubt, earlier_doubt = kind.caveats(before, after, change), doubt_of(after), doubt_of(before)
    least, most = change.loss_interval
    figure = HeldFigure(
        **change.model_dump(include={"metric", "gpus", "before", "after"}), loss=change.loss, interval=(least, most)
    )
    said = f"{change_in_words(change)}."
    # A doubt can only flatter a figure, so it excuses a loss only if the baseline alone has it.
    if reason := unlike or (earlier_doubt and not doubt and f"The baseline may be too good. {earlier_doubt}"):
        return figure.changed(reason=reason)
    if least > max_loss + caveats.leeway and not caveats.host_limit:
        return figure.changed(outcome="failed", reason=said)
    if change.loss > max_loss:
        close = f"It varies too much to show a loss of over {percent(max_loss)}. Measure for longer, on an idle host."
        return figure.changed(reason=f"{said} {caveats.host_limit or close}")
    if doubt:
        return figure.changed(reason=doubt)
    if most > _RULED_OUT * max_loss and change.metric not in kind.rough:
        name = figure_name(change.metric, change.gpus)
        return figure.changed(reason=f"{name} varies so much that it may be {percent(most)} worse. Measure for longer.")
    return figure.changed(outcome="passed")


def reason_with_name(figure: HeldFigure) -> str | None:
    """The reason for a figure that is missing does not name it."""
    if figure.metric and figure.loss is None:
        return f"{figure_name(figure.metric, figure.gpus)}: {figure.reason}"
    return figure.reason


def reading_of(figure: HeldFigure) -> Reading:
    """As a promise in a spec, which passes only with the whole of its interval."""
    undecided = reason_with_name(figure) if figure.outcome == "inconclusive" else None
    return Reading(figure.loss, figure.gpus, figure.interval, undecided, undecided, why_failed=figure.reason)


def loss_limit(read: Any) -> Limit[Any, Any, Any]:
    """The `max_loss` of a spec. `read` is that of a `Limit`."""
    words = "At most {} of the baseline's performance is lost"
    help = (
        "It needs a `baseline` with the same load. It holds a storage test's results, or a training check's samples/s "
        "at each point, and its ceiling if that clearly fell."
    )
    return Limit("max_loss", Bound.AT_MOST, LOSS, read, words=words, needs_baseline=True, help=help)


def losses_of(kind: Comparable[S], run: S, promised: float, baseline: S | None) -> Iterator[Reading]:
    """With its first argument given, this is the `read` of a `loss_limit` on every figure."""
    if baseline:
        yield from map(reading_of, held_figures(kind, baseline, run, promised))
    else:
        yield Reading(None, no_pass="Its baseline was not measured.")
