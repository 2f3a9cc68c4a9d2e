"""Acceptance tests, as a function."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from feedcheck.acceptance.baseline import open_baseline
from feedcheck.acceptance.folder import locked, save_acceptance
from feedcheck.acceptance.outlook import outlook_of
from feedcheck.acceptance.record import Acceptance, Outlook
from feedcheck.acceptance.resuming import kept_checks, resumed, save_whole_spec
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.acceptance.spec import Spec, load_spec
from feedcheck.acceptance.together import groups_of
from feedcheck.api.acceptance_result import AcceptanceResult
from feedcheck.api.base import Result
from feedcheck.api.calls import on_cluster, run_check
from feedcheck.api.common import PathLike, listening
from feedcheck.api.keywords import keywords_from
from feedcheck.base.errors import FeedcheckError, InputError, Interrupted
from feedcheck.base.own_files import check_ours, replace_file
from feedcheck.base.progress import Progress
from feedcheck.reports import dry_run, junit
from feedcheck.runs import folder as run_folder
from feedcheck.runtime.cluster import Cluster


@keywords_from(AcceptSettings)
def accept(spec: PathLike | None = None, *, progress: bool = True, **options: Any) -> Result:
    """Runs a spec's checks, and saves their runs and the sign-off page.

    `options` are those of `feedcheck accept`, with underscores: `accept("spec.toml", baseline="go-live")`. With
    `resume`, the spec may be left out.
    A check that fails or meets a fault raises nothing: see the result's `outcome`.
    With `mpi=True` every rank must call it, and all but rank 0 get None.
    """
    path = None if spec is None else Path(spec).expanduser()

    def measure(settings: AcceptSettings, cluster: Cluster) -> Result:
        _void_earlier_junit(settings, "The test was interrupted before its first check.")
        try:
            return _accept(path, settings, cluster, progress)
        except FeedcheckError as error:
            # An error that names a folder came after this test had saved a JUnit file of its own.
            if not error.folder:
                _void_earlier_junit(settings, str(error))
            raise

    return on_cluster(AcceptSettings, options, measure)


def _void_earlier_junit(settings: AcceptSettings, why: str) -> None:
    """An earlier test's file must not stand as this one's."""
    if settings.junit and not settings.dry_run and os.path.exists(settings.junit):
        with suppress(FeedcheckError):
            check_ours(Path(settings.junit), junit.SIGNATURE, "--junit")
            replace_file(Path(settings.junit), junit.refusal(why))


def _accept(path: Path | None, settings: AcceptSettings, cluster: Cluster, progress: bool) -> Result:
    with ExitStack() as stack:
        if settings.resume:
            folder, spec, earlier = stack.enter_context(resumed(path, settings, cluster))
        elif path:
            spec, earlier = load_spec(path, cluster), None
            folder = stack.enter_context(run_folder.new_folder(settings.out))
            stack.enter_context(locked(folder))
        else:
            raise InputError("No spec is named. Name one, as in: feedcheck accept spec.toml")
        if settings.junit:
            check_ours(Path(settings.junit), junit.SIGNATURE, "--junit")
        names = [check.name for check in spec.checks]
        spec = replace(spec, baseline=open_baseline(settings.baseline, settings.max_loss, names, earlier))
        kept = kept_checks(spec, earlier) if earlier else set()
        if not settings.dry_run:
            _require_permission(spec, kept, settings.allow_commands)
        with listening(progress) as tell:
            outlook = outlook_of(spec, folder, tell, kept)
        if settings.dry_run:
            return Result(outlook, dry_run.answer_of)
        for place, check in enumerate(outlook.checks, start=1):
            if check.outcome == "invalid":
                raise InputError(f"{spec.path}: check {place}: {check.reason}")
        if earlier and len(kept) == len(spec.checks):
            _save_junit(earlier, settings.junit)
        else:
            _carry_out(spec, outlook, folder, earlier, settings.junit, progress)
        return AcceptanceResult(folder)


def _require_permission(spec: Spec, kept: set[str], allow_commands: bool) -> None:
    for place, check in enumerate(spec.checks, start=1):
        if check.name not in kept and (why := check.why_not_allowed(allow_commands, "--allow-commands")):
            raise InputError(f"{spec.path}: check {place}: {why}")


def _carry_out(
    spec: Spec, outlook: Outlook, folder: Path, earlier: Acceptance | None, junit_path: str | None, progress: bool
) -> None:
    def save(record: Acceptance) -> None:
        save_acceptance(folder, record)
        _save_junit(record, junit_path)

    def say(line: str) -> None:
        with listening(progress, redraw=False) as tell:
            tell(Progress(line, final=True))

    runner = Runner(spec, outlook, folder, partial(run_check, progress=progress), save, earlier)
    for line in dry_run.opening_lines(outlook, earlier):
        say(line)
    say(f"{dry_run.time_line(outlook)} The results go to {folder}.")
    try:
        save_whole_spec(folder, spec.text)
        lines = dry_run.check_lines(outlook)
        for group in groups_of(spec.checks):
            for check in [] if runner.stopped else group:
                say(lines[check.name])
            runner.run(group[0])
    except KeyboardInterrupt:
        raise Interrupted(folder) from None
    finally:
        _finish(runner.record(), folder, junit_path)


def _finish(record: Acceptance, folder: Path, junit_path: str | None) -> None:
    """Saves the record and draws its page. An error on the way carries the record, or the folder that has it."""
    unsaved: Acceptance | None = record
    try:
        with ExitStack() as stack:
            stack.callback(_save_junit, record, junit_path)  # It may lie on another disk, and so is tried in any case.
            save_acceptance(folder, record)
            unsaved = None
            AcceptanceResult(folder).report()
    except FeedcheckError as error:
        error.folder, error.unsaved = folder, unsaved
        raise


def _save_junit(record: Acceptance, path: str | None) -> None:
    if path:
        replace_file(Path(path), junit.junit_of(record))
