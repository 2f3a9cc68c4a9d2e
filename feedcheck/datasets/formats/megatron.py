"""Megatron's token files: a `.bin` of documents laid end to end, and an `.idx` of their lengths and offsets.

Its loader shuffles the documents and cuts them into sequences, so a sequence takes one read for each document that it
touches. How many reads that makes follows from the index's header. The rest of the index is never loaded.
"""

import struct
from contextlib import suppress
from dataclasses import replace

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.formats.tokens import as_sequences
from feedcheck.datasets.model import Damage, Dataset, SampleOptions

_MAGIC = b"MMIDIDX\0\0"
#: The signature, the version, the type of a token, the documents, and the entries of a table that we do not need.
_HEADER = struct.Struct("<9sQBQQ")
_TOKEN_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 8, 7: 4, 8: 2}


def _index_of(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


def _claims(path: str, head: bytes) -> bool:
    with suppress(Damage):
        return path.endswith(".bin") and bool(head) and store.read_at(_index_of(path), 0, len(_MAGIC)) == _MAGIC
    return False


def _header_of(path: str) -> tuple[int, int]:
    """Gives the number of documents, and the bytes of a token."""
    _, version, kind, documents, _ = _HEADER.unpack(_read_index(path, 0, _HEADER.size))
    if version != 1 or kind not in _TOKEN_BYTES:
        raise Damage(_index_of(path), "has a corrupt header")
    return documents, _TOKEN_BYTES[kind]


def _read_index(path: str, offset: int, length: int) -> bytes:
    if offset >= 2**62 or len(content := store.read_at(_index_of(path), offset, length)) < length:
        raise Damage(_index_of(path), "is cut short")
    return content


def _count(path: str, size: int) -> int:
    """The documents. The last of them must end where the file does."""
    documents, token_bytes = _header_of(path)
    if documents:
        (length,) = struct.unpack("<i", _read_index(path, _HEADER.size + 4 * (documents - 1), 4))
        (offset,) = struct.unpack("<q", _read_index(path, _HEADER.size + 4 * documents + 8 * (documents - 1), 8))
        if (end := offset + length * token_bytes) != size:
            raise Damage(path, f"has {size:,} bytes, but its index lists {end:,}")
    return documents


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    _, token_bytes = _header_of(dataset.files[0])
    documents, sequences = dataset.samples, as_sequences(dataset, token_bytes, options)
    # A read ends wherever a document or a sequence does.
    pieces = documents + sequences.samples
    sample_is = f"{sequences.sample_is}, cut from {documents:,} documents"
    return replace(sequences, piece_bytes=dataset.bytes / pieces, sample_is=sample_is)


#: A sequence, from a `.bin` with its `.idx`.
FORMAT = Format(
    "megatron",
    claims=_claims,
    holds_tokens=True,
    interpret=_interpret,
    count=_count,
    accesses=("mmap", "random", "stream"),
)
