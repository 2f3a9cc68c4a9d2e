"""Files in no known format. Each is one sample, unless the user gives a sample's size."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedcheck.base.progress import Listener, Progress
from feedcheck.base.units import format_bytes
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Standing
from feedcheck.datasets.model import Damage, Dataset, Sample, SampleOptions, TextFile
from feedcheck.datasets.names import ARRAY_SUFFIXES, LOOSE_SUFFIXES, suffix_of
from feedcheck.runs.codes import Code

_CHUNK_BYTES = 1 << 20
_FEW_FILES = 4
#: Larger arrays are more often shards than samples. An npz may be a scan of this size, as in MLPerf's 3D U-Net.
_MOST_ARRAY_BYTES, _MOST_NPZ_BYTES = 32e6, 1e9
_ZARR_CHUNK = re.compile(r"(.*?)(/c)?([/.]\d+)+")
_TEXT = bytes([9, 10, 12, 13, *range(32, 256)])


def damage_in_head(path: str, head: bytes) -> Damage | None:
    """Why a file that begins like this is no sample."""
    if head.startswith(b"version https://git-lfs"):
        return Damage(path, "is a Git LFS pointer, not the data itself", "Run git lfs pull")
    if not head:
        return Damage(path, "is empty")
    if not head.translate(None, _TEXT) or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return TextFile(path, "is text, not data")
    return None


def _write(folder: Path, sample: Sample) -> Path:
    path = (folder / sample.name).with_suffix(".npz")
    np.savez(path, x=np.frombuffer(sample.jpeg, np.uint8), y=sample.label)
    return path


def _verify(path: str, tell: Listener) -> None:
    with store.opened(path) as file:
        head = file.read(_CHUNK_BYTES)
        if damage := damage_in_head(path, head):
            raise damage
        if head.startswith(b"PK") or path.lower().endswith(".npz"):
            try:
                if member := zipfile.ZipFile(io.BufferedReader(file, _CHUNK_BYTES)).testzip():  # type: ignore[type-var]
                    raise Damage(path, f"its member {member} has a wrong CRC")
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
                raise Damage(path, "is not a whole zip archive") from None
            return
        while file.read(_CHUNK_BYTES):
            tell(Progress("Verifying"))


def _standing(files: int) -> Standing:
    """Unknown files may be anything, and a few of them are likely a model's weights."""
    return Standing.UNLIKELY if files <= _FEW_FILES else Standing.POSSIBLE


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    few = dataset.files[:64]
    if _is_zarr_chunk(few[0]):
        return _as_zarr(dataset, options)
    unclear = [path for path in few if not _is_one_sample(path, dataset)]
    if options.whole_files or len(unclear) <= len(few) // 10:
        said = "a whole file; if one holds several, give --sample-size" if suffix_of(few[0]) in ARRAY_SUFFIXES else None
        return replace(dataset, sample_is=dataset.sample_is or said)
    reason = f"{unclear[0]} is in no format that feedcheck knows, and may hold any number of samples"
    if ".mds." in unclear[0]:
        reason = f"{unclear[0]} is a compressed MDS shard, and the unpacked shards would do as DATA"
    elif suffix_of(unclear[0]) in (".npy", ".bin"):
        reason += ". If it holds tokens, give --format tokens"
    return dataset.with_unknown_sample(reason)


def _is_zarr_chunk(path: str) -> bool:
    """A chunk is named by its numbers, and lies below the file that describes its array."""
    if not (match := _ZARR_CHUNK.fullmatch(path)):
        return False
    folders = (path[:at] for at in range(len(match[1]), len(path)) if path[at] == "/")
    return any(store.exists(f"{folder}/{name}") for folder in folders for name in (".zarray", "zarr.json"))


def _as_zarr(dataset: Dataset, options: SampleOptions) -> Dataset:
    reason = f"{dataset.files[0]} is a chunk of a Zarr array, which may hold any number of samples"
    dataset = dataset.with_unknown_sample(reason)
    chunk_bytes = dataset.bytes / len(dataset.files)
    if not options.sample_bytes or options.access == "stream" or chunk_bytes < 2 * options.sample_bytes:
        return dataset
    message = (
        f"Zarr reads a whole chunk, here of about {format_bytes(chunk_bytes)}, for each shuffled sample, and so does "
        "feedcheck. If your loader goes through the chunks in order, give --access stream."
    )
    return replace(dataset, chunk_bytes=chunk_bytes).with_notice(Code.WHOLE_CHUNKS, message)


def _is_one_sample(path: str, dataset: Dataset) -> bool:
    if (suffix := suffix_of(path.removesuffix(".gz"))) not in ARRAY_SUFFIXES:
        return suffix in LOOSE_SUFFIXES
    most_bytes = _MOST_NPZ_BYTES if suffix == ".npz" else _MOST_ARRAY_BYTES
    return len(dataset.files) > _FEW_FILES and dataset.bytes / len(dataset.files) <= most_bytes


#: A file that is plainly one sample, such as npz, audio or a scan.
FORMAT = Format(
    "files",
    standing=_standing,
    interpret=_interpret,
    verify_file=_verify,
    divides=lambda options: bool(options.sample_bytes),
    count=lambda path, size: 1,
    accesses=("random", "stream", "mmap"),
    write_sample=_write,
    overhead_bytes=500,
)
