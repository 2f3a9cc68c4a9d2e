"""The plots over time of a run or a watch. plotly reads labels as markup, so users' text never goes into one."""

from itertools import groupby
from typing import Any

import numpy as np
import plotly.graph_objects as go
import pyarrow as pa
from plotly.subplots import make_subplots

from feedcheck.base.figures import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SERIES,
    TEAL,
    shade,
    span_of,
    step_times,
    step_values,
    styled,
)
from feedcheck.base.units import plural

_MOST_MARKS = 2000
#: The timeline's columns, each with its name, its colour and its panel.
_CURVES = {
    "read_mb_s": ("read MB/s", ORANGE, 1),
    "write_mb_s": ("write MB/s", SERIES[6], 1),
    "array_read_mb_s": ("array MB/s", TEAL, 1),
    "utilization": ("utilization", BLUE, 2),
    "nvml_utilization": ("NVML, mean of GPUs", GREY, 2),
    "workers_waiting": ("workers waiting", RED, 4),
    "workers_computing": ("workers computing", TEAL, 4),
    "nfs_round_trip_ms": ("NFS round trip", SERIES[3], 3),
    "array_latency_ms": ("array latency", SERIES[5], 3),
}
_FRACTION_AXIS = {"tickformat": ".0%", "range": [0, 1.06]}
_PANELS: dict[int, dict[str, Any]] = {
    1: {"title": "read MB/s"},
    2: {"title": "utilization", **_FRACTION_AXIS},
    3: {"title": "ms a read"},
    4: {"title": "workers", **_FRACTION_AXIS},
}


def over_time(timeline: pa.Table, pass_level: float | None) -> dict[str, go.Figure]:
    """Without a pass level, as for a watch with no GPU, utilization is not drawn."""
    rows = _thinned(timeline)
    curves = styled(_timeline(rows, pass_level)).update_layout(legend_y=1.07)
    if pass_level is None:
        return {"timeline": curves}
    return {"timeline": curves, "correlation": styled(_correlation(rows, pass_level))}


def _thinned(timeline: pa.Table) -> list[dict[str, Any]]:
    """The rows to draw. Of a long series, each stretch is drawn as its worst moment, so no stall is lost."""
    stride = len(timeline) // _MOST_MARKS + 1
    stages = map(_stage, *(timeline[name].to_pylist() for name in ("stage", "gpus", "epoch")))
    utilization = np.nan_to_num(timeline["utilization"].to_numpy(), nan=1)
    times_s, spans_s = timeline["time_s"].to_numpy(), timeline["span_s"].to_numpy()
    rows, start = [], 0
    for (name, _, _), group in groupby(stages):
        end = start + sum(1 for _ in group)
        for first in range(start, end, stride) if name in ("storage", "watch") else ():
            stretch = slice(first, min(first + stride, end))
            (worst,) = timeline.slice(first + int(utilization[stretch].argmin()), 1).to_pylist()
            rows.append(worst | {"time_s": float(times_s[stretch][-1]), "span_s": float(spans_s[stretch].sum())})
        start = end
    return rows


def _stage(name: str, gpus: int, epoch: int | None) -> tuple[str, int, int | None]:
    return name, 0 if name == "watch" else gpus, epoch


def _stage_of(row: dict[str, Any]) -> tuple[str, int, int | None]:
    return _stage(row["stage"], row["gpus"], row["epoch"])


def _timeline(rows: list[dict[str, Any]], pass_level: float | None) -> go.Figure:
    times: list[float | None] = []
    always = ["read_mb_s"] if pass_level is None else ["read_mb_s", "utilization"]
    drawn = [each for each in _CURVES if each in always or any(row[each] for row in rows)]
    curves: dict[str, list[float | None]] = {column: [] for column in drawn}
    panels = sorted({_CURVES[column][2] for column in drawn})
    figure = make_subplots(rows=len(panels), shared_xaxes=True, vertical_spacing=0.06)
    for (_, gpus, epoch), group in groupby(rows, _stage_of):
        stage = list(group)
        times += step_times(stage)
        for column, values in curves.items():
            values += step_values(stage, column)
        if not gpus:
            continue
        start_s, end_s = span_of(stage)
        label = plural(gpus, "GPU") + (f"<br>epoch {epoch}" if epoch else "")
        figure.add_annotation(x=(start_s + end_s) / 2, y=1, yref="paper", yanchor="bottom", text=label, showarrow=False)
        if measured := [row for row in stage if row["measured"]]:
            figure.add_shape(**shade(*span_of(measured), GREY, 0.12), layer="below")
    if curves.get("nvml_utilization") == curves.get("utilization"):
        curves.pop("nvml_utilization", None)
    for column, values in curves.items():
        name, colour, panel = _CURVES[column]
        line = {"color": colour, "width": 1 if colour == GREY else 2}
        figure.add_scatter(x=times, y=values, name=name, mode="lines", line=line, row=panels.index(panel) + 1, col=1)
    if pass_level is not None:
        _pass_line(figure, pass_level, row=2, col=1)
    for row, panel in enumerate(panels, start=1):
        figure.update_yaxes(_PANELS[panel], row=row)
    if "write_mb_s" in drawn:
        figure.update_yaxes(title="MB/s", row=1)
    figure.update_xaxes(title="seconds since the run began", row=len(panels))
    return figure.update_layout(height=140 + 140 * len(panels), showlegend=len(figure.data) > 2)


def _correlation(rows: list[dict[str, Any]], pass_level: float) -> go.Figure:
    figure = go.Figure()
    cold = (row for row in rows if row["measured"] and row["epoch"] in (None, 1))
    for number, ((_, gpus, _), group) in enumerate(groupby(cold, _stage_of)):
        own = list(group)
        figure.add_scatter(
            x=[row["read_mb_s"] for row in own],
            y=[row["utilization"] for row in own],
            name=plural(gpus, "GPU") if gpus else "least busy GPU",
            mode="markers",
            marker={"color": SERIES[number % len(SERIES)], "opacity": 0.7, "size": 8},
        )
    _pass_line(figure, pass_level)
    figure.update_xaxes(title="read MB/s", rangemode="tozero")
    figure.update_layout(showlegend=True)
    return figure.update_yaxes(title="utilization", tickformat=".0%", range=[0, 1.06])


def _pass_line(figure: go.Figure, pass_level: float, **where: int) -> None:
    figure.add_hline(
        y=pass_level, line={"color": RED, "dash": "dot", "width": 1},
        annotation={"text": "pass level", "font": {"color": RED, "size": 11}},
        annotation_position="bottom left", **where,
    )  # fmt: skip
