"""Finds data that an array need not read: holes in sparse files, and zeros that it can compress away."""

import os
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import store
from feedcheck.datasets.model import Damage

_FILES, _BLOCKS, _BLOCK_BYTES = 32, 256, 4096
#: Formats have some zeros of their own, as padding.
_NOTABLE = 0.1


@dataclass(frozen=True)
class Zeros:
    """Fractions of the sampled bytes. Holes read as zeros, and so count in both."""

    zero_fraction: float = 0.0
    hole_fraction: float = 0.0

    @property
    def notable(self) -> bool:
        return self.zero_fraction >= _NOTABLE


class _Sampled(NamedTuple):
    bytes: int
    unallocated_bytes: int
    zero_fraction: float


def zeros_in(files: Sequence[str], tell: Listener, sizes: Sequence[int] | None = None) -> Zeros:
    """Takes local files in a shuffled order, and reads a few blocks of the first of them, within their `sizes`."""
    few = list(zip(files[:_FILES], sizes or repeat(None), strict=False))
    found = map_small_calls(partial(_sample, blocks=_BLOCKS // len(few)), few, "Sampling the data", tell)
    if not (total := sum(each.bytes for each in found)):
        return Zeros()
    zeros = Zeros(sum(each.bytes * each.zero_fraction for each in found) / total)
    unallocated = sum(each.unallocated_bytes for each in found) / total
    # A file system that compresses, or that counts no blocks, also reports few of them. Only zeros can be holes.
    holes = unallocated if unallocated <= 1.5 * zeros.zero_fraction else zeros.zero_fraction
    return replace(zeros, hole_fraction=holes) if zeros.notable else zeros


def _sample(shard: tuple[str, int | None], blocks: int) -> _Sampled:
    path, size = shard
    with suppress(Damage), store.opened(path, sparse=True) as file:
        status = os.fstat(file.fileno())
        size = size or status.st_size
        whole = max(1, size // _BLOCK_BYTES)
        offsets = {int((number + random.random()) / blocks * whole) * _BLOCK_BYTES for number in range(blocks)}
        zeros = sum(not os.pread(file.fileno(), _BLOCK_BYTES, offset).strip(b"\0") for offset in offsets)
        return _Sampled(size, max(0, size - 512 * status.st_blocks), zeros / len(offsets))
    return _Sampled(0, 0, 0)
