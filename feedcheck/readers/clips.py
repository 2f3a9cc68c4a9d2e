"""Reads clips of videos as a loader does: it opens the file, reads its index, and seeks to the clip's keyframe."""

import os
import random
import time
from typing import BinaryIO, cast

from feedcheck.base.latency import bucket_of
from feedcheck.datasets import store
from feedcheck.datasets.formats.video import read_clip
from feedcheck.datasets.model import Damage
from feedcheck.readers.file_queue import FileQueue, OpenFile
from feedcheck.readers.pillow_decode import resized
from feedcheck.readers.protocol import Partition
from feedcheck.readers.source import Samples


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
