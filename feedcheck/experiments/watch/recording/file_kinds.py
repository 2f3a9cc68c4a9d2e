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

from feedcheck.datasets.file_kind import FileKind
from feedcheck.experiments.watch.recording.capture import Capture, DataFormat
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES, Growth, MappedLook
from feedcheck.experiments.watch.recording.trace import READS, Events, Operation, only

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
#: A library's buffer may fill this much to get one record.
_LARGEST_BUFFER_BYTES = 1 << 20
#: A few shards may be opened together, so it takes so many opens to show that long pieces are opened each time.
_OPENED_FOR_EACH = 100
#: A piece that is read within this fraction of the time is no stream.
_BRIEF = 0.1
_MOST_LOOKUPS_AN_OPEN = 4
#: Files stay open if there is at most this fraction of an open for each piece.
_STAY_OPEN = 0.05
#: A place stays cached if it is read so many times as often as most. Those places, or an index, are at most this
#: fraction of the data, and of at most this size.
_FAR_MORE_OFTEN, _SMALL_PART, _MOST_CACHED_BYTES = 8, 0.01, 4e9
#: Kinds take turns if their sizes differ by this factor, and one follows itself this fraction as often as by chance.
_OTHER_SIZE, _SELDOM = 1.22, 0.2
#: The fractions of the calls that show a buffer, and a usual size; and of the pieces that show a further call.
_NEARLY_ALL, _MOST, _SOME = 0.9, 0.8, 0.2
#: A process that touches under this fraction of what the busiest does only holds the mapping for its workers.
_ONLY_HOLDS = 0.1
#: A job slows if its first pace exceeds its mean by this fraction, and by so many standard errors.
_LEAST_SLOWING, _SLOWING_ERRORS = 0.25, 4
#: From this mean size on, granules are larger than a block. A piece within this factor of a sample is then one sample.
_LARGE_GRANULE_BYTES, _GRANULES_FACTOR = 1.2 * BLOCK_BYTES, 2
#: Otherwise it may differ from a sample by this fraction, besides the errors of measuring it.
_SAMPLE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Traffic:
    """All that the job asked of one kind of file in one manner of access, in the time that was recorded."""

    suffix: int
    access: Literal["read", "mmap", "direct"]
    order: Literal["sequential", "random"]
    bytes: float
    file_bytes: float
    file_sd_bytes: float
    #: The size of all those that were seen.
    total_bytes: float
    #: The calls on these files.
    events: Events
    pieces: float = 0.0
    opens: float = 0.0
    lookups: float = 0.0
    #: In a sequential order, how often a file is opened to be read once.
    opens_a_file: float = 1.0
    #: What it read from the same few places again and again. That is not part of `bytes`.
    cached_bytes: float = 0.0
    read_bytes: tuple[int, ...] = ()
    block_buffered: bool = False
    #: For mappings that stay: the looks at the processes that touch them.
    looks: Sequence[MappedLook] = ()

    @property
    def is_whole_files(self) -> bool:
        """Whether the job opens many such files, and reads each through."""
        return self.order == "sequential" and self.opens >= _MANY_OPENS

    @property
    def requests(self) -> float:
        """Roughly how often the storage is asked."""
        return self.opens + self.lookups + self.pieces + self.bytes / _DEFAULT_SAMPLE_BYTES

    def counts_records(self, format: DataFormat, batches: int) -> bool:
        """Whether the bytes show how many of the format's records the job used.

        They do not if a buffer reads past each record, as HDF5's does. A batch then has one piece or more.
        """
        if not format.sample_bytes or self.order == "sequential" or self.looks:
            return bool(format.sample_bytes)
        most_bytes = max(2 * format.sample_bytes, _LARGEST_BUFFER_BYTES)
        return not (format.sample_bytes < self.bytes / self.pieces <= most_bytes and self.pieces >= _MOST * batches)

    def samples(self, format: DataFormat, batches: int) -> float:
        """Where the format does not say what a sample is, it is a file or a piece."""
        if format.sample_bytes and self.counts_records(format, batches):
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
            opens_per_sample=(self.opens if is_random else self.opens_a_file * self.bytes / self.file_bytes) / samples,
            lookups_per_sample=self.lookups / samples,
        )
        return replace(kind, read_bytes=self.read_bytes or kind.read_bytes)


def traffic_of(steady: Capture) -> list[Traffic]:
    """The main kind, which has the most bytes, comes first."""
    calls = only(steady.events, *set(Operation) - {Operation.MESSAGE})
    found = [each for own in _by_kind(calls) for each in _of_calls(own)]
    seen_whole = {each.suffix for each in found if each.access == "mmap"}
    for suffix in {look.suffix for look in steady.mapped} - seen_whole:
        found += filter(None, [_of_lasting_mappings(steady, suffix)])
    least_bytes = _FEW_BYTES * max((each.bytes for each in found), default=0)
    least_calls = max(_MANY_OPENS, _FEW_CALLS * max((len(each.events) for each in found), default=0))
    least_requests = max(_MANY_OPENS, _FEW_CALLS * max((each.requests for each in found), default=0))
    kept = [x for x in found if x.bytes >= least_bytes or len(x.events) > least_calls or x.requests > least_requests]
    kept = sorted(kept, key=lambda each: -each.bytes)[:_MOST_KINDS]
    if not kept:
        return []
    # Lookups of files that are not read, or are missing, cost the storage as much as those of the main kind.
    strays = _lookups_in_data(calls) - sum(_lookups_in_data(each.events) for each in kept)
    return [replace(kept[0], lookups=kept[0].lookups + strays), *kept[1:]]


def _lookups_in_data(events: Events) -> int:
    return int((only(events, Operation.LOOKUP)["got"] > 0).sum())


def uncached(kinds: Sequence[Traffic]) -> list[Traffic]:
    """Leaves out indexes and the like: a few small files that stay open, and so stay in the page cache."""
    most_bytes = min(_MOST_CACHED_BYTES, _SMALL_PART * max(each.total_bytes for each in kinds))

    def is_index(kind: Traffic) -> bool:
        if kind.order != "random" or kind.access == "direct" or kind.opens + kind.lookups > _STAY_OPEN * kind.pieces:
            return False
        all_were_seen = kind.pieces >= _FAR_MORE_OFTEN * kind.total_bytes / kind.file_bytes
        return all_were_seen and kind.total_bytes <= most_bytes and kind.bytes / kind.pieces <= BLOCK_BYTES

    return [each for each in kinds if not is_index(each)]


# ---- Which files are of one kind ----


def _by_kind(calls: Events) -> Iterator[Events]:
    """Whole files are one kind, whatever their suffixes, unless they are opened in turn as photos and masks are."""
    suffixes, counts = np.unique(calls["suffix"], return_counts=True)
    whole = []
    for suffix in suffixes[np.argsort(-counts)][: 8 * _MOST_KINDS]:
        own = calls[calls["suffix"] == suffix]
        if any(each.is_whole_files for each in _of_calls(own)[:1]):
            whole.append(suffix)
        else:
            yield own
    pooled = calls[np.isin(calls["suffix"], whole)]
    opens = only(pooled, Operation.OPEN)
    opens = opens[np.argsort(opens["thread"], kind="stable")]
    opens = opens[~_follows_on_same_file(opens)]  # A file that is opened several times in a row has one turn.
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
    if is_main.sum() < _MANY_OPENS:
        return False
    stands_out = abs(math.log(sizes[is_main].mean() / sizes[~is_main].mean())) > math.log(_OTHER_SIZE)
    return bool(stands_out and (is_main[1:] & is_main[:-1]).mean() < _SELDOM * is_main.mean() ** 2)


# ---- From calls ----


def _of_calls(events: Events) -> list[Traffic]:
    """One for each manner of access, as when numpy reads a header and then maps the file. The largest comes first."""
    manners, found = _manners(events), []
    for manner in np.unique(manners).tolist():
        own = events[manners == manner]
        used = only(own, Operation.MAP) if manner == Operation.MAP else only(own, *READS)
        if not len(used):
            continue
        # Manners that share their files get just the same sizes, by which a replay knows that.
        all_used = only(events, Operation.MAP, *READS)
        is_shared = np.isin(all_used["file"], used["file"]).mean() >= _NEARLY_ALL
        sized, lookups = all_used if is_shared else used, only(own, Operation.LOOKUP)
        sizes = sized["file_bytes"][np.unique(sized["file"], return_index=True)[1]]
        traffic = Traffic(
            suffix=int(np.sort(used["suffix"])[len(used) // 2]),
            access="direct" if manner == Operation.DIRECT_READ else "read",
            order="sequential",
            bytes=float(used["got"].sum()),
            file_bytes=float(sizes.mean()),
            file_sd_bytes=float(sizes.std()),
            total_bytes=float(sizes.sum()),
            events=own,
            opens=len(only(own, Operation.OPEN)),
            lookups=int(((lookups["got"] > 0) | np.isin(lookups["file"], used["file"])).sum()),
        )
        if manner == Operation.MAP:
            found.append(_with_brief_mappings(traffic, used))
        else:
            is_open = events["operation"] == Operation.OPEN
            found.append(_with_pieces(traffic, events[is_open | (manners == manner)]))
    return sorted(found, key=lambda each: -each.bytes)


def _manners(events: Events) -> NDArray[np.uint8]:
    """For each call, the manner of access that it serves: READ, DIRECT_READ or MAP. It is 0 if none is known."""
    operations = events["operation"]
    counts = {each: int((operations == each).sum()) for each in READS}
    usual_read = max(counts, key=counts.__getitem__)
    is_mapping = np.isin(operations, [Operation.MAP, Operation.UNMAP])
    is_mapped = (operations == Operation.MAP).sum() >= _MANY_OPENS and only(events, Operation.UNMAP)["offset"].any()
    manners = np.full(len(events), Operation.MAP if is_mapped else usual_read, np.uint8)
    for each, count in counts.items():
        manners[operations == each] = each if count >= _MANY_OPENS else usual_read
    if not is_mapped:
        manners[is_mapping] = 0
    # An open serves the last use that its process makes of the file before it opens that again.
    places = np.flatnonzero(np.isin(operations, [Operation.OPEN, Operation.MAP, *READS]) & (manners > 0))
    places = places[np.lexsort((events["file"][places], events["pid"][places]))]
    is_open = operations[places] == Operation.OPEN
    is_first = is_open | ~_follows_on_same_file(events[places])
    manners[places[is_open]] = manners[places[np.roll(is_first, -1)]][is_open[is_first]]
    return manners


def _follows_on_same_file(calls: Events) -> NDArray[np.bool_]:
    same = (calls["file"] == np.roll(calls["file"], 1)) & (calls["pid"] == np.roll(calls["pid"], 1))
    same[:1] = False
    return np.asarray(same)


def _with_pieces(traffic: Traffic, calls: Events) -> Traffic:
    """A piece is what a process reads from one place of a file without a jump. `calls` has every manner's opens."""
    calls = only(calls, Operation.OPEN, *READS)
    calls = calls[np.lexsort((calls["file"], calls["pid"]))]
    before, same_file, is_read = np.roll(calls, 1), _follows_on_same_file(calls), calls["operation"] != Operation.OPEN
    reads, after_open = calls[is_read], (same_file & (before["operation"] == Operation.OPEN))[is_read]
    jumps = (same_file & (np.abs(calls["offset"] - before["offset"] - before["got"]) > _NEAR_BYTES))[is_read]
    is_first = after_open | ~same_file[is_read]
    if _is_in_pieces(traffic, reads, is_first | jumps, int(after_open.sum()), int(jumps.sum())):
        is_first |= jumps
        is_cold = ~_stays_cached(traffic, reads, is_first)
        reads, is_first = reads[is_cold], is_first[is_cold]
        cold_bytes = float(reads["got"].sum())
        traffic = replace(traffic, order="random", pieces=int(is_first.sum()), cached_bytes=traffic.bytes - cold_bytes)
        traffic = replace(traffic, bytes=cold_bytes)
    elif after_open.any():
        traffic = _with_calls_for_each_file(traffic, reads["file"][after_open])
    is_buffered = traffic.access == "read" and _is_block_buffered(reads, int(is_first.sum()))
    return replace(traffic, read_bytes=_read_sizes(reads, is_first), block_buffered=is_buffered)


def _is_in_pieces(traffic: Traffic, reads: Events, is_first: NDArray[np.bool_], begun: int, jumps: int) -> bool:
    """`is_first` marks each piece's first read, and `begun` is how many of those follow an open."""
    firsts, lasts = reads[is_first], reads[np.roll(is_first, -1)]
    if traffic.bytes / len(firsts) >= min(_STREAMING_BYTES, _WHOLE * traffic.file_bytes):
        return False
    if begun >= _MANY_OPENS and _WHOLE <= traffic.bytes / (begun * traffic.file_bytes) <= 1 / _WHOLE:
        return False
    # Among many files that stay open, a process may never read one twice, and so never be seen to jump.
    is_brief = lasts["time_ns"] - firsts["time_ns"] <= _BRIEF * np.ptp(reads["time_ns"])
    broken_off = int((is_brief & (lasts["offset"] + lasts["got"] < lasts["file_bytes"])).sum())
    return begun >= _OPENED_FOR_EACH or jumps >= _MANY_OPENS or broken_off >= max(_MANY_OPENS, len(firsts) / 2)


def _stays_cached(traffic: Traffic, reads: Events, is_first: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The reads of the few places to which the job keeps coming back, such as the labels in an HDF5 file."""
    firsts, lasts, none = reads[is_first], reads[np.roll(is_first, -1)], np.zeros(len(reads), np.bool_)
    if traffic.access == "direct" or traffic.opens > _STAY_OPEN * len(firsts):
        return none
    starts, ends = firsts["offset"] // BLOCK_BYTES, (lasts["offset"] + lasts["got"] - 1) // BLOCK_BYTES + 1
    keys = firsts["file"].astype(np.int64) << 31 ^ starts * 1021 + ends
    _, examples, which, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_repeated = counts >= _FAR_MORE_OFTEN * np.median(counts)
    repeated_bytes = (ends - starts)[examples[is_repeated]].sum() * BLOCK_BYTES
    if repeated_bytes > min(_MOST_CACHED_BYTES, _SMALL_PART * traffic.total_bytes):
        return none
    return np.asarray(is_repeated[which][np.cumsum(is_first) - 1])


def _with_calls_for_each_file(traffic: Traffic, begun: NDArray[np.uint32]) -> Traffic:
    """A short time may see many shards opened and little of them read, so the calls of opening go by the bytes read.

    `begun` has the id of each file that was opened and then read, as often as that happened.
    """
    opens, lookups = (
        int(np.isin(only(traffic.events, each)["file"], begun).sum()) for each in (Operation.OPEN, Operation.LOOKUP)
    )
    of_opening = min(lookups, _MOST_LOOKUPS_AN_OPEN * opens)
    files = traffic.bytes / traffic.file_bytes
    in_all = traffic.lookups - of_opening + of_opening * files / len(begun)
    return replace(traffic, opens_a_file=max(1, opens / len(begun)), lookups=in_all)


def _is_block_buffered(reads: Events, spans: int) -> bool:
    """Whether the calls ask for whole buffers, and for just one in most of the `spans`, which are files or pieces."""
    if not (block_bytes := int(np.median(reads["block_bytes"]))):
        return False
    # stdio's calls are known only by what they got, which is less at a file's end.
    at_end = reads["offset"] + reads["got"] >= reads["file_bytes"]
    return any(
        ((reads["asked"] % size == 0) | at_end).mean() >= _NEARLY_ALL and 2 * (reads["asked"] == size).sum() >= spans
        for size in (block_bytes, np.clip(block_bytes, *_PYTHON_BUFFER_BYTES))
    )


def _read_sizes(reads: Events, is_first: NDArray[np.bool_]) -> tuple[int, ...]:
    """The usual size of the first call of a file or a piece, of its second, and so on. The last one repeats."""
    if len(reads) > _MOST_READ_SIZES * is_first.sum():
        return (_usual_size(reads),)
    numbers = np.arange(len(reads))
    place = numbers - np.maximum.accumulate(numbers * is_first)
    places = max(1, min(_MOST_READ_SIZES, int((np.bincount(place) >= _SOME * is_first.sum()).sum())))
    sizes = [_usual_size(reads[place == each]) for each in range(places - 1)]
    sizes.append(_usual_size(reads[place >= places - 1]))
    while len(sizes) > 1 and sizes[-1] == sizes[-2]:
        sizes.pop()
    return tuple(sizes)


def _usual_size(reads: Events) -> int:
    sizes, counts = np.unique(reads["asked"], return_counts=True)
    if counts.max() >= _MOST * len(reads):
        size = sizes[counts.argmax()]
    elif (reads["offset"] + reads["got"] >= reads["file_bytes"]).mean() >= _MOST:
        size = sizes[-1]  # The call asks for the rest of the file, however large that is.
    else:
        size = reads["asked"].mean()
    return min(2**31, max(1, round(float(size))))


def _with_brief_mappings(traffic: Traffic, maps: Events) -> Traffic:
    """The job maps a file for each sample or batch. For some of those, the tracer has counted the touched pages."""
    counted = only(traffic.events, Operation.UNMAP)
    touched, places = float(counted["offset"].mean()), float(counted["got"].mean())
    if touched >= _WHOLE * counted["file_bytes"].mean():
        opens_a_file = max(1, traffic.opens / len(maps))
        return replace(traffic, access="mmap", bytes=float(maps["file_bytes"].sum()), opens_a_file=opens_a_file)
    piece_bytes = max(mmap.PAGESIZE, touched / places - BLOCK_BYTES)
    pieces = places * len(maps)
    return replace(traffic, access="mmap", order="random", bytes=pieces * piece_bytes, pieces=pieces)


# ---- From the pages of mappings that stay ----


def _of_lasting_mappings(steady: Capture, suffix: int) -> Traffic | None:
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
    if not telling or _total_of(telling).lone_runs < _MANY_OPENS:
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
    least_bytes = _SMALL_PART * max((kind.total_bytes for kind in kinds), default=0)
    looks = [look for look in steady.mapped_elsewhere if look.mapped_bytes > least_bytes]
    # A run is longer than what was used of it by a block, on average.
    return sum((x.growth.new - x.growth.lone_runs) / x.growth.blocks * x.mapped_bytes for x in looks)
