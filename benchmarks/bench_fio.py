"""The writes, reads and random reads of `bench` with its defaults, against a tuned fio.

A short trial of each setup finds fio's best for each row. As it is usually run, fio repeats its buffers, checks
nothing, and syncs only at its end, so a disk's cache absorbs its passes. The row of equal work has it do as `bench`
does: grow its files as it writes, write new data, and sync each pass before it writes over it.
"""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import feedcheck
from benchmarks.support import FioSetup, alternating, ratio_row, tuned_fio

ROUNDS, SECONDS, TRIAL_S, SIZE_BYTES = 3, 2, 1, 2 << 30
#: On tmpfs a queue only adds work.
ON_DISK = [FioSetup("io_uring", 2, 64), FioSetup("libaio", 2, 32), FioSetup("psync", 16)]
IN_RAM = [FioSetup("psync", 2)]
_numbers = count()


class Row(NamedTuple):
    result: str
    pattern: str
    block: str
    least_on_disk: float
    least_in_ram: float
    equal_work: bool = False


ROWS = [
    Row("write_mb_s", "write", "1M", 0.95, 0.95),
    Row("write_mb_s", "write", "1M", 0.95, 0.95, equal_work=True),
    Row("read_mb_s", "read", "1M", 0.95, 1.0),
    Row("read_ops_s", "randread", "4k", 1.0, 0.95),
]


def fio_rate(folder: Path, row: Row, seconds: int, setup: FioSetup) -> float:
    """Writes start without files, as those of `bench` do. fio fills the files to read before it starts its clock."""
    side, job_bytes = "write" if row.pattern == "write" else "read", SIZE_BYTES // setup.jobs
    (own := folder / f"fio-{side}-{setup.jobs}").mkdir(exist_ok=True)
    options = (
        f"--name=peer --direct=1 --end_fsync=1 --time_based --runtime={seconds} --rw={row.pattern} --bs={row.block} "
        f"--ioengine={setup.engine} --numjobs={setup.jobs} --iodepth={setup.depth} --size={job_bytes} --norandommap"
    )
    if row.equal_work:
        options += f" --fallocate=none --refill_buffers --fsync={job_bytes >> 20}"
    totals = tuned_fio(*options.split(), f"--directory={own}")[side]
    if side == "write":
        shutil.rmtree(own)
    return totals["iops"] if row.result == "read_ops_s" else totals["bw_bytes"] / 1e6


def fio_round(folder: Path, setups: dict[Row, FioSetup]) -> dict[Row, float]:
    return {row: fio_rate(folder, row, SECONDS, setup) for row, setup in setups.items()}


def own_round(folder: Path, work: Path) -> dict[Row, float]:
    options = {"duration": SECONDS, "size": SIZE_BYTES, "out": work / f"run-{next(_numbers)}"}
    results = feedcheck.bench(folder, test="write,read,random-read", progress=False, **options).results
    return {row: results[row.result] for row in ROWS}


def run(work: Path) -> Iterator[bool]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        for where, folder, setups in (("local disk", work, ON_DISK), ("RAM", Path(ram), IN_RAM)):
            best = {row: max(setups, key=partial(fio_rate, folder, row, TRIAL_S)) for row in ROWS}
            sides = alternating(ROUNDS, partial(own_round, folder, work), partial(fio_round, folder, best))
            for row, setup in best.items():
                peer = f"fio's {setup.engine}, {setup.jobs} x {setup.depth}" + ", at equal work" * row.equal_work
                figures = ([each[row] for each in side] for side in sides)
                least = row.least_on_disk if setups is ON_DISK else row.least_in_ram
                yield ratio_row(f"`{row.result}`, {where}: against {peer}", *figures, least=least)
