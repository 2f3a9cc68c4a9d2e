"""How much each test may write, given the free space. Each test's files are removed before the next test.

Reads must come from behind an array's cache of a stated size, and what was just written is in that cache. So before a
test reads, filler is written that pushes everything else out. The test then must not come back to a block until the
cache has dropped it: it goes round enough data, or has a new copy of its data for each repeat. All of this takes the
cache to drop first what it has used least recently.
"""

import math
from dataclasses import dataclass

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.base.errors import InputError
from feedcheck.base.units import format_bytes, format_size_option, percent
from feedcheck.experiments.bench.resolve import DEFAULT_BYTES, READ_TESTS, ResolvedBench
from feedcheck.experiments.location import Room
from feedcheck.runs.bench_record import BenchSetup
from feedcheck.storage.pattern import PAGE_BYTES

#: Where no size is given, a test keeps to this fraction of the free space.
_UNASKED_FRACTION = 0.1
#: A size that is given must leave this fraction of it, for the file system's own records.
_SPARE_FRACTION = 0.02
_LEAST_DATA_BYTES, _MOST_DATA_BYTES = 4 << 20, 256 * 10**9
#: The most that a host keeps of what it writes during events, where the free space is vast or not known.
_MOST_KEPT_BYTES = 10**14
#: What a small file takes, with its name and its inode.
_SMALL_FILE_BYTES = 8192
_LEAST_FILES, _USUAL_FILES, _FILES_A_SECOND, _MOST_FILES = 1000, 200_000, 100_000, 5_000_000
#: The filler, and the data that a test goes round in order, are so many times the cache's size.
_TIMES = 2
#: Random reads that step by the golden ratio come back to a place after 1/√5 of the data at the soonest.
_RANDOM_TIMES = 3
#: One in so many of the large files is kept for the trials, which must not bring the others into the cache.
TRIAL_FILES_ONE_IN = 8
_LEAST_FILLER_BYTES = 16 << 20
#: Nearly every chunk of a KV cache has a hashed folder to itself, within one of so many.
_FILES_A_CHUNK, _TOP_FOLDERS = 2, 4096


def filler_bytes(setup: BenchSetup) -> int:
    """For each host. It is 0 where there is no cache to get behind."""
    cache_bytes = stated_bytes(setup.array_cache)
    return cache_bytes and max(_LEAST_FILLER_BYTES, math.ceil(_TIMES * cache_bytes / setup.hosts))


def _least_data_bytes(setup: BenchSetup) -> int:
    """What each host's large files must hold for the tests that read them."""
    times = _RANDOM_TIMES / _TIMES if "random-read" in setup.tests else 1
    return math.ceil(filler_bytes(setup) * times * TRIAL_FILES_ONE_IN / (TRIAL_FILES_ONE_IN - 1))


def needs_copies(setup: BenchSetup, size_bytes: int) -> bool:
    """Whether each host's part of a checkpoint or model is so small that the cache would serve a second load of it."""
    return size_bytes < filler_bytes(setup)


def generated_model_bytes(setup: BenchSetup) -> int:
    return setup.model_bytes or setup.size_bytes or DEFAULT_BYTES


def model_share_bytes(setup: BenchSetup) -> int:
    """Each host's part of the one generated model."""
    return math.ceil(generated_model_bytes(setup) / setup.hosts)


@dataclass(frozen=True)
class Allowance:
    #: For each host.
    data_bytes: int
    small_files: int
    #: The most that all hosts together will store at one time.
    peak_bytes: int


def allowance_of(bench: ResolvedBench, room: Room) -> Allowance:
    """Refuses a bench that would not fit."""
    setup = bench.setup
    free_bytes, free_files = (float("inf") if free is None else free for free in (room.bytes, room.files))
    own_bytes, own_files = (free * _UNASKED_FRACTION / setup.hosts for free in (free_bytes, free_files))
    data_bytes = _data_bytes(bench, own_bytes / 2 if "mixed" in setup.tests else own_bytes)
    wanted_files = min(max(_USUAL_FILES, _FILES_A_SECOND * bench.metadata_s), _MOST_FILES)
    files = int(max(_LEAST_FILES, setup.threads or 0, min(wanted_files, own_bytes / _SMALL_FILE_BYTES, own_files)))
    needs = {
        "write": data_bytes,
        **dict.fromkeys(READ_TESTS, data_bytes + filler_bytes(setup)),
        "mixed": 2 * data_bytes + filler_bytes(setup),
        "metadata": files * _SMALL_FILE_BYTES,
        "checkpoint": _with_copies(setup, setup.checkpoint_bytes or 0, setup.repeats),
        "model-load": 0 if setup.model else _with_copies(setup, model_share_bytes(setup), 2 * setup.repeats),
    }
    if bench.together:
        needs["checkpoint"] = (setup.repeats + 1) * (setup.checkpoint_bytes or 0)
    for test in setup.tests:
        needed_bytes = needs.get(test, 0) * setup.hosts / (1 - _SPARE_FRACTION)
        _require_bytes(setup, room, test, needed_bytes, _other_fix(setup, test))
    if "metadata" in setup.tests and files * setup.hosts > free_files:
        raise InputError(
            f"{setup.data}: the metadata test needs {files * setup.hosts:,} files, and there is room for "
            f"{free_files:,.0f}. Raise the volume's limit on files."
        )
    return Allowance(data_bytes, files, max(needs.get(test, 0) for test in setup.tests) * setup.hosts)


def unasked_chunks(setup: BenchSetup, room: Room, chunk_bytes: int) -> int:
    """How many chunks of a KV cache each host may keep, where no size is given."""
    free_bytes, free_files = (math.inf if free is None else free for free in (room.bytes, room.files))
    fitting = min(free_bytes / chunk_bytes, free_files / _FILES_A_CHUNK) * _UNASKED_FRACTION / setup.hosts
    return int(min(fitting, _MOST_DATA_BYTES / chunk_bytes, _USUAL_FILES))


def require_room(setup: BenchSetup, room: Room, needed_bytes: int, chunks: int) -> None:
    """Refuses a kv-cache test that would not fit."""
    fix = _fix_for_trace(setup, room) if setup.trace else _other_fix(setup, "kv-cache")
    files = chunks if setup.kv_layout == "flat" else chunks * _FILES_A_CHUNK + _TOP_FOLDERS
    needed = (needed_bytes + (files - chunks) * PAGE_BYTES) / (1 - _SPARE_FRACTION)
    _require_bytes(setup, room, "kv-cache", needed, fix)
    if room.files is not None and files > room.files:
        raise InputError(
            f"{setup.data}: the kv-cache test needs {files:,} files and folders, and there is room for "
            f"{room.files:,}. Raise the volume's limit on files{fix}."
        )
    fraction = max(needed / (room.bytes or math.inf), files / (room.files or math.inf))
    if setup.trace and not setup.kv_size_bytes and fraction > _UNASKED_FRACTION:
        raise InputError(
            f"{setup.data}: the trace would take {percent(fraction)} of the free space. To allow that, give "
            f"--kv-size {format_size_option(1.01 * needed)}. A smaller size evicts chunks."
        )


def _require_bytes(setup: BenchSetup, room: Room, test: str, needed_bytes: float, other_fix: str) -> None:
    if room.bytes is not None and needed_bytes > room.bytes:
        raise InputError(
            f"{setup.data}: the {test} test needs {format_bytes(needed_bytes)}, and {format_bytes(room.bytes)} is "
            f"free. Make room{other_fix}."
        )


def _fix_for_trace(setup: BenchSetup, room: Room) -> str:
    fitting_bytes = (room.bytes or math.inf) * _UNASKED_FRACTION
    if fitting_bytes * 1.01 >= (setup.kv_size_bytes or math.inf):
        return ", or give fewer --threads or a smaller --kv-size"
    return f", or give a shorter --duration, or a --kv-size like {format_size_option(fitting_bytes)}"


def bytes_to_get_behind_cache(setup: BenchSetup, allowance: Allowance) -> int:
    """What all hosts together write or read in order to get behind the array's cache, on top of what is measured."""
    if not (filler := filler_bytes(setup)):
        return 0
    reading_tests = len(set(setup.tests) & set(READ_TESTS)) + ("gpu-read" in setup.tests)
    written = allowance.data_bytes + reading_tests * filler if reading_tests else 0
    if "checkpoint" in setup.tests and needs_copies(setup, setup.checkpoint_bytes or 0):
        written += filler
    if "model-load" in setup.tests and not setup.model:
        # A model that needs no copies is loaded once more instead.
        written += _with_copies(setup, model_share_bytes(setup), 2 * setup.repeats)
    if "kv-cache" in setup.tests and not setup.trace:
        written += 2 * filler
    return written * setup.hosts


def _data_bytes(bench: ResolvedBench, unasked_bytes: float) -> int:
    """The size of each host's large files. `unasked_bytes` is its part of the space that may be used unasked."""
    setup = bench.setup
    least_bytes = max(
        _LEAST_DATA_BYTES,
        (setup.threads or 2) * (setup.queue_depth or 1) * bench.large_block_bytes,
    )
    if filler_bytes(setup) and set(setup.tests) & set(READ_TESTS):
        return max(least_bytes, setup.size_bytes or 0, _least_data_bytes(setup))
    if bench.has_events and "write" in setup.tests:
        # Writing over data would hide its loss, so the files get all the room that they may have.
        return int(max(least_bytes, setup.size_bytes or 0, min(unasked_bytes, _MOST_KEPT_BYTES)))
    return setup.size_bytes or int(max(least_bytes, min(unasked_bytes, _MOST_DATA_BYTES)))


def _with_copies(setup: BenchSetup, size_bytes: int, loads: int) -> int:
    return loads * size_bytes + filler_bytes(setup) if needs_copies(setup, size_bytes) else size_bytes


def _other_fix(setup: BenchSetup, test: str) -> str:
    if test == "metadata":
        return ""
    if test == "model-load" and not needs_copies(setup, model_share_bytes(setup)) and setup.model_name:
        return ", or time a smaller model with --size in place of --model, which gives its MB/s"
    if test != "write" and filler_bytes(setup):
        return ", since it must outgrow the array's cache, or give --array-cache included"
    if test == "kv-cache" and not setup.size_bytes:
        return ", or give fewer --threads"
    return f", or give a smaller {'--checkpoint' if test == 'checkpoint' else '--size'}"
