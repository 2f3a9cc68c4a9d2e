"""Parts of a dataset, for pipelines and for a loader's processes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedcheck.datasets.file_list import take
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
