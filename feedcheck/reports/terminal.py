"""A result in the terminal. Users' text is never read as markup or as escape codes."""

import textwrap
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from feedcheck.base.answer import Answer, Table, TonedCell
from feedcheck.base.units import printable

_COLOURS = {"fed": "green", "starved": "red", "inconclusive": "yellow"}
_COLOURS |= {"passed": "green", "failed": "red", "fault": "red", "invalid": "red"}
_GAP, _ANY_WIDTH = 2, 1_000_000


def say(console: Console, text: str, style: str = "") -> None:
    """A terminal's lines are broken between words only, so that a path can be copied."""
    lines = [printable(text)]
    if console.is_terminal:
        lines = textwrap.wrap(lines[0], console.width, break_long_words=False, break_on_hyphens=False)
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def print_answer(console: Console, answer: Answer) -> None:
    first, *rest = answer.lines
    say(console, first, f"bold {_COLOURS.get(answer.tone, '')}")
    for line in rest:
        say(console, line)
    for table in answer.tables:
        print_table(console, table)
    console.print()
    for step in answer.next_steps:
        # A command stands on a line of its own, unbroken, so that it can be copied.
        say(console, f"Next: {step.text}")
        if step.command:
            console.print(Text(f"  Try: {printable(step.command)}", "cyan"), soft_wrap=True)
    for note in answer.notes:
        say(console, f"Note: {note}", "dim")


def print_table(console: Console, table: Table) -> None:
    table = table.without_blank_columns()
    headers, rows = table.headers, table.rows
    if not headers:
        return
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    least = [_unbreakable(column) for column in zip(headers, *rows, strict=True)]
    for column, header in enumerate(headers):
        grid.add_column(
            Text(printable(header)), justify="left" if table.is_text(column) else "right", min_width=least[column]
        )
    for row in rows:
        grid.add_row(
            *(Text(printable(cell), _COLOURS[cell.tone] if isinstance(cell, TonedCell) else "") for cell in row)
        )
    console.print()
    if console.is_terminal and sum(least) + _GAP * (len(least) - 1) <= console.width:
        console.print(grid, crop=False)
        return
    # Each row gets one line of any length, so that a pipe can be searched, and no word is ever broken.
    lines = console.render_lines(grid, console.options.update_width(_ANY_WIDTH), pad=False)
    for line in lines:
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def _unbreakable(cells: Iterable[str]) -> int:
    """The length of the longest word. A path counts as one, whatever spaces it has."""
    pieces = (piece for cell in map(printable, cells) for piece in ([cell] if _is_path(cell) else cell.split()))
    return max(map(cell_len, pieces), default=0)


def _is_path(cell: str) -> bool:
    return cell.startswith(("/", "./", "~/")) or "://" in cell
