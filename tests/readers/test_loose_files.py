"""Small files are read in runs, which must find all that reading them one by one does."""

import os
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from feedcheck.base.progress import ignore
from feedcheck.datasets.model import Dataset
from feedcheck.io import loops
from feedcheck.readers.native import NativeStream
from feedcheck.readers.protocol import DamageLog, Partition
from feedcheck.storage.cache import CacheControl

SIZES = [1000, 4096, 8192, 2**20, 2**20 + 1, 3 * 2**20, *range(5000, 5300)]


def jpeg(size):
    return b"\xff\xd8" + b"\1" * (size - 4) + b"\xff\xd9"


def share_of(folder, mode, found=None):
    files = [str(folder / f"{number}.jpg") for number in range(len(SIZES))]
    for path, size in zip(files, SIZES, strict=True):
        Path(path).write_bytes(jpeg(size))
    dataset = Dataset("images", files[::-1], sum(SIZES), len(SIZES), True)
    damage = DamageLog(report=lambda each: found.append((Path(each.path).name, each.problem)))
    return Partition(dataset, 64, 2, 2, None, CacheControl(mode, False), ignore, dataset, once=True, damage=damage)


def bytes_of_a_pass(stream):
    batches = list(iter(stream.next_batch, None))
    stream.close()
    return sum(batch.samples for batch in batches), sum(batch.bytes for batch in batches)


@pytest.mark.parametrize("mode", ["keep", "evict", "direct"])
@pytest.mark.parametrize("compiled", sorted({False, loops.are_built()}))
def test_a_run_counts_every_byte_and_finds_the_same_damage(disk, monkeypatch, mode, compiled):
    monkeypatch.setattr(loops, "TIME_SLICE_S", 100)
    monkeypatch.setattr(loops, "are_built", lambda: compiled)
    (folder := disk / f"runs-{mode}-{compiled}").mkdir()
    partition = share_of(folder, mode, found := [])
    (folder / "10.jpg").unlink()
    (folder / "11.jpg").write_bytes(b"")
    Image.effect_noise((200, 200), 64).save(folder / "12.jpg")
    os.truncate(folder / "12.jpg", 3000)
    # This one is whole, but what follows its end looks like a cut until the picture is decoded.
    Image.new("L", (8, 8)).save(folder / "13.jpg")
    os.truncate(folder / "13.jpg", SIZES[13])
    assert bytes_of_a_pass(NativeStream(partition)) == (len(SIZES) - 3, sum(SIZES) - sum(SIZES[10:13]))
    assert [(name, problem.split(",")[0].split()[-1]) for name, problem in sorted(found)] == [
        ("10.jpg", "gone"),
        ("11.jpg", "empty"),
        ("12.jpg", "short"),
    ]
    assert sum(partition.latencies.values()) == len(SIZES) - 2


def test_data_that_was_thought_to_be_in_ram_gets_all_its_threads_once_reads_wait(tmp_path):
    partition = replace(share_of(tmp_path, "keep"), threads=32, reads_wait=threading.Event(), ranks_on_mount=1000)
    readers = set()
    partition.cache.probing = True  # So every file is prepared from Python, which is where this test makes it wait.
    partition.cache.prepare = lambda fd: (readers.add(threading.get_ident()), time.sleep(0.02))
    assert bytes_of_a_pass(NativeStream(partition)) == (len(SIZES), sum(SIZES))
    assert partition.reads_wait.is_set() and len(readers) == 32
