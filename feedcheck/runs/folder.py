"""A run's folder, which is made new and written atomically. `opening.py` reads it back."""

import errno
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedcheck.base.errors import InputError
from feedcheck.base.own_files import replace_file
from feedcheck.base.units import format_bytes
from feedcheck.runs.base import LOG, Record
from feedcheck.runs.record import Moment, Saved
from feedcheck.runs.series import schema_of, with_all_columns

SUMMARY, TIMELINE, REPORT = "summary.json", "timeline.parquet", "report.html"
DEFAULT_PARENT = "feedcheck-runs"

GPUS, ACCEPTANCE, SIGN_OFF = "gpus.parquet", "acceptance.json", "sign-off.html"
_RUN_BYTES = 8_000_000


@contextmanager
def new_folder(out: str | None) -> Iterator[Path]:
    """Claims a folder for a run. One that this made is taken away again if nothing is saved in it."""
    wanted = Path(out or DEFAULT_PARENT).absolute()
    try:
        made = [path for path in (wanted, *wanted.parents) if not path.exists()]
        wanted.mkdir(parents=True, exist_ok=True)
        folder = wanted if out else _dated_folder(wanted)
        if any(folder.iterdir()):
            raise InputError(f"{folder}: not empty, and feedcheck overwrites nothing. Give --out a new folder.")
        (folder / LOG).touch(0o600, exist_ok=False)
    except OSError as error:
        raise InputError(f"{wanted}: cannot hold the run ({error.strerror}). Give --out a new folder.") from None
    try:
        require_room(folder)
        yield folder
    finally:
        with suppress(OSError):
            if not (folder / SUMMARY).exists() and not (folder / ACCEPTANCE).exists():
                (folder / LOG).unlink()
                for path in made if out else [folder, *made]:
                    path.rmdir()


def require_room(folder: Path) -> None:
    """Writes as much as a run and its page take, since a quota does not show in the free space."""
    try:
        with TemporaryFile(dir=folder) as file:
            file.write(bytes(_RUN_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"{folder}: cannot hold the {format_bytes(_RUN_BYTES)} of a run and its page ({error.strerror}). "
                "Make room, or give --out another place."
            ) from None


def _dated_folder(parent: Path) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def save_timeline(folder: Path, moments: Sequence[Moment]) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([moment.model_dump() for moment in moments], schema_of(Moment)), sink)
    replace_file(folder / TIMELINE, sink.getvalue().to_pybytes())


def save_series(path: Path, row: type[Record], parts: Iterable[Mapping[str, Any]]) -> None:
    """Each part has some of the row's columns, as arrays of one length. The other columns, and any NaN, are null."""
    sink, schema = pa.BufferOutputStream(), schema_of(row)
    with pq.ParquetWriter(sink, schema) as writer:
        for part in parts:
            given = {name: pa.array(values, schema.field(name).type, from_pandas=True) for name, values in part.items()}
            writer.write_table(with_all_columns(pa.table(given), schema))
    replace_file(path, sink.getvalue().to_pybytes())


def save_summary(folder: Path, summary: Saved) -> None:
    replace_file(folder / SUMMARY, (summary.shareable().model_dump_json(indent=2) + "\n").encode())
