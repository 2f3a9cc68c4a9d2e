"""Parquet, through pyarrow. A row is a sample; Hugging Face keeps its picture in `image.bytes`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO

from feedcheck.datasets import store
from feedcheck.datasets.declaration import SKIPPED_BYTES, Format, Splitter, spread, stretches
from feedcheck.datasets.formats.arrow_rows import (
    fields_of_rows,
    image_schema,
    image_tables,
    mean_tokens,
    texts_in_stretches,
    texts_of_rows,
)
from feedcheck.datasets.model import MAX_RECORD_BYTES, Damage, Dataset, Sample, SampleContents, refused_by_library


@contextmanager
def _arrow(path: str) -> Iterator[Any]:
    import pyarrow as pa  # Slow to load, and most datasets do not need it.
    import pyarrow.parquet as pq

    try:
        yield pq
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise refused_by_library(path, "Parquet", error) from None


@contextmanager
def _opened(path: str, size: int) -> Iterator[Any]:
    with store.opened(path, size, sparse=True) as file, _arrow(path) as pq:
        yield pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)


@lru_cache(maxsize=64)
def _metadata(path: str, size: int) -> Any:
    with _opened(path, size) as file:
        return file.metadata


class GroupSplitter(Splitter):
    """Finds the rows of each row group. Unless they are collected, it counts them in proportion to the bytes read."""

    def __init__(self, path: str, file_bytes: float) -> None:
        self._path, self._size = path, int(file_bytes)
        self._metadata = _metadata(path, self._size)
        self._groups = [self._metadata.row_group(number) for number in range(self._metadata.num_row_groups)]
        # Each group runs up to the next. The last one has the footer too.
        self._ends = [*map(_start_of, self._groups[1:]), self._size]
        self._group = self._start = self._position = self._given = 0
        self._held = bytearray()

    def feed(self, chunk: memoryview) -> list[int]:
        self._position += len(chunk)
        if self.collected is not None:
            self._held += chunk
        sizes: list[int] = []
        keeps_rows = self.collected is not None
        while self._group < len(self._groups):
            rows, end = self._groups[self._group].num_rows, self._ends[self._group]
            span, whole = end - self._start, self._position >= end
            if not 0 <= span <= (MAX_RECORD_BYTES if keeps_rows else self._size):
                raise Damage(self._path, f"row group {self._group + 1} is out of order, or over the limit of 2 GiB")
            due = rows if whole else 0 if keeps_rows else rows * (self._position - self._start) // span
            if due - self._given > 64 * max(len(chunk), span if keeps_rows else 0, 1 << 16):
                raise Damage(self._path, "claims more rows than its bytes can hold")
            sizes += [span * (row + 1) // rows - span * row // rows for row in range(self._given, due)]
            self._given = due
            if not whole:
                break
            if self.collected is not None:
                self.collected += self._decoded()
                del self._held[:span]
            self._group, self._start, self._given = self._group + 1, end, 0
        return sizes

    def end(self) -> list[int]:
        if self._position < self._size:
            raise Damage(self._path, "is cut short")
        return []

    def _decoded(self) -> list[SampleContents]:
        with _arrow(self._path) as pq:
            # The file, of which only this row group has been kept.
            held, start = self._held, self._start
            window = store.RangedFile(lambda low, high: held[max(0, low - start) : max(0, high - start)], self._size)
            file = pq.ParquetFile(window, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)
            rows = fields_of_rows(file.read_row_group(self._group, use_threads=False))
        return [SampleContents(f"row {at + 1} of group {self._group + 1}", fields) for at, fields in enumerate(rows)]


def _start_of(group: Any) -> int:
    columns = (group.column(number) for number in range(group.num_columns))
    return int(min(column.dictionary_page_offset or column.data_page_offset for column in columns))


def _count(path: str, size: int) -> int:
    """Adds up the rows of the row groups, as readers do, since some writers leave the footer's total at 0."""
    metadata = _metadata(path, size)
    counts = [int(metadata.row_group(number).num_rows) for number in range(metadata.num_row_groups)]
    if min(counts, default=0) < 0:
        raise Damage(path, "has a corrupt footer")
    return sum(counts)


def _rows(dataset: Dataset, path: str, size: int, at_once: int) -> Iterator[object]:
    with _opened(path, size) as file:
        for batch in file.iter_batches(at_once, use_threads=False):
            yield from texts_of_rows(batch)


def _spread_rows(dataset: Dataset, path: str, size: int, places: int, length: int) -> Iterator[object]:
    """A row group can be read only from its start."""
    with _opened(path, size) as file:
        numbers = spread([at for at in range(file.num_row_groups) if file.metadata.row_group(at).num_rows > 0], places)
        for number in numbers:
            group, own_places = file.metadata.row_group(number), places // len(numbers)
            rows_a_skip = max(length, SKIPPED_BYTES * group.num_rows // max(1, group.total_byte_size))
            wanted = stretches(min(group.num_rows, own_places * rows_a_skip), own_places, length)
            at_once = length if own_places == 1 else min(rows_a_skip, 4096)
            yield from texts_in_stretches(file.iter_batches(at_once, [number], use_threads=False), wanted)


def _first_fields(path: str, size: int) -> dict[str, bytes | memoryview]:
    first = _first_rows(path, size, 1)
    with _arrow(path):
        return next(iter(fields_of_rows(first)), {})


def _first_rows(path: str, size: int, count: int) -> Any:
    import pyarrow as pa

    with _opened(path, size) as file:
        return pa.Table.from_batches(islice(file.iter_batches(count, use_threads=False), 1), file.schema_arrow)


def _leading(path: str, size: int, most_bytes: float) -> bytes:
    content, metadata = io.BytesIO(), _metadata(path, size)
    table = _first_rows(path, size, max(1, int(_count(path, size) * min(1, most_bytes / size))))
    with _arrow(path) as pq:
        pq.write_table(table, content, row_group_size=max(1, metadata.row_group(0).num_rows))
    return content.getvalue()


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    import pyarrow.parquet as pq

    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(file, image_schema(), **plain) as writer:
        for table in image_tables(samples):
            writer.write_table(table)


#: A row.
FORMAT = Format(
    "parquet",
    lambda head: head.startswith(b"PAR1"),
    frozenset({".parquet"}),
    splitter=GroupSplitter,
    write_shard=_write,
    shard_suffix=".parquet",
    overhead_bytes=50,
    count=_count,
    rows=_rows,
    spread_rows=_spread_rows,
    first_fields=_first_fields,
    tokens_a_row=lambda path, size: mean_tokens(_first_rows(path, size, 1000)),
    # A row cannot be read without the rest of its group.
    accesses=("stream",),
    leading=_leading,
)
