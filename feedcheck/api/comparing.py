"""Comparing runs, as a function."""

import os
from pathlib import Path

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.api.base import Result
from feedcheck.base.errors import InputError
from feedcheck.experiments.training.conclude.comparison import comparison_of
from feedcheck.reports import html
from feedcheck.reports.comparison import answer_of, figures_of, page_of
from feedcheck.runs.folder import load_run


class Comparison(Result):
    """Runs side by side. Every key of `compare --json` is an attribute."""

    def __init__(self, *runs: str | os.PathLike[str]) -> None:
        if len(runs) < 2:
            raise InputError("A comparison needs two runs or more. Name their folders, the baseline first.")
        self._summaries = [load_run(Path(run).expanduser()) for run in runs]
        self._comparison = comparison_of([os.fspath(run) for run in runs], self._summaries)
        super().__init__(self._comparison, answer_of)

    def table(self) -> pa.Table:
        """One row a change."""
        pairs = self.to_dict()["comparisons"]
        return pa.Table.from_pylist([{"run": pair["run"], **change} for pair in pairs for change in pair["changes"]])

    def figures(self) -> dict[str, go.Figure]:
        """`scaling`: each run's samples/s by GPU count."""
        return figures_of(self._summaries)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the HTML page, and returns where."""
        target = Path(path).expanduser().absolute()
        html.write_page(target, page_of(self._comparison, self._summaries))
        return target


def compare(*runs: str | os.PathLike[str]) -> Comparison:
    """Takes runs or their folders, the baseline first."""
    return Comparison(*runs)
