"""Writes a recorded job as a workload file, with comments for someone who has never seen one. It gets only figures."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import tomlkit

from feedcheck.base.errors import InputError
from feedcheck.base.paths import absolute
from feedcheck.base.units import format_duration, percent, plural
from feedcheck.datasets.file_kind import FileKind
from feedcheck.experiments.watch.recording.capture import NoRecord
from feedcheck.experiments.watch.recording.model import Model
from feedcheck.experiments.watch.recording.trace import require_tracer

#: A key, its value and its comment. A key that begins with "# " is there for the user to fill in.
Line = tuple[str, object, str]

_COMMENT_COLUMN = 28
_ACCESSES = {"read": "by calls, through the page cache", "mmap": "by touching a mapping", "direct": "with O_DIRECT"}
_ORDERS = {"sequential": "each file from its start to its end", "random": "pieces from anywhere in a file"}


def check_record_path(path: str, data: str) -> None:
    """Before the job starts, so that no run is wasted."""
    require_tracer()
    if not path.lower().endswith(".toml"):
        raise InputError(f"--record: {path} is to be a workload file. End its name in .toml.")
    if os.path.lexists(path):
        raise InputError(f"--record: {path} exists, and feedcheck overwrites nothing. Give a new name, or remove it.")
    if Path(os.path.realpath(path)).is_relative_to(data):
        raise InputError(f"--record: {path} would be inside the dataset, which feedcheck only reads. Put it elsewhere.")
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(absolute(path))).close()
    except OSError as error:
        raise InputError(f"--record: {path}: {error.strerror}. Name a file in a folder that you can write.") from None


def save_new(text: str, path: str, run_folder: Path) -> str:
    """Gives the file's path. If `path` has been taken meanwhile, or cannot be written, it goes into the run folder."""
    why = None
    for each in (path, str(run_folder / "job.toml"), str(run_folder / "recorded-job.toml")):
        is_ours = False
        try:
            with open(each, "x") as file:
                is_ours = True
                file.write(text)
            return each
        except OSError as error:
            why = why or error.strerror
            if is_ours:
                # A file that is cut short might load without its last tables.
                with suppress(OSError):
                    os.unlink(each)
    raise NoRecord(f"{path}: {why}, and the run folder cannot take it either. Record to another disk.")


def text_of(model: Model) -> str:
    in_all = _size(model.workload.sample_bytes or 1)
    on = f"on {plural(model.gpus, 'GPU')}" if model.saw_gpus else "with each training process counted as a GPU"
    lines = [
        f"# A training job, from {format_duration(model.seconds)} of feedcheck watch --record {on}. "
        f"It accounts for {percent(model.coverage)} of the job's bytes.",
        f"# The figures are for one GPU and one sample, which is {model.sample_is}.",
        "# It holds no names or data, and you may edit it. To use it: feedcheck run DATA --workload THIS_FILE --gpus N",
        *(f"# {warning}" for warning in model.warnings),
        "",
        *map(_written, _job_lines(model)),
        "",
        f"# Each table is for one kind of file and one manner of access. A sample takes {in_all} from them in all.",
    ]
    if model.left_out_cached:
        lines.append("# Reads of a small index, or of the same few places, are left out: they stay in the page cache.")
    for kind in model.workload.files:
        lines += ["", "[[files]]", *map(_written, _kind_lines(kind))]
    return "\n".join(lines) + "\n"


def _written(line: Line) -> str:
    key, value, comment = line
    setting = f"{key} = {value}" if key.startswith("# ") else tomlkit.dumps({key: value}).strip()
    return f"{setting:<{_COMMENT_COLUMN}} # {comment}"


def _job_lines(model: Model) -> Iterator[Line]:
    job, took = model.workload, f"It took {_figure(model.seen_rate):g} while it was recorded"
    yield "format", job.format, "of the data that feedcheck generate writes"
    if job.gpu_rate:
        yield "gpu_rate", _figure(job.gpu_rate), f"samples/s if it never waited for data or checkpoints. {took}"
    else:
        yield "# gpu_rate", "?", f"not known. Put in the samples/s of a GPU that never waits. {took}"
    if job.recorded_gpu:
        yield "recorded_gpu", job.recorded_gpu, "the GPU that has this rate"
    yield "job_gpus", job.job_gpus, "on all of the job's servers"
    yield "batch_size", job.batch_size, "samples a step" + ("" if model.saw_batches else ". Not seen: put in the job's")
    yield "threads", job.threads, "the workers or threads that can wait for the storage at once"
    yield "compute_ms", _figure(job.compute_ms or 0), "for which one of those is busy with a sample, and not reading"
    if job.holds_gil:
        yield "holds_gil", True, "a worker hands over no batch while it reads, as on mapped Arrow"
    if job.checkpoint_bytes is None:
        yield "# checkpoint_bytes", '"10 GB"', "none was seen. Put in the whole job's, and remove the first #"
    elif job.job_gpus == model.gpus:
        yield "checkpoint_bytes", _size(job.checkpoint_bytes), "the whole job's"
    else:
        own = _size(job.checkpoint_bytes * model.gpus // (job.job_gpus or 1))
        yield (
            "checkpoint_bytes",
            _size(job.checkpoint_bytes),
            f"if every server writes {own}. Lower it if only this one",
        )
    if job.checkpoint_every:
        yield "checkpoint_every", f"{_figure(job.checkpoint_every):g} s", "from the start of one to that of the next"
    else:
        seen = "only one was seen" if job.checkpoint_bytes else "none was seen"
        yield "# checkpoint_every", '"30 min"', f"{seen}. Put in the job's, and remove the first #"


def _kind_lines(kind: FileKind) -> Iterator[Line]:
    yield "file_bytes", _size(kind.file_bytes), "the mean size of a file of this kind"
    if kind.file_sd_bytes:
        yield "file_sd_bytes", _size(kind.file_sd_bytes), "and its standard deviation"
    yield "sample_bytes", _size(kind.sample_bytes), "what a sample takes from such files"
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
