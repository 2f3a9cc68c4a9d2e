"""Tests against their baseline: at most one alarm in 20 on unchanged storage, and a failure on slower."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import feedcheck
from benchmarks.support import FEEDCHECK, need_rig, row, spread
from feedcheck.experiments.bench.settings import DEFAULT_TESTS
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


def default_benches(work: Path, count: int = 7) -> Iterator[bool]:
    """A bench's default tests, which choose their own threads, with each of its 14 figures measured for 1 s.

    Twenty repeats would take too long, so each of seven is the baseline of all later ones. That gives 21 pairs, which
    are not independent of each other.
    """
    spec, folders = work / "bench.toml", [work / f"bench-{number}" for number in range(count)]
    with rig.slow_storage(work / "store", READ_MB_S, write_rate=WRITE_MB_S) as storage:
        spec.write_text(
            f'data = "{storage.path}"\narray_cache = "included"\n'
            f"[[check]]\ntest = {list(DEFAULT_TESTS)}\nduration = 1\nmin_read_mb_s = 1\n"
        )
        for folder in folders:
            feedcheck.accept(spec, out=folder, baseline=None if folder == folders[0] else folders[0], progress=False)
    pairs = [feedcheck.compare(*pair, max_loss=0.1).comparisons[0] for pair in combinations(folders, 2)]
    outcomes = Counter(pair.outcome for pair in pairs)
    for outcome, most in (("failed", 1), ("inconclusive", 2)):
        names = {each.metric for pair in pairs for each in pair.against_baseline if each.outcome == outcome}
        said = f"{outcomes[outcome]} of {len(pairs)} {outcome}"
        yield row("default bench", said, f"at most {most}", *sorted(map(str, names)), met=outcomes[outcome] <= most)
    figures = Counter(each.outcome for pair in pairs for each in pair.against_baseline)
    yield row("its figures", ", ".join(f"{count} {outcome}" for outcome, count in figures.items()))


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
    yield from default_benches(work)
