"""Runs the benchmarks: `make bench`, or `make bench ARGS="fio accuracy:full"`. Most need root, and fio or the rigs.

Each prints rows of Markdown, and its time against its budget. The exit status is 1 if any target is missed.
"""

import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

import psutil

#: What a change is judged by, each with the minutes that it may take on two cores.
USUAL_MINUTES = {
    "fio": 2,
    "bench_fio": 3.5,
    "capacity": 5,
    "dlio": 5.5,
    "accuracy": 5,
    "bench_accuracy": 2,
    "kv_cache": 3,
    "outages": 2,
    "mixes": 6,
    "limit": 5,
    "nfs": 6,
    "frameworks": 3,
    "watch_cost": 1,
    "logs": 1.5,
    "plans": 0.5,
    "cluster": 2,
    "soak": 1,
    "nightly": 7.5,
}
#: These run only by name. With ":full", a benchmark runs all of its cases.
LONG_MINUTES = {
    "accuracy:full": 17,
    "bench_accuracy:full": 6,
    "outages:full": 15,
    "mixes:full": 25,
    "nfs:full": 15,
    "interval": 15,
    "loaders": 8,
    "replay": 22,
    "scale": 20,
    "slow_tests": 20,
    "gpu": 10,
    "kv_hit_rates": 0.5,
}
MINUTES = USUAL_MINUTES | LONG_MINUTES


def main(names: list[str]) -> int:
    if unknown := set(names) - set(MINUTES):
        raise SystemExit(f"No benchmark is called {unknown.pop()}. Choose from {', '.join(MINUTES)}.")
    names = names or list(USUAL_MINUTES)
    print(f"The budget is {sum(MINUTES[name] for name in names):g} minutes.", flush=True)
    os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "TF_CPP_MIN_LOG_LEVEL": "2"}
    met = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        began_s = time.monotonic()
        psutil.cpu_times_percent()
        met.append(targets_are_met(name))
        took_s, stolen = time.monotonic() - began_s, psutil.cpu_times_percent().steal
        print(f"\nIt took {took_s:.0f} s of a budget of {MINUTES[name] * 60:.0f}.", end=" ")
        print(f"The hypervisor withheld {stolen:.0f} % of the cores' time.", flush=True)
    return int(not all(met))


def targets_are_met(name: str) -> bool:
    """A benchmark that breaks is reported, and those after it still run."""
    module, _, full = name.partition(":")
    options = {"full": True} if full else {}
    try:
        # /tmp may be RAM.
        with tempfile.TemporaryDirectory(prefix="feedcheck-bench-", dir="/var/tmp") as work:
            os.chmod(work, 0o777)
            return all(list(import_module(f"benchmarks.{module}").run(Path(work), **options)))
    except (Exception, SystemExit):
        traceback.print_exc()
        return False


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
