"""Reads a file whole, and checks every CRC and every picture in it."""

from collections.abc import Iterator

from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets import shards, store
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage, Dataset, NoSamples
from feedcheck.datasets.names import IMAGE_SUFFIXES, suffix_of
from feedcheck.datasets.pictures import open_picture, picture_in


def damage_in(dataset: Dataset, at: int, tell: Listener) -> Iterator[Damage]:
    """Verifies the file at position `at` of the dataset, and its companions."""
    path, format = dataset.files[at], format_named(dataset.format)
    try:
        if dataset.shard_sizes and not format.verify_file:
            yield from _shard(dataset, path, dataset.shard_sizes[at], tell)
        else:
            (format.verify_file or store.read_through)(path, tell)
        for other in filter(store.exists, (companion.of(path) for companion in dataset.companions)):
            if suffix_of(other) in IMAGE_SUFFIXES:
                open_picture(store.contents(other), other, small=True)
            else:
                store.read_through(other, tell)
    except NoSamples:
        pass
    except Damage as damage:
        yield damage


def _shard(dataset: Dataset, path: str, size: int, tell: Listener) -> Iterator[Damage]:
    if count := format_named(dataset.format).count:
        count(path, size, **dataset.reading)  # It checks the index, and a large dataset's were not all counted.
    for sample in shards.contents_of(dataset, path, size, tell):
        tell(Progress("Verifying"))
        try:
            if sample.problem or dataset.image_feature:
                open_picture(picture_in(sample, dataset.image_feature, path), path, sample.place, small=True)
        except Damage as damage:
            yield damage
