"""The native reader's raw stage against a tuned fio on the same files. Short trials find fio's best setup."""

import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.support import FioSetup, alternating, generated, ratio_row, stages_on, tuned_fio

READERS, ROUNDS, RUNTIME_MS, TRIAL_MS = 16, 3, 1500, 500
COLD = [FioSetup("psync", READERS), FioSetup("io_uring", 2, 32), FioSetup("libaio", 2, 32)]
FROM_RAM = [FioSetup("psync", READERS), FioSetup("psync", 2)]


def fio_mb_s(data: Path, direct: bool, work: Path, runtime_ms: int, setup: FioSetup) -> float:
    """Each job has files of its own, and opens each anew every time that it reads it. Like ours, they are shuffled."""
    files = sorted(path for path in data.rglob("*") if path.is_file() and path.name[0] != ".")
    random.Random(0).shuffle(files)
    lines = ["[global]", "rw=read", "thread", "time_based", f"runtime={runtime_ms}ms", "ramp_time=300ms"]
    lines += [f"ioengine={setup.engine}", f"iodepth={setup.depth}"]
    lines += [f"direct={int(direct)}", "invalidate=0", "file_service_type=sequential", "openfiles=1"]
    lines.append(f"bs={min(1 << 20, files[0].stat().st_size // 4096 * 4096)}")
    for job in range(setup.jobs):
        lines += [f"[job{job}]", *(f"filename={path}" for path in files[job :: setup.jobs])]
    (work / "job.fio").write_text("\n".join(lines))
    return tuned_fio("--readonly", work / "job.fio")["read"]["bw_bytes"] / 1e6


def run(work: Path) -> Iterator[bool]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        for folder in (work, Path(ram)):
            generated(folder / "shards", "1GB")
            # All of one size, since fio reads only whole blocks.
            for name, size, total in (("files", 110_592, "350MB"), ("small", 16_384, "50MB")):
                (work / "even.toml").write_text(f"gpu_rate = 1\nsample_bytes = {size}")
                generated(folder / name, total, format="images", workload=work / "even.toml")
        for what, data, direct, least in (
            ("Shards, cold", work / "shards", True, 0.95),
            ("Shards, from RAM", Path(ram, "shards"), False, 1.0),
            ("110 kB files, cold", work / "files", True, 0.9),
            ("110 kB files, from RAM", Path(ram, "files"), False, 0.95),
            ("16 kB files, cold", work / "small", True, 0.9),
            ("16 kB files, from RAM", Path(ram, "small"), False, 1.0),
        ):
            best = max(COLD if direct else FROM_RAM, key=partial(fio_mb_s, data, direct, work, TRIAL_MS))
            with stages_on(data, work, gpu_model="v100") as stages:
                sides = (lambda: stages.raw(READERS).read_mb_s), partial(fio_mb_s, data, direct, work, RUNTIME_MS, best)
                peer = f"fio's {best.engine}, {best.jobs} x {best.depth}"
                yield ratio_row(f"{what}: MB/s against {peer}", *alternating(ROUNDS, *sides), least=least)
