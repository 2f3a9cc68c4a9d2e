"""HDF5, through h5py. A sample is a row of the largest array, and of the others that have as many rows."""

import math
from array import array as Numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedcheck.base.extras import HDF5
from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets import store
from feedcheck.datasets.declaration import BULK_ROW_BYTES, Extent, Format, Layout, Outline, Standing
from feedcheck.datasets.model import Dataset, SampleOptions, refused_by_library

_MAGIC = b"\x89HDF\r\n\x1a\n"
#: A file with more arrays than this has one for each sample, or each episode, and which it is cannot be told.
_MOST_ARRAYS = 256
#: The rows must make up this fraction of the file's arrays.
_MOST_OF_IT = 0.5
_FEW_FILES, _VERIFIED_BYTES = 8, 64 << 20


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import h5py

    with store.opened(path):  # It raises `Damage` for a file that is gone or unreadable.
        pass
    try:
        # A lock would keep a writer out, and NFS may refuse it.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, RuntimeError, KeyError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise refused_by_library(path, "HDF5", error) from None


def _arrays_in(file: Any, most: float = _MOST_ARRAYS) -> list[Any]:
    """Lists the file's arrays that are not empty. It stops as soon as it has more than `most`."""
    import h5py

    arrays = []

    def note(name: str, item: Any) -> bool | None:
        if isinstance(item, h5py.Dataset) and item.shape and item.size:
            arrays.append(item)
        return len(arrays) > most or None

    file.visititems(note)
    return arrays


def _row_arrays(file: Any) -> list[Any]:
    """The arrays whose rows make the samples, the largest first. There are none if that is not clear."""
    arrays = sorted(_arrays_in(file), key=lambda array: -array.nbytes)
    if not arrays or len(arrays) > _MOST_ARRAYS or arrays[0].dtype.hasobject:
        return []
    rows = [array for array in arrays if len(array) == len(arrays[0])]
    return rows if sum(array.nbytes for array in rows) > _MOST_OF_IT * sum(array.nbytes for array in arrays) else []


def _count(path: str, size: int) -> int:
    with _opened(path) as file:
        return len(arrays[0]) if (arrays := _row_arrays(file)) else 1


def _outline(dataset: Dataset, path: str, size: int) -> Outline:
    with _opened(path) as file:
        arrays = _row_arrays(file)
        # A file that has labels beside its rows is complete, whatever its arrays are called.
        return Outline(f"{arrays[0].name} {arrays[0].shape[1:]}" if len(arrays) == 1 else "")


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    path = dataset.files[0]
    with _opened(path) as file:
        arrays = _row_arrays(file)
        # Rows have labels. Without any, each of many files may be one picture or volume.
        if arrays and (len(dataset.files) <= _FEW_FILES or len(arrays[0]) == 1 or any(x.ndim == 1 for x in arrays)):
            names, rows_a_chunk = " and ".join(array.name for array in arrays[:3]), (arrays[0].chunks or (1,))[0]
            chunk_bytes = dataset.mean_sample_bytes * min(rows_a_chunk, len(arrays[0])) if rows_a_chunk > 1 else None
            return replace(dataset, sample_is=f"a row of {names}", chunk_bytes=chunk_bytes)
        if options.whole_files:
            return replace(dataset, samples=len(dataset.files), shard_sizes=None, exact=True, sample_is="a whole file")
        if not arrays:
            return dataset.with_unknown_sample(f"No arrays of {path} have rows that make up most of it")
        name, shape = arrays[0].name, arrays[0].shape
        reason = f"{name} in {path} has the shape {shape}, which may be one sample or {shape[0]:,}"
        return dataset.with_unknown_sample(reason)


@dataclass(frozen=True)
class _Contiguous:
    offset: int
    row_bytes: int
    #: The library reads at least this much, into a buffer that a shuffled loader never gains from.
    least_bytes: int

    def extents(self, row: int) -> list[Extent]:
        return [Extent(self.offset + row * self.row_bytes, max(self.row_bytes, self.least_bytes))]


@dataclass(frozen=True)
class _Chunked:
    #: For each chunk that was written, in order: its first row, its offset and its stored size.
    chunks: Any
    rows_a_chunk: int
    #: A chunk is read whole, unless it is neither compressed nor small enough for the library's cache.
    whole: bool

    def extents(self, row: int) -> list[Extent]:
        within = row % self.rows_a_chunk
        start, end = self.chunks[0].searchsorted([row - within, row - within + 1])
        own = zip(*self.chunks[1:, start:end].tolist(), strict=True)
        if self.whole:
            return [Extent(offset, size) for offset, size in own]
        return [Extent(at + size // self.rows_a_chunk * within, size // self.rows_a_chunk) for at, size in own]


def _place_of(array: Any) -> _Contiguous | _Chunked | None:
    """Finds where an array lies in the file. Gives None if it lies elsewhere, such as in other files."""
    settings = array.file.id.get_access_plist()
    if array.chunks is None:
        if (offset := array.id.get_offset()) is None:
            return None
        return _Contiguous(offset, array.nbytes // len(array), settings.get_sieve_buf_size())
    found = Numbers("q")
    array.id.chunk_iter(lambda chunk: found.extend((chunk.chunk_offset[0], chunk.byte_offset, chunk.size)))
    chunks = np.frombuffer(found, np.int64).reshape(-1, 3)
    cached = math.prod(array.chunks) * array.dtype.itemsize <= settings.get_cache()[2]
    whole = cached or array.id.get_create_plist().get_nfilters() > 0
    return _Chunked(chunks[chunks[:, 0].argsort(kind="stable")].T.copy(), array.chunks[0], whole)


class _Hdf5Layout(Layout):
    def __init__(self, path: str, size: int, feature: str | None) -> None:
        with _opened(path) as file:
            arrays = _row_arrays(file)
            bulk = [array for array in arrays if array.nbytes >= BULK_ROW_BYTES * len(array)] or arrays
            super().__init__(size, len(arrays[0]) if arrays else 1)
            self._places = list(filter(None, map(_place_of, bulk)))

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        own = [extent for place in self._places for extent in place.extents(piece)]
        return [Extent(at, min(length, self.size - at)) for at, length in own] or super().extents(piece, peek)


def _verify(path: str, tell: Listener) -> None:
    """Reading every array checks its compression and its checksums, where it has any."""
    with _opened(path) as file:
        for array in _arrays_in(file, math.inf):
            step = max(1, _VERIFIED_BYTES * len(array) // array.nbytes)
            for first in range(0, len(array), step):
                array[first : first + step]
                tell(Progress("Verifying"))


#: A row of the largest array, with the same row of other arrays that are as long.
FORMAT = Format(
    "hdf5",
    # MATLAB puts a block of its own first.
    lambda head: _MAGIC in (head[:8], head[512:520]),
    frozenset({".h5", ".hdf5"}),
    # One file may be a model's weights.
    standing=lambda files: Standing.POSSIBLE if files == 1 else Standing.LIKELY,
    extra=HDF5,
    local_only=True,
    interpret=_interpret,
    verify_file=_verify,
    outline=_outline,
    count=_count,
    most_counted=512,
    accesses=("random", "mmap", "stream"),
    layout=_Hdf5Layout,
)
