"""The kv-cache test's decision in words, and its steps as a table and a plot."""

import math
import shlex
from collections.abc import Iterator

import plotly.graph_objects as go

from feedcheck.analysis.thresholds import COLD
from feedcheck.base.answer import NOT_MEASURED, NextStep, Table, format_fraction
from feedcheck.base.figures import BLUE, GREY, ORANGE, RED, styled
from feedcheck.base.measured import known
from feedcheck.base.units import MB, format_bytes, format_mb_s, percent, plural
from feedcheck.experiments.bench.conclude.kv_cache import pays_at
from feedcheck.experiments.bench.quantities import QUANTITIES, format_figure
from feedcheck.runs.bench_record import BenchSummary, Measurement
from feedcheck.runs.kv_record import KvCache, KvStep


def _rounded_down(figure: float) -> str:
    """To two digits, or three where those would read as 1."""
    if figure >= 10 or not figure:
        return f"{math.floor(figure):,}"
    digits = 2 if 1 <= figure < 1.1 else 1 - math.floor(math.log10(figure))
    return f"{math.floor(figure * 10**digits) / 10**digits:.{digits}f}"


def _gpus(kv: KvCache, count: int) -> str:
    return f"{count:,} {kv.gpu_model}" if kv.gpu_model else plural(count, "GPU")


def decision(bench: BenchSummary) -> str | None:
    if not (kv := bench.kv_cache) or not (step := kv.deciding):
        return None
    said = _gain(bench, kv, step) if kv.pays else _no_gain(bench, kv, step)
    if (lost := kv.lost_hit_fraction or 0) > 1 - COLD:
        said += f", with {percent(lost)} of the hits lost"
    if kv.pays and known(step.speedup) < kv.model_gpus:
        said += f". That is against one GPU, and the {kv.model_gpus:,} that hold the model may recompute faster"
    return said + " (at an estimated prefill rate)" * kv.prefill_assumed


def _gain(bench: BenchSummary, kv: KvCache, step: KvStep) -> str:
    most = bench.measurement("kv_max_gpus")
    bound = "perhaps " if known(most or bench.measurement("kv_speedup")).doubt else ""
    said = f"Loading is {bound}{_rounded_down(known(step.speedup))} times as fast as recomputing"
    if not most:
        return f"{said}, on this trace"
    is_least = most.host_limit or most.value == bench.settings.kv_gpus
    bound = "perhaps " if most.doubt else "at least " if is_least else "up to "
    return f"{said}, for {bound}{_gpus(kv, round(step.gpus))}"


def _is_host_limited(bench: BenchSummary, kv: KvCache) -> bool:
    found = bench.measurement("kv_speedup")
    return bool(found.host_limit if found else kv.host_limit)


def _is_fast_alone(step: KvStep) -> bool:
    """Whether loading won with no other traffic, in a test that could try no GPU's traffic."""
    return step.load == "idle" and bool(pays_at(step))


def _no_gain(bench: BenchSummary, kv: KvCache, step: KvStep) -> str:
    one = f"one {kv.gpu_model or 'GPU'}"
    load = {"idle": "even with no other traffic", "trace": "on this trace"}.get(step.load, f"at the traffic of {one}")
    if not step.carried:
        why = f"the storage falls behind {load}"
    elif not step.speedup:
        why = f"no chunk was found {load}"
    elif step.speedup < 1:
        why = (
            f"loading takes {1 / step.speedup:,.{2 if step.speedup > 0.9 else 1}f} times as long as recomputing, {load}"
        )
    elif _is_fast_alone(step):
        percentage = 100 * known(kv.ceiling).gpus
        part = f"only {_rounded_down(percentage)} % of" if percentage < 100 else "barely"
        why = f"the storage carries {part} the traffic of {one}"
    else:
        why = f"loading is about as fast as recomputing, {load}"
    where = "from this test host" if _is_host_limited(bench, kv) else "here"
    return f"Offload {'does not' if kv.pays is False else 'is not shown to'} pay {where}: {why}"


def next_steps(bench: BenchSummary) -> Iterator[NextStep]:
    """What to do where offload was not shown to pay."""
    if not (kv := bench.kv_cache) or not (step := kv.deciding) or kv.pays:
        return
    if _is_host_limited(bench, kv) or (kv.lost_hit_fraction or 0) > 1 - COLD:
        yield NextStep("The storage's speed may not be the cause. Cure what the notes name, and test again.")
        return
    if step.load == "idle" and not _is_fast_alone(step):
        text = f"One reader must get well over {_break_even(kv)}. See whether the mount holds it back."
        yield NextStep(text, shlex.join(["feedcheck", "inspect", known(bench.settings.data)]))
    else:
        yield NextStep(f"Try storage that writes well over {_break_even(kv)} for each busy GPU, while it serves loads.")
    if bench.settings.kv_bits is None:
        yield NextStep("If your model server can keep its cache in fewer bits, test that with --kv-bits.")


def not_ruled_out(bench: BenchSummary, found: Measurement) -> str | None:
    """Says what a result's interval is, if it reaches up to GPUs that were not shown to pay and is no 95 % interval."""
    most = bench.measurement("kv_max_gpus")
    if not (most and most.interval and found.interval) or most.interval[1] == most.value:
        return None
    possible = round(most.interval[1])
    if found.name == most.name:
        return f"{possible:,} not ruled out"
    if found.name in ("kv_read_mb_s", "kv_write_mb_s") and most.value:
        top = QUANTITIES[found.name].format(found.interval[1])
        return f"at {plural(round(most.value), 'GPU')}; {top} at {possible:,} not ruled out"
    return None


def _break_even(kv: KvCache) -> str:
    """The rate at which one GPU computes its cache."""
    return format_mb_s(kv.prefill_tokens_per_s * kv.bytes_per_token / MB)


def load_in_words(kv: KvCache) -> str:
    """What the results were measured under."""
    step = kv.deciding
    traffic = "a trace" if step and step.load == "trace" else "the built-in chat mix"
    if step and step.load == "paced":
        traffic += f" of {_gpus(kv, round(step.gpus))}"
    store = f", in a store of {format_bytes(kv.store_bytes)}" if kv.store_bytes else ""
    return f"for {kv.model} ({format_bytes(kv.bytes_per_token)} a token) at {_prefill(kv)} a GPU, with {traffic}{store}"


def _prefill(kv: KvCache) -> str:
    return f"{'an estimated ' * kv.prefill_assumed}{kv.prefill_tokens_per_s:,.0f} tokens/s"


def evidence_lines(bench: BenchSummary) -> Iterator[str]:
    if not (kv := bench.kv_cache) or not kv.deciding:
        return
    said = (
        f"{kv.model} keeps {format_bytes(kv.bytes_per_token)} a token, and one {kv.gpu_model or 'GPU'} prefills "
        f"{_prefill(kv)}. So a busy GPU stores {_break_even(kv)}, and a load must beat that."
    )
    if kv.model_gpus > 1:
        said += (
            f" The speedup is against one GPU. The model spans {kv.model_gpus:,}, so a request's real speedup may be "
            f"as little as 1/{kv.model_gpus} of it."
        )
    yield f"{said} {_reach(bench, kv, kv.ceiling)}" if kv.ceiling else said


def _reach(bench: BenchSummary, kv: KvCache, ceiling: KvStep) -> str:
    """What the storage carries, and why no more GPUs are vouched for."""
    said = f"the traffic of {_rounded_down(ceiling.gpus)} GPUs"
    if kv.behind:
        least = round(min(step.gpus for step in kv.behind))
        return f"Flat out, the storage carried {said} for {ceiling.measured_s:,.0f} s, but it fell behind at {least:,}."
    tried = round(max((step.gpus for step in kv.steps if step.load == "paced"), default=0))
    said = f"Flat out, the storage carries {said}."
    if 0 < tried < int(ceiling.gpus) and tried != bench.settings.kv_gpus:
        said += f" No more than {tried:,} were tried, since a short step near that limit understates the waits."
    return said


def kv_facts(kv: KvCache) -> dict[str, str]:
    return {
        "Model": f"{kv.model}, {kv.bytes_per_token:,} bytes a token",
        "Prefill rate": f"{kv.prefill_tokens_per_s:,.0f} tokens/s ({kv.prefill_source})",
        "Files": f"{format_bytes(kv.chunk_bytes)} each, in {'one folder' if kv.layout == 'flat' else 'hashed folders'}",
        "Store": format_bytes(kv.store_bytes) if kv.store_bytes else "no limit",
    }


def steps_table(kv: KvCache | None) -> Table:
    def shown(figure: float | None) -> str:
        return NOT_MEASURED if figure is None else format_figure(figure)

    def load(step: KvStep) -> str:
        titles = {"idle": "one load at a time", "ceiling": "flat out", "trace": "the trace"}
        return titles.get(step.load) or plural(round(step.gpus), "GPU")

    return Table(
        [
            "KV traffic",
            "Read MB/s",
            "Write MB/s",
            "Requests",
            "Hits",
            "Mean wait s",
            "p99 wait s",
            "Speedup",
            "Backlog",
        ],
        [
            [
                load(step),
                shown(step.read_mb_s),
                shown(step.write_mb_s),
                f"{step.requests:,}" if step.requests else NOT_MEASURED,
                NOT_MEASURED if step.load == "idle" else format_fraction(step.hit_rate),
                *map(shown, (step.mean_load_s, step.p99_load_s, step.speedup)),
                ""
                if step.carried
                else f"grew (offered {shown(step.offered_read_mb_s)} read, {shown(step.offered_write_mb_s)} write)",
            ]
            for step in sorted(kv.steps if kv else [], key=lambda step: (step.load == "ceiling", step.gpus))
        ],
    )


def wait_figure(kv: KvCache) -> go.Figure:
    """The steps have different requests, so each wait is scaled to the deciding step's mean request."""
    figure, steps = go.Figure(), sorted((step for step in kv.steps if step.speedup), key=lambda step: step.gpus)
    if not steps:
        return figure
    recompute_s = known((kv.deciding if kv.deciding and kv.deciding.speedup else steps[-1]).mean_recompute_s)
    waits_s = [recompute_s / known(step.speedup) for step in steps]
    longest_s, shortest_s = ([recompute_s / known(step.speedup_interval)[end] for step in steps] for end in (0, 1))
    right = 1.15 * max(1, *(step.gpus for step in kv.steps))
    figure.add_scatter(
        x=[step.gpus for step in steps],
        y=waits_s,
        name="loading",
        mode="lines+markers",
        line={"color": BLUE},
        marker={"size": 9, "color": [BLUE if step.carried else RED for step in steps]},
        error_y={
            "array": [longest - wait for longest, wait in zip(longest_s, waits_s, strict=True)],
            "arrayminus": [wait - shortest for shortest, wait in zip(shortest_s, waits_s, strict=True)],
            "thickness": 1,
        },
        cliponaxis=False,
    )
    line = {"color": ORANGE, "dash": "dash"}
    figure.add_scatter(x=[0, right], y=[recompute_s] * 2, name="recomputing on one GPU", mode="lines", line=line)
    if kv.ceiling:
        figure.add_vline(
            kv.ceiling.gpus,
            line={"color": GREY, "dash": "dot"},
            annotation_text="ceiling",
            annotation_position="bottom right",
        )
    figure.update_xaxes(title="load, in busy GPUs", range=[-0.02 * right, right])
    return styled(figure.update_yaxes(title="wait of a mean request, s"))
