"""In a worker, before the stages: takes the dataset and the reader, and writes a dataset if none was named."""

import math
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.memory_files import new_memory_file
from feedcheck.base.progress import Progress
from feedcheck.datasets import loose, shards, store
from feedcheck.datasets.file_list import shared
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.generate import generate_dataset
from feedcheck.datasets.model import Dataset
from feedcheck.datasets.portions import part_of_each, with_files
from feedcheck.experiments.training.load.job import TrainingState
from feedcheck.io import remote
from feedcheck.readers import load_reader
from feedcheck.readers.declaration import Reader
from feedcheck.readers.loader import Loader
from feedcheck.readers.pieces import Pieces
from feedcheck.readers.protocol import Partition
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import CacheControl, CacheMode

_RAM_SAMPLE_BYTES, _CACHED_PIECES, _CACHED_VIDEOS = 48_000_000, 4000, 2
_COPIED_SHARDS = 8
_DEMO_BYTES = 400_000_000
#: An epoch must outlast the warm-up of eight GPUs.
_DEMO_BYTES_FOR_EPOCHS = 2_000_000_000


def take_dataset(worker: Worker, dataset: Dataset) -> None:
    further = tuple(replace(each, files=shared(each.files)) for each in dataset.further)
    worker.state(TrainingState).dataset = replace(dataset, files=shared(dataset.files), further=further)


def pass_on_dataset(worker: Worker, workers: int) -> None:
    """A host's first worker has taken the dataset, and gives it to the others."""
    state = worker.state(TrainingState)
    if worker.number:
        state.dataset = worker.peers[0].receive()
    else:
        for peer in worker.peers[: workers - 1]:
            peer.send(state.dataset)
    assert state.dataset
    remote.use_signed_urls(state.dataset.signed_urls)


def import_reader(worker: Worker, reader: Reader) -> None:
    try:
        load_reader(reader)
    except (ImportError, OSError) as error:
        raise InputError(f"--reader {reader.name}: its framework does not load ({error}). Install it again.") from None


def gauge_readahead(worker: Worker, loader: Loader) -> float:
    """Gives the bytes that are fetched for each byte of a piece."""
    dataset = worker.state(TrainingState).dataset
    assert dataset
    partition = _lone_partition(worker, dataset.parts[0], "evict", once=False)
    with closing(Pieces(replace(partition, loader=loader))) as pieces:
        return pieces.fetched_per_byte_read()


def _lone_partition(worker: Worker, dataset: Dataset, mode: CacheMode, once: bool) -> Partition:
    return Partition(dataset, 1, 1, None, None, CacheControl(mode, probing=False), worker.tell, dataset, once=once)


def _cached_part(worker: Worker, dataset: Dataset) -> Dataset:
    """The start of a file with an index is no valid file. So a part of it is left in the page cache instead."""
    first = with_files(dataset, range(min(len(dataset.files), _CACHED_VIDEOS if dataset.clip_s else 1)))
    if dataset.clip_s:
        for path in first.files:
            store.read_through(path, worker.tell)
        return with_files(first, list(range(len(first.files))) * 32)
    pieces = first.bytes / first.mean_piece_bytes
    part = part_of_each(
        first, 0, max(1, min(first.samples, math.ceil(max(first.bytes / _RAM_SAMPLE_BYTES, pieces / _CACHED_PIECES))))
    )
    # In order, readahead does most of the work.
    with closing(Pieces(_lone_partition(worker, replace(part, access="stream"), "keep", once=True))) as source:
        while source.read(0, memoryview(b"")):
            worker.tell(Progress("Copying samples to RAM"))
    return part if part.in_pieces else replace(part, access="random")


def copy_to_ram(worker: Worker) -> None:
    """The page cache would not do for files that are opened often: opening a cached file still asks the server."""
    dataset = worker.state(TrainingState).dataset
    assert dataset
    dataset = dataset.parts[0]
    if dataset.sharded and dataset.is_recorded:
        few = dataset.files[:_COPIED_SHARDS]
        contents = [store.read_at(path, 0, _RAM_SAMPLE_BYTES // len(few)) for path in few]
    elif dataset.sharded and not format_named(dataset.format).splitter:
        worker.state(TrainingState).in_ram = _cached_part(worker, dataset)
        return
    else:
        contents = (shards.ram_sample if dataset.sharded else loose.ram_sample)(dataset, _RAM_SAMPLE_BYTES, worker.tell)
    if not contents:
        raise InputError(f"{dataset.files[0]}: is damaged, or gone. Run feedcheck inspect --verify.")
    files = []
    for content in contents:
        # Nameless files vanish with the worker, however it ends.
        with open(new_memory_file(), "wb", closefd=False) as file:
            file.write(content)
            files.append(f"/proc/{os.getpid()}/fd/{file.fileno()}")
    # Listed many times over, so that a pass is not so short that starting one is what is measured.
    repeats = max(1, min(32, round(len(dataset.files) / len(files))))
    sizes = [len(content) for content in contents] * repeats
    samples = max(1, round(sum(sizes) / dataset.mean_sample_bytes))
    worker.state(TrainingState).in_ram = replace(
        dataset,
        files=files * repeats,
        shard_sizes=dataset.shard_sizes and sizes,
        bytes=sum(sizes),
        samples=samples,
        companions=(),
    )


def write_demo_data(worker: Worker, folder: str, for_epochs: bool) -> None:
    worker.touching(os.path.realpath(folder))
    generate_dataset(Path(folder), "tfrecord", _DEMO_BYTES_FOR_EPOCHS if for_epochs else _DEMO_BYTES, worker.tell)
