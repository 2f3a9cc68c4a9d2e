"""Mosaic's MDS shards: a count, each sample's offset, the columns as JSON, and then the samples.

Its loader opens the shard for each sample, reads that sample's two offsets, and then reads the sample.
"""

import json
import struct
from collections.abc import Callable, Iterator, Sequence

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Extent, Format, Layout
from feedcheck.datasets.formats.shard_index import OffsetTable, index_beside, is_count, is_file_name, read_index
from feedcheck.datasets.model import Damage, SampleContents

_SIZE_BYTES, _MOST_CONFIG_BYTES = 4, 1 << 20


def _claims(path: str, head: bytes) -> bool:
    gap = OffsetTable.gap_in(head)
    return path.endswith(".mds") and gap is not None and 0 <= gap <= _MOST_CONFIG_BYTES


def _columns_of(path: str, table: OffsetTable) -> list[tuple[str, int | None]]:
    """Each column's name, and its size unless that varies."""
    config_bytes = OffsetTable.gap_in(store.read_at(path, 0, 8)) or 0
    try:
        config = json.loads(store.read_at(path, table.end, max(0, min(config_bytes, _MOST_CONFIG_BYTES))))
        columns = list(zip(config["column_names"], config["column_sizes"], strict=True))
        if not all(isinstance(name, str) and (size is None or is_count(size)) for name, size in columns):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Damage(path, "has a corrupt list of columns") from None
    return columns


class _MdsLayout(Layout):
    reopens = True

    def __init__(self, path: str, size: int, feature: str | None = None) -> None:
        self.table = OffsetTable(path, size)
        super().__init__(size, self.table.samples)
        self._columns = _columns_of(path, self.table)

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        return [self.table.extent_of(piece, peek)]

    def fields(self, contents: Sequence[bytes]) -> dict[str, bytes | memoryview]:
        """A sample starts with the sizes of those columns whose size varies. It is empty if they do not add up."""
        sample, varying = memoryview(contents[0]), sum(size is None for _, size in self._columns)
        if len(sample) < (at := _SIZE_BYTES * varying):
            return {}
        sizes = iter(struct.unpack_from(f"<{varying}I", sample))
        fields: dict[str, bytes | memoryview] = {}
        for name, size in self._columns:
            fields[name] = sample[at : (at := at + (next(sizes) if size is None else size))]
        return fields if at == len(sample) else {}


def _contents(path: str, size: int) -> Iterator[SampleContents]:
    layout = _MdsLayout(path, size)
    for number, sample in enumerate(layout.table.contents(), start=1):
        fields = layout.fields([sample])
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
