"""LitData's chunks, which an `index.json` lists with the number of samples in each.

A plain chunk holds a count, each sample's offset, and the samples. A sample starts with the sizes of its fields. Chunks
may also be compressed, encrypted or hold Arrow rows, and are then known only through the index. The loader fetches
whole chunks ahead of their use, and shuffles within them.
"""

import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from feedcheck.base.paths import is_url
from feedcheck.base.progress import ignore
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Layout
from feedcheck.datasets.formats.shard_index import OffsetTable, index_beside, is_count, is_file_name, read_index
from feedcheck.datasets.formats.tokens import SEQUENCE_LENGTH
from feedcheck.datasets.model import Damage, Dataset, SampleContents, SampleOptions
from feedcheck.datasets.sampling import cut_into

#: A chunk that is compressed as a whole has the codec in its name, as in `chunk-0-7.zstd.bin`.
_CHUNK_NAME = re.compile(r"(?:^|/)chunk-\d+-\d+(?P<codec>\.[^./]+)?\.bin$")
_ARROW_ROWS_END = b"LDARW01\0"
#: Many threads ask for the index at once, and only the first should parse it.
_INDEX_LOCK = threading.Lock()


class _Chunk(NamedTuple):
    samples: int
    bytes: int
    tokens: int


@dataclass(frozen=True)
class _ChunkIndex:
    chunks: dict[str, _Chunk]
    #: The type of each of a sample's fields, such as `jpeg`.
    field_types: list[str]
    holds_tokens: bool
    #: Whether the chunks are compressed or encrypted.
    is_packed: bool


def _index_of(chunk: str) -> _ChunkIndex:
    path = index_beside(chunk)
    try:
        status = None if is_url(path) else os.stat(path)
    except OSError as error:
        raise store.damage_of(error, path) from None
    with _INDEX_LOCK:
        index = _parsed(path, status and (status.st_ino, status.st_size, status.st_mtime_ns))
    if isinstance(index, Damage):
        raise Damage(index.path, index.problem, index.fix)
    return index


@lru_cache(maxsize=64)
def _parsed(path: str, version: object) -> _ChunkIndex | Damage:
    """`version` keeps a changed file from being served from the cache."""
    try:
        index = read_index(path)
        config, chunks = index["config"], {}
        for entry in index["chunks"]:
            chunk = _Chunk(entry["chunk_size"], entry["chunk_bytes"], entry.get("dim") or 0)
            if not all(map(is_count, chunk)) or not is_file_name(entry["filename"]):
                raise ValueError
            chunks[entry["filename"]] = chunk
        return _ChunkIndex(
            chunks,
            field_types=[kind.partition(":")[0] for kind in config["data_format"]],
            holds_tokens=config.get("item_loader") == "TokensLoader",
            is_packed=bool(config.get("compression") or config.get("encryption")),
        )
    except Damage as damage:
        return damage
    except (ValueError, LookupError, TypeError, AttributeError):
        return Damage(path, "is not a LitData index of chunks", "Copy it again")


def _claims(path: str, head: bytes) -> bool:
    """A chunk whose index is missing or corrupt is claimed too, so that the index is named as the damage."""
    if not path.endswith(".bin") or not head:
        return False
    with suppress(Damage):
        if path.rpartition("/")[2] in _index_of(path).chunks:
            return True
    return bool(_CHUNK_NAME.search(path)) and OffsetTable.gap_in(head) == 0


def _chunk_of(path: str) -> _Chunk:
    if (chunk := _index_of(path).chunks.get(path.rpartition("/")[2])) is None:
        raise Damage(path, f"is not listed in {index_beside(path)}")
    return chunk


def _is_plain(path: str, size: int) -> bool:
    """Whether each sample lies where the chunk's offsets say."""
    if _index_of(path).is_packed:
        return False
    return store.read_at(path, max(0, size - len(_ARROW_ROWS_END)), len(_ARROW_ROWS_END)) != _ARROW_ROWS_END


def _count(path: str, size: int) -> int:
    chunk, name = _chunk_of(path), _CHUNK_NAME.search(path)
    # The index has a chunk's size from before it was compressed as a whole.
    if size < chunk.bytes and not (name and name["codec"]):
        raise Damage(path, f"is cut short, at byte {size:,} of {chunk.bytes:,}")
    if _is_plain(path, size) and (samples := OffsetTable(path, size).pieces) != chunk.samples:
        raise Damage(path, f"has {samples:,} samples, but its index lists {chunk.samples:,}")
    return chunk.samples


class _ChunkLayout(OffsetTable):
    def __init__(self, path: str, size: int) -> None:
        super().__init__(path, size)
        self.columns = [(f"{kind} {number}", None) for number, kind in enumerate(_index_of(path).field_types)]


def _layout(path: str, size: int, feature: str | None) -> Layout:
    return _ChunkLayout(path, size) if _is_plain(path, size) else Layout(size, min(size, _chunk_of(path).samples))


def _contents(path: str, size: int) -> Iterator[SampleContents]:
    if not _is_plain(path, size):
        store.read_through(path, ignore)
        return
    for number, fields in enumerate(_ChunkLayout(path, size).all_fields(), start=1):
        yield SampleContents(f"sample {number:,}", fields)


def _first_fields(path: str, size: int) -> dict[str, bytes | memoryview]:
    return next(_ChunkLayout(path, size).all_fields(), {}) if _is_plain(path, size) else {}


def _tokens_a_row(path: str, size: int) -> float | None:
    chunk = _chunk_of(path)
    return chunk.tokens / chunk.samples if chunk.tokens and chunk.samples else None


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    path, size = dataset.first_shard
    dataset = replace(dataset, compressed_within=not _is_plain(path, size))
    if not _index_of(path).holds_tokens or not (tokens := _chunk_of(path).tokens):
        return dataset
    length = options.sequence_length or SEQUENCE_LENGTH
    return cut_into(dataset, math.ceil(length * size / tokens), f"a sequence of {length:,} tokens")


def _announced(path: str) -> list[str]:
    folder = index_beside(path).removesuffix("index.json")
    return [folder + name for name in _index_of(path).chunks]


#: A sample of a LitData chunk, as `index.json` counts them, or a sequence if it was written for `TokensLoader`.
FORMAT = Format(
    "litdata",
    claims=_claims,
    interpret=_interpret,
    announced=_announced,
    tokens_a_row=_tokens_a_row,
    count=_count,
    first_fields=_first_fields,
    contents=_contents,
    layout=_layout,
)
