"""Planning, as a function. It needs neither Linux nor the storage."""

from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path
from feedcheck.api.keywords import keywords_from
from feedcheck.base.errors import InputError, from_os_error, suggestion
from feedcheck.base.figures import SERIES, exportable, styled
from feedcheck.reports.exports import exported_files
from feedcheck.reports.plan_answer import plan_answer
from feedcheck.reports.sheets import sheets_of
from feedcheck.sizing.planning.plan import layout_of
from feedcheck.sizing.planning.record import RackPlan
from feedcheck.sizing.planning.settings import Site
from feedcheck.sizing.planning.site import load_site


class Plan(Result):
    """Racks and cables. Every key of `plan --json` is an attribute."""

    _record: RackPlan

    def table(self, name: str = "elevations") -> pa.Table:
        """A sheet of the workbook, by the name of its CSV file."""
        sheets = sheets_of(self._record)
        if name not in sheets:
            raise InputError(f"A plan has no table {name!r}. {suggestion(name, sheets)}")
        return pa.Table.from_pylist(sheets[name])

    def figures(self) -> dict[str, go.Figure]:
        """`power`: each rack's, against its limit."""
        bars = go.Bar(
            x=[rack.name for rack in self.racks], y=[rack.power_kw for rack in self.racks], marker_color=SERIES[0]
        )
        limits = go.Scatter(
            x=bars.x,
            y=[self._record.kind_of(rack).most_kw for rack in self.racks],
            mode="markers",
            marker={"symbol": "line-ew", "size": 18, "line_width": 2},
            name="limit",
        )
        figure = styled(go.Figure([bars.update(name="drawn"), limits])).update_yaxes(title="kW")
        return exportable({"power": figure})

    def save(self, folder: PathLike) -> Path:
        """Writes the page, the workbook and the CSV files into a new or empty folder, and returns it."""
        layout, out = self._record, full_path(folder)
        try:
            if out.exists() and any(out.iterdir()):
                raise InputError(f"{out}: not empty, and feedcheck overwrites nothing. Give --out a new folder.")
            for name, content in exported_files(layout).items():
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                with (out / name).open("xb") as file:
                    file.write(content)
        except OSError as error:
            raise from_os_error(error, out) from None
        return out


@keywords_from(Site, defaults=False)
def plan(site: PathLike | None = None, *, out: PathLike | None = None, **changes: Any) -> Plan:
    """Racks and cables for a site file. The options are its keys, and override it or stand in for it.

    `plan(server="dgx-h100", storage="a90", phases=[48, 96], rack={"power_kw": 45}, out="hall-b")`
    """
    path = None if site is None else Path(site).expanduser()
    result = Plan(layout_of(*load_site(path, changes)), plan_answer)
    if out is not None:
        result.save(out)
    return result
