"""Mosaic's MDS shards: a count, each sample's offset, the columns as JSON, and then the samples.

Its loader opens the shard for each sample, reads that sample's two offsets, and then reads the sample.
"""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.layout import Extent, Layout
from feedcheck.datasets.model import Damage, SampleContents

_NUMBER, _TWO_NUMBERS = struct.Struct("<I"), struct.Struct("<II")
_MOST_CONFIG_BYTES = 1 << 20


def _claims(path: str, head: bytes) -> bool:
    if not path.endswith(".mds") or len(head) < _TWO_NUMBERS.size:
        return False
    samples, first_offset = _TWO_NUMBERS.unpack_from(head)
    return bool(0 <= first_offset - _config_start(samples) <= _MOST_CONFIG_BYTES)


def _config_start(samples: int) -> int:
    return _NUMBER.size * (samples + 2)


def _count(path: str, size: int) -> int:
    samples = int.from_bytes(store.read_at(path, 0, _NUMBER.size), "little")
    if store.read_at(path, _config_start(samples) - _NUMBER.size, _NUMBER.size) != _NUMBER.pack(size % 2**32):
        raise Damage(path, "is cut short, or its offsets are corrupt")
    return samples


class _MdsLayout(Layout):
    reopens = True

    def __init__(self, path: str, size: int, feature: str | None = None) -> None:
        super().__init__(size, _count(path, size))
        self._path, start = path, _config_start(self.pieces)
        (end,) = _NUMBER.unpack(store.read_at(path, _NUMBER.size, _NUMBER.size))
        try:
            config = json.loads(store.read_at(path, start, max(0, min(end - start, _MOST_CONFIG_BYTES))))
            self._columns: list[tuple[str, int | None]] = list(
                zip(config["column_names"], config["column_sizes"], strict=True)
            )
        except (ValueError, KeyError, TypeError):
            raise Damage(path, "has a corrupt list of columns") from None

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        return [self.between(piece, *_TWO_NUMBERS.unpack(peek(Extent(_NUMBER.size * (piece + 1), _TWO_NUMBERS.size))))]

    def between(self, piece: int, start: int, end: int) -> Extent:
        if not start <= end <= self.size:
            raise Damage(self._path, f"sample {piece + 1:,} has corrupt offsets")
        return Extent(start, end - start)

    def fields(self, contents: Sequence[bytes]) -> dict[str, bytes | memoryview]:
        """A sample starts with the sizes of those columns whose size varies. It is empty if they do not add up."""
        sample, varying = memoryview(contents[0]), sum(size is None for _, size in self._columns)
        if len(sample) < (at := _NUMBER.size * varying):
            return {}
        sizes = iter(struct.unpack_from(f"<{varying}I", sample))
        fields: dict[str, bytes | memoryview] = {}
        for name, size in self._columns:
            fields[name] = sample[at : (at := at + (next(sizes) if size is None else size))]
        return fields if at == len(sample) else {}


def _contents(path: str, size: int) -> Iterator[SampleContents]:
    layout = _MdsLayout(path, size)
    offsets = struct.unpack(
        f"<{layout.pieces + 1}I", store.read_at(path, _NUMBER.size, _NUMBER.size * (layout.pieces + 1))
    )
    with store.opened(path, size) as file:
        for piece, edges in enumerate(pairwise(offsets)):
            extent = layout.between(piece, *edges)
            file.seek(extent.offset)
            fields = layout.fields([file.read(extent.length)])
            yield SampleContents(f"sample {piece + 1:,}", fields, None if fields else "has corrupt column sizes")


def _announced(path: str) -> list[str]:
    folder = path.rpartition("/")[0]
    try:
        shards = json.loads(store.contents(f"{folder}/index.json"))["shards"]
        return [f"{folder}/{shard['raw_data']['basename']}" for shard in shards]
    except (Damage, ValueError, KeyError, TypeError):
        return []


FORMAT = Format(
    "mds",
    suffixes=frozenset({".mds"}),
    claims=_claims,
    announced=_announced,
    count=_count,
    contents=_contents,
    accesses=("random", "mmap", "stream"),
    layout=_MdsLayout,
)
