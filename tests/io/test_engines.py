"""Every engine, against what plain file calls see."""

import errno
import os
import shutil
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

from feedcheck.base.errors import Fault
from feedcheck.io import ENGINES, loops
from feedcheck.io.engine import EngineUnavailable, new_requests
from feedcheck.loads.blocks import BlockIo, Tally
from feedcheck.storage.pattern import PAGE_BYTES, fill

FIRST_PAGE, SIZE_BYTES = 2**60 + 77, 1201 * PAGE_BYTES


@pytest.fixture(params=[*(name for name, kind in ENGINES.items() if not kind.takes_urls), "threads, with no compiler"])
def kind(request, monkeypatch):
    if request.param not in ENGINES:
        monkeypatch.setattr(loops, "are_built", lambda: False)
    kind = ENGINES[request.param.partition(",")[0]]
    try:
        kind.open(PAGE_BYTES).close()
    except EngineUnavailable as why:
        assert kind.name == "io_uring" or not shutil.which("cc")
        pytest.skip(str(why))
    return kind


@pytest.fixture(params=[PAGE_BYTES, 16 << 10, 1 << 20])
def engine(request, kind):
    with closing(kind.open(request.param, 8 if kind.queues else 1)) as engine:
        yield engine


@pytest.fixture
def path(store):
    fill(content := memoryview(bytearray(SIZE_BYTES)), FIRST_PAGE)
    (path := store / "file").write_bytes(content)
    yield path
    path.unlink()


def read_all(engine, path, kind, should_stop=lambda: False, check_after_s=0):
    file = engine.open(str(path), direct=not kind.maps)
    offsets = np.random.default_rng(0).permutation(np.arange(0, SIZE_BYTES, engine.block_bytes))
    fields = {"offset": offsets, "length": np.minimum(engine.block_bytes, SIZE_BYTES - offsets)}
    requests = new_requests(
        len(offsets), file=file, page=FIRST_PAGE + offsets // PAGE_BYTES, check_after_s=check_after_s, **fields
    )
    BlockIo(engine, tally := Tally(), should_stop).read(iter(np.array_split(requests, 3)), timed=True)
    return tally


def spoil(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        flipped = bytes([file.read(1)[0] ^ 1])
        file.seek(offset)
        file.write(flipped)


def test_what_is_written_is_the_pattern_and_is_counted(engine, kind, path):
    expected = path.read_bytes()
    path.write_bytes(b"")
    blocks, direct = BlockIo(engine, tally := Tally(), lambda: False), not kind.maps
    assert (
        blocks.write(engine.open(str(path), direct, writing=True), FIRST_PAGE, range(SIZE_BYTES), direct) == SIZE_BYTES
    )
    assert path.read_bytes() == expected and tally.written_bytes == SIZE_BYTES


def test_a_write_that_is_stopped_leaves_no_hole(engine, kind, path):
    expected = path.read_bytes()
    path.write_bytes(b"")
    file = engine.open(str(path), not kind.maps, writing=True)
    reached = BlockIo(engine, Tally(), lambda: True).write(file, FIRST_PAGE, range(SIZE_BYTES), True)
    assert reached and path.read_bytes() == expected[:reached]


@pytest.mark.parametrize("check_after_s", [0, 100])
def test_every_block_is_read_once_and_the_kernel_agrees(engine, kind, path, check_after_s):
    before = psutil.Process().io_counters().read_bytes
    tally = read_all(engine, path, kind, check_after_s=check_after_s)
    assert tally.read_bytes == SIZE_BYTES and sum(tally.latencies.values()) == -(-SIZE_BYTES // engine.block_bytes)
    assert kind.maps or psutil.Process().io_counters().read_bytes - before >= SIZE_BYTES


@pytest.mark.parametrize(("offset", "check_after_s"), [(1_500_000, 0), (SIZE_BYTES - 1, 0), (2 << 20, 100)])
def test_one_flipped_bit_is_named(engine, kind, path, offset, check_after_s):
    spoil(path, offset)
    with pytest.raises(Fault, match=f"file: what was read at byte {offset - offset % PAGE_BYTES:,} "):
        read_all(engine, path, kind, check_after_s=check_after_s)


def test_a_file_that_has_shrunk_is_a_fault(engine, kind, path):
    os.truncate(path, SIZE_BYTES - PAGE_BYTES)
    with pytest.raises(Fault, match="is not what was written"):
        read_all(engine, path, kind)


def test_the_systems_error_comes_back(engine, kind, path):
    with pytest.raises(OSError) as failed:
        BlockIo(engine, Tally(), lambda: False).write(engine.open(str(path), False), 0, range(PAGE_BYTES), True)
    assert failed.value.errno == errno.EBADF


def test_a_stop_leaves_nothing_in_flight(engine, kind, path):
    assert 0 < read_all(engine, path, kind, should_stop=lambda: True).read_bytes <= SIZE_BYTES
    assert engine.unreaped == 0


def test_random_reads_through_the_page_cache_leave_nothing_for_later_ones(kind, path):
    if kind.queues:
        pytest.skip("A queue reads only with O_DIRECT.")
    block_bytes = 128 << 10
    with closing(kind.open(block_bytes)) as engine:
        engine.evicts, file = True, engine.open(str(path), direct=False)
        os.fsync(file)
        for advice in (os.POSIX_FADV_RANDOM, os.POSIX_FADV_DONTNEED):
            os.posix_fadvise(file, 0, 0, advice)
        for block in (5, 6, 5, 4, 7, 6):
            before = psutil.Process().io_counters().read_bytes
            engine.submit(new_requests(1, file=file, offset=block * block_bytes, length=block_bytes))
            engine.reap()
            assert psutil.Process().io_counters().read_bytes - before >= block_bytes


@pytest.mark.parametrize("kind", ["threads", "mmap"], indirect=True)
def test_a_request_starts_no_sooner_than_it_is_due_and_its_time_counts_from_then(kind, path):
    with closing(kind.open(PAGE_BYTES)) as engine:
        file, now_s = engine.open(str(path), direct=False), time.monotonic()
        engine.submit(new_requests(2, file=file, length=PAGE_BYTES, due_s=[now_s - 60, now_s + 0.02]))
        late, early = (each["seconds"] for each in [*engine.reap(), *engine.reap()])
    assert late >= 60 and early >= 0 and time.monotonic() >= now_s + 0.02
