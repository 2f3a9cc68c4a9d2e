"""Progress on stderr: one live line in a terminal, and a line now and then in a log."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from feedcheck.base.progress import Listener, Progress
from feedcheck.base.units import format_mb_s, percent, printable
from feedcheck.reports.terminal import say

_LOG_EVERY_S = 5.0
_BARS = "▁▂▃▄▅▆▇█"


def _figures(progress: Progress) -> str:
    parts = []
    if progress.fraction is not None:
        parts.append(percent(progress.fraction))
    if progress.utilization is not None:
        parts.append(f"{percent(progress.utilization)} busy")
    if progress.read_mb_s is not None:
        parts.append(format_mb_s(progress.read_mb_s))
    return ", ".join(parts)


def _curves(progress: Progress) -> list[str]:
    if not progress.curves:
        return []
    reads, busy = zip(*progress.curves, strict=True)
    top_mb_s = max((read or 0 for read in reads), default=0) or 1
    lines = [f"read {_spark(reads, top_mb_s)} up to {format_mb_s(top_mb_s)}"]
    return [*lines, f"GPU  {_spark(busy, 1)}"] if any(each is not None for each in busy) else lines


def _spark(values: Sequence[float | None], top: float) -> str:
    return "".join(" " if value is None else _BARS[round(value / top * (len(_BARS) - 1))] for value in values)


class _RecentMean:
    """One reading of a job that works in bursts says little, so a line shows the mean of those since the last line."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, Progress]] = deque()

    def with_reading(self, progress: Progress, now_s: float) -> Progress:
        self._readings.append((now_s, progress))
        while now_s - self._readings[0][0] >= _LOG_EVERY_S:
            self._readings.popleft()
        return replace(progress, utilization=self._mean("utilization"), read_mb_s=self._mean("read_mb_s"))

    def _mean(self, figure: str) -> float | None:
        values = [value for _, each in self._readings if (value := getattr(each, figure)) is not None]
        return fmean(values) if values else None


@contextmanager
def live_progress(redraw: bool = True) -> Iterator[Listener]:
    """Without `redraw` it only adds lines, as it must while another program writes to the terminal."""
    console = Console(stderr=True)
    latest, spinner = Progress("Starting"), Spinner("dots")
    recent = _RecentMean()
    began_s = logged_s = time.monotonic()
    animated = redraw and console.is_terminal and not console.is_dumb_terminal and not console.is_jupyter

    def tell(progress: Progress) -> None:
        nonlocal latest, logged_s
        if progress.momentary:
            progress = recent.with_reading(progress, time.monotonic())
        latest = progress
        if progress.final or (not animated and time.monotonic() - logged_s >= _LOG_EVERY_S):
            logged_s = time.monotonic()
            say(console, ": ".join(filter(None, (progress.doing, _figures(progress)))), "dim")
            for curve in _curves(progress) if console.is_terminal else ():
                say(console, curve, "dim")

    def line() -> Group:
        filled = latest.utilization if latest.fraction is None else latest.fraction
        grid = Table.grid(padding=(0, 1))
        grid.add_row(
            spinner,
            Text(f"{time.monotonic() - began_s:3.0f} s", "dim"),
            Text(printable(latest.doing)),
            "" if filled is None else ProgressBar(total=1, completed=filled, width=16),
            Text(_figures(latest)),
        )
        return Group(grid, *map(Text, _curves(latest)))

    if animated:
        with Live(console=console, get_renderable=line, refresh_per_second=2, transient=True):
            yield tell
    else:
        yield tell
