"""Runs the mixes of `mix_cases.py`, and counts the wrong answers.

Three run at a time, each on a mount of its own. Busy cores could hide a false `fed`, so each row says how busy they
were. `SEEDS=3,17` runs only those.
"""

import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import feedcheck
from benchmarks.mix_cases import BATCH, DATA_MB, GPU_RATE, GPUS, READERS, THREADS, Mix, drawn, files_in
from benchmarks.support import FEEDCHECK, generated, need_rig, row
from feedcheck.base.answer import number
from feedcheck.base.options import flag
from tests.rigs import slow_storage as rig

USUAL_MIXES, MIXES, AT_ONCE = 20, 60, 3
_LOAD = {"gpus": GPUS, "gpu_rate": GPU_RATE, "batch_size": BATCH, "threads": THREADS}
_GOOD, _BAD = ("fed", "passed"), ("starved", "failed")


class Answer(NamedTuple):
    #: A run's verdict, or an acceptance test's outcome.
    word: str
    causes: list[str]
    #: The utilization, or the figure that was promised.
    figure: float | None
    cpu_fraction: float | None
    took_s: float


def measured(mix: Mix, work: Path) -> Answer:
    out, scratch = work / f"mix-{mix.seed}", f"scratch-{mix.seed}"
    (work / scratch).mkdir()
    with rig.slow_storage(work, **mix.behaviours) as storage:
        data, keys = storage.path / scratch, dict(mix.keys)
        if mix.reader != "bench":
            keys = {"reader": mix.reader, **_LOAD, **keys}
            keys |= {"checkpoint_dir": str(data)} if "checkpoint" in keys else {}
            _leave_in_cache(data := storage.path / mix.format, mix.warm)
        began_s = time.monotonic()
        subprocess.run([*FEEDCHECK, *_arguments(mix, data, keys, work), "--out", out], capture_output=True)
    return _answer_in(out, mix, time.monotonic() - began_s)


def _arguments(mix: Mix, data: Path, keys: dict[str, Any], work: Path) -> list[str]:
    if not mix.through_accept:
        return ["run", str(data), *(flag(key) + f"={value}" * (value is not True) for key, value in keys.items())]
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"data": str(data), **keys}.items()]
    (spec := work / f"{mix.seed}.toml").write_text("\n".join(["[[check]]", *lines]))
    return ["accept", str(spec)]


def _answer_in(out: Path, mix: Mix, took_s: float) -> Answer:
    found = feedcheck.load(out)
    word = found.outcome if mix.through_accept else found.verdict
    if mix.reader == "bench":
        return Answer(word, [], next((each.measured for each in found.checks[0].limits), None), None, took_s)
    if mix.through_accept and not (out / "check-01").exists():
        return Answer(word, [], None, None, took_s)
    run = feedcheck.load(out / "check-01") if mix.through_accept else found
    point = run.points[0] if run.points else None
    return Answer(word, run.causes, point and point.utilization, point and point.cpu_fraction, took_s)


def _leave_in_cache(folder: Path, share: float) -> None:
    """As an earlier run would: the start of every shard, or some of the loose files."""
    files = files_in(folder) if share else []
    loose = len(files) > 100
    for path in random.Random(0).sample(files, round(share * len(files))) if loose else files:
        with path.open("rb") as file:
            file.read(-1 if loose else round(share * path.stat().st_size))


def _print(mix: Mix, answer: Answer, right: bool) -> None:
    settings = [f"{name} {value:.4g}" for name, value in mix.behaviours.items()] + ["warm"] * bool(mix.warm)
    settings += [f"{key} {value}" for key, value in mix.keys.items()]
    truth = " to ".join(dict.fromkeys(f"{each:.2f}" for each in (mix.low, mix.high)))
    figures = number(answer.figure, 2), ", ".join([answer.word, *answer.causes]), number(answer.cpu_fraction, 2)
    row(mix.seed, mix.reader, mix.format, ", ".join(settings), truth, *figures, f"{answer.took_s:.0f}", met=right)


def run(work: Path, full: bool = False) -> Iterator[bool]:
    need_rig()
    sample_bytes = {format: generated(work / format, f"{DATA_MB}MB", format=format) for format in READERS["native"]}
    for format in sample_bytes:
        rig.warm(work / format)  # So that only the rig sets limits, and not the disk beneath it.
    with rig.slow_storage(work / "tfrecord"):  # The first mount compiles the rig, which threads must not do at once.
        pass
    seeds = map(int, os.environ["SEEDS"].split(",")) if "SEEDS" in os.environ else range(MIXES if full else USUAL_MIXES)
    mixes = [drawn(seed, work, sample_bytes) for seed in seeds]
    row("Seed", "Reader", "Format", "Settings", "Truth", "Measured", "Answer", "Host CPU", "Run s")
    false_good = false_bad = clear = unsure = 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for mix, answer in zip(mixes, pool.map(partial(measured, work=work), mixes), strict=True):
            too_good = answer.word in _GOOD and mix.low < mix.level
            too_bad = answer.word in _BAD and mix.low >= mix.level
            is_clear = mix.decidable and (mix.high <= mix.level - 0.1 or mix.low >= mix.level + 0.1)
            false_good, false_bad, clear = false_good + too_good, false_bad + too_bad, clear + is_clear
            unsure += is_clear and answer.word not in (*_GOOD, *_BAD)
            _print(mix, answer, not (too_good or too_bad))
    yield row("False `fed`, or a false pass", f"{false_good} of {len(mixes)}", "none", met=not false_good)
    yield row("False `starved`, or a false failure", f"{false_bad} of {len(mixes)}", "none", met=not false_bad)
    yield row("Inconclusive, where the truth is clear", f"{unsure} of {clear}", "1 in 10", met=unsure <= clear / 10)
