"""Arrow IPC files, as Hugging Face saves them. A row is a sample, and its loader maps the files."""

import mmap
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from feedcheck.datasets import store
from feedcheck.datasets.declaration import BULK_ROW_BYTES, Extent, Format, Layout, stretches
from feedcheck.datasets.formats.arrow_rows import (
    fields_of_rows,
    image_schema,
    image_tables,
    mean_tokens,
    texts_in_stretches,
    texts_of_rows,
)
from feedcheck.datasets.model import Dataset, Sample, SampleContents, SampleOptions, refused_by_library

_FILE_MAGIC, _MESSAGE_START = b"ARROW1\0\0", b"\xff\xff\xff\xff"
_ROWS_AT_ONCE = 16


@contextmanager
def _batches(path: str, sparse: bool) -> Iterator[tuple[Iterator[Any], int]]:
    """A file's record batches, and the address at which it is mapped. Only their headers are read."""
    import pyarrow as pa  # Slow to load, and most datasets do not need it.

    with store.opened(path) as file:
        mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ)
    mapping.madvise(mmap.MADV_RANDOM if sparse else mmap.MADV_SEQUENTIAL)
    buffer = pa.py_buffer(mapping)
    try:
        if mapping[:8] == _FILE_MAGIC:
            reader = pa.ipc.open_file(buffer)
            yield map(reader.get_batch, range(reader.num_record_batches)), buffer.address
        else:
            yield iter(pa.ipc.open_stream(buffer)), buffer.address
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise refused_by_library(path, "Arrow", error) from None


def _first_with_rows(batches: Iterator[Any]) -> Any:
    return next((batch for batch in batches if batch.num_rows), None)


def _count(path: str, size: int) -> int:
    with _batches(path, sparse=True) as (batches, _):
        return sum(batch.num_rows for batch in batches)


def _contents(path: str, size: int) -> Iterator[SampleContents]:
    with _batches(path, sparse=False) as (batches, _):
        for number, batch in enumerate(batches, start=1):
            batch.validate(full=True)
            for first in range(0, batch.num_rows, _ROWS_AT_ONCE):
                for row, fields in enumerate(fields_of_rows(batch.slice(first, _ROWS_AT_ONCE)), start=first + 1):
                    yield SampleContents(f"row {row} of batch {number}", fields)


def _rows(dataset: Dataset, path: str, size: int, at_once: int) -> Iterator[object]:
    with _batches(path, sparse=False) as (batches, _):
        for batch in batches:
            batch.validate()
            for first in range(0, batch.num_rows, at_once):
                yield from texts_of_rows(batch.slice(first, at_once))


def _spread_rows(dataset: Dataset, path: str, size: int, places: int, length: int) -> Iterator[object]:
    wanted = stretches(_count(path, size) if places > 1 else length, places, length)
    with _batches(path, sparse=True) as (batches, _):
        yield from texts_in_stretches(batches, wanted)


def _first_fields(path: str, size: int) -> dict[str, bytes | memoryview]:
    with _batches(path, sparse=True) as (batches, base):
        first = _first_with_rows(batches)
        # A row of a compressed batch cannot be fetched alone, and so cannot be decoded.
        return fields_of_rows(first.slice(0, 1))[0] if first and _bulk_of(first, base, size) else {}


def _tokens_a_row(path: str, size: int) -> float | None:
    with _batches(path, sparse=True) as (batches, _):
        return mean_tokens(first) if (first := _first_with_rows(batches)) else None


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    path, size = dataset.first_shard
    with _batches(path, sparse=True) as (batches, base):
        first = _first_with_rows(batches)
        return replace(dataset, compressed_within=bool(first and not _bulk_of(first, base, size)))


def _bulk_of(batch: Any, base: int, size: int) -> list[Extent]:
    """Where the batch's large buffers lie in the file. Those of a compressed batch lie in memory instead."""
    buffers = [each for column in batch.columns for each in column.buffers() if each and each.size]
    bulk = [each for each in buffers if each.size >= BULK_ROW_BYTES * batch.num_rows] or buffers
    extents = [Extent(each.address - base, each.size) for each in bulk]
    return extents if all(0 <= each.offset < size for each in extents) else []


def _picture_extents(batch: Any, feature: str, base: int) -> Any:
    """For each row, where the feature's bytes start in the file and where they end."""
    import pyarrow as pa

    column = next(name for name in batch.schema.names if f"{feature}.".startswith(f"{name}."))
    array, keys = batch[column], feature.removeprefix(column).split(".")[1:]
    rows = np.arange(len(array) + 1)
    while pa.types.is_nested(array.type):
        if pa.types.is_struct(array.type):
            array = array.field(keys.pop(0))
        else:
            fixed = pa.types.is_fixed_size_list(array.type)
            array, rows = array.values, rows * array.type.list_size if fixed else array.offsets.to_numpy()[rows]
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(array.type) else np.int32)
    # All of a row's items are fetched. A decoder stops at the end of the first.
    return starts[rows].astype(np.int64) + (data.address - base)


@dataclass(frozen=True)
class _BatchPlaces:
    rows: int
    bulk: list[Extent]
    picture_edges: Any


class _ArrowLayout(Layout):
    """A row has a part of each column's buffer, and those lie apart."""

    def __init__(self, size: int, batches: list[_BatchPlaces], feature: str | None) -> None:
        self._batches, self._feature = batches, feature
        self._firsts = [0, *accumulate(batch.rows for batch in batches)]
        super().__init__(size, self._firsts[-1])

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        number = bisect_right(self._firsts, piece) - 1
        batch, row = self._batches[number], piece - self._firsts[number]
        if not batch.bulk:
            return super().extents(piece, peek)
        bulk, picture = batch.bulk, []
        if batch.picture_edges is not None:
            start, end = batch.picture_edges[row : row + 2].tolist()
            picture = [Extent(start, end - start)]
            bulk = [each for each in bulk if not each.offset <= start <= each.offset + each.length]
        parts = (Extent(at + length * row // batch.rows, max(1, length // batch.rows)) for at, length in bulk)
        return [*picture, *parts]

    def fields(self, contents: Sequence[bytes]) -> dict[str, bytes | memoryview]:
        return {self._feature or "": contents[0]}


def _layout(path: str, size: int, feature: str | None) -> Layout:
    with _batches(path, sparse=True) as (batches, base):
        places = [
            _BatchPlaces(each.num_rows, _bulk_of(each, base, size), feature and _picture_extents(each, feature, base))
            for each in batches
            if each.num_rows
        ]
    return _ArrowLayout(size, places, feature)


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    import pyarrow as pa

    with pa.ipc.new_stream(file, image_schema()) as writer:
        for table in image_tables(samples):
            writer.write_table(table)


def _recognizes(head: bytes) -> bool:
    """A stream has no signature, but starts with a marker and the length of its schema, which is a multiple of 8."""
    length = int.from_bytes(head[4:8], "little")
    is_stream = head[:4] == _MESSAGE_START and length % 8 == 0 and 0 < length < 1 << 26 and head[9:12] == bytes(3)
    return is_stream or head.startswith(_FILE_MAGIC)


#: A row, as Hugging Face saves it.
FORMAT = Format(
    "arrow",
    _recognizes,
    frozenset({".arrow", ".arrows"}),
    local_only=True,
    interpret=_interpret,
    tokens_a_row=_tokens_a_row,
    rows=_rows,
    spread_rows=_spread_rows,
    count=_count,
    # Each batch's header is a read of its own.
    most_counted=256,
    first_fields=_first_fields,
    contents=_contents,
    accesses=("mmap", "random", "stream"),
    layout=_layout,
    write_shard=_write,
    shard_suffix=".arrow",
    overhead_bytes=50,
)
