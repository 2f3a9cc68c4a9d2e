"""feedcheck's samples/s against real loaders', on the same limited mount; and its memory for a huge index.

LOADERS=memmap,hdf5 runs only those.
"""

import json
import os
import struct
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import real_loaders as real
from benchmarks.support import FEEDCHECK, cost_of, need_rig, peak_mb, row
from tests.rigs import slow_storage as rig

WORKERS, SECONDS, AT_ONCE, MOST_ERROR = 4, 8, 2, 0.1
SMALL_BYTES, HUGE_BYTES = 340_000_000, 30_000_000_000
#: Each loader, with the writer of its data.
LOADERS = {
    "memmap": real.write_tokens,
    "hugging_face": real.write_arrow,
    "hdf5": real.write_hdf5,
    "photos_with_masks": real.write_photos,
}
MOUNTS = {"20 MB/s": {"mb_s": 20}, "10 ms a call": {"read_ms": 10, "open_ms": 10}}
#: The GPU asks for so many times the real loader's rate, so that the storage alone sets feedcheck's. Far more would cut
#: short the model's computing, which takes at most half of the threads' time at the GPU's rate.
GPU_TIMES = 2
DOCUMENTS, DOCUMENT_TOKENS = 100_000_000, 500


def run(work: Path) -> Iterator[bool]:
    need_rig()
    names = os.environ["LOADERS"].split(",") if "LOADERS" in os.environ else list(LOADERS)
    data = {name: _written(name, work) for name in names}
    row("Loader", "Mount", "The loader's samples/s", "feedcheck's", "Error", "Bytes fetched per byte used")
    # A case mostly waits, on a mount of its own. With three at once, two cores were too few.
    with ThreadPoolExecutor(AT_ONCE) as pool:
        cases = [(name, mount) for name in names for mount in MOUNTS]
        futures = [pool.submit(_measured, name, MOUNTS[mount], *data[name]) for name, mount in cases]
        for case, future in zip(cases, futures, strict=True):
            theirs, point = future.result()
            error = point["samples_per_s"] / theirs - 1
            figures = f"{theirs:.0f}", f"{point['samples_per_s']:.0f}", f"{error * 100:+.1f} %"
            yield row(*case, *figures, f"{point['read_amplification']:.1f}", met=abs(error) <= MOST_ERROR)
    _write_huge_index(huge := work / "megatron")
    memory = peak_mb([*FEEDCHECK, "run", huge, "--workload", "llama3-8b", "--gpu-model", "h100", "--gpus", 8], work)
    yield row(f"`run` on an index of {DOCUMENTS:,} documents: MB", f"{memory:,.0f}", "under 1,000", met=memory < 1000)


def _written(name: str, work: Path) -> tuple[Path, Path]:
    """Gives the data for feedcheck, and that for the real loader."""
    small, huge = work / name, work / (name if name == "photos_with_masks" else f"{name} huge")
    for folder, size in {huge: HUGE_BYTES, small: SMALL_BYTES}.items():
        folder.mkdir()
        LOADERS[name](folder, size, sparse=size == HUGE_BYTES)
    return small, huge


def _measured(name: str, limits: dict[str, int], small: Path, huge: Path) -> tuple[float, dict[str, Any]]:
    """Gives the real loader's samples/s, and feedcheck's point."""
    with rig.slow_storage(huge, **limits) as storage:
        command = [sys.executable, "-m", real.__name__, name, storage.path, WORKERS, SECONDS]
        theirs = float(cost_of(command, env=os.environ | {"HF_HUB_OFFLINE": "1"})[2])
    load = ["--gpus", 1, "--gpu-rate", round(GPU_TIMES * theirs), "--batch-size", real.BATCH, "--threads", WORKERS]
    load += ["--sequence-length", real.SEQUENCE_LENGTH] * (name == "memmap")
    with rig.slow_storage(small, **limits) as storage:
        out = cost_of([*FEEDCHECK, "run", storage.path, *load, "--duration", SECONDS, "--json"], cwd=small.parent)[2]
    return theirs, json.loads(out)["points"][0]


def _write_huge_index(folder: Path) -> None:
    """A whole index of 2 GB, beside tokens that are one hole."""
    folder.mkdir()
    with (folder / "text.idx").open("wb") as index, (folder / "text.bin").open("wb") as tokens:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, DOCUMENTS, DOCUMENTS + 1))
        np.full(DOCUMENTS, DOCUMENT_TOKENS, "<i4").tofile(index)
        np.arange(0, 2 * DOCUMENT_TOKENS * DOCUMENTS, 2 * DOCUMENT_TOKENS, "<i8").tofile(index)
        np.arange(DOCUMENTS + 1, dtype="<i8").tofile(index)
        tokens.truncate(2 * DOCUMENT_TOKENS * DOCUMENTS)
