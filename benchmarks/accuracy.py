"""feedcheck's answers against the truth, on storage of a known bandwidth.

Each cell mounts the data afresh, reads it into the page cache, and runs as a user who is not root and owns no file.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.support import FEEDCHECK, cost_of, generated, need_rig, row, side_by_side
from tests.rigs import slow_storage as rig

DEMAND_SAMPLES_S = 1250
MOST_UTILIZATION_ERROR, MOST_READ_ERROR = 0.02, 0.05
#: Format, reader, limit in MB/s, GPUs and batch size. Together the GPUs always need about 137 MB/s.
Cell = tuple[str, str, int, int, int]
CELLS: list[Cell] = [
    *((format, "native", limit, 4, 64) for format in ("tfrecord", "images") for limit in (50, 100, 200)),
    *(
        (format, "native", limit, 4, 64)
        for format in ("tfrecord gzip", "webdataset", "parquet", "files")
        for limit in (100, 200)
    ),
    *(("tfrecord", reader, limit, 4, 64) for reader in ("dali", "tfdata", "torch") for limit in (50, 100, 200)),
    *(("images", reader, 100, 4, 64) for reader in ("dali", "tfdata", "torch")),
    *(("tfrecord", "native", 100, gpus, batch) for gpus, batch in ((1, 4), (1, 750), (32, 1), (32, 23))),
    *(("tfrecord", reader, 100, gpus, batch) for reader, gpus, batch in (("dali", 1, 4), ("tfdata", 32, 23))),
]
#: Each format and each reader once, both verdicts, and the shortest step and the most GPUs.
USUAL_CELLS: list[Cell] = [
    *(("tfrecord", "native", limit, 4, 64) for limit in (50, 200)),
    *(("images", "native", limit, 4, 64) for limit in (100, 200)),
    *((format, "native", 100, 4, 64) for format in ("webdataset", "parquet", "files")),
    *(("tfrecord", reader, 100, 4, 64) for reader in ("dali", "tfdata", "torch")),
    *(("tfrecord", "native", 100, gpus, batch) for gpus, batch in ((1, 4), (32, 23))),
]


def measured(cell: Cell, work: Path) -> tuple[float, dict[str, Any]]:
    """Gives the seconds that the run took, and its summary."""
    format, reader, limit_mb_s, gpus, batch = cell
    options = [
        "--json",
        "--reader",
        reader,
        "--gpus",
        gpus,
        "--gpu-rate",
        DEMAND_SAMPLES_S / gpus,
        "--batch-size",
        batch,
    ]
    with rig.slow_storage(work / format, limit_mb_s) as storage:
        rig.warm(storage.path)
        took_s, _, out = cost_of(rig.as_nobody([*FEEDCHECK, "run", storage.path, *options]), cwd=work)
    return took_s, json.loads(out)


def run(work: Path, full: bool = False) -> Iterator[bool]:
    need_rig()
    cells = CELLS if full else USUAL_CELLS
    formats = {cell[0] for cell in cells}
    sample_bytes = {x: generated(work / x, "500MB", format=x.split()[0], gzip="gzip" in x) for x in formats}
    # Frameworks and unpacking keep a core busy, and a step of a few milliseconds needs an idle one. The rest wait.
    alone = [cell for cell in cells if cell[1] != "native" or "gzip" in cell[0] or cell[4] < 8]
    paired, measure = [cell for cell in cells if cell not in alone], partial(measured, work=work)
    row("Format", "Reader", "GPUs", "Step ms", "Truth", "Utilization", "Interval", "Read error", "Verdict", "Run s")
    for cell, result in zip(paired + alone, chain(side_by_side(measure, paired), map(measure, alone)), strict=True):
        yield judged(cell, DEMAND_SAMPLES_S * sample_bytes[cell[0]] / 1e6, *result)


def judged(cell: Cell, demand_mb_s: float, took_s: float, found: dict[str, Any]) -> bool:
    format, reader, limit_mb_s, gpus, batch = cell
    truth, point, step_ms = min(1, limit_mb_s / demand_mb_s), found["points"][0], 1000 * batch * gpus / DEMAND_SAMPLES_S
    read_error = point["read_mb_s"] / (truth * demand_mb_s) - 1
    return row(
        *(format, reader, gpus, f"{step_ms:.0f}", f"{truth:.3f}", f"{point['utilization']:.3f}"),
        "{:.3f}-{:.3f}".format(*point["utilization_interval"]),
        *(f"{read_error * 100:+.1f} %", ", ".join([found["verdict"], *found["causes"]]), f"{took_s:.0f}"),
        met=abs(point["utilization"] - truth) <= MOST_UTILIZATION_ERROR
        and abs(read_error) <= MOST_READ_ERROR
        and (found["verdict"], found["cause"]) == (("fed", None) if truth >= 0.9 else ("starved", "bandwidth")),
    )
