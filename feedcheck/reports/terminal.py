"""A result in the terminal. Users' text is never read as markup or as escape codes."""

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from feedcheck.base.answer import Answer, Table, TonedCell
from feedcheck.base.units import printable

_COLOURS = {"fed": "green", "starved": "red", "inconclusive": "yellow"}
_COLOURS |= {"passed": "green", "failed": "red", "fault": "red", "invalid": "red"}


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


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
    headers, rows = table.headers, table.rows
    if not rows:
        return
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(headers):
        grid.add_column(header, justify="left" if table.is_text(column) else "right", overflow="fold")
    for row in rows:
        grid.add_row(
            *(Text(printable(cell), _COLOURS[cell.tone] if isinstance(cell, TonedCell) else "") for cell in row)
        )
    console.print()
    console.print(grid)
