"""Finds how a job reads files that stay mapped. No call shows that, so it goes by the pages that the job touches."""

import math
import mmap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_high

import numpy as np

from feedcheck.experiments.watch.recording.capture import Capture, DataFormat
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES, Growth, MappedLook
from feedcheck.experiments.watch.recording.traffic import MANY_OPENS, SMALL_PART, Traffic

#: Once less than this fraction of a mapping is untouched, too few new pages show how fast it is read.
_LEAST_UNTOUCHED = 0.2
#: A process that touches under this fraction of what the busiest does only holds the mapping for its workers.
_ONLY_HOLDS = 0.1
#: A job slows if its first pace exceeds its mean by this fraction, and by so many standard errors.
_LEAST_SLOWING, _SLOWING_ERRORS = 0.25, 4
#: From this mean size on, granules are larger than a block. A piece within this factor of a sample is then one sample.
_LARGE_GRANULE_BYTES, _GRANULES_FACTOR = 1.2 * BLOCK_BYTES, 2
#: Otherwise it may differ from a sample by this fraction, besides the errors of measuring it.
_SAMPLE_TOLERANCE = 0.05


def traffic_of_mappings(steady: Capture, suffix: int) -> Traffic | None:
    by_process: dict[int, list[MappedLook]] = {}
    for look in steady.mapped:
        if look.suffix == suffix:
            by_process.setdefault(look.pid, []).append(look)
    pace = {pid: np.mean([look.new_bytes for look in own]) for pid, own in by_process.items()}
    readers = [own for pid, own in by_process.items() if pace[pid] > _ONLY_HOLDS * max(pace.values())]
    if not (telling := [look for own in readers for look in _until_last_growth(own)]):
        return None
    total = _total_of(telling)
    looks, sizes = [look for own in readers for look in own], np.array(telling[-1].file_bytes)
    process_seconds = processes_of(looks) * steady.seconds
    total_bytes, no_calls = max(look.mapped_bytes for look in looks), steady.events[:0]
    traffic = Traffic(suffix, "mmap", "sequential", 0, sizes.mean(), sizes.std(), total_bytes, no_calls, looks=looks)
    if 2 * total.continuing > total.new:
        touched = sum(look.new_bytes for look in telling)
        return replace(traffic, bytes=touched / sum(look.span_s for look in telling) * process_seconds)
    telling = [look for look in telling if look.growth.untouched >= _LEAST_UNTOUCHED * look.growth.blocks]
    if not telling or _total_of(telling).lone_runs < MANY_OPENS:
        return None
    pieces = _pieces_s(telling) * process_seconds
    piece_bytes = _piece_bytes(_total_of(telling), steady.formats.get(suffix, DataFormat()))
    return replace(traffic, order="random", bytes=pieces * piece_bytes, pieces=pieces)


def _total_of(looks: Sequence[MappedLook]) -> Growth:
    return Growth(*map(sum, zip(*(look.growth for look in looks), strict=True)))


def _until_last_growth(looks: Sequence[MappedLook]) -> Sequence[MappedLook]:
    """After that, the process may be going over pages that it has touched before."""
    return looks[: 1 + max(place for place, look in enumerate(looks) if look.growth.new)]


def processes_of(looks: Sequence[MappedLook]) -> int:
    """How many there usually are at once. The looks at all of them have the same times."""
    return median_high(Counter(look.time_s for look in looks).values())


def _pieces_s(looks: Sequence[MappedLook]) -> float:
    """How fast one process touches pieces at random, with those that it had touched before."""

    def bytes_s(own: Sequence[MappedLook]) -> float:
        # If pieces that add up to a fraction x fall at random, they miss exp(-x) of the untouched pages.
        missed = ((1 - min(0.9, look.growth.new / look.growth.untouched), look.mapped_bytes) for look in own)
        return sum(-math.log(fraction) * size for fraction, size in missed) / sum(look.span_s for look in own)

    total = _total_of(looks)
    # A job that uses only a part of the mapping finds ever fewer new pages, and then its first looks are the truest.
    earliest = sorted(looks, key=lambda look: -look.growth.untouched / look.growth.blocks)[: math.ceil(len(looks) / 3)]
    slows = bytes_s(earliest) > bytes_s(looks) * (1 + max(_LEAST_SLOWING, _SLOWING_ERRORS / math.sqrt(total.lone_runs)))
    # Where stripes stand for the rest, chance puts more or fewer pieces in them. Two standard errors are added.
    unseen = max(0, 1 - total.blocks * BLOCK_BYTES / sum(look.mapped_bytes for look in looks))
    margin = 2 * math.sqrt(unseen / total.lone_runs)
    return bytes_s(earliest if slows else looks) * (1 + margin) / (total.lone_blocks / total.lone_runs * BLOCK_BYTES)


def _piece_bytes(total: Growth, format: DataFormat) -> float:
    """What the job uses of a run, which is longer by a granule on average. If a sample fits that, it is one sample."""
    run_bytes, sample_bytes = total.lone_blocks / total.lone_runs * BLOCK_BYTES, format.sample_bytes or 0
    # Edges that fall at random are aligned to 1.5 times their step, on average.
    granule_bytes = total.lone_alignments / total.lone_runs / 1.5 * BLOCK_BYTES
    if granule_bytes >= _LARGE_GRANULE_BYTES:
        return _piece_of_large_granules(run_bytes, sample_bytes, granule_bytes)
    # Arrow's rows begin anywhere.
    return _piece_of_blocks(run_bytes, sample_bytes, total, may_begin_on_page=format.name != "arrow")


def _piece_of_large_granules(run_bytes: float, sample_bytes: float, granule_bytes: float) -> float:
    """Where the kernel maps more than a block at a time, the granules differ in size, and their mean is less sure."""
    fits = sample_bytes and 1 / _GRANULES_FACTOR <= run_bytes / (sample_bytes + granule_bytes) <= _GRANULES_FACTOR
    return sample_bytes if fits else max(mmap.PAGESIZE, run_bytes - granule_bytes)


def _piece_of_blocks(run_bytes: float, sample_bytes: float, total: Growth, may_begin_on_page: bool) -> float:
    """A piece that begins on a page reaches into a further block less often, and so seems shorter than it is.

    One that seems to have no length is so taken to lie in the middle of that error.
    """
    alignment_error_bytes = 2 * mmap.PAGESIZE if may_begin_on_page else 0
    # Two standard errors. Whether a piece reaches into a further block has a variance of at most a quarter.
    by_chance = 2 * math.sqrt(min(BLOCK_BYTES / 4, sample_bytes) * BLOCK_BYTES / total.lone_runs)
    # The more has been touched, the more the lone runs are the short ones.
    by_crowding = (1 - (total.untouched - total.new) / total.blocks) * run_bytes / 2
    tolerance_bytes = _SAMPLE_TOLERANCE * sample_bytes + alignment_error_bytes + by_chance + by_crowding
    used_bytes = run_bytes - BLOCK_BYTES
    fits = sample_bytes and abs(used_bytes - sample_bytes) <= tolerance_bytes
    return sample_bytes if fits else max(1, alignment_error_bytes / 2, used_bytes)


def unmeasured_mapped_bytes(steady: Capture, kinds: Sequence[Traffic]) -> float:
    """A guess at what the job took from mappings in which its pace could not be seen, since they filled too soon."""
    measured = {kind.suffix for kind in kinds if kind.access == "mmap"}
    looks = [look for look in steady.mapped if look.suffix not in measured]
    new = sum(look.new_bytes for look in looks)
    full = (look.mapped_bytes for look in looks if look.growth.untouched < _LEAST_UNTOUCHED * look.growth.blocks)
    # A full mapping is only an index, unless it is far larger than all else that was read.
    largest = max(full, default=0)
    return max(new, largest if largest > 10 * sum(kind.bytes for kind in kinds) else 0)


def mapped_bytes_elsewhere(steady: Capture, kinds: Sequence[Traffic]) -> float:
    """What the job newly touched of mappings outside the data, unless they are as small beside it as an index is."""
    least_bytes = SMALL_PART * max((kind.total_bytes for kind in kinds), default=0)
    looks = [look for look in steady.mapped_elsewhere if look.mapped_bytes > least_bytes]
    # A run is longer than what was used of it by a block, on average.
    return sum((x.growth.new - x.growth.lone_runs) / x.growth.blocks * x.mapped_bytes for x in looks)
