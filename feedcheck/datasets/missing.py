"""Shards that a dataset says it has, and that are not there, as after a copy that did not finish."""

import re
from collections.abc import Sequence
from itertools import islice

from feedcheck.datasets import store
from feedcheck.datasets.model import Dataset
from feedcheck.runs.codes import Code

_NUMBERED = re.compile(r"(.*\D)(\d+)(-of-(\d{1,6})(?!\d)[^/]*)")


def announced_by_name(path: str) -> list[str]:
    """The shards that a name like `data-00001-of-00004.arrow` tells of. Their numbers may start at 0 or at 1."""
    if not (match := _NUMBERED.fullmatch(path)):
        return []
    start, number, end, count = match.groups()
    paths = [f"{start}{each:0{len(number)}}{end}" for each in range(int(count) + 1)]
    return paths[1:] if store.exists(paths[-1]) else paths[:-1]


def noting_missing(dataset: Dataset, announced: Sequence[str]) -> Dataset:
    """A shard that is there but was not named is not missing. At a URL that cannot be told."""
    found = set(dataset.files)
    absent = (path for path in announced if path not in found and not store.exists(path))
    if dataset.is_remote or not (missing := list(islice(absent, 3))):
        return dataset
    message = (
        f"The dataset should have {len(announced):,} shards, and some are not there, such as {', '.join(missing)}. "
        "Only the others count. If that is not meant, finish the copy."
    )
    return dataset.with_notice(Code.MISSING_SHARDS, message)
