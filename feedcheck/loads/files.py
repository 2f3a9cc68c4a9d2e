"""The files that a bench makes: their names, what they hold, and which thread takes which part of them.

The coordinator keeps count of how far each file has got, and sends that with each stage's load.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.work_folder import WorkFolder

#: How many small files the metadata test puts in each of its many folders.
FILES_A_FOLDER = 250
#: The size of each small file, which is that of IO500's hard metadata test.
SMALL_FILE_BYTES = 3901
ONE_FOLDER = "one-folder"

#: Whole numbers. Where they count for all hosts, each host has a row.
Counts = NDArray[np.int64]


def server_folder(host: int) -> str:
    return f"server-{host}"


def bytes_of_each_file(size_bytes: int, count: int) -> int:
    """For so many equal files that together hold that size, rounded up to whole pages."""
    return -(-size_bytes // (count * PAGE_BYTES)) * PAGE_BYTES


class Stretch(NamedTuple):
    """Some consecutive items of one of several rows, such as blocks of a file."""

    row: int
    start: int
    end: int


def stretches_for(part: int, parts: int, lengths: Sequence[int], turn: float = 0.0) -> list[Stretch]:
    """Lays rows of these lengths end to end in a ring, cuts that into equal parts, and gives one of the parts.

    The first part starts the fraction `turn` of the way round. With more parts than items, some parts are empty.
    """
    total = sum(lengths)
    start, end = (total * each // parts + int(total * turn) for each in (part, part + 1))
    stretches, passed = [], 0
    for row, length in [*enumerate(lengths)] * 2:
        if (first := max(start - passed, 0)) < (last := min(end - passed, length)):
            stretches.append(Stretch(row, first, last))
        passed += length
    return stretches


@dataclass(frozen=True)
class LargeFiles:
    """Every host has as many. A file that is full is written over from its start, with new data."""

    folder: WorkFolder
    stem: str
    file_bytes: int
    #: All the bytes ever written to each file.
    written: Counts
    #: Makes the data differ from that of any other set of files.
    seed: int = field(default_factory=lambda: secrets.randbits(61))

    @classmethod
    def holding(cls, size_bytes: int, count: int, hosts: int, folder: WorkFolder, stem: str) -> "LargeFiles":
        """So many empty files for each host, which together will hold that size."""
        return cls(folder, stem, bytes_of_each_file(size_bytes, count), np.zeros((hosts, count), np.int64))

    @property
    def count(self) -> int:
        return int(self.written.shape[1])

    @property
    def stored_bytes(self) -> int:
        return int(np.minimum(self.written, self.file_bytes).sum())

    def only(self, numbers: range) -> "LargeFiles":
        """The same files for reading, of which all but these seem empty."""
        return replace(self, written=self.written * np.isin(np.arange(self.count), numbers))

    def path(self, host: int, number: int) -> str:
        return self.folder.inside(server_folder(host), f"{self.stem}-{number}")

    def lengths(self, host: int) -> list[int]:
        return [min(int(written), self.file_bytes) for written in self.written[host]]

    def first_page(self, host: int, number: int) -> int:
        """Where the file's data starts in the pattern's stream. Files are far apart there."""
        return self.seed + ((host * self.count + number) << 38)

    def pages_at(self, host: int, numbers: Counts, offsets: Counts) -> Counts:
        """The pattern's pages that lie at these offsets of these files by now."""
        laps, reached = np.divmod(self.written[host][numbers], self.file_bytes)
        positions = (laps - (offsets >= reached)) * self.file_bytes + offsets
        return np.asarray(self.first_page(host, 0) + (numbers << 38) + positions // PAGE_BYTES)


@dataclass(frozen=True)
class SmallFiles:
    """The files of the metadata test. Each thread that creates some numbers its own from 0, as one series."""

    folder: WorkFolder
    one_folder: bool
    #: How many files each series has.
    created: Counts

    def folder_of(self, host: int, series: int, number: int) -> str:
        if self.one_folder:
            return self.folder.inside(ONE_FOLDER)
        return self.folder.inside(server_folder(host), f"folder-{series}-{number // FILES_A_FOLDER}")

    def by_folder(self, host: int, stretch: Stretch) -> Iterator[tuple[str, Iterator[str]]]:
        """Each folder that these files lie in, with their names."""
        series, start, end = stretch
        pattern = self.folder.name(f"file-{host}-{series}-{{}}")
        while start < end:
            stop = end if self.one_folder else min(end, start - start % FILES_A_FOLDER + FILES_A_FOLDER)
            yield self.folder_of(host, series, start), map(pattern.format, range(start, stop))
            start = stop


@dataclass(frozen=True)
class ModelFile:
    path: str
    size_bytes: int
    #: For a file that we generated: the pattern's page at its start. Its header takes the place of that page.
    first_page: int | None = None
