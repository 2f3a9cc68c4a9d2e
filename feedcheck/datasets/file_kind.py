"""The `[[files]]` tables of a workload file, which say how a job's loader reads each kind of file.

Together with the workload's `threads` and `compute_ms` they are a model of the loader. It has no waits in it, so it
holds on any storage. It has no names either, so it can be given to a vendor.
"""

from dataclasses import dataclass
from typing import Literal

from feedcheck.base.options import choice, number, option, switch, whole, within
from feedcheck.base.units import parse_bytes

MOST_READ_SIZES = 16
#: From so many opens a sample on, a job is taken to open a file for each sample.
OPENED_EACH_TIME = 0.5
_LEAST_SHARD_BYTES = 256_000
#: A size that the workload file leaves out is 0, until `sized_kinds` works it out.
_DERIVED = "a size (default: found from the other keys)"
_parse_read_size = within(parse_bytes, 1, 2**31)


def _parse_read_sizes(value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= MOST_READ_SIZES:
        raise ValueError(f"must have 1 to {MOST_READ_SIZES} sizes, like [4096, 65536]")
    return tuple(map(_parse_read_size, sizes))


@dataclass(frozen=True)
class FileKind:
    """One kind of file, such as the photos, their masks or the shards. The first is the dataset's main kind."""

    #: The mean size of such a file.
    file_bytes: int = option(0, within(parse_bytes, 1, 1e15), _DERIVED)
    #: Its standard deviation.
    file_sd_bytes: int = option(0, within(parse_bytes, 0, 1e15))
    #: What one sample takes from files of this kind, without the kernel's readahead.
    sample_bytes: int = option(0, within(parse_bytes, 1, 1e12), _DERIVED)
    #: `sequential` for each file from its start to its end, or `random` for pieces from anywhere in it.
    order: Literal["sequential", "random"] = option("sequential", choice("sequential", "random"))
    #: `read` for calls through the page cache, `mmap`, or `direct` for O_DIRECT.
    access: Literal["read", "mmap", "direct"] = option("read", choice("read", "mmap", "direct"))
    #: The sizes that the calls ask for, from the start of a file or a piece. The last one repeats.
    read_bytes: tuple[int, ...] = option((1 << 20,), _parse_read_sizes)
    #: Whether the reads pass through a buffer of the mount's block size, as Python's do. None is then smaller than it.
    block_buffered: bool = option(False, switch)
    #: In a random order, the separate places that one sample reads.
    pieces_per_sample: float = option(1.0, within(number, 1e-6, 1e6))
    #: It is 1 for a photo, a small fraction for shards, and 0 for files that stay open.
    opens_per_sample: float = option(0.0, within(number, 0, 1e6))
    #: Calls that look a file up by its name and do not open it, such as stat.
    lookups_per_sample: float = option(0.0, within(number, 0, 1e6))
    #: Set if fewer threads open the files than read them, as in DALI. It is for each GPU.
    opening_threads: int | None = option(None, within(whole, 1, 4096))

    @property
    def in_pieces(self) -> bool:
        """Whether a replay reads pieces at random places, as it does if a large file is opened for each sample."""
        if self.order == "random":
            return True
        opens = self.opens_per_sample
        return opens >= OPENED_EACH_TIME and self.sample_bytes / min(1, opens) < self.file_bytes / 2

    @property
    def piece_bytes(self) -> float:
        """What the job reads at one place."""
        if self.order == "random":
            return max(1, self.sample_bytes / self.pieces_per_sample)
        return max(1, self.sample_bytes / self.opens_per_sample) if self.in_pieces else self.sample_bytes

    @property
    def is_loose(self) -> bool:
        """Whether each file is read whole, and is too small to be a shard."""
        return not self.in_pieces and self.file_bytes <= max(2 * self.sample_bytes, _LEAST_SHARD_BYTES)

    @property
    def files_read_per_sample(self) -> float:
        """For loose files. The recorded figures are means of a few files, so one that is near 1 counts as 1."""
        files = max(self.sample_bytes / self.file_bytes, min(1, self.opens_per_sample))
        return 1 if abs(files - 1) < 0.05 else files


#: What Pillow asks for, through Python's buffer.
PILLOW = FileKind(read_bytes=(4096, 61440, 65536), block_buffered=True)
