"""Fetches samples one by one from within files, by reads or through mappings, as most of today's loaders do.

A real job finds nothing cached, because its data is far larger than RAM. Here each piece and its surroundings are
evicted just before it is read, so that a small file costs the storage what a huge one would.
"""

import math
import os
import random
import threading
import time
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, count

from feedcheck.base.latency import bucket_of
from feedcheck.base.threads import map_in_threads
from feedcheck.base.units import GOLDEN
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Extent, Layout, WholeFileLayout
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage, SampleContents
from feedcheck.datasets.pictures import picture_in
from feedcheck.io.calls import BLOCK_BYTES
from feedcheck.readers.loader import own_work
from feedcheck.readers.pillow_decode import decode
from feedcheck.readers.protocol import Partition
from feedcheck.readers.source import LargeBuffers, SampleCutter, Samples
from feedcheck.storage.cache import major_faults, page_is_cold, settle
from feedcheck.storage.ranges import cached_around, evict_range, read_range

#: A probe costs a round trip of its own, so only one read in so many is preceded by one. A mapping needs none.
_PROBE_EVERY = 64
_GAUGED_PIECES, _READAHEAD_ENDS_S = 24, 0.3
#: A real loader keeps all its files open. A pipeline shuffles among some at a time, and then takes the next.
_LEAST_OPEN_FILES, _MOST_OPEN_FILES = 16, 128
#: A recorded job's larger pieces are read in parts of this size, each over the one before.
_PART_BYTES = 16 << 20


class _RecordedLayout(Layout):
    """Pieces of just the recorded size, each from anywhere in its own stretch of the file."""

    def __init__(self, size: int, piece_bytes: float) -> None:
        super().__init__(size, max(1, int(size / piece_bytes)))
        self._piece_bytes = piece_bytes

    @property
    def stored_piece_bytes(self) -> float:
        return min(self._piece_bytes, self.size / self.pieces)

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        ((start, room),) = super().extents(piece, peek)
        length = min(room, math.ceil(self._piece_bytes))
        start += random.randint(0, room - length)
        return [Extent(start + at, min(_PART_BYTES, length - at)) for at in range(0, length, _PART_BYTES)]


class OpenShard:
    """A file and its layout. It is closed when no thread holds it any more."""

    def __init__(self, partition: Partition, at: int) -> None:
        dataset = partition.dataset
        assert dataset.shard_sizes
        self.path, size = dataset.files[at], dataset.shard_sizes[at]
        self.layout: Layout
        if dataset.is_recorded:
            self.layout = _RecordedLayout(size, dataset.mean_piece_bytes)
        elif own := format_named(dataset.format).layout:
            self.layout = own(self.path, size, dataset.image_feature if partition.decoding else None)
        else:
            evenly = WholeFileLayout if dataset.chunk_bytes else Layout
            self.layout = evenly(size, max(1, int(size / dataset.mean_piece_bytes)))
        number, count = dataset.part
        self.pieces = range(self.layout.pieces * number // count, self.layout.pieces * (number + 1) // count)
        try:
            self.fd = partition.calls.open_once(self.path, partition.cache.direct)
        except OSError as error:
            raise store.damage_of(error, self.path) from None
        weakref.finalize(self, os.close, self.fd)
        if partition.cache.evicting:
            settle(self.fd)
            evict_range(self.fd, size * number // count, size * (number + 1) // count)
            if not dataset.in_pieces:
                partition.cache.prepare(self.fd)


class PieceOrder:
    """Gives every piece once a pass, with no list of them.

    It steps through the pieces by the golden ratio of their number. That keeps any few consecutive ones far apart, so
    that no thread is served by another's readahead, however small the files are.
    """

    def __init__(self, partition: Partition) -> None:
        self._partition, self._lock = partition, threading.Lock()
        threads_a_file = partition.dataset.most_threads / len(partition.dataset.files)
        self._open_files = min(_MOST_OPEN_FILES, max(_LEAST_OPEN_FILES, math.ceil(partition.threads / threads_a_file)))
        #: More threads than this would share fetches among the files that are open.
        self.most_threads = max(1, min(partition.dataset.most_threads, round(threads_a_file * self._open_files)))
        self._shards: list[OpenShard] = []
        self._firsts = [0]
        self._next_file = self._left = self._position = self._stride = 0
        self._gave_any = False
        self._damage: Damage | None = None

    def take(self) -> tuple[OpenShard, int] | None:
        """None when a single pass is over."""
        with self._lock:
            while not self._left:
                if not self._next_files():
                    return None
            self._left, self._position = self._left - 1, (self._position + self._stride) % self._firsts[-1]
            at, self._gave_any = bisect_right(self._firsts, self._position) - 1, True
            return self._shards[at], self._shards[at].pieces[self._position - self._firsts[at]]

    def _next_files(self) -> bool:
        partition, files = self._partition, len(self._partition.dataset.files)
        if again := self._next_file >= files:
            if not self._gave_any and self._damage:
                raise self._damage
            if partition.once or not self._gave_any:
                return False
            self._next_file, self._gave_any = 0, False
        group = range(self._next_file, min(files, self._next_file + self._open_files))
        # A stream is evicted only as its files are opened.
        if not again or files > self._open_files or not partition.dataset.in_pieces:
            self._shards = list(filter(None, map_in_threads(self._open, group, "Opening files", partition.tell)))
        self._next_file, self._firsts = group.stop, [0, *accumulate(len(shard.pieces) for shard in self._shards)]
        self._left = count = self._firsts[-1]
        self._position, self._stride = -1, 1
        if count and partition.dataset.in_pieces:
            self._position, self._stride = random.randrange(count), round(count * GOLDEN)
            while math.gcd(self._stride, count) > 1:
                self._stride += 1
        return True

    def _open(self, at: int) -> OpenShard | None:
        try:
            return OpenShard(self._partition, at)
        except Damage as damage:
            self._damage = damage
            self._partition.damage.add(damage)
            return None


class Pieces:
    def __init__(self, partition: Partition) -> None:
        dataset = partition.dataset
        # Reading in order, or for whole epochs, leaves the pieces in the cache, as a real job does.
        self._evicting = partition.cache.evicting and dataset.in_pieces and not partition.once
        self.closing, self._partition, self._order = False, partition, PieceOrder(partition)
        self.threads = min(partition.threads, self._order.most_threads) if self._evicting else partition.threads
        self._cutter = SampleCutter(dataset.sample_bytes) if dataset.sample_bytes else None
        self._calls = replace(partition.calls, access="mmap") if dataset.access == "mmap" else partition.calls
        self._buffers = LargeBuffers()
        self._reach_bytes, self._reads, self._damaged_in_a_row = 2 * dataset.readahead_bytes, count(), 0

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        if (taken := self._order.take()) is None:
            return None
        partition, (shard, piece) = self._partition, taken
        try:
            contents, pictures = self._fetch(shard, piece, buffer)[1], []
            if partition.decoding:
                sample = SampleContents(f"sample {piece + 1:,}", shard.layout.fields(list(map(bytes, contents))))
                encoded = picture_in(sample, partition.dataset.image_feature, shard.path)
                pictures = [decode(encoded, partition.decoding, shard.path, sample.place)]
        except Damage as damage:
            partition.damage.add(damage)
            self._damaged_in_a_row += 1
            if self._damaged_in_a_row > 2 * partition.dataset.samples:
                raise
            return [], []
        if self.closing:
            return None
        for content in contents if partition.upload else ():
            partition.upload_if_asked(content)
        self._damaged_in_a_row, size = 0, sum(map(len, contents))
        return self._cutter.sizes(shard.layout.stored_piece_bytes, size) if self._cutter else [size], pictures

    def close(self) -> None:
        pass

    def fetched_per_byte_read(self) -> float:
        """For a mount that counts nothing: reads a few pieces, and looks how much of the file each brought along."""
        most = min(_GAUGED_PIECES, max(1, self._partition.dataset.most_threads // 4))
        taken = filter(None, (self._order.take() for _ in range(most)))
        read = [(shard, self._fetch(shard, piece, memoryview(b""))[0]) for shard, piece in taken]
        time.sleep(_READAHEAD_ENDS_S)
        fetched = sum(
            map_in_threads(lambda each: self._cached_bytes(*each), read, "Gauging readahead", self._partition.tell)
        )
        return max(1.0, fetched / max(1, sum(extent.length for _, extents in read for extent in extents)))

    def _cached_bytes(self, shard: OpenShard, extents: Sequence[Extent]) -> int:
        total = reached = 0
        for offset, length in sorted(extents):
            if offset + length > reached:
                start, end = cached_around(shard.fd, offset, offset + length, self._reach_bytes)
                total, reached = total + end - max(start, reached), end
        return total

    def _fetch(self, shard: OpenShard, piece: int, buffer: memoryview) -> tuple[Sequence[Extent], list[memoryview]]:
        began_s, own_fd = time.monotonic(), -1
        try:
            own_fd = self._calls.open(shard.path, self._partition.cache.direct, needed=shard.layout.reopens)
            fd = shard.fd if own_fd < 0 else own_fd
            extents = [each for each in shard.layout.extents(piece, lambda at: read_range(fd, *at)) if each.length]
            filled = [self._in_whole_buffers(extent, shard) for extent in extents]
            with own_work():
                self._prepare(fd, filled)
            contents = [got[: x.length] for got, x in zip(self._read(fd, filled, buffer), extents, strict=False)]
        except OSError as error:
            raise store.damage_of(error, shard.path) from None
        finally:
            if own_fd >= 0:
                os.close(own_fd)
        if sum(map(len, contents)) < sum(extent.length for extent in extents) and not self.closing:
            raise Damage(shard.path, "shrank while it was read")
        self._partition.latencies[bucket_of(time.monotonic() - began_s)] += 1
        return extents, contents or [memoryview(b"")]

    def _in_whole_buffers(self, extent: Extent, shard: OpenShard) -> Extent:
        """What the job's calls ask for, to get these bytes."""
        if self._calls.buffer_bytes <= BLOCK_BYTES:
            return extent
        offset, length = extent
        return Extent(offset, max(length, min(length + -length % self._calls.buffer_bytes, shard.layout.size - offset)))

    def _prepare(self, fd: int, extents: Sequence[Extent]) -> None:
        self._evict(fd, extents)
        is_probed = self._partition.dataset.access == "random" and not self._partition.cache.direct
        if extents and is_probed and not next(self._reads) % _PROBE_EVERY:
            # The page in the middle is the least likely to be shared with another sample.
            self._partition.cache.note_probe(page_is_cold(fd, extents[0].offset + extents[0].length // 2))
            self._evict(fd, extents)

    def _evict(self, fd: int, extents: Sequence[Extent]) -> None:
        for offset, length in extents if self._evicting else ():
            evict_range(fd, offset - self._reach_bytes, offset + length + self._reach_bytes)

    def _read(self, fd: int, extents: Sequence[Extent], buffer: memoryview) -> list[memoryview]:
        cache, is_mapped = self._partition.cache, self._calls.access == "mmap"
        rooms, is_kept = [each.length + 2 * BLOCK_BYTES for each in extents], not self._partition.dataset.is_recorded
        buffer = self._buffers.at_least(sum(rooms) if is_kept else max(rooms, default=0), buffer)
        contents, faults = [], major_faults() if is_mapped else 0
        for offset, length in extents:
            # O_DIRECT reads whole blocks.
            lead = offset % BLOCK_BYTES if cache.direct else 0
            room = lead + length + (-(lead + length) % BLOCK_BYTES if cache.direct else 0)
            got = self._calls.read(fd, offset - lead, lead + length, buffer[:room])
            contents.append(buffer[lead:got])
            if is_kept:
                buffer = buffer[room:]
            elif self.closing:
                break
        if is_mapped:
            cache.note_probe(major_faults() > faults)
        return contents
