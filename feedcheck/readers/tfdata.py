"""A tf.data pipeline. It has no O_DIRECT, so each file is evicted before it is opened."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from feedcheck.base.errors import Fault, FeedcheckError, from_os_error
from feedcheck.datasets.companions import existing_paths
from feedcheck.datasets.formats.tfrecord import FRAME_BYTES
from feedcheck.devices import Batch
from feedcheck.readers.ahead import Preparer
from feedcheck.readers.protocol import MEAN, STD, Decoding, Partition, Stream

_READ_BYTES = 1 << 20
_PATHS_A_CALL = 16
#: Records that each open shard holds ready, twice over.
_BLOCK_RECORDS = 4


class TfDataStream:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._error: OSError | None = None
        self._preparer = Preparer(partition)
        sharded = partition.dataset.sharded
        self._shard_threads = min(partition.threads, len(partition.dataset.files))
        # Repeating last means that a pass has ended before any file is evicted and opened again.
        samples = (self._records() if sharded else self._files()).repeat(1 if partition.once else None)
        samples = samples.shuffle(partition.shuffle_samples)
        if partition.decoding:
            samples = samples.map(self._decode, num_parallel_calls=partition.threads, deterministic=False)
        batches = samples.batch(partition.batch_size)
        if not partition.decoding:
            batches = batches.map(lambda raw, *others: (_bytes_in(raw, *others), (raw, *others)))
        self._framing_bytes = FRAME_BYTES if sharded else 0
        options = tf.data.Options()
        # AUTOTUNE would size every rank's threads and buffers as if it had the host to itself.
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        options.threading.private_threadpool_size = partition.threads * (2 if partition.decoding else 1) + 1
        options.threading.max_intra_op_parallelism = 1
        batches = batches.prefetch(partition.prefetch_batches).with_options(options)
        to_gpu = partition.gpu is not None and partition.decoding is not None
        # The one GPU that this process sees.
        self._batches: Any = with_data_on("/GPU:0", batches) if to_gpu else iter(batches)
        mean = partition.dataset.mean_sample_bytes
        held = 3 * self._shard_threads * (_READ_BYTES + 2 * _BLOCK_RECORDS * mean) if sharded else 0
        self.buffered_batches = (
            (partition.prefetch_batches or 0) + to_gpu + partition.batches_in(held + 2 * partition.threads * mean)
        )

    def next_batch(self) -> Batch | None:
        try:
            sizes, data = next(self._batches)
        except StopIteration:
            return None
        except tf.errors.OpError as error:
            raise self._explain(error) from None
        sizes = np.asarray(sizes)
        for undecoded in data if self._partition.upload else ():
            for content in undecoded.numpy():
                self._partition.upload_if_asked(memoryview(content))
        dataset = self._partition.dataset
        stored = (
            len(sizes) * dataset.mean_sample_bytes if dataset.gzip else sizes.sum() + len(sizes) * self._framing_bytes
        )
        return Batch(len(sizes), round(stored), data if self._partition.decoding else None)

    def close(self) -> None:
        self._batches = None
        self._preparer.close()

    def _paths(self, per_call: int) -> Any:
        partition = self._partition

        def shards() -> Iterator[str]:
            for path in partition.dataset.files:
                partition.cache.prepare(path)
                yield path

        def chunks() -> Iterator[list[bytes]]:
            paths = shards() if per_call == 1 else self._preparer.prepared(partition.dataset.files)
            try:
                while chunk := list(islice(paths, per_call)):
                    yield [
                        os.fsencode(each)
                        for path in chunk
                        for each in existing_paths(path, partition.dataset.companions)
                    ]
            except OSError as error:
                self._error = error
                raise

        return tf.data.Dataset.from_generator(chunks, output_signature=tf.TensorSpec([None], tf.string)).unbatch()

    def _records(self) -> Any:
        compression = ""
        if self._partition.dataset.gzip:
            with open(self._partition.dataset.files[0], "rb", buffering=0) as file:
                compression = "GZIP" if file.read(2) == b"\x1f\x8b" else "ZLIB"
        return self._paths(1).interleave(
            lambda path: tf.data.TFRecordDataset(path, compression, _READ_BYTES),
            cycle_length=self._shard_threads,
            block_length=_BLOCK_RECORDS,
            num_parallel_calls=self._shard_threads,
            deterministic=False,
        )

    def _files(self) -> Any:
        paths = self._paths(_PATHS_A_CALL).prefetch(_PATHS_A_CALL)
        read = tf.io.read_file
        if count := len(self._partition.dataset.companions):
            paths = paths.batch(1 + count, drop_remainder=True)
            read = _read_each
        return paths.map(read, num_parallel_calls=self._partition.threads, deterministic=False)

    def _decode(self, raw: Any, *others: Any) -> Any:
        encoded, feature = raw, self._partition.dataset.image_feature
        if feature:
            encoded = tf.io.parse_single_example(raw, {feature: tf.io.FixedLenFeature([], tf.string)})[feature]
        assert self._partition.decoding
        return _bytes_in(raw, *others), _picture(encoded, self._partition.decoding)

    def _explain(self, error: Any) -> FeedcheckError:
        if self._error:
            return from_os_error(self._error)
        chatter = r"\[\[.*?\]\]|\{\{.*?\}\}|\[Op:.*|Error in user-defined function.*?iterator: \S+"
        said = " ".join(re.sub(chatter, " ", error.message, flags=re.DOTALL).split()).rstrip(".")
        if limit := self._partition.out_of_files(said):
            return limit
        if isinstance(error, tf.errors.DataLossError | tf.errors.InvalidArgumentError | tf.errors.NotFoundError):
            return self._partition.failure(f"tf.data met a damaged sample ({said})")
        return Fault(f"tf.data could not read: {said}. Check the storage and the kernel log (dmesg).")


def with_data_on(device: str, batches: Any) -> Iterator[tuple[Any, Any]]:
    """Prefetches each batch's data to the device, through pinned memory, and keeps its sizes on the host.

    Fetching the sizes back from a GPU would wait for the step that it is running.
    """
    kept_sizes: deque[Any] = deque()

    def without_sizes(sizes: Any, data: Any) -> Any:
        with tf.control_dependencies([tf.numpy_function(lambda own: kept_sizes.append(own.copy()), [sizes], [])]):
            return tf.identity(data)

    on_device = batches.map(without_sizes).apply(tf.data.experimental.prefetch_to_device(device, 1))
    return ((kept_sizes.popleft(), data) for data in on_device)


def _read_each(paths: Any) -> tuple[Any, ...]:
    return tuple(map(tf.io.read_file, tf.unstack(paths)))


def _bytes_in(*contents: Any) -> Any:
    return tf.add_n([tf.strings.length(each) for each in contents])


def _picture(encoded: Any, decoding: Decoding) -> Any:
    def whole() -> Any:
        image = tf.io.decode_image(encoded, channels=3, expand_animations=False)
        return tf.ensure_shape(image, [None, None, 3])

    def cropped_jpeg() -> Any:
        corner, extent = _random_box(tf.image.extract_jpeg_shape(encoded))
        return tf.image.decode_and_crop_jpeg(encoded, tf.concat([corner[:2], extent[:2]], 0), channels=3)

    def cropped_other() -> Any:
        image = whole()
        return tf.slice(image, *_random_box(tf.shape(image)))

    image = tf.cond(tf.io.is_jpeg(encoded), cropped_jpeg, cropped_other) if decoding.distort else whole()
    image = tf.image.resize(tf.ensure_shape(image, [None, None, 3]), [decoding.image_size] * 2)
    if decoding.distort:
        image = tf.image.random_flip_left_right(image) * tf.random.uniform([], 0.75, 1.25)
        image = tf.image.random_saturation(image, 0.75, 1.25)
    return (image - MEAN) / STD


def _random_box(shape: Any) -> Any:
    return tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        area_range=(0.08, 1),
        use_image_if_no_bounding_boxes=True,
    )[:2]


def open_stream(partition: Partition) -> Stream:
    return TfDataStream(partition)
