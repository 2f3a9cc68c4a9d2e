"""Loose image files: flat, or one folder a class."""

from pathlib import Path

from feedcheck.base.progress import Listener
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Standing
from feedcheck.datasets.model import Damage, Sample
from feedcheck.datasets.names import IMAGE_SUFFIXES
from feedcheck.datasets.pictures import is_picture, open_picture


def _write(folder: Path, sample: Sample) -> Path:
    (path := folder / sample.name).write_bytes(sample.jpeg)
    return path


def _verify(path: str, tell: Listener) -> None:
    open_picture(content := store.contents(path), path, small=True)
    if not is_picture(content[:16]):
        # Pillow opens a GIF or a TIFF with any name, but DALI and tf.data may not.
        raise Damage(path, "is not the JPEG, PNG, WebP or BMP that its name says", "Convert it, or leave it out")


def _standing(files: int) -> Standing:
    """A few pictures are likely plots."""
    return Standing.ILLUSTRATION if files < 10 else Standing.LIKELY


#: A JPEG, PNG, WebP or BMP file, with its other files, such as a mask.
FORMAT = Format(
    "images",
    is_picture,
    IMAGE_SUFFIXES,
    noun="an image",
    standing=_standing,
    is_picture=True,
    verify_file=_verify,
    write_sample=_write,
)
