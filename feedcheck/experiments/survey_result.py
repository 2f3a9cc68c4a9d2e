"""What is known of a dataset and its mounts before anything is measured."""

from dataclasses import dataclass, field

from feedcheck.datasets.model import Dataset
from feedcheck.datasets.zeros import Zeros
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Damaged, DatasetSummary, Notice
from feedcheck.storage.proof import NoProof, Proof


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    notices: list[Notice]
    #: With mirrors, the mount of each. Else those that hold the files, the main one first.
    mounts: list[Mount]
    damaged: list[Damaged]
    mirrors: tuple[str, ...] = ()
    #: Whether O_DIRECT bypasses the cache there, and whether it does so for reads that are not aligned.
    direct: bool = False
    unaligned_direct: bool = False
    proof: Proof = field(default_factory=NoProof)
    #: None for a URL, which is not sampled.
    zeros: Zeros | None = None
    listing_s: float | None = None
    #: The files of one copy of the data lie on more than one mount.
    several_mounts: bool = False

    @property
    def stored_fraction(self) -> float:
        return 1 - self.zeros.hole_fraction if self.zeros else 1.0

    @property
    def mount(self) -> Mount:
        return self.mounts[0]

    @property
    def dataset_summary(self) -> DatasetSummary:
        dataset = self.dataset
        return DatasetSummary(
            format=dataset.format,
            files=len(dataset.files) + dataset.companion_files,
            bytes=dataset.bytes,
            samples=dataset.samples,
            samples_exact=(dataset.exact or not dataset.sharded) and not dataset.unknown_sample,
            mean_sample_bytes=max(1, round(dataset.mean_sample_bytes)),
            bytes_exact=dataset.exact or dataset.sharded,
            distinct_bytes=dataset.distinct_bytes,
            gzip=dataset.gzip,
            sample_is=dataset.sample_is,
            sample_doubt=dataset.unknown_sample.message if dataset.unknown_sample else None,
            access=dataset.access,
            reads_per_sample=round(dataset.reads_a_sample, 4),
            listing_s=self.listing_s,
            zero_fraction=self.zeros.zero_fraction if self.zeros else None,
            hole_fraction=self.zeros.hole_fraction if self.zeros else None,
        )
