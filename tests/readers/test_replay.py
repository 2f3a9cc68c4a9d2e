"""A pass over data by a recorded job's model: which files it takes, the calls that it makes, and its waits."""

import heapq
import os
import random
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.catalogs.workloads import Workload, sized_kinds
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.model import SampleOptions
from feedcheck.datasets.portions import divide
from feedcheck.devices import Batch
from feedcheck.experiments import survey
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.loaders import loader_for
from feedcheck.io import loops
from feedcheck.io.calls import Calls
from feedcheck.readers.file_queue import file_queue_for
from feedcheck.readers.loader import Computing, Loader
from feedcheck.readers.protocol import Partition
from feedcheck.readers.turns import _SENDS_FIRST, Turns
from feedcheck.storage.cache import CacheControl
from feedcheck.storage.pages import small_pages
from tests.fake_session import MOUNT
from tests.layouts import put
from tests.support import one_pass

PHOTO = FileKind(100_000, sample_bytes=100_000, read_bytes=(4096, 65536), opens_per_sample=1)
MASK = FileKind(9000, sample_bytes=9000, read_bytes=(4096,), opens_per_sample=1)
SHARD = FileKind(10**9, sample_bytes=100_000, read_bytes=(4096,))
TABLE = FileKind(10**10, sample_bytes=100_000, order="random", access="mmap")


def write(pattern, count, size):
    for number in range(count):
        put(Path("data", pattern.format(number)), os.urandom(size))


def partition_for(*kinds, threads=2, mode="evict", block_bytes=4096, **job):
    workload = Workload("job", files=kinds, **job)
    options = SampleOptions(recorded=tuple(sized_kinds(workload)))
    dataset = replace(find_dataset(["data"], ignore, options).dataset, block_bytes=block_bytes)
    loader = loader_for(workload, Survey(dataset, [], [MOUNT], []), 100, waits=True)
    (hand,) = divide(dataset, 1, 0)
    return Partition(hand, 4, threads, 2, None, CacheControl(mode, False), ignore, dataset, once=True, loader=loader)


def taken(partition):
    batches = one_pass("native", partition)
    return sum(batch.samples for batch in batches), sum(batch.bytes for batch in batches)


@pytest.fixture
def seen(monkeypatch):
    """Spies on the calls for the data, as Python makes them without the compiled loops."""
    calls, real_open, real_read = [], os.open, os.preadv
    monkeypatch.setattr(loops, "are_built", lambda: False)
    monkeypatch.setattr(
        os, "open", lambda x, *a, **k: calls.append(("open", x, threading.get_ident())) or real_open(x, *a, **k)
    )
    monkeypatch.setattr(os, "preadv", lambda fd, x, at: calls.append(("read", at, len(x[0]))) or real_read(fd, x, at))
    return calls


def test_a_photo_and_its_mask_are_read_in_the_jobs_own_calls(seen):
    write("a/{}.dat", 10, 100_000)
    write("b/other-{}.dat", 10, 9000)
    partition = partition_for(PHOTO, MASK)
    seen.clear()
    assert taken(partition) == (10, 10 * 109_000)
    assert Counter(Path(x[1]).parent.name for x in seen if x[0] == "open") == {"a": 10, "b": 10}
    reads = Counter(x[1:] for x in seen if x[0] == "read")
    assert reads == {(0, 4096): 20, (4096, 65536): 10, (69632, 32768): 10, (4096, 4096): 10, (8192, 4096): 10}


@pytest.mark.skipif(not loops.are_built(), reason="no compiled loops")
def test_the_compiled_loop_makes_as_many_calls_and_reads_the_same_bytes():
    def calls_so_far():
        return int(Path("/proc/thread-self/io").read_text().split()[5])

    Path("file").write_bytes(content := os.urandom(100_000))
    with open("file", "rb") as file:
        idle = -calls_so_far() + (before := calls_so_far())
        got = Calls(read_bytes=(4096, 32768)).read(file.fileno(), 0, 100_000, buffer := memoryview(small_pages(2**20)))
        assert (got, calls_so_far() - before - idle, buffer[:got]) == (100_000, 4, content)


@pytest.mark.parametrize("names", [("img_{}.png", "mask_{}.png"), ("s{}/x.jpg", "s{}/y.txt"), ("l/{}.npy", "r/{}.npy")])
def test_kinds_are_told_apart_by_size_wherever_they_lie(names):
    write(names[0], 12, 100_000)
    write(names[1], 12, 9000)
    assert taken(partition_for(PHOTO, MASK)) == (12, 12 * 109_000)


def test_two_kinds_of_one_size_divide_the_files():
    write("{}.dat", 12, 100_000)
    assert taken(partition_for(PHOTO, PHOTO)) == (6, 12 * 100_000)


def test_smaller_files_do_not_lighten_a_sample():
    write("{}.dat", 20, 80_000)
    assert taken(partition_for(PHOTO))[0] == 16


@pytest.mark.parametrize(
    ("size", "kinds"),
    [(100_000, (PHOTO, MASK)), (30_000, (PHOTO,)), (2_000_000, (PHOTO,)), (100_000, (SHARD,)), (9000, (TABLE,))],
)
def test_data_of_another_shape_is_refused_with_the_fix(size, kinds):
    write("{}.dat", 12, size)
    put(Path("data/README.md"), b"x" * 9000)
    with pytest.raises(InputError, match="feedcheck generate --workload"):
        partition_for(*kinds)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"access": "mmap"},
        {"read_bytes": (262144,)},
        {"read_bytes": (8 << 20,), "access": "direct"},
        {"opening_threads": 1},
        {"order": "random", "access": "mmap"},
        {"order": "random", "pieces_per_sample": 2.5},
        {"order": "random", "access": "direct", "opens_per_sample": 1, "lookups_per_sample": 2},
    ],
)
def test_large_files_of_any_format_are_cut_into_the_jobs_samples(changes, disk, monkeypatch):
    mode = "direct" if changes.get("access") == "direct" else "evict"
    (folder := disk / f"replay-{hash(str(changes))}").mkdir()
    monkeypatch.chdir(folder)
    write("{}.dat", 2, 3_000_000)
    samples, size = taken(partition_for(FileKind(**vars(SHARD) | changes), mode=mode))
    assert (samples, size) == (60, approx(6_000_000, rel=0.001))


def test_each_worker_streams_a_stretch_of_its_own_where_shards_are_too_few(seen):
    write("{}.dat", 1, 34_000_000)
    partition = partition_for(FileKind(**vars(SHARD) | {"read_bytes": (262144,)}))
    seen.clear()
    assert taken(partition)[0] == 340
    assert sum(x[0] == "open" for x in seen) == 2 and max(x[2] for x in seen if x[0] == "read") == 262144


def test_a_file_is_opened_again_for_each_piece(seen):
    write("{}.dat", 1, 2_000_000)
    partition = partition_for(FileKind(10**9, 0, 100_000, "random", pieces_per_sample=2, opens_per_sample=2))
    seen.clear()
    assert taken(partition)[0] == 20 and sum(x[0] == "open" for x in seen) == 1 + 40


def test_a_buffered_piece_fills_a_whole_block_of_the_mount(seen):
    write("{}.dat", 1, 2_000_000)
    kind = FileKind(10**9, 0, 20_000, "random", read_bytes=(4096,), block_buffered=True)
    partition = partition_for(kind, block_bytes=65_536)
    seen.clear()
    assert taken(partition) == (100, 2_000_000)
    assert {x[2] for x in seen if x[0] == "read" and x[1] < 1_900_000} == {65_536}


@pytest.mark.parametrize("gpus", [1, 2])
def test_workers_that_take_turns_give_every_sample_once(gpus):
    write("{}.arrow", 1, 4_500_000)
    partition = partition_for(TABLE, threads=4, holds_gil=True)
    assert taken(replace(partition, loader=partition.loader.for_gpus(gpus))) == (45, 4_500_000)


def test_a_worker_that_reads_hands_over_no_batch():
    turns, batch = Turns(range(2)), Batch(8, 800)
    turns.ask()
    for worker in (1, 0):
        turns.begin_reads(worker), turns.end_reads(worker), turns.finish(worker, batch, False)
        turns.begin_reads(worker)
    assert turns.answer is None
    turns.end_reads(0)
    assert turns.answer == batch and turns.to_begin == {0: 1, 1: 0}
    turns.finish(0, batch, False), turns.begin_reads(0), turns.end_reads(0), turns.finish(0, batch, False)
    turns.end_reads(1), turns.finish(1, batch, False), turns.ask()
    assert turns.answer == batch and turns.to_begin == {0: 0, 1: 1}
    # Worker 1's second batch lies in the queue, and cannot be taken out while it reads its third.
    turns.begin_reads(1), turns.ask(), turns.begin_reads(0), turns.ask()
    assert turns.answer is None
    turns.end_reads(1)
    assert turns.answer == batch


def reading_fraction(workers, sends_first, compute_s=0.02):
    """By the DataLoader's rules. A batch takes about 1 s, and the GPU could take all that is read."""
    turns, rng, idle = Turns(range(workers)), random.Random(0), set(range(workers))
    events, now_s, steps, gpu_free_s, has_asked = [(0, "ask", 0)], 0, 0, 0, False
    while now_s < 400:
        now_s, what, worker = heapq.heappop(events)
        if what == "ask":
            has_asked = turns.ask() or True
        elif what == "read":
            turns.end_reads(worker), heapq.heappush(events, (now_s + compute_s, "computed", worker))
        else:
            turns.finish(worker, Batch(1, 1), rng.random() < sends_first), idle.add(worker)
        if has_asked and not turns.is_asked:
            heapq.heappush(events, (start_s := max(now_s, gpu_free_s), "ask", 0))
            has_asked, steps, gpu_free_s = False, steps + 1, start_s + 1 / workers
        for each in [each for each in idle if turns.to_begin[each]]:
            idle.remove(each), turns.begin_reads(each)
            heapq.heappush(events, (now_s + rng.gauss(1 - compute_s, 0.1), "read", each))
    return steps / now_s / workers


@pytest.mark.parametrize(("workers", "compute_s"), [(4, 0.02), (4, 0.3), (8, 0.02), (8, 0.3), (16, 0.02)])
def test_both_models_of_workers_that_hold_the_gil_give_about_the_rate_of_the_worst_host(workers, compute_s):
    worst = min(reading_fraction(workers, sends_first, compute_s) for sends_first in (0, 0.1, 0.25, 0.5, 0.75, 1))
    assert reading_fraction(workers, _SENDS_FIRST, compute_s) == approx(worst, rel=0.1)
    slept, ratio = [], Loader(waits_for_gil=True).for_gpus(2).gil_wait_ratio(2 * workers)
    computing = Computing(compute_s, lambda: False, lambda: sum(slept), lambda x: slept.append(x + 1e-6), ratio)
    for _ in range(50):
        computing.spend(1, 1 - compute_s)
    assert 1 / (1 - compute_s + sum(slept) / 50) == approx(worst, rel=0.1)


def test_a_thread_is_held_up_in_proportion_to_its_reads_but_not_to_a_stall():
    slept = []
    computing = Computing(
        0.001, lambda: False, lambda: sum(slept), lambda x: slept.append(x + 1e-6), gil_wait_ratio=0.5
    )
    for reading_s in [0.02] * 500 + [60] + [0.02] * 499:
        computing.spend(1, reading_s)
    assert sum(slept) == approx(10, abs=0.1)


def test_the_wait_for_the_gil_overlaps_decoding_and_does_not_grow_with_it():
    slept = []
    computing = Computing(0, lambda: False, lambda: sum(slept), lambda x: slept.append(x + 1e-6), gil_wait_ratio=0.5)
    for fetching_s in [0] * 10 + [0.08] * 101:
        computing.spend(1, fetching_s + 0.03, decoding_s=0.03)
    # A wait of 40 ms and 30 ms of decoding take 50 ms together.
    assert sum(slept) == approx(100 * 0.02, abs=0.01)


def test_one_thread_opens_what_the_others_map(seen):
    write("{}.dat", 30, 100_000)
    partition = partition_for(FileKind(**vars(PHOTO) | {"access": "mmap", "opening_threads": 1}), threads=4)
    seen.clear()
    assert taken(partition) == (30, 3_000_000)
    assert len({x[2] for x in seen if x[0] == "open"}) == 1


def test_shards_may_come_with_a_loose_file_for_each_sample():
    write("shards/{}.tar", 2, 2_000_000)
    write("notes/{}.json", 40, 9000)
    assert taken(partition_for(SHARD, MASK)) == (40, approx(40 * 109_000, rel=0.001))


@pytest.mark.parametrize(("reading_s", "most_sleeps"), [(0.0001, 100), (0.01, 1000)])
def test_sleeps_that_end_late_still_have_the_exact_mean_and_quick_samples_share_one(reading_s, most_sleeps):
    slept = []
    computing = Computing(0.001, lambda: False, lambda: sum(slept), lambda seconds: slept.append(seconds + 0.0004))
    for _ in range(1000):
        computing.spend(1, reading_s)
    assert sum(slept) == approx(1, abs=0.011) and most_sleeps / 2 < len(slept) <= most_sleeps


def test_a_piece_has_the_recorded_size_whatever_is_left_of_its_file(seen):
    write("{}.dat", 20, 500_000)
    partition = partition_for(FileKind(500_000, 0, 260_000, "random", opens_per_sample=1))
    seen.clear()
    assert taken(partition) == (20, 20 * 260_000) and partition.whole.samples == 20
    assert [x[2] for x in seen if x[0] == "read"] == [260_000] * 20


def test_a_huge_piece_is_read_in_parts(seen):
    write("{}.dat", 1, 20_000_000)
    assert taken(partition_for(FileKind(30_000_000, 0, 20_000_000, "random", read_bytes=(2**30,)))) == (1, 20_000_000)
    assert [x[2] for x in seen if x[0] == "read"] == [2**24, 20_000_000 - 2**24]


def test_a_small_table_beside_huge_ones_is_read_too():
    write("a/{}.dat", 1, 2_000_000)
    write("b/{}.dat", 5, 40_000)
    kinds = FileKind(20_000_000, 0, 100_000, "random"), FileKind(40_000, 0, 8000, "random", pieces_per_sample=2)
    assert taken(partition_for(*kinds)) == (20, 20 * 108_000)


def test_a_shard_gets_all_of_the_recorded_opens_and_lookups(seen, monkeypatch):
    write("{}.dat", 2, 4_000_000)
    partition = partition_for(FileKind(4_000_000, 0, 100_000, opens_per_sample=0.4, lookups_per_sample=2))
    seen.clear()
    monkeypatch.setattr(os, "stat", lambda *a, real=os.stat, **k: seen.append(("stat", a[0])) or real(*a, **k))
    assert taken(partition)[0] == 80
    counts = Counter(x[0] for x in seen if str(x[1]).endswith(".dat"))
    assert (counts["open"], counts["stat"]) == (approx(32, abs=8), approx(160, abs=10))


@pytest.mark.parametrize("files", [1, 11])
def test_a_header_and_a_mapped_crop_come_from_one_set_of_files(files, seen):
    write("{}.npy", files, 240_000)
    crop = FileKind(240_000, 0, 80_000, "random", "mmap", opens_per_sample=1)
    header = FileKind(240_000, 0, 8000, read_bytes=(4000,), opens_per_sample=2)
    partition = partition_for(crop, header)
    seen.clear()
    samples = 3 * max(1, files - 1)
    assert taken(partition) == (samples, samples * 88_000) and partition.whole.all_bytes == files * 240_000
    assert sum(x[0] == "read" and x[2] == 4000 for x in seen) == 2 * samples
    # Each file is also opened once for the whole pass.
    assert sum(x[0] == "open" for x in seen) == 3 * samples + max(2, files)


def test_a_kind_that_repeats_sooner_sets_what_counts_against_a_cache():
    write("a/{}.dat", 20, 100_000)
    write("b/{}.dat", 5, 9000)
    dataset = partition_for(PHOTO, MASK).whole
    summary = Survey(dataset, [], [MOUNT], []).dataset_summary
    assert (summary.files, summary.bytes, summary.unique_bytes) == (25, 2_045_000, 5 * 109_000)
    assert "25 % of the samples" in dataset.notices[0].message


def test_one_label_for_each_volume_is_enough_however_many_crops_it_has():
    write("{}.npy", 4, 240_000)
    write("{}.json", 4, 200)
    dataset = partition_for(FileKind(240_000, 0, 8000, "random", opens_per_sample=1), FileKind(200, 0, 200)).whole
    assert (dataset.samples, dataset.unique_bytes, dataset.notices) == (120, 4 * 240_200, ())


def test_every_kind_is_checked_for_its_mount_its_holes_and_its_mirrors(monkeypatch):
    write("a/{}.dat", 4, 100_000)
    write("b/{}.dat", 4, 0)
    for path in Path("data/b").iterdir():
        os.truncate(path, 25_000)
    monkeypatch.setattr(survey, "mount_of", lambda path: MOUNT.changed(path=os.path.dirname(path)))
    monkeypatch.setattr(survey, "detailed", lambda mount: mount)
    worker = SimpleNamespace(tell=ignore, touching=ignore, state=lambda kind: kind())
    kinds = sized_kinds(Workload("job", files=(PHOTO, FileKind(25_000, 0, 25_000))))
    data, options = os.path.abspath("data"), SampleOptions(recorded=tuple(kinds))
    found = survey.describe(worker, [data], options)[0]
    assert found.several_mounts and found.mount.path.endswith("/a") and found.stored_fraction == approx(0.8)
    Path("mirror").mkdir(), Path("mirror/a").symlink_to(f"{data}/a")
    with pytest.raises(InputError, match=r"mirror/b/.*missing"):
        survey.survey(worker, [data, os.path.abspath("mirror")], None, True, options)


def test_empty_labels_that_the_listing_missed_are_no_damage():
    write("a/{}.dat", 30, 100_000)
    write("b/{}.txt", 30, 9000)
    partition = partition_for(PHOTO, MASK)
    write("b/{}.txt", 30, 0)
    assert taken(partition) == (30, 3_000_000)


def test_a_reader_does_not_wait_for_the_opener_when_no_file_is_left():
    write("{}.dat", 2, 2_000_000)
    partition = partition_for(replace(SHARD, opening_threads=1))
    os.remove("data/0.dat")
    files = file_queue_for(replace(partition, once=False))
    first = files.open_next()
    assert files.open_next() is None
    files.give_back(first)
    again = files.open_next()
    assert again.path == first.path
    files.give_back(again), files.close()
