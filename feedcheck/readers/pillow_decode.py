"""Decoding, resizing and distortions without a framework."""

import math
import random

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from feedcheck.datasets.pictures import open_picture
from feedcheck.readers.protocol import Decoding

Picture = NDArray[np.uint8]


def decode(encoded: bytes | memoryview, decoding: Decoding, path: str, place: str | None = None) -> Picture:
    return resized(open_picture(encoded, path, place), decoding)


def resized(image: Image.Image, decoding: Decoding) -> Picture:
    size = (decoding.image_size, decoding.image_size)
    if not decoding.distort:
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    image = image.resize(size, Image.Resampling.BILINEAR, box=_random_box(*image.size))
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Color):
        image = enhancer(image).enhance(random.uniform(0.75, 1.25))
    return np.asarray(image)


def _random_box(width: int, height: int) -> tuple[float, float, float, float]:
    area, aspect = width * height * random.uniform(0.08, 1), random.uniform(3 / 4, 4 / 3)
    box_width, box_height = min(width, math.sqrt(area * aspect)), min(height, math.sqrt(area / aspect))
    left, top = random.uniform(0, width - box_width), random.uniform(0, height - box_height)
    return left, top, min(width, left + box_width), min(height, top + box_height)
