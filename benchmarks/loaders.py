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
from typing import Any, NamedTuple

import numpy as np

from benchmarks import real_loaders as real
from benchmarks.support import FEEDCHECK, cost_of, need_rig, peak_mb, row
from tests.rigs import slow_storage as rig

WORKERS, SECONDS, AT_ONCE, MOST_ERROR = 4, 8, 2, 0.1
SMALL_BYTES, HUGE_BYTES = 340_000_000, 30_000_000_000
MOUNTS = {"20 MB/s": {"mb_s": 20}, "10 ms a call": {"read_ms": 10, "open_ms": 10}}
#: Each loader, with the writer of its data, and its GPU's samples/s on each mount. That is about twice what it gets, so
#: that the storage sets both rates. Far more would cut short the model's computing, which takes at most half of the
#: threads' time at the GPU's rate.
LOADERS = {
    "memmap": (real.write_tokens, (300, 660)),
    "hugging_face": (real.write_arrow, (100, 280)),
    "hugging_face_photos": (real.write_arrow_of_photos, (100, 280)),
    "hdf5": (real.write_hdf5, (350, 660)),
    "photos_with_masks": (real.write_photos, (350, 140)),
}
#: Its workers hold each other up by chance, so its rate takes longer to settle.
HUGGING_FACE_SECONDS = 24
DOCUMENTS, DOCUMENT_TOKENS = 100_000_000, 500


class Case(NamedTuple):
    name: str
    mount: str
    gpu_rate: int

    @property
    def seconds(self) -> int:
        return HUGGING_FACE_SECONDS if self.name.startswith("hugging_face") else SECONDS


def run(work: Path) -> Iterator[bool]:
    need_rig()
    names = os.environ["LOADERS"].split(",") if "LOADERS" in os.environ else list(LOADERS)
    data = {name: _written(name, work) for name in names}
    row("Loader", "Mount", "The loader's samples/s", "feedcheck's", "Error", "Bytes fetched per byte used")
    cases = [
        Case(name, mount, gpu_rate) for name in names for mount, gpu_rate in zip(MOUNTS, LOADERS[name][1], strict=True)
    ]
    # A real loader's workers compute, and lose time whenever they wait for a core. So nothing runs beside them.
    truths = [_real_rate(case, data[case.name][1]) for case in cases]
    # feedcheck mostly waits, on a mount of its own. With three at once, two cores were too few.
    with ThreadPoolExecutor(AT_ONCE) as pool:
        points = pool.map(lambda case: _point(case, data[case.name][0]), cases)
        for case, theirs, point in zip(cases, truths, points, strict=True):
            error = point["samples_per_s"] / theirs - 1
            figures = f"{theirs:.0f}", f"{point['samples_per_s']:.0f}", f"{error * 100:+.1f} %"
            yield row(
                case.name, case.mount, *figures, f"{point['read_amplification']:.1f}", met=abs(error) <= MOST_ERROR
            )
    _write_huge_index(huge := work / "megatron")
    memory = peak_mb([*FEEDCHECK, "run", huge, "--workload", "llama3-8b", "--gpu-model", "h100", "--gpus", 8], work)
    yield row(f"`run` on an index of {DOCUMENTS:,} documents: MB", f"{memory:,.0f}", "under 1,000", met=memory < 1000)


def _written(name: str, work: Path) -> tuple[Path, Path]:
    """Gives the data for feedcheck, and that for the real loader."""
    small, huge = work / name, work / (name if name == "photos_with_masks" else f"{name} huge")
    for folder, size in {huge: HUGE_BYTES, small: SMALL_BYTES}.items():
        folder.mkdir()
        LOADERS[name][0](folder, size, sparse=size == HUGE_BYTES)
    return small, huge


def _real_rate(case: Case, data: Path) -> float:
    with rig.slow_storage(data, **MOUNTS[case.mount]) as storage:
        command = [sys.executable, "-m", real.__name__, case.name, storage.path, WORKERS, case.seconds, case.gpu_rate]
        return float(cost_of(command, env=os.environ | {"HF_HUB_OFFLINE": "1"})[2])


def _point(case: Case, data: Path) -> dict[str, Any]:
    load = ["--gpus", 1, "--gpu-rate", case.gpu_rate, "--batch-size", real.BATCH, "--threads", WORKERS]
    load += ["--sequence-length", real.SEQUENCE_LENGTH] * (case.name == "memmap")
    with rig.slow_storage(data, **MOUNTS[case.mount]) as storage:
        command = [*FEEDCHECK, "run", storage.path, *load, "--duration", case.seconds, "--json"]
        return json.loads(cost_of(command, cwd=data.parent)[2])["points"][0]


def _write_huge_index(folder: Path) -> None:
    """A whole index of 2 GB, beside tokens that are one hole."""
    folder.mkdir()
    with (folder / "text.idx").open("wb") as index, (folder / "text.bin").open("wb") as tokens:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, DOCUMENTS, DOCUMENTS + 1))
        np.full(DOCUMENTS, DOCUMENT_TOKENS, "<i4").tofile(index)
        np.arange(0, 2 * DOCUMENT_TOKENS * DOCUMENTS, 2 * DOCUMENT_TOKENS, "<i8").tofile(index)
        np.arange(DOCUMENTS + 1, dtype="<i8").tofile(index)
        tokens.truncate(2 * DOCUMENT_TOKENS * DOCUMENTS)
