"""Datasets with one sample a file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import store
from feedcheck.datasets.file_list import take_with_rest
from feedcheck.datasets.model import Damage, Dataset
from feedcheck.datasets.pictures import JPEG_END, check_whole
from feedcheck.datasets.sizes import COUNTING_S, sizes_of

_MOST_IN_RAM, _CHECKED_IMAGES = 400, 256


def describe(
    format: str, files: Sequence[str], damaged: list[Damage], tell: Listener, most_s: float = COUNTING_S
) -> Dataset | None:
    sizes = sizes_of(files, damaged, tell, most_s)
    if not len(sizes.positions):
        return None
    exact, counted = sizes.examined == len(files), int(sizes.bytes.sum())
    if len(sizes.positions) < sizes.examined:
        files = take_with_rest(files, sizes.positions, sizes.examined)
    scale = len(files) / len(sizes.positions)
    distinct = sizes.distinct_bytes
    if not exact and not sizes.repeats and distinct == counted:
        # The sampled files showed no repeats. Their link counts still tell of hard links among the others.
        distinct = max(counted, round((sizes.bytes / sizes.links.clip(1)).sum() * scale))
    return Dataset(format, files, round(counted * scale), len(files), exact, distinct_bytes=distinct)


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
    kept = take_with_rest(dataset.files, np.flatnonzero([each is None for each in found]), len(found))
    lost = int(sizes_of([damage.path for damage in cut], [], tell).bytes.sum())
    return replace(dataset, files=kept, bytes=dataset.bytes - lost, samples=len(kept))


def ram_sample(dataset: Dataset, limit_bytes: int, tell: Listener) -> list[bytes]:
    def contents(path: str) -> bytes:
        with suppress(Damage):
            return store.contents(path)
        return b""

    count = max(1, min(_MOST_IN_RAM, int(limit_bytes / dataset.mean_sample_bytes)))
    return list(filter(None, map_small_calls(contents, dataset.files[:count], "Copying samples to RAM", tell)))
