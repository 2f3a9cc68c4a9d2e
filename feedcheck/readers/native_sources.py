"""How the native reader's threads get samples out of each format."""

import math
import os
import random
import threading
import time
from dataclasses import replace
from typing import BinaryIO, cast

from feedcheck.base.errors import InputError
from feedcheck.base.latency import bucket_of
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Splitter
from feedcheck.datasets.formats import format_named, is_fetched_in_pieces
from feedcheck.datasets.formats.video import read_clip
from feedcheck.datasets.model import Damage, NoSamples, SampleContents
from feedcheck.datasets.pictures import picture_in
from feedcheck.datasets.shards import splitter_of
from feedcheck.readers.file_queue import FileQueue, OpenFile, file_queue_for
from feedcheck.readers.loose_files import LooseFiles
from feedcheck.readers.pieces import Pieces
from feedcheck.readers.pillow_decode import decode, resized
from feedcheck.readers.protocol import Partition
from feedcheck.readers.source import LargeBuffers, SampleCutter, Samples, Source


class _ShardStream:
    """One shard after another. Threads read its chunks at once, and split them into samples in turn."""

    def __init__(self, file_queue: FileQueue, partition: Partition) -> None:
        self._file_queue, self._partition = file_queue, partition
        self._lock = threading.Lock()
        self._turn = threading.Condition(self._lock)
        self._open_file: OpenFile | None = None
        self._splitter: Splitter | None = None
        #: What ended the shard early, and whether it gave any sample before that.
        self._damage: Damage | None = None
        self._gave_samples = self._ended = False
        self._size = self._claimed = self._split = 0

    def read(self, buffer: memoryview) -> tuple[str, list[int], list[SampleContents]] | None:
        try:
            return self._read(buffer)
        except BaseException:
            with self._turn:
                self._ended = True
                self._turn.notify_all()
            raise

    def _read(self, buffer: memoryview) -> tuple[str, list[int], list[SampleContents]] | None:
        with self._lock:
            while not self._ended and self._claimed >= self._size:
                if self._split >= self._size:
                    self._next_shard()
                else:
                    self._turn.wait()
            if self._open_file is None or self._ended:
                return None
            open_file, offset = self._open_file, self._claimed
            self._claimed += len(buffer)
        began_s = time.monotonic()
        chunk: memoryview | Damage
        try:
            chunk = self._file_queue.read(open_file, offset, buffer)
            self._partition.latencies[bucket_of(time.monotonic() - began_s)] += 1
        except Damage as damage:
            chunk = damage
        with self._lock:
            while self._split != offset and not self._ended:
                self._turn.wait()
            if self._ended:
                return None
            self._split += len(buffer)
            self._turn.notify_all()
            return open_file.path, *self._samples_in(chunk, self._split >= open_file.size)

    def _samples_in(self, chunk: memoryview | Damage, last: bool) -> tuple[list[int], list[SampleContents]]:
        if self._splitter is None or self._damage:
            return [], []
        collected: list[SampleContents] = []
        self._splitter.collected, sizes = collected if self._partition.decoding else None, []
        try:
            if isinstance(chunk, Damage):
                raise chunk
            sizes = self._splitter.feed(chunk)
            if last:
                sizes += self._splitter.end()
        except Damage as damage:
            # The chunks that other threads have already claimed must still take their turns.
            self._damage, self._size = damage, self._claimed
        self._gave_samples |= bool(sizes)
        return sizes, collected[: len(sizes)]

    def _next_shard(self) -> None:
        if (open_file := self._open_file) and not self._gave_samples:
            self._open_file = None
            self._file_queue.drop(open_file, self._damage or NoSamples(open_file.path))
        elif self._damage:
            self._partition.damage.add(self._damage)
        self.close()
        self._open_file, self._damage, self._gave_samples = self._file_queue.open_next(), None, False
        self._size = self._claimed = self._split = 0
        if (open_file := self._open_file) is None:
            self._ended = True
            self._turn.notify_all()
            return
        try:
            self._splitter = splitter_of(self._partition.dataset, open_file.path, open_file.size)
            self._size, self._claimed, self._split = open_file.size, open_file.start, open_file.start
        except Damage as damage:
            self._damage = damage

    def close(self) -> None:
        if self._open_file:
            self._file_queue.give_back(self._open_file)
            self._open_file = None


class Shards:
    """With fewer shards than threads, several threads serve each stream.

    A recorded job's workers never share a stream. So there the shards are cut into a stretch for each, if they can be.
    """

    def __init__(self, partition: Partition) -> None:
        self.threads, self.closing, self._partition = partition.threads, False, partition
        dataset, self._chunk_bytes, self._buffers = partition.dataset, partition.chunk_bytes, LargeBuffers()
        files, stretches = len(dataset.files), 1
        if dataset.is_recorded:
            stretches = math.ceil(min(partition.threads, dataset.most_workers) / files)
        self._file_queue = file_queue_for(partition, stretches)
        self._streams = [
            _ShardStream(self._file_queue, partition) for _ in range(min(partition.threads, files * stretches))
        ]
        by_size = dataset.sample_bytes or not format_named(dataset.format).splitter
        self._cutter = SampleCutter(dataset.mean_sample_bytes) if by_size else None
        #: The bytes read since the last good picture, lest wholly damaged shards be read for ever.
        self._bytes_since_good_picture = 0

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        buffer = self._buffers.at_least(self._chunk_bytes, buffer)
        # A stream ends when its shard is dropped and the others are taken. Its threads then help another.
        for step in range(len(self._streams)):
            if result := self._streams[(thread + step) % len(self._streams)].read(buffer[: self._chunk_bytes]):
                if self._partition.decoding:
                    return self._decoded(*result)
                return self._cutter.sizes(size := sum(result[1]), size) if self._cutter else result[1], []
        return None

    def _decoded(self, path: str, sizes: list[int], collected: list[SampleContents]) -> Samples:
        partition = self._partition
        good: Samples = ([], [])
        assert partition.decoding
        for size, sample in zip(sizes, collected, strict=True):
            try:
                encoded = picture_in(sample, partition.dataset.image_feature, path)
                good[1].append(decode(encoded, partition.decoding, path, sample.place))
                good[0].append(size)
                self._bytes_since_good_picture = 0
            except Damage as damage:
                partition.damage.add(damage)
                self._bytes_since_good_picture += size
                if self._bytes_since_good_picture > 2 * partition.dataset.bytes:
                    raise
        return good

    def close(self) -> None:
        for stream in self._streams:
            stream.close()
        self._file_queue.close()


class SeveralKinds:
    """For a recorded job whose samples take from several kinds of file. One thread reads all of a sample."""

    def __init__(self, partition: Partition) -> None:
        parts = zip(partition.dataset.parts, partition.loader.calls, strict=True)
        partitions = [
            # Only the main kind ends a pass.
            replace(
                partition, dataset=own, loader=replace(partition.loader, calls=(calls,)), once=partition.once and not at
            )
            for at, (own, calls) in enumerate(parts)
        ]
        self._sources = list(map(source_of, partitions))
        self._examples = [each.dataset.files[0] for each in partitions]
        self.threads, self._closing = min(source.threads for source in self._sources), False
        #: By thread and kind: the sizes of the samples that were read before their turn.
        self._ahead = [[list[int]() for _ in self._sources] for _ in range(self.threads)]

    @property
    def closing(self) -> bool:
        return self._closing

    @closing.setter
    def closing(self, closing: bool) -> None:
        self._closing = closing
        for source in self._sources:
            source.closing = closing

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        if (samples := self._sources[0].read(thread, buffer)) is None:
            return None
        sizes = samples[0]
        for kind in range(1, len(self._sources)):
            ahead = self._ahead[thread][kind]
            while len(ahead) < len(sizes):
                more = self._sources[kind].read(thread, buffer)
                if self._closing:
                    return None
                if more is None:
                    raise InputError(f"{self._examples[kind]}: too few such files for so many workers. Use more data.")
                ahead += more[0]
            sizes = [size + more_bytes for size, more_bytes in zip(sizes, ahead, strict=False)]
            del ahead[: len(sizes)]
        return sizes, []

    def close(self) -> None:
        for source in self._sources:
            source.close()


class Clips:
    """Each turn of a file gives one clip from a random place. In a single pass, it gives them all."""

    def __init__(self, partition: Partition) -> None:
        self.threads, self.closing = min(partition.threads, len(partition.dataset.files)), False
        self._partition, self._file_queue = partition, FileQueue(partition)

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        if (open_file := self._file_queue.open_next()) is None:
            return None
        samples: Samples = ([], [])
        try:
            clips = self._add_clip(samples, open_file, 0 if self._partition.once else random.random())
            for number in range(1, clips) if self._partition.once else ():
                if not self.closing:
                    self._add_clip(samples, open_file, (number + 0.5) / clips)
        except Damage as damage:
            self._file_queue.drop(open_file, damage)
            return [], []
        self._file_queue.give_back(open_file)
        return samples

    def close(self) -> None:
        pass

    def _add_clip(self, samples: Samples, open_file: OpenFile, position: float) -> int:
        """Gives the number of clips in the file."""
        partition, began_s, read_bytes = self._partition, time.monotonic(), 0

        def fetch(start: int, end: int) -> bytes:
            nonlocal read_bytes
            read_bytes += end - start
            try:
                content = os.pread(open_file.fd, end - start, start)
            except OSError as error:
                raise store.damage_of(error, open_file.path) from None
            partition.upload_if_asked(memoryview(content))
            return content

        assert partition.dataset.clip_s
        file = cast(BinaryIO, store.RangedFile(fetch, open_file.size))
        clips, frame = read_clip(file, open_file.path, partition.dataset.clip_s, position, bool(partition.decoding))
        partition.latencies[bucket_of(time.monotonic() - began_s)] += 1
        samples[0].append(read_bytes)
        if partition.decoding:
            samples[1].append(resized(frame, partition.decoding))
        return clips


def source_of(partition: Partition) -> Source:
    dataset = partition.dataset
    if dataset.further:
        return SeveralKinds(partition)
    if dataset.clip_s:
        return Clips(partition)
    if is_fetched_in_pieces(dataset, partition.decoding is not None):
        return Pieces(partition)
    return Shards(partition) if dataset.sharded else LooseFiles(partition)
