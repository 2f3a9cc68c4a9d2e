"""The `[[files]]` tables of a workload file, which say how a job's loader reads each kind of file.

Together with the workload's `threads` and `compute_ms` they are a model of the loader. It has no waits in it, so it
holds on any storage. It has no names either, so it can be given to a vendor.
"""

from dataclasses import dataclass
from typing import Literal

from feedcheck.base.options import choice, number, option, switch, whole, within
from feedcheck.base.units import parse_bytes

_MOST_READ_SIZES = 16
_parse_read_size = within(parse_bytes, 1, 2**31)


def _parse_read_sizes(value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= _MOST_READ_SIZES:
        raise ValueError(f"must have 1 to {_MOST_READ_SIZES} sizes, like [4096, 65536]")
    return tuple(map(_parse_read_size, sizes))


@dataclass(frozen=True)
class FileKind:
    """One kind of file, such as the photos, their masks or the shards. The first is the dataset's main kind."""

    #: The mean size of such a file.
    file_bytes: int | None = option(None, within(parse_bytes, 1, 1e15))
    #: Its standard deviation.
    file_sd_bytes: int = option(0, within(parse_bytes, 0, 1e15))
    #: What one sample takes from files of this kind, without the kernel's readahead.
    sample_bytes: int | None = option(None, within(parse_bytes, 1, 1e12))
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


#: What Pillow asks for, through Python's buffer.
PILLOW = FileKind(read_bytes=(4096, 61440, 65536), block_buffered=True)
