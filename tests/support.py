"""Ways to run the product, and made-up observations with a known truth."""

import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES
from feedcheck.analysis.trace import PacedTrace
from feedcheck.readers import load_reader, reader_named
from feedcheck.runs.training_record import Point, Setup
from feedcheck.runtime.cluster import Cluster
from feedcheck.storage.proof import DeviceCount

#: Folders as release 0.1.0 wrote them. Those of a later release are in a folder of its number.
STORED = Path(__file__).parent / "public" / "stored"
FEEDCHECK = [sys.executable, "-m", "feedcheck"]
READERS = ["native", "dali", "tfdata", "torch"]
#: ImageNet's mean, which generated data has too.
SAMPLE_BYTES = 109_700


def cli(*arguments, timeout=180):
    return subprocess.run([*FEEDCHECK, *map(str, arguments)], capture_output=True, text=True, timeout=timeout)


def start(*arguments):
    command = [*FEEDCHECK, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))


def one_pass(reader, share, look=lambda batch: batch):
    stream = load_reader(reader_named(reader)).open_stream(share)
    try:
        return [look(batch) for batch in iter(stream.next_batch, None)]
    finally:
        stream.close()


def trace_of(periods_s, step_s=0.1, cold=1.0, proof=None):
    """Steps of 10 samples of 100 kB, each read just in time."""
    trace, now_s = PacedTrace(proof or DeviceCount(), step_s=step_s, first=0), 100.0
    for number, period_s in enumerate([*periods_s, 0]):
        trace.starts_s.append(now_s)
        trace.samples.append(10 * number)
        trace.bytes.append(1e6 * number)
        trace.note(now_s, {DELIVERED_BYTES: 1e6 * number, FETCHED_BYTES: cold * 1e6 * number})
        now_s += period_s
    trace.began_s, trace.ended_s = 99.0, now_s
    return trace


def point(utilization=1.0, gpus=4, **changes):
    """GPUs that need 25 MB/s each."""
    fields = {
        "gpus": gpus,
        "verdict": "fed" if utilization >= 0.9 else "starved",
        "synthetic_samples_per_s": 250 * gpus,
        "demand_mb_s": 25 * gpus,
        "read_mb_s": 25 * gpus * utilization,
        "utilization": utilization,
        "utilization_interval": (utilization - 0.01, min(1, utilization + 0.01)),
        "cold_fraction": 1.0,
        "steady": True,
        "steps": 50,
    }
    return Point(**fields | changes)


SETUP = Setup(
    data=["/mnt/data"], generated=False, workload="ResNet-50", gpus=[4], gpu_model=None, precision="mixed",
    gpu_rate=100, gpu_rate_source="test", decode="none", distort=False, image_size=224, threads=2, batch_size=10,
    pass_level=0.9, duration_s=None, epochs=None, timeout_s=60,
)  # fmt: skip


def wait_until_measuring(workers, demand_mb_s):
    """Waits until they have read at about this pace for longer than a point takes to settle. The sweep is faster."""
    totals = []

    def paced():
        time.sleep(0.5)
        totals.append(sum(worker.io_counters().read_chars for worker in workers))
        rates_mb_s = [(after - before) / 0.5e6 for before, after in pairwise(totals[-8:])]
        return len(rates_mb_s) == 7 and all(0 < rate < 3 * demand_mb_s for rate in rates_mb_s)

    wait_until(paced)


def cluster_of(hosts):
    """Enough for resolving options: the first host is this one, and the others cannot be reached."""
    return Cluster(tuple(f"node{number}" for number in range(1, hosts + 1)), tuple(range(hosts)))
