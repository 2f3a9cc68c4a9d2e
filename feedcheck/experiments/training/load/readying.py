"""In a worker: takes the dataset and the reader, before the stages."""

import os
from dataclasses import replace

from feedcheck.base.errors import InputError
from feedcheck.base.memory_files import new_memory_file
from feedcheck.datasets import loose, shards
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Dataset
from feedcheck.engine.worker import Worker
from feedcheck.experiments.training.load.state import TrainingState
from feedcheck.readers import load_reader
from feedcheck.readers.declaration import Reader

_RAM_SAMPLE_BYTES = 48_000_000


def take_dataset(worker: Worker, dataset: Dataset) -> None:
    worker.state(TrainingState).dataset = dataset


def import_reader(worker: Worker, reader: Reader) -> None:
    try:
        load_reader(reader)
    except (ImportError, OSError) as error:
        raise InputError(f"--reader {reader.name}: its framework does not load ({error}). Install it again.") from None


def copy_to_ram(worker: Worker) -> None:
    """The page cache would not do: opening a cached file still asks the server."""
    dataset = worker.state(TrainingState).dataset
    assert dataset
    if dataset.sharded:
        contents = shards.ram_sample(format_named(dataset.format), dataset, _RAM_SAMPLE_BYTES, worker.tell)
    else:
        contents = loose.ram_sample(dataset, _RAM_SAMPLE_BYTES, worker.tell)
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
        dataset, files=files * repeats, shard_sizes=dataset.shard_sizes and sizes, bytes=sum(sizes), samples=samples
    )
