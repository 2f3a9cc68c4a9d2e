"""An acceptance test's folder: its record, and the runs of its checks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedcheck.acceptance.record import Acceptance
from feedcheck.base.errors import InputError
from feedcheck.base.own_files import replace_file, try_lock
from feedcheck.experiments.table import kind_of, load
from feedcheck.runs.base import LOG
from feedcheck.runs.folder import ACCEPTANCE
from feedcheck.runs.opening import read_document, validated
from feedcheck.runs.record import Saved


def load_acceptance(folder: Path) -> Acceptance:
    return validated(Acceptance, read_document(folder / ACCEPTANCE), folder / ACCEPTANCE)


def save_acceptance(folder: Path, acceptance: Acceptance) -> None:
    replace_file(folder / ACCEPTANCE, (acceptance.model_dump_json(indent=2) + "\n").encode())


def load_checked_run(folder: Path) -> Saved:
    summary = load(folder)[1]
    if not kind_of(summary).checkable:
        raise InputError(f"{folder}: is not the run of a check. Copy the acceptance folder again.")
    return summary


def runs_of(acceptance: Acceptance, folder: Path) -> dict[str, Saved]:
    """Loads the run of each check that has one, by the check's name."""
    return {check.name: load_checked_run(folder / check.run) for check in acceptance.checks if check.run}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a test that is still running from being resumed. A file system without locks cannot tell."""
    try:
        fd = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Resume a copy of it.") from None
    try:
        if try_lock(fd) is False:
            raise InputError(f"{folder}: its test is still running. Wait for it, or stop it first.")
        yield
    finally:
        os.close(fd)
