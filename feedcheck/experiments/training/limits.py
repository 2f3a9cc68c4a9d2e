"""What a spec can promise of a run: how each limit is read from a summary, and at the end the table of them all."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from feedcheck.analysis.rate import WORST_WINDOW_S
from feedcheck.analysis.thresholds import FEWEST_TIMED_READS
from feedcheck.base.options import number, within
from feedcheck.base.paths import is_url
from feedcheck.base.units import MB, either, format_bytes, format_mb_s, parse_bytes, plural
from feedcheck.experiments.baseline import loss_limit, losses_of
from feedcheck.experiments.disruption_limits import outage_limit, recovery_limit
from feedcheck.experiments.limit import (
    FRACTION,
    GPUS,
    MB_S,
    MILLISECONDS,
    SECONDS,
    Bound,
    Limit,
    Reading,
    Unit,
    raise_timeout_above_limit,
)
from feedcheck.experiments.readiness import Readiness
from feedcheck.experiments.server_limits import slowest_server
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.experiments.training.conclude.comparison import RUNS, run_changes
from feedcheck.experiments.training.conclude.search import bounds
from feedcheck.experiments.training.readings import (
    capped_by_demand,
    checkpoint_reservation,
    fraction_not_warm,
    host_limit_at,
    host_limit_of_ceiling,
    judged_points,
    least_demand,
    rate_at,
    reading_at,
    time_at,
    unreached,
)
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.readers import READERS
from feedcheck.runs.training_record import Summary

#: The mean size of a sample is itself estimated.
_MEAN_SIZE_MARGIN = 1.02
_CACHED = 'The array\'s cache served some of these reads. Time those from behind it with test = "random-read".'
_COORDINATOR_STALLED = "That wait may have been for the host that runs feedcheck. Run it on a host with free cores."
#: Sizes may be estimates, and filling and draining the buffers reads some seconds' worth too.
_SIZE_MARGIN, _UNTIMED_S = 1.1, 30


def _utilization(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The fraction of the time in which the GPUs had data, at each point."""
    for point in judged_points(run):
        yield rate_at(point, point.utilization, point.cold_fraction)


def _utilization_adjust(settings: RunSettings, promised: float, hosts: int) -> RunSettings:
    """The run then goes on until it is sure of this very limit."""
    return replace(settings, pass_level=settings.pass_level or promised)


def _window_utilization(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The utilization in each point's worst 10 s."""
    for point in judged_points(run):
        if (worst := point.worst_window_utilization) is None:
            yield reading_at(point, None)
            continue
        # An epoch's worst stretch is no better than its mean, and only its cold fraction is sure.
        worst = min(worst, point.utilization or 0)
        best = min(1.0, worst + (point.coordinator_wait_s or 0) / WORST_WINDOW_S)
        yield reading_at(point, worst, (worst * fraction_not_warm(point), best))


def _window_utilization_lacks(run: ResolvedRun, promised: float) -> str | None:
    return "a duration of 10 s or more" if (run.setup.duration_s or WORST_WINDOW_S) < WORST_WINDOW_S else None


def _stall_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The longest wait for data, in any stage. A search's other counts are meant to starve, and are left out."""
    anywhere_s = [] if run.settings.search or run.longest_stall_s is None else [run.longest_stall_s]
    for point in judged_points(run):
        reading = time_at(point, None if point.longest_stall_s is None else max([point.longest_stall_s, *anywhere_s]))
        if reading.value and promised < reading.value <= promised + (point.coordinator_wait_s or 0):
            reading = replace(reading, no_fail=reading.no_fail or _COORDINATOR_STALLED)
        yield reading


def _outage_s_lacks(run: ResolvedRun, promised: float) -> str | None:
    """A thread that waits for a socket cannot be told from one that is idle."""
    return "data on a mounted file system, not a URL" if any(map(is_url, run.paths)) else None


def _read_mb_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The rate of cold reads at each point."""
    for point in judged_points(run):
        # What only filled buffers would not go on being read.
        consumed_mb_s = point.demand_mb_s * (point.utilization or 0) * (point.sample_size_ratio or 1)
        reading = rate_at(point, point.read_mb_s, min(1, consumed_mb_s / (point.read_mb_s or 1)))
        yield capped_by_demand(reading, promised, point.demand_mb_s, "MB/s")


def _read_mb_s_out_of_reach(run: ResolvedRun, promised: float, found: Readiness) -> str | None:
    """Shuffled reads fetch more than the GPUs use, by a factor that only the run shows."""
    if not (least := least_demand(run)) or not found.dataset or found.dataset.access != "stream":
        return None
    demand_mb_s = least.samples_per_s * found.dataset.mean_sample_bytes / MB
    if promised <= demand_mb_s * _MEAN_SIZE_MARGIN:
        return None
    return (
        f"the demand of {plural(least.gpus, 'GPU')} is only {format_mb_s(demand_mb_s)}. Give more gpus, or promise "
        'min_ceiling_mb_s, or use test = "read"'
    )


def _ceiling_mb_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The most that the storage gave when it was read flat out."""
    no_fail = host_limit_of_ceiling(run)
    if (cache := run.array_cache) and cache.uncached_mb_s < promised <= cache.first_read_mb_s:
        no_fail = no_fail or "It is met only with the help of the storage's cache. Test on a larger dataset."
    yield Reading(run.ceiling_mb_s, no_pass=unreached(run), no_fail=no_fail)


def _server_read_mb_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The slowest server's rate when all read flat out. While they step together, all have the same."""
    if not (raw := best_trial(run.raw)) or not run.ceiling_mb_s:
        yield Reading(None, no_pass=unreached(run))
        return
    # An array's cache, or a few slow files, hold a whole epoch below what a short trial gets.
    kept = min(1.0, run.ceiling_mb_s / raw.read_mb_s)
    servers = [each.changed(interval=(each.ends[0] * kept, each.ends[1])) for each in raw.servers]
    no_fail = host_limit_of_ceiling(run)
    yield slowest_server(servers, run.hosts, promised, [each.rank for each in run.stragglers], unreached(run), no_fail)


def _samples_per_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The rate of all GPUs together, at each point."""
    for point in judged_points(run):
        demand = point.synthetic_samples_per_s if run.steps_are_emulated else math.inf
        yield capped_by_demand(rate_at(point, point.samples_per_s, point.cold_fraction), promised, demand, "samples/s")


def _samples_per_s_out_of_reach(run: ResolvedRun, promised: float, found: Readiness) -> str | None:
    if not (least := least_demand(run)) or promised <= least.samples_per_s:
        return None
    return (
        f"the demand of {plural(least.gpus, 'GPU')} is only {least.samples_per_s:,.10g} samples/s. "
        "Give more gpus, or faster ones"
    )


def _p99_read_ms(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The time within which 99 in 100 of the reader's calls ended, at each point."""
    for point in judged_points(run):
        latency = point.read_latency
        reading = reading_at(point, latency.p99_ms if latency else None)
        if latency and latency.reads is not None and latency.reads < FEWEST_TIMED_READS and not reading.no_pass:
            too_few = f"Only {plural(latency.reads, 'read')} could be timed, too few to tell. Give a longer duration."
            reading = replace(reading, no_pass=too_few)
        if run.array_cache and run.settings.array_cache != "included" and not reading.no_pass:
            reading = replace(reading, no_pass=_CACHED)
        yield reading


def _p99_read_ms_lacks(run: ResolvedRun, promised: float) -> str | None:
    able = either([reader.name for reader in READERS.values() if reader.times_reads])
    return None if run.reader.times_reads else f"a reader that times its reads: {able}"


def _scaling_efficiency(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """A GPU's rate at each larger point, as a fraction of its rate at the smallest."""
    for point in judged_points(run)[1:]:
        # The smallest point's own rate may be lower than was measured.
        first = run.points[0]
        most = (first.utilization or 1) / max(1e-9, (first.utilization_interval or (1, 1))[0])
        yield rate_at(point, point.scaling_efficiency, point.cold_fraction, most)


def _scaling_efficiency_lacks(run: ResolvedRun, promised: float) -> str | None:
    return None if len(run.planned_gpus) > 1 else "two GPU counts or more, like gpus = [1, 8]"


def _gpus_fed(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The largest count that was tried and fed. An estimate is not something to sign."""
    fed, starved = bounds(run.points)
    most = fed.gpus if fed else 0
    if starved and starved.gpus <= promised:
        yield Reading(most, no_fail=host_limit_at(starved))
    else:
        yield Reading(most, no_fail=_why_gpus_undecided(run, round(promised)))


def _why_gpus_undecided(run: Summary, promised: int) -> str:
    """For a run in which no count up to the promised one starved."""
    hosts = run.settings.hosts
    each = math.ceil(promised / hosts)
    tried = next((point for point in run.points if point.gpus == each * hosts), None)
    if tried is None:
        counts = ", ".join(f"{point.gpus:,} ({point.verdict})" for point in run.points) or "none"
        on_each = f", which is {each * hosts:,} on the {hosts:,} servers" if hosts > 1 else ""
        return f"The GPU counts that were tried do not settle it: {counts}. Give gpus = {each}{on_each}."
    if tried.verdict == "starved":
        return (
            f"{tried.gpus:,} GPUs starved, and {promised:,} cannot be spread evenly over {hosts:,} servers. "
            f"Promise a multiple of {hosts:,}."
        )
    return f"At {plural(tried.gpus, 'GPU')} the run was {tried.verdict}. {tried.reason or ''}".strip()


def _gpus_fed_adjust(settings: RunSettings, promised: float, hosts: int) -> RunSettings:
    return replace(settings, gpus=settings.gpus or (math.ceil(promised / hosts),))


def _gpus_fed_lacks(run: ResolvedRun, promised: float) -> str | None:
    if (most := max(run.planned_gpus, default=promised)) >= promised:
        return None
    return (
        f"{promised:,.0f} GPUs in all, but the check has gpus = {most // run.hosts} on {plural(run.hosts, 'server')}. "
        'Name more servers with --hosts, or give more gpus, or gpus = "max"'
    )


def _working_set(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The distinct bytes that were read, which must outgrow the array's cache if its disks are to be tested."""
    yield Reading(run.working_set_bytes, no_pass=unreached(run))


def _working_set_out_of_reach(run: ResolvedRun, promised: float, found: Readiness) -> str | None:
    if not (dataset := found.dataset):
        return None
    if promised > dataset.bytes * (1 if dataset.bytes_exact else _SIZE_MARGIN):
        return f"the dataset has only {format_bytes(dataset.bytes)}. Use a larger one"
    if run.setup.duration_s and run.setup.gpu_rate and run.planned_gpus and dataset.access == "stream":
        bytes_s = max(run.planned_gpus) * run.setup.gpu_rate * dataset.mean_sample_bytes
        if promised > _SIZE_MARGIN * bytes_s * (run.setup.duration_s + _UNTIMED_S):
            return (
                f"these GPUs take {promised / bytes_s:,.0f} s to read that much. Give a longer duration, or more gpus"
            )
    return None


def _working_set_show(count: float) -> str:
    return ("-" if count < 0 else "") + format_bytes(abs(count))


def _checkpoint_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The longest checkpoint at each point."""
    reservation = checkpoint_reservation(run)
    for point in judged_points(run):
        reading = time_at(point, point.checkpoints.write_s if point.checkpoints else None)
        yield replace(reading, no_pass=reservation, no_fail=reservation) if reservation else reading


def _server_write_mb_s(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The slowest server's rate over its checkpoints, at each point."""
    reservation = checkpoint_reservation(run)
    for point in judged_points(run):
        servers, at_point = point.checkpoints.servers if point.checkpoints else [], time_at(point, None)
        no_pass, no_fail = reservation or at_point.no_pass, reservation or at_point.no_fail
        reading = slowest_server(servers, run.hosts, promised, (), no_pass, no_fail)
        yield replace(reading, gpus=point.gpus)


def _checkpoint_s_lacks(run: ResolvedRun, promised: float) -> str | None:
    return None if run.setup.checkpoint_bytes else "checkpoint, checkpoint_every and checkpoint_dir"


#: A spec's baseline is meant to differ, as in its checkpoints or its mount. Only the GPUs' demand must be the same.
_SAME_DEMAND = replace(
    RUNS,
    changes=partial(run_changes, between_runs=0),
    load=lambda run: run.settings.model_dump(include={"workload", "precision", "gpu_rate"}),
)


def _loss(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    """The fraction of a baseline's samples/s that is lost at each point, and that of its ceiling."""
    wanted = {("ceiling_mb_s", None), *(("samples_per_s", point.gpus) for point in judged_points(run))}
    return losses_of(_SAME_DEMAND, run, promised, baseline, wanted)


#: Results are listed in this order.
_TABLE: tuple[Limit[RunSettings, ResolvedRun, Summary], ...] = (
    Limit(
        "min_utilization",
        Bound.AT_LEAST,
        FRACTION,
        _utilization,
        _utilization_adjust,
        words="The GPUs are busy at least {} of the time",
        help="At each point. It also sets the run's pass level. A check with no limits besides `mount_type` gets "
        "this one, at the workload's pass level.",
    ),
    Limit(
        "min_window_utilization",
        Bound.AT_LEAST,
        FRACTION,
        _window_utilization,
        lacks=_window_utilization_lacks,
        words="The GPUs are busy at least {} of any 10 s",
        help="At each point. Only the fraction of the reads that was cold counts towards it.",
    ),
    Limit(
        "max_stall_s",
        Bound.AT_MOST,
        SECONDS,
        _stall_s,
        raise_timeout_above_limit,
        words="The GPUs never wait for data for more than {}",
        has_own_evidence=True,
        help="In any stage of the run. Prefetch buffers make this wait shorter than the outage that caused it.",
    ),
    outage_limit(unreached, _outage_s_lacks),
    recovery_limit(unreached),
    Limit(
        "min_read_mb_s",
        Bound.AT_LEAST,
        MB_S,
        _read_mb_s,
        words="Reads at least {}",
        out_of_reach=_read_mb_s_out_of_reach,
        help="At each point, so the GPUs must ask for that much.",
    ),
    Limit(
        "min_ceiling_mb_s",
        Bound.AT_LEAST,
        MB_S,
        _ceiling_mb_s,
        words="Reads at least {} when read flat out",
        has_own_evidence=True,
        help="No GPU sets the pace.",
    ),
    Limit(
        "min_server_read_mb_s",
        Bound.AT_LEAST,
        MB_S,
        _server_read_mb_s,
        words="Each server reads at least {}, while all do",
        has_own_evidence=True,
        help="In the ceiling stage.",
    ),
    Limit(
        "min_samples_per_s",
        Bound.AT_LEAST,
        Unit(within(number, 0.001, 1e12), symbol="samples/s"),
        _samples_per_s,
        words="The GPUs get at least {}",
        out_of_reach=_samples_per_s_out_of_reach,
        help="All GPUs together, at each point.",
    ),
    Limit(
        "max_p99_read_ms",
        Bound.AT_MOST,
        MILLISECONDS,
        _p99_read_ms,
        lacks=_p99_read_ms_lacks,
        words="99 in 100 reads take at most {}",
        help="At each point. It needs a [reader](formats.md#readers) that times its reads, and at least 300 timed "
        "reads.",
    ),
    Limit(
        "min_scaling_efficiency",
        Bound.AT_LEAST,
        FRACTION,
        _scaling_efficiency,
        lacks=_scaling_efficiency_lacks,
        words="With more GPUs, each keeps at least {} of its rate",
        help="Each larger point against the smallest. It needs two GPU counts or more.",
    ),
    Limit(
        "min_gpus_fed",
        Bound.AT_LEAST,
        GPUS,
        _gpus_fed,
        _gpus_fed_adjust,
        _gpus_fed_lacks,
        words="At least {} GPUs are fed",
        help="The largest count that was tried and fed, over all servers. Without `gpus`, the check tries the "
        "promised count.",
    ),
    Limit(
        "min_working_set",
        Bound.AT_LEAST,
        Unit(within(parse_bytes, 1e6, 1e18, "1MB or more, with its unit"), _working_set_show, noun="size"),
        _working_set,
        words="At least {} of distinct data is read",
        out_of_reach=_working_set_out_of_reach,
        has_own_evidence=True,
        cache_helps=False,
        help="Over the whole run.",
    ),
    Limit(
        "max_checkpoint_s",
        Bound.AT_MOST,
        SECONDS,
        _checkpoint_s,
        lacks=_checkpoint_s_lacks,
        words="A checkpoint takes at most {}",
        has_own_evidence=True,
        cache_helps=False,
        help="The longest checkpoint. If checkpoints go to other storage than the data, it is inconclusive unless "
        "`checkpoint_elsewhere = true`.",
    ),
    Limit(
        "min_server_write_mb_s",
        Bound.AT_LEAST,
        MB_S,
        _server_write_mb_s,
        lacks=_checkpoint_s_lacks,
        words="Each server writes at least {}, while all do",
        has_own_evidence=True,
        cache_helps=False,
        help="Over its checkpoints, at each point.",
    ),
    loss_limit(_loss),
)
LIMITS = {limit.name: limit for limit in _TABLE}
