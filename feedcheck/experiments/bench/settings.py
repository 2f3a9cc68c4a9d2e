"""The options of `bench`, which are also keys of a spec."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from feedcheck.base.host_names import hosts_option
from feedcheck.base.options import always, choice, option, switch, text, whole, within
from feedcheck.base.parsers import (
    OwnCatalog,
    array_cache_option,
    catalog_option,
    metrics_option,
    mpi_option,
    out_option,
    parse_kv_bits,
    parse_path,
    parse_span,
    parse_tokens_per_s,
    parse_written_bytes,
    timeout_option,
)
from feedcheck.base.units import MB, parse_bytes, parse_quantity, rate_in
from feedcheck.catalogs.language_models import parse_language_model
from feedcheck.catalogs.workloads import CHECKPOINT_BYTES, parse_checkpoint
from feedcheck.experiments.server_options import server_option, servers_option, storage_option
from feedcheck.io import ENGINES

#: In the order in which they run. The reads take the files that the writes leave.
TESTS = (
    "write",
    "read",
    "random-read",
    "mixed",
    "gpu-read",
    "metadata",
    "checkpoint",
    "model-load",
    "visibility",
    "kv-cache",
)
DEFAULT_TESTS = ("write", "read", "random-read", "metadata")
_MOST_GIVEN_THREADS = 1024
_BLOCK_SIZES = [2**power for power in range(12, 27)]


class Rate(NamedTuple):
    amount: float
    #: None for a bare number, which means MB/s wherever it could not mean IOPS.
    unit: Literal["MB/s", "ops/s"] | None = "MB/s"


def _parse_rate(value: object) -> Rate:
    typed = str(value).strip()
    if re.search(r"(?i)ops(/s)?$", typed):
        units = {"iops": 1, "ops": 1, "ops/s": 1}
        units |= {f"k{name}": 1000 for name in units}
        return Rate(within(lambda text: parse_quantity(text, units, "5000iops"), 1, 10**9)(typed), "ops/s")
    mb_s = within(rate_in(MB, refuses_lower_case=True), 0.001, 1e6, "0.001 MB/s to 1,000 GB/s")(value)
    return Rate(mb_s, "MB/s" if typed[-1].isalpha() else None)


def _parse_tests(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else re.split("[,;]", str(value))
    if not (names := [name for each in listed if (name := str(each).strip())]):
        raise ValueError(f"names no test. Choose from {', '.join(TESTS)}")
    chosen = set()
    for name in names:
        if re.fullmatch(r"(?i)rand(om)?.?(writes?|rw)", name):
            raise ValueError(f"asks for random writes, which no test makes. Choose from {', '.join(TESTS)}")
        try:
            chosen.add(choice(*TESTS)(name))
        except ValueError as error:
            raise ValueError(f"has {name!r}, which {error}" if len(names) > 1 else str(error)) from None
    return tuple(test for test in TESTS if test in chosen)


def _parse_block_size(value: object) -> int:
    """A block is never a power of ten, so 4k and 4kB mean 4 KiB here, as they do in fio."""
    size = parse_bytes(re.sub(r"(?i)([km])b?$", r"\1iB", str(value).strip()))
    if size not in _BLOCK_SIZES:
        raise ValueError("is out of range. Give a power of two from 4KiB to 64MiB")
    return size


@dataclass(frozen=True)
class BenchSettings:
    test: tuple[str, ...] | None = option(
        None,
        _parse_tests,
        f"any of {', '.join(TESTS)} "
        f"(default: {','.join(DEFAULT_TESTS)}; checkpoint with --checkpoint; model-load with --model)",
        "NAME,...",
    )
    threads: int | None = option(
        None,
        within(whole, 1, _MOST_GIVEN_THREADS),
        f"threads on each server, up to {_MOST_GIVEN_THREADS:,} "
        "(default: raised until the rate stops rising; 8 for checkpoint, 1 for model-load, and 32 for kv-cache)",
        "N",
    )
    engine: str | None = option(
        None,
        choice(*ENGINES),
        f"{', '.join(ENGINES)} (default: the fastest that works, or threads with --threads)",
        "NAME",
    )
    queue_depth: int | None = option(
        None,
        within(whole, 1, 1024),
        "the requests that each thread keeps in flight, up to 1,024, with aio or io_uring "
        "(default: raised until the rate stops rising; 32 with --engine)",
        "N",
    )
    rate: Rate | None = option(
        None,
        _parse_rate,
        "the load that each server holds, like 200MB/s or 5000iops, to measure the latency at it. "
        "Not with --servers (default: flat out)",
        "RATE",
    )
    duration: float | None = option(
        None,
        parse_span,
        "the time measured for each rate, like 30 or 10min; for visibility, the longest wait; it cuts a --trace "
        "(default: 10 s; 2 s for each of metadata's ten rates; 120 s for visibility; 30 to 90 s for kv-cache)",
        "S",
    )
    size: int | None = option(
        None,
        parse_written_bytes,
        "each server's large files or checkpoint, or the generated model "
        "(default: for large files, as much as it writes in --duration; otherwise 1GB)",
        "SIZE",
    )
    block_size: int | None = option(
        None,
        _parse_block_size,
        "of each read and write: a power of two from 4KiB to 64MiB, where 4k means 4KiB "
        "(default: 1MiB; 4KiB for random-read, 4MiB for gpu-read, 8MiB on a bucket)",
        "SIZE",
    )
    checkpoint: int | str | None = option(
        None,
        parse_checkpoint,
        f"the size of each server's checkpoint, or a model whose checkpoint they share: {', '.join(CHECKPOINT_BYTES)} "
        "(default: --size)",
        "SIZE",
    )
    model: str | None = option(
        None,
        parse_language_model,
        "a model's name, like llama3-70b. For kv-cache, also its config.json or folder. "
        "For model-load, also a safetensors file or a folder of them, "
        "and DIR may then be left out (default: generated files of --size)",
        "MODEL",
        always,
    )
    repeats: int = option(3, within(whole, 1, 1000), "for checkpoint, model-load and visibility (default: 3)", "N")
    trace: str | None = option(
        None,
        parse_path,
        "requests to replay at their own times, as JSON lines in Mooncake's or Qwen's format (default: a chat mix)",
        "FILE",
        always,
    )
    kv_size: int | None = option(
        None, parse_written_bytes, "the most that the store holds, over all servers (default: no limit)", "SIZE"
    )
    kv_layout: Literal["hashed", "flat"] | None = option(
        None,
        choice("hashed", "flat"),
        "hashed folders and O_DIRECT, as in vLLM; or flat: one folder and the page cache, as in LMCache "
        "(default: hashed)",
        "NAME",
    )
    kv_bits: int | None = option(None, parse_kv_bits, "of each cached value: 8 or 16 (default: 16)", "N")
    kv_gpus: int | None = option(
        None, within(whole, 1, 10**6), "the most GPUs whose traffic is tried (default: as many as are carried)", "N"
    )
    gpu_model: str | None = option(None, text, "the GPU that would recompute, such as b200 (default: h100)", "NAME")
    prefill_rate: float | None = option(
        None, parse_tokens_per_s, "the tokens/s that one GPU prefills, in place of the catalog's", "RATE"
    )
    each: bool = option(False, switch, "also test the servers one at a time, to tell a sick client from a full array")
    servers: tuple[int, ...] | None = servers_option()
    server: str | None = server_option()
    storage: str | None = storage_option()
    workload: str | None = option(
        None,
        parse_path,
        "for --server: what gives its demand, as a name or a TOML file (default: resnet50)",
        "NAME",
        lambda name: name.lower().endswith(".toml"),
    )
    catalog: OwnCatalog | None = catalog_option()
    array_cache: int | Literal["included"] | None = array_cache_option()
    hosts: tuple[str, ...] | None = hosts_option()
    mpi: bool = mpi_option()
    timeout: float = timeout_option()
    metrics: str | None = metrics_option()
    out: str | None = out_option()
