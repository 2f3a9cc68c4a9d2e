"""The raw ceiling, and how many GPUs it feeds."""

import math
from collections.abc import Iterator, Sequence

from feedcheck.analysis.counters import DELIVERED_BYTES, WORKER_CPU_S
from feedcheck.analysis.network import link_fraction, mirror_rates
from feedcheck.analysis.servers import relative_margin
from feedcheck.analysis.thresholds import COLD
from feedcheck.analysis.trace import Trace
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import MB
from feedcheck.loads.ramp import Ramp
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.runs.storage_record import MirrorRate
from feedcheck.runs.training_record import Point, RawTrial

#: More threads are tried while they raise the rate by over this factor.
#: It is coarser than a bench's, since a run must be quick.
RAW_RAMP = Ramp(factor=4, gain=1.1, patience=1)
#: A mirror is slow when it gives less than this fraction of the mirrors' mean.
_EVEN = 0.8
#: Noise alone can leave a mirror's fraction lower than an even one by this factor.
_NOISE = 1.03
#: A trial is too short for one server's rate to be surer than this fraction of it.
_LEAST_SERVER_MARGIN = 0.03
#: Noise leaves a late trial with more than these fractions of the best trial's rate, and of a point's.
_SLOWED, _REPEATED = 0.9, 0.92


def raw_trial_of(
    trace: Trace, start_s: float, end_s: float, threads: int, cores: int, mounts: Sequence[Mount]
) -> RawTrial:
    changes, span_s, proven = trace.changes(start_s, end_s), end_s - start_s, trace.storage_bytes(start_s, end_s)
    delivered = changes.get(DELIVERED_BYTES) or 1
    fetched = trace.proof.fetched_bytes(trace, start_s, end_s) or min(delivered, trace.read_bytes(start_s, end_s))
    return RawTrial(
        threads=threads,
        read_mb_s=fetched / span_s / MB,
        cold_fraction=None if proven is None else min(1.0, proven / delivered),
        cpu_fraction=changes.get(WORKER_CPU_S, 0) / span_s / cores,
        link_fraction=link_fraction(changes, span_s, mounts, trace.machines),
        mirrors=mirror_rates(changes, span_s),
        servers=list(_rates_of_servers(trace, start_s, end_s, fetched / delivered)),
    )


def _rates_of_servers(trace: Trace, start_s: float, end_s: float, fetched_per_byte: float) -> Iterator[ServerFigure]:
    """`fetched_per_byte` is that of all servers, so each one's interval reaches down to what its own proof shows."""
    for rank, own in enumerate(trace.of_each_host()):
        delivered, proven = own.counted(DELIVERED_BYTES, start_s, end_s), own.storage_bytes(start_s, end_s)
        mb_s = delivered * fetched_per_byte / (end_s - start_s) / MB
        spread = relative_margin(own.counters.get(DELIVERED_BYTES), start_s, end_s)
        margin = mb_s * math.hypot(spread, _LEAST_SERVER_MARGIN)
        cold = min(1.0, proven / delivered) if proven is not None and delivered else None
        sure_mb_s = mb_s if proven is None else min(mb_s, proven / (end_s - start_s) / MB)
        interval = max(0.0, sure_mb_s - margin), mb_s + margin
        yield ServerFigure(rank=rank, value=mb_s, interval=interval, cold_fraction=cold)


def ended_rising(trials: Sequence[RawTrial]) -> bool:
    """Whether the trials ran out of threads before the rate levelled. A count that was tried again counts once."""
    firsts = sorted({trial.threads: trial for trial in reversed(trials)}.values(), key=lambda trial: trial.threads)
    return len(firsts) > 1 and not RAW_RAMP.has_levelled([trial.read_mb_s for trial in firsts])


def best_trial(trials: Sequence[RawTrial]) -> RawTrial | None:
    cold = [trial for trial in trials if reaches(trial.cold_fraction, COLD)]
    return max(cold, key=lambda trial: trial.read_mb_s, default=None)


def slowed(best: RawTrial, late: RawTrial) -> bool:
    """Whether the storage has fallen below what it gave earlier, as when its burst credits run out."""
    return late.read_mb_s < _SLOWED * best.read_mb_s and reaches(late.cold_fraction, COLD)


def outran(point: Point, late: RawTrial, pass_level: float) -> bool:
    """Whether a point got more than the storage gives by now, so that it may have lived on burst credits."""
    if point.read_mb_s is None or not reaches(late.cold_fraction, COLD):
        return False
    needed_mb_s = 0 if point.verdict == "starved" else pass_level * point.demand_mb_s
    return late.read_mb_s < max(needed_mb_s, _REPEATED * point.read_mb_s)


def slow_mirror(trial: RawTrial | None) -> MirrorRate | None:
    mirrors = trial.mirrors if trial else []
    slowest = min(mirrors, key=lambda mirror: mirror.share, default=None)
    return slowest if slowest and slowest.share * len(mirrors) < _EVEN else None


def ceiling_of(trials: Sequence[RawTrial], points: Sequence[Point], counted: bool) -> float | None:
    """A point that read faster raises the ceiling, but only if its bytes were counted and not merely probed."""
    if (best := best_trial(trials)) is None:
        return None
    # GPUs are spread evenly and step together, so a slow mirror holds all the others back.
    even = min([1, *(len(best.mirrors) * mirror.share * _NOISE for mirror in best.mirrors)])
    return max([best.read_mb_s * even, *(point.read_mb_s for point in points if counted and point.read_mb_s)])


def is_warm(point: Point) -> bool:
    """In a short, starved stage a framework's large buffers can make cold reads look less so."""
    return not reaches(point.cold_fraction, 0.7 if point.verdict == "starved" else COLD)


def max_gpus_of(
    points: Sequence[Point], ceiling_mb_s: float | None, pass_level: float, decoding: bool = False
) -> int | None:
    """The ceiling divided by what one GPU reads at the pass level, but no fewer than were seen to be fed.

    It stays below any starved point and, with decoding, within what this host's CPUs could serve.
    """
    measured = [point for point in points if point.utilization is not None]
    if ceiling_mb_s is None or not measured or any(map(is_warm, measured)):
        return None
    first_starved = min((point.gpus for point in points if point.verdict == "starved"), default=math.inf)
    fed = max((point.gpus for point in points if point.verdict == "fed" and point.gpus < first_starved), default=0)
    estimate = math.floor(ceiling_mb_s / max(point.demand_mb_s / point.gpus for point in points) / pass_level)
    if decoding and (largest := measured[-1]).cpu_fraction:
        estimate = min(estimate, math.floor(largest.gpus * known(largest.utilization) / largest.cpu_fraction))
    for point in measured:
        if point.verdict == "fed" or known(point.utilization) >= pass_level:
            continue
        # A limit that the GPUs share leaves more for fewer of them. Any other limit may starve even one.
        shared = (
            point.cause in ("bandwidth", "uneven", "link", "client", "straggler") or point.verdict == "inconclusive"
        )
        cold_utilization = known(point.utilization) * min(1, known(point.cold_fraction) / COLD)
        scaled = math.floor(cold_utilization * point.gpus / pass_level) if shared else 0
        estimate = min(estimate, scaled, point.gpus - 1)
    return max(fed, estimate)
