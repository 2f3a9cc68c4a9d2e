"""What Arrow and Parquet share: the binary fields and the tokens of rows, and the table that `generate` writes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from feedcheck.datasets.model import Sample

#: A column of a table holds under 2 GiB, so large rows end a table early.
_ROWS_A_TABLE, _TABLE_BYTES = 100, 256e6


def fields_of_rows(table: Any) -> list[dict[str, bytes | memoryview]]:
    """Gives each row's binary fields. Of a list, such as a row's several images, only the first item is taken."""
    flat = table.select([at for at, field in enumerate(table.schema) if "binary" in str(field.type)])
    rows = flat.to_pylist() if flat.num_columns else [{}] * len(table)
    return [dict(pair for name, value in row.items() for pair in _binaries(name, value)) for row in rows]


def texts_of_rows(batch: Any) -> list[object]:
    """The rows, with only those columns that hold strings or bytes."""
    wanted = [at for at, field in enumerate(batch.schema) if re.search("string|binary", str(field.type))]
    batch = batch.select(wanted)
    batch.validate(full=True)
    return list(batch.to_pylist())


def texts_in_stretches(batches: Iterable[Any], stretches: Sequence[range]) -> Iterator[object]:
    """Like `texts_of_rows`, for the rows with these numbers. No batch after the last of them is fetched."""
    first = 0
    for batch in batches:
        for stretch in stretches:
            start, stop = max(stretch.start - first, 0), min(stretch.stop - first, batch.num_rows)
            if start < stop:
                batch.validate()
                yield from texts_of_rows(batch.slice(start, stop - start))
        first += batch.num_rows
        if first >= stretches[-1].stop:
            return


def _binaries(name: str, value: object) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, bytes) and value:
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _binaries(f"{name}.{key}", inner)
    elif isinstance(value, list) and value:
        yield from _binaries(name, value[0])


def mean_tokens(table: Any) -> float | None:
    """The mean length of the longest column of lists of whole numbers, such as Hugging Face's `input_ids`."""
    import pyarrow as pa  # Slow to load, and most datasets do not need it.
    import pyarrow.compute as pc

    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    lists = (x for x in table.columns if isinstance(x.type, kinds) and pa.types.is_integer(x.type.value_type))
    return max((pc.mean(pc.list_value_length(column)).as_py() or 0 for column in lists), default=0) or None


def image_schema() -> Any:
    """As Hugging Face stores an image and its label."""
    import pyarrow as pa

    return pa.schema([("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("label", pa.int64())])


def image_tables(samples: Iterator[Sample]) -> Iterator[Any]:
    import pyarrow as pa

    rows, size = [], 0
    for each in samples:
        rows.append({"image": {"bytes": each.jpeg, "path": each.name}, "label": each.label})
        size += len(each.jpeg)
        if len(rows) == _ROWS_A_TABLE or size >= _TABLE_BYTES:
            yield pa.Table.from_pylist(rows, image_schema())
            rows, size = [], 0
    if rows:
        yield pa.Table.from_pylist(rows, image_schema())
