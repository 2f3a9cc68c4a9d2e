"""What changed between acceptance tests, and whether a loss fails. Their checks are matched by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedcheck.acceptance.digest import verification_of
from feedcheck.acceptance.folder import load_acceptance, runs_of
from feedcheck.acceptance.record import EXIT_STATUS, Acceptance, CheckResult, LimitResult, Outcome, worst
from feedcheck.experiments.baseline import compare_to_baseline
from feedcheck.experiments.comparison import (
    BaselineResult,
    Change,
    Comparable,
    ComparisonRecord,
    Facts,
    OutcomeChange,
    Pair,
    common_facts,
    comparison_of,
)
from feedcheck.experiments.table import kind_of
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice, Saved

_OF_THE_HOST = ("machine", "versions")
ANOTHER_KIND = "The baseline's check of this name is of another kind. Make a new baseline."
#: The limit that `--baseline` adds to each check.
BASELINE_LOSS = "baseline_loss"


@dataclass(frozen=True)
class AcceptanceWithRuns:
    record: Acceptance
    #: By the names of their checks.
    runs: Mapping[str, Saved]
    #: The files that no longer match its digest.
    changed: Sequence[str]


def load_test(folder: Path) -> AcceptanceWithRuns:
    record = load_acceptance(folder)
    return AcceptanceWithRuns(record, runs_of(record, folder), verification_of(folder, with_page=False).changed_files)


def _own_limits(check: CheckResult) -> list[LimitResult]:
    return [limit for limit in check.limits if limit.name != BASELINE_LOSS]


def without_its_baseline(test: AcceptanceWithRuns) -> AcceptanceWithRuns:
    """The test as its spec alone judges it, so that it can be compared with another baseline, or another loss."""

    def by_itself(check: CheckResult) -> CheckResult:
        is_judged = check.against_baseline and check.outcome not in ("fault", "invalid")
        return check.changed(outcome=worst(limit.outcome for limit in _own_limits(check))) if is_judged else check

    left_out = test.record.baseline.left_out if test.record.baseline else []
    checks = [by_itself(check) for check in test.record.checks if check.name not in left_out]
    return replace(test, record=test.record.changed(checks=checks))


def _changes(before: AcceptanceWithRuns, after: AcceptanceWithRuns) -> list[Change]:
    changes = []
    for name, later in after.runs.items():
        if type(earlier := before.runs.get(name)) is type(later) and earlier:
            changes += [change.changed(check=name) for change in kind_of(later).comparable.changes(earlier, later)]
    return changes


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
    for check in (check for check in record.checks if check.name in test.runs):
        facts[f"{check.name}: promise"] = {limit.name: limit.promised for limit in _own_limits(check)}
    mounts = set()
    for name, run in test.runs.items():
        shared, mount = common_facts(run), run.mount and run.mount.path
        for group, values in kind_of(run).comparable.facts(run).items():
            if group not in shared or (mount not in mounts and group not in _OF_THE_HOST):
                facts[f"{name}: {group}"] = dict(values)
        mounts.add(mount)
    return facts


_TESTS = Comparable(lambda test: [], _changes, _reservation, _facts, "measured check", RUNS.approximate)


def acceptance_comparison(names: Sequence[str], tests: Sequence[AcceptanceWithRuns]) -> ComparisonRecord:
    comparison = comparison_of(_TESTS, names, tests)
    pairs = [_with_outcomes(x, tests[0], y) for x, y in zip(comparison.comparisons, tests[1:], strict=True)]
    unmatched = [
        Notice(code=Code.UNMATCHED_CHECK, message=f"Only {pair.run if each.after else names[0]} has {each.check!r}.")
        for pair in pairs
        for each in pair.outcomes
        if not (each.before and each.after)
    ]
    return comparison.changed(comparisons=pairs, warnings=[*comparison.warnings, *unmatched])


def _with_outcomes(pair: Pair, before: AcceptanceWithRuns, after: AcceptanceWithRuns) -> Pair:
    first, second = ({check.name: check.outcome for check in each.record.checks} for each in (before, after))
    outcomes = [OutcomeChange(check=name, before=first.get(name), after=second.get(name)) for name in first | second]
    verdict, reason = pair.verdict, pair.reason
    if any(each.differs for each in outcomes):
        verdict, reason = "different", None
    elif verdict == "alike" and first.keys() != second.keys():
        verdict, reason = "unclear", "The checks that both have are alike, but one of them has others too."
    unmatched = tuple(f"{name}: " for name in before.runs.keys() ^ after.runs.keys())
    differences = [each for each in pair.differences if not each.name.startswith(unmatched)]
    return pair.changed(outcomes=outcomes, verdict=verdict, reason=reason, differences=differences)


def why_not_in_baseline(baseline: AcceptanceWithRuns, name: str, beside: Collection[str], events: int) -> str | None:
    """Why the baseline has no run to compare with a check that has so many events, and these checks beside it."""
    earlier, run = next((x for x in baseline.record.checks if x.name == name), None), baseline.runs.get(name)
    if not earlier:
        return "The baseline has no check of this name. Give it its earlier name, or make a new baseline."
    if not run:
        return f"This check measured nothing in the baseline, where it ended as {earlier.outcome}. Make a new baseline."
    if _other_loads(earlier) != set(beside) or len(run.events) != events:
        return "The baseline had other events, or other checks beside it. Make a new baseline."
    return None


def compare_check(
    baseline: AcceptanceWithRuns, check: CheckResult, run: Saved, max_loss: float
) -> list[BaselineResult]:
    """Compares each figure of a check's run with that of the baseline's check of the same name."""
    if reason := why_not_in_baseline(baseline, check.name, _other_loads(check), len(run.events)):
        return [BaselineResult(reason=reason)]
    if type(earlier := baseline.runs[check.name]) is not type(run):
        return [BaselineResult(reason=ANOTHER_KIND)]
    return compare_to_baseline(kind_of(run).comparable, earlier, run, max_loss)


def outcome_of(figures: Sequence[BaselineResult]) -> Outcome:
    return worst(each.outcome for each in figures if each.outcome != "not judged")


def _other_loads(check: CheckResult) -> set[str]:
    return set(check.together.beside) if check.together else set()


def _compare_test(before: AcceptanceWithRuns, after: AcceptanceWithRuns, max_loss: float) -> Iterator[BaselineResult]:
    if before.changed or after.changed:
        yield BaselineResult(reason="One of the tests has been changed since it was saved.")
    checks = {check.name: check for check in after.record.checks}
    for name in dict.fromkeys([*checks, *before.runs]):
        if run := after.runs.get(name):
            yield from (each.changed(check=name) for each in compare_check(before, checks[name], run, max_loss))
        else:
            why = checks[name].reason if name in checks else None
            yield BaselineResult(check=name, reason=f"This test did not measure it. {why or ''}".strip())


def with_max_loss(comparison: ComparisonRecord, sides: Sequence[Any], max_loss: float) -> ComparisonRecord:
    """Gives a comparison its outcome. `sides` are the summaries or the tests that it compares."""
    before, pairs, all_outcomes = sides[0], [], []
    for pair, after in zip(comparison.comparisons, sides[1:], strict=True):
        outcomes: list[Outcome] = []
        if isinstance(after, AcceptanceWithRuns):
            figures = list(_compare_test(before, after, max_loss))
            failed = {(check.name, "failed") for check in before.record.checks if check.outcome == "failed"}
            outcomes += [check.outcome for check in after.record.checks if (check.name, check.outcome) not in failed]
        else:
            figures = compare_to_baseline(kind_of(after).comparable, before, after, max_loss)
        all_outcomes.append(worst([*outcomes, outcome_of(figures)]))
        pairs.append(pair.changed(against_baseline=figures, outcome=all_outcomes[-1]))
    outcome = worst(all_outcomes)
    return comparison.changed(comparisons=pairs, max_loss=max_loss, outcome=outcome, exit_status=EXIT_STATUS[outcome])
