"""The plots and the facts on a run's page."""

from collections.abc import Sequence

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.base.answer import NOT_MEASURED
from feedcheck.base.figures import BLUE, GREY, ORANGE, SERIES, TEAL, styled
from feedcheck.base.units import MB, format_bytes, format_mb_s, percent, plural
from feedcheck.catalogs.workloads import settings_in
from feedcheck.experiments.facts import cold_reads_in_words, dataset_facts, mount_facts
from feedcheck.experiments.server_answers import scaling_figures
from feedcheck.experiments.timeline_figures import over_time
from feedcheck.experiments.training.answer import sentences, tables
from feedcheck.runs.training_record import Summary


def run_figures(summary: Summary, timeline: pa.Table) -> dict[str, go.Figure]:
    own = {"scaling": styled(_scaling(summary)), "stages": styled(_stages(summary))}
    own |= scaling_figures(summary.scaling, sentences.label_of)
    return own | over_time(timeline, summary.settings.pass_level)


def compared_figures(runs: Sequence[Summary]) -> dict[str, go.Figure]:
    figure = go.Figure([_rate_curve(run, f"run {at + 1}", SERIES[at % len(SERIES)]) for at, run in enumerate(runs)])
    figure.update_xaxes(title="GPUs", tickvals=sorted({point.gpus for run in runs for point in run.points}))
    return {"scaling": styled(figure.update_yaxes(title="samples/s"))}


def _rate_curve(summary: Summary, name: str, colour: str) -> go.Scatter:
    points = summary.points
    spans = [(x.utilization or 0, *(x.utilization_interval or (0, 0)), x.synthetic_samples_per_s) for x in points]
    return go.Scatter(
        x=[point.gpus for point in points],
        y=[point.samples_per_s for point in points],
        name=name,
        mode="lines+markers",
        line={"color": colour},
        error_y={
            "array": [(high - mid) * rate for mid, _, high, rate in spans],
            "arrayminus": [(mid - low) * rate for mid, low, _, rate in spans],
        },
    )


def _scaling(summary: Summary) -> go.Figure:
    points, figure = summary.points, go.Figure()
    gpus, ideal = [point.gpus for point in points], [point.synthetic_samples_per_s for point in points]
    figure.add_scatter(
        x=gpus, y=ideal, name="synthetic", line={"color": GREY, "dash": "dash"}, mode="lines+markers",
        marker={"symbol": "circle-open", "size": 12},
    )  # fmt: skip
    figure.add_trace(_rate_curve(summary, "from storage", BLUE))
    figure.update_xaxes(title="GPUs", tickvals=gpus)
    return figure.update_yaxes(title="samples/s")


def _stages(summary: Summary) -> go.Figure:
    points, figure = summary.points, go.Figure()
    raw = None
    if summary.ceiling_mb_s and summary.dataset:
        raw = summary.ceiling_mb_s * MB / summary.dataset.mean_sample_bytes
    for name, colour, values in (
        ("synthetic", GREY, [point.synthetic_samples_per_s for point in points]),
        ("cached", TEAL, [point.cached_samples_per_s for point in points]),
        ("storage", BLUE, [point.samples_per_s for point in points]),
        ("raw", ORANGE, [raw] * len(points)),
    ):
        if any(value is not None for value in values):
            figure.add_bar(x=[str(point.gpus) for point in points], y=values, name=name, marker_color=colour)
    figure.update_xaxes(title="GPUs", type="category")
    return figure.update_yaxes(title="samples/s")


def run_facts(summary: Summary) -> dict[str, dict[str, str]]:
    setup = summary.settings
    storage = {"Data": ", ".join(setup.data) or "generated on the local disk, and removed"}
    storage |= dataset_facts(summary.dataset)
    storage["Distinct bytes read"] = format_bytes(summary.working_set_bytes)
    storage |= mount_facts(summary.mount) | tables.array_facts(summary)
    if summary.checkpoint_mount:
        storage["Checkpoints"] = f"{setup.checkpoint_dir}, on {summary.checkpoint_mount.title}"
    if cold := summary.cold_reads:
        storage["Cold reads"] = cold_reads_in_words(cold)
    if summary.raw:
        trials = (f"{format_mb_s(trial.read_mb_s)} with {plural(trial.threads, 'thread')}" for trial in summary.raw)
        storage["Raw reads"] = "; ".join(trials)
    length = f"{setup.duration_s:g} s a point" if setup.duration_s else "until steady"
    rate = setup.gpu_rate or summary.measured_gpu_rate
    settings = {
        "Workload": setup.workload,
        "GPU": sentences.device_title(summary)
        + (f", {setup.precision} precision" if setup.gpu_model or rate != setup.gpu_rate else ""),
        "Rate of one GPU": f"{rate:,.1f} samples/s ({setup.gpu_rate_source})" if rate else NOT_MEASURED,
        "Reader": f"{sentences.reader_title(summary)}, {plural(setup.threads, 'thread')} per GPU, "
        f"batches of {setup.batch_size}",
        "Decoding": setup.decode + (", with distortions" if setup.distort else ""),
        "Pass level": percent(setup.pass_level),
        "Length": f"{setup.epochs} epochs" if setup.epochs else length,
    }
    if not setup.replay:
        return {"Storage": storage, "Settings": settings}
    settings["Reader"] = (
        f"a replay of the recorded job, {sentences.workers_in_words(setup)}, in batches of {setup.batch_size}"
    )
    return {"Storage": storage, "Settings": settings, "Recorded job": settings_in(setup.workload_text)}
