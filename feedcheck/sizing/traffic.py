"""What reaches the array when a job reads one sample: the bytes and the operations, after the client's readahead.

The rules follow Linux's page cache, for data that is far larger than the cache. Where they are not exact they err high.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedcheck.datasets.declaration import Format
from feedcheck.datasets.file_kind import PILLOW, FileKind
from feedcheck.storage.pattern import PAGE_BYTES

#: Besides its reads, a cold file costs a LOOKUP and an ACCESS on NFS 3, and an OPEN and a CLOSE on NFS 4.
_OPERATIONS_PER_OPEN = 2
_FIRST_WINDOW_BYTES = 16_384
_LARGE_FILE_BYTES = 10**15


@dataclass(frozen=True)
class MountSizes:
    """The defaults are Linux's readahead on NFS, and the rsize that NetApp advises for training."""

    readahead_bytes: int = 128 << 10
    rsize_bytes: int = 256 << 10


@dataclass(frozen=True)
class ArrayTraffic:
    """Of one sample."""

    fetched_bytes: float
    reads: float
    opens: float
    lookups: float

    @property
    def operations(self) -> float:
        return self.reads + _OPERATIONS_PER_OPEN * self.opens + self.lookups


def whole_file_operations(format: Format, file_bytes: float, mount: MountSizes) -> float:
    """What it takes the format's usual loader to open and read one loose file."""
    calls, size = PILLOW if format.is_picture else FileKind(), max(1, round(file_bytes))
    return array_traffic([replace(calls, file_bytes=size, sample_bytes=size, opens_per_sample=1)], mount).operations


def mapped_kind(sample_bytes: float, pieces: float = 1) -> FileKind:
    """Samples from anywhere in large files that stay mapped."""
    return FileKind(_LARGE_FILE_BYTES, 0, max(1, round(sample_bytes)), "random", "mmap", pieces_per_sample=pieces)


def array_traffic(kinds: Sequence[FileKind], mount: MountSizes) -> ArrayTraffic:
    """The kinds must have their sizes, as `sized_kinds` gives them."""
    fetched_bytes = reads = 0.0
    for kind in kinds:
        assert kind.sample_bytes and kind.file_bytes
        # A span is what is read without a jump: a piece, a whole file, or as much of a file as the job needs.
        if kind.order == "random":
            spans = kind.pieces_per_sample
        else:
            spans = max(kind.sample_bytes / kind.file_bytes, kind.opens_per_sample)
        span_bytes = kind.sample_bytes / spans
        most_bytes = max(kind.file_bytes, span_bytes)
        if kind.block_buffered and kind.access == "read":
            # An NFS mount's block size is that of its requests. The job fills a whole buffer of that size each time.
            block_bytes = mount.rsize_bytes
            span_bytes = min(math.ceil(span_bytes / block_bytes) * block_bytes, most_bytes)
            kind = replace(kind, read_bytes=tuple(max(size, block_bytes) for size in kind.read_bytes))
        fetched = min(_fetched_bytes(span_bytes, kind, mount), most_bytes)
        fetched_bytes += spans * fetched
        reads += spans * _reads(fetched, kind, mount)
    opens, lookups = sum(x.opens_per_sample for x in kinds), sum(x.lookups_per_sample for x in kinds)
    return ArrayTraffic(fetched_bytes, reads, opens, lookups)


def _fetched_bytes(span_bytes: float, kind: FileKind, mount: MountSizes) -> float:
    if kind.access == "direct":
        return span_bytes
    # A span seldom starts where a page does.
    touched, window = span_bytes + PAGE_BYTES, mount.readahead_bytes
    if window <= PAGE_BYTES:
        return touched
    if kind.access == "mmap":
        # A fault fetches the window around it. Touching its last quarter fetches the next, as does entering any later.
        return window * (1 + (touched > window / 4) + max(0, math.ceil(touched / window - 0.5)))
    if kind.order == "random" and span_bytes <= min(kind.read_bytes[0], max(window, mount.rsize_bytes)):
        return touched
    # A second call looks like a stream. The kernel then keeps up to two windows ahead, which grow as it goes on.
    largest = _largest_window(kind, mount)
    fetched = touched + min(3 * span_bytes, 2 * largest)
    if kind.order == "sequential" and span_bytes < largest:
        return max(fetched, _fetched_at_start(span_bytes, kind.read_bytes[0], largest))
    return fetched


def _fetched_at_start(span_bytes: float, call_bytes: int, largest: int) -> int:
    """Even one call at a file's start looks like a stream, so a header costs a window of several pages."""
    next_at = math.ceil(min(call_bytes, span_bytes) / PAGE_BYTES) * PAGE_BYTES
    rounded = 1 << (next_at - 1).bit_length()
    fetched = window = min(largest, rounded * (4 if rounded <= largest / 32 else 2))
    while next_at < span_bytes:
        window = min(largest, window * (4 if window < largest / 16 else 2))
        next_at, fetched = fetched, fetched + window
    return fetched


def _largest_window(kind: FileKind, mount: MountSizes) -> int:
    """A call that is larger than the readahead raises it, up to the size of a request."""
    call_bytes = PAGE_BYTES if kind.access == "mmap" else max(PAGE_BYTES, kind.read_bytes[-1])
    return max(mount.readahead_bytes, min(call_bytes, mount.rsize_bytes))


def _reads(fetched_bytes: float, kind: FileKind, mount: MountSizes) -> float:
    """The READs that fetch one span. Each window, or each direct call, is cut into requests of rsize."""
    if kind.access == "direct":
        *firsts, last = kind.read_bytes
    else:
        firsts, last = [], _largest_window(kind, mount)
        window = max(_FIRST_WINDOW_BYTES, 2 * kind.read_bytes[0])
        while kind.access == "read" and window < last:
            firsts.append(window)
            window *= 2
    reads, left = 0, round(fetched_bytes)
    for size in firsts:
        reads += math.ceil(min(size, left) / mount.rsize_bytes)
        left -= min(size, left)
    whole, rest = divmod(left, last)
    return reads + whole * math.ceil(last / mount.rsize_bytes) + math.ceil(rest / mount.rsize_bytes)
