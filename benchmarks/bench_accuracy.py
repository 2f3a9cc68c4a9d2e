"""Every figure of `bench` against the limits of the slow-storage rig, as a user who is not root."""

import json
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.support import FEEDCHECK, cost_of, need_rig, row
from tests.rigs import slow_storage as rig

TARGET = 0.05
#: The rig's settings, the options, and the truth that follows from them.
Case = tuple[dict[str, float], str, dict[str, float]]
USUAL_CASES: list[Case] = [
    ({"mb_s": 200, "write_rate": 80}, "--test write,read --duration 4", {"write_mb_s": 80, "read_mb_s": 200}),
    (
        {"mb_s": 200, "write_rate": 80},
        "--test write,read --duration 4 --rate 50MB/s",
        {"write_mb_s": 50, "read_mb_s": 50},
    ),
    (
        {"write_rate": 400, "read_ms": 50},
        "--test random-read --duration 4 --size 64MB --rate 200iops",
        {"read_ops_s": 200, "p99_read_ms": 50},
    ),
    ({"mb_s": 10, "write_rate": 400, "read_ms": 10}, "--test random-read --duration 3", {"read_ops_s": 10e6 / 4096}),
    # The rig wakes up to a millisecond late, which a long delay makes a small fraction of the 99th percentile.
    (
        {"write_rate": 400, "read_ms": 50},
        "--test random-read --threads 8 --duration 4 --size 64MB",
        {"read_ops_s": 160, "p99_read_ms": 50},
    ),
    ({"write_rate": 400, "open_ms": 20}, "--test metadata --threads 4 --duration 1", {"open_ops_s": 200}),
    ({"mb_s": 200, "write_rate": 80}, "--checkpoint 400MB --repeats 1", {"checkpoint_s": 5, "restore_s": 2}),
    (
        {"mb_s": 100, "write_rate": 400},
        "--test model-load --size 300MB --repeats 1",
        {"read_load_s": 3, "mapped_load_s": 3},
    ),
]
FURTHER_CASES: list[Case] = [
    ({"mb_s": 20, "write_rate": 10}, "--test write,read", {"write_mb_s": 10, "read_mb_s": 20}),
    ({"mb_s": 200, "write_rate": 400, "read_ms": 20}, "--test read", {"read_mb_s": 200}),
    (
        {"write_rate": 400, "lookup_ms": 20},
        "--test metadata --threads 4 --duration 8",
        # A create looks its name up once, and the kernel does that for one name in a folder at a time.
        {"create_ops_s": 200, "one_folder_create_ops_s": 50, "stat_ops_s": 200, "one_folder_stat_ops_s": 200},
    ),
]


def run(work: Path, full: bool = False) -> Iterator[bool]:
    need_rig()
    (store := work / "store").mkdir()
    numbers = count()
    for behaviours, options, truths in USUAL_CASES + FURTHER_CASES * full:
        with rig.slow_storage(store, **behaviours) as storage:
            command: list[Any] = [*FEEDCHECK, "bench", storage.path, *options.split(), "--array-cache=0", "--json"]
            summary = json.loads(cost_of(rig.as_nobody([*command, "--out", work / f"run-{next(numbers)}"]))[2])
        if any(store.iterdir()):
            sys.exit(f"bench {options} left files behind.")
        for found in (each for each in summary["measurements"] if each["name"] in truths):
            error, (low, high) = found["value"] / truths[found["name"]] - 1, found["interval"]
            settings = ", ".join(f"{name} {value}" for name, value in behaviours.items())
            cells = (f"{truths[found['name']]:,.5g}", f"{found['value']:,.4g}", f"{low:,.4g}-{high:,.4g}")
            met = abs(error) <= TARGET and not found["doubt"]
            yield row(settings, found["name"], found["threads"], *cells, f"{error * 100:+.1f} %", met=met)
