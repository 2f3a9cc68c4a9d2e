"""What a format must offer and what it may, such as where its samples lie and rows from all over a table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from feedcheck.base.extras import Extra
from feedcheck.base.progress import Listener
from feedcheck.datasets import store
from feedcheck.datasets.model import ACCESSES, Access, Dataset, Sample, SampleContents, SampleOptions

#: An array with fewer bytes a row, such as labels or offsets, is so small that it stays in the page cache.
BULK_ROW_BYTES = 64
T = TypeVar("T")

#: Where a table can be read only from its start, so many unpacked bytes are passed over for each stretch.
SKIPPED_BYTES = 1 << 20


_NUMBERED_SHARD = re.compile(r"(.*\D)(\d+)(-of-(\d{1,6})(?!\d)[^/]*)")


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

    @property
    def stored_piece_bytes(self) -> float:
        """How much of the file one piece stands for, which may differ from what is read for it."""
        return self.size / self.pieces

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


class Splitter:
    """Finds the samples in a shard that arrives as consecutive chunks. It raises `Damage` where it cannot go on.

    This one serves formats with no splitter. It gives each chunk's size, and the reader cuts those into samples.
    """

    #: If this is a list, each sample is added to it. Else nothing but headers is copied.
    collected: list[SampleContents] | None = None

    def feed(self, chunk: memoryview) -> list[int]:
        """Gives the stored sizes of the samples that end in this chunk."""
        return [len(chunk)]

    def end(self) -> list[int]:
        """Gives the stored sizes of the samples that end with the file."""
        return []

    def skip(self) -> int:
        """Passes over bytes that it need not see, and says how many."""
        return 0


class Standing(IntEnum):
    """How likely some files are to be the dataset, when files of other formats lie beside them."""

    #: They are the data only if there is nothing else at all.
    ILLUSTRATION = auto()
    #: They are the data only if there is nothing better.
    UNLIKELY = auto()
    #: They give way to likely files, unless they have far more bytes.
    POSSIBLE = auto()
    LIKELY = auto()


class Outline(NamedTuple):
    """What a shard's first samples look like. It shows whether two shards hold different parts of the same samples."""

    #: The name of the largest field.
    main_field: str = ""
    #: The samples' names, in a format that has such.
    keys: frozenset[str] = frozenset()
    #: Whether each sample comes with its class or caption, and so is complete.
    has_labels: bool = False

    @classmethod
    def of_fields(cls, fields: Mapping[str, object]) -> "Outline":
        sizes = {
            name: len(value if isinstance(value, bytes | memoryview) else str(value)) for name, value in fields.items()
        }
        return cls(max(sizes, key=sizes.__getitem__, default=""))


def announced_by_name(path: str) -> list[str]:
    """The shards that a name like `data-00001-of-00004.arrow` tells of. Their numbers may start at 0 or at 1."""
    if not (match := _NUMBERED_SHARD.fullmatch(path)):
        return []
    start, number, end, count = match.groups()
    paths = [f"{start}{each:0{len(number)}}{end}" for each in range(int(count) + 1)]
    return paths[1:] if store.exists(paths[-1]) else paths[:-1]


@dataclass(frozen=True)
class Format:
    """A format with a `splitter` or a `count` has many samples a file, and one with neither has one.

    A format with `divides` has either, as the user's options decide.
    """

    name: str
    #: Takes the first 4 KiB of a file.
    recognizes: Callable[[bytes], bool] = lambda head: False
    #: A file that ends in one of these, and that no format recognizes, is damaged.
    suffixes: frozenset[str] = frozenset()
    #: What such a file should have been, for the message. By default it is "a .SUFFIX file".
    noun: str | None = None
    #: For a format with no signature. It takes a file's path and its first bytes, and may look beside the file.
    claims: Callable[[str, bytes], bool] = lambda path, head: False
    #: Suffixes that usually mark notes or archives, but that its files may have too.
    shared_suffixes: frozenset[str] = frozenset()
    #: Whether its samples are sequences of tokens.
    holds_tokens: bool = False
    #: Whether `--format` makes any unknown file one of these.
    takes_any: bool = False
    #: Takes the number of files that were found in this format.
    standing: Callable[[int], Standing] = lambda files: Standing.LIKELY
    #: The library without which its samples cannot be told apart, and whether that is possible at a URL.
    extra: Extra | None = None
    local_only: bool = False
    #: Once the samples are counted, it may change what a sample is, or find that unknown.
    interpret: Callable[[Dataset, SampleOptions], Dataset] = lambda dataset, options: dataset

    # For one sample a file.
    #: Whether the file is an encoded picture, which readers can decode.
    is_picture: bool = False
    #: For other files that can be decoded: takes the contents and the path, and gives a Pillow image.
    decode_file: Callable[[bytes, str], Any] | None = None
    #: The library without which its files can be neither decoded nor generated.
    codec: Extra | None = None
    #: Reads a whole file for `inspect --verify`, and raises `Damage`. By default it need only be readable.
    verify_file: Callable[[str, Listener], None] | None = None
    #: Set if a file is one sample unless the user's options divide it, which this tells.
    divides: Callable[[SampleOptions], bool] | None = None

    # For many samples a file.
    #: Takes a shard's path and size, and finds the samples as it streams by. Without one, they go by their mean size.
    splitter: Callable[..., Splitter] | None = None
    #: Whether the splitter can skip from one sample's header to the next.
    has_headers: bool = True
    may_be_gzipped: bool = False
    #: What must follow a shard's last sample.
    trailer: bytes = b""
    #: Looks at the first shards before any is counted, and adds to the dataset what the counting must know.
    examine: Callable[[Dataset, SampleOptions], Dataset] = lambda dataset, options: dataset
    #: Takes one shard's path, and gives those of all the shards that the dataset should have, if it says.
    announced: Callable[[str], list[str]] = announced_by_name
    #: For text: takes a shard's path, and gives the bytes that each stored byte unpacks to.
    expansion: Callable[[str], float] = lambda path: 1
    #: For a table: takes a shard's path and size, and gives the mean tokens in a row, if its rows hold any.
    tokens_a_row: Callable[[str, int], float | None] = lambda path, size: None
    #: For a table: takes the dataset, a shard's path and size, and how many rows to fetch at once. It gives the rows as
    #: nested lists and dicts, which need hold only their strings and bytes.
    rows: Callable[[Dataset, str, int, int], Iterator[object]] | None = None
    #: A format with `rows` has this too. It takes the dataset, a shard's path and size, and numbers of places and of
    #: rows. It gives so many rows at each place, from the shard's start to its end, as far as that is cheap.
    spread_rows: Callable[[Dataset, str, int, int, int], Iterator[object]] | None = None
    #: Takes the dataset, and a shard's path and size. Without one, the first row or sample gives the outline.
    outline: Callable[[Dataset, str, int], Outline] | None = None
    #: For a format that lists its contents. It takes a shard's path and size, and gives its samples.
    count: Callable[..., int] | None = None
    #: With more files than this, `count` is asked about a sample of them.
    most_counted: int = 4096
    #: For files that may end in space that is not in use yet: the size of the rest.
    used_bytes: Callable[[str], int] | None = None
    #: Takes a shard's path and size, and gives its first sample's fields, where a splitter would read much for that.
    first_fields: Callable[[str, int], dict[str, bytes | memoryview]] | None = None
    #: For a format with no splitter: takes a shard's path and size, and gives all of its samples in order.
    contents: Callable[[str, int], Iterator[SampleContents]] | None = None
    #: Takes a shard's path and size, and a smaller size. Gives its leading samples as a valid shard of about that size.
    leading: Callable[[str, int, float], bytes] | None = None
    #: How it can be read. The first is how its usual loader does.
    accesses: tuple[Access, ...] = ACCESSES
    #: Takes a shard's path and size, and the feature to decode, if any. Without one, samples are spread evenly.
    layout: Callable[[str, int, str | None], Layout] | None = None

    # For `generate`, which refuses a format that has neither writer.
    write_shard: Callable[[BinaryIO, Iterator[Sample]], None] | None = None
    #: Takes the folder, and gives the file.
    write_sample: Callable[[Path, Sample], Path] | None = None
    shard_suffix: str = ""
    #: What labels and framing add to a generated JPEG.
    overhead_bytes: int = 0
    #: The size of a generated sample, where ImageNet's would make no sense.
    usual_sample_bytes: int | None = None
    #: The least mean size of the files that `write_sample` can make.
    least_file_bytes: int = 1000

    @property
    def sharded(self) -> bool:
        return bool(self.splitter or self.count) and not self.divides

    @property
    def shows_fields(self) -> bool:
        """Whether a sample's contents can be had, and so searched for a picture."""
        return bool(self.contents or (self.splitter and self.has_headers))


def stretches(total: int, count: int, length: int) -> list[range]:
    """Up to `count` evenly spaced stretches of `length` items among `total`. They do not overlap."""
    if total <= count * length:
        return [range(total)]
    starts = ((total - length) * number // max(1, count - 1) for number in range(count))
    return [range(start, start + length) for start in starts]


def spread(items: Sequence[T], count: int, length: int = 1) -> list[T]:
    """Picks `length` neighbouring items at each of up to `count` evenly spaced places."""
    return [items[at] for stretch in stretches(len(items), count, length) for at in stretch]
