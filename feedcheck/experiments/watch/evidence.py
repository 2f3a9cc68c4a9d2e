"""What a watch is asked, and what it gathers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from feedcheck.base.errors import InputError
from feedcheck.experiments.location import Location
from feedcheck.experiments.watch.ranks import RankLog
from feedcheck.experiments.watch.settings import WatchSettings
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Notice
from feedcheck.runs.storage_record import NfsStats
from feedcheck.runs.watch_record import KnownSupply, ReadSource, Recording, WatchedRank


@dataclass(frozen=True)
class ResolvedWatch:
    data: str
    command: Sequence[str]
    settings: WatchSettings
    #: The descriptor for the command's output, or None for our own.
    stdout: int | None = None
    #: Is told the command's exit status, even if the watch fails. That is None for a job left stuck on a dead mount.
    on_exit: Callable[[int | None], None] = lambda status: None
    #: Ends the watch early, as if its time were up.
    is_over: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        if self.command and self.settings.duration:
            raise InputError("--duration and a command each set how long to watch. Give one of them.")
        if self.settings.record and not self.command:
            raise InputError("--record must start the job itself. Drop --duration, and add -- and your job's command.")
        if self.settings.record and self.settings.hosts:
            raise InputError(
                "--record follows a job on one server, and its record then holds for any number. "
                "Drop --hosts, and run it on one of the job's servers, around the command that starts the ranks there."
            )
        if not self.command and not self.settings.duration:
            raise InputError("Say how long to watch: --duration 10min, or -- and then your job's command.")

    @property
    def timeout_s(self) -> float:
        return self.settings.timeout


@dataclass(frozen=True)
class Watched:
    """How a watch stands at one moment."""

    location: Location
    read_source: ReadSource
    #: Whether the job has been seen with a file of the folder open or mapped.
    saw_data: bool
    elapsed_s: float
    gpus: Sequence[Gpu]
    ranks: Sequence[WatchedRank]
    rank_log: RankLog
    exit_status: int | None
    nfs: NfsStats | None
    warnings: Sequence[Notice]


@dataclass
class WatchEvidence:
    supply: KnownSupply | None = None
    #: None until the watching has begun.
    watched: Watched | None = None
    #: The timeline, once the watching is over. Until then it is only on disk, since it may be days long.
    timeline: pa.Table | None = None
    recording: Recording | None = None
