"""Comparing runs, as a function."""

import os
from collections.abc import Sequence
from pathlib import Path

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.acceptance.comparison import (
    AcceptanceWithRuns,
    acceptance_comparison,
    load_test,
    with_max_loss,
    without_its_baseline,
)
from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path
from feedcheck.api.result import Run
from feedcheck.base.errors import InputError
from feedcheck.base.figures import exportable
from feedcheck.base.options import parse_value
from feedcheck.base.parsers import parse_loss
from feedcheck.experiments.comparison import comparison_of
from feedcheck.experiments.table import kind_of
from feedcheck.reports import acceptance_answer, html, run_page
from feedcheck.reports.comparison import answer_of, page_of
from feedcheck.runs.opening import acceptance_folder
from feedcheck.runs.record import Saved


class Comparison(Result):
    """Runs side by side. Every key of `compare --json` is an attribute."""

    def __init__(self, *runs: PathLike, max_loss: float | str | None = None) -> None:
        if len(runs) < 2:
            fix = "Name their folders, the baseline first."
            if isinstance(max_loss, str) and os.path.isdir(max_loss):
                fix = f"--max-loss took {max_loss} for its value. Put it after the folders."
            raise InputError(f"A comparison needs two runs or more. {fix}")
        allowed = None if max_loss is None else parse_value(parse_loss, max_loss, "--max-loss")
        names = [os.fspath(run) for run in runs]
        sides = [_side(Path(name).expanduser()) for name in names]
        _require_one_kind(names, sides)
        self._summaries = [side for side in sides if isinstance(side, Saved)]
        if tests := [side for side in sides if isinstance(side, AcceptanceWithRuns)]:
            self._answers = [acceptance_answer.answer_of(test.record, test.changed) for test in tests]
            if allowed:
                tests = [without_its_baseline(test) for test in tests]
            self._comparison = acceptance_comparison(names, tests)
        else:
            self._comparison = comparison_of(kind_of(self._summaries[0]).comparable, names, self._summaries)
            self._answers = [run_page.answer_of(summary) for summary in self._summaries]
        if allowed:
            self._comparison = with_max_loss(self._comparison, tests or sides, allowed)
        super().__init__(self._comparison, answer_of)

    def table(self) -> pa.Table:
        """One row a change."""
        pairs = self.to_dict()["comparisons"]
        return pa.Table.from_pylist([{"run": pair["run"], **change} for pair in pairs for change in pair["changes"]])

    def figures(self) -> dict[str, go.Figure]:
        """`scaling`: each run's samples/s by GPU count. For benches, `concurrency`: their rates by threads.

        Watches and acceptance tests have none.
        """
        return exportable(kind_of(self._summaries[0]).compared_figures(self._summaries)) if self._summaries else {}

    def report(self, path: PathLike) -> Path:
        """Writes the HTML page, and returns where."""
        target = full_path(path)
        html.write_page(target, page_of(self._comparison, self._answers, self.figures()))
        return target


def _side(path: Path) -> Saved | AcceptanceWithRuns:
    return load_test(folder) if (folder := acceptance_folder(path)) else Run(path)._summary


def _kind_in_words(side: object) -> str:
    return f"a {side.kind}" if isinstance(side, Saved) else "an acceptance test"


def _require_one_kind(names: Sequence[str], sides: Sequence[object]) -> None:
    for name, side in zip(names, sides, strict=True):
        if type(side) is not type(sides[0]):
            raise InputError(
                f"{names[0]} and {name} are {_kind_in_words(sides[0])} and {_kind_in_words(side)}, which share no "
                "figures. Name two of a kind."
            )


def compare(*runs: PathLike, max_loss: float | str | None = None) -> Comparison:
    """Takes runs or their folders, the baseline first.

    With `max_loss`, like 0.1 or "10%", the result has an `outcome`: "failed" if a figure is clearly worse by more.
    """
    return Comparison(*runs, max_loss=max_loss)
