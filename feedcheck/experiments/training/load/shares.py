"""Deals files out to pipelines, so that no two read the same bytes."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedcheck.datasets.file_list import rebased
from feedcheck.datasets.model import Dataset
from feedcheck.datasets.portions import part_of_each, with_files


def gpus_per_pipeline(gpus: int, files: int) -> list[int]:
    """One pipeline a GPU, unless files are too few. GPUs then share a pipeline, never a file."""
    pipelines = min(gpus, files)
    return [len(range(number, gpus, pipelines)) for number in range(pipelines)]


def deal(dataset: Dataset, count: int, seed: int) -> list[Dataset]:
    """Shares of about equal bytes, each in a random order. Every worker gets the same answer."""
    if count > len(dataset.files):
        return [part_of_each(dataset, number, count) for number in range(count)]
    order: Any = np.arange(len(dataset.files), dtype=np.uint32)
    np.random.default_rng(seed).shuffle(order)
    sizes = dataset.shard_sizes
    if sizes is None:
        hands = [order[number::count] for number in range(count)]
    else:
        order = order.tolist()
        loads, owner = [(0, number) for number in range(count)], {}
        # Largest first. Sizes within a factor of two count as equal, so that the deal varies with the seed.
        for index in sorted(order, key=lambda index: -sizes[index].bit_length()):
            load, owner[index] = loads[0]
            heapq.heapreplace(loads, (load + sizes[index], owner[index]))
        hands = [[] for _ in range(count)]
        for index in order:
            hands[owner[index]].append(index)
    return [with_files(dataset, hand) for hand in hands]


def on_mirror(dataset: Dataset, mirrors: Sequence[str], pipeline: int) -> Dataset:
    """The same files, through this pipeline's mount."""
    if not mirrors or not (own := pipeline % len(mirrors)):
        return dataset
    return replace(dataset, files=rebased(dataset.files, mirrors[0], mirrors[own]))
