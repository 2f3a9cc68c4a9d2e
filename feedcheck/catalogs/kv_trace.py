"""Reads a trace of requests to a language model, as JSON lines in Mooncake's or Qwen-Bailian's format."""

import gzip
import io
import json
import os
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedcheck.base.errors import InputError, from_os_error
from feedcheck.base.units import format_bytes
from feedcheck.catalogs.kv_traffic import KvTraffic, chained, offsets_of, positions_of

#: Both are of the unpacked text. The largest public trace has 132 MB.
MOST_TRACE_BYTES, _MOST_LINE_BYTES = 300_000_000, 10_000_000
_EXAMPLE = 'Write one request a line, like {"timestamp": 0, "input_length": 600, "hash_ids": [0, 1]}.'


class _Format(NamedTuple):
    block_tokens: int
    ticks_per_s: int


_MOONCAKE, _QWEN = _Format(512, 1000), _Format(16, 1)


def read_trace(path: str | Path) -> KvTraffic:
    """Gives the trace in its own blocks, in order of time, with its first request at 0 s.

    Both formats have the same main keys. Only Qwen's has `chat_id`, and every line's number of ids must bear that out.
    """
    times, lengths, counts, contents = array("d"), array("q"), array("q"), array("Q")
    format = None
    for number, line in _lines(Path(path)):
        try:
            request = _parsed(line)
            format = format or (_QWEN if "chat_id" in request else _MOONCAKE)
            times.append(_number(request, "timestamp", 10**15) / format.ticks_per_s)
            lengths.append(int(_number(request, "input_length", 10**9)))
            ids = _ids(request, lengths[-1], format)
        except ValueError as error:
            raise InputError(f"{path}: line {number}: {error}") from None
        counts.append(len(ids))
        contents.extend(ids)
    if not format or not contents:
        raise InputError(f"{path}: holds no prompts. {_EXAMPLE}")
    if min(times) == max(times):
        raise InputError(f"{path}: all requests have one timestamp, so the trace has no rate. Give a longer one.")
    # Qwen hashes each block alone. Mooncake's ids are chained already, and chaining them again changes no hit.
    offsets = offsets_of(np.array(counts))
    block_ids = chained(np.frombuffer(contents, np.int64), offsets)
    order = np.argsort(times, kind="stable")
    counts_in_order = np.array(counts)[order]
    in_order = offsets_of(counts_in_order)
    block_ids = block_ids[np.repeat(offsets[order], counts_in_order) + positions_of(in_order)]
    times_s = np.array(times)[order] - min(times)
    return KvTraffic(times_s, np.array(lengths)[order], block_ids, in_order, format.block_tokens, float(times_s[-1]))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Gives the lines that are not blank, with their numbers."""
    too_large = InputError(f"{path}: over {format_bytes(MOST_TRACE_BYTES)} of text. Give its first lines only.")
    number = size = 0
    try:
        with path.open("rb") as raw:
            if os.fstat(raw.fileno()).st_size > MOST_TRACE_BYTES:
                raise too_large
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace") as text:
                while line := text.readline(_MOST_LINE_BYTES):
                    number, size = number + 1, size + len(line)
                    if size > MOST_TRACE_BYTES:
                        raise too_large
                    if len(line) == _MOST_LINE_BYTES:
                        raise InputError(f"{path}: line {number}: over {format_bytes(_MOST_LINE_BYTES)}. {_EXAMPLE}")
                    # Files that were joined have a byte order mark at each joint.
                    if line := line.strip("\ufeff\x1a \t\n"):
                        yield number, line
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: line {number + 1}: the gzip data is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise from_os_error(error, path) from None


def _parsed(line: str) -> dict[str, Any]:
    if line.startswith("version https://git-lfs"):
        raise ValueError("this is a Git LFS pointer, and not the trace. Fetch that with git lfs pull.")
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError(f"is not a whole JSON object. {_EXAMPLE}")
    return request


def _number(request: dict[str, Any], key: str, most: int) -> float:
    value = request.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        raise ValueError(f"{key} must be a number from 0 to {most:,}. {_EXAMPLE}")
    return value


def _ids(request: dict[str, Any], input_tokens: int, format: _Format) -> list[int]:
    ids = request.get("hash_ids")
    if not isinstance(ids, list) or not set(map(type, ids)) <= {int}:
        raise ValueError(f"hash_ids must be a list of whole numbers. {_EXAMPLE}")
    if abs(len(ids) * format.block_tokens - input_tokens) >= format.block_tokens:
        raise ValueError(
            f"{len(ids):,} hash_ids do not fit an input_length of {input_tokens:,}. Give an id for each 512 tokens and "
            "times in ms (Mooncake's format), or a chat_id, an id for each 16 tokens and times in s (Qwen's)."
        )
    return [each & 0xFFFF_FFFF_FFFF_FFFF for each in ids]
