"""Turns what was captured of a job into a workload, or says why that would not be true to the job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedcheck.base.parsers import MAX_THREADS
from feedcheck.base.units import format_bytes, percent
from feedcheck.catalogs.workloads import Workload
from feedcheck.experiments.watch.recording.capture import ByteCounts, Capture, DataFormat, NoRecord
from feedcheck.experiments.watch.recording.demand import checkpoints_of, unhindered_fraction
from feedcheck.experiments.watch.recording.file_kinds import Traffic, traffic_of, unmeasured_mapped_bytes
from feedcheck.experiments.watch.recording.loader import loader_of
from feedcheck.experiments.watch.recording.trace import Operation, only

#: A record must account for this fraction of the job's bytes.
LEAST_COVERAGE = 0.9
_FEWEST_SAMPLES = 20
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
    saw_batches: bool


def model_of(capture: Capture) -> Model:
    """Raises `NoRecord`."""
    steady = capture.steady()
    kinds = traffic_of(steady)
    coverage = _coverage(steady, kinds)
    format = steady.formats.get(kinds[0].suffix, DataFormat())
    if (samples := kinds[0].samples(format)) < _FEWEST_SAMPLES:
        raise NoRecord(f"The job read only {samples:.0f} samples while it trained steadily. Let it train for longer.")
    loader, gpus = loader_of(steady, kinds), steady.gpus
    files = [kind.for_each_of(samples) for kind in kinds]
    threads = min(MAX_THREADS, max(1, loader.threads // gpus))
    if loader.opening_threads and (openers := max(1, loader.opening_threads // gpus)) < threads:
        files[0] = replace(files[0], opening_threads=openers)
    seen_rate, unhindered = samples / steady.seconds / gpus, unhindered_fraction(steady, loader)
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
        sample_bytes=sum(each.sample_bytes or 0 for each in files),
        checkpoint_bytes=checkpoints.bytes if checkpoints else None,
        checkpoint_every=every_s and min(every_s, _LONGEST_PERIOD_S),
        files=tuple(files),
    )
    sample_is = _sample_in_words(kinds, format)
    return Model(workload, steady.seconds, gpus, coverage, seen_rate, sample_is, bool(loader.batches))


def _sample_in_words(kinds: Sequence[Traffic], format: DataFormat) -> str:
    if format.sample_bytes:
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
    recorded = sum(kind.bytes for kind in kinds)
    unseen = max(0, counts.read - counts.data - counts.elsewhere - counts.no_data)
    # Readahead fetches more than is read too, so an excess is missed data only where it has another explanation.
    bypassed = counts.fetched - recorded - counts.elsewhere - unseen if steady.unseen_interface else 0
    missed = {
        "came from files outside DATA. Name the folder that holds all that the job reads": counts.elsewhere,
        "were read by a static program, or by calls that the tracer does not see. Record with another reader": unseen,
        f"were read through {steady.unseen_interface}, which the tracer cannot see. Record with that turned off": (
            bypassed if bypassed > 0.25 * recorded else 0
        ),
        "came from files that were opened, but not seen to be read. Record with another reader": _unread_bytes(steady),
        "are in mappings that filled too soon to show the job's pace. Record it on more data": (
            unmeasured_mapped_bytes(steady, kinds)
        ),
        "came from files of too many kinds. Name only the folder of the training data": max(
            0, only(steady.events, Operation.READ, Operation.DIRECT_READ)["got"].sum() - recorded
        ),
    }
    whole = recorded + sum(missed.values())
    if not whole:
        raise NoRecord("The job read nothing under DATA while it trained. If it holds its data in RAM, give it more.")
    if recorded < LEAST_COVERAGE * whole:
        why = max(missed, key=missed.__getitem__)
        raise NoRecord(
            f"It would account for only {percent(recorded / whole)} of the job's bytes: "
            f"{format_bytes(missed[why])} {why}."
        )
    return float(recorded / whole)


def _unread_bytes(steady: Capture) -> float:
    """The size of the files that were only opened, if those are most. A few may be opened ahead, or as a test."""
    opens = only(steady.events, Operation.OPEN)
    used = only(steady.events, Operation.READ, Operation.DIRECT_READ, Operation.MAP)["file"]
    unread = opens[~np.isin(opens["file"], used)]
    return float(unread["file_bytes"].sum()) if len(unread) > max(_FEWEST_SAMPLES, len(opens) / 4) else 0.0
