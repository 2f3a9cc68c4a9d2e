"""All that a run has measured so far. The plan adds to it, and the summary follows from it."""

from dataclasses import dataclass, field

from feedcheck.analysis.trace import PacedTrace
from feedcheck.datasets.formats import is_fetched_in_pieces, is_read_like_pillow
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.causes import Clues
from feedcheck.readers.declaration import Reader
from feedcheck.readers.loader import Loader
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Damaged, Moment, Notice
from feedcheck.runs.storage_record import ArrayCache, Uneven
from feedcheck.runs.training_record import CheckpointReservation, RawTrial, Setup, Weights
from feedcheck.runtime.pauses import Pause
from feedcheck.storage.cache import CacheMode
from feedcheck.storage.proof import PieceProof, Proof


@dataclass(frozen=True)
class CheckpointTarget:
    mount: Mount
    #: Why the checkpoints' times would not be those of storage.
    obstacle: str | None

    def reservation(self, data: Mount, setup: Setup) -> CheckpointReservation | None:
        """Why their times would not be those of the storage that has the data, if so."""
        if self.obstacle:
            return "warm"
        return None if setup.checkpoint_elsewhere or self.mount.same_storage_as(data) else "elsewhere"


@dataclass(frozen=True)
class Prepared:
    """What was found out before the first stage."""

    survey: Survey
    #: For each host, its mounts under the data.
    mounts_by_host: list[list[Mount]]
    checkpoint_target: CheckpointTarget | None = None
    #: For pieces on a mount that counts nothing: the bytes that are fetched for each byte read.
    fetched_per_byte: float = 1.0

    @property
    def proof(self) -> Proof:
        own = self.survey.proof
        return (
            PieceProof(None, own, self.fetched_per_byte) if self.survey.dataset.has_pieces and not own.obstacle else own
        )

    @property
    def probing(self) -> bool:
        """Whether readers must probe the page cache for the proof."""
        return self.survey.proof.probed or self.survey.dataset.has_pieces

    def epoch_mode(self, reader: Reader, loader: Loader, epoch: int) -> CacheMode:
        """The cold pass must fill the cache as a real job's would. That of a job that uses O_DIRECT fills nothing."""
        if any(each.access == "direct" and each.stand_for == "loader" for each in loader.calls):
            return self.cold_mode(reader, loader)
        return "evict" if epoch == 1 else "keep"

    def cold_mode(self, reader: Reader, loader: Loader, decoding: bool = False) -> CacheMode:
        """How this reader's reads are kept cold on this data."""
        survey, format = self.survey, self.survey.dataset.format
        if survey.dataset.is_recorded:
            return "direct" if survey.direct and all(each.access == "direct" for each in loader.calls) else "evict"
        is_buffered = loader.calls[0].stand_for == "loader"
        in_small_reads = is_buffered or is_read_like_pillow(survey.dataset)
        if in_small_reads or is_fetched_in_pieces(survey.dataset, decoding):
            return "evict"  # Such loaders read through the page cache, and its readahead is part of what they cost.
        possible = survey.unaligned_direct if format in reader.unaligned else survey.direct
        return "direct" if possible and reader.direct and format not in reader.buffered else "evict"


@dataclass
class CheckpointTimes:
    #: When each checkpoint began and ended.
    writes_s: list[tuple[float, float]] = field(default_factory=list)
    #: By rank, how long that server took over each.
    took_s: dict[int, list[float]] = field(default_factory=dict)
    restore_s: float | None = None


@dataclass
class PointEvidence:
    #: The storage stage, or each epoch.
    traces: list[PacedTrace] = field(default_factory=list)
    checkpoints: CheckpointTimes = field(default_factory=CheckpointTimes)
    weights: Weights | None = None
    #: Whether it was measured for long enough to meet stalls that come once a minute.
    thorough: bool = False
    #: What the stages that look for a cause have found.
    clues: Clues = field(default_factory=Clues)


@dataclass
class RunEvidence:
    prepared: Prepared | None = None
    #: What the user calls each server.
    names: tuple[str, ...] = ()
    #: By GPU count.
    points: dict[int, PointEvidence] = field(default_factory=dict)
    raw: list[RawTrial] = field(default_factory=list)
    #: Until the raw stage is over, its best rate is no ceiling.
    raw_finished: bool = False
    #: The trials from before the storage slowed down, as when its burst credits ran out.
    burst: list[RawTrial] = field(default_factory=list)
    #: The format of the shards in which the sweep looked for a cache before their samples were counted, if it did.
    first_look_format: str | None = None
    #: Whether the sweep could time its reads without a pause; and what it found.
    swept_undisturbed: bool = False
    array_cache: ArrayCache | None = None
    uneven: Uneven | None = None
    #: The session's own list, and for how long the storage was used, as of the latest stage.
    pauses: list[Pause] = field(default_factory=list)
    observed_s: float = 0.0
    moments: list[Moment] = field(default_factory=list)
    #: In the order in which it was met, each piece once.
    damaged: dict[Damaged, None] = field(default_factory=dict)
    retries: int = 0
    warnings: list[Notice] = field(default_factory=list)
