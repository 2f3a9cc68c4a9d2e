"""Runs a test on its hosts, and keeps the file of `--metrics` true however the test ends."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from feedcheck.acceptance.folder import load_acceptance, runs_of
from feedcheck.acceptance.record import Acceptance
from feedcheck.base.errors import Fault, FeedcheckError, InputError
from feedcheck.base.options import fill, parse_value
from feedcheck.base.parsers import parse_path
from feedcheck.experiments import table
from feedcheck.reports.metrics import SIGNATURE, State, metrics_of, state_of
from feedcheck.runs.folder import check_ours, replace_file
from feedcheck.runs.opening import acceptance_folder
from feedcheck.runtime.cluster import Cluster, open_cluster

SettingsT = TypeVar("SettingsT")
ResultT = TypeVar("ResultT")


def on_cluster(
    settings_type: type[SettingsT], options: Mapping[str, Any], measure: Callable[[SettingsT, Cluster], ResultT]
) -> ResultT:
    """Gives what `measure` gives. Under `mpi`, only rank 0 calls it and writes metrics, and the others get None."""
    metrics = _MetricsFile(options)
    try:
        if not options.get("mpi"):
            metrics.begin()
        settings: Any = fill(settings_type, options)
        with open_cluster(settings.mpi, settings.hosts) as cluster:
            if cluster is None:
                return cast(ResultT, None)
            if settings.mpi:
                metrics.begin()
            result: Any = measure(settings, cluster)
            metrics.end(result)
        return cast(ResultT, result)
    except (Exception, KeyboardInterrupt) as error:
        metrics.end_with(error)
        raise


class _MetricsFile:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._started_s, self._began_s = options, time.time(), time.monotonic()
        #: None unless this process is to write it.
        self._path: Path | None = None

    def begin(self) -> None:
        """Takes the earlier outcome away, so that not even SIGKILL leaves it standing as this test's."""
        if self._options.get("metrics") is None:
            return
        path = Path(parse_value(parse_path, self._options["metrics"], "--metrics")).absolute()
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

    def end_with(self, error: BaseException) -> None:
        """The test's own error matters more than any that comes here, which leaves the file saying that it runs."""
        if not self._path:
            return
        state = State(self._started_s, elapsed_s=time.monotonic() - self._began_s)
        with suppress(Exception):
            if folder := getattr(error, "folder", None):
                state = self._measured(folder, getattr(error, "unsaved", None))
        outcomes = {KeyboardInterrupt: "interrupted", InputError: "invalid", BaseException: "fault"}
        outcome = next(outcome for kind, outcome in outcomes.items() if isinstance(error, kind))
        with suppress(Exception):
            self._write(replace(state, outcome=outcome), Fault)

    def _measured(self, folder: Path, unsaved: Any = None) -> State:
        record = unsaved or (load_acceptance(folder) if acceptance_folder(folder) else table.load_summary(folder))
        runs = runs_of(record, folder) if isinstance(record, Acceptance) else {}
        return state_of(record, runs, time.monotonic() - self._began_s)

    def _write(self, state: State, error_type: type[FeedcheckError]) -> None:
        assert self._path
        check_ours(self._path, SIGNATURE, "--metrics")
        content = metrics_of(self._path.name.removesuffix(".prom"), state)
        try:
            replace_file(Path(os.path.realpath(self._path)), content, public=True, flag="--metrics")
        except Fault as fault:
            raise error_type(*fault.args) from None
