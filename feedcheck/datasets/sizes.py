"""The size of each file, and which files are only further links to another."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import remote
from feedcheck.datasets.model import Damage
from feedcheck.datasets.store import damage_of

#: Counting goes on while it looks like ending within the first time. That is judged once it has run for the second.
COUNTING_S, _JUDGED_AFTER_S = 30.0, 3.0
#: A count that is given up still takes this many files, which gives ImageNet's bytes to about 1 %.
_LEAST_FILES = 4000
_MOST_BATCH = 256
_STATUS = np.dtype(
    [("size", np.int64), ("device", np.uint64), ("inode", np.uint64), ("links", np.uint32), ("changed", np.int64)]
)


@dataclass(frozen=True)
class Sizes:
    #: How many of the first files were looked at.
    examined: int
    #: The positions of those that are neither damaged nor a further link to an earlier one, with their sizes.
    positions: NDArray[np.intp]
    bytes: NDArray[np.int64]
    #: The names that each has in its file system, some of which may be among the files that were not looked at.
    links: NDArray[np.uint32]
    #: How many were further links.
    repeats: int
    #: The bytes that are surely distinct, even where each hard link has an inode of its own, as on some FUSE mounts.
    distinct_bytes: int
    #: How many could not be found or opened. Empty files are not among them.
    missing: int


def sizes_of(files: Sequence[str], damaged: list[Damage], tell: Listener, most_s: float = math.inf) -> Sizes:
    """Takes the files in a shuffled order, so that if all would take over `most_s`, the first are a fair sample."""
    found, batch = np.zeros(len(files), _STATUS), max(1, min(_MOST_BATCH, len(files) // 1000))
    began_s, examined = time.monotonic(), len(files)

    def examine(start: int) -> None:
        nonlocal examined
        elapsed_s = time.monotonic() - began_s
        if (
            start >= _LEAST_FILES
            and elapsed_s > min(most_s, _JUDGED_AFTER_S)
            and elapsed_s * len(files) / start > most_s
        ):
            # Three quarters of the way, it is better to finish than to lose it all.
            examined = min(examined, start) if start < 0.75 * len(files) else examined
        if start < examined:
            found[start : start + batch] = [_status(path, damaged) for path in files[start : start + batch]]

    map_small_calls(examine, range(0, len(files), batch), "Reading file sizes", tell)
    found = found[:examined]
    # Links to one file share its cached pages, so only the first counts.
    order = np.lexsort((found["inode"], found["device"]))
    same = (np.diff(found["inode"][order]) == 0) & (np.diff(found["device"][order]) == 0)
    usable = found["size"] > 0
    repeats = order[1:][same & usable[order[1:]]]
    usable[repeats] = False
    kept, missing = found[usable], int(np.count_nonzero(found["links"] == 0))
    return Sizes(
        examined, np.flatnonzero(usable), kept["size"], kept["links"], len(repeats), _distinct_bytes(kept), missing
    )


def _distinct_bytes(found: NDArray[Any]) -> int:
    """Files with several links, one size and one moment of their last change are taken to be one file."""
    linked = found["links"] > 1
    alike = np.column_stack([found[name][linked].astype(np.int64) for name in ("size", "links", "changed")])
    kinds, names = np.unique(alike, axis=0, return_counts=True)
    return int(found["size"][~linked].sum() + (kinds[:, 0] * -(-names // kinds[:, 1])).sum())


def _status(path: str, damaged: list[Damage]) -> tuple[int, int, int, int, int]:
    """A row of `_STATUS`, which for a damaged file is all zeros."""
    try:
        if is_url(path):
            row = remote.size_of(path), 0, hash(path) % 2**64, 1, 0
        else:
            status = os.stat(path)
            row = status.st_size, status.st_dev, status.st_ino, status.st_nlink, status.st_ctime_ns
    except OSError as error:
        if not isinstance(damage := damage_of(error, path), Damage):
            raise
        damaged.append(damage)
        return 0, 0, 0, 0, 0
    if not row[0]:
        damaged.append(Damage(path, "is empty"))
    return row
