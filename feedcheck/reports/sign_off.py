"""The page that a buyer and a vendor sign."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import plotly.graph_objects as go

from feedcheck.acceptance.promises import promises_in
from feedcheck.acceptance.record import Acceptance, Baseline, CheckResult, LimitResult
from feedcheck.acceptance.spec import limit_named
from feedcheck.base.answer import NOT_MEASURED, Table, TonedCell
from feedcheck.base.host_names import fold_names
from feedcheck.base.secrets import program_of
from feedcheck.base.units import format_duration, format_time, percent, plural
from feedcheck.experiments.baseline import LOSS, ruled_out_by_a_pass
from feedcheck.experiments.kind import SignOffFacts
from feedcheck.experiments.table import kind_of
from feedcheck.reports import acceptance_answer, conditions, disruptions, run_page
from feedcheck.reports.html import render
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.opening import load_timeline
from feedcheck.runs.record import Saved
from feedcheck.runs.training_record import Summary

_MOST_PLOTS = 50
#: The most that a test's folder is to hold; and the most that a check's own page, which has no plots, usually takes.
_FOLDER_BYTES, _CHECK_PAGE_BYTES = 5_950_000, 12_000
#: Further lines of the answer follow the conditions, which must stay on the first page.
_MOST_OPENING_LINES = 6
#: A plot is not drawn again for printing, so it has from the start the width that fits both A4 and Letter.
_PLOT_PIXELS = {"width": 670, "height": 300}


def _promise_row(result: LimitResult, check: CheckResult, run: Saved | None) -> list[str]:
    promised, measured, limit = result.promised, result.measured, limit_named(result.name)
    if isinstance(promised, str) or isinstance(measured, str):
        return [f"The data lies on a mount of type {promised}", str(measured)]
    if result.name == "events":
        promise = "The event is completed" if promised == 1 else f"The {promised:g} events are completed"
        return [f"{promise} under load", f"{measured:g} of {promised:g}"]
    said = acceptance_answer.format_in_unit(result, measured)
    promise = limit.promise_in_words(promised) if limit else f"{result.name} = {promised:g}"
    if run and (load := _facts_of(run).loads.get(result.name.partition("_")[2].removeprefix("server_"))):
        promise += f", {load}"
    if limit and limit.needs_events and check.disruptions and (fraction := check.disruptions.recovered_share):
        promise += f", to {percent(fraction)} of what it was"
    if not result.gpus or not isinstance(run, Summary):
        return [promise, said]
    if run.device == "emulated":
        return [promise, f"{said} on {plural(result.gpus, 'emulated GPU')}"]
    pace = ", at an emulated step time" if run.steps_are_emulated else ""
    return [promise, f"{said} on {plural(result.gpus, 'GPU')}{pace}"]


def promises_table(checks: Sequence[CheckResult], runs: Mapping[str, Saved]) -> Table:
    """A mount that is of the promised type is listed further down, and so needs no row for each check."""

    def rows(check: CheckResult) -> Iterator[list[str]]:
        limits = [x for x in check.limits if x.name != "mount_type" or x.outcome != "passed"]
        yield from ([*_promise_row(limit, check, runs.get(check.name)), TonedCell(limit.outcome)] for limit in limits)
        if check.outcome not in (limit.outcome for limit in limits):
            promises = "; ".join(check.promises) or "The spec below has its promises"
            yield [
                f"It {'did not run to its end' if check.started_at else 'was not run'}. {promises}",
                NOT_MEASURED,
                TonedCell(check.outcome),
            ]
        if partners := acceptance_answer.hosts_and_partners_line(check):
            yield [partners, "", ""]

    def title(place: int, check: CheckResult) -> str:
        return f"{place}. {check.name}" + (f" (took {format_duration(check.elapsed_s)} in all)" if check.run else "")

    numbered = ((title(place, check), check) for place, check in enumerate(checks, start=1))
    listed = [["" if at else name, *row] for name, check in numbered for at, row in enumerate(rows(check))]
    return Table(["Check", "Promise", "Measured", "Verdict"], listed, prose_columns=(0, 1, 2))


def _baseline_rule(baseline: Baseline) -> str:
    allowed, ruled_out = map(LOSS.as_promised, (baseline.max_loss, ruled_out_by_a_pass(baseline.max_loss)))
    return (
        f"{baseline.name}, of {format_time(baseline.started_at)}, "
        f"with the SHA-256 {baseline.digest or 'not recorded'}. "
        f"A figure fails if it is clearly more than {allowed} worse. It passes if it was measured within that, and its "
        f"interval rules out a loss of over {ruled_out}. One that varies by more than {allowed} by itself is not "
        "judged while it stays within its spread."
    )


def _facts_of(run: Saved) -> SignOffFacts:
    checkable = kind_of(run).checkable
    assert checkable, "Only a check's run is loaded from an acceptance test."
    return checkable.sign_off(run)


def _machines_table(acceptance: Acceptance, runs: Sequence[Saved]) -> Table:
    others = (each for run in runs for each in (run.machine, *(host.machine for host in _facts_of(run).hosts)))
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for machine in dict.fromkeys([acceptance.machine, *others]):
        name, *facts = run_page.machine_facts(machine).values()
        alike[tuple(facts)].append(name)
    rows = [[fold_names(names, whole=True), *facts] for facts, names in alike.items()]
    return Table(["Host", "System", "CPU", "Memory"], rows, prose_columns=(0,))


def _mounts_table(runs: Sequence[Saved]) -> Table:
    def mounts(run: Saved) -> list[Mount | None]:
        own = _facts_of(run)
        return [run.mount, *own.other_mounts, *(host.mount for host in own.hosts)]

    rows = ((x.path, x.type, x.source, x.options.replace(",", ", ")) for run in runs for x in mounts(run) if x)
    return Table(["Mount", "Type", "From", "Options"], list(dict.fromkeys(rows)), prose_columns=(2, 3))


def _timelines(acceptance: Acceptance, folder: Path, runs: Mapping[str, Saved]) -> dict[str, go.Figure]:
    """Gives each check's plot by its run's folder. Checks with events come first, in case not all can be drawn."""
    drawn = [
        (check.run, runs[check.name])
        for check in acceptance.checks
        if check.run and _facts_of(runs[check.name]).has_timeline
    ]
    return {
        name: run_page.figures_of(run, load_timeline(folder / name))["timeline"].update_layout(
            font_size=11, **_PLOT_PIXELS
        )
        for name, run in sorted(drawn, key=lambda pair: pair[1].disruptions is None)[:_MOST_PLOTS]
    }


def room_in(folder: Path, acceptance: Acceptance) -> float:
    """The bytes that the page may take, if the test's folder is to stay under its limit."""
    # Where a check's own page has plots, as those of earlier releases do, the limit cannot be kept.
    if any(page.stat().st_size > _FOLDER_BYTES / 2 for page in folder.glob("check-*/*.html")):
        return math.inf
    results = (path for pattern in ("*.json", "*.parquet") for path in folder.rglob(pattern))
    return _FOLDER_BYTES - sum(path.stat().st_size for path in results) - _CHECK_PAGE_BYTES * len(acceptance.checks)


def page_of(
    acceptance: Acceptance, folder: Path, runs: Mapping[str, Saved], changed: Sequence[str], most_bytes: float
) -> str:
    """Renders the sign-off page, without as many of the checks' plots as it must drop to stay within `most_bytes`."""
    # An earlier release's record may hold what is not to be shared.
    spec_text = (
        promises_in(acceptance.spec_text, Path(acceptance.spec)) if acceptance.spec_is_whole else acceptance.spec_text
    )
    acceptance, runs = acceptance.shareable(), {name: run.shareable() for name, run in runs.items()}
    facts = {name: _facts_of(run) for name, run in runs.items()}
    gpus = [gpu.name for run in runs.values() for gpu in run.gpus]
    gpus += [gpu.name for own in facts.values() for host in own.hosts for gpu in host.gpus]
    gpus += [name for own in facts.values() for name in own.other_gpus]
    answer = acceptance_answer.answer_of(acceptance, changed)
    with_plots = partial(
        render,
        "acceptance.html",
        answer=replace(answer, lines=answer.lines[:_MOST_OPENING_LINES]),
        soft_line=0 if acceptance.baseline else 2,
        further_lines=answer.lines[_MOST_OPENING_LINES:],
        conditions=conditions.conditions_table(acceptance, runs, facts),
        own_conditions={name: conditions.conditions_line(run, facts[name]) for name, run in runs.items()},
        array_notes=acceptance_answer.array_notes(acceptance),
        acceptance=acceptance,
        spec_text=spec_text,
        program_of=program_of,
        changed=changed,
        against_baseline=acceptance_answer.baseline_table(acceptance.checks),
        baseline_rule=acceptance.baseline and _baseline_rule(acceptance.baseline),
        has_timeline={name for name, own in facts.items() if own.has_timeline},
        promises=promises_table(acceptance.checks, runs),
        warnings=acceptance_answer.warning_notes(acceptance.checks),
        reasons=acceptance_answer.reason_notes(acceptance.checks),
        digest_means=acceptance_answer.DIGEST_MEANS,
        evidence={name: (facts[name].figures, kind_of(run).facts(run)) for name, run in runs.items()},
        disruptions=disruptions,
        format_duration=format_duration,
        machines=_machines_table(acceptance, list(runs.values())),
        mounts=_mounts_table(list(runs.values())),
        software=run_page.software_line(acceptance.versions, acceptance.machine),
        gpus=", ".join(dict.fromkeys(gpus)),
    )
    plots = list(_timelines(acceptance, folder, runs).items())
    while len((page := with_plots(dict(plots))).encode()) > most_bytes and plots:
        plots = plots[: len(plots) * 2 // 3]
    return page
