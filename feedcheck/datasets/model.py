"""What is known about a dataset, and what a format must offer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import BinaryIO, Protocol

from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener

#: No record or member may be larger. Protocol buffers hold no more.
MAX_RECORD_BYTES = 2**31


@dataclass(frozen=True)
class Dataset:
    format: str
    #: In an order shuffled once, so that any slice is a fair sample.
    files: Sequence[str]
    bytes: int
    samples: int
    #: Whether `bytes` and `samples` were counted, or estimated from a sample.
    exact: bool
    #: Each file's size, if the files are shards.
    shard_sizes: Sequence[int] | None = None
    #: The feature, extension or column that holds an encoded image, if one does.
    image_feature: str | None = None
    gzip: bool = False
    #: The bytes that are surely distinct. Some files may be further links to others without that being known.
    distinct_bytes: int | None = None

    @property
    def mean_sample_bytes(self) -> float:
        return self.bytes / self.samples

    @property
    def sharded(self) -> bool:
        """Whether a file holds many samples, and not just one."""
        return self.shard_sizes is not None

    @property
    def is_remote(self) -> bool:
        return is_url(self.files[0])


class Damage(InputError):
    """Something wrong with one file. A few such are noted, and the work goes on."""

    def __init__(self, path: str, problem: str, fix: str = "Copy it again, or leave it out") -> None:
        super().__init__(path, problem, fix)
        self.path, self.problem, self.fix = path, problem, fix

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}. {self.fix}."


class TextFile(Damage):
    """A file of text. Unless it is named like the data, it is only a note beside it."""


@dataclass(frozen=True)
class SampleContents:
    """A sample's contents, for decoding and for verifying."""

    place: str
    fields: dict[str, bytes | memoryview]
    problem: str | None = None


class Splitter(Protocol):
    """Finds the samples in a shard that arrives as consecutive chunks. It raises `Damage` where it cannot go on."""

    #: If this is a list, each sample is added to it. Else nothing but headers is copied.
    collected: list[SampleContents] | None

    def feed(self, chunk: memoryview) -> list[int]:
        """The stored sizes of the samples that end in this chunk."""

    def end(self) -> list[int]:
        """The same, at the end of the file."""

    def skip(self) -> int:
        """Passes over bytes that it need not see, and says how many."""


@dataclass(frozen=True)
class Sample:
    """A generated training sample."""

    name: str
    label: int
    jpeg: bytes
    width: int
    height: int

    @property
    def synset(self) -> str:
        return f"n{self.label:08d}"


class Standing(IntEnum):
    """How likely some files are to be the dataset, when files of other formats lie beside them."""

    #: They are the data only if there is nothing else at all.
    ILLUSTRATION = auto()
    #: They are the data only if there is nothing better.
    UNLIKELY = auto()
    #: They give way to likely files, unless they have far more bytes.
    DOUBTFUL = auto()
    LIKELY = auto()


@dataclass(frozen=True)
class Format:
    """A format with a `splitter` has many samples a file. One without has one."""

    name: str
    #: Takes the first 4 KiB of a file.
    recognizes: Callable[[bytes], bool]
    #: A file that ends in one of these, and that no format recognizes, is damaged.
    suffixes: frozenset[str] = frozenset()
    #: What such a file should have been, for the message. By default it is "a .SUFFIX file".
    noun: str | None = None
    #: Takes the number of files that were found in this format.
    standing: Callable[[int], Standing] = lambda files: Standing.LIKELY

    # For one sample a file.
    #: Whether the file is an encoded picture, which readers can decode.
    is_picture: bool = False
    #: Reads a whole file for `inspect --verify`, and raises `Damage`. By default it need only be readable.
    verify_file: Callable[[str, Listener], None] | None = None

    # For many samples a file.
    #: Takes a shard's path and size.
    splitter: Callable[[str, float], Splitter] | None = None
    may_be_gzipped: bool = False
    #: What must follow a shard's last sample.
    trailer: bytes = b""
    #: For a format that lists its contents: a shard's samples, its first one's fields, and a small valid shard.
    count: Callable[[str, int], int] | None = None
    first_fields: Callable[[str, int], dict[str, bytes | memoryview]] | None = None
    leading: Callable[[str, int, float], bytes] | None = None

    # For `generate`, which refuses a format that has neither writer.
    write_shard: Callable[[BinaryIO, Iterator[Sample]], None] | None = None
    #: Takes the folder, and gives the file.
    write_sample: Callable[[Path, Sample], Path] | None = None
    shard_suffix: str = ""
    #: What labels and framing add to a generated JPEG.
    overhead_bytes: int = 0

    @property
    def sharded(self) -> bool:
        return self.splitter is not None
