"""The history of the results in a folder, as a function."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.acceptance.digest import verification_of
from feedcheck.acceptance.folder import load_acceptance
from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path, paths_in
from feedcheck.base.errors import InputError, from_os_error
from feedcheck.base.figures import exportable
from feedcheck.experiments import table
from feedcheck.reports import history_page, html
from feedcheck.reports.history import LeftOut, StoredRun, history_of
from feedcheck.runs.base import LOG
from feedcheck.runs.folder import ACCEPTANCE, DEFAULT_PARENT, SUMMARY, TIMELINE

PAGE = "history.html"
#: The names that are looked at in the search for results, so that a dataset is refused quickly.
_MOST_NAMES = 200_000
_FIX = f"Name the folder that holds your results, such as {DEFAULT_PARENT}/."


class History(Result):
    """Figures over time. Every key of `history --json` is an attribute."""

    def __init__(self, folder: Path) -> None:
        found = _ResultSearch(folder)
        if not found.runs:
            first = "".join(f" {each.folder} was left out: {each.reason}" for each in found.left_out[:1])
            raise InputError(f"{folder}: holds no finished run, bench or acceptance test.{first} {_FIX}")
        self._folder, self._history = folder, history_of(str(folder), list(found.runs.values()), found.left_out)
        super().__init__(self._history, history_page.answer_of)

    def table(self) -> pa.Table:
        """One row for each figure of each result."""
        rows = [
            series.model_dump(exclude={"points", "changes", "noise"}) | point.model_dump()
            for series in self._history.series
            for point in series.points
        ]
        return pa.Table.from_pylist(rows)

    def figures(self) -> dict[str, go.Figure]:
        """A plot of each figure that was measured twice or more, named like `read_mb_s in bench on /mnt/data`."""
        return exportable(history_page.figures_of(self._history))

    def report(self, path: PathLike | None = None) -> Path:
        """Writes the HTML page, and returns where: by default in the folder, unless that is itself a result."""
        places = (self._folder, Path.cwd(), *Path.cwd().parents)
        free = (place for place in places if not (place / ACCEPTANCE).exists() and not (place / SUMMARY).exists())
        target = next(free) / PAGE if path is None else full_path(path)
        html.write_page(target, history_page.page_of(self._history))
        return target


class _ResultSearch:
    """The finished runs under a folder and in the baselines that they name, and the folders that lack figures."""

    def __init__(self, root: Path) -> None:
        self._root = root
        #: A run that was copied counts once.
        self.runs: dict[tuple[object, ...], StoredRun] = {}
        self.left_out: list[LeftOut] = []
        self._seen: set[str] = set()
        self._baselines: set[Path] = set()
        for folder, names in self._result_folders():
            with self._leaving_out(folder):
                if ACCEPTANCE in names:
                    self._add_acceptance(folder)
                elif SUMMARY in names:
                    summary = table.load_summary(folder)
                    with self._leaving_out(folder, summary.kind, summary.started_at):
                        self._add(StoredRun(self._name(folder), summary))
                else:
                    raise InputError("It has no results. It is still running, was killed, or was not copied whole.")
        for folder in sorted(self._baselines):
            if os.path.exists(folder / ACCEPTANCE) and os.path.realpath(folder) not in self._seen:
                with self._leaving_out(folder):
                    self._add_acceptance(folder)

    def _name(self, folder: Path) -> str:
        return os.path.relpath(folder, self._root)

    def _result_folders(self) -> Iterator[tuple[Path, set[str]]]:
        def unreadable(error: OSError) -> None:
            if error.filename == str(self._root):
                raise from_os_error(error)
            self.left_out.append(LeftOut(folder=self._name(error.filename), reason=f"{error.strerror}."))

        seen, looked_at = self._seen, 0
        for folder, below, files in os.walk(self._root, onerror=unreadable, followlinks=True):
            if (looked_at := looked_at + len(below) + len(files)) > _MOST_NAMES:
                raise InputError(f"{self._root}: holds over {_MOST_NAMES:,} files and folders. {_FIX}")
            real = os.path.realpath(folder)
            ours = {ACCEPTANCE, SUMMARY, LOG, TIMELINE}.intersection(files)
            # What lies within a result is a part of it. Hidden folders include an array's snapshots.
            below[:] = [] if ours or real in seen else sorted(name for name in below if not name.startswith("."))
            if ours and real not in seen:
                yield Path(folder), ours
            seen.add(real)

    @contextmanager
    def _leaving_out(self, folder: Path, check: str | None = None, started_at: str | None = None) -> Iterator[None]:
        try:
            yield
            return
        except InputError as error:
            reason = str(error).removeprefix(f"{folder}/").removeprefix(f"{folder}: ")
        except (ValueError, ArithmeticError, LookupError) as error:
            reason, started_at = f"Its results are damaged ({error}).", None
        self.left_out.append(LeftOut(folder=self._name(folder), reason=reason, check=check, started_at=started_at))

    def _add_acceptance(self, folder: Path) -> None:
        acceptance, changed = load_acceptance(folder), verification_of(folder, with_page=False).changed_files
        if acceptance.baseline:
            self._baselines.add(Path(acceptance.baseline.folder))
        for check in acceptance.checks:
            with self._leaving_out(folder, check.name, check.started_at or acceptance.started_at):
                if changed:
                    raise InputError(f"{changed[0]} has been changed or lost since it was saved.")
                if not check.run:
                    raise InputError(f"It measured nothing. {check.reason or ''}".strip())
                own = folder / check.run
                self._add(StoredRun(self._name(own), table.load_summary(own), acceptance, check))

    def _add(self, run: StoredRun) -> None:
        summary = run.summary
        if not table.kind_of(summary).checkable:
            return  # A watch measures a job, and not the storage.
        if not summary.complete:
            raise InputError(f"It is unfinished. {summary.error or ''}".strip())
        if not run.figures:
            raise InputError("It has no figure that can be compared.")
        check = run.check and run.check.name
        self.runs.setdefault((run.started_s, summary.folder, summary.elapsed_s, check, *run.figures), run)


def history(folder: PathLike = DEFAULT_PARENT) -> History:
    """Follows each figure over all the runs, benches and acceptance tests under `folder`, and says where it changed."""
    return History(full_path(paths_in([folder])[0]))
