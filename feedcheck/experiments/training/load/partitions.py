"""Deals files out to pipelines, so that no two read the same bytes."""

import heapq
import math
from collections.abc import Iterator, Sequence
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


def deal(dataset: Dataset, count: int, seed: int, wanted: Sequence[int] | None = None) -> list[Dataset]:
    """Partitions of about equal bytes, each in a random order. Every worker gets the same answer.

    It gives only the `wanted` ones, if those are named by their numbers.
    """
    numbers = range(count) if wanted is None else wanted
    if count > len(dataset.files):
        return [part_of_each(dataset, number, count) for number in numbers]
    generator = np.random.default_rng(seed)
    if dataset.shard_sizes is None:
        return [with_files(dataset, hand) for hand in _strides(len(dataset.files), count, numbers, generator)]
    hands = _by_size(dataset.shard_sizes, count, generator)
    return [with_files(dataset, hands[number]) for number in numbers]


def _strides(files: int, count: int, numbers: Sequence[int], generator: np.random.Generator) -> Iterator[Any]:
    """The list is shuffled already, so going round it in random strides gives a new order without a copy of it all."""
    start, stride = (int(each) for each in generator.integers(files, size=2))
    while math.gcd(stride, files) != 1:
        stride += 1
    for number in numbers:
        turns = np.arange(number, files, count, dtype=np.uint64)
        turns *= np.uint64(stride)
        turns += np.uint64(start)
        turns %= np.uint64(files)
        yield turns.view(np.int64)


def _by_size(sizes: Sequence[int], count: int, generator: np.random.Generator) -> list[list[int]]:
    order: list[int] = generator.permutation(len(sizes)).tolist()
    loads, owner = [(0, number) for number in range(count)], {}
    # Largest first. Sizes within a factor of two count as equal, so that the deal varies with the seed.
    for index in sorted(order, key=lambda index: -sizes[index].bit_length()):
        load, owner[index] = loads[0]
        heapq.heapreplace(loads, (load + sizes[index], owner[index]))
    hands: list[list[int]] = [[] for _ in range(count)]
    for index in order:
        hands[owner[index]].append(index)
    return hands


def on_mirror(dataset: Dataset, mirrors: Sequence[str], pipeline: int) -> Dataset:
    """The same files, through this pipeline's mount."""
    if not mirrors or not (own := pipeline % len(mirrors)):
        return dataset
    return replace(dataset, files=rebased(dataset.files, mirrors[0], mirrors[own]))
