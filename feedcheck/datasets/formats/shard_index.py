"""What MDS and LitData have in common: an `index.json` beside the shards, and a table at the start of each.

The table has a count of samples, where each starts, and where the last ends. A sample starts with the sizes of those of
its columns whose size varies.
"""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Extent, Layout
from feedcheck.datasets.model import Damage

#: An index of a million shards is smaller than this.
_MOST_BYTES = 500_000_000
_NUMBER, _TWO_NUMBERS = struct.Struct("<I"), struct.Struct("<II")


def index_beside(shard: str) -> str:
    folder, slash, _ = shard.rpartition("/")
    return f"{folder}{slash}index.json"


def read_index(path: str) -> Any:
    """Raises `Damage` if the file cannot be read, or is not JSON."""
    with store.opened(path) as file:
        size = file.seek(0, 2)
    if size > _MOST_BYTES:
        raise Damage(path, f"is over the limit of {_MOST_BYTES // 10**6} MB for an index")
    try:
        return json.loads(store.read_at(path, 0, size))
    except (ValueError, RecursionError):
        raise Damage(path, "is not valid JSON", "Copy it again") from None


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def is_file_name(value: object) -> bool:
    """Whether the system would take it as a path. An overlong one is an error of the storage's, not a missing file."""
    if not isinstance(value, str) or not value.isprintable() or not 0 < len(encoded := value.encode()) < 1024:
        return False
    return len(encoded) < 256 or max(map(len, encoded.split(b"/"))) < 256


class OffsetTable(Layout):
    #: Each column's name, and its size unless that varies.
    columns: Sequence[tuple[str, int | None]] = ()

    def __init__(self, path: str, size: int) -> None:
        super().__init__(size, int.from_bytes(store.read_at(path, 0, _NUMBER.size), "little"))
        self._path = path
        #: Where the table ends in the file.
        self.end = _table_bytes(self.pieces)
        if self.end > size or store.read_at(path, self.end - _NUMBER.size, _NUMBER.size) != _NUMBER.pack(size % 2**32):
            raise Damage(path, "is cut short, or its offsets are corrupt")

    @staticmethod
    def gap_in(head: bytes) -> int | None:
        """Takes a file's first bytes, and gives the distance from the end of its table to its first sample."""
        if len(head) < _TWO_NUMBERS.size:
            return None
        samples, first_offset = _TWO_NUMBERS.unpack_from(head)
        return int(first_offset) - _table_bytes(samples)

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        edges = peek(Extent(_NUMBER.size * (piece + 1), _TWO_NUMBERS.size))
        if len(edges) < _TWO_NUMBERS.size:
            raise Damage(self._path, "shrank while it was read")
        return [self._between(piece, *_TWO_NUMBERS.unpack(edges))]

    def fields(self, contents: Sequence[bytes]) -> dict[str, bytes | memoryview]:
        """Cuts a sample into its columns. It gives none if their sizes do not add up, as with bare tokens."""
        sample = memoryview(contents[0])
        varying = sum(size is None for _, size in self.columns)
        start = _NUMBER.size * varying
        if len(sample) < start:
            return {}
        sizes = iter(struct.unpack_from(f"<{varying}I", sample))
        fields: dict[str, bytes | memoryview] = {}
        for name, size in self.columns:
            end = start + (next(sizes) if size is None else size)
            fields[name], start = sample[start:end], end
        return fields if start == len(sample) else {}

    def all_fields(self) -> Iterator[dict[str, bytes | memoryview]]:
        """Each sample's fields, in order."""
        table = store.read_at(self._path, _NUMBER.size, self.end - _NUMBER.size)
        with store.opened(self._path, self.size) as file:
            for sample, edges in enumerate(pairwise(offset for (offset,) in _NUMBER.iter_unpack(table))):
                extent = self._between(sample, *edges)
                file.seek(extent.offset)
                yield self.fields([file.read(extent.length)])

    def _between(self, sample: int, start: int, end: int) -> Extent:
        if not self.end <= start <= end <= self.size:
            raise Damage(self._path, f"sample {sample + 1:,} has corrupt offsets")
        return Extent(start, end - start)


def _table_bytes(samples: int) -> int:
    return _NUMBER.size * (samples + 2)
