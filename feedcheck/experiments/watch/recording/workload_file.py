"""Writes a recorded job as a workload file, with comments for someone who has never seen one. It gets only figures."""

from collections.abc import Iterator

import tomlkit

from feedcheck.base.units import format_duration, percent, plural
from feedcheck.catalogs.loader_model import FileKind
from feedcheck.experiments.watch.recording.model import Model

#: A key, its value and its comment. With no value, the line is all a comment.
Line = tuple[str, object, str]

_COMMENT_COLUMN = 28
_ACCESSES = {"read": "by calls, through the page cache", "mmap": "by touching a mapping", "direct": "with O_DIRECT"}
_ORDERS = {"sequential": "each file from its start to its end", "random": "pieces from anywhere in a file"}


def text_of(model: Model) -> str:
    lines = [
        f"# A training job, from {format_duration(model.seconds)} of feedcheck watch --record on "
        f"{plural(model.gpus, 'GPU')}. It accounts for {percent(model.coverage)} of the job's bytes.",
        f"# The figures are for one GPU and one sample, which is {model.sample_is}.",
        "# It holds no names or data, and you may edit it. To use it: feedcheck run DATA --workload THIS_FILE --gpus N",
        "",
        *map(_written, _job_lines(model)),
    ]
    for kind in model.workload.files:
        lines += ["", "[[files]]", *map(_written, _kind_lines(kind))]
    return "\n".join(lines) + "\n"


def _written(line: Line) -> str:
    key, value, comment = line
    if value is None:
        return f"# {key}: {comment}"
    return f"{tomlkit.dumps({key: value}).strip():<{_COMMENT_COLUMN}} # {comment}"


def _job_lines(model: Model) -> Iterator[Line]:
    job, took = model.workload, f"It took {_figure(model.seen_rate):g} while it was recorded"
    yield "format", job.format, "of the data that feedcheck generate writes"
    if job.gpu_rate:
        yield "gpu_rate", _figure(job.gpu_rate), f"samples/s if it never waited for data or checkpoints. {took}"
    else:
        yield "gpu_rate", None, f"not known. Add the samples/s of a GPU that never waits. {took}"
    if job.recorded_gpu:
        yield "recorded_gpu", job.recorded_gpu, "the GPU that has this rate"
    yield "job_gpus", job.job_gpus, "on all of the job's servers"
    yield "batch_size", job.batch_size, "samples a step" + ("" if model.saw_batches else ". Not seen: put in the job's")
    yield "threads", job.threads, "the workers or threads that can wait for the storage at once"
    yield "compute_ms", _figure(job.compute_ms or 0), "for which one of those is busy with a sample, and not reading"
    if job.holds_gil:
        yield "holds_gil", True, "a worker hands over no batch while it reads, as on mapped Arrow"
    yield "sample_bytes", _size(job.sample_bytes or 1), "from all the kinds of file below"
    if job.checkpoint_bytes is None:
        yield "checkpoint_bytes and checkpoint_every", None, 'none was seen. Add them like "10 GB" and "30 min"'
        return
    whose = "the whole job's" if job.job_gpus == model.gpus else "this server's. Add what the others write, if they do"
    yield "checkpoint_bytes", _size(job.checkpoint_bytes), whose
    if job.checkpoint_every:
        yield "checkpoint_every", f"{_figure(job.checkpoint_every):g} s", "from the start of one to that of the next"
    else:
        yield "checkpoint_every", None, 'not known, since only one was seen. Add it like "30 min"'


def _kind_lines(kind: FileKind) -> Iterator[Line]:
    yield "file_bytes", _size(kind.file_bytes or 1), "the mean size of a file of this kind"
    if kind.file_sd_bytes:
        yield "file_sd_bytes", _size(kind.file_sd_bytes), "and its standard deviation"
    yield "sample_bytes", _size(kind.sample_bytes or 1), "what a sample takes from such files"
    yield "order", kind.order, _ORDERS[kind.order]
    yield "access", kind.access, _ACCESSES[kind.access]
    if kind.access != "mmap":
        yield "read_bytes", list(kind.read_bytes), "what each call asks for. The last size repeats"
    if kind.block_buffered:
        yield "block_buffered", True, "no call is smaller than the mount's block size, as with Python's open()"
    if kind.order == "random":
        yield "pieces_per_sample", _figure(kind.pieces_per_sample), "separate places"
    yield "opens_per_sample", _figure(kind.opens_per_sample), "1 for a photo, little for shards, 0 if they stay open"
    if kind.lookups_per_sample:
        yield "lookups_per_sample", _figure(kind.lookups_per_sample), "calls such as stat"
    if kind.opening_threads:
        yield "opening_threads", kind.opening_threads, "only so many open the files, and the others read them"


def _figure(value: float) -> float | int:
    """Three digits, so that it never looks like 14.300, which may mean thousands."""
    rounded = float(f"{value:.3g}")
    return int(rounded) if rounded.is_integer() else rounded


def _size(count: int) -> str:
    """Four or five digits, with at most two after the point for the same reason."""
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, size = next(((unit, size) for unit, size in units if count >= 10 * size), ("B", 1))
    return f"{round(count / size, 2):g} {unit}"
