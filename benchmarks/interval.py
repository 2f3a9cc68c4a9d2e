"""How often the 95 % interval holds the truth: 40 storage stages, of the length that a run would choose."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.support import generated, need_rig, row, stages_on, storage_rate
from tests.rigs import slow_storage as rig

GPUS, GPU_RATE, REPEATS = 4, 312.5, 5


def run(work: Path) -> Iterator[bool]:
    need_rig()
    held, widths = [], []
    for format, limit_mb_s, batch in product(("tfrecord", "images"), (70, 110), (8, 48)):
        truth = limit_mb_s * 1e6 / GPUS / GPU_RATE / generated(work / format, "500MB", format=format)
        with (
            rig.slow_storage(work / format, limit_mb_s) as storage,
            stages_on(storage.path, work, gpus=GPUS, gpu_rate=GPU_RATE, batch_size=batch) as stages,
        ):
            for _ in range(REPEATS):
                low, high = storage_rate(stages, GPUS).interval
                held.append(low <= truth <= high)
                widths.append(high - low)
    said = f"{sum(held)} of {len(held)}, with a median width of {median(widths):.3f}"
    yield row("The 95 % interval holds the truth", said, "9 in 10", met=sum(held) >= 0.9 * len(held))
