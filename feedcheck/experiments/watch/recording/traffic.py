"""Finds from a job's calls how it reads one kind of file: how much, in what order, and with which sizes."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from feedcheck.datasets.file_kind import MOST_READ_SIZES, FileKind
from feedcheck.experiments.watch.recording.capture import DataFormat
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES, MappedLook
from feedcheck.experiments.watch.recording.trace import READS, Events, Operation, only

#: From so many opens on, the job opens files as it goes, and does not just keep some open.
MANY_OPENS = 20
#: A read that begins this near to the last one's end goes on with the same piece.
_NEAR_BYTES = 4096
#: Pieces that cover this fraction of a file are the whole file, and pieces of this size are as good as a stream.
_WHOLE, _STREAMING_BYTES = 0.7, 64 << 20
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
STAY_OPEN = 0.05
#: A place stays cached if it is read so many times as often as most. Those places, or an index, are at most this
#: fraction of the data, and of at most this size.
FAR_MORE_OFTEN, SMALL_PART, MOST_CACHED_BYTES = 8, 0.01, 4e9
#: The fractions of the calls that show a buffer, and a usual size; and of the pieces that show a further call.
_NEARLY_ALL, _MOST, _SOME = 0.9, 0.8, 0.2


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
        return self.order == "sequential" and self.opens >= MANY_OPENS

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


def traffic_of_calls(events: Events) -> list[Traffic]:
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
    is_mapped = (operations == Operation.MAP).sum() >= MANY_OPENS and only(events, Operation.UNMAP)["offset"].any()
    manners = np.full(len(events), Operation.MAP if is_mapped else usual_read, np.uint8)
    for each, count in counts.items():
        manners[operations == each] = each if count >= MANY_OPENS else usual_read
    if not is_mapped:
        manners[is_mapping] = 0
    # An open serves the last use that its process makes of the file before it opens that again.
    places = np.flatnonzero(np.isin(operations, [Operation.OPEN, Operation.MAP, *READS]) & (manners > 0))
    places = places[np.lexsort((events["file"][places], events["pid"][places]))]
    is_open = operations[places] == Operation.OPEN
    is_first = is_open | ~follows_on_same_file(events[places])
    manners[places[is_open]] = manners[places[np.roll(is_first, -1)]][is_open[is_first]]
    return manners


def follows_on_same_file(calls: Events) -> NDArray[np.bool_]:
    same = (calls["file"] == np.roll(calls["file"], 1)) & (calls["pid"] == np.roll(calls["pid"], 1))
    same[:1] = False
    return np.asarray(same)


def _with_pieces(traffic: Traffic, calls: Events) -> Traffic:
    """A piece is what a process reads from one place of a file without a jump. `calls` has every manner's opens."""
    calls = only(calls, Operation.OPEN, *READS)
    calls = calls[np.lexsort((calls["file"], calls["pid"]))]
    before, same_file, is_read = np.roll(calls, 1), follows_on_same_file(calls), calls["operation"] != Operation.OPEN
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
    if begun >= MANY_OPENS and _WHOLE <= traffic.bytes / (begun * traffic.file_bytes) <= 1 / _WHOLE:
        return False
    # Among many files that stay open, a process may never read one twice, and so never be seen to jump.
    is_brief = lasts["time_ns"] - firsts["time_ns"] <= _BRIEF * np.ptp(reads["time_ns"])
    broken_off = int((is_brief & (lasts["offset"] + lasts["got"] < lasts["file_bytes"])).sum())
    return begun >= _OPENED_FOR_EACH or jumps >= MANY_OPENS or broken_off >= max(MANY_OPENS, len(firsts) / 2)


def _stays_cached(traffic: Traffic, reads: Events, is_first: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The reads of the few places to which the job keeps coming back, such as the labels in an HDF5 file."""
    firsts, lasts, none = reads[is_first], reads[np.roll(is_first, -1)], np.zeros(len(reads), np.bool_)
    if traffic.access == "direct" or traffic.opens > STAY_OPEN * len(firsts):
        return none
    starts, ends = firsts["offset"] // BLOCK_BYTES, (lasts["offset"] + lasts["got"] - 1) // BLOCK_BYTES + 1
    keys = firsts["file"].astype(np.int64) << 31 ^ starts * 1021 + ends
    _, examples, which, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_repeated = counts >= FAR_MORE_OFTEN * np.median(counts)
    repeated_bytes = (ends - starts)[examples[is_repeated]].sum() * BLOCK_BYTES
    if repeated_bytes > min(MOST_CACHED_BYTES, SMALL_PART * traffic.total_bytes):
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
    if len(reads) > MOST_READ_SIZES * is_first.sum():
        return (_usual_size(reads),)
    numbers = np.arange(len(reads))
    place = numbers - np.maximum.accumulate(numbers * is_first)
    places = max(1, min(MOST_READ_SIZES, int((np.bincount(place) >= _SOME * is_first.sum()).sum())))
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
