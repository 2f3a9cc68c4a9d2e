"""Workloads, built in or from users' own files, and the checkpoint sizes of some well-known models."""

import json
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import fill, key_of, keyed, option, squeeze, switch, text, whole, within
from feedcheck.base.parsers import (
    parse_batch_size,
    parse_gpu_rate,
    parse_pass_level,
    parse_sample_bytes,
    parse_span,
    parse_threads,
    parse_written_bytes,
)
from feedcheck.base.units import DOT_OR_THOUSANDS, format_bytes, measured_in, parse_bytes
from feedcheck.catalogs import shipped
from feedcheck.catalogs.toml_file import parse_toml, read_toml
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.formats import parse_format
from feedcheck.datasets.settings import parse_sequence_length

_GIB = 2**30
_MOST_FILE_KINDS = 16
#: As in ImageNet.
_USUAL_SHARD_BYTES = 140e6
#: Rounding may part a record's `sample_bytes` from the sum of its kinds' by this fraction.
_ROUNDING = 0.02
#: The most opens, and the most lookups, for each sample, file or piece.
_MOST_CALLS = 1000
_SIZE_KEYS = ("sample_bytes", "checkpoint_bytes")
_parse_ms = measured_in("ms", {"us": 0.001, "ms": 1, "s": 1000}, '2.5 or "2.5 ms"')
#: What MLPerf Storage's runs write: `checkpoint_size_GB` in github.com/mlcommons/storage_results_v3.0, which is in GiB.
CHECKPOINT_BYTES = {
    "llama3-8b": round(104.70 * _GIB),
    "llama3-70b": round(911.21 * _GIB),
    "llama3-405b": round(5292.25 * _GIB),
    "llama3-1t": round(15426.59 * _GIB),
}


def parse_checkpoint(value: object) -> int | str:
    """Gives a size in bytes, or a key of `CHECKPOINT_BYTES`."""
    if not re.match(r"\s*[a-zA-Z]", str(value)):
        return int(parse_written_bytes(value))
    if model := next((model for model in CHECKPOINT_BYTES if squeeze(model) == squeeze(str(value))), None):
        return model
    raise ValueError(f"is neither a size like 100GB nor a known model. {suggestion(str(value), CHECKPOINT_BYTES)}")


def parse_whole_checkpoint(value: object) -> int:
    """Gives the size in bytes, also of a model that is named."""
    found = parse_checkpoint(value)
    return CHECKPOINT_BYTES[found] if isinstance(found, str) else found


def built_in_names() -> list[str]:
    return sorted(path.stem for path in (shipped("pipelines") / "workloads").glob("*.toml"))


def built_in_named(name: str) -> str | None:
    """The built-in workload that people mean by a name, if there is one."""
    key = squeeze(name).replace("inceptionv", "inception")
    return next((each for each in built_in_names() if key in (squeeze(each), f"mlperf{squeeze(each)}")), None)


def is_built_in(name_or_path: str) -> bool:
    return Path(name_or_path).name == name_or_path and bool(built_in_named(name_or_path))


def parse_model(value: object) -> str:
    model = built_in_named(text(value))
    if model is None:
        raise ValueError(f"is not a built-in model. {suggestion(str(value), built_in_names())}")
    return model


def _parse_file_kinds(value: object) -> tuple[FileKind, ...]:
    """`_read` has parsed the tables already, so that a message can name the table and its key."""
    assert isinstance(value, list)
    return tuple(value)


@dataclass(frozen=True)
class Workload:
    #: The name shown in reports. By default, the file's.
    name: str = option("", text)
    #: The built-in workload whose catalog rates apply. Its settings replace these defaults, except in a recorded job.
    model: str | None = option(None, parse_model)
    #: Samples/s of one GPU, required if there is no `model`. `--gpu-rate` and `--gpu-model` override it.
    gpu_rate: float | None = option(None, parse_gpu_rate)
    #: The samples that a GPU takes in one step.
    batch_size: int = option(64, parse_batch_size)
    #: The reading threads for each GPU.
    threads: int = option(8, parse_threads)
    #: An image's side in pixels, after decoding.
    image_size: int = option(224, within(whole, 8, 4096))
    #: The utilization that counts as fed, like `0.9` or `"90%"`.
    pass_level: float = option(0.9, parse_pass_level)
    #: The format that `generate` writes and `size` assumes.
    format: str = option("tfrecord", parse_format)
    #: A sample's stored size, for `size` and `generate`. A run takes it from the data. Above `[[files]]` tables, it
    #: must be their sum, within 2 %.
    sample_bytes: int | None = option(None, parse_sample_bytes)
    #: For `generate`: the standard deviation of that size.
    sample_sd_bytes: int | None = option(None, within(parse_bytes, 0, 1e12))
    #: For `generate`: the samples in a shard.
    samples_per_file: int | None = option(None, within(whole, 1, 10**9))
    #: For a language model: the tokens in one sample.
    sequence_length: int | None = option(None, parse_sequence_length)
    #: A whole checkpoint, which the job's servers share, as a size or a model's name.
    checkpoint_bytes: int | None = option(None, parse_whole_checkpoint)
    #: The job's GPUs. `size` takes them if `--servers` is not given.
    job_gpus: int | None = option(None, within(whole, 1, 10**6))
    #: The GPU to emulate, in place of the tested hosts' own. `--gpu-model` overrides it. It does not go with a recorded
    #: `gpu_rate`.
    gpu_model: str | None = option(None, text)
    #: The GPU on which `gpu_rate` was recorded, if the catalog knows it.
    recorded_gpu: str | None = option(None, text)
    #: The time from one checkpoint to the next.
    checkpoint_every: float | None = option(None, parse_span)
    #: The time for which a thread that reads is busy with each sample, and so is not reading.
    compute_ms: float | None = option(None, within(_parse_ms, 0, 1e6))
    #: Whether a DataLoader's workers hold Python's GIL while they read a batch, and so hold each other up.
    holds_gil: bool = option(False, switch)
    #: The job's files and calls. Without them, the data is read as its format's usual loader reads it.
    files: tuple[FileKind, ...] = option((), _parse_file_kinds)

    @property
    def has_recorded_rate(self) -> bool:
        return bool(self.gpu_rate and (self.recorded_gpu or self.files))

    @property
    def includes_checkpoints(self) -> bool:
        """Whether writing checkpoints is part of the job. A built-in workload's checkpoint is only for sizing."""
        return bool(self.files or self.checkpoint_every)


def load_workload(name_or_path: str, where: str = "--workload") -> Workload:
    path = Path(name_or_path)
    if is_built_in(name_or_path):
        return _read(shipped("pipelines") / "workloads" / f"{built_in_named(name_or_path)}.toml", inherit=False)
    if path.suffix.lower() == ".toml" or path.is_file():
        return _read(path, inherit=True)
    raise InputError(
        f"{where}: {name_or_path!r} is not known. {suggestion(name_or_path, built_in_names())} Or give a TOML file."
    )


def from_toml(content: str, kept_in: Path) -> Workload:
    """Reads what `as_toml` gave. `kept_in` is for messages."""
    return _read(kept_in, inherit=True, content=content)


def _read(path: Path, inherit: bool, content: str | None = None) -> Workload:
    values = read_toml(path) if content is None else parse_toml(content, path)
    if not values:
        raise InputError(f'{path}: no settings. Give at least model = "resnet50" or gpu_rate = 1000.')
    kinds = {key: _file_kinds(tables, path) for key, tables in values.items() if key_of(key) == "files"}
    workload = fill(Workload, values | kinds, lambda key: f"{path}: {key}")
    given = {key_of(key) for key in values}
    if workload.has_recorded_rate and "gpu_model" in given:
        raise InputError(
            f"{path}: gpu_model does not go with a recorded gpu_rate. Delete it. Name the GPU that has that rate as "
            "recorded_gpu, and choose another with --gpu-model."
        )
    if inherit and workload.model:
        base = load_workload(workload.model)
        workload = replace(workload, **{key: getattr(base, key) for key in _inherited_keys(workload) - given})
    return replace(workload, name=workload.name or path.stem)


def _inherited_keys(workload: Workload) -> set[str]:
    """What a file takes from its `model`. A recorded job describes itself, and takes only what sets a rate."""
    if not workload.model:
        return set()
    keys = {"gpu_model"} if workload.files else {field.name for field in fields(Workload)} - {"name"}
    return keys - {"gpu_model"} if workload.has_recorded_rate else keys


def _file_kinds(tables: object, path: Path) -> list[FileKind]:
    tables = tables if isinstance(tables, list) else [tables]
    if len(tables) > _MOST_FILE_KINDS:
        raise InputError(f"{path}: [[files]] is over the limit of {_MOST_FILE_KINDS} kinds. Join those that are alike.")
    return [_file_kind(table, f"{path}: [[files]] {place}:") for place, table in enumerate(tables, start=1)]


def _file_kind(table: object, where: str) -> FileKind:
    values, own_keys = keyed(table, where), {field.name for field in fields(FileKind)}
    for key in (field.name for field in fields(Workload)):
        if key in values and key not in own_keys:
            raise InputError(f"{where} {key} is a setting of the whole job. Move it above the first [[files]].")
    return fill(FileKind, values, lambda key: f"{where} {key}")


def size_as_typed(size_bytes: int) -> int | str:
    """A sample's size as its parser takes it back: one below 1 kB must have its unit."""
    return f"{size_bytes} B" if size_bytes < 1000 else size_bytes


def as_toml(workload: Workload) -> str:
    """A workload file with the same effect. It leaves out the defaults, and has none of the user's comments."""

    def lines_of(settings: Workload | FileKind, inherited: Collection[str] = ()) -> Iterator[str]:
        for field in fields(settings):
            key, value = field.name, getattr(settings, field.name)
            if key != "files" and value is not None and (key in inherited or value != field.default):
                yield f"{key} = {_toml_value(size_as_typed(value) if key in _SIZE_KEYS else value)}"

    tables = (line for kind in workload.files for line in ("", "[[files]]", *lines_of(kind)))
    return "\n".join([*lines_of(workload, _inherited_keys(workload)), *tables, ""])


def _toml_value(value: object) -> str:
    if isinstance(value, str):
        # A name that comes from a file's may hold bytes that TOML cannot: those that are not UTF-8, and DEL.
        value = value.encode(errors="backslashreplace").decode().replace("\x7f", r"\x7f")
    typed = json.dumps(value, ensure_ascii=False)
    # Without an exponent, the dot in 1.125 could be taken for thousands.
    return f"{typed}e0" if DOT_OR_THOUSANDS.fullmatch(typed) else typed


def settings_in(content: str | None) -> dict[str, str]:
    """Lists the values in what `as_toml` gave, to be shown or compared. A kind of file's keys have its number first."""
    values = parse_toml(content or "", Path("workload_text"))
    for number, table in enumerate(values.pop("files", []), start=1):
        values |= {f"files {number} {key}": value for key, value in table.items()}
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def is_imagenet(workload: Workload) -> bool:
    return workload.sample_bytes in (None, load_workload("resnet50").sample_bytes)


def sized_kinds(workload: Workload) -> list[FileKind]:
    """The workload's kinds of file as `run`, `size` and `generate` all take them.

    Each has its `sample_bytes` and `file_bytes`, and at least the opens that those imply. Figures that contradict each
    other are refused.
    """
    kinds = list(workload.files)
    # The main kind comes last, since it may take what the others leave of the workload's sample.
    for place in reversed(range(len(kinds))):
        kind, others_bytes = kinds[place], sum(each.sample_bytes for each in kinds[1:])
        rest_bytes = 0 if place else max(0, (workload.sample_bytes or 0) - others_bytes)
        opened_bytes = kind.file_bytes * kind.opens_per_sample * (kind.order == "sequential")
        if not (sample_bytes := kind.sample_bytes or round(opened_bytes) or rest_bytes):
            raise InputError(
                f"{workload.name}: [[files]] {place + 1} does not say how much a sample takes from such files. "
                'Add a line like sample_bytes = "110 kB".'
            )
        if kind.opens_per_sample and kind.order == "sequential":
            usual_bytes = sample_bytes / kind.opens_per_sample
        else:
            usual_bytes = sample_bytes * (workload.samples_per_file or max(1, _USUAL_SHARD_BYTES / sample_bytes))
        kind = replace(kind, sample_bytes=sample_bytes, file_bytes=kind.file_bytes or math.ceil(usual_bytes))
        kinds[place] = _with_calls_checked(kind, workload.threads, f"{workload.name}: [[files]] {place + 1}")
    total_bytes = sum(kind.sample_bytes for kind in kinds)
    if kinds and workload.sample_bytes and abs(workload.sample_bytes - total_bytes) > _ROUNDING * total_bytes + 1:
        raise InputError(
            f"{workload.name}: sample_bytes is {format_bytes(workload.sample_bytes)}, but its [[files]] tables add up "
            f"to {format_bytes(total_bytes)}. Change sample_bytes and file_bytes in the tables, and delete the "
            "sample_bytes above them."
        )
    return kinds


def _with_calls_checked(kind: FileKind, threads: int, where: str) -> FileKind:
    files = kind.sample_bytes / kind.file_bytes
    most = _MOST_CALLS * (kind.pieces_per_sample if kind.order == "random" else max(1, files))
    for key in ("opens_per_sample", "lookups_per_sample"):
        if getattr(kind, key) > most:
            raise InputError(f"{where}: {key} is over {_MOST_CALLS:,} for each file or piece. Give at most {most:g}.")
    return replace(
        kind,
        opens_per_sample=max(kind.opens_per_sample, files if kind.order == "sequential" else 0),
        opening_threads=kind.opening_threads and min(kind.opening_threads, threads),
    )
