"""DALI and tf.data inside a stage, against the same pipeline in a bare loop. Both decode, flat out."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.support import alternating, generated, ratio_row, stages_on, storage_rate
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.readers import load_reader, reader_named
from feedcheck.readers.protocol import Decoding, Partition
from feedcheck.storage.cache import CacheControl

BATCH, THREADS, SECONDS, ROUNDS = 32, 4, 3, 6


def inside(stages: Any) -> float:
    return storage_rate(stages, 1).samples_per_s


def bare(reader: str, data: str) -> float:
    dataset = find_dataset([data], ignore).dataset
    partition = Partition(
        dataset, BATCH, THREADS, 13, Decoding(224, True), CacheControl("keep", False), ignore, dataset
    )
    stream = load_reader(reader_named(reader)).open_stream(partition)
    for _ in range(30):
        stream.next_batch()
    began_s, samples = time.monotonic(), 0
    while (took_s := time.monotonic() - began_s) < SECONDS:
        samples += stream.next_batch().samples
    stream.close()
    return samples / took_s


def run(work: Path) -> Iterator[bool]:
    load = {"gpus": 1, "gpu_rate": 2000, "batch_size": BATCH, "threads": THREADS, "decode": "cpu", "duration": SECONDS}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        generated(Path(ram), "500MB")
        for reader in ("dali", "tfdata"):
            with stages_on(Path(ram), work, reader=reader, **load) as stages:
                figures = alternating(ROUNDS, partial(inside, stages), partial(bare, reader, ram))
            yield ratio_row(f"`{reader}`: samples/s against a bare loop", *figures, least=0.97)
