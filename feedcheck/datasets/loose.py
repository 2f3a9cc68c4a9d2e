"""Datasets with one sample a file."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import store
from feedcheck.datasets.file_list import take
from feedcheck.datasets.model import Damage, Dataset
from feedcheck.datasets.pictures import JPEG_END, check_whole

#: Past the first number of files, the bytes are estimated from the second: to about 1 % for ImageNet.
STAT_UP_TO, _SAMPLED_FILES = 40_000, 4000
_MOST_IN_RAM, _CHECKED_IMAGES = 400, 256


def distinct_sizes(files: Sequence[str], damaged: list[Damage], tell: Listener) -> dict[int, int]:
    """Sizes by position, less damaged files and further links to one file, which would share cached pages."""

    def examined(path: str) -> tuple[int, object]:
        try:
            size, identity = store.size_and_identity(path)
            if not size:
                raise Damage(path, "is empty")
        except Damage as damage:
            damaged.append(damage)
            return 0, None
        return size, identity

    sizes, seen = {}, set()
    for at, (size, identity) in enumerate(map_small_calls(examined, files, "Reading file sizes", tell)):
        if size and identity not in seen:
            seen.add(identity)
            sizes[at] = size
    return sizes


def describe(format: str, files: Sequence[str], damaged: list[Damage], tell: Listener) -> Dataset | None:
    count = len(files) if len(files) <= STAT_UP_TO else min(STAT_UP_TO, _SAMPLED_FILES)
    if not (sizes := distinct_sizes(files[:count], damaged, tell)):
        return None
    exact = count == len(files)
    if len(sizes) < count:
        files = take(files, np.concatenate([list(sizes), np.arange(count, len(files))]))
    return Dataset(format, files, round(sum(sizes.values()) * len(files) / len(sizes)), len(files), exact)


def without_cut_images(dataset: Dataset, damaged: list[Damage], tell: Listener, tolerant: bool) -> Dataset:
    """A JPEG that is cut short passes for a small one, which would lower the demand. So some are checked."""

    def damage_in(path: str) -> Damage | None:
        try:
            with store.opened(path, sparse=True) as file:
                file.seek(max(0, file.seek(0, 2) - 2))
                if file.read(2) != JPEG_END:
                    check_whole(store.contents(path), path)
        except Damage as damage:
            return damage
        return None

    found = map_small_calls(damage_in, dataset.files[:_CHECKED_IMAGES], "Checking images", tell)
    if not (cut := list(filter(None, found))) or len(cut) == len(dataset.files):
        return dataset
    if not tolerant and len(cut) > max(10, len(found) // 20):
        raise InputError(
            f"{cut[0]} So are {len(cut) - 1} more of {len(found)} checked: run feedcheck inspect --verify."
        )
    damaged += cut
    kept = np.concatenate([np.flatnonzero([each is None for each in found]), np.arange(len(found), len(dataset.files))])
    return describe(dataset.format, take(dataset.files, kept), [], tell) or dataset


def ram_sample(dataset: Dataset, limit_bytes: int, tell: Listener) -> list[bytes]:
    def contents(path: str) -> bytes:
        with suppress(Damage):
            return store.contents(path)
        return b""

    count = max(1, min(_MOST_IN_RAM, int(limit_bytes / dataset.mean_sample_bytes)))
    return list(filter(None, map_small_calls(contents, dataset.files[:count], "Copying samples to RAM", tell)))
