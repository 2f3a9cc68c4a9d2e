"""A run that can show, draw and save itself."""

from pathlib import Path

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path
from feedcheck.base.errors import bugs_as_faults
from feedcheck.base.figures import exportable
from feedcheck.experiments import table
from feedcheck.reports import html
from feedcheck.reports.run_page import answer_of, figures_of, page_of
from feedcheck.runs import folder as run_folder
from feedcheck.runs import opening
from feedcheck.runs.record import Saved


class Run(Result):
    """A measured run. Get one from `feedcheck.run`, `bench`, `watch`, `correlate` or `load`.

    Every key of `summary.json` is an attribute, at any depth: `run.verdict`, `run.max_gpus`,
    `run.points[0].utilization`.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder, stored, self._timeline = table.load(full_path(folder))
        self._kind = table.kind_of(stored)
        self._summary: Saved = self._kind.concluded(stored, self._timeline)
        super().__init__(self._summary, answer_of)

    def __fspath__(self) -> str:
        """So that a run can be given wherever its folder can."""
        return str(self.folder)

    def table(self) -> pa.Table:
        """One row a point; for a bench one row a result, and for a watch one row a stall."""
        return pa.Table.from_pylist(self.to_dict()[self._kind.rows])

    def gpu_timeline(self) -> pa.Table:
        """NVML's readings of each real GPU."""
        return opening.load_gpu_timeline(self.folder, self._summary)

    def timeline(self) -> pa.Table:
        """Read MB/s and utilization over time, in every stage."""
        return self._timeline

    def figures(self) -> dict[str, go.Figure]:
        """The page's plots: `timeline` and `correlation`, and for a run `scaling` and `stages`.

        A bench has `concurrency` and `timeline`, and under MPI `servers`.
        """
        return exportable(figures_of(self._summary, self._timeline))

    def report(self, path: PathLike | None = None, *, plots: bool = True) -> Path:
        """Writes the HTML page, by default into the run folder, and returns where. Without `plots` it is small."""
        target = self.folder / run_folder.REPORT if path is None else full_path(path)
        with bugs_as_faults("the drawing of the page"):
            page = page_of(self._summary.shareable(), self._timeline, plots)
        html.write_page(target, page)
        return target
