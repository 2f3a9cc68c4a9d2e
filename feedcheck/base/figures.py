"""What all plots share: their colours, their style, and the marks of a timeline."""

import os
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go
import plotly.io as pio

BLUE, ORANGE, GREY, TEAL, RED = "#2563eb", "#ea7317", "#8a94a3", "#0f9488", "#c62828"
SERIES = (BLUE, ORANGE, TEAL, "#9333ea", RED, "#65760a", "#475569")
#: Of a plot, in pixels.
USUAL_HEIGHT = 340
#: Rows of a timeline that follow one another. Each holds for the `span_s` that ends at its `time_s`.
Rows = Sequence[dict[str, Any]]


def styled(figure: go.Figure) -> go.Figure:
    figure.update_layout(
        template="plotly_white",
        font={"family": "system-ui, sans-serif", "size": 13},
        margin={"l": 64, "pad": 4, "r": 16, "t": 36, "b": 48},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        height=figure.layout.height or USUAL_HEIGHT,
    )
    return figure.update_yaxes(rangemode="tozero")


def shade(start_s: float, end_s: float, colour: str, opacity: float) -> dict[str, Any]:
    """A shape that tints a span of time, over the whole height of a plot."""
    place = {"x0": start_s, "x1": end_s, "y0": 0, "y1": 1, "yref": "paper"}
    return {"type": "rect", **place, "fillcolor": colour, "opacity": opacity, "line_width": 0}


def span_of(rows: Rows) -> tuple[float, float]:
    """When the first row begins, and when the last ends."""
    return rows[0]["time_s"] - rows[0]["span_s"], rows[-1]["time_s"]


def step_times(rows: Rows) -> list[float | None]:
    """The x values of a curve that draws each row as a flat step. The None at its end breaks the line."""
    return [*(time_s for row in rows for time_s in span_of([row])), None]


def step_values(rows: Rows, column: str) -> list[float | None]:
    """The y values that go with `step_times`."""
    return [*(row[column] for row in rows for _ in range(2)), None]


def exportable(figures: dict[str, go.Figure]) -> dict[str, go.Figure]:
    """Has Jupyter store each plot as HTML too, since nbconvert drops plotly's default form of it."""
    if pio.renderers.default == "plotly_mimetype" and "PLOTLY_RENDERER" not in os.environ:
        pio.renderers.default = "plotly_mimetype+notebook"
    return figures
