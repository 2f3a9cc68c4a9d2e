"""One array's supply as it was measured: by a feedcheck run or bench, by fio, or by MLPerf Storage."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.host_names import fold_names
from feedcheck.base.measured import known
from feedcheck.base.text_files import read_text
from feedcheck.base.units import GB, MB, format_bytes, percent, plural
from feedcheck.experiments.bench.conclude.notices import array_cache_reservation
from feedcheck.experiments.training.conclude.causes import host_bound, link_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.experiments.training.conclude.verdict import many_zeros, may_be_cached
from feedcheck.runs import folder as run_folder
from feedcheck.runs import opening
from feedcheck.runs.bench_record import BenchSummary, Measurement
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.servers_record import Scaling, ScalingCurve, Straggler
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runs.training_record import Summary
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.fio import fio_read_gb_s
from feedcheck.sizing.mlperf import is_mlperf_summary, mlperf_gb_s

_MOST_BYTES = 100_000_000
#: A rate outside this range comes from a damaged file.
_POSSIBLE_GB_S = (1e-9, 1e6)
#: The results that give a supply.
_SUPPLIED = {"read_mb_s": "reads", "ceiling_mb_s": "reads", "write_mb_s": "writes", "read_ops_s": "random reads"}
#: The fields of a `Supply` that are a bench's rates, each with that result's name and the factor between their units.
_RATES = {
    "read_gb_s": ("read_mb_s", MB / GB),
    "write_gb_s": ("write_mb_s", MB / GB),
    "read_ops_s": ("read_ops_s", 1),
}
_KV_RATES = {"kv_read_gb_s": ("kv_read_mb_s", MB / GB), "kv_write_gb_s": ("kv_write_mb_s", MB / GB)}


@dataclass(frozen=True)
class Supply:
    """What one array was measured to give. A figure that was not measured is None."""

    read_gb_s: float | None = None
    write_gb_s: float | None = None
    read_ops_s: float | None = None
    #: What the kv-cache test carried at the same time.
    kv_read_gb_s: float | None = None
    kv_write_gb_s: float | None = None
    #: What all servers got while they loaded one model. The array's cache may have served all of them but one, so the
    #: second figure counts each byte of the model once.
    start_gb_s: float | None = None
    distinct_start_gb_s: float | None = None
    #: What one server got in that test, and what one request got in the kv-cache test.
    server_start_gb_s: float | None = None
    request_gb_s: float | None = None
    #: Whether that request had the storage to itself. If not, it ran beside the kv-cache test's reads and writes.
    request_was_alone: bool = False

    @property
    def proven_read_gb_s(self) -> float:
        """The read test's rate, or else what the serving tests show. A read is taken to cost no more than a write."""
        kv_gb_s = (self.kv_read_gb_s or 0) + (self.kv_write_gb_s or 0)
        return self.read_gb_s or max(kv_gb_s, self.distinct_start_gb_s or 0)

    def of_one_of(self, nodes: int) -> "Supply":
        totals = (*_RATES, *_KV_RATES, "start_gb_s", "distinct_start_gb_s")
        return replace(self, **{name: total / nodes for name in totals if (total := getattr(self, name))})


@dataclass(frozen=True)
class BenchHits:
    """What a bench's kv-cache test found of the hits."""

    #: Only of a trace. The built-in mix's says nothing of the user's traffic.
    hit_rate: float | None = None
    #: The fraction of the hits that a server did not see, and so stored again.
    lost_fraction: float = 0


def measured_supply(path: str, figures: Figures, for_serving: bool = False) -> tuple[Supply, Supply]:
    """Gives the supply at the low end and at the high end of its intervals, which only a bench has.

    A build is sized for the low end, and its range reaches to the high end.
    """
    summary, is_folder = None, os.path.isdir(path)
    file = Path(path, run_folder.SUMMARY) if is_folder else Path(path)
    text = "" if is_folder and not os.path.isfile(file) else read_text(file, _MOST_BYTES)
    if is_mlperf_summary(text) or '"fio version"' in text or file.name != run_folder.SUMMARY:
        low = high = other_tools_supply(text, path, figures)
    elif isinstance(summary := opening.load(Path(path), BenchSummary, Summary)[1], BenchSummary):
        low, high = _bench_supply(summary, path, figures, for_serving)
    else:
        low = high = Supply(_run_supply(path, figures))
    if isinstance(summary, BenchSummary | Summary):
        curves = _supplying_curves(summary.scaling)
        _warn_of_servers(curves, summary.stragglers, path, figures)
        if curves and all(each.plateau_servers for each in curves):
            return low, high
    figures.warn(
        Code.MEASURED_SUPPLY,
        "The supply is what these clients got for this working set, and is taken as one array's. "
        "More clients may get more; data beyond the array's cache may get less.",
    )
    return low, high


def measured_conditions(path: str | None) -> tuple[Mount | None, BenchHits]:
    """The mount through which a supply was measured, and the hits that it found. Other tools' results say neither."""
    try:
        summary = opening.load_summary(Path(path), BenchSummary) if path else None
    except InputError:
        return None, BenchHits()  # If it is no other tool's result either, `measured_supply` refuses it.
    if not (isinstance(summary, BenchSummary) and (kv := summary.kv_cache)):
        return summary.mount if summary else None, BenchHits()
    found = summary.measurement("kv_hit_rate") if any(step.load == "trace" for step in kv.steps) else None
    return summary.mount, BenchHits(found.value if found and not found.doubt else None, kv.lost_hit_fraction or 0)


def _supplying_curves(scaling: Scaling | None) -> list[ScalingCurve]:
    return [each for each in scaling.curves if each.result in _SUPPLIED] if scaling else []


def _warn_of_servers(
    curves: Sequence[ScalingCurve], stragglers: Sequence[Straggler], path: str, figures: Figures
) -> None:
    """Says whether the supply is a plateau or only a lower bound.

    Either way the figure is that of all the servers, which are the last set.
    """
    if stragglers:
        names = fold_names(each.name for each in stragglers)
        figures.warn(Code.STRAGGLER, f"In {path}, {names} fell far behind, so the array may give more.")
    if flat := [each for each in curves if each.plateau_servers]:
        said = " and ".join(f"{_SUPPLIED[x.result]} from {plural(known(x.plateau_servers), 'server')} on" for x in flat)
        figures.warn(Code.MEASURED_SUPPLY, f"The plateau of {path} is taken as one array's supply: that of {said}.")
    if rising := [each for each in curves if not each.plateau_servers]:
        fact = (
            f"In {path}, {' and '.join(_SUPPLIED[each.result] for each in rising)} reached no plateau with "
            f"{rising[0].sets[-1].servers:,} servers. What they got is only a lower bound, so fewer arrays may do."
        )
        figures.warn(Code.NO_PLATEAU, fact, "Measure with more servers.")


def other_tools_supply(text: str, path: str, figures: Figures) -> Supply:
    """From the text of fio's output, or of MLPerf Storage's summary."""
    try:
        rates = mlperf_gb_s(text, path, figures) if is_mlperf_summary(text) else (fio_read_gb_s(text, path, figures),)
        if all(rate is None or _POSSIBLE_GB_S[0] < rate < _POSSIBLE_GB_S[1] for rate in rates):
            return Supply(*rates)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        pass
    raise InputError(
        f"{path}: neither a run folder, a whole result of fio, nor MLPerf Storage's summary.json. Name one of these."
    )


def _bench_supply(bench: BenchSummary, path: str, figures: Figures, for_serving: bool) -> tuple[Supply, Supply]:
    if not bench.complete:
        raise InputError(f"{path}: the bench is incomplete, so it gives no supply. Run it again.")

    def trusted(name: str) -> Measurement | None:
        if not (found := bench.measurement(name)):
            return None
        if found.offered:
            raise InputError(
                f"{path}: its {name} was paced, so it is not the storage's ceiling. Run it without --rate."
            )
        # A bench of an earlier release did not count the array's cache among its reservations.
        if reservation := found.doubt or array_cache_reservation(bench.settings, bench.mount, found):
            raise InputError(f"{path}: its {name} gives no supply, so measure it again. {reservation}")
        if found.host_limit:
            figures.warn(Code.CLIENT_LIMIT, f"The storage may do better than the {name} of {path}. {found.host_limit}")
        if found.slowed_to:
            figures.warn(Code.SLOWED, f"In {path}, {name} slowed to {found.slowed_to:,.0f} at the end, which is used.")
        return found

    rates = _RATES | _KV_RATES if for_serving else _RATES
    ends: dict[str, Any] = {
        field: [end * unit for end in _ends_of_rate(found, path)]
        for field, (name, unit) in rates.items()
        if (found := trusted(name)) and found.value
    }
    supply = Supply()
    if for_serving and bench.kv_cache and bench.measurement("kv_write_mb_s"):
        if not ends.keys() >= _KV_RATES.keys():
            raise InputError(f"{path}: its kv-cache test loaded or stored nothing. Run it with more of the trace.")
        supply = _request_rate(bench, path, figures)
    if for_serving and (load := trusted("model_load_s")):
        if bench.model_doubt or not (load.value and bench.model_bytes):
            why = bench.model_doubt or "It did not finish."
            raise InputError(f"{path}: its model_load_s gives no supply, so measure it again. {why}")
        # The longest time gives the lowest rate.
        one = [bench.model_bytes / GB / (seconds or load.value) for seconds in reversed(load.interval or (0, 0))]
        every = [gb_s * bench.settings.hosts for gb_s in one]
        ends |= {"start_gb_s": every, "distinct_start_gb_s": one, "server_start_gb_s": one}
    if not ends:
        raise InputError(f"{path}: has no read, write or random-read test, so it gives no supply. Run those.")
    _warn_of_cached_reads(bench.settings.array_cache, path, figures)
    low, high = (replace(supply, **{field: pair[end] for field, pair in ends.items()}) for end in (0, 1))
    return low, high


def _ends_of_rate(found: Measurement, path: str) -> tuple[float, float]:
    rate = found.slowed_to or known(found.value)
    low, high = found.interval or (rate, rate)
    if low <= 0:
        raise InputError(
            f"{path}: its {found.name} varied so much that its interval reaches down to 0, so it gives no supply. "
            "Run the bench for longer."
        )
    # Storage that slowed during the test will not give the earlier rate again.
    return min(rate, low), rate if found.slowed_to else max(rate, high)


def _request_rate(bench: BenchSummary, path: str, figures: Figures) -> Supply:
    """Gives how fast one request of the kv-cache test was loaded, and says how far that test's figures hold."""
    kv = known(bench.kv_cache)
    fact = f"The kv-cache test of {path} stored files of {format_bytes(kv.chunk_bytes)}, for {kv.model}."
    figures.warn(Code.MEASURED_SUPPLY, f"{fact} Its rates are taken to hold for every model that is served.")
    if (lost := kv.lost_hit_fraction or 0) >= 0.01:
        fact = f"In {path}, {percent(lost)} of the hits were lost. This build allows for writing as many again."
        figures.warn(Code.HIT_RATE, fact, "The bench says how to cure it.")
    if doubted := next((x for x in map(bench.measurement, ("kv_max_gpus", "kv_speedup")) if x and x.doubt), None):
        fact = f"The kv-cache test of {path} did not settle its {doubted.name}, so another may give another build."
        figures.warn(Code.UNCHECKED, fact, known(doubted.doubt))
    # The waits of a step that fell behind are those of its backlog.
    steps = [kv.deciding, *(each for each in kv.steps if each.load == "idle")]
    if not (step := next((each for each in steps if each and each.carried and each.speedup), None)):
        return Supply()
    gb_s = known(step.speedup) * kv.prefill_tokens_per_s * kv.bytes_per_token / GB
    return Supply(request_gb_s=gb_s, request_was_alone=step.load == "idle")


def _run_supply(path: str, figures: Figures) -> float:
    run = opening.load_run(Path(path))
    if run.dataset and run.dataset.sample_doubt:
        raise InputError(f"{path}: measured nothing. {run.dataset.sample_doubt}")
    if not run.complete:
        raise InputError(f"{path}: the run is incomplete, so it gives no supply. Run it again.")
    if not run.ceiling_mb_s or not (raw := best_trial(run.raw)):
        raise InputError(
            f"{path}: its reads were not proven cold, so it gives no supply. Run it on the storage itself."
        )
    if run.settings.generated:
        figures.warn(Code.LOCAL_DISK, f"{path} measured the local disk, not an array.")
    if host_bound(raw) or link_bound(raw):
        figures.warn(Code.CLIENT_LIMIT, f"In {path} the test host or its link set the ceiling, not the storage.")
    if zeros := many_zeros(run.dataset):
        raise InputError(f"{path}: gives no supply. {zeros}. Run it on other data, such as that of feedcheck generate.")
    if reservation := may_be_cached(run):
        raise InputError(f"{path}: its ceiling gives no supply, so measure it again. {reservation}")
    _warn_of_cached_reads(run.settings.array_cache, path, figures)
    for point in run.points:
        # More bandwidth does not cure these.
        if other := [each for each in point.findings if each.cause in ("latency", "cpu", "writes", "unknown")]:
            starving = f"In {path} the job starved with bandwidth to spare, and would starve on this build too"
            figures.warn(Code.WOULD_STARVE, f"{starving}. {other[0].evidence} {other[0].advice}")
            break
    stalled = max((x.stalled_s / x.measured_s for x in run.points if x.stalled_s and x.measured_s), default=0.0)
    if stalled := max(stalled, run.paused_fraction or 0):
        figures.warn(Code.STALLED, f"The storage of {path} stalled {percent(stalled)} of the time, which is taken off.")
    return run.ceiling_mb_s * (1 - stalled) * MB / GB


def _warn_of_cached_reads(stated: StatedCache | None, path: str, figures: Figures) -> None:
    if stated == "included":
        figures.warn(
            Code.SMALL_DATASET, f"{path} counts cached reads, so this holds only for data that the array caches."
        )
