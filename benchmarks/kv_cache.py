"""The kv-cache test against the limits of the slow-storage rig, and against vLLM's own file tier."""

import heapq
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support import FEEDCHECK, alternating, cost_of, need_rig, ratio_row, row
from feedcheck.catalogs.kv_mix import Mix
from feedcheck.experiments.bench.plan.kv_jobs import paced_jobs
from feedcheck.loads.kv_cache import Job
from tests.rigs import slow_storage as rig

TARGET = 0.05
VLLM = "vllm==0.36.0"
#: vLLM's compiled core is linked with these, and uses nothing of them. Empty ones spare us CUDA's build of PyTorch.
UNUSED_LIBRARIES = [
    "libtorch.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libc10.so",
    "libc10_cuda.so",
    "libnvrtc.so.13",
]
#: The credit that the rig's idle link keeps.
SLACK_S = 0.02


def run(work: Path) -> Iterator[bool]:
    need_rig()
    (work / "store").mkdir()
    for case in (mix_on_rig, trace_on_rig, real_model_on_rig, against_vllm):
        yield from case(work)


def model_of(work: Path, token_bytes: int) -> Path:
    config = {"num_hidden_layers": 1, "hidden_size": token_bytes // 4, "num_attention_heads": 1, "vocab_size": 100}
    (path := work / f"model-{token_bytes}.json").write_text(json.dumps(config))
    return path


def bench(work: Path, folder: Path, *options: Any, under: Sequence[Any] = ()) -> dict[str, Any]:
    out = Path(tempfile.mkdtemp(dir=work)) / "run"
    command = [*under, *FEEDCHECK, "bench", folder, "--test=kv-cache", "--array-cache=0", "--json", "--out", out]
    summary = json.loads(cost_of([*command, *options])[2])
    if any(folder.iterdir()):
        sys.exit(f"bench {options} left files behind.")
    return summary


def held(case: str, found: dict[str, float], truths: dict[str, float]) -> Iterator[bool]:
    for name, truth in truths.items():
        error = found[name] / truth - 1
        yield row(case, name, f"{truth:,.4g}", f"{found[name]:,.4g}", f"{error * 100:+.1f} %", met=abs(error) <= TARGET)


def waits_at_one_link(loads: Sequence[Job], chunk_s: float) -> list[float]:
    """Each load asks for one chunk after another, and the link serves them in the order of asking."""
    asking, free_s, waits_s = sorted((job.due_s, job.chunks, job.due_s) for job in loads), -1.0, []
    while asking:
        now_s, left, due_s = heapq.heappop(asking)
        free_s = max(free_s, now_s - SLACK_S) + chunk_s
        if left > 1:
            heapq.heappush(asking, (max(now_s, free_s), left - 1, due_s))
        else:
            waits_s.append(max(now_s, free_s) - due_s)
    return waits_s


def mix_on_rig(work: Path) -> Iterator[bool]:
    """Reads have 25 MB/s and writes 20 MB/s. A GPU stores 2.048 MB/s, in chunks of 256 KiB."""
    with rig.slow_storage(work / "store", 25, write_rate=20) as storage:
        options = ["--model", model_of(work, 1024), "--prefill-rate=2000", "--duration=10", "--size=200MB"]
        summary = bench(work, storage.path, *options)
    results, steps = summary["results"], summary["kv_cache"]["steps"]
    step, gpus = steps[summary["kv_cache"]["deciding_step"]], results["kv_max_gpus"]
    mix = Mix.computing(gpus * 2000, None)
    loads = [job for job in paced_jobs(mix, step["requests"], 1, gpus / steps[0]["gpus"]) if not job.is_store]
    waits_s, tokens = waits_at_one_link(loads, 262_144 / 25e6), 256 * sum(job.chunks for job in loads)
    truths = {
        "kv_write_mb_s": gpus * 2.048,
        "kv_read_mb_s": gpus * 2.048 * 0.366 / (1 - 0.366),
        "kv_speedup": tokens / 2000 / sum(waits_s),
        "p99_kv_load_s": max(waits_s),
    }
    yield from held("mix, flat out", steps[0], {"gpus": 20 / 2.048, "write_mb_s": 20})
    yield from held(f"mix of {gpus:.0f} GPUs", results, truths)


def write_trace(work: Path, conversations: int, gap_ms: int) -> tuple[Path, list[int]]:
    """Each has two turns, 3 s apart. It also gives each one's hits, in chunks."""
    requests, blocks = [], [1 + number % 7 for number in range(conversations)]
    for number, count in enumerate(blocks):
        for turn in (0, 1):
            ids = [100 * number + block for block in range(count + turn)]
            requests.append(
                {"timestamp": number * gap_ms + 3000 * turn, "input_length": 512 * len(ids), "hash_ids": ids}
            )
    (path := work / "trace.jsonl").write_text("\n".join(map(json.dumps, requests)))
    return path, [2 * count for count in blocks]


def trace_on_rig(work: Path) -> Iterator[bool]:
    """A chunk of 64 KiB takes 10 ms to open and 40 ms to read."""
    (trace, hits), seconds = write_trace(work, 71, 150), 70 * 0.15 + 3
    with rig.slow_storage(work / "store", write_rate=400, open_ms=10, read_ms=40) as storage:
        summary = bench(work, storage.path, "--model", model_of(work, 256), "--prefill-rate=2000", "--trace", trace)
    stored = sum(hits) + 2 * len(hits)
    # Its last request has two chunks, and the one before it fourteen, which outlast the trace by 0.55 s.
    truths = {
        "kv_hit_rate": sum(hits) / (sum(hits) + stored),
        "kv_speedup": 256 / 2000 / 0.05,
        "p99_kv_load_s": float(np.max(hits)) * 0.05,
        "kv_read_mb_s": sum(hits) * 0.065536 / (seconds + 0.55),
        "kv_write_mb_s": stored * 0.065536 / seconds,
    }
    yield from held("trace", summary["results"], truths)


def real_model_on_rig(work: Path) -> Iterator[bool]:
    """Reads and writes share 200 MB/s, and an H100 prefills 2,015 MB/s of Llama 3 70B."""
    with rig.slow_storage(work / "store", write_rate=10_000, shared_rate=200) as storage:
        summary = bench(work, storage.path, "--model=llama3-70b", "--threads=8", "--duration=3")
    found = summary["results"] | {
        "total_mb_s": summary["results"]["kv_read_mb_s"] + summary["results"]["kv_write_mb_s"]
    }
    yield from held("llama3-70b", found, {"kv_speedup": 200 / 2015.2, "total_mb_s": 200})


def fetch_vllm(work: Path) -> None:
    cost_of([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", work, VLLM])
    with zipfile.ZipFile(next(work.glob("vllm-*.whl"))) as wheel:
        wheel.extractall(work / "wheel", ["vllm/fs_io_C.abi3.so", "vllm/v1/kv_offload/tiering/fs/io.py"])
    for name in UNUSED_LIBRARIES:
        cost_of(["cc", "-shared", "-x", "c", os.devnull, "-o", work / "wheel" / name])


def vllm_mb_s(work: Path, *numbers: int, under: Sequence[Any] = ()) -> float:
    (folder := work / "vllm-store").mkdir()
    command = [*under, sys.executable, Path(__file__).with_name("vllm_file_tier.py"), work / "wheel", folder, *numbers]
    printed = cost_of(command, env=os.environ | {"LD_LIBRARY_PATH": str(work / "wheel")})[2]
    shutil.rmtree(folder)
    return float(printed)


def usual_calls(logs: Path) -> dict[str, str]:
    """Gives the commonest calls of a store, from its lookup to its rename, and of a load, from its first lookup on."""
    calls = []
    for line in (line for log in logs.iterdir() for line in log.read_text().splitlines()):
        if match := re.match(r"(\w+)\(.*/[0-9a-f]{3}(\.\w{12})?[/\"].* = (-1 \w+|\d+)", line):
            flags = re.findall(r"O_[A-Z]+", line) if match[1] == "openat" else []
            # Python adds O_CLOEXEC to every open, which the storage never sees.
            details = [flag for flag in flags if flag != "O_CLOEXEC"] + [match[3]] * (match[1] != "openat")
            calls.append(f"{match[1]}({' '.join(details)})")
    patterns = {
        "store": r"access\([^)]*\) (?:(?!access)\w+\([^)]*\) )*?rename\(0\)",
        "load": r"access\(0\).*?close\(0\)",
    }
    return {name: Counter(re.findall(each, " ".join(calls))).most_common(1)[0][0] for name, each in patterns.items()}


def against_vllm(work: Path) -> Iterator[bool]:
    fetch_vllm(work)
    for side in ("ours", "theirs"):
        (work / side).mkdir()
    ours, theirs = (["strace", "-ff", "-y", "-s0", "-o", work / side / "log"] for side in ("ours", "theirs"))
    # At this prefill rate offload cannot pay, so the bench ends after its ceiling and its idle loads.
    only_ceiling = "--prefill-rate=100000000"
    bench(
        work, work / "store", "--model", model_of(work, 4096), only_ceiling, "--duration=1", "--threads=1", under=ours
    )
    vllm_mb_s(work, 1 << 20, 1, 1, 16, under=theirs)
    for (name, own), other in zip(
        usual_calls(work / "ours").items(), usual_calls(work / "theirs").values(), strict=True
    ):
        yield row(f"the calls of a {name}", own, "the same in vLLM" if own == other else other, met=own == other)

    def our_mb_s() -> float:
        options = ["--model=llama3-8b", only_ceiling, "--duration=3", f"--size={160 << 25}B"]
        ceiling = bench(work, work / "store", *options)["kv_cache"]["steps"][0]
        return ceiling["read_mb_s"] + ceiling["write_mb_s"]

    rates = alternating(3, our_mb_s, lambda: vllm_mb_s(work, 32 << 20, 32, 3, 64))
    yield ratio_row("MB/s flat out on this disk, against vLLM", *rates, least=1)
