"""What the tests measure. A result's words, its unit and its limit in a spec all follow from its line here."""

from dataclasses import dataclass
from typing import Literal

QuantityUnit = Literal["MB/s", "ops/s", "ms", "s", "fraction", "times", "GPUs"]
#: The steps of the metadata test, in their order.
OPERATIONS = ("create", "stat", "open", "list", "delete")
#: The rates that `--servers` follows as the servers grow.
SCALED_RESULTS = ("write_mb_s", "read_mb_s", "read_ops_s", "gpu_copy_mb_s", "create_ops_s", "stat_ops_s")
#: The results of the kv-cache test that depend on its load.
KV_WAITS = ("kv_speedup", "p99_kv_load_s")
#: The latency that is timed along with a rate. Only that of random reads is also timed without `--rate`.
LATENCY_OF = {
    "write_mb_s": "p99_write_ms",
    "read_mb_s": "p99_sequential_read_ms",
    "read_ops_s": "p99_read_ms",
    "mixed_read_mb_s": "p99_mixed_read_ms",
}


@dataclass(frozen=True)
class Quantity:
    #: Its key under `results`.
    name: str
    test: str
    title: str
    unit: QuantityUnit
    #: Whether it rests on reads, which must be shown to be cold.
    reads: bool = False
    #: Whether it only repeats the better or the worse of two other results.
    derived: bool = False
    #: For the metadata test: one of `OPERATIONS`, and whether all servers do it in one folder.
    operation: str | None = None
    one_folder: bool = False

    @property
    def is_rate(self) -> bool:
        return self.unit in ("MB/s", "ops/s")

    @property
    def one_pass(self) -> bool:
        """Whether its stage ends when its files run out, however soon that is."""
        return self.operation == "delete"

    @property
    def has_small_requests(self) -> bool:
        """Such a figure spends much of its time in the test host."""
        return self.unit in ("ops/s", "ms")

    @property
    def more_is_better(self) -> bool:
        return self.unit not in ("ms", "s")

    def format(self, value: float) -> str:
        """Without its unit. A fraction is given as a percentage."""
        return (
            f"{value:,.0f}" if self.unit == "GPUs" else format_figure(value * (100 if self.unit == "fraction" else 1))
        )

    def in_words(self, value: float) -> str:
        return f"{self.format(value)} {'%' if self.unit == 'fraction' else self.unit}"


def format_figure(value: float) -> str:
    """With three digits that count, or all of its whole ones."""
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:.3f}" if value < 1 else f"{value:#.3g}"


def metadata_name(operation: str, one_folder: bool) -> str:
    return f"{'one_folder_' if one_folder else ''}{operation}_ops_s"


_METADATA_TITLES = ("Creates", "Stats", "Opens", "Names listed", "Deletes")
_ALL = (
    Quantity("write_mb_s", "write", "Writes", "MB/s"),
    Quantity("p99_write_ms", "write", "Writes, 99th percentile", "ms"),
    Quantity("read_mb_s", "read", "Reads", "MB/s", reads=True),
    Quantity("p99_sequential_read_ms", "read", "Reads, 99th percentile", "ms", reads=True),
    Quantity("read_ops_s", "random-read", "Random reads", "ops/s", reads=True),
    Quantity("p99_read_ms", "random-read", "Random reads, 99th percentile", "ms", reads=True),
    Quantity("mixed_read_mb_s", "mixed", "Reads beside writes", "MB/s", reads=True),
    Quantity("mixed_write_mb_s", "mixed", "Writes beside reads", "MB/s"),
    Quantity("p99_mixed_read_ms", "mixed", "Reads beside writes, 99th percentile", "ms", reads=True),
    Quantity("gpu_copy_mb_s", "gpu-read", "Reads into GPUs through host memory", "MB/s", reads=True),
    Quantity("gpu_direct_mb_s", "gpu-read", "Reads into GPUs by GPUDirect Storage", "MB/s", reads=True),
    *(
        Quantity(
            metadata_name(operation, one_folder),
            "metadata",
            f"{title} in one folder" if one_folder else title,
            "ops/s",
            operation=operation,
            one_folder=one_folder,
        )
        for one_folder in (False, True)
        for operation, title in zip(OPERATIONS, _METADATA_TITLES, strict=True)
    ),
    Quantity("checkpoint_s", "checkpoint", "Writing a checkpoint", "s"),
    Quantity("restore_s", "checkpoint", "Restoring a checkpoint", "s", reads=True),
    Quantity("model_load_s", "model-load", "Loading the model", "s", reads=True, derived=True),
    Quantity("read_load_s", "model-load", "Loading the model by whole files", "s", reads=True),
    Quantity("mapped_load_s", "model-load", "Loading the model by mapping", "s", reads=True),
    Quantity("visible_s", "visibility", "Seeing another server's change", "s", derived=True),
    Quantity("new_file_visible_s", "visibility", "Seeing a new file", "s"),
    Quantity("new_size_visible_s", "visibility", "Seeing a new size", "s"),
    Quantity("awaited_file_visible_s", "visibility", "Seeing a new file whose missing name was cached", "s"),
    Quantity("kv_hit_rate", "kv-cache", "KV chunks found", "fraction"),
    Quantity("kv_speedup", "kv-cache", "Speed of loading KV chunks over recomputing", "times", reads=True),
    Quantity("p99_kv_load_s", "kv-cache", "Loading a request's KV chunks, 99th percentile", "s", reads=True),
    Quantity("kv_read_mb_s", "kv-cache", "KV-cache reads", "MB/s", reads=True),
    # Where a cache served the reads, the writes had the disks to themselves.
    Quantity("kv_write_mb_s", "kv-cache", "KV-cache writes", "MB/s", reads=True),
    Quantity("kv_max_gpus", "kv-cache", "GPUs for which loading KV chunks beats recomputing", "GPUs", reads=True),
)
QUANTITIES = {quantity.name: quantity for quantity in _ALL}
SCALED_TESTS = tuple(dict.fromkeys(QUANTITIES[name].test for name in SCALED_RESULTS))
