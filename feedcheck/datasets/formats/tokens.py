"""Bare token files, as nanoGPT's: numbers of 16, 32 or 64 bits, which a loader maps and cuts into sequences."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any, BinaryIO

import numpy as np

from feedcheck.base.paths import is_url
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Standing
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.formats.shard_index import index_beside
from feedcheck.datasets.model import Dataset, Sample, SampleOptions
from feedcheck.datasets.names import suffix_of
from feedcheck.datasets.sampling import cut_into

SEQUENCE_LENGTH = 8192
_SUFFIXES = (".bin", ".npy", ".ds", ".tokens")
#: The largest vocabularies that are kept in each width, in bytes.
_MOST_IDS = {8: 1 << 19, 4: 1 << 19, 2: 65_100}
_LEAST_VOCABULARY = 1000
#: Common words have low numbers. Of weights in 16 bits, only about one in a hundred would read as so low a number.
_LOW_ID, _LEAST_LOW_FRACTION = 4096, 0.03
#: llm.c and NumPy put a header first, which is no longer than this.
_HEADER_BYTES = 1024
#: A smaller file of such numbers may be one tokenized sample.
_LEAST_BYTES = 200_000
_NPY_OF_TOKENS = re.compile(rb"\x93NUMPY.*'descr': '<[ui]([248])'.*'shape': \(\d+,\)", re.DOTALL)
_LLAMA_VOCABULARY = 128_256
#: The values are judged in this many stretches, of up to the second number of tokens and at least the third.
_STRETCHES, _STRETCH_TOKENS, _LEAST_JUDGED_TOKENS = 7, 8192, 256
#: Language models have more tokens than this, and sensors of up to 14 bits have fewer levels.
_USUAL_VOCABULARY = 20_000
_MOST_CORRELATION, _MOST_DISTINCT_RUNS = 0.4, 0.95


def _width_of(head: bytes) -> int | None:
    """The bytes of a token, or None if these do not look like tokens."""
    if head.startswith(b"\x93NUMPY"):
        if not (declared := _NPY_OF_TOKENS.match(head[:_HEADER_BYTES])):
            return None
        width = int(declared[1])
        ids = _ids_in(head, width)
        # Negative numbers, as in sound, read as very large ones. Class labels are all small.
        return width if _LEAST_VOCABULARY <= ids.max(initial=0) < _MOST_IDS[width] and _is_text(ids) else None
    width = _widest_fit(head)
    ids = _ids_in(head, width)
    return width if len(np.unique(ids)) > 16 and ids.max() < _MOST_IDS[width] and _is_text(ids) else None


def _ids_in(head: bytes, width: int) -> Any:
    return np.frombuffer(head[_HEADER_BYTES : len(head) // 8 * 8], f"<u{width}")


def _widest_fit(head: bytes) -> int:
    """Guesses the bytes of a token. Narrow numbers that are read as wide ones are far too large for tokens."""
    return next((width for width in (8, 4) if 0 < _ids_in(head, width).max(initial=0) < _MOST_IDS[width]), 2)


def _is_text(ids: Any) -> bool:
    """Whether low numbers are as common as in text. Only in 16 bits can other data pass for tokens."""
    return bool(ids.itemsize > 2 or np.mean((ids > 0) & (ids < _LOW_ID)) >= _LEAST_LOW_FRACTION)


def _claims(path: str, head: bytes) -> bool:
    if suffix_of(path) not in _SUFFIXES or not _width_of(head):
        return False
    return is_url(path) or os.stat(path).st_size >= _LEAST_BYTES


def as_sequences(dataset: Dataset, token_bytes: int, options: SampleOptions) -> Dataset:
    length = options.sequence_length or SEQUENCE_LENGTH
    return cut_into(dataset, length * token_bytes, f"a sequence of {length:,} tokens of {8 * token_bytes} bits")


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    path, size = dataset.first_shard
    eighth = size // 64 * 8
    # Only --format tokens brings a file here whose start does not show the width. It may begin with padding.
    width = _width_of(store.read_at(path, 0, 4096)) or _widest_fit(
        b"".join(store.read_at(path, eighth * part, 4096) for part in range(8))
    )
    if options.format != dataset.format and not _holds_tokens(dataset, width):
        reason = f"{path} holds whole numbers, but they do not look like text. If they are tokens, give --format tokens"
        return replace(dataset, format=OPAQUE).with_unknown_sample(reason)
    return replace(as_sequences(dataset, width, options), piece_bytes=None)


def _holds_tokens(dataset: Dataset, width: int) -> bool:
    """Whether most of some stretches look like text. Pixels, sound and tables can have a token's range too."""
    shards = list(zip(dataset.files[:_STRETCHES], dataset.shard_sizes or (), strict=False))
    is_indexed, votes = _has_unknown_index(shards[0][0]), 0
    for number, (path, size) in zip(range(_STRETCHES), cycle(shards), strict=False):
        content = store.read_at(path, size * number // _STRETCHES // 8 * 8, _HEADER_BYTES + _STRETCH_TOKENS * width)
        ids = _without_padding(_ids_in(content, width))
        if len(ids) >= _LEAST_JUDGED_TOKENS and not _follow_a_pattern(ids):
            votes += bool(ids.max() >= _USUAL_VOCABULARY and not is_indexed) or _repeat_phrases(ids)
    return votes > _STRETCHES / 2


def _has_unknown_index(path: str) -> bool:
    stem = os.path.splitext(path)[0]
    return any(map(store.exists, (index_beside(path), f"{stem}.idx", f"{stem}.index", f"{path}.idx")))


def _without_padding(ids: Any) -> Any:
    values, counts = np.unique(ids, return_counts=True)
    return ids[ids != values[counts.argmax()]] if len(ids) else ids


def _follow_a_pattern(ids: Any) -> bool:
    """Whether values are like those at some fixed distance, as the next pixel or the next row's is. Tokens are not."""
    ranks = np.sort(ids).searchsorted(ids).astype(float)
    ranks -= ranks.mean()
    correlations = np.fft.irfft(np.abs(np.fft.rfft(ranks, 2 * len(ranks))) ** 2)
    return bool(np.abs(correlations[1 : len(ranks) // 2]).max() >= _MOST_CORRELATION * correlations[0])


def _repeat_phrases(ids: Any) -> bool:
    """Whether runs of three values come again more often than they would in another order, as words do."""

    def distinct_runs(values: Any) -> int:
        return len(np.unique(values[:-2] << 40 | values[1:-1] << 20 | values[2:]))

    ids = ids.astype(np.int64)
    return distinct_runs(ids) < _MOST_DISTINCT_RUNS * distinct_runs(np.random.default_rng(0).permutation(ids))


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        random = np.random.default_rng(sample.seed)
        file.write(random.integers(0, _LLAMA_VOCABULARY, len(sample.jpeg) // 4, "<u4").tobytes())


#: A sequence, from a bare `.bin` or a flat `.npy`.
FORMAT = Format(
    "tokens",
    claims=_claims,
    holds_tokens=True,
    takes_any=True,
    # Label arrays look like tokens too.
    standing=lambda files: Standing.POSSIBLE,
    interpret=_interpret,
    count=lambda path, size: 1,
    accesses=("mmap", "random", "stream"),
    write_shard=_write,
    shard_suffix=".bin",
    usual_sample_bytes=4 * SEQUENCE_LENGTH,
)
