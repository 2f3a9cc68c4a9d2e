"""A DALI pipeline."""

import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

from feedcheck.base.errors import Fault, FeedcheckError, HostFault, InputError
from feedcheck.datasets.companions import existing_paths
from feedcheck.datasets.names import IMAGE_SUFFIXES
from feedcheck.datasets.store import damage_of
from feedcheck.devices import Batch
from feedcheck.readers.ahead import Preparer
from feedcheck.readers.dali_index import Index, indexes_for
from feedcheck.readers.protocol import MEAN, STD, Decoding, Partition, Stream

# DALI fetches the record at the end of each chunk twice. At its default of 2 MiB that is 3 to 5 %
# more bytes, enough for a false "starved".
_CHUNK_BYTES = int(os.environ.setdefault("DALI_ODIRECT_CHUNK_SIZE", str(8 << 20)))
_MOST_READER_BATCHES = 64
_NO_DIRECT = (
    "without O_DIRECT, DALI reopens files before they can be evicted. "
    "Use a dataset that outlasts the run, or --epochs 1"
)


class DaliStream:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._preparer = Preparer(partition)
        self._handles: list[int] = []
        self._pass_samples, self._taken = len(partition.dataset.files), 0
        #: DALI does not hand out a record's size, so shards go by their indexes' mean.
        self._record_bytes: float | None = None
        depth = partition.prefetch_batches or 1
        sharded = partition.dataset.sharded
        chunk_batches = partition.batches_in(_CHUNK_BYTES)
        # DALI fetches a chunk only when it needs a record of it. Unless a whole chunk fits in its reader's queue,
        # the storage stands idle while the GPUs work through the last one.
        in_chunks = partition.cache.direct and partition.dataset.format == "tfrecord"
        self._reader_batches = min(chunk_batches, _MOST_READER_BATCHES) if in_chunks else 1
        self.buffered_batches = depth + 1 + (self._reader_batches + chunk_batches if sharded else 0)
        self._pipeline: Any = Pipeline(
            batch_size=partition.batch_size,
            num_threads=partition.threads,
            device_id=partition.gpu,
            prefetch_queue_depth=depth,
        )
        with tempfile.TemporaryDirectory(prefix="feedcheck-index-") as index_folder:
            with self._pipeline:
                encoded, *others = [self._records(Path(index_folder))] if sharded else self._files()
                pictures = (
                    [_picture(encoded, partition.decoding, partition.gpu is not None)] if partition.decoding else []
                )
                self._pipeline.set_outputs(encoded, *others, *pictures)
            try:
                self._pipeline.build()
            except RuntimeError as error:
                raise _explain(error, partition) from None

    def next_batch(self) -> Batch | None:
        partition, samples = self._partition, self._partition.batch_size
        if partition.once:
            samples = min(samples, self._pass_samples - self._taken)
            if not samples:
                return None
        elif self._record_bytes and not partition.cache.direct:
            ahead = self.buffered_batches * partition.batch_size + partition.shuffle_samples
            if self._taken + ahead > self._pass_samples:
                partition.cache.give_up(_NO_DIRECT)
        try:
            outputs = self._pipeline.run()
        except OSError as error:
            raise damage_of(error, str(error.filename)) from None
        except RuntimeError as error:
            raise _explain(error, partition) from None
        self._taken += samples
        pictures = outputs[-1] if partition.decoding else None
        for undecoded in outputs if partition.upload else ():
            for number in range(samples):
                partition.upload_if_asked(undecoded.at(number).reshape(-1).data)
        if self._record_bytes:
            return Batch(samples, round(samples * self._record_bytes), pictures)
        files = outputs[: 1 + len(partition.dataset.companions)]
        return Batch(samples, sum(math.prod(shape) for each in files for shape in each.shape()[:samples]), pictures)

    def close(self) -> None:
        self._pipeline = None
        self._preparer.close()
        while self._handles:
            os.close(self._handles.pop())

    def _utf8_name(self, path: str) -> str:
        """DALI takes only UTF-8 paths, so any other is reached through /proc."""
        if path.isprintable():
            return path
        self._handles.append(os.open(path, os.O_PATH))
        return f"/proc/self/fd/{self._handles[-1]}"

    def _records(self, index_folder: Path) -> Any:
        partition = self._partition
        indexes = indexes_for(partition)
        self._pass_samples = sum(index.records for index in indexes)
        self._record_bytes = sum(index.bytes for index in indexes) / self._pass_samples
        if not partition.cache.direct:
            list(self._preparer.prepared(index.path for index in indexes))
        if partition.dataset.format == "recordio":
            return self._recordio(indexes, index_folder / "all.idx")
        if len(indexes) == 1:
            # DALI keeps its last chunk until the file changes, so a lone small shard would be read once.
            indexes *= 2
        index_paths = [index_folder / f"{number}.idx" for number in range(len(indexes))]
        for path, index in zip(index_paths, indexes, strict=True):
            path.write_text(index.text)
        if partition.dataset.format == "webdataset":
            return self._members(indexes, index_paths)
        feature = partition.dataset.image_feature or "image/encoded"
        return fn.readers.tfrecord(
            path=[self._utf8_name(index.path) for index in indexes],
            index_path=list(map(str, index_paths)),
            features={feature: tfrecord.FixedLenFeature((), tfrecord.string, "")},
            random_shuffle=True,
            initial_fill=partition.shuffle_samples,
            # DALI maps files by default, and mapped pages survive eviction.
            dont_use_mmap=True,
            use_o_direct=partition.cache.direct,
            prefetch_queue_depth=self._reader_batches,
        )[feature]

    def _recordio(self, indexes: list[Index], index_path: Path) -> Any:
        """DALI takes one index for all the files, as if they were laid end to end."""
        starts = accumulate((index.bytes for index in indexes), initial=0)
        offsets = (
            start + int(each) for start, index in zip(starts, indexes, strict=False) for each in index.text.split()
        )
        index_path.write_text("".join(f"{number}\t{offset}\n" for number, offset in enumerate(offsets)))
        return fn.readers.mxnet(
            path=[self._utf8_name(index.path) for index in indexes],
            index_path=[str(index_path)],
            random_shuffle=True,
            initial_fill=self._partition.shuffle_samples,
            dont_use_mmap=True,
        )[0]

    def _members(self, indexes: list[Index], index_paths: list[Path]) -> Any:
        """DALI reads only the members that are asked for, so all are."""
        partition = self._partition
        known = sorted({extension for index in indexes for extension in index.extensions})
        pictures = [each for each in known if f".{each.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES]
        main = [each for each in pictures if "." not in each or each.lower() == partition.dataset.image_feature]
        outputs = fn.readers.webdataset(
            paths=[self._utf8_name(index.path) for index in indexes],
            index_paths=list(map(str, index_paths)),
            ext=[*filter(None, [";".join(main)]), *(each for each in known if each not in main)],
            random_shuffle=True,
            initial_fill=partition.shuffle_samples,
            dont_use_mmap=True,
        )
        return outputs[0] if isinstance(outputs, list | tuple) else outputs

    def _files(self) -> list[Any]:
        """`readers.file` opens one file at a time. `io.file.read` uses every thread, as a network needs."""
        partition = self._partition
        paths: Iterator[str] = _endless(partition.dataset.files)
        if not partition.cache.direct:
            if partition.once:
                paths = _then_again(self._preparer.prepared(partition.dataset.files), partition)
            else:
                paths = self._preparer.prepared(paths)
                if self._pass_samples <= self._preparer.lead_files + self.buffered_batches * partition.batch_size:
                    partition.cache.give_up(_NO_DIRECT)

        def names() -> list[list[Any]]:
            """For each of a sample's files, the whole batch's paths."""
            samples = (
                existing_paths(path, partition.dataset.companions) for path in islice(paths, partition.batch_size)
            )
            return [[np.frombuffer(os.fsencode(path), np.uint8) for path in own] for own in zip(*samples, strict=True)]

        sources = fn.external_source(names, 1 + len(partition.dataset.companions), dtype=types.UINT8)
        return [fn.io.file.read(each, dont_use_mmap=True, use_o_direct=partition.cache.direct) for each in sources]


def _endless(files: Sequence[str]) -> Iterator[str]:
    """`itertools.cycle` would keep a copy of every path."""
    return chain.from_iterable(repeat(files))


def _then_again(first_pass: Iterator[str], partition: Partition) -> Iterator[str]:
    """Pads the last batches of a single pass with files that are left in the cache."""
    yield from first_pass
    yield from _endless(partition.dataset.files)


def _picture(encoded: Any, decoding: Decoding, for_gpu: bool) -> Any:
    decoder = fn.decoders.image_random_crop if decoding.distort else fn.decoders.image
    image = fn.resize(
        decoder(encoded, device="mixed" if decoding.on_gpu else "cpu", output_type=types.RGB),
        size=[decoding.image_size] * 2,
    )
    if for_gpu:
        image = image.gpu()  # From pinned memory, on DALI's own stream.
    mirror = 0
    if decoding.distort:
        brightness, saturation = (fn.random.uniform(range=[0.75, 1.25]) for _ in range(2))
        image = fn.color_twist(image, brightness=brightness, saturation=saturation)
        mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(image, mean=MEAN, std=STD, mirror=mirror, dtype=types.FLOAT)


def _explain(error: RuntimeError, partition: Partition) -> FeedcheckError:
    said = str(error).partition("encountered:")[2] or str(error)
    said = " ".join(re.split(r"C\+\+ context|Current pipeline object|Stacktrace", said)[0].split()).rstrip(".")
    if limit := partition.out_of_files(said):
        return limit
    if re.search(r"out of memory|can't allocate|bad_?alloc|MemoryAllocation", said, re.IGNORECASE):
        return InputError(f"DALI ran out of memory ({said}). Try --batch-size {max(1, partition.batch_size // 2)}.")
    if re.search(r"CUDA|nvjpeg", said):
        return HostFault(f"DALI failed on the GPU: {said}. Check the driver, or try --decode cpu.")
    if re.search(r"decode|pars|No such file|not open|Permission", str(error), re.IGNORECASE):
        return partition.failure(f"DALI met a damaged sample ({said})")
    return Fault(f"DALI could not read: {said}. Check the storage and the kernel log (dmesg).")


def open_stream(partition: Partition) -> Stream:
    return DaliStream(partition)
