"""Baseline JPEGs of noise, with ImageNet's sizes, written without an encoder.

The Huffman tables make each code and its value bits exactly one byte, and each block exactly 22
bytes with no end-of-block code. Random bytes below 0xFE are therefore a valid scan: a decoder does
its full work on them, and an array can neither compress nor deduplicate them.
"""

import math
import struct
from functools import cache

import numpy as np
from numpy.typing import NDArray

# Percentiles 5, 25, 50, 75, 95, 99 and 100 are those of 1,000 ImageNet files, one of each class.
# The others shape the curve so that it has their mean too.
_PERCENTILES = (0, 5, 25, 50, 75, 85, 90, 95, 97, 99, 99.8, 100)
_KILOBYTES = (2, 16, 57, 107, 146, 166, 182, 212, 252, 374, 480, 724)
MEAN_BYTES, LEAST_BYTES = 109_600, 2000
#: This has room for the headers and one unit of pixels.
SMALLEST_BYTES = 400
_MOST_SEGMENT_BYTES = 65_000
_GREY_FRACTION = 0.023
_USUAL_SHAPES = ((500, 375), (500, 333))

#: A DC byte, then 21 AC bytes that each skip two zeros, fill a block's 64 coefficients.
_BLOCK_BYTES = 22
_HEADER_ROOM = 200
_VALUE_BITS = (7, 6, 5, 4, 3, 2, 1)
#: numpy compares two arrays several times faster than an array and a number.
_HIGHEST = np.full(1 << 20, 0xFD, np.uint8)
#: The byte that has the same code and the opposite value.
_NEGATED = np.array([byte ^ (1 << (255 - byte).bit_length() - 1) - 1 for byte in range(254)], np.uint8)


def sizes(count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """One size from each of `count` equal slices of the spread, so that even few have the right mean."""
    percentiles = (rng.permutation(count) + rng.random(count)) * 100 / count
    return (np.interp(percentiles, _PERCENTILES, _KILOBYTES) * 1000).astype(np.int64)


def noise_jpeg(size_bytes: int, rng: np.random.Generator) -> tuple[bytes, int, int]:
    """A JPEG of exactly this size, with its width and height."""
    # Colour is 4:2:0: a unit of 16 x 16 pixels is four luma blocks and two of chroma.
    side, blocks = (8, 1) if rng.random() < _GREY_FRACTION else (16, 6)
    width, height = _shape((size_bytes - _HEADER_ROOM) // (blocks * _BLOCK_BYTES), side)
    scan_bytes = _units(width, height, side) * blocks * _BLOCK_BYTES
    noise = rng.bit_generator.random_raw(size_bytes // 8 + 1).view(np.uint8)
    scan = noise[:scan_bytes]
    np.minimum(scan, _HIGHEST[: len(scan)] if len(scan) <= len(_HIGHEST) else np.uint8(0xFD), out=scan)
    # DC values are differences. Each second unit undoes the first, which keeps their sum in range.
    dc = scan.reshape(-1, blocks, _BLOCK_BYTES)[:, :, 0]
    dc[1::2] = _NEGATED[dc[:-1:2]]
    head = _header(width, height, grey=blocks == 1)
    room = size_bytes - len(head) - scan_bytes - 4
    pieces = [noise[scan_bytes : scan_bytes + room]]
    if room > _MOST_SEGMENT_BYTES:
        pieces = np.array_split(pieces[0], room // _MOST_SEGMENT_BYTES + 1)
    comment = b"".join(_segment(0xFE, piece[4:].tobytes()) for piece in pieces)
    return b"".join((b"\xff\xd8", head[:18], comment, head[18:], scan.data, b"\xff\xd9")), width, height


def _units(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _shape(units: int, side: int) -> tuple[int, int]:
    """A picture of at most this many units; a comment of random bytes makes up the rest of the size."""
    for shape in _USUAL_SHAPES:
        if 0.85 * units <= _units(*shape, side) <= units:
            return shape
    rows = max(1, round(math.sqrt(units * 0.75)))
    return units // rows * side, rows * side


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


@cache
def _header(width: int, height: int, grey: bool) -> bytes:
    components = [(1, 0x11)] if grey else [(1, 0x22), (2, 0x11), (3, 0x11)]
    code_counts = bytes([1] * len(_VALUE_BITS)).ljust(16, b"\0")
    frame = struct.pack(">BHHB", 8, height, width, len(components))
    return b"".join(
        (
            _segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0"),
            _segment(0xDB, b"\0" + b"\1" * 64),
            _segment(0xC0, frame + b"".join(bytes([id, sampling, 0]) for id, sampling in components)),
            _segment(0xC4, b"\x00" + code_counts + bytes(_VALUE_BITS)),
            _segment(0xC4, b"\x10" + code_counts + bytes(0x20 | bits for bits in _VALUE_BITS)),
            _segment(0xDA, bytes([len(components), *(n for id, _ in components for n in (id, 0)), 0, 63, 0])),
        )
    )
