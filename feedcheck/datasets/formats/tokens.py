"""Bare token files, as nanoGPT's: numbers of 16 or 32 bits, which a loader maps and cuts into sequences."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from feedcheck.base.paths import is_url
from feedcheck.datasets import store
from feedcheck.datasets.model import Dataset, Format, Sample, Sampling, Standing
from feedcheck.datasets.names import suffix_of
from feedcheck.datasets.sampling import cut_into

SEQUENCE_LENGTH = 8192
_SUFFIXES = (".bin", ".npy", ".ds", ".tokens")
#: The largest vocabularies that are kept in each width, in bytes.
_MOST_IDS = {4: 1 << 19, 2: 65_100}
#: Common words have low numbers. Of weights in 16 bits, only about one in a hundred would read as so low a number.
_LOW_ID, _LEAST_LOW_SHARE = 4096, 0.03
#: llm.c and NumPy put a header first, which is no longer than this.
_HEADER_BYTES = 1024
#: A smaller file of such numbers may be one tokenized sample.
_LEAST_BYTES = 200_000
_NPY_OF_TOKENS = re.compile(rb"\x93NUMPY.*'descr': '<[ui]([248])'.*'shape': \(\d+,\)", re.DOTALL)
_LLAMA_VOCABULARY = 128_256


def _width_of(head: bytes) -> int | None:
    """The bytes of a token, or None if these do not look like tokens."""
    if head.startswith(b"\x93NUMPY"):
        declared = _NPY_OF_TOKENS.match(head[:_HEADER_BYTES])
        return int(declared[1]) if declared else None
    body = head[_HEADER_BYTES : len(head) // 4 * 4]
    for width, most in _MOST_IDS.items():
        ids = np.frombuffer(body, f"<u{width}")
        if len(np.unique(ids)) > 16 and ids.max() < most:
            return width if width == 4 or np.mean((ids > 0) & (ids < _LOW_ID)) >= _LEAST_LOW_SHARE else None
    return None


def _claims(path: str, head: bytes) -> bool:
    if suffix_of(path) not in _SUFFIXES or not _width_of(head):
        return False
    return is_url(path) or os.stat(path).st_size >= _LEAST_BYTES


def as_sequences(dataset: Dataset, token_bytes: int, sampling: Sampling) -> Dataset:
    length = sampling.sequence_length or SEQUENCE_LENGTH
    return cut_into(dataset, length * token_bytes, f"a sequence of {length:,} tokens of {8 * token_bytes} bits")


def _interpret(dataset: Dataset, sampling: Sampling) -> Dataset:
    # Only --format tokens brings other files here. Most vocabularies that need no header fit 16 bits.
    sequences = as_sequences(dataset, _width_of(store.read_at(dataset.files[0], 0, 4096)) or 2, sampling)
    return replace(sequences, piece_bytes=None)


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        random = np.random.default_rng(list(sample.jpeg[-34:]))
        file.write(random.integers(0, _LLAMA_VOCABULARY, len(sample.jpeg) // 4, "<u4").tobytes())


FORMAT = Format(
    "tokens",
    claims=_claims,
    holds_tokens=True,
    takes_any=True,
    # Label arrays look like tokens too.
    standing=lambda files: Standing.DOUBTFUL,
    interpret=_interpret,
    count=lambda path, size: 1,
    accesses=("mmap", "random", "stream"),
    write_shard=_write,
    shard_suffix=".bin",
    usual_sample_bytes=4 * SEQUENCE_LENGTH,
)
