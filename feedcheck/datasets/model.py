"""What is known about a dataset, its samples and its damage."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.names import COMPRESSED_SUFFIXES
from feedcheck.runs.codes import Code

if TYPE_CHECKING:
    from feedcheck.runs.record import Notice

#: No record or member may be larger. Protocol buffers hold no more.
MAX_RECORD_BYTES = 2**31

#: Whole files from start to end; or samples in a random order, each by a read or by touching a mapping.
Access = Literal["stream", "random", "mmap"]
ACCESSES: tuple[Access, ...] = ("stream", "random", "mmap")
#: Samples that are read at the same time lie this many spans apart on average, so that they never overlap.
_SPANS_A_THREAD = 2.5
#: A thread streams at least so many readahead windows of a shard, so that little of what is fetched goes unused.
_WINDOWS_A_STREAM = 16


@dataclass(frozen=True)
class SampleOptions:
    """What the user, or the workload, says of the data."""

    format: str | None = None
    access: Access | None = None
    sample_bytes: int | None = None
    clip_s: float | None = None
    #: Set if the GPUs take sequences of so many tokens, whatever the data is.
    sequence_length: int | None = None
    #: Whether files of an unknown kind are one sample each, as they are in some of MLPerf Storage's workloads.
    whole_files: bool = False
    #: How many files, or records of shards, make one sample.
    sample_files: int | None = None
    #: A recorded job's kinds of file. They settle what a sample is, in place of all the above.
    recorded: tuple[FileKind, ...] = ()

    @property
    def fixes_sample(self) -> bool:
        """Whether the user has said how much a sample is, so that nothing need be inferred from the layout."""
        return bool(self.sample_bytes or self.sample_files)


@dataclass(frozen=True)
class Companion:
    """A further file of each sample, such as its mask. Its path follows from that of the sample's main file."""

    #: A part of the main file's folder, between slashes, and what stands there in the companion's.
    folders: tuple[str, str]
    #: The end of the main file's name before its suffix, and what replaces both. None keeps the whole name.
    old_ending: str | None
    new_ending: str
    #: The start of the main file's name, and what replaces it, as from `img_1.png` to `mask_1.png`.
    starts: tuple[str, str] = ("", "")
    #: Whether every sample is known to have it.
    always: bool = False
    #: The path of one such companion that exists.
    example: str = ""

    def of(self, path: str) -> str:
        # The added slash lets the first folder of a relative path match too.
        folder, _, name = f"/{path}".rpartition("/")
        before, found, after = f"{folder}/".rpartition(self.folders[0])
        stem = name if self.old_ending is None else os.path.splitext(name)[0].removesuffix(self.old_ending)
        name = self.starts[1] + stem.removeprefix(self.starts[0]) + self.new_ending
        return (before + (found and self.folders[1]) + after + name)[1:]


@dataclass(frozen=True)
class UnknownSample:
    """Why it is not known what a sample is, and what the user can do. Neither text has its final full stop."""

    reason: str
    fix: str = "Give --sample-size with the stored bytes of one sample, or --format files if each file is one"

    @property
    def message(self) -> str:
        return f"It is not known what a sample is. {self.reason}. {self.fix}."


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
    #: The whole URL of each file that needs a query or a login. Its name in `files` has neither, and is safe to show.
    signed_urls: Mapping[str, str] = field(default_factory=dict, repr=False)

    #: What a sample is, in words, where the format's name does not say so.
    sample_is: str | None = None
    #: Nothing is measured if this is set.
    unknown_sample: UnknownSample | None = None
    #: Warnings about how the data was understood.
    notices: tuple["Notice", ...] = ()
    #: Set if a sample is so many stored bytes, whatever the format's own records are.
    sample_bytes: int | None = None
    #: Their bytes are part of `bytes`, but they are not among `files`.
    companions: tuple[Companion, ...] = ()
    companion_files: int = 0
    #: Whether a recorded job says what a sample is. The files' contents are then not parsed.
    is_recorded: bool = False
    #: The files of that job's other kinds, of which each sample takes one sample too. They count as `companion_files`,
    #: but their bytes are no part of `bytes`.
    further: tuple["Dataset", ...] = ()
    #: For a further kind: how far it lasts, as a fraction of a pass over the main kind.
    coverage: float = 1.0
    #: Whether an empty file is no damage, as that of the labels of a photo with nothing in it is not.
    may_be_empty: bool = False
    #: Keywords that a format's `examine` leaves for its own `splitter` and `count`.
    reading: Mapping[str, Any] = field(default_factory=dict)
    #: Set if a sample is a clip of so many seconds.
    clip_s: float | None = None
    #: Whether the start of a shard is unlike the rest of it, so that only whole shards show how many samples there are.
    uneven: bool = False
    #: Whether the records are compressed in large groups, though the file as a whole is not.
    compressed_within: bool = False

    access: Access = "stream"
    #: The mean size of one read at a random place, where that is not a sample's.
    piece_bytes: float | None = None
    #: Set if a sample cannot be read without its neighbours: the stored bytes that come with it.
    chunk_bytes: float | None = None
    #: How far the kernel may read beyond what is asked for.
    readahead_bytes: int = 1 << 20
    #: The size of read that the mount prefers, which Python takes for its buffer.
    block_bytes: int = 4096
    #: Where several pipelines share the files: (n, count) gives this one the nth of `count` equal parts of each.
    part: tuple[int, int] = (0, 1)

    def with_notice(self, code: Code, message: str) -> "Dataset":
        # `--help` loads this module, and must not wait for pydantic.
        from feedcheck.runs.record import Notice

        return replace(self, notices=(*self.notices, Notice(code=code, message=message)))

    def with_unknown_sample(self, reason: str) -> "Dataset":
        return replace(self, unknown_sample=UnknownSample(reason))

    @property
    def first_shard(self) -> tuple[str, int]:
        """The path and the size of the first file, which stands for the others when their contents are examined."""
        assert self.shard_sizes
        return self.files[0], self.shard_sizes[0]

    @property
    def own_sample_bytes(self) -> float:
        """What a sample takes of `bytes`."""
        return self.sample_bytes or self.bytes / self.samples

    @property
    def mean_sample_bytes(self) -> float:
        return self.own_sample_bytes + sum(each.own_sample_bytes for each in self.further)

    @property
    def parts(self) -> list["Dataset"]:
        """A dataset for each kind of file, with no `further` ones."""
        further = (replace(each, readahead_bytes=self.readahead_bytes) for each in self.further)
        return [replace(self, further=(), companion_files=0), *further] if self.further else [self]

    def sampled_files(self, count: int) -> list[str]:
        """Up to so many files of each kind, those of the main kind first."""
        return list(dict.fromkeys(path for each in self.parts for path in each.files[:count]))

    @property
    def all_bytes(self) -> int:
        """Those of every kind. Kinds that share their files count once."""
        return sum({each.files[0]: each.bytes for each in self.parts}.values()) if self.further else self.bytes

    @property
    def unique_bytes(self) -> int:
        """The bytes that a cache must hold to serve the data. Of several kinds, the one that repeats first decides."""
        if not self.further:
            return self.distinct_bytes or self.bytes
        least = min(each.coverage for each in self.parts)
        return min(self.all_bytes, round(sum(each.unique_bytes * least / each.coverage for each in self.parts)))

    @property
    def sharded(self) -> bool:
        """Whether a file holds many samples, and not just one."""
        return self.shard_sizes is not None

    @property
    def is_remote(self) -> bool:
        return is_url(self.files[0])

    @property
    def is_compressed(self) -> bool:
        return self.gzip or self.compressed_within or (self.sharded and self.files[0].endswith(COMPRESSED_SUFFIXES))

    @property
    def in_pieces(self) -> bool:
        """Whether samples are fetched one by one from random places in the files."""
        return self.access != "stream"

    @property
    def has_pieces(self) -> bool:
        return any(each.in_pieces for each in self.parts)

    @property
    def mean_piece_bytes(self) -> float:
        return self.piece_bytes or self.mean_sample_bytes

    @property
    def reads_a_sample(self) -> float:
        """How many pieces, or else how many files, a loader fetches for each sample."""
        if self.further:
            return sum(each.reads_a_sample for each in self.parts)
        if self.in_pieces:
            return self.mean_sample_bytes / self.mean_piece_bytes
        return (len(self.files) + self.companion_files) / self.samples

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
        readahead_bytes = self.readahead_bytes if self.access == "mmap" else 0
        return max(self.mean_piece_bytes, self.chunk_bytes or 0) + readahead_bytes

    @property
    def most_threads(self) -> int:
        """How many pieces can be read at once without any two sharing a fetch."""
        return max(1, int(self.bytes / self.span_bytes / _SPANS_A_THREAD)) if self.shares_files else len(self.files)

    @property
    def most_workers(self) -> int:
        """How many of a recorded job's workers can each have a file, a long stretch of a shard, or a piece."""
        if self.sharded and not self.in_pieces:
            return max(len(self.files), self.bytes // (_WINDOWS_A_STREAM * self.readahead_bytes))
        return self.most_threads


class Damage(InputError):
    """Something wrong with one file. A few such are noted, and the work goes on."""

    def __init__(self, path: str, problem: str, fix: str = "Copy it again, or leave it out") -> None:
        super().__init__(path, problem, fix)
        self.path, self.problem, self.fix = path, problem, fix

    def __str__(self) -> str:
        return "{}: {}. {}.".format(*self.args)


def refused_by_library(path: str, format_title: str, error: Exception) -> Damage:
    return Damage(path, f"is not valid {format_title} ({' '.join(str(error).split())[:120].rstrip('.')})")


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

    @property
    def seed(self) -> list[int]:
        """For a format that makes noise of its own. The end of the JPEG differs from sample to sample."""
        return list(self.jpeg[-34:])
