"""Compares every figure of a run with that of an earlier run, its baseline.

A figure fails if its whole interval is worse than the allowed loss and its run-to-run margin together. It passes if
it was measured within the allowed loss, and its interval reaches little further. Some figures, such as latencies and
rates that rest on the test host's CPUs, vary by more than the allowed loss on unchanged storage. The baseline alone
decides which those are. They can fail, but within their usual spread they are "not judged", and decide nothing.

The figures are those of the experiment's `Comparable`, so a new one needs no code here.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from feedcheck.base.parsers import parse_loss
from feedcheck.base.units import all_of, format_bytes, percent
from feedcheck.experiments.comparison import (
    OUTAGE_FIGURES,
    BaselineResult,
    Change,
    Comparable,
    Figure,
    change_in_words,
    differences_between,
    figure_name,
)
from feedcheck.experiments.limit import FRACTION, Bound, Limit, Reading, Unit
from feedcheck.runs.record import Saved

S = TypeVar("S", bound=Saved)
LOSS = Unit(parse_loss, lambda loss: FRACTION.show(round(loss, 3) or 0), '"5%"', noun="fraction")
#: The interval of a figure that passes may exceed the allowed loss by as much again, up to this. To rule out the
#: allowed loss itself would make unchanged storage inconclusive whenever an interval is wider than that.
_MOST_SLACK = 0.1
_HOST_HID_LOSS = "The test host limited some of the baseline's figures, so a loss above that limit cannot be seen."
#: What a spec calls the settings whose names in a summary differ by more than a unit.
_SPEC_KEYS = {"tests": "test", "block_bytes": "block_size", "hosts": "servers", "clip_s": "clip_seconds"}


def ruled_out_by_a_pass(max_loss: float) -> float:
    return max_loss + min(max_loss, _MOST_SLACK)


def compare_to_baseline(kind: Comparable[S], before: S, after: S, max_loss: float) -> list[BaselineResult]:
    """Gives each figure that either run has, with its outcome. At least one of them decides something."""
    earlier, later = ({x.key: x for x in kind.doubted_figures(run)} for run in (before, after))
    results = {}
    for change in kind.changes(before, after):
        # A paced rate that was held is no figure, but one that then fell behind is a change.
        key, plain = (change.metric, change.gpus), Figure(change.metric, 0, change.unit, (0, 0))
        figures = earlier.get(key) or kind.with_doubt(before, plain), later.get(key) or kind.with_doubt(after, plain)
        # Measuring for longer does not narrow the interval of an approximate figure.
        spread = figures[0].margin if change.metric in kind.approximate else _usual_spread(figures[0])
        results[key] = _judged(change, *figures, max_loss, spread)
    for key, figure in (earlier | later).items():
        if key not in results and not figure.optional:
            results[key] = _without_change(figure, earlier.get(key), later.get(key), max_loss)
    found = list(results.values())
    if other := differences_in_words(kind.load(before), kind.load(after)):
        return [
            each.changed(outcome="inconclusive", reason=measured_differently(other))
            for each in found or [BaselineResult()]
        ]
    # Approximate figures can fail, but cannot pass a run by themselves.
    judged = (each for each in found if each.outcome != "not judged")
    if any(each.outcome != "passed" or each.metric not in kind.approximate for each in judged):
        return found
    if any(each.outcome == "not judged" for each in found):
        return [x.changed(outcome="inconclusive") if x.outcome == "not judged" else x for x in found]
    return [*found, BaselineResult(reason=f"It has no {kind.common} in common with the baseline.")]


def differences_in_words(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Says how two loads differ, if they do, in the keys of a spec."""
    said = []
    for each in differences_between(before, after, absent="not set"):
        name, sizes = each.name, (before.get(each.name), after.get(each.name))
        was, now = each.before, each.after
        if name.endswith("_bytes") or name == "array_cache":
            was, now = (format_bytes(size) if size else "not set" for size in sizes)
        said.append(f"{_SPEC_KEYS.get(name) or re.sub('_(bytes|mb_s|s)$', '', name)} was {was} and is {now}")
    return all_of(said) if said else None


def measured_differently(differences: str) -> str:
    return f"The baseline was measured differently: {differences}. Use its settings, or make a new baseline."


def _usual_spread(figure: Figure) -> float:
    """How much it varies on unchanged storage. A wide interval adds little, since measuring for longer narrows it."""
    return min(figure.margin, 2 * figure.run_to_run_margin)


def _without_change(figure: Figure, before: Figure | None, after: Figure | None, max_loss: float) -> BaselineResult:
    result = BaselineResult(
        metric=figure.name,
        gpus=figure.gpus,
        before=before.value if before else None,
        after=after.value if after else None,
    )
    if not before or not after:
        return result.changed(reason=f"{'This run' if before else 'The baseline'} has no such figure.")
    if not before.value and not (after.is_time and after.value):
        return result.changed(outcome="inconclusive" if after.doubt else "passed", reason=after.doubt)
    if not (before.in_flight and after.in_flight):
        return result.changed(reason="The baseline has it only under another load.")
    # A latency grows at most in step with the requests in flight.
    most = before.value * max(1, after.in_flight / before.in_flight) * (1 + max_loss + _usual_spread(before))
    return result.changed(
        outcome="not judged" if after.value <= most else "inconclusive",
        reason=f"The requests in flight were {before.in_flight} and are {after.in_flight}. Give both the same threads.",
    )


def _judged(change: Change, before: Figure, after: Figure, max_loss: float, spread: float) -> BaselineResult:
    least, most = change.loss_interval
    result = BaselineResult(
        **change.model_dump(include={"metric", "gpus", "before", "after"}), loss=change.loss, interval=(least, most)
    )
    name, said = figure_name(change.metric, change.gpus), f"{change_in_words(change)}."
    # A doubt can only flatter a figure, so it excuses a loss only if the baseline alone has it.
    if before.doubt and not after.doubt:
        return result.changed(reason=f"The baseline may be too good. {before.doubt}")
    # The later run's margin counts, since slower storage leaves the host less to do, and a slower host does not.
    margin = after.run_to_run_margin
    if least > max_loss + margin:
        if after.host_limit:
            return result.changed(reason=f"{said} {after.host_limit}")
        return result.changed(outcome="failed", reason=said)
    if after.doubt:
        return result.changed(reason=after.doubt)
    hides_loss = before.host_limit and not after.host_limit and most >= 0
    if change.loss <= max_loss and most <= ruled_out_by_a_pass(max_loss) and not hides_loss:
        return result.changed(outcome="passed", reason=_HOST_HID_LOSS if before.host_limit else None)
    is_usual = change.loss <= max_loss + spread and (after.is_time or most <= max_loss + 2 * spread)
    if spread > max_loss and is_usual and not (hides_loss and least > max_loss):
        varies = f"{name} varies by {percent(spread)} from run to run, so only a larger loss can be seen."
        return result.changed(outcome="not judged", reason=varies)
    if hides_loss:
        hidden = f"The test host limited {name} only in the baseline, which may hide a loss. Make a new baseline."
        return result.changed(reason=hidden)
    if least > max_loss:
        return result.changed(reason=f"{said} It varies by {percent(margin)} from run to run. Test again.")
    wide = f"The loss in {name} is between {percent(max(0, least))} and {percent(most)}. Measure both for longer."
    return result.changed(reason=f"{said} {after.host_limit}" if after.host_limit else wide)


def reason_with_name(figure: BaselineResult) -> str | None:
    """The reason for a figure that is missing does not name it."""
    if figure.metric and figure.loss is None and figure.reason:
        return f"{figure_name(figure.metric, figure.gpus)}: {figure.reason}"
    return figure.reason


def loss_limit(read: Any) -> Limit[Any, Any, Any]:
    """The `max_loss` of a spec. `read` is that of a `Limit`."""
    words = "At most {} of the baseline's performance is lost"
    help = (
        "It needs a `baseline` with the same load. It holds a storage test's results, or a training check's samples/s "
        "at each point, and its ceiling if that clearly fell."
    )
    return Limit("max_loss", Bound.AT_MOST, LOSS, read, words=words, needs_baseline=True, help=help)


def losses_of(
    kind: Comparable[S],
    run: S,
    promised: float,
    baseline: S | None,
    only: Collection[tuple[str, int | None]] | None = None,
) -> Iterator[Reading]:
    """The `read` of a `loss_limit`, on every figure but the outages, or on `only` these.

    A figure fails as it does against `--baseline`. As a promise in a spec, it passes only with its whole interval.
    """
    if not baseline:
        yield Reading(None, no_pass="Its baseline was not measured.")
        return
    for each in compare_to_baseline(kind, baseline, run, promised):
        is_unwanted = each.metric in OUTAGE_FIGURES or (only and each.metric and (each.metric, each.gpus) not in only)
        if is_unwanted or (each.metric in kind.approximate and each.outcome in ("passed", "not judged")):
            continue
        reason = reason_with_name(each)
        no_pass = reason if each.outcome == "inconclusive" or each.loss is None else None
        no_fail = None if each.outcome == "failed" else reason
        yield Reading(each.loss, each.gpus, each.interval, no_pass, no_fail, why_failed=reason)
