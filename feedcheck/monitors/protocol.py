"""What every monitor is given, and what it gives."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from feedcheck.analysis.counters import Totals
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Moment, Notice
from feedcheck.runs.storage_record import Array


@dataclass(frozen=True)
class ArrayAddress:
    url: str
    volume: str
    ca_file: str | None


@dataclass(frozen=True)
class Target:
    """What there is to follow on one host."""

    #: The mounts under test, the main one first.
    mounts: Sequence[Mount]
    #: When the experiment began, by this host's `time.monotonic`. Only the first host's is ever used.
    origin_s: float = 0.0
    #: Whether the processes are ours from their start. Others count only from when they are first seen.
    from_start: bool = True
    #: The folder in /sys of a disk whose reads are wanted.
    block_device: str | None = None
    #: How many of this host's GPUs are in use, and the file for their readings, if those are kept.
    gpus: int = 0
    gpu_series: Path | None = None
    #: Whether the load counts the bytes that it reads, so that the kernel's count of them is not wanted.
    load_counts_reads: bool = False


@dataclass(frozen=True)
class MonitorReport:
    """What a monitor has found beyond its counters."""

    warnings: Sequence[Notice] = ()
    gpus: Sequence[Gpu] = ()
    array: Array | None = None


class Monitor:
    """A monitor overrides what it has to offer. None of its methods may wait."""

    def read(self) -> Totals:
        """Its running totals. What cannot be read just now is left out."""
        return {}

    def hear(self, news: object) -> None:
        """Takes what the experiment tells all monitors, and ignores what it does not know."""

    def silent_mounts(self) -> Mapping[Mount, float]:
        """The mounts whose servers owe answers, each with the seconds since it last gave one."""
        return {}

    def annotated(self, moments: Sequence[Moment]) -> Sequence[Moment]:
        """The timeline, with this monitor's columns filled in."""
        return moments

    def report(self, complete: bool = False) -> MonitorReport:
        """It is asked for at every save, and after `close`. `complete` says that the experiment ran to its end."""
        return MonitorReport()

    def close(self) -> None:
        pass


class MonitorSet(Monitor):
    """All the monitors of one host, as one."""

    def __init__(self, mounts: Sequence[Mount] = (), monitors: Sequence[Monitor] = ()) -> None:
        self.mounts, self._monitors = mounts, monitors

    def read(self) -> Totals:
        return {counter: total for monitor in self._monitors for counter, total in monitor.read().items()}

    def hear(self, news: object) -> None:
        for monitor in self._monitors:
            monitor.hear(news)

    def silent_mounts(self) -> Mapping[Mount, float]:
        return {mount: seconds for monitor in self._monitors for mount, seconds in monitor.silent_mounts().items()}

    def annotated(self, moments: Sequence[Moment]) -> Sequence[Moment]:
        for monitor in self._monitors:
            moments = monitor.annotated(moments)
        return moments

    def report(self, complete: bool = False) -> MonitorReport:
        reports = [monitor.report(complete) for monitor in self._monitors]
        return MonitorReport(
            warnings=[warning for report in reports for warning in report.warnings],
            gpus=[gpu for report in reports for gpu in report.gpus],
            array=next((report.array for report in reports if report.array), None),
        )

    def close(self) -> None:
        with ExitStack() as stack:
            for monitor in self._monitors:
                stack.callback(monitor.close)
