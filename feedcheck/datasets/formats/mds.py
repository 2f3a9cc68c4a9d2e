"""Mosaic's MDS shards: a count, each sample's offset, the columns as JSON, and then the samples.

Its loader opens the shard for each sample, reads that sample's two offsets, and then reads the sample.
"""

import json
from collections.abc import Iterator

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.formats.shard_index import OffsetTable, index_beside, is_count, is_file_name, read_index
from feedcheck.datasets.model import Damage, SampleContents

_MOST_CONFIG_BYTES = 1 << 20


def _claims(path: str, head: bytes) -> bool:
    gap = OffsetTable.gap_in(head)
    return path.endswith(".mds") and gap is not None and 0 <= gap <= _MOST_CONFIG_BYTES


class _MdsLayout(OffsetTable):
    reopens = True

    def __init__(self, path: str, size: int, feature: str | None = None) -> None:
        super().__init__(path, size)
        config_bytes = self.gap_in(store.read_at(path, 0, 8)) or 0
        try:
            config = json.loads(store.read_at(path, self.end, max(0, min(config_bytes, _MOST_CONFIG_BYTES))))
            self.columns = list(zip(config["column_names"], config["column_sizes"], strict=True))
            if not all(isinstance(name, str) and (fixed is None or is_count(fixed)) for name, fixed in self.columns):
                raise ValueError
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Damage(path, "has a corrupt list of columns") from None


def _contents(path: str, size: int) -> Iterator[SampleContents]:
    for number, fields in enumerate(_MdsLayout(path, size).all_fields(), start=1):
        yield SampleContents(f"sample {number:,}", fields, None if fields else "has corrupt column sizes")


def _announced(path: str) -> list[str]:
    """The shards can be read without their index, but a corrupt one would stop the real loader."""
    if not store.exists(index := index_beside(path)):
        return []
    try:
        names = [shard["raw_data"]["basename"] for shard in read_index(index)["shards"]]
        if not all(map(is_file_name, names)):
            raise ValueError
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Damage(index, "is not an MDS index of shards", "Copy it again") from None
    return [index.removesuffix("index.json") + name for name in names]


#: A sample of a Mosaic shard that is not compressed.
FORMAT = Format(
    "mds",
    suffixes=frozenset({".mds"}),
    claims=_claims,
    announced=_announced,
    count=lambda path, size: _MdsLayout(path, size).pieces,
    contents=_contents,
    accesses=("random", "mmap", "stream"),
    layout=_MdsLayout,
)
