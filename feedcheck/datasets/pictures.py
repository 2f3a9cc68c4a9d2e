"""Encoded pictures, opened with Pillow."""

import io
from typing import Any

from feedcheck.datasets.model import Damage, SampleContents

_JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"


def is_picture(head: bytes) -> bool:
    """JPEG, PNG, WebP and BMP: what all readers decode."""
    return (
        head.startswith((_JPEG_START, b"\x89PNG\r\n\x1a\n"))
        or (head[:4] == b"RIFF" and head[8:12] == b"WEBP")
        or (head[:2] == b"BM" and head[6:10] == bytes(4))
    )


def check_whole(content: bytes | memoryview, path: str) -> None:
    """For a picture that lacks a JPEG's last two bytes. Cameras append data, so only decoding can tell."""
    if content[:3] == _JPEG_START:
        open_picture(content, path, small=True)


def picture_in(sample: SampleContents, feature: str | None, path: str) -> bytes | memoryview:
    """Samples may differ in what they call their picture, as `.jpg` beside `.png`."""
    if sample.problem:
        raise Damage(path, f"{sample.place} {sample.problem}")
    others = (value for value in sample.fields.values() if is_picture(bytes(value[:16])))
    return sample.fields.get(feature or "") or next(others, b"")


def open_picture(encoded: bytes | memoryview, path: str, place: str | None = None, small: bool = False) -> Any:
    """`place` names the sample within a shard. `small` still reads all of a JPEG, in a fraction of the time."""
    from PIL import Image  # Only workers that decode pay for loading it.

    try:
        image = Image.open(io.BytesIO(encoded))
        if small:
            image.draft(None, (1, 1))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        cut = encoded[:3] == _JPEG_START and JPEG_END not in bytes(encoded[-4096:])
        problem = "holds no image that can be decoded" + (": its JPEG is cut short" if cut else "")
        raise Damage(path, f"{place} {problem}" if place else problem) from None
