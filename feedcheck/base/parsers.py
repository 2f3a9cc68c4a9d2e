"""The parsers and the options that several commands share."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from feedcheck.base.options import always, choice, fraction, number, option, switch, whole, within
from feedcheck.base.secrets import shareable
from feedcheck.base.units import measured_in, parse_bytes, parse_seconds

MAX_THREADS = 256
#: The loss against a baseline that is allowed if none is given.
USUAL_MAX_LOSS = 0.1
#: A user's catalog: the path of a file, or the tables that such a file would hold.
OwnCatalog = str | Mapping[str, Any]

parse_threads = within(whole, 1, MAX_THREADS)
parse_batch_size = within(whole, 1, 65_536)
parse_gpu_rate = within(number, 0.01, 10_000_000)
parse_pass_level = within(fraction, 0.1, 1.0, '0.1 to 1, or a percentage like "90%"')
parse_written_bytes = within(parse_bytes, 1e6, 1e15, "1MB to 1PB, with its unit")
parse_loss = within(fraction, 0.001, 0.99, '0.001 to 0.99, or a percentage like "10%"')
parse_span = within(parse_seconds, 0.1, 7 * 86_400, "0.1 s to 7 days")


def parse_sample_bytes(value: object) -> int:
    size: int = within(parse_bytes, 1, 1e12, "1 B to 1 TB")(value)
    if size < 1000 and not str(value).strip().lower().endswith("b"):
        raise ValueError(f'needs its unit. Write it like "{size} kB", or "{size} B"')
    return size


def parse_precision(value: object) -> str:
    return "mixed" if str(value).lower() in ("fp16", "bf16", "amp") else str(choice("mixed", "fp32")(value))


def parse_kv_bits(value: object) -> int:
    if (bits := whole(re.sub(r"(?i)^(fp|bf)", "", str(value).strip()))) not in (8, 16):
        raise ValueError("must be 8 or 16")
    return bits


parse_tokens_per_s = within(measured_in("tokens/s", {"tokens/s": 1, "/s": 1, "k": 1e3, "m": 1e6}, "6150"), 1, 10**10)


def parse_path(value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not path or "\0" in path:
        raise ValueError("is not a path")
    # A URL must be one word, so that its query can be told from the text around it.
    is_on_the_web = path.lower().startswith(("http://", "https://"))
    return re.sub(r"\s", lambda space: quote(space[0]), path.strip()) if is_on_the_web else os.path.expanduser(path)


def parse_paths(value: object) -> tuple[str, ...]:
    single = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return tuple(parse_path(path) for path in ([value] if single else value))  # type: ignore[attr-defined]


def _parse_array_cache(value: object) -> int | str:
    word = str(value).strip().lower()
    if word in ("included", "0", "none"):
        return word if word == "included" else 0
    size = parse_bytes(value) if word.startswith((*"0123456789", ".")) else -1
    if size and not 1e6 <= size <= 1e16:
        raise ValueError("is not understood. Give a size with its unit, like 2TB; or 0; or included")
    return size


def array_cache_option() -> Any:
    help = "the size of the array's own cache, to read from behind it; 0 for none; or included, if cached reads count"
    return option(None, _parse_array_cache, help, "SIZE")


def timeout_option() -> Any:
    return option(60.0, parse_span, "seconds without progress that count as a hung mount (default: 60)", "S")


def parse_catalog(value: object) -> OwnCatalog:
    return shareable(dict(value)) if isinstance(value, Mapping) else parse_path(value)


def catalog_option() -> Any:
    return option(None, parse_catalog, "your own catalog file, which adds and overrides entries", "FILE", always)


def out_option() -> Any:
    help = "the run folder: new or empty, and outside the dataset (default: a new one under feedcheck-runs/)"
    return option(None, parse_path, help, "DIR")


def metrics_option() -> Any:
    return option(None, parse_path, "also write the outcome and the figures for Prometheus, as in NAME.prom", "FILE")


def mpi_option() -> Any:
    return option(False, switch, "one rank a server, under your own mpirun or srun")
