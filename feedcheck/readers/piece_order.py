"""The order in which a pipeline's threads take pieces from its files."""

import math
import os
import random
import threading
import weakref
from bisect import bisect_right
from itertools import accumulate

from feedcheck.base.threads import map_in_threads
from feedcheck.base.units import GOLDEN
from feedcheck.datasets import store
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.layout import Layout, WholeFileLayout
from feedcheck.datasets.model import Damage
from feedcheck.readers.protocol import Partition
from feedcheck.storage.cache import settle
from feedcheck.storage.ranges import evict_range

#: A real loader keeps all its files open. A pipeline shuffles among some at a time, and then takes the next.
_LEAST_OPEN_FILES, _MOST_OPEN_FILES = 16, 128


class OpenShard:
    """A file and its layout. It is closed when no thread holds it any more."""

    def __init__(self, partition: Partition, at: int) -> None:
        dataset = partition.dataset
        assert dataset.shard_sizes
        self.path, size = dataset.files[at], dataset.shard_sizes[at]
        if own := format_named(dataset.format).layout:
            self.layout = own(self.path, size, dataset.image_feature if partition.decoding else None)
        else:
            evenly = WholeFileLayout if dataset.chunk_bytes else Layout
            self.layout = evenly(size, max(1, int(size / dataset.mean_piece_bytes)))
        number, count = dataset.part
        self.pieces = range(self.layout.pieces * number // count, self.layout.pieces * (number + 1) // count)
        self.fd = opened(self.path)
        weakref.finalize(self, os.close, self.fd)
        if partition.cache.evicting:
            settle(self.fd)
            evict_range(self.fd, size * number // count, size * (number + 1) // count)
            if not dataset.in_pieces:
                partition.cache.prepare(self.fd)


def opened(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        raise store.damage_of(error, path) from None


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
