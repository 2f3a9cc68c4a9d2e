"""One opaque sample a file: arrays, video, audio."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets import store
from feedcheck.datasets.model import Damage, Format, Sample, Standing, TextFile

_CHUNK_BYTES = 1 << 20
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
        if damage := damage_in_head(path, head := file.read(_CHUNK_BYTES)):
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
    return Standing.UNLIKELY if files <= 4 else Standing.DOUBTFUL


FORMAT = Format(
    "files", lambda head: False, standing=_standing, verify_file=_verify, write_sample=_write, overhead_bytes=500
)
