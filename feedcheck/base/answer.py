"""The short form of any result, for the terminal and for notebooks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from feedcheck.base.units import percent

NOT_MEASURED = "-"


class TonedCell(str):
    """A cell that states a verdict or an outcome, and is shown in that one's colour."""

    tone: str

    def __new__(cls, text: str, tone: str | None = None) -> "TonedCell":
        cell = super().__new__(cls, text)
        cell.tone = tone or text
        return cell


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The numbers of columns that hold sentences, though they may begin with a figure.
    prose_columns: tuple[int, ...] = ()

    @classmethod
    def of(cls, rows: Sequence[dict[str, str]], prose: tuple[str, ...] = ()) -> "Table":
        """Takes each row's cells by their headers. `prose` names the columns that hold sentences."""
        headers = list(rows[0]) if rows else []
        prose_columns = tuple(at for at, header in enumerate(headers) if header in prose)
        return cls(headers, [[row[key] for key in headers] for row in rows], prose_columns)

    def without_blank_columns(self) -> "Table":
        """Leaves out the columns that have nothing to say. The terminal and the pages show every table so."""
        kept = [at for at in range(len(self.headers)) if any(row[at] not in ("", NOT_MEASURED) for row in self.rows)]
        return Table(
            [self.headers[at] for at in kept],
            [[row[at] for at in kept] for row in self.rows],
            tuple(place for place, at in enumerate(kept) if at in self.prose_columns),
        )

    def is_text(self, column: int) -> bool:
        """Columns of words are set to the left, and those of figures to the right."""
        return column in self.prose_columns or any(re.match(r"[^\W\d]|/", row[column]) for row in self.rows)


@dataclass(frozen=True)
class NextStep:
    text: str
    #: What to type, which is shown unbroken so that it can be copied.
    command: str | None = None


@dataclass(frozen=True)
class Answer:
    lines: Sequence[str]
    tables: Sequence[Table] = ()
    next_steps: Sequence[NextStep] = ()
    notes: Sequence[str] = ()
    #: A verdict, for the colour of the first line.
    tone: str = ""


def number(value: float | None, digits: int = 0) -> str:
    """A figure below 10 gets a decimal even if none was asked for."""
    if value is None:
        return NOT_MEASURED
    return f"{value:,.{digits or int(0 < abs(value) < 10)}f}"


def format_fraction(value: float | None) -> str:
    return NOT_MEASURED if value is None else percent(value)


def count(value: int | None) -> str:
    return NOT_MEASURED if value is None else f"{value:,}"
