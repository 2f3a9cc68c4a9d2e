"""What timed pieces show of an array: a cache before slower disks, and files that are slower than the rest."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import mean

import numpy as np

from feedcheck.base.units import MB
from feedcheck.experiments.training.load.sweep import Piece
from feedcheck.runs.storage_record import ArrayCache, Uneven
from feedcheck.runs.training_record import Point

#: Re-reads that are this many times as fast as first reads came from a cache.
_CACHE_GAP = 1.15
#: In a queue for the disks every piece waits about as long. One that took under this fraction of that time skipped it.
_HIT = 0.25
#: A file is suspected of being slow when its pieces take this many times as long as the quickest quarter's.
_SLOW_TIMES = 4.0
#: A rate is taken until this fraction of the pieces is finished, so that one straggler does not set it.
_FINISHED = 0.98
#: The margin of error of a rate that was measured for a second or so.
_RATE_MARGIN = 0.04
_MOST_NAMED = 1000


@dataclass(frozen=True)
class EpochLimit:
    """The most that a job can get which reads every sample once an epoch, and the interval around that."""

    mb_s: float
    low_mb_s: float
    high_mb_s: float


def mb_s_of(pieces: Sequence[Piece]) -> float:
    counted = sorted(pieces, key=lambda each: each.end_s)[: math.ceil(_FINISHED * len(pieces))]
    span_s = counted[-1].end_s - min(each.start_s for each in pieces)
    return sum(each.bytes for each in counted) / span_s / MB


def cache_gap(first: Sequence[Piece], again: Sequence[Piece]) -> ArrayCache | None:
    """Takes the same pieces, read twice."""
    first_mb_s, again_mb_s = mb_s_of(first), mb_s_of(again)
    if again_mb_s < _CACHE_GAP * first_mb_s:
        return None
    hit_s = _longest_hit_s([each.took_s for each in first], [each.took_s for each in again])
    # The very first misses find no queue, and are as quick as hits. So the time in which they ended is left out too.
    span_s = max(each.end_s for each in first) - min(each.start_s for each in first) - hit_s
    missed_mb_s = sum(each.bytes for each in first if each.took_s >= hit_s) / span_s / MB
    return ArrayCache(first_read_mb_s=first_mb_s, reread_mb_s=again_mb_s, uncached_mb_s=min(first_mb_s, missed_mb_s))


def _longest_hit_s(first_s: Sequence[float], again_s: Sequence[float]) -> float:
    """A busy host delays hits, so the line lies well above them, at a fraction of what the later misses took.

    If most pieces were hits, only the mean shows the misses. Slow files swell that, but they swell the re-reads' too.
    """
    return max(_HIT * float(np.quantile(first_s, 0.75)), min(_HIT * mean(first_s), mean(again_s)))


def suspects_in(pieces: Sequence[Piece]) -> set[int]:
    """The files that may be slow. Takes re-reads, in which a cache makes no difference between files."""
    times_s: dict[int, list[float]] = defaultdict(list)
    for piece in pieces:
        times_s[piece.spot[0]].append(piece.took_s)
    usual_s = {file: mean(own) for file, own in times_s.items()}
    quick_s = np.quantile(list(usual_s.values()), 0.25)
    # Half of all waiting is for files that are at least this slow, however few they are.
    ranked = sorted(usual_s, key=usual_s.__getitem__)
    waited_s = np.cumsum([sum(times_s[file]) for file in ranked])
    slow_s = usual_s[ranked[waited_s.searchsorted(waited_s[-1] / 2)]]
    if slow_s < _SLOW_TIMES * quick_s:
        return set()
    # The quick files have a spread of their own, whose upper end is still far below the slow files' times.
    return {file for file, took_s in usual_s.items() if took_s >= max(_SLOW_TIMES * quick_s, slow_s / 8)}


def late_in(pieces: Sequence[Piece], usual: Sequence[Piece]) -> list[Piece]:
    """Those that took far longer than the quickest quarter of `usual`, of which few were read at a time."""
    quick_s = np.quantile([piece.took_s for piece in usual], 0.25)
    return [piece for piece in pieces if piece.took_s >= _SLOW_TIMES * quick_s]


def uneven_of(
    tried: Sequence[Piece], slow: Sequence[Piece], fast: Sequence[Piece], suspects: set[int], files: Sequence[str]
) -> Uneven | None:
    """Takes the pieces that raised the suspicion, and then the suspects' and the other files', each read alone."""
    sizes = {piece.spot[0]: piece.file_bytes for piece in tried}
    total, slow_mb_s, fast_mb_s = sum(sizes.values()), mb_s_of(slow), mb_s_of(fast)
    fraction = sum(sizes[file] for file in suspects) / total
    if slow_mb_s > fast_mb_s / 2 or slow_mb_s / fraction > fast_mb_s:
        return None
    # The standard error of a ratio, in a sample that is drawn without replacement.
    squares = sum((size * ((file in suspects) - fraction)) ** 2 for file, size in sizes.items())
    error = math.sqrt(squares * (1 - len(sizes) / len(files))) / total / fraction
    margin = math.hypot(2 * error, _RATE_MARGIN)
    epoch_mb_s = slow_mb_s / fraction
    return Uneven(
        slow_fraction=fraction,
        slow_mb_s=slow_mb_s,
        fast_mb_s=fast_mb_s,
        epoch_mb_s=epoch_mb_s,
        epoch_interval=(epoch_mb_s / (1 + margin), min(fast_mb_s, epoch_mb_s / max(1e-3, 1 - margin))),
        tried_count=len(sizes),
        slow_count=len(suspects),
        slow_files=sorted(files[file] for file in suspects)[:_MOST_NAMED],
    )


def epoch_limit(cache: ArrayCache | None, uneven: Uneven | None) -> EpochLimit | None:
    """The tighter of the two limits, if there is either."""
    limits = [EpochLimit(uneven.epoch_mb_s, *uneven.epoch_interval)] if uneven else []
    if cache:
        # A cache that holds a part of the data may go on helping that much, or not at all.
        low, high = cache.uncached_mb_s * (1 - _RATE_MARGIN), cache.first_read_mb_s * (1 + _RATE_MARGIN)
        limits.append(EpochLimit(cache.uncached_mb_s, low, high))
    if not limits:
        return None
    return EpochLimit(*(min(values) for values in zip(*map(astuple, limits), strict=True)))


def held_to(point: Point, limit: EpochLimit | None) -> Point:
    """A few seconds may have been served by the cache or by the fast files. An epoch cannot be."""
    if limit is None or not point.utilization or not point.utilization_interval:
        return point
    low, high = point.utilization_interval
    interval = min(low, limit.low_mb_s / point.demand_mb_s), min(high, limit.high_mb_s / point.demand_mb_s)
    if (kept := limit.mb_s / point.demand_mb_s / point.utilization) >= 1:
        return point.changed(utilization_interval=(interval[0], max(interval[1], point.utilization)))
    return point.changed(
        observed_utilization=point.utilization,
        utilization=point.utilization * kept,
        utilization_interval=interval,
        samples_per_s=point.samples_per_s and point.samples_per_s * kept,
        read_mb_s=point.read_mb_s and min(point.read_mb_s, limit.mb_s),
    )
