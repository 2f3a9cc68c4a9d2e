"""The tests on large files: write, read, random-read, mixed and gpu-read, which share their files; and checkpoint."""

from dataclasses import replace

from feedcheck.base.measured import known
from feedcheck.base.units import MB
from feedcheck.experiments.bench.load.gpu_reading import ReadingIntoGpus
from feedcheck.experiments.bench.plan.gpu_read import measure_gpu_read
from feedcheck.experiments.bench.plan.space import filler_bytes, needs_copies
from feedcheck.experiments.bench.plan.stages import FILLING_THREADS, MOST_TRIED_THREADS, BenchStages, Length, MostAtOnce
from feedcheck.experiments.bench.resolve import READ_TESTS, SEQUENTIAL_BLOCK_BYTES
from feedcheck.loads.files import LargeFiles
from feedcheck.loads.reading import RandomReading, SequentialReading
from feedcheck.loads.writing import ReadingAndWriting, Writing
from feedcheck.runtime.group import Member
from feedcheck.runtime.messages import Call

#: Each writer needs a file of its own. The data is cut into files of this size, unless those would be few.
_USUAL_FILE_BYTES = 64 << 20
_MOST_TRIED_BUFFER_BYTES, _MOST_FILLING_S = 2 << 30, 60.0
#: A checkpoint has a writer for each GPU of a usual server.
_CHECKPOINT_WRITERS = 8


def measure_data(stages: BenchStages, data_bytes: int) -> None:
    setup, evidence = stages.setup, stages.evidence
    block_bytes = stages.bench.large_block_bytes
    most = max(1, min(MOST_TRIED_THREADS, min(data_bytes, _MOST_TRIED_BUFFER_BYTES) // block_bytes))
    count = setup.threads or min(most, max(FILLING_THREADS, data_bytes // _USUAL_FILE_BYTES))
    count = max(count, int(data_bytes // max(stages.folder.most_timed_file_bytes, block_bytes)))
    files = LargeFiles.holding(data_bytes, count, setup.hosts, stages.folder, "data")
    seconds, has_events = stages.bench.data_s, stages.bench.has_events
    offered = setup.rate_mb_s and setup.rate_mb_s * MB
    # A size that is given is gone through at least once, unless the time is given too.
    whole = Length(seconds, setup.size_bytes * setup.hosts if setup.size_bytes and not setup.duration_s else 0)

    if "write" in setup.tests:
        writing = Writing(
            files,
            block_bytes,
            evidence.direct,
            checks_old_data=has_events,
            offered_bytes_s=offered,
            timed=bool(offered),
        )
        stages.measure_data_rate("write_mb_s", writing, _most_writers(files, block_bytes), whole, files.written)
    if set(READ_TESTS) & set(setup.tests):
        if setup.size_bytes or filler_bytes(setup):
            stages.fill(files, "Writing the files to read")
        elif "write" not in setup.tests:
            stages.fill(files, "Writing the files to read", Length(min(seconds, _MOST_FILLING_S)))
    if "read" in setup.tests:
        reading = SequentialReading(files, block_bytes, stages.cold_mode, evidence.shift, offered)
        stages.measure_data_rate("read_mb_s", reading, _most_readers(stages, files, block_bytes), whole)
    if "random-read" in setup.tests:
        small_bytes = stages.bench.block_bytes_of("random-read")
        seeking = RandomReading(
            files, small_bytes, stages.cold_mode, evidence.shift, offered, evenly=bool(filler_bytes(setup))
        )
        stages.measure_data_rate("read_ops_s", seeking, _most_readers(stages, files, small_bytes), Length(seconds))
    if "mixed" in setup.tests:
        _measure_mixed(stages, files, block_bytes, whole)
    if "gpu-read" in setup.tests:
        large_bytes = stages.bench.block_bytes_of("gpu-read")
        copying = ReadingIntoGpus(files, large_bytes, stages.cold_mode, evidence.shift)
        measure_gpu_read(stages, copying, _most_readers(stages, files, large_bytes).threads, whole)
    if has_events:
        checking = SequentialReading(files, SEQUENTIAL_BLOCK_BYTES, stages.cold_mode, evidence.shift, once=True)
        stages.run(
            evidence.read_backs, checking, stages.plain(FILLING_THREADS), "Reading back all that was written", Length()
        )
    stages.session.call(Call(stages.folder.empty))


def _measure_mixed(stages: BenchStages, files: LargeFiles, block_bytes: int, length: Length) -> None:
    """The writes go to files of their own, so that the reads never meet data that was just written."""
    setup, evidence = stages.setup, stages.evidence
    others = LargeFiles.holding(files.file_bytes * files.count, files.count, setup.hosts, stages.folder, "mixed")
    half = setup.rate_mb_s and setup.rate_mb_s * MB / 2
    writing = Writing(others, block_bytes, evidence.direct, offered_bytes_s=half)
    mixed = ReadingAndWriting(files, block_bytes, stages.cold_mode, evidence.shift, half, writing=writing)
    evidence.measured["mixed_write_mb_s"] = evidence.measured["mixed_read_mb_s"]
    # Each side gets half, so the side with less room decides.
    sides = _most_readers(stages, files, block_bytes), _most_writers(others, block_bytes)
    most = MostAtOnce(2 * min(side.threads for side in sides), min(side.in_flight for side in sides))
    stages.measure_data_rate("mixed_read_mb_s", mixed, most, length, others.written)


def _most_writers(files: LargeFiles, block_bytes: int) -> MostAtOnce:
    """Each thread needs a file of its own, and each write in flight a block and a buffer."""
    blocks = min(files.count * files.file_bytes, _MOST_TRIED_BUFFER_BYTES) // block_bytes
    return MostAtOnce(files.count, max(files.count, blocks))


def _most_readers(stages: BenchStages, files: LargeFiles, block_bytes: int) -> MostAtOnce:
    """Each read in flight needs a block of the files, and a buffer, of its own."""
    setup = stages.setup
    blocks = min(sum(length // block_bytes for length in files.lengths(host)) for host in range(setup.hosts))
    in_flight = min(blocks, _MOST_TRIED_BUFFER_BYTES // block_bytes)
    return MostAtOnce(blocks // (setup.queue_depth or 1) if setup.threads else in_flight, in_flight)


def measure_checkpoint(stages: BenchStages) -> None:
    """Removing the checkpoint before is not timed."""
    setup, concurrency = stages.setup, stages.plain(stages.setup.threads or _CHECKPOINT_WRITERS)
    keeps_all, written = needs_copies(setup, known(setup.checkpoint_bytes)), []
    for repeat in range(setup.repeats):
        if not keeps_all:
            stages.session.call(Call(stages.folder.empty))
        written.append(writing := _checkpoint(stages, repeat, concurrency.threads))
        stages.measure("checkpoint_s", writing, concurrency, Length(), writing.files.written)
    if keeps_all:
        stages.flush_array_cache()
    for each in written if keeps_all else [writing] * setup.repeats:
        restoring = SequentialReading(each.files, each.block_bytes, stages.cold_mode, stages.evidence.shift, once=True)
        stages.measure("restore_s", restoring, concurrency, Length())
    stages.session.call(Call(stages.folder.empty))


def measure_checkpoint_beside(stages: BenchStages, member: Member) -> None:
    """The writes never pause, so no checkpoint is removed until the end, and none is restored."""
    concurrency = stages.plain(stages.setup.threads or _CHECKPOINT_WRITERS)
    untimed, *timed = (_checkpoint(stages, number, concurrency.threads) for number in range(stages.setup.repeats + 1))
    endless = replace(untimed, until_full=False)
    with stages.beside_others(member, endless, endless, concurrency, endless.files.written):
        for writing in timed:
            stages.measure("checkpoint_s", writing, concurrency, Length(), writing.files.written)
    stages.session.call(Call(stages.folder.empty))


def _checkpoint(stages: BenchStages, number: int, threads: int) -> Writing:
    """The writing of one checkpoint to new files. It goes through the page cache, and is synced as it goes."""
    size_bytes, folder = known(stages.setup.checkpoint_bytes), stages.folder
    count = stages.file_count(size_bytes, threads)
    files = LargeFiles.holding(size_bytes, count, stages.setup.hosts, folder, f"checkpoint{number}")
    return Writing(files, min(folder.checkpoint_block_bytes, files.file_bytes), direct=False, until_full=True)
