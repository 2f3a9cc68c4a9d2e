"""Workloads, built in or from users' own files, and the checkpoint sizes of some well-known models."""

import json
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import fill, key_of, keyed, number, option, squeeze, switch, text, whole, within
from feedcheck.base.parsers import (
    parse_batch_size,
    parse_gpu_rate,
    parse_pass_level,
    parse_sample_bytes,
    parse_span,
    parse_threads,
    parse_written_bytes,
)
from feedcheck.base.units import parse_bytes
from feedcheck.catalogs import shipped
from feedcheck.catalogs.loader_model import FileKind
from feedcheck.catalogs.toml_file import read_toml
from feedcheck.datasets.formats import parse_format
from feedcheck.datasets.settings import parse_sequence_length

_GIB = 2**30
_MOST_FILE_KINDS = 16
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
    name: str = option("", text)
    #: The built-in whose catalog rates apply, and whose settings fill those that a file leaves out.
    model: str | None = option(None, parse_model)
    gpu_rate: float | None = option(None, parse_gpu_rate)
    batch_size: int = option(64, parse_batch_size)
    threads: int = option(8, parse_threads)
    image_size: int = option(224, within(whole, 8, 4096))
    pass_level: float = option(0.9, parse_pass_level)
    format: str = option("tfrecord", parse_format)
    #: For sizing and generating. A run always takes it from the data.
    sample_bytes: int | None = option(None, parse_sample_bytes)
    sample_sd_bytes: int | None = option(None, within(parse_bytes, 0, 1e12))
    samples_per_file: int | None = option(None, within(whole, 1, 10**9))
    #: Set for a language model, whose sample is a sequence of so many tokens.
    sequence_length: int | None = option(None, parse_sequence_length)
    #: For sizing: a whole checkpoint, which the job's servers share; and the job's GPUs, unless its servers are given.
    checkpoint_bytes: int | None = option(None, parse_whole_checkpoint)
    job_gpus: int | None = option(None, within(whole, 1, 10**6))
    #: What is emulated unless --gpu-model says otherwise.
    gpu_model: str = option("v100", text)
    #: The GPU on which `gpu_rate` was recorded, if the catalog knows it.
    recorded_gpu: str | None = option(None, text)
    checkpoint_every: float | None = option(None, parse_span)
    #: The time for which a thread that reads is busy with each sample, and so is not reading.
    compute_ms: float | None = option(None, within(number, 0, 1e6))
    #: Whether a DataLoader's workers hold Python's GIL while they read a batch, and so hold each other up.
    holds_gil: bool = option(False, switch)
    #: The job's files and calls. Without them, the data is read as its format's usual loader reads it.
    files: tuple[FileKind, ...] = option((), _parse_file_kinds)


def load_workload(name_or_path: str, where: str = "--workload") -> Workload:
    path = Path(name_or_path)
    if path.name == name_or_path and (built_in := built_in_named(name_or_path)):
        return _read(shipped("pipelines") / "workloads" / f"{built_in}.toml", inherit=False)
    if path.suffix.lower() == ".toml" or path.is_file():
        return _read(path, inherit=True)
    raise InputError(
        f"{where}: {name_or_path!r} is not known. {suggestion(name_or_path, built_in_names())} Or give a TOML file."
    )


def _read(path: Path, inherit: bool) -> Workload:
    values = read_toml(path)
    if not values:
        raise InputError(f'{path}: no settings. Give at least model = "resnet50" or gpu_rate = 1000.')
    kinds = {key: _file_kinds(tables, path) for key, tables in values.items() if key_of(key) == "files"}
    workload = fill(Workload, values | kinds, lambda key: f"{path}: {key}")
    if inherit and workload.model:
        given = {squeeze(key) for key in values} | {"name"}
        base, keys = load_workload(workload.model), [field.name for field in fields(Workload)]
        workload = replace(workload, **{key: getattr(base, key) for key in keys if squeeze(key) not in given})
    return replace(workload, name=workload.name or path.stem)


def _file_kinds(tables: object, path: Path) -> list[FileKind]:
    tables = tables if isinstance(tables, list) else [tables]
    if len(tables) > _MOST_FILE_KINDS:
        raise InputError(f"{path}: [[files]] is over the limit of {_MOST_FILE_KINDS} kinds. Join those that are alike.")
    return [_file_kind(table, f"{path}: [[files]] {place}:") for place, table in enumerate(tables, start=1)]


def _file_kind(table: object, where: str) -> FileKind:
    return fill(FileKind, keyed(table, where), lambda key: f"{where} {key}")


def as_toml(workload: Workload) -> str:
    """A workload file with the same effect. It leaves out the defaults, and has none of the user's comments."""

    def lines_of(settings: Workload | FileKind, inherits: bool = False) -> list[str]:
        values = ((field, getattr(settings, field.name)) for field in fields(settings) if field.name != "files")
        stated = ((field.name, x) for field, x in values if x is not None and (inherits or x != field.default))
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in stated]

    tables = (line for kind in workload.files for line in ("", "[[files]]", *lines_of(kind)))
    return "\n".join([*lines_of(workload, bool(workload.model)), *tables, ""])


def is_imagenet(workload: Workload) -> bool:
    return workload.sample_bytes in (None, load_workload("resnet50").sample_bytes)
