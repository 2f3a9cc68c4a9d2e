"""From made-up captures to workloads. Each job is described by its truth, which its record must give back."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from feedcheck.catalogs.workloads import load_workload
from feedcheck.experiments.watch.recording import mappings
from feedcheck.experiments.watch.recording.capture import ByteCounts, Capture, DataFormat, Look, NoRecord, Writes
from feedcheck.experiments.watch.recording.job_gpus import GpuUsers
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES, MappedLook, ThreadCounts, growth_of
from feedcheck.experiments.watch.recording.model import model_of
from feedcheck.experiments.watch.recording.trace import EVENT, Operation, suffix_code
from feedcheck.experiments.watch.recording.workload_file import text_of
from feedcheck.experiments.watch.timeline import Timeline

SECONDS, RATE = 12, 100
SHARDS = {suffix_code("a.tar"): DataFormat("webdataset", 50_000)}


class Job:
    """Logs calls as the tracer would. `at` sets the time and the thread of those that follow."""

    def __init__(self):
        self.rows, self.computed_ns = [], {}

    def at(self, time_s, thread, pid=None, compute_ms=0):
        self.time_ns, self.thread, self.pid = round(time_s * 1e9), thread, pid or thread
        self.computed_ns[thread] = self.computed_ns.get(thread, 0) + round(compute_ms * 1e6)

    def log(self, operation, file=0, size=0, offset=0, asked=0, got=0, name="", folder=0, block=0):
        self.time_ns += 10_000
        who = 5, self.pid, self.thread
        what = size, file, suffix_code(name), (folder, 0, folder, 0)
        when = self.time_ns, offset, self.computed_ns[self.thread]
        self.rows.append((*when, asked, got, *who, *what, operation, 0, block))

    def read_whole(self, file, size, calls=(1 << 20,), **naming):
        self.log(Operation.OPEN, file, size, **naming)
        offset, calls = 0, list(calls)
        while offset < size:
            asked = calls.pop(0) if len(calls) > 1 else calls[0]
            self.log(Operation.READ, file, size, offset, asked, min(asked, size - offset), **naming)
            offset += asked

    def captured(self, utilization=1.0, waiting=0.0, computing=0.1, counts=None, **more):
        """`counts` are those at the end. They rise evenly."""
        times_s = np.arange(0.5, SECONDS + 0.1, 0.5)
        figures = {"span_s": 0.5, "workers": 4, "workers_waiting": waiting, "workers_computing": computing}
        figures |= {"utilization": utilization, "nvml_utilization": utilization, "cpu_fraction": 0.1}
        timeline = Timeline.of({"time_s": times_s} | {name: np.ones(len(times_s)) * x for name, x in figures.items()})
        looks = [Look(at, ByteCounts(*(round(x * at / SECONDS) for x in counts or ByteCounts()))) for at in times_s]
        return Capture(np.sort(np.array(self.rows, EVENT), order="time_ns"), timeline, **{"looks": looks} | more)


def turns(job, rate=RATE, workers=4, batch=10, compute_ms=2):
    """A DataLoader: its workers take batches in turn. It yields each sample's number."""
    for number in range(SECONDS * rate):
        job.at(number / rate, 100 + number // batch % workers, compute_ms=compute_ms)
        if number % batch == 0:
            job.log(Operation.MESSAGE)
        yield number


def photos(**loader):
    job = Job()
    for number in turns(job, **loader):
        job.read_whole(number, 90_000 + number % 2 * 20_000, (4096, 61_440, 65_536), name="a.jpg", folder=number % 7)
    return job


def workload_of(capture):
    return model_of(capture).workload


def test_a_loader_of_photos_gives_its_workers_batch_computing_and_calls():
    job = workload_of(photos().captured())
    assert (job.threads, job.batch_size) == (4, 10)
    assert (job.gpu_rate, job.compute_ms, job.sample_bytes) == approx((RATE, 2, 100_000), rel=0.02)
    (kind,) = job.files
    assert (kind.order, kind.access, kind.read_bytes) == ("sequential", "read", (4096, 61_440, 65_536))
    assert (kind.opens_per_sample, kind.file_bytes, kind.file_sd_bytes) == approx((1, 100_000, 10_000), rel=0.01)


@pytest.mark.parametrize(
    ("calls", "block", "is_buffered"),
    [
        pytest.param((4096, 61_440, 65_536), 4096, True, id="Pillow"),
        pytest.param((131_072,), 4096, True, id="Python 3.14"),
        pytest.param((1 << 20,), 1 << 20, True, id="on NFS"),
        pytest.param((4096,), 0, False, id="pread"),
        pytest.param((262_144,), 4096, False, id="a buffer of its own"),
        pytest.param((4096, 10_000), 4096, False, id="no buffer"),
    ],
)
def test_a_buffer_of_the_mounts_block_size_is_told_from_the_calls(calls, block, is_buffered):
    job = Job()
    for number in turns(job, rate=10):
        job.read_whole(number, 100_000, calls, block=block)
    Path("job.toml").write_text(text_of(model_of(job.captured())))
    assert load_workload("job.toml").files[0].block_buffered == is_buffered


def test_several_ranks_share_the_workers_and_the_rate():
    job = workload_of(photos().captured(gpus=2, job_gpus=16))
    assert (job.threads, job.gpu_rate, job.job_gpus) == (2, approx(RATE / 2, rel=0.02), 16)


def test_workers_that_start_anew_each_epoch_count_once():
    capture = photos().captured()
    for field in ("pid", "thread"):
        capture.events[field] += (capture.events["time_ns"] // 3e9 * 10).astype("u4")
    assert workload_of(capture).threads == 4


@pytest.mark.parametrize("mask", [{"name": "a.png", "folder": 1}, {"name": "a.jpg", "folder": 2}])
@pytest.mark.parametrize("opens", [1, 3])
def test_masks_are_a_kind_of_their_own_whether_their_suffix_or_their_folder_differs(mask, opens):
    job = Job()
    for number in turns(job):
        for _ in range(opens - 1):
            job.log(Operation.OPEN, 2 * number, 100_000, name="a.jpg", folder=1)
        job.read_whole(2 * number, 100_000, name="a.jpg", folder=1)
        job.read_whole(2 * number + 1, 900, **mask)
    workload = workload_of(job.captured())
    assert [each.file_bytes for each in workload.files] == [100_000, 900]
    assert workload.gpu_rate == approx(RATE, rel=0.02)


def test_shuffled_photos_of_two_classes_and_two_suffixes_are_one_kind():
    job, rng = Job(), np.random.default_rng(0)
    for number in turns(job):
        job.read_whole(number, 100_000, name=rng.choice(["a.jpg", "a.png"]), folder=rng.integers(2))
    workload = workload_of(job.captured())
    assert len(workload.files) == 1 and workload.gpu_rate == approx(RATE, rel=0.02)


def test_a_pool_that_streams_two_shards_has_two_threads_however_many_take_turns():
    job = Job()
    for number in range(SECONDS * 20):
        job.at(number / 20, thread=200 + number % 16, pid=1)
        job.log(Operation.READ, number % 2, 10**9, number // 2 * 250_000, 250_000, 250_000, "a.tar")
    workload = workload_of(job.captured(formats=SHARDS))
    assert (workload.threads, workload.format, workload.gpu_rate) == (2, "webdataset", approx(RATE, rel=0.02))
    assert (workload.files[0].order, workload.files[0].opens_per_sample) == ("sequential", approx(50_000 / 10**9))


def test_pieces_at_random_places_are_counted_with_their_lookups():
    job, rng = Job(), np.random.default_rng(0)
    for _ in turns(job):
        job.log(Operation.LOOKUP, 1, name="a.tar")
        for place in rng.integers(10**9, size=2):
            job.log(Operation.DIRECT_READ, 1, 10**9, place, 25_000, 25_000, "a.tar")
    (kind,) = workload_of(job.captured(formats=SHARDS)).files
    assert (kind.order, kind.access, kind.read_bytes, kind.opens_per_sample) == ("random", "direct", (25_000,), 0)
    assert (kind.pieces_per_sample, kind.lookups_per_sample) == approx((2, 1), rel=0.02)


def test_files_that_one_thread_maps_and_others_touch():
    job = Job()
    for number in range(SECONDS * RATE):
        job.at(number / RATE, thread=9, pid=1)
        for operation in (Operation.OPEN, Operation.MAP):
            job.log(operation, number, 100_000, name="a.jpg")
        job.log(Operation.UNMAP, number, 100_000, offset=102_400, got=1, name="a.jpg")
    capture = job.captured()

    def threads_at(time_s):
        decoding = {thread: ThreadCounts(1, round(100 * time_s), 0, 0.1 * time_s) for thread in (2, 3, 4)}
        return decoding | {1: ThreadCounts(1, 0, 0, time_s), 9: ThreadCounts(1, round(50 * time_s), 0, 0)}

    workload = workload_of(replace(capture, looks=[x._replace(threads=threads_at(x.time_s)) for x in capture.looks]))
    assert (workload.threads, workload.files[0].opening_threads, workload.files[0].access) == (3, 1, "mmap")
    assert (workload.compute_ms, workload.sample_bytes) == approx((3, 100_000), rel=0.02)


def mapping_touched(places, size, piece_bytes, granule=BLOCK_BYTES):
    """A process touches `RATE` pieces a second, and the kernel maps whole granules."""
    touched = last_new = np.zeros(0, int)
    looks, step = [], granule // BLOCK_BYTES
    for number, own in enumerate(np.split(places, 2 * SECONDS), start=1):
        runs = [np.arange(at // granule * step, math.ceil((at + piece_bytes) / granule) * step) for at in own]
        after = np.union1d(touched, np.concatenate(runs))
        after = after[after < size // BLOCK_BYTES]
        growth = growth_of(touched, after, last_new, size // BLOCK_BYTES)
        looks.append(MappedLook(number / 2, 0.5, 1, suffix_code("a.tar"), growth, size, (size,)))
        touched, last_new = after, np.setdiff1d(after, touched)
    return looks


@pytest.mark.parametrize(("size", "granule"), [(2**32, BLOCK_BYTES), (2**27, BLOCK_BYTES), (2**31, 2**21)])
def test_mapped_samples_count_as_what_the_job_uses_however_much_the_kernel_maps(size, granule):
    places = np.random.default_rng(1).integers(size, size=SECONDS * RATE)
    job = workload_of(Job().captured(mapped=mapping_touched(places, size, 50_000, granule), formats=SHARDS))
    assert (job.files[0].order, job.files[0].access, job.sample_bytes) == ("random", "mmap", 50_000)
    assert job.gpu_rate == approx(RATE, rel=0.1)


@pytest.mark.parametrize(("format", "asks", "holds_gil"), [("arrow", 1, True), ("arrow", 0, False), ("lmdb", 1, False)])
def test_only_a_data_loaders_workers_on_mapped_arrow_hold_the_gil(format, asks, holds_gil):
    job, places = Job(), np.random.default_rng(1).integers(2**30, size=SECONDS * RATE)
    for number in range(SECONDS * 10 * asks):
        job.at(number / 10, 1)
        job.log(Operation.MESSAGE)
    formats = {suffix_code("a.tar"): DataFormat(format, 50_000)}
    capture = job.captured(mapped=mapping_touched(places, 2**30, 50_000), formats=formats)
    looks = [look._replace(threads={1: ThreadCounts(1, 0, 0, 0)}) for look in capture.looks]
    Path("job.toml").write_text(text_of(model_of(replace(capture, looks=looks))))
    assert load_workload("job.toml").holds_gil == holds_gil


def test_mapped_pieces_of_an_unknown_format_are_measured():
    places = np.random.default_rng(1).integers(2**32, size=SECONDS * RATE)
    job = workload_of(Job().captured(mapped=mapping_touched(places, 2**32, 30_000)))
    assert (job.gpu_rate, job.sample_bytes) == approx((RATE, 30_000), rel=0.1)


@pytest.mark.parametrize("row_bytes", [18_000, 110_000])
def test_a_row_is_one_sample_though_it_also_touches_its_offset_and_its_label(row_bytes):
    rows, small = np.random.default_rng(1).integers(10**12, size=(2, 10 * SECONDS * RATE))
    looks = [
        each._replace(growth=mappings.Growth(*each.growth[:2], *np.add(each.growth, other.growth)[2:]))
        for each, other in zip(mapping_touched(rows, 10**12, row_bytes), mapping_touched(small, 10**12, 8), strict=True)
    ]
    job = workload_of(Job().captured(mapped=looks, formats={suffix_code("a.tar"): DataFormat("arrow", row_bytes)}))
    assert (job.gpu_rate, job.files[0].pieces_per_sample) == approx((10 * RATE, 2), rel=0.05)


def test_a_rate_from_part_of_a_mapping_errs_high():
    """The 1,200 pieces in a hundredth of the mapping give its rate with a standard error of 2.9 %."""
    looks = mapping_touched(np.random.default_rng(1).integers(2**32, size=SECONDS * RATE), 2**32, 50_000)
    looks = [look._replace(mapped_bytes=100 * 2**32) for look in looks]
    assert workload_of(Job().captured(mapped=looks, formats=SHARDS)).gpu_rate == approx(106 * RATE, rel=0.02)


#: As Hugging Face's loader does, it reads each batch's header, and forks. The worker takes rows when it is told to.
ARROW_LOADER = """
import itertools, mmap, os, random, sys
size, row, batch = map(int, sys.argv[1:4])
with open("rows.tar", "w+b") as file:
    file.truncate(size)
    data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
data.madvise(mmap.MADV_RANDOM)
sum(data[at] for at in range(0, size, batch))
if os.fork():
    sys.exit(os.wait()[1])
random.seed(0)
in_order = itertools.count(0, row)
while print(os.getpid(), flush=True) or (line := sys.stdin.readline()):
    for _ in range(int(line)):
        start = next(in_order) if sys.argv[4] == "sequential" else random.randrange(size - batch)
        header = start - start % batch
        offset, label = header + 2000, header + batch - 4000
        sum(data[at] for at in [*range(start, start + row, 60_000), start + row - 1, offset, label])
"""


def looks_at_a_worker(size, row_bytes, batch_bytes, order, rate=RATE):
    """The kernel's own page tables, for a file that is one hole."""
    command = [sys.executable, "-c", ARROW_LOADER, *map(str, (size, row_bytes, batch_bytes)), order]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:
        worker, looks = mappings.ProcessMappings(int(loader.stdout.readline())), []
        for number in range(2 * SECONDS + 1):
            looks += worker.look(number / 2, lambda path: path.endswith("rows.tar"))
            print(rate // 2, file=loader.stdin, flush=True)
            loader.stdout.readline()
    Path("rows.tar").unlink()
    return looks


@pytest.mark.parametrize(
    ("size", "row_bytes", "batch_bytes", "order", "rate", "scans"),
    [
        (9 * 10**9, 110_000, 110_000_000, "random", RATE, True),
        (10**12, 110_000, 110_000_000, "random", RATE, True),
        pytest.param(10**11, 2000, 110_000_000, "random", 10 * RATE, True, id="too many to scan them all"),
        (10**9, 110_000, 2_000_000, "sequential", RATE, True),
        (10**9, 110_000, 110_000_000, "random", RATE, False),
    ],
)
def test_a_workers_rows_are_counted_at_any_size(size, row_bytes, batch_bytes, order, rate, scans, monkeypatch):
    if scans and not mappings.can_scan():
        pytest.skip("It needs Linux 6.7.")
    monkeypatch.setattr(mappings, "can_scan", lambda: scans)
    looks = looks_at_a_worker(size, row_bytes, batch_bytes, order, rate)
    job = workload_of(Job().captured(mapped=looks, formats={suffix_code("a.tar"): DataFormat("lmdb", row_bytes)}))
    assert job.files[0].order == order
    assert (job.gpu_rate, job.files[0].pieces_per_sample) == approx((rate, 1), rel=0.08)


def test_a_mapping_that_is_read_in_order():
    looks = mapping_touched(np.arange(SECONDS * RATE) * 50_000, 2**30, 50_000)
    job = workload_of(Job().captured(mapped=looks, formats=SHARDS))
    assert (job.files[0].order, job.gpu_rate) == ("sequential", approx(RATE, rel=0.02))


def test_labels_are_not_taken_for_the_data_when_that_is_a_full_mapping():
    job = Job()
    for number in turns(job):
        job.read_whole(number, 10, name="a.txt")
    looks = mapping_touched(np.random.default_rng(1).integers(2**23, size=SECONDS * RATE), 2**23, 500_000)
    with pytest.raises(NoRecord, match="filled too soon"):
        model_of(job.captured(mapped=looks))


@pytest.mark.parametrize(
    ("seen", "gpu_rate"),
    [
        pytest.param({"utilization": 0.25, "waiting": 0.85}, 4 * RATE, id="starved by the storage"),
        pytest.param({"utilization": 0.5, "computing": 0.95}, 2 * RATE, id="starved by the CPU"),
        pytest.param({"utilization": 0.35}, RATE, id="bound by its kernel launches"),
        pytest.param({"utilization": 0.5, "waiting": 0.6, "computing": 0.05}, 2 * RATE, id="starved by a long tail"),
        pytest.param({"utilization": np.nan, "waiting": 0.6, "computing": 0.05}, None, id="the same, and no NVML"),
        pytest.param({"waiting": 0.9, "job_gpus": 16}, None, id="busy waiting for a peer"),
        pytest.param({"waiting": 0.9, "shares_gpus": True}, None, id="busy with another program"),
        pytest.param({"utilization": np.nan}, RATE, id="no NVML, and idle workers"),
        pytest.param({"utilization": np.nan, "waiting": 0.85}, None, id="no NVML, and busy workers"),
    ],
)
def test_the_rate_is_that_of_a_gpu_that_never_waits_for_data(seen, gpu_rate):
    assert workload_of(photos().captured(**seen)).gpu_rate == (gpu_rate and approx(gpu_rate, rel=0.02))


@pytest.mark.parametrize("has_messages", [True, False])
@pytest.mark.parametrize("meanwhile", [0, 1])
def test_a_pause_for_evaluation_does_not_lower_the_rate(meanwhile, has_messages):
    utilization = np.ones(2 * SECONDS)
    utilization[10:16] = meanwhile
    capture = photos().captured(utilization)
    during = (capture.events["time_ns"] > 5e9) & (capture.events["time_ns"] < 8e9)
    during |= (capture.events["operation"] == Operation.MESSAGE) & (not has_messages)
    assert workload_of(replace(capture, events=capture.events[~during])).gpu_rate == approx(RATE, rel=0.02)


def test_what_is_read_before_the_gpus_work_is_left_out():
    job, utilization = photos(), np.ones(2 * SECONDS)
    utilization[:6] = 0
    job.at(1, 1)
    job.read_whole(10**6, 10**9, (10**8,), name="index.json")
    assert workload_of(job.captured(utilization)).sample_bytes == approx(100_000, rel=0.01)


def test_checkpoints_are_the_large_bursts_after_the_start():
    bursts = [Writes(start_s + part / 2, 0.5, 10**9) for start_s in (100, 700, 1300) for part in range(4)]
    others = [Writes(0.5, 0.5, 10**11), Writes(400, 0.5, 2 * 10**7)]
    job = workload_of(photos().captured(writes=sorted(bursts + others)))
    assert (job.checkpoint_bytes, job.checkpoint_every) == (4 * 10**9, 600)


def test_one_checkpoint_has_no_period_and_steady_logging_is_none():
    logging = [Writes(number / 2, 0.5, 10**6) for number in range(1, 200)]
    assert workload_of(photos().captured(writes=logging)).checkpoint_bytes is None
    model = model_of(photos().captured(writes=[*logging, Writes(100, 0.5, 10**9)]))
    assert (model.workload.checkpoint_bytes, model.workload.checkpoint_every) == (10**9, None)
    assert "only one was seen" in text_of(model)


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"counts": ByteCounts(read=24e7, data=12e7, elsewhere=12e7)}, "only 50 % .* outside DATA"),
        ({"counts": ByteCounts(read=48e7, data=12e7)}, "only 25 % .* static program"),
        ({"counts": ByteCounts(read=12e7, data=12e7, fetched=24e7), "unseen_interface": "io_uring"}, "50 % .*io_uring"),
        ({"utilization": 0}, "never seen at work"),
        ({"utilization": np.arange(2 * SECONDS) < 8}, "steadily for only"),
    ],
)
def test_a_record_that_would_miss_much_is_refused_with_the_cause(more, why):
    with pytest.raises(NoRecord, match=why):
        model_of(photos().captured(**more))


@pytest.mark.parametrize(("interface", "why"), [(None, "went on without reading"), ("io_uring", "uses io_uring")])
def test_a_job_that_is_seen_at_the_data_only_as_it_starts_is_not_told_to_train_for_longer(interface, why):
    (job := Job()).at(1, 1)
    job.read_whole(1, 1000)
    with pytest.raises(NoRecord, match=why):
        model_of(job.captured(unseen_interface=interface))


def test_readahead_and_pipes_are_not_missed_data():
    counts = ByteCounts(read=62e7, fetched=50e7, data=12e7, no_data=50e7)
    assert model_of(photos().captured(counts=counts)).coverage == approx(1)


def test_a_job_that_never_opens_the_data_is_refused():
    with pytest.raises(NoRecord, match="Name the folder that it reads"):
        model_of(Job().captured())


def own_gpus(utilizations, at_first, later, ranks=1, are_named=False):
    """The job's process is 1."""
    users = GpuUsers()
    users.note(at_first, {1}), users.note(later, {1})
    return users.own_gpus(np.outer(utilizations, np.ones(20)), ranks, are_named)


@pytest.mark.parametrize(
    ("utilizations", "at_first", "later", "own"),
    [
        pytest.param([1, 0.2], [[], []], [[7], [1]], [1], id="starved beside a neighbour"),
        pytest.param([1, 0.5, 0.4, 0], [[7], [], [], []], [[7, 1], [1], [1], [1]], [1, 2], id="a context on each"),
        pytest.param([1, 0.2], [[7], []], [[7], [900]], [1], id="in a container"),
        pytest.param([0, 1], [[], []], [[], []], [1], id="no processes are listed"),
    ],
)
def test_the_gpus_of_other_programs_and_idle_ones_do_not_share_the_demand(utilizations, at_first, later, own):
    assert own_gpus(utilizations, at_first, later) == own


def test_more_busy_gpus_than_ranks_must_be_named_if_nothing_shows_whose_they_are():
    seen = [1, 0.5], [[], []], [[900], [901]]
    assert own_gpus(*seen, ranks=2) == own_gpus(*seen, are_named=True) == [0, 1]
    with pytest.raises(NoRecord, match="CUDA_VISIBLE_DEVICES"):
        own_gpus(*seen)


def test_headers_that_are_read_before_a_file_is_mapped_get_a_table_of_their_own():
    job = Job()
    for number in turns(job):
        file = number, 10**6 + number
        for _ in range(2):
            job.log(Operation.OPEN, *file), job.log(Operation.READ, *file, 0, 4096, 4096)
        job.log(Operation.OPEN, *file), job.log(Operation.MAP, *file)
        job.log(Operation.UNMAP, *file, offset=2 * BLOCK_BYTES, got=1)
    workload = workload_of(job.captured())
    mapped, read = workload.files
    assert (mapped.access, read.access, read.read_bytes, read.file_bytes) == (
        "mmap",
        "read",
        (4096,),
        mapped.file_bytes,
    )
    found = workload.gpu_rate, mapped.opens_per_sample, read.opens_per_sample, read.pieces_per_sample, read.sample_bytes
    assert found == approx((RATE, 1, 2, 2, 8192), rel=0.02)


def test_a_record_that_would_miss_many_calls_is_refused():
    job = Job()
    for number in turns(job):
        job.read_whole(number, 100_000, name="a.jpg")
        job.log(Operation.OPEN, 10**6, 1, name="a.lock")
    with pytest.raises(NoRecord, match="only 67 % of the job's calls"):
        model_of(job.captured())


def test_second_opens_and_lookups_of_missing_files_are_recorded():
    job = Job()
    for number in turns(job):
        job.log(Operation.OPEN, number, 100_000, name="a.jpg"), job.log(Operation.LOOKUP, got=1, name="a.txt")
        job.read_whole(number, 100_000, name="a.jpg")
    (kind,) = workload_of(job.captured()).files
    assert (kind.sample_bytes, kind.opens_per_sample, kind.lookups_per_sample) == approx((100_000, 2, 1), rel=0.02)


def test_rows_that_are_read_through_a_larger_buffer_count_once_and_their_cached_labels_not_at_all():
    job, rng = Job(), np.random.default_rng(0)
    for _ in turns(job):
        row = rng.integers(4000)
        job.log(Operation.READ, 1, 128_032_000, row * 32_000, 65_536, 65_536, "a.h5")
        job.log(Operation.READ, 1, 128_032_000, 128_000_000 + 8 * row, 32_000 - 8 * row, 32_000 - 8 * row, "a.h5")
    model = model_of(job.captured(formats={suffix_code("a.h5"): DataFormat("hdf5", 32_008)}))
    (kind,) = model.workload.files
    assert (model.workload.gpu_rate, kind.pieces_per_sample, kind.sample_bytes) == approx((RATE, 1, 65_536), rel=0.02)
    assert (model.workload.batch_size, kind.read_bytes, model.coverage) == (10, (65_536,), 1)


@pytest.mark.parametrize(("size", "piece", "kinds"), [(10**8, 16, 1), (10**9, 90_000, 2), (10**10, 16, 2)])
def test_only_a_small_index_is_left_out_as_cached(size, piece, kinds):
    job, rng = Job(), np.random.default_rng(0)
    for _ in turns(job):
        job.log(Operation.READ, 1, 10**11, rng.integers(10**11), 100_000, 100_000, "a.bin")
        job.log(Operation.READ, 2, size, rng.integers(size), piece, piece, "a.idx")
    model = model_of(job.captured())
    assert len(model.workload.files) == kinds and ("page cache." in text_of(model)) == (kinds == 1)


@pytest.mark.parametrize("files", [200, 20_000])
def test_random_reads_of_many_files_that_stay_open_are_a_piece_each(files):
    job, rng = Job(), np.random.default_rng(0)
    for _ in turns(job):
        job.log(Operation.READ, rng.integers(files), 10**9, rng.integers(10**9), 50_000, 50_000, "a.tar")
    (kind,) = workload_of(job.captured(formats=SHARDS)).files
    assert (kind.order, kind.pieces_per_sample) == ("random", approx(1, rel=0.01))


def test_the_calls_that_open_a_shard_count_once_for_all_its_samples():
    job, done = Job(), {}
    for number in turns(job):
        shard = number // 10 % 4 + 4 * (number > 300)
        if shard not in done:
            job.log(Operation.LOOKUP, shard, got=1, name="a.tar"), job.log(Operation.OPEN, shard, 10**9, name="a.tar")
        job.log(Operation.READ, shard, 10**9, done.get(shard, 0), 50_000, 50_000, "a.tar")
        done[shard] = done.get(shard, 0) + 50_000
    (kind,) = workload_of(job.captured(formats=SHARDS)).files
    assert (kind.opens_per_sample, kind.lookups_per_sample) == approx((1 / 20_000, 1 / 20_000))


def test_bytes_that_were_missed_are_made_up_for():
    job = workload_of(photos().captured(counts=ByteCounts(read=12.9e7, data=12e7, elsewhere=0.9e7)))
    assert (job.gpu_rate, job.sample_bytes) == approx((RATE, 107_500), rel=0.01)


def test_samples_that_are_mapped_from_outside_the_data_are_missed():
    looks = mapping_touched(np.random.default_rng(1).integers(2**32, size=SECONDS * RATE), 2**32, 100_000)
    with pytest.raises(NoRecord, match="outside DATA"):
        model_of(photos().captured(mapped_elsewhere=looks))


def test_a_full_ring_does_not_set_the_rate_by_the_lull_that_it_holds():
    capture = photos().captured(counts=ByteCounts(read=36e7, data=36e7), overflowed=True)
    last_second = capture.events[capture.events["time_ns"] > 10e9]
    assert workload_of(replace(capture, events=last_second)).gpu_rate == approx(3 * RATE, rel=0.03)


def test_one_server_of_several_gives_the_whole_jobs_checkpoint_and_warns_of_what_it_cannot_see():
    model = model_of(photos().captured(gpus=8, job_gpus=64, writes=[Writes(100, 1, 10**10)]))
    assert model.workload.checkpoint_bytes == 8 * 10**10
    assert "lower limit" in text_of(model) and "only 4 reading threads for 8 GPUs" in text_of(model)


def test_the_keys_that_are_left_to_the_user_only_need_filling_in():
    text = text_of(model_of(photos().captured(np.nan, waiting=0.9)))
    Path("job.toml").write_text(text.replace("# gpu_rate = ?", "gpu_rate = 7").replace("# checkpoint_", "checkpoint_"))
    job = load_workload("job.toml")
    assert (job.gpu_rate, job.checkpoint_bytes, job.checkpoint_every, job.sample_bytes) == (7, 10**10, 1800, None)


@pytest.mark.parametrize("figure", [1.234, 14.3, 0.012345, 1234.5, 123_456.0])
def test_the_file_loads_with_the_figures_that_were_found(figure):
    model = model_of(photos().captured(writes=[Writes(100, 1, 14_300_000), Writes(101 + 3 * figure, 1, 14_300_000)]))
    size = round(figure * 1e6)
    kind = replace(model.workload.files[0], file_bytes=size, order="random", pieces_per_sample=figure)
    found = replace(model.workload, gpu_rate=figure, compute_ms=figure, checkpoint_every=figure + 1, files=(kind,))
    Path("job.toml").write_text(text_of(replace(model, workload=found)))
    job = load_workload("job.toml")
    loaded = job.gpu_rate, job.compute_ms, job.checkpoint_every, job.files[0].pieces_per_sample, job.files[0].file_bytes
    assert loaded == approx((figure, figure, figure + 1, figure, size), rel=0.005)
