"""The reads and writes of `bench` against fio's, with as many threads and files, and the same blocks and time."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import feedcheck
from benchmarks.support import alternating, cost_of, ratio_row

ROUNDS, SECONDS, SIZE_BYTES = 5, 2, 2 << 30
_numbers = count()


def fio_mb_s(folder: Path, threads: int, mode: str, *more: str) -> float:
    options = [
        f"--directory={folder}",
        f"--numjobs={threads}",
        f"--size={SIZE_BYTES // threads}",
        f"--rw={mode}",
        *more,
    ]
    usual = f"--bs=1M --direct=1 --end_fsync=1 --fallocate=none --time_based --runtime={SECONDS} --group_reporting"
    result = json.loads(cost_of(["fio", "--name=peer", "--output-format=json", *usual.split(), *options])[2])
    return result["jobs"][0][mode]["bw_bytes"] / 1e6


def fio_round(folder: Path, threads: int, *more: str) -> dict[str, float]:
    """It starts without files, as `bench` does."""
    (own := folder / "fio").mkdir()
    figures = {mode: fio_mb_s(own, threads, mode, *more) for mode in ("write", "read")}
    shutil.rmtree(own)
    return figures


def own_round(folder: Path, threads: int, work: Path) -> dict[str, float]:
    options = {"threads": threads, "duration": SECONDS, "size": SIZE_BYTES, "out": work / f"run-{next(_numbers)}"}
    results = feedcheck.bench(folder, test="write,read", progress=False, **options).results
    return {"write": results.write_mb_s, "read": results.read_mb_s}


def run(work: Path) -> Iterator[bool]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        for where, folder, threads in (("local disk", work, 16), ("RAM", Path(ram), 2)):
            sides = (partial(own_round, folder, threads, work), partial(fio_round, folder, threads))
            ours, usual, fresh = alternating(ROUNDS, *sides, partial(fio_round, folder, threads, "--refill_buffers"))
            for what, mode, theirs in (
                ("Reads", "read", usual),
                ("Writes", "write", usual),
                ("Writes, where fio's data cannot be deduplicated either", "write", fresh),
            ):
                figures = ([each[mode] for each in side] for side in (ours, theirs))
                yield ratio_row(f"{what}, {where}: MB/s against fio", *figures, least=0.95)
