"""What an importer gives, whatever the log was."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import ArrayLike

from feedcheck.base.errors import InputError
from feedcheck.base.units import plural
from feedcheck.experiments.watch.timeline import Column

#: After a longer gap than so many steps, a reading says nothing of the time since the one before.
_LONGEST_GAP = 2.5
#: No server moves more than the second of these, and hardly any more than the first.
RARE_MB_S, _MOST_MB_S = 1e5, 1e6


@dataclass(frozen=True)
class LoggedValues:
    """Each value holds for the time since the one before. Times are in order, and in seconds since 1970."""

    times_s: Column
    values: Column

    @classmethod
    def of(cls, times_s: ArrayLike, values: ArrayLike) -> "LoggedValues":
        """Takes them in any order. It leaves out NaN, and takes the mean of values that have one time."""
        values = np.asarray(values, float)
        known = ~np.isnan(values)
        distinct_s, places = np.unique(np.asarray(times_s, float)[known], return_inverse=True)
        return cls(distinct_s, np.bincount(places, values[known]) / np.bincount(places))

    def __len__(self) -> int:
        return len(self.times_s)

    @cached_property
    def step_s(self) -> float:
        """The usual time between two readings."""
        return float(np.median(np.diff(self.times_s))) if len(self) > 1 else 0.0

    @property
    def span(self) -> tuple[float, float]:
        return float(self.times_s[0]) - self.step_s, float(self.times_s[-1])

    def means(self, edges_s: Column) -> Column:
        """Gives the mean between each two edges. It is NaN where readings cover less than half of that time."""
        if len(self) < 2:
            return np.full(len(edges_s) - 1, np.nan)
        ends_s = self.times_s - edges_s[0]
        gaps_s = np.diff(ends_s, prepend=-np.inf)
        covered_s = np.where(gaps_s > _LONGEST_GAP * self.step_s, self.step_s, gaps_s)
        knots_s = np.column_stack([ends_s - covered_s, ends_s]).ravel()

        def between_edges(amounts: Column) -> Column:
            totals = np.repeat(np.concatenate(([0], np.cumsum(amounts))), 2)[1:-1]
            at_edges: Column = np.interp(edges_s - edges_s[0], knots_s, totals)
            return at_edges[1:] - at_edges[:-1]

        seconds = between_edges(covered_s)
        known_s = np.where(seconds >= 0.499 * np.diff(edges_s), seconds, np.nan)
        means: Column = np.round(between_edges(covered_s * self.values) / known_s, 6)
        return means


@dataclass(frozen=True, kw_only=True)
class Imported:
    #: The file or the query, as the page and messages name it.
    source: str
    #: Its times did not say their zone, and no option did.
    zone_assumed: bool = False
    #: What the user should know about how it was read.
    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class GpuLog(Imported):
    #: From 0 to 1, by each GPU's label.
    utilization: Mapping[str, LoggedValues]
    names: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_utilization(self.source, max(map(len, self.utilization.values()), default=0))

    @property
    def span(self) -> tuple[float, float]:
        spans = [readings.span for readings in self.utilization.values() if len(readings)]
        return min(start_s for start_s, _ in spans), max(end_s for _, end_s in spans)


def require_utilization(source: str, most_readings: int) -> None:
    """Takes the number of figures of the GPU that has the most."""
    if not most_readings:
        raise InputError(
            f"{source}: gives no utilization, only N/A or dashes, as GPUs do under MIG. "
            "Log DCGM's GRACT (dcgmi dmon -e 1001), or use feedcheck run."
        )
    if most_readings < 2:
        raise InputError(f"{source}: has only one reading of each GPU. Give a log that covers the job.")


def refuse_fractions(utilization: Collection[LoggedValues], source: str, fix: str) -> None:
    """Refuses figures that were read as percentages, but seem to run from 0 to 1."""
    most = max(each.values.max(initial=0) for each in utilization)
    if 0 < most <= 0.01 and any((each.values * 100 % 1 > 1e-6).any() for each in utilization):
        raise InputError(f"{source}: its utilization never passes 1, so it may be a fraction. {fix}")


@dataclass(frozen=True, kw_only=True)
class ReadLog(Imported):
    #: The mount or the device.
    name: str
    #: By the timeline's names for them. `read_mb_s` is always there.
    columns: Mapping[str, LoggedValues]
    #: If this mount or device shows no reads at all, the one that read the most.
    busier: str | None = None

    @property
    def rates(self) -> LoggedValues:
        return self.columns["read_mb_s"]


def read_log_of(
    source: str,
    name: str,
    columns: Mapping[str, LoggedValues],
    zone_assumed: bool = False,
    warnings: Sequence[str] = (),
) -> ReadLog:
    """Checks what an importer found, and leaves out the readings at which a counter overflowed."""
    reads = columns["read_mb_s"]
    too_few = f"{source}: has fewer than two rates for {name}. Give a log that covers the job."
    if len(reads) < 2:
        raise InputError(too_few)
    if (usual_mb_s := float(np.percentile(reads.values, 90, method="lower"))) > _MOST_MB_S:
        raise InputError(
            f"{source}: gives {usual_mb_s:,.0f} MB/s for {name}, which no server reads. "
            "Check its unit, and that it is a rate and not a total."
        )
    rates = [columns[column] for column in ("read_mb_s", "write_mb_s") if column in columns]
    overflows_s = np.unique(np.concatenate([each.times_s[_is_overflow(each.values)] for each in rates]))
    if len(overflows_s):
        kept = {column: ~np.isin(each.times_s, overflows_s) for column, each in columns.items()}
        columns = {key: LoggedValues(x.times_s[kept[key]], x.values[kept[key]]) for key, x in columns.items()}
        first = datetime.fromtimestamp(overflows_s[0], timezone.utc)
        warning = (
            f"{source}: {name} has {plural(len(overflows_s), 'reading')} of an impossible rate, as when a counter "
            f"overflows, first at {first:%Y-%m-%d %H:%M:%S} UTC. Such readings were skipped."
        )
        warnings = [*warnings, warning]
    if len(columns["read_mb_s"]) < 2:
        raise InputError(too_few)
    return ReadLog(source=source, zone_assumed=zone_assumed, warnings=warnings, name=name, columns=columns)


def _is_overflow(mb_s: Column) -> np.ndarray:
    """A counter of 32 bits gives a smaller spike than one of 64, so a rare rate counts if it stands far out."""
    others = mb_s[mb_s <= RARE_MB_S]
    most_mb_s = np.clip(20 * others.max(), RARE_MB_S, _MOST_MB_S) if len(others) > 0.9 * len(mb_s) else _MOST_MB_S
    return np.asarray(mb_s > most_mb_s)


def picked(names: Sequence[str], wanted: str | None, source: str) -> str:
    """The one that `--mount` names. A name may hold several words, such as an export and its mount point."""
    matches = list(names)
    if wanted:
        word = wanted.rstrip("/").removeprefix("/dev/") or "/"
        matches = [
            name for name in names if name == wanted or word in (each.rstrip("/") or "/" for each in name.split())
        ]
        matches = matches or [name for name in names if _has_whole_word(name, word)]
        # A folder lies on the mount whose path is the longest of those above it.
        for folder in PurePosixPath(wanted).parents:
            matches = matches or [name for name in names if len(folder.parts) > 1 and str(folder) in name.split()]
    if len(matches) == 1:
        return matches[0]
    listed = "; ".join(name[:200] for name in names[:12]) + ("; and more" if len(names) > 12 else "")
    what = f"{wanted!r} matches {len(matches) or 'none'} of what it has" if wanted else "has several to choose from"
    raise InputError(f"{source}: {what}: {listed}. Name the one that holds the data with --mount.")


def _has_whole_word(name: str, word: str) -> bool:
    """So that /mnt/data does not pass for /mnt/data2, nor sda for sda1."""
    return bool(re.search(rf"(?<![\w/.-]){re.escape(word)}(?![\w/.-])", name, re.IGNORECASE))


def refuse_counter(readings: LoggedValues, name: str, source: str) -> None:
    """A running total, taken for a rate, would look like ever more reads. `name` is its heading or its query."""
    steps = np.diff(readings.values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    only_grows = rises >= min(8, max(3, 0.3 * len(steps))) and len(steps) >= 10 and falls <= 0.05 * rises
    named_total = re.search(r"_total\b", name) and not re.search(r"rate|increase|deriv|delta|/s", name, re.IGNORECASE)
    if only_grows or named_total:
        raise InputError(
            f"{source}: {'its figures only grow, so they are' if only_grows else 'by its name it is'} a running total "
            "and not a rate. Give the rate, as from rate(...) in PromQL."
        )
