"""Divides a dataset among pipelines, among a loader's processes, and among the mounts of one volume."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedcheck.datasets.file_list import rebased, take
from feedcheck.datasets.model import Dataset


def with_files(dataset: Dataset, indexes: Sequence[int] | Any) -> Dataset:
    sizes = None if dataset.shard_sizes is None else [dataset.shard_sizes[index] for index in indexes]
    total = sum(sizes) // dataset.part[1] if sizes else round(len(indexes) * dataset.bytes / len(dataset.files))
    samples = max(1, round(total / dataset.own_sample_bytes))
    return replace(
        dataset, files=take(dataset.files, indexes), shard_sizes=sizes, bytes=total, samples=samples, exact=False
    )


def portion(dataset: Dataset, number: int, count: int) -> Dataset:
    """Portion `number` of `count`. The files are dealt out in turn, or if they are too few, each is cut into parts."""
    if count <= len(dataset.files):
        return with_files(dataset, range(number, len(dataset.files), count))
    return part_of_each(dataset, number, count)


def part_of_each(dataset: Dataset, number: int, count: int) -> Dataset:
    part = dataset.part[0] * count + number, dataset.part[1] * count
    samples = max(1, round(dataset.samples / count))
    return replace(dataset, part=part, bytes=round(samples * dataset.own_sample_bytes), samples=samples, exact=False)


def divide(dataset: Dataset, count: int, seed: int, wanted: Sequence[int] | None = None) -> list[Dataset]:
    """Partitions of about equal bytes, each in a random order. Every worker gets the same answer.

    It gives only the `wanted` ones, if those are named by their numbers.
    """
    numbers = range(count) if wanted is None else wanted
    if dataset.further:
        divided = zip(*(divide(each, count, seed, numbers) for each in dataset.parts), strict=True)
        return [replace(main, further=tuple(further)) for main, *further in divided]
    if count > len(dataset.files):
        return [part_of_each(dataset, number, count) for number in numbers]
    generator = np.random.default_rng(seed)
    if dataset.shard_sizes is None:
        return [with_files(dataset, own) for own in _strides(len(dataset.files), count, numbers, generator)]
    groups = _by_size(dataset.shard_sizes, count, generator)
    return [with_files(dataset, groups[number]) for number in numbers]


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
    # Largest first. Sizes within a factor of two count as equal, so that the result varies with the seed.
    for index in sorted(order, key=lambda index: -sizes[index].bit_length()):
        load, owner[index] = loads[0]
        heapq.heapreplace(loads, (load + sizes[index], owner[index]))
    groups: list[list[int]] = [[] for _ in range(count)]
    for index in order:
        groups[owner[index]].append(index)
    return groups


def on_mirror(dataset: Dataset, mirrors: Sequence[str], pipeline: int) -> Dataset:
    """The same files, through this pipeline's mount."""
    if not mirrors or not (own := pipeline % len(mirrors)):
        return dataset
    further = tuple(on_mirror(each, mirrors, pipeline) for each in dataset.further)
    return replace(dataset, files=rebased(dataset.files, mirrors[0], mirrors[own]), further=further)
