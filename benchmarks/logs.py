"""`feedcheck correlate` on a week of one-second logs from eight GPUs."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import feedcheck
from benchmarks.support import high_water_mb, row

GPUS, WEEK_S, START_S = 8, 7 * 86_400, 1_773_478_800
MOST_S, MOST_MB = 30, 1000


def is_busy(second: int) -> bool:
    return second % 20 < 15


def write_logs(work: Path) -> None:
    with (
        (work / "gpus.csv").open("w") as gpus,
        (work / "nfs.txt").open("w") as nfs,
        (work / "rates.csv").open("w") as rates,
    ):
        gpus.write("timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n")
        rates.write('"Time","/mnt/data"\n')
        for second in range(WEEK_S):
            stamp, busy = time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(START_S + second)), is_busy(second)
            gpus.writelines(f"{stamp}.{3 * n:03}, {n}, {busy * (92 + n)} %, 70123 MiB, 612.50 W\n" for n in range(GPUS))
            rates.write(f"{stamp},{busy * (900 + second % 97)} MB/s\n")
            nfs.write(
                "\nfiler:/data mounted on /mnt/data:\n\n           ops/s       rpc bklog\n    3500.000    0.000\n\n"
            )
            for name, kib_s in (("read", busy * (900_000 + second % 9973)), ("write", 0)):
                nfs.write(f"{name}:      ops/s      kB/s     kB/op   retrans    avg RTT (ms)    avg exe (ms)\n")
                nfs.write(f"        3500.000   {kib_s:.3f}   256.000   0 (0.0%)   1.200   1.300\n")


def run(work: Path) -> Iterator[bool]:
    write_logs(work)
    counted = ["--read-start", str(START_S), "--read-interval", "1"]
    for name, options in {"rates.csv": [], "nfs.txt": counted}.items():
        words = ["correlate", "--gpu-log", "gpus.csv", "--read-log", name, *options, "--out", f"{name}.out"]
        began_s = time.monotonic()
        process = subprocess.Popen([sys.executable, "-m", "feedcheck", *words], cwd=work, stdout=subprocess.DEVNULL)
        peak_mb = high_water_mb(process)
        took_s, stalls = time.monotonic() - began_s, feedcheck.load(work / f"{name}.out").stall_count
        met = took_s < MOST_S and peak_mb < MOST_MB and stalls == WEEK_S // 20 - 1
        yield row(f"a week, with {name}", f"{took_s:.0f} s", f"{peak_mb:.0f} MB", f"{stalls:,} stalls", met=met)
