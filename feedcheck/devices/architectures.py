"""The models that a framework does not ship, described once for all frameworks to build."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

CLASSES = 1000


@dataclass(frozen=True)
class Conv:
    """A convolution, batch normalization unless `plain`, and a ReLU."""

    filters: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    same: bool = True
    plain: bool = False


@dataclass(frozen=True)
class Pooling:
    """3 x 3. A max pool halves the picture, and an average pool keeps its size."""

    kind: Literal["max", "average"]


@dataclass(frozen=True)
class Branches:
    """Runs each branch on the input, and joins their channels."""

    branches: tuple[list["Layer"], ...]


Layer: TypeAlias = Conv | Pooling | Branches

_MAX, _AVERAGE = Pooling("max"), Pooling("average")


def _split(*branches: list[Layer]) -> Branches:
    return Branches(branches)


def _valid(filters: int, stride: int = 1) -> Conv:
    return Conv(filters, (3, 3), stride, same=False)


def alexnet() -> list[Layer]:
    """The convolutions of Krizhevsky's one-tower AlexNet (2014). Two layers of 4,096 follow them."""
    last = [Conv(filters, (3, 3), plain=True) for filters in (384, 256, 256)]
    return [Conv(64, (11, 11), 4, plain=True), _MAX, Conv(192, (5, 5), plain=True), _MAX, *last, _MAX]


def inception4() -> list[Layer]:
    """Inception-v4 (Szegedy et al., 2016), up to its global average pool."""
    square, wide, tall = (3, 3), (1, 7), (7, 1)
    stem: list[Layer] = [
        _valid(32, 2),
        _valid(32),
        Conv(64, square),
        _split([_MAX], [_valid(96, 2)]),
        _split([Conv(64), _valid(96)], [Conv(64), Conv(64, wide), Conv(64, tall), _valid(96)]),
        _split([_valid(192, 2)], [_MAX]),
    ]
    a = _split(
        [Conv(96)], [Conv(64), Conv(96, square)], [Conv(64), Conv(96, square), Conv(96, square)], [_AVERAGE, Conv(96)]
    )
    reduce_a = _split([_valid(384, 2)], [Conv(192), Conv(224, square), _valid(256, 2)], [_MAX])
    b = _split(
        [Conv(384)],
        [Conv(192), Conv(224, wide), Conv(256, tall)],
        [Conv(192), Conv(192, tall), Conv(224, wide), Conv(224, tall), Conv(256, wide)],
        [_AVERAGE, Conv(128)],
    )
    reduce_b = _split(
        [Conv(192), _valid(192, 2)], [Conv(256), Conv(256, wide), Conv(320, tall), _valid(320, 2)], [_MAX]
    )
    fork = _split([Conv(256, (1, 3))], [Conv(256, (3, 1))])
    c = _split(
        [Conv(256)], [Conv(384), fork], [Conv(384), Conv(448, (3, 1)), Conv(512, (1, 3)), fork], [_AVERAGE, Conv(256)]
    )
    return [*stem, *[a] * 4, reduce_a, *[b] * 7, reduce_b, *[c] * 3]
