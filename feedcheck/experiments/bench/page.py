"""A bench's plots. plotly reads labels as markup, so users' text never goes into one."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import plotly.graph_objects as go
import pyarrow as pa
from plotly.subplots import make_subplots

from feedcheck.base.answer import NOT_MEASURED
from feedcheck.base.figures import GREY, SERIES, shade, span_of, step_times, step_values, styled
from feedcheck.base.units import format_bytes
from feedcheck.experiments.bench.answer import label_of
from feedcheck.experiments.bench.kv_answer import kv_facts, wait_figure
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.facts import cold_reads_in_words, mount_facts
from feedcheck.experiments.gpu_paths import gpus_in_words
from feedcheck.experiments.server_answers import scaling_figures
from feedcheck.io import ENGINES
from feedcheck.runs.bench_record import BenchSummary, Measurement, Trial

_COLUMNS, _ROW_PIXELS = 3, 240
#: The timeline's columns, each with its name and its panel.
_CURVES = {"write_mb_s": ("writes", 1), "read_mb_s": ("reads", 1), "ops_s": ("operations", 2)}
_MOST_LOG_STEPS = 4


def bench_figures(bench: BenchSummary, timeline: pa.Table) -> dict[str, go.Figure]:
    figures = {"concurrency": concurrency_figure([bench]), "timeline": _timeline(timeline)}
    if bench.kv_cache:
        figures["kv_wait"] = wait_figure(bench.kv_cache)
    figures |= scaling_figures(bench.scaling, label_of)
    return figures | ({"servers": _servers(bench)} if bench.hosts else {})


def concurrency_figure(benches: Sequence[BenchSummary]) -> go.Figure:
    """A small plot for each rate: its trials as a line, and the measured figure as a diamond."""
    measured = set.intersection(*({each.name for each in bench.measurements} for bench in benches))
    with_trials = {each.name for bench in benches for each in bench.measurements if each.trials}
    measured = (measured & with_trials) or measured
    names = [name for name, quantity in QUANTITIES.items() if quantity.is_rate and name in measured]
    rows, columns = max(1, -(-len(names) // _COLUMNS)), max(1, min(_COLUMNS, len(names)))
    titles = [f"{QUANTITIES[name].title}, {QUANTITIES[name].unit}" for name in names]
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.34 / rows)
    for place, name in enumerate(names):
        cell = {"row": place // columns + 1, "col": place % columns + 1}
        own = [(number, found) for number, bench in enumerate(benches) if (found := bench.measurement(name))]
        for number, found in own:
            for marks in _marks(found, number, in_legend=len(benches) > 1 and not place):
                figure.add_trace(marks, **cell)
            if found.offered:
                figure.add_hline(found.offered, line={"color": GREY, "dash": "dash"}, annotation_text="offered", **cell)
        ticks = sorted({n for _, found in own for n in (found.in_flight or 1, *map(_in_flight, found.trials))})
        figure.update_xaxes(type="log", tickvals=ticks, title={"text": "requests in flight", "standoff": 2}, **cell)
    figure.update_annotations(font_size=13).update_layout(height=rows * _ROW_PIXELS + 40)
    return styled(figure).update_layout(legend_y=1 + 0.1 / rows)


def _in_flight(trial: Trial) -> int:
    return trial.threads * trial.queue_depth


def _marks(found: Measurement, number: int, in_legend: bool) -> list[go.Scatter]:
    colour, value, (low, high) = SERIES[number % len(SERIES)], found.value or 0, found.interval or (0, 0)
    trials = [
        go.Scatter(
            x=[_in_flight(trial) for trial in found.trials if trial.engine == kind.name],
            y=[trial.value for trial in found.trials if trial.engine == kind.name],
            name=kind.name,
            mode="lines+markers",
            marker={"symbol": "circle-open" if kind.queues else "circle"},
            line={"color": colour, "width": 1.5, "dash": "dot" if kind.queues else "solid"},
            opacity=0.6,
            showlegend=False,
        )
        for kind in ENGINES.values()
        if any(trial.engine == kind.name for trial in found.trials)
    ]
    final = go.Scatter(
        x=[found.in_flight],
        y=[value],
        name=f"run {number + 1}" if in_legend else "measured",
        mode="markers",
        marker={"color": colour, "symbol": "diamond", "size": 11},
        error_y={"array": [high - value], "arrayminus": [value - low], "color": colour},
        showlegend=in_legend,
    )
    return [*trials, final]


def _timeline(timeline: pa.Table) -> go.Figure:
    rows = timeline.to_pylist()
    panels = sorted({panel for column, (_, panel) in _CURVES.items() if any(row[column] for row in rows)}) or [1]
    figure = make_subplots(rows=len(panels), shared_xaxes=True, vertical_spacing=0.06)
    stages = [list(group) for _, group in groupby(rows, lambda row: (row["stage"], row["measured"], row["threads"]))]
    for colour, (column, (name, panel)) in zip(SERIES, _CURVES.items(), strict=False):
        times: list[float | None] = []
        values: list[float | None] = []
        for stage in (stage for stage in stages if any(row[column] for row in stage)):
            times += step_times(stage)
            values += step_values(stage, column)
        if times:
            cell = {"row": panels.index(panel) + 1, "col": 1}
            figure.add_scatter(x=times, y=values, name=name, mode="lines", line={"color": colour}, **cell)
            figure.update_yaxes({"title": "MB/s"} if panel == 1 else operations_axis(values), **cell)
    shapes = [shade(*span_of(stage), GREY, 0.12) for stage in stages if stage[0]["measured"]]
    figure.update_layout(shapes=shapes, height=140 + 140 * len(panels), showlegend=True)
    return styled(figure.update_xaxes(title="seconds since the bench began", row=len(panels)))


def operations_axis(rates: Sequence[float | None]) -> dict[str, Any]:
    """Operations differ by factors of a thousand. Only powers of ten get a label, since plotly's own would overlap."""
    powers = [math.log10(rate) for rate in rates if rate]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    ticks = {"dtick": math.ceil((high - low) / _MOST_LOG_STEPS), "tickformat": ",~r"}
    return {"title": "operations/s", "type": "log", "range": [low - 0.1, high], **ticks}


def _servers(bench: BenchSummary) -> go.Figure:
    """Each server's speed against the mean of all, so that results in different units share one axis."""
    figure = go.Figure()
    shown = [x for x in bench.measurements if x.servers and x.test not in ("metadata", "visibility")]
    for colour, found in zip(SERIES, (each for each in shown if not QUANTITIES[each.name].derived), strict=False):
        speeds = [each.value if QUANTITIES[found.name].is_rate else 1 / each.value for each in found.servers]
        figure.add_bar(y=[speed * len(speeds) / sum(speeds) for speed in speeds], name=found.name, marker_color=colour)
    figure.update_xaxes(title="rank", tick0=0, dtick=max(1, len(bench.hosts) // 20)).update_yaxes(
        title="speed against the mean", tickformat=".0%"
    )
    return styled(figure).update_layout(showlegend=True)


def bench_facts(bench: BenchSummary) -> dict[str, dict[str, str]]:
    setup = bench.settings
    storage = {"Folder": setup.data or NOT_MEASURED, **mount_facts(bench.mount)}
    if setup.model:
        storage["Model"] = setup.model + (f", on {bench.model_mount.title}" if bench.model_mount else "")
    if (cold := bench.cold_reads) and any(
        QUANTITIES[each.name].reads and each.test != "model-load" for each in bench.measurements
    ):
        storage["Cold reads"] = cold_reads_in_words(cold)
    if bench.gpu_direct:
        storage["GPUDirect Storage"] = bench.gpu_direct.in_words
    storage["In all stages"] = f"{format_bytes(bench.bytes_written)} written, {format_bytes(bench.bytes_read)} read"
    settings = {
        "Tests": ", ".join(setup.tests),
        "Servers": str(setup.hosts),
        "Threads on each": str(setup.threads or "chosen by each test"),
        "Size on each": format_bytes(setup.size_bytes) if setup.size_bytes else "chosen by each test",
    }
    if setup.model_name:
        settings["Model"] = setup.model_name
    if setup.rate_mb_s:
        settings["Rate on each"] = f"{setup.rate_mb_s:,.6g} MB/s"
    if bench.gpu_paths:
        settings["GPUs"] = gpus_in_words(bench.gpu_paths)
    if "checkpoint" in setup.tests and setup.checkpoint_bytes:
        settings["Checkpoint on each"] = format_bytes(setup.checkpoint_bytes)
    kv = {"KV cache": kv_facts(bench.kv_cache) | {"Traffic": setup.trace or "the chat mix"}} if bench.kv_cache else {}
    return {"Storage": storage, "Settings": settings, **kv}
