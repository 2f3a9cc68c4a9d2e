"""What the benchmarks share. Each has a `run(work)`, which prints its rows and yields whether each met its target."""

import json
import math
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import psutil

import feedcheck
from feedcheck.analysis.rate import Rate, margin_of_mean, rate_of
from feedcheck.base.options import fill
from feedcheck.base.progress import ignore
from feedcheck.experiments.training.evidence import PointEvidence, RunEvidence
from feedcheck.experiments.training.plan.run import started
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runtime.live_session import LiveSession
from tests.rigs import slow_storage as rig

FEEDCHECK = [sys.executable, "-m", "feedcheck"]


def generated(folder: Path, size: str, **options: Any) -> float:
    """Gives the mean bytes of a sample."""
    made = feedcheck.generate(folder, size=size, progress=False, **options)
    return made["bytes"] / made["samples"]


def need_rig() -> None:
    if rig.missing():
        raise SystemExit(f"The slow-storage rig needs {rig.missing()}.")


def alternating(rounds: int, *sides: Callable[[], float]) -> list[list[float]]:
    """Each side's figures. The order turns round every time, so that neither always follows the other."""
    figures: list[list[float]] = [[] for _ in sides]
    for round in range(rounds):
        for at in sorted(range(len(sides)), reverse=round % 2 == 1):
            figures[at].append(sides[at]())
    return figures


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any], at_once: int = 2) -> Iterator[Any]:
    """For making data, and for cases that mostly wait on a rig of their own. Never use it to compare speeds."""
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(function, items)


def spread(figures: list[float]) -> str:
    digits = 0 if median(figures) >= 100 else 2
    low, middle, high = (f"{each:,.{digits}f}" for each in (min(figures), median(figures), max(figures)))
    return f"{middle} ({low} to {high})" if len(figures) > 1 else middle


def row(*cells: object, met: bool = True) -> bool:
    print(f"| {' | '.join(map(str, cells))} |{'' if met else ' MISSED'}", flush=True)
    return met


def ratio_row(what: str, ours: list[float], theirs: list[float], least: float = 0, most: float = float("inf")) -> bool:
    """The ratio is that of the medians. In brackets is the 95 % interval of the mean of the rounds' ratios."""
    ratio, target = median(ours) / median(theirs), f"at least {least:g}" if least else f"at most {most:.3g}"
    rounds = [math.log(one / other) for one, other in zip(ours, theirs, strict=True)]
    interval = " to ".join(f"{math.exp(mean(rounds) + side * margin_of_mean(rounds)):.3g}" for side in (-1, 1))
    return row(what, spread(ours), spread(theirs), f"{ratio:.3g} ({interval})", target, met=least <= ratio <= most)


def cost_of(command: list[Any], **keywords: Any) -> tuple[float, float, str]:
    """Wall seconds, CPU seconds with all children, and stdout."""

    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began_s, before_s = time.monotonic(), cpu_s()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return time.monotonic() - began_s, cpu_s() - before_s, done.stdout


class FioSetup(NamedTuple):
    engine: str
    jobs: int
    depth: int = 1


def tuned_fio(*arguments: object) -> dict[str, Any]:
    """Gives fio's totals. It gets aligned buffers in huge pages, as feedcheck has."""
    command = ["fio", "--output-format=json", "--group_reporting", "--iomem_align=4096", *arguments]
    printed = cost_of(command, env=os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})[2]
    return json.loads(printed[printed.index("{") :])["jobs"][0]


def peak_mb(command: list[Any], work: Path) -> float:
    """The most that a command and its children held at once, with shared pages counted once."""
    peak = 0
    with psutil.Popen(list(map(str, command)), cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            try:
                peak = max(peak, sum(each.memory_full_info().pss for each in [job, *job.children(recursive=True)]))
            except psutil.Error:
                continue
            time.sleep(0.1)
    if job.returncode:
        raise SystemExit(f"{command} ended with status {job.returncode}.")
    return peak / 1e6


def peak_so_far_mb(pid: int) -> float:
    """It is 0 once the process has ended. Its `ru_maxrss` would be at least that of its parent."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def high_water_mb(process: subprocess.Popen[bytes]) -> float:
    """Waits for one process, and gives the most that it held."""
    peak = 0.0
    while process.poll() is None:
        peak = peak_so_far_mb(process.pid) or peak
        time.sleep(0.05)
    return peak


@contextmanager
def stages_on(data: Path, work: Path, workers: int | None = None, **options: Any) -> Iterator[Stages]:
    """A run's own workers and stages, kept ready so that single stages can alternate with a peer."""
    run = resolve((str(data),), fill(RunSettings, {"device": "emulated", **options}))
    run = replace(run, workers=workers or run.workers)
    with LiveSession(work, run.timeout_s, ignore) as session, started(session, run, RunEvidence()) as stages:
        yield stages


def storage_rate(stages: Stages, gpus: int) -> Rate:
    stages.storage(gpus, point := PointEvidence())
    rate = rate_of(point.traces[0])
    assert rate
    return rate
