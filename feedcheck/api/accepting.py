"""Acceptance tests, as a function."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from feedcheck.acceptance.record import Acceptance
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.acceptance.spec import load_spec
from feedcheck.api.base import Result
from feedcheck.api.calls import run_check
from feedcheck.api.common import listening
from feedcheck.base.errors import FeedcheckError, Interrupted
from feedcheck.base.options import fill
from feedcheck.base.progress import Progress
from feedcheck.engine.mpi.leader import leading
from feedcheck.reports import html, junit, sign_off
from feedcheck.runs import folder as run_folder


def accept(spec: str | os.PathLike[str], *, progress: bool = True, **options: Any) -> Result:
    """Runs a spec's checks, and saves their runs and the sign-off page. `options` are `junit`, `out` and `mpi`.

    A check that fails or meets a fault raises nothing: see the result's `outcome`.
    With `mpi=True` every rank must call it, and all but rank 0 get None.
    """
    settings = fill(AcceptSettings, options)
    with leading(settings.mpi) as hosts:
        if hosts is None:
            return cast(Result, None)
        try:
            return Result(_carry_out(Path(spec).expanduser(), settings, hosts, progress), sign_off.answer_of)
        except FeedcheckError as error:
            if settings.junit and not error.folder and os.path.exists(settings.junit):
                # An earlier test's file must not stand as this one's.
                with suppress(FeedcheckError):
                    run_folder.check_ours(Path(settings.junit), junit.SIGNATURE, "--junit")
                    run_folder.replace_file(Path(settings.junit), junit.refusal(str(error)))
            raise


def _carry_out(path: Path, settings: AcceptSettings, hosts: int, progress: bool) -> Acceptance:
    spec = load_spec(path, hosts)
    with run_folder.new_folder(settings.out) as folder:
        if settings.junit:
            run_folder.check_ours(Path(settings.junit), junit.SIGNATURE, "--junit")
        runner = Runner(spec, folder, partial(run_check, progress=progress))
        try:
            for number, check in enumerate(spec.checks, start=1):
                # Saved before each check, so that a kill leaves no earlier result standing as this one's.
                _save(runner.record(), folder, settings.junit)
                with listening(progress, redraw=False) as tell:
                    tell(Progress(f"Check {number} of {len(spec.checks)}: {check.name}", final=True))
                runner.run(check)
        except KeyboardInterrupt:
            raise Interrupted(folder) from None
        finally:
            _save(record := runner.record(), folder, settings.junit)
            try:
                html.write_page(folder / run_folder.SIGN_OFF, sign_off.page_of(record, runner.runs))
            except FeedcheckError as error:
                error.folder = folder
                raise
        return record


def saved_acceptance(folder: Path) -> Result:
    return Result(Acceptance.model_validate_json((folder / run_folder.ACCEPTANCE).read_bytes()), sign_off.answer_of)


def _save(record: Acceptance, folder: Path, junit_path: str | None) -> None:
    run_folder.replace_file(folder / run_folder.ACCEPTANCE, (record.model_dump_json(indent=2) + "\n").encode())
    if junit_path:
        run_folder.replace_file(Path(junit_path), junit.junit_of(record))
