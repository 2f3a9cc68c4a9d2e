"""An acceptance test in words, for the terminal, JUnit and pytest. Its first lines also open the sign-off page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from feedcheck.acceptance.baseline import BASELINE_LIMIT
from feedcheck.acceptance.record import Acceptance, Baseline, CheckResult, LimitResult, Verification
from feedcheck.acceptance.spec import limit_named
from feedcheck.base.answer import NOT_MEASURED, Answer, Table, TonedCell
from feedcheck.base.host_names import fold_names
from feedcheck.base.units import all_of, format_duration, format_time, plural
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.comparison import figure_name
from feedcheck.experiments.server_answers import are_stragglers
from feedcheck.reports.comparison import baseline_row
from feedcheck.reports.conditions import disagreement_lines
from feedcheck.reports.disruptions import disruptions_table, outages_line
from feedcheck.runs.bench_record import ResultWarning
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice

DIGEST_MEANS = (
    "A digest shows that something has changed, and not who made either version. Anyone can work out a new one, so "
    "hold it against the digest on the signed page."
)
#: The warnings that the first lines of the answer give.
_SAID_FIRST = (Code.EVENTS_UNFINISHED, Code.STRAGGLER)


def format_in_unit(result: LimitResult, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or NOT_MEASURED
    limit = limit_named(result.name)
    return limit.unit.in_words(value) if limit else f"{value:g}"


def _limits_table(checks: Sequence[CheckResult]) -> Table:
    def rows(check: CheckResult) -> Iterator[list[str]]:
        for limit in check.limits:
            sign = "+" if (limit.margin or 0) > 0 else ""
            margin = sign + format_in_unit(limit, limit.margin)
            figures = [format_in_unit(limit, limit.promised), format_in_unit(limit, limit.measured), margin]
            yield [limit.name, *figures, str(limit.gpus or NOT_MEASURED), TonedCell(limit.outcome)]
        if check.outcome not in (limit.outcome for limit in check.limits):
            yield [*[NOT_MEASURED] * 5, TonedCell(check.outcome)]

    headers = ["Check", "Limit", "Promised", "Measured", "Margin", "GPUs", "Verdict"]
    return Table(headers, [["" if at else check.name, *row] for check in checks for at, row in enumerate(rows(check))])


def baseline_table(checks: Sequence[CheckResult]) -> Table:
    figures = (each.changed(check=check.name) for check in checks for each in check.against_baseline)
    return Table.of([baseline_row(each, "Baseline", "Now") for each in figures])


def _first_reasons(check: CheckResult) -> list[str]:
    """A wrong mount, and the figures that are too much worse than the baseline's, open the answer."""
    return list(filter(None, [check.why_failed("mount_type"), check.why_failed(BASELINE_LIMIT.name)]))


def baseline_line(baseline: Baseline) -> str:
    own = f" Its own outcome was: {baseline.outcome}." if baseline.outcome not in (None, "passed") else ""
    return f"The baseline is {baseline.folder}, of {format_time(baseline.started_at)}.{own}"


def _baseline_lines(acceptance: Acceptance) -> Iterator[str]:
    def not_judged(check: CheckResult) -> Iterator[str]:
        figures = (each for each in check.against_baseline if each.outcome == "not judged")
        if names := [figure_name(each.metric or "", each.gpus) for each in figures]:
            yield f"Not judged, since they vary too much from run to run: {all_of(names)}."

    if acceptance.baseline:
        yield baseline_line(acceptance.baseline)
        yield from _each_once(acceptance.checks, not_judged)


def check_lines(check: CheckResult) -> list[str]:
    lines = [
        f"{each.name}: promised {format_in_unit(each, each.promised)}, "
        f"measured {format_in_unit(each, each.measured)}: {each.outcome}"
        for each in check.limits
    ]
    return [*lines, *_notes(check), *attempt_lines(check)]


def reasons_of(check: CheckResult) -> list[str]:
    """Gives the reasons of a check and of its limits, except a reason that another one contains."""
    reasons = dict.fromkeys(filter(None, [check.reason, *(limit.reason for limit in check.limits)]))
    return [each for each in reasons if sum(each in other for other in reasons) == 1]


def _further_warnings(check: CheckResult) -> Iterator[Notice]:
    """Gives the check's warnings, except those that its reasons already state."""
    reasons = " ".join(reasons_of(check))
    return (each for each in check.warnings if each.text not in reasons)


def hosts_and_partners_line(check: CheckResult) -> str | None:
    """Says on which hosts it ran, if they were its own, and what ran beside it."""
    hosts = f" on {fold_names(check.hosts)}" if check.hosts else ""
    if not (together := check.together):
        return f"Its load is{hosts}." if hosts else None
    beside = " and ".join(map(repr, together.beside))
    if not together.shared_s:
        return f"It was to be measured{hosts} beside {beside}."
    said = f"Measured{hosts} for {format_duration(together.shared_s)} beside {beside}."
    if together.elsewhere:
        said += (
            f" The data of {' and '.join(map(repr, together.elsewhere))} lay on another NFS server or local disk, so "
            "that load may not have reached this check's storage."
        )
    return said


def _notes(check: CheckResult) -> list[str]:
    outages = outages_line(check.disruptions) if check.disruptions else None
    return list(
        filter(None, [*reasons_of(check), outages, _run_line(check), check.scope, hosts_and_partners_line(check)])
    )


def attempt_lines(check: CheckResult) -> list[str]:
    return [
        f"An earlier try{f' at {format_time(each.started_at)}' if each.started_at else ''} ended as "
        f"{each.outcome}{f' ({each.run})' if each.run else ''}: {each.reason}"
        for each in check.earlier_attempts
    ]


def warning_lines(check: CheckResult) -> list[str]:
    return [f"Warning: {warning.message}" for warning in _further_warnings(check)]


def _run_line(check: CheckResult) -> str | None:
    """A bench has no verdict, and its first line only repeats its figures."""
    return f"Its run: {check.answer}." if check.answer and check.verdict else None


def what_did_not_pass(check: CheckResult) -> str:
    lines = check_lines(check.changed(limits=[each for each in check.limits if each.outcome != "passed"]))
    return " ".join(f"{line.removesuffix('.')}." for line in lines)


def _opening_lines(check: CheckResult) -> Iterator[str]:
    """What a buyer should read before anything else of this check."""
    yield from (f"{check.name}: {line}" for line in attempt_lines(check))
    yield from (f"{check.name}: {each.message}" for each in check.warnings if each.code in _SAID_FIRST)
    if check.outcome != "passed":
        return
    # GPUs are bound to idle during an outage that the check allows.
    had_allowed_outage = check.events and check.disruptions and check.disruptions.outage_count
    if check.verdict not in (None, "fed") and not had_allowed_outage:
        yield f"{check.name} passed its limits. {_run_line(check)}"
    if check.events and not any(event.noticed for event in check.events):
        yield f"{check.name}: the load noticed no event, so only the commands or the operator vouch for them."


def _resumed_line(acceptance: Acceptance) -> str | None:
    if not (times := acceptance.resumed_at):
        return None
    kept = sum(check.is_finished and (check.started_at or "") < times[-1] for check in acceptance.checks)
    return f"It was resumed at {', and at '.join(map(format_time, times))}, keeping {plural(kept, 'finished check')}."


def _each_once(checks: Sequence[CheckResult], sentences_of: Callable[[CheckResult], Iterable[str]]) -> list[str]:
    """Gives each distinct sentence once, after the names of the checks that it holds for."""
    names: dict[str, list[str]] = defaultdict(list)
    for check in checks:
        for sentence in sentences_of(check):
            names[sentence].append(check.name)
    return [f"{'All checks' if len(own) == len(checks) > 1 else '; '.join(own)}: {said}" for said, own in names.items()]


def reason_notes(checks: Sequence[CheckResult]) -> list[str]:
    """Gives the checks' reasons, except those in the first lines of the answer."""
    return _each_once(checks, lambda check: (each for each in reasons_of(check) if each not in _first_reasons(check)))


def _with_titles(warning: Notice) -> str:
    """Names a warning's results by their titles, since a signer does not know their keys."""
    if not isinstance(warning, ResultWarning) or not warning.results:
        return warning.message
    return f"{warning.text.removesuffix('.')} ({'; '.join(QUANTITIES[key].title for key in warning.results)})."


def warning_notes(checks: Sequence[CheckResult]) -> list[str]:
    """Gives the checks' warnings, except those in the first lines of the answer."""

    def unsaid(check: CheckResult) -> Iterator[str]:
        said_above = (*_SAID_FIRST, Code.SMALL_DATASET) if check.array_cache else _SAID_FIRST
        return (_with_titles(warning) for warning in _further_warnings(check) if warning.code not in said_above)

    return _each_once(checks, unsaid)


def array_notes(acceptance: Acceptance) -> list[str]:
    return [f"The array's model, serial number and firmware were not read: {x}" for x in acceptance.array.troubles]


def _array_cache_line(checks: Sequence[CheckResult]) -> str | None:
    names: dict[str, list[str]] = defaultdict(list)
    for check in checks:
        if check.array_cache:
            names[check.array_cache].append(check.name)
    parts = [f"{said} ({'; '.join(own)})" if len(names) > 1 else said for said, own in names.items()]
    return f"The array's cache: {'; '.join(parts)}." if parts else None


def _failover_line(checks: Sequence[CheckResult]) -> str:
    events = [event for check in checks for event in check.events]
    names = {
        "made": [event.name for event in events if event.happened],
        "begun and not completed": [event.name for event in events if event.began_at and not event.happened],
    }
    said = [f"Failover events that were {state}: {', '.join(own)}." for state, own in names.items() if own]
    return " ".join(said)


def _notes_on_run(check: CheckResult) -> Iterator[str]:
    """A check that passed needs no note: its row says what was measured, and the page has its evidence."""
    yield from filter(None, [hosts_and_partners_line(check)])
    if check.disruptions and (check.outcome != "passed" or (check.disruptions.outage_count and not check.events)):
        yield outages_line(check.disruptions)
    if check.outcome == "failed" and (line := _run_line(check)):
        yield line


def answer_of(acceptance: Acceptance, changed: Sequence[str] = ()) -> Answer:
    """`changed` names the files that no longer match the digest."""
    checks = acceptance.checks
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(check.outcome for check in checks).items())
    lines = [f"{acceptance.outcome.upper()}: {acceptance.name}", f"Of {plural(len(checks), 'check')}: {counts}."]
    if stragglers := [name for check in checks for name in check.stragglers]:
        lines[0] += f"; {are_stragglers(stragglers)}"
    if any(check.why_failed(BASELINE_LIMIT.name) for check in checks):
        lines[0] += "; slower than its baseline"
    if changed:
        lines = [f"CHANGED: {acceptance.name}", f"Do not rely on it. Changed since it was saved: {', '.join(changed)}."]
    lines += [*_each_once(checks, _first_reasons), *_baseline_lines(acceptance), *disagreement_lines(acceptance.array)]
    lines += [*filter(None, [_resumed_line(acceptance)]), *(line for check in checks for line in _opening_lines(check))]
    # A test against a baseline is no sign-off, so nobody takes it to have made a failover.
    failover = _failover_line(checks) or (None if acceptance.baseline else "No failover was made.")
    if conditions := " ".join(filter(None, [_array_cache_line(checks), failover])):
        lines.append(conditions)
    notes = [*reason_notes(checks), *_each_once(checks, _notes_on_run), *array_notes(acceptance)]
    events = [
        disruptions_table(check.disruptions, check.name) for check in checks if check.disruptions and check.events
    ]
    tone = "invalid" if changed else acceptance.outcome
    return Answer(
        lines,
        [_limits_table(checks), baseline_table(checks), *events],
        notes=[*notes, *warning_notes(checks)],
        tone=tone,
    )


def verification_answer(found: Verification) -> Answer:
    if found.unchanged is None:
        return Answer([f"NO DIGEST: {found.folder} is of release 0.1.0, which wrote none"], tone="inconclusive")
    if found.changed_files:
        said = f"These do not match its digest: {', '.join(found.changed_files)}."
        return Answer([f"CHANGED: {found.folder}", said], notes=[DIGEST_MEANS], tone="failed")
    return Answer([f"UNCHANGED: {found.folder}", f"SHA-256 {found.digest}"], notes=[DIGEST_MEANS], tone="passed")
