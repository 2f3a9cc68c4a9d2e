"""What changed between acceptance tests. Their checks are matched by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from feedcheck.acceptance.record import Acceptance
from feedcheck.experiments.comparison import (
    Change,
    Comparable,
    ComparisonRecord,
    Facts,
    OutcomeChange,
    Pair,
    change_between,
    common_facts,
    comparison_of,
)
from feedcheck.experiments.table import kind_of
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.runs.codes import Code
from feedcheck.runs.disruption_record import LEAST_OUTAGE_S, Disruptions
from feedcheck.runs.record import Notice, Saved

_OF_THE_HOST = ("machine", "versions")


@dataclass(frozen=True)
class AcceptanceWithRuns:
    record: Acceptance
    #: By the names of their checks.
    runs: Mapping[str, Saved]
    #: The files that no longer match its digest.
    changed: Sequence[str]


def _changes(before: AcceptanceWithRuns, after: AcceptanceWithRuns) -> list[Change]:
    changes = []
    for name, later in after.runs.items():
        if type(earlier := before.runs.get(name)) is type(later) and earlier:
            own = [*kind_of(later).comparable.changes(earlier, later), *_time_changes(earlier, later)]
            changes += [change.changed(check=name) for change in own]
    return changes


def _times_of(found: Disruptions) -> dict[str, float]:
    recoveries_s = [event.recovery_s for event in found.events if event.recovery_s is not None]
    return {"longest_outage_s": found.longest_outage_s} | ({"recovery_s": max(recoveries_s)} if recoveries_s else {})


def _time_changes(before: Saved, after: Saved) -> Iterator[Change]:
    """Compares outages and recoveries. They are timed to half a second, so a shorter one counts as half a second."""
    # A check that broke nothing says nothing of how well a failure is survived.
    if len({bool(run.disruptions and run.disruptions.events) for run in (before, after)}) > 1:
        return
    first, second = (_times_of(run.disruptions) if run.disruptions else {} for run in (before, after))
    for metric in (metric for metric in second if metric in first and (first[metric] or second[metric])):
        earlier_s, later_s = (max(times[metric], LEAST_OUTAGE_S) for times in (first, second))
        margin = LEAST_OUTAGE_S / max(earlier_s, later_s)
        yield change_between(metric, None, earlier_s, later_s, margin, margin)


def _reservation(test: AcceptanceWithRuns, metrics: Collection[str]) -> str | None:
    if test.changed:
        return "has been changed since it was saved"
    if not test.record.complete:
        return "is incomplete"
    reservations = ((name, kind_of(run).comparable.reservation(run, metrics)) for name, run in test.runs.items())
    return next(
        (f"has a check, {name!r}, that {reservation}" for name, reservation in reservations if reservation), None
    )


def _facts(test: AcceptanceWithRuns) -> Facts:
    """What checks share is given once, for the first of them that has it."""
    record = test.record
    facts = {"machine": record.machine.model_dump(), "versions": record.versions}
    for check in record.checks:
        facts[f"{check.name}: promise"] = {limit.name: limit.promised for limit in check.limits}
    mounts = set()
    for name, run in test.runs.items():
        shared, mount = common_facts(run), run.mount and run.mount.path
        for group, values in kind_of(run).comparable.facts(run).items():
            if group not in shared or (mount not in mounts and group not in _OF_THE_HOST):
                facts[f"{name}: {group}"] = dict(values)
        mounts.add(mount)
    return facts


_TESTS = Comparable(_changes, _reservation, _facts, "check", rough=(*RUNS.rough, "longest_outage_s", "recovery_s"))


def acceptance_comparison(names: Sequence[str], tests: Sequence[AcceptanceWithRuns]) -> ComparisonRecord:
    comparison = comparison_of(_TESTS, names, tests)
    pairs = [
        _with_outcomes(x, tests[0].record, y.record) for x, y in zip(comparison.comparisons, tests[1:], strict=True)
    ]
    unmatched = [
        Notice(code=Code.UNMATCHED_CHECK, message=f"Only {pair.run if each.after else names[0]} has {each.check!r}.")
        for pair in pairs
        for each in pair.outcomes
        if not (each.before and each.after)
    ]
    return comparison.changed(comparisons=pairs, warnings=[*comparison.warnings, *unmatched])


def _with_outcomes(pair: Pair, before: Acceptance, after: Acceptance) -> Pair:
    first, second = ({check.name: check.outcome for check in each.checks} for each in (before, after))
    outcomes = [OutcomeChange(check=name, before=first.get(name), after=second.get(name)) for name in first | second]
    verdict = pair.verdict
    if any(each.differs for each in outcomes):
        verdict = "different"
    elif verdict == "alike" and first.keys() != second.keys():
        verdict = "unclear"
    unmatched = tuple(f"{name}: " for name in first.keys() ^ second.keys())
    differences = [each for each in pair.differences if not each.name.startswith(unmatched)]
    return pair.changed(outcomes=outcomes, verdict=verdict, differences=differences)
