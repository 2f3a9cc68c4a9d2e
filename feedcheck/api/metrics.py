"""Keeps the file of `--metrics` true however the test ends."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedcheck.acceptance.folder import load_acceptance, runs_of
from feedcheck.acceptance.record import Acceptance
from feedcheck.base.errors import Fault, FeedcheckError, InputError
from feedcheck.base.options import parse_value
from feedcheck.base.own_files import check_ours, replace_file
from feedcheck.base.parsers import parse_path
from feedcheck.experiments import table
from feedcheck.reports.metrics import SIGNATURE, State, metrics_of, state_of
from feedcheck.runs.opening import acceptance_folder


class MetricsFile:
    """Once it has begun, an error that leaves its `with` block is written as the test's outcome."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._started_s, self._began_s = options, time.time(), time.monotonic()
        #: None unless this process is to write it.
        self._path: Path | None = None

    def __enter__(self) -> "MetricsFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """The test's own error matters more than any that comes here, which leaves the file saying that it runs."""
        if not self._path or not error:
            return
        state = State(self._started_s, elapsed_s=time.monotonic() - self._began_s)
        with suppress(Exception):
            if folder := getattr(error, "folder", None):
                state = self._measured(folder, getattr(error, "unsaved", None))
        outcome = "invalid" if isinstance(error, InputError) else "fault"
        if isinstance(error, KeyboardInterrupt):
            outcome = "interrupted"
        with suppress(Exception):
            self._write(replace(state, outcome=outcome), Fault)

    def begin(self) -> None:
        """Takes the earlier outcome away, so that not even SIGKILL leaves it standing as this test's."""
        if self._options.get("metrics") is None:
            return
        path = Path(parse_value(parse_path, self._options["metrics"], "--metrics")).absolute()
        if path.suffix != ".prom":
            raise InputError(f"{path}: node_exporter would ignore it. Give --metrics a name that ends in .prom.")
        if os.path.islink(path):
            raise InputError(f"{path}: is a link. Give --metrics the file's own name.")
        with suppress(ValueError):
            if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(parse_path(self._options.get("out")))):
                raise InputError(f"{path}: lies in --out, which must be empty. Give --metrics another place.")
        check_ours(path, SIGNATURE, "--metrics")
        if not self._options.get("dry_run"):
            self._path = path
            self._write(State(self._started_s), InputError)

    def end(self, result: Any) -> None:
        if not self._path:
            return
        try:
            self._write(self._measured(Path(result.folder)), Fault)
        except FeedcheckError as error:
            error.folder = Path(result.folder)
            raise

    def _measured(self, folder: Path, unsaved: Any = None) -> State:
        record = unsaved or (load_acceptance(folder) if acceptance_folder(folder) else table.load_summary(folder))
        runs = runs_of(record, folder) if isinstance(record, Acceptance) else {}
        return state_of(record, runs, time.monotonic() - self._began_s)

    def _write(self, state: State, error_type: type[FeedcheckError]) -> None:
        assert self._path
        check_ours(self._path, SIGNATURE, "--metrics")
        content = metrics_of(self._path.stem, state)
        try:
            replace_file(self._path, content, public=True, flag="--metrics")
        except Fault as fault:
            raise error_type(*fault.args) from None
