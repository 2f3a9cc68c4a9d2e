"""What `feedcheck watch` costs, beside eight stand-in GPUs.

It times a live watch, then ends a watch whose journals hold a whole day, to see its peak memory.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.support import high_water_mb, row
from tests.rigs import fake_nvidia

GPUS, LIVE_S, DAY_READINGS = 8, 30, 2 * 86_400


def watch(work: Path, name: str, seconds: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "feedcheck", "watch", "data", "--duration", str(seconds), "--out", name]
    process = subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (work / name / "summary.json").exists():
        time.sleep(0.1)
    time.sleep(3)
    return process


def lengthen(journal: Path, rows_a_reading: int) -> None:
    """Puts a day of rows into a stopped watch's journal, as a copy of its last reading."""
    header, *rows = journal.read_text().splitlines()
    tails = [row.partition(",")[2] for row in rows[-rows_a_reading:]]
    with journal.open("w") as file:
        file.write(header + "\n")
        file.writelines(f"{reading / 2},{tail}\n" for reading in range(DAY_READINGS) for tail in tails)


def run(work: Path) -> Iterator[bool]:
    (work / "data").mkdir()
    fake_nvidia.FakeGpus(work / "gpus").install(*[fake_nvidia.H100] * GPUS)
    with patch.dict(os.environ, LD_LIBRARY_PATH=str(fake_nvidia.build(work)), FAKE_NVIDIA=str(work / "gpus")):
        process = watch(work, "live", LIVE_S + 5)
        live = psutil.Process(process.pid)
        cpu_s, memory = sum(live.cpu_times()[:2]), live.memory_info().rss
        time.sleep(LIVE_S)
        share = (sum(live.cpu_times()[:2]) - cpu_s) / LIVE_S
        yield row("`watch`: share of a core", f"{share * 100:.2f} %", "under 1 %", met=share < 0.01)
        row(f"`watch`: MB, and {LIVE_S} s later", f"{memory / 1e6:.1f}, {live.memory_info().rss / 1e6:.1f}")
        process.wait()

        process = watch(work, "day", 5)
    day = psutil.Process(process.pid)
    day.suspend()
    lengthen(work / "day" / "timeline.csv", 1)
    lengthen(work / "day" / "gpus.csv", GPUS)
    began_s = time.monotonic()
    day.resume()
    peak_mb = high_water_mb(process)
    ending = f"{time.monotonic() - began_s:.0f} s, {peak_mb:.0f} MB"
    yield row("`watch`: ending a day's journals", ending, met=process.returncode == 0)
