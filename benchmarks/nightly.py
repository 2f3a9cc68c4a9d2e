"""The nightly spec against its baseline: at most one alarm in 20 on unchanged storage, and a failure on slower."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support import FEEDCHECK, need_rig, row, spread
from tests.rigs import slow_storage as rig
from tests.rigs.contract import nightly_spec

READ_MB_S, WRITE_MB_S = 60, 40
MOST_S, MOST_BYTES = 15, 6e6


class Night(NamedTuple):
    result: dict[str, Any]
    took_s: float
    stored_bytes: int

    @property
    def losses(self) -> list[float]:
        figures = (figure for check in self.result["checks"] for figure in check["against_baseline"])
        return [100 * figure["loss"] for figure in figures if figure["loss"] is not None]


def run(work: Path, repeats: int = 20) -> Iterator[bool]:
    need_rig()
    (store := work / "store").mkdir()

    def night(name: str, speed: float = 1) -> Night:
        options = [] if name == "baseline" else ["--baseline", work / "baseline"]
        with rig.slow_storage(store, READ_MB_S * speed, write_rate=WRITE_MB_S * speed) as storage:
            (spec := work / "nightly.toml").write_text(nightly_spec(storage.path))
            began_s = time.monotonic()
            command = [*FEEDCHECK, "accept", spec, "--json", "--out", work / name, *options]
            printed = subprocess.run(command, capture_output=True, text=True).stdout
            took_s = time.monotonic() - began_s
        return Night(json.loads(printed), took_s, sum(path.stat().st_size for path in (work / name).rglob("*")))

    night("baseline")
    nights = [night(f"night-{number}") for number in range(repeats)]
    outcomes = Counter(each.result["outcome"] for each in nights)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    losses = spread([loss for each in nights for loss in each.losses])
    # Any outcome but a pass counts as an alarm.
    yield row("unchanged", counts, f"losses of {losses} %", met=outcomes["passed"] >= repeats - 1)

    slower = night("slower", 0.8)
    outcomes_of_checks = [check["outcome"] for check in slower.result["checks"]]
    met = set(outcomes_of_checks) == {"failed"}
    yield row("a fifth slower", ", ".join(outcomes_of_checks), f"losses of {spread(slower.losses)} %", met=met)

    times_s, most_bytes = [each.took_s for each in nights], max(each.stored_bytes for each in nights)
    yield row("seconds for each", spread(times_s), f"under {MOST_S}", met=max(times_s) < MOST_S)
    yield row("MB in its folder", f"{most_bytes / 1e6:.2f}", f"under {MOST_BYTES / 1e6:g}", met=most_bytes < MOST_BYTES)
