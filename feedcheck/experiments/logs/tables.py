"""A log that is a table. Its first lines show its layout, and pyarrow then parses it a chunk at a time."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedcheck.base.errors import InputError
from feedcheck.base.options import squeeze
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.times import TimeColumn, time_problem

#: What tools write in place of a figure that they lack.
NOT_GIVEN = re.compile(r"\[.*\]|#?n/?a|-|nan|null|undefined|", re.IGNORECASE)
#: None stands for runs of spaces.
_SEPARATORS = ("\t", ";", ",", "|", None)
_TIME = re.compile(r"(date)?time(stamp)?(s|ms|utc)?|ts|epoch|unixtime")
_BLANK_OR_COMMENT = r'^[\s\x{a0},;|"]*(#|$)'
_MOST_COLUMNS, _LONGEST_CELL = 2000, 2000


@dataclass(frozen=True)
class TableLayout:
    """How a table stands in a log."""

    names: Sequence[str]
    separator: str | None
    #: The lines before its rows.
    lead: int
    #: Only lines that match this are rows.
    row_pattern: str = ""


class TableChunk:
    """Some thousands of rows, as columns of text. `good` marks the rows in which nothing was wrong so far."""

    def __init__(self, log: LogFile, layout: TableLayout, numbers: np.ndarray, lines: Any, columns: Any) -> None:
        self._log, self._layout, self._numbers, self._lines, self._columns = log, layout, numbers, lines, columns
        self.good = np.ones(len(numbers), bool)

    def cells(self, *places: int, joined_by: str = " ") -> Any:
        """One column, or several joined into one, without the spaces around each cell."""
        columns = [pc.utf8_trim_whitespace(self._columns[str(place)].combine_chunks()) for place in places]
        return pc.binary_join_element_wise(*columns, joined_by) if len(columns) > 1 else columns[0]

    def good_cells(self, *places: int, joined_by: str = " ") -> Any:
        return self.cells(*places, joined_by=joined_by).filter(pa.array(self.good))

    def reject(self, bad: np.ndarray, cells: Any, problem: Callable[[str], str]) -> None:
        """Skips the rows marked `bad`. `problem` takes such a row's cell, and ends a sentence about its line."""
        for row in np.flatnonzero(bad & self.good):
            said = problem(cells[row].as_py()[:60])
            _skip(self._log, self._layout, int(self._numbers[row]), self._lines[row].as_py(), said)
        self.good &= ~bad

    def add_times_to(self, times: TimeColumn, places: Sequence[int]) -> None:
        """Call it last, so that `times` gets those of the good rows alone."""
        cells = self.cells(*places)
        bad = np.zeros(len(self.good), bool)
        bad[self.good] = ~times.add(cells.filter(pa.array(self.good)))
        self.reject(bad, cells, time_problem)


def chunks_of(log: LogFile, layout: TableLayout, places: Collection[int]) -> Iterator[TableChunk]:
    """Goes through the log once, and keeps the columns at these places."""
    # A spreadsheet pads all rows to one width, with empty cells.
    widths = Counter(len(_split(line, layout.separator)) for line in log.head[layout.lead :] if re.search(r"\d", line))
    named = len(layout.names)
    width = max(named, *(count for count, _ in widths.most_common(1)), 1)
    if width > _MOST_COLUMNS:
        raise InputError(f"{log.name}: has over {_MOST_COLUMNS:,} columns. Export those of one server.")
    header = log.head[layout.lead - 1] if layout.lead else ""
    for first, text in log.chunks():
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()
        numbers = first + np.arange(len(lines))
        is_row = (numbers > layout.lead) & ~np.asarray(pc.match_substring_regex(lines, _BLANK_OR_COMMENT))
        is_row &= np.asarray(pc.not_equal(lines, header))
        if layout.row_pattern:
            is_row &= np.asarray(pc.match_substring_regex(lines, layout.row_pattern))
        if '"' in text:  # A quote that is left open would swallow the lines after it.
            is_open = is_row & (pc.count_substring(lines, '"').to_numpy() % 2 == 1)
            for row in np.flatnonzero(is_open):
                log.skip(int(numbers[row]), lines[row].as_py(), "has a quote that is not closed")
            is_row &= ~is_open
        if is_row.any():
            rows = lines.filter(pa.array(is_row))
            chunk = _parsed(log, layout, numbers[is_row], rows, width, {*places, *range(named, width)})
            for place in range(named, width):
                cells = chunk.cells(place)
                chunk.reject(np.asarray(pc.not_equal(cells, "")), cells, lambda _: _width_problem(width, named))
            yield chunk


def _parsed(
    log: LogFile, layout: TableLayout, numbers: np.ndarray, lines: Any, width: int, places: Collection[int]
) -> TableChunk:
    rows = lines if layout.separator else pc.binary_join(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines)), "\t")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer().to_pybytes() + b"\n"
    if layout.separator:  # pyarrow sees a quote only at the very start of a cell.
        text = text.replace(f'{layout.separator} "'.encode(), f'{layout.separator}"'.encode())
    misfits: dict[int, int] = {}

    def note_misfit(row: Any) -> str:
        misfits[row.number - 1] = row.actual_columns
        return "skip"

    names = [str(place) for place in places]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            # Rows are numbered only on one thread.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text), column_names=list(map(str, range(width)))),
            pyarrow.csv.ParseOptions(delimiter=layout.separator or "\t", invalid_row_handler=note_misfit),
            pyarrow.csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        columns = None
    if columns is None or len(columns) + len(misfits) != len(lines):
        raise InputError(
            f"{log.name}: is not a table from line {numbers[0]:,} on. Look for a quote that is not closed."
        )
    fits = np.ones(len(lines), bool)
    for row, cells in misfits.items():
        fits[row] = False
        _skip(log, layout, int(numbers[row]), lines[row].as_py(), _width_problem(cells, len(layout.names)))
    chunk = TableChunk(log, layout, numbers[fits], lines.filter(pa.array(fits)), columns)
    for place in places:
        cells = columns[str(place)]
        too_long = pc.binary_length(cells).to_numpy() > _LONGEST_CELL
        chunk.reject(too_long, cells, lambda _: f"has a cell of over {_LONGEST_CELL:,} characters")
    return chunk


def _width_problem(cells: int, columns: int) -> str:
    return f"has {cells} cells, where the table has {columns} columns"


def _skip(log: LogFile, layout: TableLayout, number: int, line: str, problem: str) -> None:
    """A tool that was started again repeats its header, which is no fault."""
    if _trimmed(_split(line.lstrip("\ufeff"), layout.separator)) != list(layout.names):
        log.skip(number, line, problem)


def each_distinct(cells: Any, read: Callable[[str], float]) -> np.ndarray:
    """Gives `read` of each cell, but calls it only once for cells that are equal."""
    encoded = cells.dictionary_encode()
    values = np.array([read(cell[:_LONGEST_CELL]) for cell in encoded.dictionary.to_pylist()], float)
    return np.asarray(values[encoded.indices.to_numpy()])


def bare_name(heading: str) -> str:
    """A column's name without its punctuation, and without the unit that may follow in brackets."""
    return squeeze(re.sub(r"[\[(].*", "", heading))


def time_places(names: Sequence[str]) -> list[int]:
    """One column, or one for the date and one for the time of day."""
    bare = [bare_name(name) for name in names]
    if "date" in bare and "time" in bare:
        return [bare.index("date"), bare.index("time")]
    times = [place for place, name in enumerate(bare) if _TIME.fullmatch(name)]
    return (times or [place for place, name in enumerate(bare) if name == "date"])[:1]


def layout_by_header(log: LogFile, is_header: Callable[[list[str]], bool]) -> TableLayout | None:
    """A title may look like a header too, so the widest is taken."""
    return max(_possible_layouts(log, is_header), key=lambda layout: len(layout.names), default=None)


def _possible_layouts(log: LogFile, is_header: Callable[[list[str]], bool]) -> Iterator[TableLayout]:
    for number, line in enumerate(log.head, start=1):
        for separator in _SEPARATORS:
            names = _trimmed(_split(line.lstrip("# "), separator))
            # Only a dmon's header is split at spaces, and it begins with a hash. A title is followed by no such row.
            is_split = (separator or line.startswith("#")) and all(len(name) <= _LONGEST_CELL for name in names)
            if is_split and is_header(names) and _has_figures(log, number, separator, names):
                yield TableLayout(names, separator, number)


def _has_figures(log: LogFile, lead: int, separator: str | None, names: Sequence[str]) -> bool:
    """Whether the lines that follow, if any have figures, include a row that fits under this header."""
    lines = [line for line in log.head[lead:] if not line.startswith("#") and re.search(r"\d", line)]
    if len(names) == 1:
        return not any(re.search(r"[,;|]|\d\s+\d", line) for line in lines)
    # A row of dcgmi has one word more than its header.
    rows = (_split(line, separator) for line in lines)
    return not lines or any(len(_trimmed(cells)) - len(names) in (0, 1) or len(cells) == len(names) for cells in rows)


def layout_by_names(log: LogFile, names: Sequence[str], option: str) -> TableLayout:
    """For a table whose columns the user has named. Lines before the first with a figure are its title or header."""
    lead = next((at for at, line in enumerate(log.head) if line.strip(' "')[:1].isdigit()), 0)
    widths = {each: len(_trimmed(_split(log.head[lead], each))) for each in _SEPARATORS}
    for separator, width in widths.items():
        if width == len(names):
            return TableLayout(names, separator, lead)
    width = next((width for width in widths.values() if width > 1), 1)
    raise InputError(f"{log.name}: line {lead + 1} has {width} cells, but {option} names {len(names)}. Name them all.")


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    # The csv module refuses a longer cell, and before Python 3.11 a zero byte.
    line = line[: csv.field_size_limit()].replace("\0", "")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _trimmed(cells: Sequence[str]) -> list[str]:
    words = [cell.strip() for cell in cells]
    while words and not words[-1]:
        words.pop()
    return words
