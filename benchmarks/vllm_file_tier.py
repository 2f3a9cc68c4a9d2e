"""Drives vLLM's own file tier, which `kv_cache.py` has unpacked, with the traffic of the kv-cache test's ceiling.

Its arguments are the unpacked wheel, a folder, a chunk's bytes, the threads, the seconds, and the chunks to keep.
It prints the MB/s of loads and stores together.
"""

import hashlib
import importlib.util
import mmap
import os
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import count

LOADS_IN_100 = 37


def main(wheel: str, folder: str, chunk_bytes: int, threads: int, seconds: int, kept_chunks: int) -> None:
    sys.path.insert(0, wheel)
    core = importlib.import_module("vllm.fs_io_C")
    spec = importlib.util.spec_from_file_location("tier", f"{wheel}/vllm/v1/kv_offload/tiering/fs/io.py")
    assert spec and spec.loader
    spec.loader.exec_module(tier := importlib.util.module_from_spec(spec))
    direct, memory, noise = tier.probe_o_direct(folder), mmap.mmap(-1, threads * chunk_bytes), os.urandom(chunk_bytes)
    for _ in range(threads):
        memory.write(noise)
    view, jobs, loads, kept = memoryview(memory), count(), count(), deque[str]()

    def path_of(name: str) -> str:
        digest = hashlib.sha256(name.encode()).hexdigest()
        return f"{folder}/{digest[:3]}/{digest[3:5]}_g0/{digest}.bin"

    def store(name: str, thread: int) -> None:
        tier.batch_store_block([path_of(name)], view, [thread * chunk_bytes], chunk_bytes, direct)

    def serve(thread: int) -> None:
        while time.monotonic() < began_s + seconds:
            if (job := next(jobs)) * LOADS_IN_100 % 100 < LOADS_IN_100:
                path = path_of(f"pool {next(loads) % kept_chunks}")
                core.batch_lookup([path, path_of(f"miss {job}"), path_of(f"other miss {job}")])
                tier.batch_load_block([path], view, [thread * chunk_bytes], chunk_bytes, direct)
            else:
                store(f"new {job}", thread)
                kept.append(path_of(f"new {job}"))
                if len(kept) > kept_chunks:
                    os.unlink(kept.popleft())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda number: store(f"pool {number}", number % threads), range(kept_chunks)))
        began_s = time.monotonic()
        list(pool.map(serve, range(threads)))
    print(next(jobs) * chunk_bytes / (time.monotonic() - began_s) / 1e6)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
