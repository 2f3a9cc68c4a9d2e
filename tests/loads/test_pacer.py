"""The pacer, on a made-up clock."""

import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from feedcheck.base.latency import percentile_ms
from feedcheck.io.blocking import BlockingEngine
from feedcheck.io.engine import new_requests
from feedcheck.loads.blocks import BlockIo, Tally
from feedcheck.loads.files import LargeFiles
from feedcheck.loads.pacer import Pacer
from feedcheck.loads.reading import SequentialReading
from feedcheck.loads.threads import Concurrency, LoadThread
from feedcheck.storage.cache import evict, page_is_cold
from feedcheck.storage.pattern import fill


class Clock:
    """It stands in for the stop event too, whose waits move it on."""

    now_s, stop_s = 100.0, 110.0

    def is_set(self):
        return self.now_s >= self.stop_s

    def wait(self, seconds):
        self.now_s = min(self.now_s + max(0, seconds), max(self.now_s, self.stop_s))
        return self.is_set()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("time.monotonic", lambda: clock.now_s)
    monkeypatch.setattr("time.sleep", clock.wait)
    return clock


def release_times(clock, pacer, requests):
    return approx([clock.now_s - 100 for due in pacer.release(requests) for _ in due], abs=0.01)


def test_requests_are_released_at_their_rate_until_the_stop(clock):
    assert release_times(clock, Pacer(clock, 100, 300, 0, 1), new_requests(5, length=300)) == [0, 3, 6, 9]


def test_threads_that_share_a_rate_take_turns_and_a_short_block_takes_less_time(clock):
    second_of_two = Pacer(clock, bytes_s=1000, block_bytes=500, part=1, parts=2)
    assert release_times(clock, second_of_two, new_requests(3, length=[500, 250, 500])) == [0.5, 1.5, 2]


@pytest.mark.parametrize("stall_at", [200, 800])
def test_a_stall_shows_in_the_latency_of_all_that_fell_due_meanwhile_even_at_the_end(clock, stall_at):
    """Of 1,000 reads in 10 s, the 100 that fall due in the stall's first second wait for over a second."""

    class Stalling(BlockingEngine):
        sees_first_words = False

        def read(self, file, offset, length):
            clock.now_s += 2 if offset == stall_at else 0
            return length

    pacer, tally = Pacer(clock, 100 * 4096, 4096, 0, 1), Tally()
    requests = new_requests(2000, offset=np.arange(2000), length=4096, check_after_s=np.inf)
    BlockIo(Stalling(4096), tally, clock.is_set, pacer).read(iter([requests]))
    assert tally.latencies.total() == approx(1000, abs=2)
    assert percentile_ms(tally.latencies, 0.9) == approx(1000, rel=0.05)


def test_a_buffered_write_is_timed_until_the_storage_has_it(clock):
    class Buffering(BlockingEngine):
        def write(self, file, offset, length):
            return length

        def flush(self, file):
            clock.now_s += 0.05

        def sync(self, file):
            pass

    pacer, tally = Pacer(clock, 10 * 4096, 4096, 0, 1), Tally()
    BlockIo(Buffering(4096), tally, clock.is_set, pacer).write(0, 0, range(20 * 4096), direct=False, timed=True)
    assert percentile_ms(tally.latencies, 0.5) == approx(50, rel=0.05)


def test_a_paced_read_through_the_page_cache_fetches_nothing_before_it_is_due(disk):
    path, read_bytes = disk / "paced", 1 << 20
    files = LargeFiles(SimpleNamespace(inside=lambda *names: str(path)), "data", 4 << 20, np.array([[read_bytes]]))
    fill(content := memoryview(bytearray(files.file_bytes)), files.first_page(0, 0))
    thread = LoadThread(worker=SimpleNamespace(host=0, stop=threading.Event()), number=0, concurrency=Concurrency(1))
    with path.open("w+b", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())
        evict(file.fileno())
        SequentialReading(files, 64 << 10, "evict", 0, offered_bytes_s=1e9, once=True).work(thread)
        path.unlink()
        assert thread.read_bytes == read_bytes and page_is_cold(file.fileno(), read_bytes)
