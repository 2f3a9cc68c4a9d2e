"""Where samples lie within a file, for a loader that fetches them one by one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

#: An array with fewer bytes a row, such as labels or offsets, is so small that it stays in the page cache.
BULK_ROW_BYTES = 64


class Extent(NamedTuple):
    offset: int
    length: int


class Layout:
    """Where the pieces of one file lie. A piece is a sample, unless the dataset has `sample_bytes`.

    This one spreads them evenly. The storage cannot tell that from the true places, and it needs no index.
    """

    #: Whether the usual loader opens the file for each sample.
    reopens = False

    def __init__(self, size: int, pieces: int) -> None:
        self.size, self.pieces = size, pieces

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        """`peek` reads from an index in the file, which stays in the page cache as it would in a real job."""
        start, end = (self.size * at // self.pieces for at in (piece, piece + 1))
        return [Extent(start, end - start)]

    def fields(self, contents: Sequence[bytes]) -> dict[str, bytes | memoryview]:
        """A sample's fields, from the contents of its extents."""
        return {}


class WholeFileLayout(Layout):
    """The file is one chunk, as in Zarr, which is opened and read whole for any of its samples."""

    reopens = True

    def extents(self, piece: int, peek: Callable[[Extent], bytes]) -> Sequence[Extent]:
        return [Extent(0, self.size)]
