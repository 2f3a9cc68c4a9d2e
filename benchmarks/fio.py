"""The native reader's raw stage against fio, with the same files, block size and number of readers."""

import json
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.support import alternating, cost_of, generated, ratio_row, row, spread, stages_on
from feedcheck.monitors.machine import usable_cores

READERS, ROUNDS = 16, 7


def fio_mb_s(data: Path, direct: bool, work: Path) -> float:
    """Each job has files of its own, and opens each anew every time that it reads it. Like ours, they are shuffled."""
    files = sorted(path for path in data.rglob("*") if path.is_file() and path.name[0] != ".")
    random.Random(0).shuffle(files)
    lines = ["[global]", "rw=read", "thread", "group_reporting", "time_based", "runtime=2", "ramp_time=400ms"]
    lines += [f"direct={int(direct)}", "invalidate=0", "file_service_type=sequential", "openfiles=1"]
    lines.append(f"bs={min(1 << 20, files[0].stat().st_size // 4096 * 4096)}")
    for job in range(READERS):
        lines += [f"[job{job}]", *(f"filename={path}" for path in files[job::READERS])]
    (work / "job.fio").write_text("\n".join(lines))
    result = json.loads(cost_of(["fio", "--readonly", "--output-format=json", work / "job.fio"])[2])
    return result["jobs"][0]["read"]["bw_bytes"] / 1e6


def run(work: Path) -> Iterator[bool]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        for folder in (work, Path(ram)):
            generated(folder / "shards", "1GB")
            # All of one size, since fio reads only whole blocks.
            for name, size, total in (("files", 110_592, "350MB"), ("small", 16_384, "50MB")):
                (work / "even.toml").write_text(f"gpu_rate = 1\nsample_bytes = {size}")
                generated(folder / name, total, format="images", workload=work / "even.toml")
        for what, data, direct, least in (
            ("Shards, cold: MB/s against fio", work / "shards", True, 0.95),
            ("Shards, from RAM: MB/s against fio", Path(ram, "shards"), False, 0.97),
            ("110 kB files, cold: MB/s against fio", work / "files", True, 0.9),
            ("110 kB files, from RAM: MB/s against fio", Path(ram, "files"), False, 0.95),
            ("16 kB files, cold: MB/s against fio", work / "small", True, 0.9),
            ("16 kB files, from RAM: MB/s against fio", Path(ram, "small"), False, 0.95),
        ):
            with stages_on(data, work) as stages:
                sides = (lambda: stages.raw(READERS).read_mb_s), partial(fio_mb_s, data, direct, work)
                yield ratio_row(what, *alternating(ROUNDS, *sides), least=least)
        for workers in sorted({1, 2, 4, 16, 64} & set(range(usable_cores() + 1))):
            for kind in ("shards", "files"):
                with stages_on(Path(ram, kind), work, workers) as stages:
                    row(
                        f"{kind} from RAM in {workers} processes: MB/s",
                        spread([stages.raw(4 * workers).read_mb_s for _ in range(3)]),
                    )
