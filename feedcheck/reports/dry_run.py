"""What is known of an acceptance test before it runs, in words."""

from collections import defaultdict
from collections.abc import Iterator

from feedcheck.acceptance.baseline import LEFT_OUT
from feedcheck.acceptance.record import Acceptance, CheckOutlook, Outlook
from feedcheck.base.answer import NOT_MEASURED, Answer, NextStep, Table, TonedCell
from feedcheck.base.host_names import fold_names
from feedcheck.base.units import MB, all_of, format_bytes, format_duration, format_mb_s, plural
from feedcheck.reports.acceptance_answer import baseline_line

_FORESEEN = {
    "invalid": "would be refused",
    "failed": "will fail",
    "inconclusive": "cannot pass",
    "fault": "met a fault",
}


def time_line(outlook: Outlook) -> str:
    count, more = sum(not check.kept for check in outlook.checks), any(check.open_ended for check in outlook.checks)
    return (
        f"{plural(count, 'check')} to run, in {'at least' if more else 'about'} {format_duration(outlook.estimated_s)}."
    )


def _hosts_and_partners(check: CheckOutlook) -> str:
    """Says on which hosts it runs, if they are its own, and beside which checks. It is empty for most checks."""
    hosts = f"on {fold_names(check.hosts)}" if check.hosts else None
    beside = f"at the same time as {'; '.join(check.beside)}" if check.beside else None
    return ", ".join(filter(None, [hosts, beside]))


def _check_title(check: CheckOutlook) -> str:
    return f"{check.name} (kept)" if check.kept else ", ".join(filter(None, [check.name, _hosts_and_partners(check)]))


def check_lines(outlook: Outlook) -> dict[str, str]:
    """Gives the line that is printed as each check begins, by the check's name."""
    count = len(outlook.checks)
    return {
        check.name: f"Check {number} of {count}: {_check_title(check)}"
        for number, check in enumerate(outlook.checks, start=1)
    }


def _problem_lines(outlook: Outlook) -> list[str]:
    """Checks with the same problem share a line."""
    names: dict[str, list[str]] = defaultdict(list)
    for check in outlook.checks:
        if check.outcome:
            names[f"{_FORESEEN[check.outcome]}: {check.reason}"].append(check.name)
    if outlook.baseline and outlook.baseline.left_out:
        names[f"{_FORESEEN['inconclusive']}: {LEFT_OUT}"] += outlook.baseline.left_out
    return [f"{all_of(own)} {problem}" for problem, own in names.items()]


def _cache_lines(outlook: Outlook) -> Iterator[str]:
    for check in outlook.checks:
        if mb_s := check.cache_work_mb_s:
            takes = f"{format_duration(check.cache_work_bytes / MB / mb_s)} at {format_mb_s(mb_s)}"
            yield f"{check.name} moves {format_bytes(check.cache_work_bytes)} to get behind the array's cache: {takes}."


def _trust_lines(outlook: Outlook) -> Iterator[str]:
    """Names what needs `--allow-commands`, apart from the events' commands."""
    for check in (check for check in outlook.checks if not check.kept):
        if check.own_code:
            yield f"{check.name} runs the Python code in {check.own_code}"
        if check.logs_in_to:
            yield f"{check.name} sends your ONTAP login to {check.logs_in_to}"


def opening_lines(outlook: Outlook, earlier: Acceptance | None) -> list[str]:
    """What a real run says before its first check. `earlier` is the record of the test that it resumes."""
    begun = {check.name for check in earlier.checks if check.started_at} if earlier else set()
    again = [
        f"{check.name} was cut short before, perhaps between two events. If the storage is not whole, press Ctrl-C."
        for check in outlook.checks
        if check.events and not check.kept and check.name in begun
    ]
    return [*_problem_lines(outlook), *_trust_lines(outlook), *again]


def _state(check: CheckOutlook) -> str:
    return TonedCell(_FORESEEN[check.outcome], check.outcome) if check.outcome else "kept" if check.kept else "ready"


def _space(check: CheckOutlook) -> str:
    if not check.needed_bytes:
        return NOT_MEASURED
    return format_bytes(check.needed_bytes) + (f" of {format_bytes(check.free_bytes)}" if check.free_bytes else "")


def _rows(check: CheckOutlook) -> Iterator[list[str]]:
    estimate = format_duration(check.estimated_s)
    time = NOT_MEASURED if check.kept else f"{estimate} or more" if check.open_ended else estimate
    first, *others = check.promises
    yield [check.name, _state(check), time, _space(check), first]
    yield from (["", "", "", "", promise] for promise in others)


def _event_lines(outlook: Outlook) -> Iterator[str]:
    for check in (check for check in outlook.checks if not check.kept):
        for event in check.events:
            does = f"runs: {event.command}" if event.command else f"asks the operator: {event.prompt}"
            yield f"{check.name}, at {event.at_s:,g} s, {does}"


def answer_of(outlook: Outlook) -> Answer:
    lines = [
        f"{'READY' if outlook.ready else 'NOT READY'}: {outlook.name}",
        f"{time_line(outlook)} Nothing was measured.",
    ]
    if outlook.baseline:
        lines.append(baseline_line(outlook.baseline))
    if outlook.hosts:
        lines.append(f"It tests {plural(len(outlook.hosts), 'server')}: {fold_names(outlook.hosts)}.")
    paced = (check for check in outlook.checks if check.rate_mb_s)
    lines += [f"{check.name} is paced at {check.rate_mb_s:,.6g} MB/s on each server." for check in paced]
    writing = (check for check in outlook.checks if check.writes_flat_out and not check.kept)
    lines += [f"{check.name} overwrites its own files as fast as it can, again and again." for check in writing]
    lines += [
        f"{check.name} runs {_hosts_and_partners(check)}." for check in outlook.checks if _hosts_and_partners(check)
    ]
    rows = [row for check in outlook.checks for row in _rows(check)]
    mounts = dict.fromkeys(mount.title for check in outlook.checks for mount in check.mounts)
    differences = dict.fromkeys(line for check in outlook.checks for line in check.host_differences)
    has_commands = any(event.command for check in outlook.checks if not check.kept for event in check.events)
    needs_permission = has_commands or any(_trust_lines(outlook))
    allow = NextStep("If you trust all that is named above, add --allow-commands to the real run.")
    return Answer(
        [*lines, *_problem_lines(outlook), *_cache_lines(outlook), *_trust_lines(outlook), *_event_lines(outlook)],
        [Table(["Check", "State", "Time", "Space needed", "Promise"], rows, prose_columns=(0, 4))],
        [allow] if outlook.ready and needs_permission else [],
        [*(f"It uses {mount}." for mount in mounts), *differences],
        tone="passed" if outlook.ready else "inconclusive",
    )
