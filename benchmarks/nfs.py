"""Read MB/s on a real NFS client, against the server's own count and the link's limit. The target is 5 %."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.support import generated, row
from tests.rigs import nfs
from tests.rigs.nfs_scenes import RATE_MB_S

#: Mount options, reader and a GPU's samples/s. GPUs that are ten times as fast show whether a reader stops
#: reading while they work through what it has read.
USUAL_ROWS = [("vers=4.1", "native", 73), ("vers=3", "dali", 730)]
FURTHER_ROWS = [
    ("vers=3", "native", 73),
    ("vers=3,nconnect=4", "native", 73),
    ("vers=3", "dali", 73),
    ("vers=4.1,nconnect=4", "tfdata", 73),
    ("vers=4.1,nconnect=4", "tfdata", 730),
    ("vers=4.1", "torch", 73),
]
DURATION_S = 25
#: Its stages take only 3 s, so its target is 10 %.
BENCH_SCENE = "bench vers=4.1"


def run(work: Path, full: bool = False) -> Iterator[bool]:
    if nfs.missing():
        raise SystemExit(f"The NFS rig needs {nfs.missing()}.")
    generated(work / "data", "300MB")
    rows = USUAL_ROWS + FURTHER_ROWS * full
    scenes = [f"cold {options} {reader} {DURATION_S} {gpu_rate}" for options, reader, gpu_rate in rows]
    runs = nfs.play(work / "data", [*scenes, BENCH_SCENE], 3600)
    bench = runs.pop(BENCH_SCENE)["results"]
    for name in ("write_mb_s", "read_mb_s"):
        error = bench[name] / RATE_MB_S - 1
        yield row(f"`bench`: `{name}`", f"{bench[name]:.2f}", f"{error * 100:+.1f} %", met=abs(error) <= 0.1)
    row(
        "Mount",
        "Reader",
        "GPU samples/s",
        "Read MB/s",
        "Against the server",
        "Against the limit",
        "Cold",
        "Guest CPU",
        "READs in flight",
    )
    for (options, reader, gpu_rate), found in zip(rows, runs.values(), strict=True):
        if found["error"]:
            raise SystemExit(found["error"])
        point = found["points"][0]
        errors = [point["read_mb_s"] / truth - 1 for truth in (found["server_mb_s"], RATE_MB_S)]
        yield row(
            *(f"`{options}`", reader, gpu_rate, f"{point['read_mb_s']:.2f}"),
            *(f"{error * 100:+.1f} %" for error in errors),
            f"{point['cold_fraction']:.2f}",
            f"{point['cpu_fraction']:.0%}",
            f"{point['nfs']['operations_per_s']['READ'] * point['nfs']['round_trip_ms'] / 1000:.1f}",
            met=max(map(abs, errors)) <= 0.05 and point["cold_fraction"] >= 0.9,
        )
