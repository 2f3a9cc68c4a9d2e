"""Sorts what a job read into kinds of file, and finds how it reads each: how much, in what order, with which calls."""

import math
import mmap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_high
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from feedcheck.catalogs.loader_model import FileKind
from feedcheck.experiments.watch.recording.capture import Capture, DataFormat
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES, Growth, MappedLook
from feedcheck.experiments.watch.recording.trace import Events, Operation, only

_MOST_KINDS, _MOST_READ_SIZES = 8, 16
#: From so many opens on, the job opens files as it goes, and does not just keep some open.
_MANY_OPENS = 20
#: A kind is left out if it has less than these fractions of the bytes and of the calls.
_FEW_BYTES, _FEW_CALLS = 0.01, 0.05
#: A read that begins this near to the last one's end goes on with the same piece.
_NEAR_BYTES = 4096
#: Pieces that cover this fraction of a file are the whole file, and pieces of this size are as good as a stream.
_WHOLE, _STREAMING_BYTES = 0.7, 64 << 20
#: Once less than this fraction of a mapping is untouched, too few new pages show how fast it is read.
_LEAST_UNTOUCHED = 0.2
#: Where neither the format nor the calls show a sample, it is taken to be so large.
_DEFAULT_SAMPLE_BYTES = 1 << 20
#: From 3.14 on, Python's buffer is the file's block size, but within these limits.
_PYTHON_BUFFER_BYTES = 128 << 10, 8 << 20


@dataclass(frozen=True)
class Traffic:
    """All that the job asked of one kind of file, in the time that was recorded."""

    suffix: int
    access: Literal["read", "mmap", "direct"]
    order: Literal["sequential", "random"]
    bytes: float
    file_bytes: float
    file_sd_bytes: float
    #: The calls on these files.
    events: Events
    pieces: float = 0.0
    opens: float = 0.0
    lookups: float = 0.0
    read_bytes: tuple[int, ...] = ()
    block_buffered: bool = False
    #: For mappings that stay: the looks at the processes that touch them.
    looks: Sequence[MappedLook] = ()

    @property
    def is_whole_files(self) -> bool:
        """Whether the job opens many such files, and reads each through."""
        return self.order == "sequential" and self.opens >= _MANY_OPENS

    def samples(self, format: DataFormat) -> float:
        """Where the format does not say what a sample is, it is a file or a piece."""
        if format.sample_bytes:
            return self.bytes / format.sample_bytes
        if self.order == "random":
            return self.pieces
        return self.bytes / (self.file_bytes if self.is_whole_files else min(self.file_bytes, _DEFAULT_SAMPLE_BYTES))

    def for_each_of(self, samples: float) -> FileKind:
        is_random = self.order == "random"
        kind = FileKind(
            file_bytes=max(1, round(self.file_bytes)),
            file_sd_bytes=round(self.file_sd_bytes),
            sample_bytes=max(1, round(self.bytes / samples)),
            order=self.order,
            access=self.access,
            block_buffered=self.block_buffered,
            pieces_per_sample=max(1e-6, self.pieces / samples) if is_random else 1.0,
            # Too few shards are opened in a minute for their count to give a rate.
            opens_per_sample=(self.opens if is_random else self.bytes / self.file_bytes) / samples,
            lookups_per_sample=self.lookups / samples,
        )
        return replace(kind, read_bytes=self.read_bytes or kind.read_bytes)


def traffic_of(steady: Capture) -> list[Traffic]:
    """The main kind, which has the most bytes, comes first."""
    calls = only(steady.events, *set(Operation) - {Operation.MESSAGE})
    found = list(filter(None, (_of_calls(own) for own in _by_kind(calls))))
    seen_whole = {each.suffix for each in found if each.access == "mmap"}
    for suffix in {look.suffix for look in steady.mapped} - seen_whole:
        found += filter(None, [_of_lasting_mappings(steady, suffix)])
    least_bytes = _FEW_BYTES * max((each.bytes for each in found), default=0)
    least_calls = max(_MANY_OPENS, _FEW_CALLS * max((len(each.events) for each in found), default=0))
    kept = [each for each in found if each.bytes >= least_bytes or len(each.events) > least_calls]
    return sorted(kept, key=lambda each: -each.bytes)[:_MOST_KINDS]


# ---- Which files are of one kind ----


def _by_kind(calls: Events) -> Iterator[Events]:
    """Whole files are one kind, whatever their suffixes, unless they are opened in turn as photos and masks are."""
    suffixes, counts = np.unique(calls["suffix"], return_counts=True)
    whole = []
    for suffix in suffixes[np.argsort(-counts)][: 8 * _MOST_KINDS]:
        own = calls[calls["suffix"] == suffix]
        if (traffic := _of_calls(own)) and traffic.is_whole_files:
            whole.append(suffix)
        else:
            yield own
    pooled = calls[np.isin(calls["suffix"], whole)]
    opens = only(pooled, Operation.OPEN)
    opens = opens[np.argsort(opens["thread"], kind="stable")]
    for of_opens, of_all in zip(_labels(opens), _labels(pooled), strict=True):
        if _take_turns(of_opens, opens["file_bytes"]):
            yield from (pooled[of_all == label] for label in np.unique(of_opens))
            return
    yield pooled


def _labels(events: Events) -> list[NDArray[np.uint32]]:
    """What may tell a photo from its mask: the suffix, one of the folders, or the letters of the name."""
    return [events["suffix"], *events["parts"].T]


def _take_turns(labels: NDArray[np.uint32], sizes: NDArray[np.int64]) -> bool:
    """Whether one kind is larger than the rest, and follows itself far more seldom than a shuffled class would."""
    values, which = np.unique(labels, return_inverse=True)
    if not 2 <= len(values) <= _MOST_KINDS:
        return False
    is_main = which == np.bincount(which, sizes).argmax()
    stands_out = is_main.sum() >= _MANY_OPENS and abs(math.log(sizes[is_main].mean() / sizes[~is_main].mean())) > 0.2
    return bool(stands_out and (is_main[1:] & is_main[:-1]).mean() < 0.2 * is_main.mean() ** 2)


# ---- From calls ----


def _of_calls(events: Events) -> Traffic | None:
    reads, maps = only(events, Operation.READ, Operation.DIRECT_READ), only(events, Operation.MAP)
    opens, lookups = only(events, Operation.OPEN), only(events, Operation.LOOKUP)
    used = maps if len(maps) >= _MANY_OPENS else reads
    if not len(used):
        return None
    sizes = used["file_bytes"][np.unique(used["file"], return_index=True)[1]]
    traffic = Traffic(
        suffix=int(used["suffix"][np.argsort(used["suffix"])[len(used) // 2]]),
        access="direct" if 2 * len(only(reads, Operation.DIRECT_READ)) > len(reads) else "read",
        order="sequential",
        bytes=float(reads["got"].sum()),
        file_bytes=float(sizes.mean()),
        file_sd_bytes=float(sizes.std()),
        events=events,
        opens=len(opens),
        lookups=int(((lookups["got"] > 0) | np.isin(lookups["file"], used["file"])).sum()),
    )
    if used is maps and (mapped := _with_brief_mappings(traffic, maps)) and mapped.bytes > traffic.bytes:
        return mapped
    return _with_pieces(traffic) if len(reads) else None


def _with_pieces(traffic: Traffic) -> Traffic:
    """A piece is what a process reads from one place of a file without a jump."""
    calls = only(traffic.events, Operation.OPEN, Operation.READ, Operation.DIRECT_READ)
    calls = calls[np.lexsort((calls["file"], calls["pid"]))]
    before = np.roll(calls, 1)
    same_file = (calls["file"] == before["file"]) & (calls["pid"] == before["pid"])
    same_file[0] = False
    is_read, after_open = calls["operation"] != Operation.OPEN, same_file & (before["operation"] == Operation.OPEN)
    jumps = same_file & (np.abs(calls["offset"] - before["offset"] - before["got"]) > _NEAR_BYTES) & is_read
    reads, pieces = calls[is_read], int(((jumps | after_open) & is_read).sum())
    opened_for_each = traffic.opens >= 5 * _MANY_OPENS
    reads_through = traffic.opens >= _MANY_OPENS and traffic.bytes >= _WHOLE * traffic.opens * traffic.file_bytes
    reads_through &= traffic.bytes <= traffic.opens * traffic.file_bytes / _WHOLE
    in_pieces = opened_for_each or jumps.sum() >= _MANY_OPENS
    if in_pieces and not reads_through and traffic.bytes / pieces < min(_STREAMING_BYTES, _WHOLE * traffic.file_bytes):
        traffic, is_first = replace(traffic, order="random", pieces=pieces), (jumps | after_open | ~same_file)[is_read]
    else:
        is_first = (after_open | ~same_file)[is_read]
    is_buffered = traffic.access == "read" and _is_block_buffered(reads, int(is_first.sum()))
    return replace(traffic, read_bytes=_read_sizes(reads, is_first), block_buffered=is_buffered)


def _is_block_buffered(reads: Events, spans: int) -> bool:
    """Whether the calls ask for whole buffers, and for just one in most of the `spans`, which are files or pieces."""
    if not (block_bytes := int(np.median(reads["block_bytes"]))):
        return False
    # stdio's calls are known only by what they got, which is less at a file's end.
    at_end = reads["offset"] + reads["got"] >= reads["file_bytes"]
    return any(
        ((reads["asked"] % size == 0) | at_end).mean() >= 0.9 and 2 * (reads["asked"] == size).sum() >= spans
        for size in (block_bytes, np.clip(block_bytes, *_PYTHON_BUFFER_BYTES))
    )


def _read_sizes(reads: Events, is_first: NDArray[np.bool_]) -> tuple[int, ...]:
    """The usual size of the first call of a file or a piece, of its second, and so on. The last one repeats."""
    if len(reads) > _MOST_READ_SIZES * is_first.sum():
        return (_usual_size(reads),)
    numbers = np.arange(len(reads))
    place = numbers - np.maximum.accumulate(numbers * is_first)
    places = max(1, min(_MOST_READ_SIZES, int((np.bincount(place) >= 0.2 * is_first.sum()).sum())))
    sizes = [_usual_size(reads[place == each]) for each in range(places - 1)]
    sizes.append(_usual_size(reads[place >= places - 1]))
    while len(sizes) > 1 and sizes[-1] == sizes[-2]:
        sizes.pop()
    return tuple(sizes)


def _usual_size(reads: Events) -> int:
    sizes, counts = np.unique(reads["asked"], return_counts=True)
    if counts.max() >= 0.8 * len(reads):
        size = sizes[counts.argmax()]
    elif (reads["offset"] + reads["got"] >= reads["file_bytes"]).mean() >= 0.8:
        size = sizes[-1]  # The call asks for the rest of the file, however large that is.
    else:
        size = reads["asked"].mean()
    return min(2**31, max(1, round(float(size))))


def _with_brief_mappings(traffic: Traffic, maps: Events) -> Traffic | None:
    """The job maps a file for each sample or batch. For some of those, the tracer has counted the touched pages."""
    counted = only(traffic.events, Operation.UNMAP)
    if not counted["offset"].any():
        return None
    touched, places = float(counted["offset"].mean()), float(counted["got"].mean())
    if touched >= _WHOLE * counted["file_bytes"].mean():
        return replace(traffic, access="mmap", bytes=float(maps["file_bytes"].sum()))
    piece_bytes = max(mmap.PAGESIZE, touched / places - BLOCK_BYTES)
    pieces = places * len(maps)
    return replace(traffic, access="mmap", order="random", bytes=pieces * piece_bytes, pieces=pieces)


# ---- From the pages of mappings that stay ----


def _of_lasting_mappings(steady: Capture, suffix: int) -> Traffic | None:
    by_process: dict[int, list[MappedLook]] = {}
    for look in steady.mapped:
        if look.suffix == suffix:
            by_process.setdefault(look.pid, []).append(look)
    # A training process that only holds the mapping for its workers touches next to nothing.
    pace = {pid: np.mean([look.growth.new for look in own]) for pid, own in by_process.items()}
    readers = [own for pid, own in by_process.items() if pace[pid] > 0.1 * max(pace.values())]
    if not (telling := [look for own in readers for look in _until_last_growth(own)]):
        return None
    total = Growth(*map(sum, zip(*(look.growth for look in telling), strict=True)))
    looks, sizes = [look for own in readers for look in own], np.array(telling[-1].file_bytes)
    process_seconds = processes_of(looks) * steady.seconds
    traffic = Traffic(suffix, "mmap", "sequential", 0, sizes.mean(), sizes.std(), steady.events[:0], looks=looks)
    if 2 * total.continuing > total.new:
        touched = sum(look.growth.new / look.growth.blocks * look.mapped_bytes for look in telling)
        return replace(traffic, bytes=touched / sum(look.span_s for look in telling) * process_seconds)
    telling = [look for look in telling if look.growth.untouched >= _LEAST_UNTOUCHED * look.growth.blocks]
    if not telling or total.lone_runs < _MANY_OPENS:
        return None
    run_bytes = total.lone_blocks / total.lone_runs * BLOCK_BYTES
    pieces = _touched_bytes_s(telling) / run_bytes * process_seconds
    # Edges that fall at random are aligned to 1.5 times their step, on average.
    granule_bytes = max(1, total.lone_alignments / total.lone_runs / 1.5) * BLOCK_BYTES
    piece_bytes = _piece_bytes(run_bytes, granule_bytes, steady.formats.get(suffix, DataFormat()).sample_bytes)
    return replace(traffic, order="random", bytes=pieces * piece_bytes, pieces=pieces)


def _until_last_growth(looks: Sequence[MappedLook]) -> Sequence[MappedLook]:
    """After that, the process may be going over pages that it has touched before."""
    return looks[: 1 + max(place for place, look in enumerate(looks) if look.growth.new)]


def processes_of(looks: Sequence[MappedLook]) -> int:
    """How many there usually are at once. The looks at all of them have the same times."""
    return median_high(Counter(look.time_s for look in looks).values())


def _touched_bytes_s(looks: Sequence[MappedLook]) -> float:
    """How fast one process touches pages at random, with those that it had touched before."""

    def pace(own: Sequence[MappedLook]) -> float:
        # If pieces that add up to a fraction x fall at random, they miss exp(-x) of the untouched pages.
        missed = ((1 - min(0.9, look.growth.new / look.growth.untouched), look.mapped_bytes) for look in own)
        return sum(-math.log(fraction) * size for fraction, size in missed) / sum(look.span_s for look in own)

    # A job that uses only a part of the mapping finds ever fewer new pages, and then its first looks are the truest.
    earliest = sorted(looks, key=lambda look: -look.growth.untouched / look.growth.blocks)[: math.ceil(len(looks) / 3)]
    return pace(earliest) if pace(earliest) > 1.25 * pace(looks) else pace(looks)


def _piece_bytes(run_bytes: float, granule_bytes: float, sample_bytes: float | None) -> float:
    """What the job uses of a run, which is longer by a granule on average. If a sample fits that, it is one sample."""
    # Where the kernel maps more than a block at a time, the granules differ in size, and their mean is less sure.
    tolerance = 1.15 if granule_bytes < 1.2 * BLOCK_BYTES else 2
    if sample_bytes and 1 / tolerance <= run_bytes / (sample_bytes + granule_bytes) <= tolerance:
        return sample_bytes
    return max(mmap.PAGESIZE, run_bytes - granule_bytes)


def unmeasured_mapped_bytes(steady: Capture, kinds: Sequence[Traffic]) -> float:
    """A guess at what the job took from mappings in which its pace could not be seen, since they filled too soon."""
    looks = [look for look in steady.mapped if look.suffix not in {kind.suffix for kind in kinds}]
    new = sum(look.growth.new / look.growth.blocks * look.mapped_bytes for look in looks)
    full = (look.mapped_bytes for look in looks if look.growth.untouched < _LEAST_UNTOUCHED * look.growth.blocks)
    # A full mapping is only an index, unless it is far larger than all else that was read.
    largest = max(full, default=0)
    return max(new, largest if largest > 10 * sum(kind.bytes for kind in kinds) else 0)
