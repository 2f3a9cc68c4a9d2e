"""How many GPUs one host can stand in for, in how much memory, and how soon it answers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.support import FEEDCHECK, cost_of, generated, need_rig, peak_mb, row, spread, stages_on, storage_rate
from tests.rigs import slow_storage as rig

GPU_COUNTS = (48, 64, 80, 96, 112, 128, 160, 192, 256, 320, 400, 512)


def run(work: Path) -> Iterator[bool]:
    need_rig()
    helps = [cost_of([*FEEDCHECK, "--help"])[0] for _ in range(9)]
    yield row("`feedcheck --help`: s", spread(helps), "under 0.3", met=median(helps) < 0.3)
    generated(work / "data", "1GB")
    load = ["--gpu-rate", 312.5, "--gpus"]
    for limit_mb_s, verdict, most_s in ((200, "fed", 15), (100, "starved", 20)):
        with rig.slow_storage(work / "data", limit_mb_s) as storage:
            times = [cost_of([*FEEDCHECK, "run", storage.path, *load, 4], cwd=work)[0] for _ in range(3)]
        yield row(
            f"One GPU count, {verdict}, start to end: s", spread(times), f"under {most_s}", met=median(times) < most_s
        )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        (work / "many.toml").write_text('model = "resnet50"\nsamples_per_file = 64')
        generated(Path(ram), "2GB", workload=work / "many.toml")
        for where, data in (("the disk", work / "data"), ("RAM", ram)):
            memory = peak_mb([*FEEDCHECK, "run", data, *load, 64, "--duration", 5], work)
            yield row(f"Memory for 64 emulated GPUs, from {where}: MB", f"{memory:,.0f}", "under 400", met=memory < 400)
        most = 0
        with stages_on(Path(ram), work, gpu_rate=312.5, duration=5) as stages:
            for gpus in GPU_COUNTS:
                if storage_rate(stages, gpus).utilization < 0.99:
                    break
                most = gpus
    yield row("Emulated GPUs held at 0.99 from RAM", most, "at least 400", met=most >= 400)
