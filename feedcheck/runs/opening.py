"""Opens a run's folder, whichever release wrote it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from feedcheck.base.errors import InputError
from feedcheck.runs.base import R, Record
from feedcheck.runs.folder import ACCEPTANCE, DEFAULT_PARENT, GPUS, SIGN_OFF, SUMMARY, TIMELINE
from feedcheck.runs.gpu_record import GpuReading
from feedcheck.runs.record import FORMAT_VERSION, Moment, Saved
from feedcheck.runs.series import read_series, schema_of
from feedcheck.runs.training_record import Summary

_AGAIN = "Copy the run folder again."


def load(path: Path, *records: type[Saved]) -> tuple[Path, Saved, pa.Table]:
    """Takes a run folder or its summary, and gives the folder and what is in it."""
    folder = _folder_of(path)
    return folder, load_summary(path, *records), load_timeline(folder)


def _folder_of(path: Path) -> Path:
    return path.parent if path.name == SUMMARY else path


def load_summary(path: Path, *records: type[Saved]) -> Saved:
    """Gives one of `records` if the summary is of its kind, and otherwise only what all summaries share."""
    folder = _folder_of(path)
    if acceptance_folder(path):
        raise InputError(f"{path}: is an acceptance test. Name one of its runs, such as check-01.")
    document = read_document(folder / SUMMARY)
    kind = document.get("kind", "run")
    record = next((each for each in records if each.model_fields["kind"].default == kind), Saved)
    return validated(record, document, folder / SUMMARY).upgraded()


def acceptance_folder(path: Path) -> Path | None:
    """Takes a folder, or the record or the page in it, and gives the folder if it is an acceptance test's."""
    folder = path.parent if path.name in (ACCEPTANCE, SIGN_OFF) else path
    return folder if os.path.exists(folder / ACCEPTANCE) else None


def read_document(file: Path) -> dict[str, Any]:
    """A stored record, of a format that this release reads."""
    try:
        document: dict[str, Any] = json.loads(
            file.read_bytes(), parse_float=_figure(float), parse_int=_figure(int), parse_constant=_figure(float)
        )
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}. Name the folder of one run, such as one under {DEFAULT_PARENT}/."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON ({error}). {_AGAIN}") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{file}: has no format_version, so feedcheck did not write it. Name a run folder.")
    if version > FORMAT_VERSION:
        raise InputError(f"{file}: format {version} is newer than this release reads. Upgrade feedcheck.")
    return document


def _figure(kind: Callable[[str], float]) -> Callable[[str], float]:
    """Parses a stored number. Python's JSON also takes Infinity and NaN, which no release wrote."""

    def parse(text: str) -> float:
        if not abs(figure := kind(text)) < 1e30:
            raise ValueError(f"{text[:40]} is no figure that can be measured")
        return figure

    return parse


def validated(record: type[R], document: object, file: Path) -> R:
    try:
        return record.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}. {_AGAIN}") from None


def load_run(path: Path) -> Summary:
    summary = load(path, Summary)[1]
    if not isinstance(summary, Summary):
        raise InputError(
            f"{path}: is a {summary.kind}, which has no points and no ceiling. Name a run of feedcheck run."
        )
    return summary


def load_timeline(folder: Path) -> pa.Table:
    return _series(folder / TIMELINE, Moment)


def load_gpu_timeline(folder: Path, summary: Saved) -> pa.Table:
    return _series(folder / GPUS, GpuReading) if summary.gpus else schema_of(GpuReading).empty_table()


def _series(path: Path, row: type[Record]) -> pa.Table:
    try:
        return read_series(path, row)
    except (OSError, pa.ArrowException):
        raise InputError(f"{path}: missing or damaged. {_AGAIN}") from None
