"""`--gpus max` on storage that feeds a known number of GPUs, and half a GPU more."""

from collections.abc import Iterator
from pathlib import Path

import feedcheck
from benchmarks.support import generated, need_rig, row
from tests.rigs import slow_storage as rig

#: The true count, and each GPU's samples/s.
CASES = {3: 312.5, 40: 60}
PASS_LEVEL = 0.9


def run(work: Path) -> Iterator[bool]:
    need_rig()
    row("Limit MB/s", "Truth", "Found", "Confirmed", "Run s")
    sample_bytes = generated(work / "data", "1GB")
    for truth, rate in CASES.items():
        limit_mb_s = (truth + 0.5) * PASS_LEVEL * rate * sample_bytes / 1e6
        with rig.slow_storage(work / "data", limit_mb_s) as storage:
            found = feedcheck.run(storage.path, gpus="max", gpu_rate=rate, out=work / str(truth), progress=False)
        cells = (
            f"{limit_mb_s:.0f}",
            truth,
            found.max_gpus,
            "yes" if found.max_gpus_confirmed else "no",
            f"{found.elapsed_s:.0f}",
        )
        yield row(*cells, met=found.max_gpus is not None and abs(found.max_gpus - truth) <= 1)
