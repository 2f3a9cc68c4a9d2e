"""Seeded mixes of the rig's habits, formats and readers, each against a truth that follows from the rig's settings.

A quick look cannot see stalls that come every 40 s, or 2 GB of burst credits, so those mixes go through `accept`.
The others go through `run`. Three mixes run at a time, each on a mount of its own. Busy cores could hide a false
`fed`, so each row says how busy they were.
"""

import json
import os
import random
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import feedcheck
from benchmarks.support import FEEDCHECK, generated, need_rig, row
from feedcheck.base.answer import number
from feedcheck.base.options import flag
from tests.rigs import slow_storage as rig

MIXES, AT_ONCE, PASS_LEVEL = 40, 3, 0.9
GPUS, GPU_RATE, BATCH, THREADS, DATA_MB = 2, 200, 16, 4, 400
#: Each reader, with the formats that it is tried on.
READERS = {
    "native": ("tfrecord", "images", "webdataset", "parquet", "files"),
    "dali": ("tfrecord", "images"),
    "tfdata": ("tfrecord", "images"),
    "torch": ("tfrecord", "images", "webdataset"),
}
#: What a limit gives, as a share of the demand.
SHARES = (0.4, 0.55, 0.7, 0.78, 0.86, 1.3, 1.6, 2.0)


@dataclass
class Mix:
    seed: int
    reader: str
    format: str
    habits: dict[str, float] = field(default_factory=dict)
    #: The share of the data that an earlier run has left in the array's cache.
    warm: float = 0.0
    through_accept: bool = False
    #: Bounds on the utilization of a long job. They differ only where the cache's policy would decide.
    low: float = 1.0
    high: float = 1.0


def drawn(seed: int, work: Path, sample_bytes: dict[str, float]) -> Mix:
    rng, reader = random.Random(seed), list(READERS)[seed % len(READERS)]
    mix = Mix(seed, reader, rng.choice(READERS[reader]))
    demand_mb_s = GPUS * GPU_RATE * sample_bytes[mix.format] / 1e6
    kinds = rng.sample(["cache", "slow", "burst", "stall"], rng.choice([0, 1, 1, 1, 2]), counts=[4, 4, 2, 1])

    def limit(most_times: float = 1.0) -> float:
        share = rng.choice(SHARES)
        mix.low, mix.high = min(mix.low, share), min(mix.high, share * most_times)
        return share * demand_mb_s

    # A link that is nearly full hides the other habits best.
    mix.habits["mb_s"] = (1.3 if seed % 3 == 0 else 4) * demand_mb_s if kinds else limit()
    if "cache" in kinds:
        mix.warm = rng.choice([0, 0.4])
        mix.habits |= {"cache_mb": 0.4 * DATA_MB, "miss_rate": limit(1 / 0.6)}
    if "slow" in kinds:
        # Of the loose files' 36 class folders, one alone is a multiple of 30.
        every = rng.choice([4, 6, 8, 30 if mix.format in ("images", "files") else 16])
        sizes = [(int(re.findall(r"\d+", x.name)[0]), x.stat().st_size) for x in _files_in(work / mix.format)]
        fraction = sum(size for number, size in sizes if number % every == 0) / sum(size for _, size in sizes)
        mix.habits |= {"slow_every": every, "slow_rate": limit() * fraction}
    if "burst" in kinds:
        mix.habits |= {"burst_mb": rng.choice([500, 2000]), "after_burst": limit()}
        mix.through_accept = mix.habits["burst_mb"] > 500
    if "stall" in kinds:
        stall_s = rng.choice([11, 15])
        mix.habits |= {"stall_every": 40, "stall": stall_s}
        mix.low, mix.high, mix.through_accept = mix.low * (1 - stall_s / 40), mix.high * (1 - stall_s / 40), True
    return mix


def measured(mix: Mix, work: Path) -> tuple[Any, bool, float]:
    """Gives the run, whether an acceptance test passed, and the time taken."""
    load = {"reader": mix.reader, "gpus": GPUS, "gpu_rate": GPU_RATE, "batch_size": BATCH, "threads": THREADS}
    out = work / f"mix-{mix.seed}"
    with rig.slow_storage(work / mix.format, **mix.habits) as storage:
        _leave_in_cache(storage.path, mix.warm)
        command = ["run", storage.path, *(word for key, value in load.items() for word in (flag(key), value))]
        if mix.through_accept:
            lines = [f"{key} = {json.dumps(value)}" for key, value in {"data": str(storage.path), **load}.items()]
            (spec := work / f"{mix.seed}.toml").write_text("\n".join(["[[check]]", *lines]))
            command = ["accept", spec]
        began_s = time.monotonic()
        done = subprocess.run([*FEEDCHECK, *map(str, command), "--out", out], capture_output=True)
    passed = mix.through_accept and done.returncode == 0
    return feedcheck.load(out / "check-01" if mix.through_accept else out), passed, time.monotonic() - began_s


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")


def _leave_in_cache(folder: Path, share: float) -> None:
    """As an earlier run would: the start of every shard, or some of the loose files."""
    files = _files_in(folder) if share else []
    loose = len(files) > 100
    for path in random.Random(0).sample(files, round(share * len(files))) if loose else files:
        with path.open("rb") as file:
            file.read(-1 if loose else round(share * path.stat().st_size))


def run(work: Path) -> Iterator[bool]:
    need_rig()
    sample_bytes = {format: generated(work / format, f"{DATA_MB}MB", format=format) for format in READERS["native"]}
    for format in sample_bytes:
        rig.warm(work / format)  # So that only the rig sets limits, and not the disk beneath it.
    with rig.slow_storage(work / "tfrecord"):  # The first mount compiles the rig, which threads must not do at once.
        pass
    seeds = map(int, os.environ["SEEDS"].split(",")) if "SEEDS" in os.environ else range(MIXES)
    mixes = [drawn(seed, work, sample_bytes) for seed in seeds]
    row("Seed", "Reader", "Format", "The rig's settings", "Truth", "Utilization", "Verdict", "Host CPU", "Run s")
    false_fed = false_starved = clear = unsure = 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for mix, (found, passed, took_s) in zip(mixes, pool.map(partial(measured, work=work), mixes), strict=True):
            wrong = (passed or found.verdict == "fed") and mix.low < PASS_LEVEL
            is_clear = mix.high <= PASS_LEVEL - 0.1 or mix.low >= PASS_LEVEL + 0.1
            false_fed, clear = false_fed + wrong, clear + is_clear
            false_starved += found.verdict == "starved" and mix.low >= PASS_LEVEL
            unsure += is_clear and found.verdict == "inconclusive"
            habits = ", ".join(f"{name} {value:.4g}" for name, value in mix.habits.items()) + ", warm" * bool(mix.warm)
            truth = " to ".join(dict.fromkeys(f"{each:.2f}" for each in (mix.low, mix.high)))
            utilization = found.points[0].utilization if found.points else None
            verdict = ", ".join([found.verdict, *found.causes])
            row(
                mix.seed,
                mix.reader,
                mix.format,
                habits,
                truth,
                number(utilization, 2),
                verdict,
                number(found.points[0].cpu_fraction if found.points else None, 2),
                f"{took_s:.0f}",
                met=not wrong,
            )
    yield row("False `fed`, or a false pass", f"{false_fed} of {len(mixes)}", "none", met=not false_fed)
    yield row("Inconclusive, where the truth is clear", f"{unsure} of {clear}", "1 in 10", met=unsure <= clear / 10)
    row("`starved`, where the storage allows the pass level", f"{false_starved} of {len(mixes)}")
