"""How the native reader's threads get samples out of loose files."""

import time

from feedcheck.base.latency import bucket_of, buckets_of
from feedcheck.datasets import store
from feedcheck.datasets.file_list import packed_paths
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage
from feedcheck.datasets.pictures import JPEG_END, check_whole, open_picture
from feedcheck.io import loops
from feedcheck.io.loops import FileEnd
from feedcheck.readers.file_queue import file_queue_for
from feedcheck.readers.pillow_decode import resized
from feedcheck.readers.protocol import CHUNK_BYTES, Partition
from feedcheck.readers.source import LargeBuffers, SampleCutter, Samples

_JPEG_START = b"\xff\xd8"
#: Where files come quickly, a thread takes a run of them at once, which lasts about one time slice of the loop.
_LEAST_RUN, _LONGEST_RUN = 2, 512


def longest_run(partition: Partition) -> int:
    """The most files that a thread takes at once. With GPUs to feed, all threads together hold at most a batch."""
    dataset = partition.dataset
    is_plain = not (
        dataset.sharded or dataset.is_remote or dataset.companions or dataset.sample_bytes or partition.decoding
    )
    # The compiled loop can evict a file, but cannot probe the page cache.
    must_probe = partition.cache.probing and not partition.cache.direct
    # It reads each file over the one before, which leaves nothing to upload.
    if (
        not (is_plain and loops.are_built())
        or must_probe
        or not partition.calls.is_one_open_and_reads
        or (partition.calls.access == "direct" and partition.cache.evicting)
        or partition.upload
        or dataset.mean_sample_bytes > CHUNK_BYTES / 2
    ):
        return 1
    most = _LONGEST_RUN if partition.prefetch_batches is None else partition.batch_size // partition.threads
    # Some files must be left for every other thread.
    return max(1, min(_LONGEST_RUN, most, len(dataset.files) // (2 * partition.threads)))


class LooseFiles:
    """One sample a file, with any companions. The thread that reads a file reads those after it, as a loader does."""

    def __init__(self, partition: Partition) -> None:
        dataset, format = partition.dataset, format_named(partition.dataset.format)
        self.threads, self.closing = min(partition.threads, len(dataset.files)), False
        self._file_queue = file_queue_for(partition)
        self._files, self._companions, self._may_be_empty = dataset.files, dataset.companions, dataset.may_be_empty
        self._decoding, self._latencies, self._cache = partition.decoding, partition.latencies, partition.cache
        self._images, self._open = format.is_picture, format.decode_file or open_picture
        #: The places of the JPEGs that were checked for their end, and found whole.
        self._whole: set[int] = set()
        self._cutter = SampleCutter(dataset.sample_bytes) if dataset.sample_bytes else None
        #: The compiled loop stops at a file that begins like a JPEG and does not end like one.
        self._marks = _JPEG_START + JPEG_END if self._images else None
        self._read_bytes, self._buffer_bytes = partition.calls.read_bytes, partition.buffer_bytes
        self._buffers, self._longest_run = LargeBuffers(), longest_run(partition)
        #: How many files lately took one time slice.
        self._run = 1

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        began_s, run, buffer = time.monotonic(), self._run, self._buffers.at_least(self._buffer_bytes, buffer)
        samples = self._read_run(run, buffer) if run >= _LEAST_RUN else self._read_one(buffer, began_s)
        if samples and self._longest_run >= _LEAST_RUN:
            fitting = int(len(samples[0]) * loops.TIME_SLICE_S / (time.monotonic() - began_s))
            self._run = max(1, min(fitting, 2 * run, self._longest_run))
        return samples

    def _read_one(self, buffer: memoryview, began_s: float) -> Samples | None:
        if (open_file := self._file_queue.open_next()) is None:
            return None
        size, pieces, is_jpeg = 0, [], False
        try:
            for chunk in self._file_queue.chunks(open_file, buffer):
                is_jpeg = is_jpeg if size else chunk[:2] == _JPEG_START
                size += len(chunk)
                if self._decoding:
                    pieces.append(bytes(chunk))
                if self.closing:
                    self._file_queue.give_back(open_file)
                    return None
            if not size and not self._may_be_empty:
                raise Damage(open_file.path, "is empty")
            self._latencies[bucket_of(time.monotonic() - began_s)] += 1
            if self._images and is_jpeg and chunk[-2:] != JPEG_END:
                self._check_end(open_file.at, chunk, size)
            pictures = [resized(self._open(b"".join(pieces), open_file.path), self._decoding)] if self._decoding else []
            for companion in self._companions:
                size += self._file_queue.read_companion(companion.of(open_file.path), buffer)
        except Damage as damage:
            self._file_queue.drop(open_file, damage)
            return [], []
        self._file_queue.give_back(open_file)
        return self._cutter.sizes(size, size) if self._cutter else [size], pictures

    def _read_run(self, count: int, buffer: memoryview) -> Samples | None:
        """Reads up to so many files in the compiled loop, which stops at any file that may be damaged."""
        if not (places := self._file_queue.reserve(count)):
            return None
        paths, sizes, damaged, done = packed_paths(self._files, places), [], [], 0
        while done < len(places) and not self.closing:
            read = loops.read_files(
                paths.after(done),
                self._file_queue.flags,
                buffer,
                evict=self._cache.evicting,
                marks=self._marks,
                calls=self._read_bytes,
            )
            self._latencies.update(buckets_of(read.seconds).tolist())
            sizes += read.sizes
            done += len(read.sizes)
            if read.problem:
                try:
                    self._look_into(read.problem, places[done], read.problem_bytes, buffer)
                    sizes.append(read.problem_bytes)
                except Damage as damage:
                    damaged.append((places[done], damage))
                done += 1
        self._file_queue.release(places, damaged)
        return sizes, []

    def _look_into(self, problem: FileEnd | OSError, at: int, size: int, buffer: memoryview) -> None:
        """Raises, unless the file that stopped the compiled loop turns out to be whole."""
        path = self._files[at]
        if isinstance(problem, OSError):
            raise store.damage_of(problem, path)
        if problem is FileEnd.EARLY:
            if self._may_be_empty and not size:
                return
            raise Damage(path, "shrank while it was read" if size else "is empty")
        self._check_end(at, buffer[: (size - 1) % len(buffer) + 1], size)

    def _check_end(self, at: int, last: memoryview, size: int) -> None:
        """For a JPEG whose last bytes are not its end. If it took several reads, only the `last` is at hand."""
        if at not in self._whole and JPEG_END not in bytes(last[-4096:]):
            path = self._files[at]
            check_whole(last if size == len(last) else store.contents(path), path)
        self._whole.add(at)

    def close(self) -> None:
        self._file_queue.close()
