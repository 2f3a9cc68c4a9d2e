"""Outages of a known length under each kind of load, within 0.5 s. In full, also the example contract on both rigs."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import feedcheck
from benchmarks.support import generated, need_rig, row
from tests.rigs import nfs
from tests.rigs import slow_storage as rig
from tests.rigs.contract import scaled_contract

TARGET_S, OUTAGE_S = 0.5, 7
_GPUS = "gpus = 2\ngpu_rate = 200\nbatch_size = 32\nthreads = 4"
LOADS = {
    "native, shards": f'data = "MOUNT/shards"\n{_GPUS}',
    "native, JPEG files": f'data = "MOUNT/images"\n{_GPUS}',
    "native, mapped tokens": 'data = "MOUNT/tokens"\ngpus = 1\ngpu_rate = 50\nbatch_size = 8\nthreads = 2',
    "DALI": f'data = "MOUNT/shards"\n{_GPUS}\nreader = "dali"',
    "tf.data": f'data = "MOUNT/shards"\n{_GPUS}\nreader = "tfdata"',
    "PyTorch": f'data = "MOUNT/images"\n{_GPUS}\nreader = "torch"',
    **{test: f'data = "MOUNT/scratch"\ntest = "{test}"\nthreads = 4' for test in ("read", "write", "random-read")},
}
USUAL_LOADS = ("native, shards", "DALI", "write")


def run(work: Path, full: bool = False) -> Iterator[bool]:
    need_rig()
    store, numbers = work / "store", count()
    for format in ("tfrecord", "images", "tokens") if full else ("tfrecord",):
        generated(store / format.replace("tfrecord", "shards"), "300MB", format=format)
    (store / "scratch").mkdir()

    def accept(text: str) -> feedcheck.Run:
        (spec := work / f"spec-{next(numbers)}.toml").write_text(text)
        return feedcheck.accept(spec, allow_commands=True, out=work / spec.stem, progress=False)

    for name in LOADS if full else USUAL_LOADS:
        with rig.slow_storage(store, 100, write_rate=100) as storage:
            stop = f"kill -STOP {storage.server.pid}; sleep {OUTAGE_S}; kill -CONT {storage.server.pid}"
            event = f'[[check.event]]\nat = 4\ncommand = "{stop}"'
            text = f"[[check]]\n{LOADS[name]}\nduration = 5\narray_cache = 0\nmax_outage_s = 10\n{event}"
            (check,) = accept(text.replace("MOUNT", str(storage.path))).checks
        found = check.disruptions
        figures = (found.longest_outage_s, max(each.at_most_s for each in found.outages), found.events[0].recovery_s)
        met = abs(figures[0] - OUTAGE_S) <= TARGET_S and found.outage_count == 1
        yield row(name, found.outage_count, *(f"{each:.2f}" for each in figures), check.outcome, met=met)
    if not full:
        return

    with rig.slow_storage(store, 40, write_rate=40, stall_every=20, stall=1.5) as storage:
        stop, start = (f"kill -{signal} {storage.server.pid}" for signal in ("STOP", "CONT"))
        result = accept(scaled_contract(storage.path / "shards", storage.path / "scratch", "fuse", stop, start, 20, 10))
    soak = result.checks[-2].disruptions
    outcomes = ", ".join(check.outcome for check in result.checks)
    met = result.complete and abs(soak.longest_outage_s - 1.5) <= TARGET_S
    yield row(
        "the contract, with stalls of 1.5 s", soak.outage_count, f"{soak.longest_outage_s:.2f}", outcomes, met=met
    )

    if nfs.missing():
        raise SystemExit(f"The NFS rig needs {nfs.missing()}.")
    generated(work / "nfs", "100MB")
    for scene, played in nfs.play(work / "nfs", ["contract vers=3", "contract vers=4.1"]).items():
        silent_s = played["checks"][-1]["disruptions"]["longest_outage_s"]
        outcomes = ", ".join(check["outcome"] for check in played["checks"])
        # The client tries again only every few seconds, so it is silent for longer than the server is down.
        met = played["checks"][-1]["outcome"] == "passed" and silent_s >= played["down_s"] - TARGET_S
        yield row(scene, f"down for {played['down_s']:.2f}", f"{silent_s:.2f}", outcomes, met=met)
