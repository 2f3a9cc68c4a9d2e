"""A PyTorch DataLoader: `threads` processes, each of which reads its own files and makes whole batches."""

import gc
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from feedcheck.base.errors import FeedcheckError, from_os_error
from feedcheck.base.processes import die_with_parent
from feedcheck.datasets.model import Damage
from feedcheck.datasets.portions import portion
from feedcheck.devices import Batch
from feedcheck.readers.native_sources import source_of
from feedcheck.readers.protocol import Partition, Stream
from feedcheck.readers.source import take_buffer


class _Batches(IterableDataset):  # type: ignore[misc]
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def __iter__(self) -> Iterator[Any]:
        # DataLoader would wrap an error in its traceback.
        try:
            yield from self._batches()
        except Damage as damage:
            yield damage  # This process has no good file left, but others may.
        except FeedcheckError as error:
            yield error
        except OSError as error:
            yield from_os_error(error)

    def _batches(self) -> Iterator[Any]:
        partition, worker, cache = self._partition, get_worker_info(), self._partition.cache
        dataset = portion(partition.dataset, worker.id, worker.num_workers)
        # A forked process cannot use the GPU, so what is to be uploaded goes to the parent, with the next batch.
        undecoded = bytearray()
        own = replace(partition, dataset=dataset, threads=1, upload=undecoded.extend if partition.upload else None)
        source, buffer = source_of(own), take_buffer()
        damaged: list[Damage] = []
        partition.damage.report = damaged.append
        sizes: list[int] = []
        pictures: list[Any] = []
        ended, count = False, partition.batch_size
        cache.probes = cache.cold_probes = 0
        partition.latencies.clear()
        while sizes or not ended:
            while len(sizes) < count and not ended:
                ended = (read := source.read(0, buffer)) is None
                if read:
                    sizes += read[0]
                    pictures += read[1]
            while damaged:
                yield damaged.pop()
            if sizes:
                data = torch.from_numpy(np.stack(pictures[:count])) if pictures else None
                if undecoded:
                    data = torch.frombuffer(undecoded, dtype=torch.uint8).clone()
                    undecoded.clear()
                counts = cache.probes, cache.cold_probes, dict(partition.latencies)
                yield len(sizes[:count]), sum(sizes[:count]), data, *counts
                partition.latencies.clear()
                cache.probes = cache.cold_probes = 0
                del sizes[:count], pictures[:count]


class TorchStream:
    def __init__(self, partition: Partition) -> None:
        self._cache, self._latencies = partition.cache, partition.latencies
        self._partition, self._gave_samples = partition, False
        self._damage: Damage | None = None
        processes = min(partition.threads, partition.dataset.most_threads)
        in_flight = partition.dataset.mean_sample_bytes if partition.dataset.in_pieces else partition.chunk_bytes
        depth = -(-(partition.prefetch_batches or 1) // processes)
        self.buffered_batches = processes * depth + partition.batches_in(processes * in_flight)
        loader = DataLoader(
            _Batches(partition),
            batch_size=None,
            num_workers=processes,
            prefetch_factor=depth,
            pin_memory=partition.gpu is not None and partition.decoding is not None,
            multiprocessing_context="fork",
            worker_init_fn=lambda number: die_with_parent(),
        )
        # A forked child must not collect its parent's garbage, whose finalizers may wait for threads that it lacks.
        gc.freeze()
        try:
            self._batches: Any = iter(loader)
        finally:
            gc.unfreeze()

    def next_batch(self) -> Batch | None:
        while isinstance(item := next(self._batches, None), Damage):
            self._partition.damage.add(item)
            self._damage = item
        if item is None:
            if self._damage and not (self._partition.once and self._gave_samples):
                raise self._damage
            return None
        self._gave_samples = True
        if isinstance(item, FeedcheckError):
            raise item
        samples, bytes, data, probes, cold_probes, latencies = item
        self._latencies.update(latencies)
        self._cache.probes += probes
        self._cache.cold_probes += cold_probes
        if self._partition.upload and data is not None:
            self._partition.upload(data.numpy().data)
        return Batch(samples, bytes, data if self._partition.decoding else None)

    def close(self) -> None:
        self._batches = None


def open_stream(partition: Partition) -> Stream:
    return TorchStream(partition)
