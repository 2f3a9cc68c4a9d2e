"""Reads a file whole, and checks every CRC and every picture in it."""

from collections.abc import Iterator

from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets import shards, store
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage, Dataset, SampleContents
from feedcheck.datasets.pictures import open_picture, picture_in

_CHUNK_BYTES = 1 << 20


def damage_in(dataset: Dataset, at: int, tell: Listener) -> Iterator[Damage]:
    """Of the file at this position."""
    path = dataset.files[at]
    try:
        if dataset.shard_sizes:
            yield from _shard(dataset, path, dataset.shard_sizes[at], tell)
        else:
            (format_named(dataset.format).verify_file or _read_through)(path, tell)
    except Damage as damage:
        yield damage


def _shard(dataset: Dataset, path: str, size: int, tell: Listener) -> Iterator[Damage]:
    splitter = shards.splitter_of(format_named(dataset.format), dataset.gzip, path, size)
    collected: list[SampleContents] = []
    splitter.collected = collected
    for _ in shards.walk(splitter, path, size):
        tell(Progress("Verifying"))
        for sample in collected:
            try:
                if sample.problem or dataset.image_feature:
                    open_picture(picture_in(sample, dataset.image_feature, path), path, sample.place, small=True)
            except Damage as damage:
                yield damage
        collected.clear()


def _read_through(path: str, tell: Listener) -> None:
    with store.opened(path) as file:
        while file.read(_CHUNK_BYTES):
            tell(Progress("Verifying"))
