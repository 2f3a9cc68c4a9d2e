"""Turns the steps of the kv-cache test into its results, and into a decision."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedcheck.analysis.counters import READ_BYTES, WRITTEN_BYTES
from feedcheck.analysis.rate import margin_of_mean
from feedcheck.analysis.thresholds import COLD, FEWEST_TIMED_READS, HOST_BOUND
from feedcheck.base.measured import known
from feedcheck.base.units import MB, format_seconds, percent, plural
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS
from feedcheck.experiments.bench.conclude.figures import (
    cpu_s_of,
    least_cold_fraction,
    quantiles_around_p99,
    without_value,
)
from feedcheck.experiments.bench.conclude.notices import BenchNotices, busy_host
from feedcheck.experiments.bench.evidence import BenchStage, KvEvidence, KvStepEvidence, Measured
from feedcheck.experiments.bench.quantities import KV_WAITS, QUANTITIES
from feedcheck.experiments.bench.resolve import ResolvedBench
from feedcheck.loads.kv_cache import Finished
from feedcheck.runs.bench_record import Measurement
from feedcheck.runs.codes import Code
from feedcheck.runs.kv_record import KvCache, KvStep
from feedcheck.runs.record import Notice

#: The true ceiling may be so many times the measured one, or that much lower.
_CEILING_MARGIN = 1.05
#: A backlog grew if the last job ended later than the step by this fraction of it, and by so many seconds. The stores
#: are small and even, but one long load may well outlast the step.
_LATE_STORES, _LATE_LOADS, _LEAST_LATE_S = 0.05, 0.2, 0.5
_SPANS, _LEAST_MARGIN, _NOTABLE_LOSS = 10, 0.01, 0.01
#: No limit passes on fewer timed requests than these.
_FEWEST_REQUESTS = {"p99_kv_load_s": FEWEST_TIMED_READS, "kv_speedup": 20, "kv_max_gpus": 20}
#: One Python process runs one thread at a time, which can hold it back only at so many chunks a second.
_MANY_CHUNKS_S = 1000


def step_of(kv: KvEvidence, step: KvStepEvidence) -> KvStep:
    stage, finished = step.stages[0], step.finished or []
    loads, stores = ([job for job in finished if job.is_store == kind] for kind in (False, True))
    read_s, write_s = stage.rate(READ_BYTES), stage.rate(WRITTEN_BYTES)
    found = KvStep(
        load=step.load,
        gpus=write_s / kv.chunk_bytes * CHUNK_TOKENS / kv.prefill.tokens_per_s if step.load == "ceiling" else step.gpus,
        measured_s=stage.elapsed_s,
        read_mb_s=read_s / MB,
        write_mb_s=write_s / MB,
        **_waits(kv, loads, _usable_fraction(step)),
    )
    if not (seconds := step.seconds):
        return found
    offered_read, offered_write = (chunks * kv.chunk_bytes / seconds / MB for chunks in step.offered_chunks)
    found = found.changed(offered_read_mb_s=offered_read, offered_write_mb_s=offered_write)
    if len(finished) < step.jobs or stage.trace.stopped_s is not None:
        return found.changed(carried=False)
    loaded_s, stored_s = (max([seconds, *(job.due_s + job.wait_s for job in jobs)]) for jobs in (loads, stores))
    # Even with no backlog, the last store ends one store's time late.
    one_store_s = min([2 * _LATE_STORES * seconds, *(job.wait_s for job in stores)])
    return found.changed(
        read_mb_s=stage.trace.latest(READ_BYTES) / loaded_s / MB,
        write_mb_s=stage.trace.latest(WRITTEN_BYTES) / stored_s / MB,
        carried=stored_s - one_store_s - seconds <= max(_LATE_STORES * seconds, _LEAST_LATE_S)
        and loaded_s - seconds <= max(_LATE_LOADS * seconds, _LEAST_LATE_S),
    )


def _seen_fraction(step: KvStepEvidence) -> float:
    """Of the chunks that should have been there."""
    jobs = step.finished or []
    expected = sum(job.expected for job in jobs)
    return sum(job.found for job in jobs) / expected if expected else 1.0


def _usable_fraction(step: KvStepEvidence) -> float:
    """Of the hits that a model server would have. It recomputes the others."""
    return _seen_fraction(step) * (1 - step.hidden_fraction)


def _with_hits(jobs: Sequence[Finished]) -> list[Finished]:
    return sorted((job for job in jobs if job.moved and not job.is_store), key=lambda job: job.due_s)


def _p99(figures: Any) -> float:
    return float(np.quantile(figures, 0.99, method="higher"))


def _p99_interval(figures: Sequence[float]) -> tuple[float, float]:
    low, high = quantiles_around_p99(len(figures))
    return float(np.quantile(figures, low, method="lower")), float(np.quantile(figures, high, method="higher"))


def _waits(kv: KvEvidence, loads: Sequence[Finished], usable: float) -> dict[str, Any]:
    """Requests that are near in time wait for each other, so the speedup's interval comes from spans of them."""
    asked = sum(job.asked for job in loads)
    hit_rate = sum(job.found for job in loads) / asked if asked else None
    if not (hits := _with_hits(loads)):
        return {"hit_rate": hit_rate}
    waits_s = np.array([job.wait_s for job in hits])
    recompute_s = np.array([job.moved for job in hits]) * CHUNK_TOKENS / kv.prefill.tokens_per_s
    speedup = float(recompute_s.sum() / waits_s.sum())
    errors_s = [span.sum() for span in np.array_split(waits_s - recompute_s / speedup, min(_SPANS, len(hits)))]
    margin = margin_of_mean(errors_s) * len(errors_s) / waits_s.sum() if len(hits) > 1 else 0.5
    factor = 1 + math.hypot(margin, _LEAST_MARGIN)
    # A lost hit gains nothing, so with few usable ones the speedup is too near 1 to tell.
    low, speedup, high = (min(x, 1 / (usable / x + 1 - usable)) for x in (speedup / factor, speedup, speedup * factor))
    return {
        "requests": len(hits),
        "hit_rate": hit_rate,
        "mean_load_s": float(waits_s.mean()),
        "p99_load_s": _p99(waits_s),
        "mean_recompute_s": float(recompute_s.mean()),
        "p99_recompute_s": _p99(recompute_s),
        "speedup": speedup,
        "speedup_interval": (min(low, speedup / (1 + _LEAST_MARGIN)), high),
    }


def pays_at(step: KvStep) -> bool | None:
    """None if loading and recomputing are too close to tell."""
    if not step.carried or not step.speedup_interval or step.speedup_interval[1] <= 1:
        return False
    return True if step.speedup_interval[0] > 1 else None


def most_that_pays(steps: Sequence[KvStep]) -> int:
    """The most GPUs at which it was shown to pay, and shown not to at none below."""
    paced = [step for step in steps if step.load == "paced"]
    below = min((step.gpus for step in paced if pays_at(step) is False), default=math.inf)
    return round(max((step.gpus for step in paced if pays_at(step) and step.gpus < below), default=0))


def _most_that_may_pay(record: KvCache) -> int:
    failed = [step.gpus - 1 for step in record.steps if step.load != "ceiling" and pays_at(step) is False]
    return max(most_that_pays(record.steps), int(min([known(record.ceiling).gpus * _CEILING_MARGIN, *failed])))


def _pays(kv: KvEvidence, record: KvCache) -> bool | None:
    if not kv.mix:
        return pays_at(record.steps[-1])
    if most_that_pays(record.steps):
        return True
    return None if _most_that_may_pay(record) else False


def _cannot_carry(record: KvCache, gpus: int) -> bool:
    return gpus > known(record.ceiling).gpus * _CEILING_MARGIN or any(step.gpus <= gpus for step in record.behind)


def conclude_kv_cache(
    bench: ResolvedBench, kv: KvEvidence, notices: BenchNotices
) -> tuple[KvCache, list[Measurement], list[Notice]]:
    """A test that was cut short has its steps so far, and no results."""
    ended = [step for step in kv.steps if step.is_complete]
    steps = [step_of(kv, step) for step in ended]
    record = KvCache(
        model=kv.model.name,
        bytes_per_token=kv.model.kv_bytes_per_token,
        chunk_bytes=kv.chunk_bytes,
        gpu_model=bench.setup.gpu_model,
        prefill_tokens_per_s=kv.prefill.tokens_per_s,
        prefill_source=kv.prefill.source,
        prefill_assumed=kv.prefill.assumed,
        model_gpus=kv.model_gpus,
        layout=known(bench.setup.kv_layout),
        store_bytes=kv.store_bytes,
        steps=steps,
    )
    if not kv.finished:
        return record, [], []
    most = most_that_pays(steps)
    paced = [place for place, step in enumerate(steps) if step.offered_write_mb_s is not None]
    place = min(paced, key=lambda each: abs(steps[each].gpus - most), default=len(steps) - 1)
    lost = 1 - _usable_fraction(ended[place])
    record = record.changed(deciding_step=place, pays=_pays(kv, record), lost_hit_fraction=lost)
    measurements = list(_measurements(bench, kv, record, ended, notices))
    record = record.changed(host_limit=next(x.host_limit for x in measurements if x.name == "kv_write_mb_s"))
    if not kv.mix and steps[place].carried:
        held = "--trace set the rate, not the storage."
        measurements = [x.changed(host_limit=held) if QUANTITIES[x.name].is_rate else x for x in measurements]
    return record, measurements, list(_warnings(kv, record, bench.hosts))


def _figures(kv: KvEvidence, record: KvCache, step: KvStepEvidence) -> Iterator[tuple[str, float, tuple[float, float]]]:
    """Gives each result with its interval. That of the mix's rates reaches up to the most GPUs that may pay."""
    deciding, most = known(record.deciding), most_that_pays(record.steps)
    hit_rate = kv.mix.hit_rate * (1 - known(record.lost_hit_fraction)) if kv.mix else deciding.hit_rate or 0.0
    yield "kv_hit_rate", hit_rate, (hit_rate, hit_rate)
    if deciding.speedup and deciding.speedup_interval:
        yield "kv_speedup", deciding.speedup, deciding.speedup_interval
        waits_s = [job.wait_s for job in _with_hits(known(step.finished))]
        yield "p99_kv_load_s", known(deciding.p99_load_s), _p99_interval(waits_s)
    rated, factor = [deciding], 1.0
    if most:
        factor = _most_that_may_pay(record) / most
    elif kv.mix:
        # A write cache or burst credits may last through the ceiling's step, and run out in a later one.
        rated, factor = [known(record.ceiling), *record.behind], _CEILING_MARGIN
    rates = {"kv_read_mb_s": min(x.read_mb_s for x in rated), "kv_write_mb_s": min(x.write_mb_s for x in rated)}
    for name, rate in rates.items():
        yield name, rate, (rate * (1 - _LEAST_MARGIN), rate * factor * (1 + _LEAST_MARGIN))
    if kv.mix:
        yield "kv_max_gpus", most, (most, _most_that_may_pay(record))


def _measurements(
    bench: ResolvedBench, kv: KvEvidence, record: KvCache, steps: Sequence[KvStepEvidence], notices: BenchNotices
) -> Iterator[Measurement]:
    """Whether the test host was the limit is seen in the step that bounds the answer, which is mostly the ceiling."""
    deciding, step = known(record.deciding), steps[known(record.deciding_step)]
    fullest = next((each for each in reversed(steps) if each.load == "ceiling"), step).stages[0]
    cold = least_cold_fraction([stage for stage in (step.stages[0], fullest) if stage.trace.latest(READ_BYTES)])
    too_slow_alone = deciding.load == "idle" and not pays_at(deciding)
    asked_gpus = bench.setup.kv_gpus
    fell_behind = not deciding.carried or bool(
        asked_gpus and deciding.gpus < asked_gpus and _cannot_carry(record, asked_gpus)
    )
    for name, value, interval in _figures(kv, record, step):
        quantity = QUANTITIES[name]
        bounding = step.stages[0] if too_slow_alone and not quantity.is_rate else fullest
        load = without_value(quantity, [bounding], bench.cores)
        found = without_value(quantity, step.stages, bench.cores).changed(
            value=value,
            interval=interval,
            threads=1 if deciding.load == "idle" and name in KV_WAITS else kv.threads,
            block_bytes=kv.chunk_bytes,
            working_set_bytes=kv.pool_bytes or kv.peak_bytes,
            cold_fraction=cold if quantity.reads else None,
            cpu_fraction=load.cpu_fraction,
            host_cpu_fraction=load.host_cpu_fraction,
            fell_behind=fell_behind and name in KV_WAITS,
        )
        limit = busy_host(found) or (_limit_of_process(kv, bounding) if bounding is fullest else None)
        doubt = _too_little(name, deciding, _seen_fraction(step), asked_gpus)
        found = notices.added_to(found, Measured(stages=[bounding]), doubt, limit)
        if name == "kv_max_gpus" and found.interval:
            found = found.changed(interval=(round(found.interval[0]), found.interval[1]))
        yield found


def _too_little(name: str, step: KvStep, seen: float, asked_gpus: int | None) -> Notice | None:
    """Why the deciding step cannot vouch for a result."""
    if seen < COLD and name != "kv_hit_rate":
        message = f"Only {percent(seen)} of the chunks to load were found, so the load was too light."
        return Notice(code=Code.LIGHT_LOAD, message=message)
    if step.load == "idle":
        message = "This is for one load at a time, with no other traffic."
        return Notice(code=Code.LIGHT_LOAD, message=message) if name in KV_WAITS else None
    if name in KV_WAITS and asked_gpus and step.gpus < asked_gpus:
        message = (
            f"This is for the traffic of {plural(round(step.gpus), 'GPU')}, and not of the {asked_gpus:,} asked for."
        )
        return Notice(code=Code.LIGHT_LOAD, message=message)
    if why := too_few_requests(name, step.requests, step.measured_s, step.load == "trace"):
        return Notice(code=Code.FEW_READS, message=f"{why[0].upper()}{why[1:]}.")
    return None


def too_few_requests(result: str, requests: int, seconds: float, is_trace: bool) -> str | None:
    """Why a step that times so many requests in so many seconds passes no limit on this result, with the fix."""
    if requests >= (fewest := _FEWEST_REQUESTS.get(result, 0)):
        return None
    needed_s = math.ceil(1.05 * seconds * fewest / max(1, requests))
    cure = "Replay more of the trace" if is_trace else f"Give --duration {needed_s}"
    return f"too few requests to time: {requests} of the {fewest} needed. {cure}"


def _limit_of_process(kv: KvEvidence, stage: BenchStage) -> Notice | None:
    chunks_s = (stage.rate(READ_BYTES) + stage.rate(WRITTEN_BYTES)) / kv.chunk_bytes / stage.trace.hosts
    if chunks_s >= _MANY_CHUNKS_S and cpu_s_of(stage) >= HOST_BOUND * stage.elapsed_s:
        message = "The test's one process on each server may have set the limit. Add servers with --hosts."
        return Notice(code=Code.CLIENT_LIMIT, message=message)
    if kv.still_rising:
        message = "The rate was still rising with the threads. Add servers with --hosts, or give more --threads."
        return Notice(code=Code.STILL_RISING, message=message)
    return None


def _warnings(kv: KvEvidence, record: KvCache, hosts: int) -> Iterator[Notice]:
    if kv.prefill.assumed:
        message = f"The prefill rate is {kv.prefill.source}. Give --prefill-rate if you know yours."
        yield Notice(code=Code.ASSUMED_RATE, message=message)
    if kv.prefill.caveat:
        message = f"The prefill rate may be too low: {kv.prefill.caveat}. Give --prefill-rate if you know yours."
        yield Notice(code=Code.LOW_GPU_RATE, message=message)
    if (lost := known(record.lost_hit_fraction)) >= _NOTABLE_LOSS:
        why = "chunks were asked for before they had been stored"
        if kv.negative_lookup_s:
            why = "a missing name stays cached for "
            why += format_seconds(kv.negative_lookup_s) if math.isfinite(kv.negative_lookup_s) else "minutes"
        elif hosts > 1:
            why += ", or their missing names were still cached"
        cure = " On NFS, mount with lookupcache=positive." * (hosts > 1)
        message = f"{percent(lost)} of the hits are lost, since {why}.{cure}"
        yield Notice(code=Code.LOST_HITS, message=message)
