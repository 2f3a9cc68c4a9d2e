"""Turns what was captured of a job into a workload, or says why that would not be true to the job."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedcheck.base.parsers import MAX_THREADS
from feedcheck.base.units import format_bytes, percent, plural
from feedcheck.catalogs.workloads import Workload
from feedcheck.experiments.watch.recording.capture import ByteCounts, Capture, DataFormat, NoRecord
from feedcheck.experiments.watch.recording.demand import checkpoints_of, may_hide_starving, unhindered_fraction
from feedcheck.experiments.watch.recording.file_kinds import traffic_of, uncached
from feedcheck.experiments.watch.recording.mapped_traffic import mapped_bytes_elsewhere, unmeasured_mapped_bytes
from feedcheck.experiments.watch.recording.reading_threads import ReadingThreads, reading_threads_of
from feedcheck.experiments.watch.recording.trace import READS, Operation, only
from feedcheck.experiments.watch.recording.traffic import Traffic

#: A record must account for this fraction of the job's bytes, and of its calls.
LEAST_COVERAGE = 0.9
#: Under this fraction, the figures are raised to make up for the rest.
_FULL_COVERAGE = 0.99
_FEWEST_SAMPLES = 20
#: So many calls may be left out, however few there are in all.
_STRAY_CALLS = 20
#: Where the batch size was not seen, a batch has at most so many samples, and a step takes at most so long.
_DEFAULT_BATCH, _DEFAULT_STEP_S = 64, 0.1
_LONGEST_PERIOD_S = 7 * 86_400


@dataclass(frozen=True)
class Model:
    """A workload, and what a reader of it should know about how it was found."""

    workload: Workload
    seconds: float
    #: The job's GPUs on this host.
    gpus: int
    #: The fraction of the job's bytes that it accounts for.
    coverage: float
    #: What one GPU took while it was recorded.
    seen_rate: float
    #: What counts as a sample, in words.
    sample_is: str
    #: If no GPU gave readings, `gpus` is the number of training processes.
    saw_gpus: bool
    saw_batches: bool
    #: Whether reads that the page cache will serve were left out.
    left_out_cached: bool
    #: Where a replay may be easier than the job, and what to do about it.
    warnings: tuple[str, ...]


def model_of(capture: Capture) -> Model:
    """Raises `NoRecord`."""
    steady = capture.steady()
    traced = steady.traced()
    all_kinds = traffic_of(traced)
    coverage = _coverage(traced, all_kinds)
    _check_calls(traced, all_kinds)
    kinds = uncached(all_kinds)
    format = traced.formats.get(kinds[0].suffix, DataFormat())
    loader, gpus = reading_threads_of(traced, kinds), steady.gpus
    if (samples := kinds[0].samples(format, loader.batches)) < _FEWEST_SAMPLES:
        raise NoRecord(
            f"The job read only {plural(round(samples), 'sample')} while it trained steadily. Let it train for longer."
        )
    files = [kind.for_each_of(samples * (coverage if coverage < _FULL_COVERAGE else 1)) for kind in kinds]
    threads = min(MAX_THREADS, max(1, loader.threads // gpus))
    if loader.opening_threads and (openers := max(1, loader.opening_threads // gpus)) < threads:
        files[0] = replace(files[0], opening_threads=openers)
    seen_rate = samples / traced.seconds / gpus * _pace_against_traced(steady, traced, kinds[0])
    unhindered = None if may_hide_starving(steady, loader) else unhindered_fraction(steady, loader)
    gpu_rate = None if unhindered is None else min(1e7, max(0.01, seen_rate / unhindered))
    checkpoints = checkpoints_of(steady)
    every_s = checkpoints.every_s if checkpoints else None
    workload = Workload(
        format=format.name,
        gpu_rate=gpu_rate,
        recorded_gpu=steady.gpu_model,
        job_gpus=steady.job_gpus,
        batch_size=_batch_size(samples / loader.batches if loader.batches else None, gpu_rate or seen_rate),
        threads=threads,
        compute_ms=min(1e6, 1000 * loader.compute_s / samples),
        # pyarrow turns a batch's rows into Python's objects in one call, during which their pages fault in.
        holds_gil=bool(loader.batches) and format.name == "arrow" and kinds[0].access == "mmap",
        sample_bytes=sum(each.sample_bytes for each in files),
        # Each of the other servers may write as much.
        checkpoint_bytes=checkpoints.bytes * steady.job_gpus // gpus if checkpoints else None,
        checkpoint_every=every_s and min(every_s, _LONGEST_PERIOD_S),
        files=tuple(files),
    )
    return Model(
        workload,
        steady.seconds,
        gpus,
        coverage,
        seen_rate,
        sample_is=_sample_in_words(kinds, format, loader.batches),
        saw_gpus=steady.has_utilization,
        saw_batches=bool(loader.batches),
        left_out_cached=len(kinds) < len(all_kinds) or any(kind.cached_bytes for kind in kinds),
        warnings=tuple(_warnings(steady, loader)),
    )


def _pace_against_traced(steady: Capture, traced: Capture, main: Traffic) -> float:
    """A full ring may hold just one burst of reads, or a lull. The count of bytes covers all the steady time."""
    if not steady.overflowed or main.access == "mmap":
        return 1
    first, last = steady.looks[0], steady.looks[-1]
    traced_bytes_s = only(traced.events, *READS)["got"].sum() / traced.seconds
    return float((last.bytes.data - first.bytes.data) / (last.time_s - first.time_s) / traced_bytes_s)


def _warnings(steady: Capture, loader: ReadingThreads) -> Iterator[str]:
    if may_hide_starving(steady, loader):
        yield (
            "The loader was saturated, and a GPU seems busy while it waits for a peer or runs another program. "
            "To find gpu_rate, record the job alone on one GPU, or on data that is in RAM."
        )
    elif steady.job_gpus > steady.gpus:
        yield (
            "gpu_rate is a lower limit: the GPUs seem busy while they wait for a starved server that was not seen. "
            "To be sure of it, record the job on one server alone."
        )
    if loader.threads < steady.gpus:
        yield (
            f"The job had only {plural(loader.threads, 'reading thread')} for {steady.gpus} GPUs. A replay has one for "
            "each, and so suffers less from slow reads. Give the job as many."
        )


def _sample_in_words(kinds: Sequence[Traffic], format: DataFormat, batches: int) -> str:
    if kinds[0].counts_records(format, batches):
        return f"one record of the {format.name} files"
    if kinds[0].order == "random":
        return "one piece of a file"
    if kinds[0].is_whole_files:
        return "one file" if len(kinds) == 1 else "one file of the first kind, with what is read beside it"
    return "an even part of a file, since the format's own samples are not known"


def _batch_size(seen: float | None, rate: float) -> int:
    if seen is None:
        return int(min(_DEFAULT_BATCH, 2 ** max(0, math.floor(math.log2(rate * _DEFAULT_STEP_S)))))
    usual = 2 ** round(math.log2(seen))
    return min(65_536, max(1, round(usual if abs(seen / usual - 1) < 0.1 else seen)))


def _coverage(steady: Capture, kinds: Sequence[Traffic]) -> float:
    """Holds the record's bytes against the kernel's counts for the job. Mapped bytes are added to both."""
    if len(steady.looks) < 2:
        raise NoRecord("The job's processes could not be followed for long enough. Let it train for a minute.")
    first, last = steady.looks[0], steady.looks[-1]
    stretch = steady.seconds / (last.time_s - first.time_s)
    counts = ByteCounts(*(round(max(0, b - a) * stretch) for a, b in zip(first.bytes, last.bytes, strict=True)))
    recorded, cached = sum(kind.bytes for kind in kinds), sum(kind.cached_bytes for kind in kinds)
    read = only(steady.events, *READS)["got"].sum()
    unseen = max(0, counts.read - counts.data - counts.elsewhere - counts.no_data)
    # Readahead fetches more than is read too, so an excess is missed data only where it has another explanation.
    bypassed = counts.fetched - recorded - counts.elsewhere - unseen if steady.unseen_interface else 0
    missed = [
        (
            counts.elsewhere + mapped_bytes_elsewhere(steady, kinds),
            "came from files outside DATA. Name the folder that holds all that the job reads",
        ),
        (unseen, "were read by a static program, or by calls that the tracer does not see. Record with another reader"),
        (
            bypassed if bypassed > 0.25 * recorded else 0,
            f"were read through {steady.unseen_interface}, which the tracer cannot see. Record with that turned off",
        ),
        (
            _unread_bytes(steady),
            "came from files that were opened, but not seen to be read. Record with another reader",
        ),
        (
            unmeasured_mapped_bytes(steady, kinds),
            "are in mappings that filled too soon to show the job's pace, or in which too few samples were seen. "
            "Record it on more data, or for longer",
        ),
        (
            max(0, read - cached - sum(kind.bytes for kind in kinds if kind.access != "mmap")),
            "came from files of too many kinds. Name only the folder of the training data",
        ),
    ]
    whole = recorded + sum(size for size, _ in missed)
    if not whole:
        raise NoRecord("The job read nothing under DATA while it trained. If it holds its data in RAM, give it more.")
    if recorded < LEAST_COVERAGE * whole:
        size, why = max(missed)
        raise NoRecord(
            f"It would account for only {percent(recorded / whole)} of the job's bytes: {format_bytes(size)} {why}."
        )
    return float(recorded / whole)


def _check_calls(steady: Capture, kinds: Sequence[Traffic]) -> None:
    """Calls that move few bytes can still take most of a loader's time."""
    counted = Operation.OPEN, *READS, Operation.MAP
    calls = only(steady.events, *counted)
    # The few calls that set up a lasting mapping are repeated only as workers start.
    lasting = [kind.suffix for kind in kinds if kind.looks]
    is_setup = np.isin(calls["suffix"], lasting) & np.isin(calls["operation"], [Operation.OPEN, Operation.MAP])
    recorded = sum(len(only(kind.events, *counted)) for kind in kinds) + int(is_setup.sum())
    if recorded < min(LEAST_COVERAGE * len(calls), len(calls) - _STRAY_CALLS):
        raise NoRecord(
            f"It would account for only {percent(recorded / len(calls))} of the job's calls. The rest are on files of "
            "too many kinds, or that were not seen to be read. Name only the folder of the training data."
        )


def _unread_bytes(steady: Capture) -> float:
    """The size of the files that were only opened, if those are most. A few may be opened ahead, or as a test."""
    opens = only(steady.events, Operation.OPEN)
    used = only(steady.events, *READS, Operation.MAP)["file"]
    unread = opens[~np.isin(opens["file"], used)]
    return float(unread["file_bytes"].sum()) if len(unread) > max(_STRAY_CALLS, len(opens) / 4) else 0.0
