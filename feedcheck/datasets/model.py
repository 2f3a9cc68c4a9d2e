"""What is known about a dataset, and what a format must offer."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol

from feedcheck.base.errors import InputError
from feedcheck.base.extras import Extra
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener
from feedcheck.datasets.names import COMPRESSED_SUFFIXES

#: No record or member may be larger. Protocol buffers hold no more.
MAX_RECORD_BYTES = 2**31

#: Whole files from start to end; or samples in a random order, each by a read or by touching a mapping.
Access = Literal["stream", "random", "mmap"]
ACCESSES: tuple[Access, ...] = ("stream", "random", "mmap")
#: Samples that are read at the same time lie this many spans apart on average, so that they never overlap.
_SPANS_A_THREAD = 2.5


@dataclass(frozen=True)
class Sampling:
    """What the user, or the workload, says of the data."""

    format: str | None = None
    access: Access | None = None
    sample_bytes: int | None = None
    clip_s: float | None = None
    #: Set if the GPUs take sequences of so many tokens, whatever the data is.
    sequence_length: int | None = None
    #: Whether files of an unknown kind are one sample each, as they are in some of MLPerf Storage's workloads.
    whole_files: bool = False


@dataclass(frozen=True)
class Companion:
    """A further file of each sample, such as its mask. Its path follows from that of the sample's main file."""

    #: A part of the main file's folder, between slashes, and what stands there in the companion's.
    folders: tuple[str, str]
    #: The end of the main file's name before its suffix, and what replaces both. None keeps the whole name.
    old_ending: str | None
    new_ending: str
    #: Whether every sample is known to have it.
    always: bool = False
    #: One that exists.
    example: str = ""

    def of(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        before, found, after = f"{folder}/".rpartition(self.folders[0])
        stem = name if self.old_ending is None else os.path.splitext(name)[0].removesuffix(self.old_ending)
        return before + (found and self.folders[1]) + after + stem + self.new_ending


class Remark(NamedTuple):
    """A warning about how the data was understood."""

    code: str
    message: str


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

    #: What a sample is, in words, where the format's name does not say so.
    sample_is: str | None = None
    #: Why it is not known what a sample is, and what to do. Nothing is measured then.
    doubt: str | None = None
    remarks: tuple[Remark, ...] = ()
    #: Set if a sample is so many stored bytes, whatever the format's own records are.
    sample_bytes: int | None = None
    #: Their bytes are part of `bytes`, but they are not among `files`.
    companions: tuple[Companion, ...] = ()
    companion_files: int = 0
    #: Keywords for the format's `splitter` and `count`, from its `reading_of`.
    reading: Mapping[str, Any] = field(default_factory=dict)

    access: Access = "stream"
    #: The mean size of one read at a random place, where that is not a sample's.
    piece_bytes: float | None = None
    #: How far the kernel may read beyond what is asked for.
    readahead_bytes: int = 1 << 20
    #: Where several pipelines share the files: which of so many equal parts of each file is this one's.
    part: tuple[int, int] = (0, 1)

    @property
    def mean_sample_bytes(self) -> float:
        return self.sample_bytes or self.bytes / self.samples

    @property
    def sharded(self) -> bool:
        """Whether a file holds many samples, and not just one."""
        return self.shard_sizes is not None

    @property
    def is_remote(self) -> bool:
        return is_url(self.files[0])

    @property
    def is_compressed(self) -> bool:
        return self.gzip or (self.sharded and self.files[0].endswith(COMPRESSED_SUFFIXES))

    @property
    def in_pieces(self) -> bool:
        """Whether samples are fetched one by one from random places in the files."""
        return self.access != "stream"

    @property
    def clip_s(self) -> float | None:
        return self.reading.get("clip_s")

    @property
    def shares_files(self) -> bool:
        """Whether several threads or pipelines can read one file at once, each at its own place."""
        return self.in_pieces and not self.clip_s

    @property
    def most_pipelines(self) -> int:
        return max(self.samples, len(self.files)) if self.shares_files else len(self.files)

    @property
    def span_bytes(self) -> float:
        """About how much of a file one piece brings into the page cache."""
        return (self.piece_bytes or self.mean_sample_bytes) + self.readahead_bytes * (self.access == "mmap")

    @property
    def most_threads(self) -> int:
        """How many pieces can be read at once without any two sharing a fetch."""
        return max(1, int(self.bytes / self.span_bytes / _SPANS_A_THREAD)) if self.shares_files else len(self.files)


class Damage(InputError):
    """Something wrong with one file. A few such are noted, and the work goes on."""

    def __init__(self, path: str, problem: str, fix: str = "Copy it again, or leave it out") -> None:
        super().__init__(path, problem, fix)
        self.path, self.problem, self.fix = path, problem, fix

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}. {self.fix}."


class TextFile(Damage):
    """A file of text. Unless it is named like the data, it is only a note beside it."""


class NoSamples(Damage):
    """A shard that is valid but empty, as jobs write for a part with no rows. It is left out, and is no damage."""

    def __init__(self, path: str, problem: str = "holds no samples", fix: str = "Name the data itself") -> None:
        super().__init__(path, problem, fix)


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
    """A format with a `splitter` or a `count` has many samples a file. One with neither has one."""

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
    #: Once the samples are counted, it may change what a sample is, or doubt it.
    interpret: Callable[[Dataset, Sampling], Dataset] = lambda dataset, sampling: dataset

    # For one sample a file.
    #: Whether the file is an encoded picture, which readers can decode.
    is_picture: bool = False
    #: For other files that can be decoded: takes the contents and the path, and gives a Pillow image.
    decode_file: Callable[[bytes, str], Any] | None = None
    #: Reads a whole file for `inspect --verify`, and raises `Damage`. By default it need only be readable.
    verify_file: Callable[[str, Listener], None] | None = None
    #: Set if a file is one sample unless the user's options divide it, which this tells.
    divides: Callable[[Sampling], bool] | None = None

    # For many samples a file.
    #: Takes a shard's path and size, and finds the samples as it streams by. Without one, they go by their mean size.
    splitter: Callable[..., Splitter] | None = None
    #: Whether the splitter can skip from one sample's header to the next.
    has_headers: bool = True
    may_be_gzipped: bool = False
    #: What must follow a shard's last sample.
    trailer: bytes = b""
    #: Looks at the first shards before any is counted, and gives the dataset's `reading`.
    reading_of: Callable[[Dataset, Sampling], Mapping[str, Any]] = lambda dataset, sampling: {}
    #: For a format that lists its contents. It takes a shard's path and size, and gives its samples.
    count: Callable[..., int] | None = None
    #: With more files than this, `count` is asked about a sample of them.
    most_counted: int = 4096
    #: For files that may end in space that is not in use yet: the size of the rest.
    used_bytes: Callable[[str], int] | None = None
    #: Both take a shard's path and size. They give its first sample's fields, where a splitter would read much for
    #: that; and all of its samples in order, where there is no splitter.
    first_fields: Callable[[str, int], dict[str, bytes | memoryview]] | None = None
    contents: Callable[[str, int], Iterator[SampleContents]] | None = None
    #: Takes the same and a size, and gives a valid shard of about that size.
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

    @property
    def sharded(self) -> bool:
        return bool(self.splitter or self.count) and not self.divides
