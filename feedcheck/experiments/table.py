"""The experiments that save a run folder. Each is a package with a `KIND` in its `experiment.py`, and one line here."""

from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedcheck.base.errors import InputError
from feedcheck.experiments.kind import Kind
from feedcheck.runs import folder as run_folder
from feedcheck.runs import opening
from feedcheck.runs.record import Saved

_TABLE = (
    "training",
    "bench",
    "watch",
)
_KINDS: list[Kind[Any]] = [import_module(f"feedcheck.experiments.{name}.experiment").KIND for name in _TABLE]
_BY_RECORD = {kind.summary: kind for kind in _KINDS}
#: The experiments that a spec's check can run, by their command.
CHECKABLE = {kind.checkable.command: kind.checkable for kind in _KINDS if kind.checkable}


def kind_of(summary: Saved) -> Kind[Any]:
    return _BY_RECORD[type(summary)]


def load(path: Path) -> tuple[Path, Saved, pa.Table]:
    """Takes a run folder of any kind, or its summary, and gives the folder and what is in it."""
    folder, summary, timeline = opening.load(path, *_BY_RECORD)
    return folder, _of_known_kind(folder, summary), timeline


def load_summary(folder: Path) -> Saved:
    return _of_known_kind(folder, opening.load_summary(folder, *_BY_RECORD))


def _of_known_kind(folder: Path, summary: Saved) -> Saved:
    if type(summary) not in _BY_RECORD:
        raise InputError(
            f"{folder / run_folder.SUMMARY}: kind: this release knows no {summary.kind!r}. "
            "Upgrade feedcheck, or copy the run folder again."
        )
    return summary
