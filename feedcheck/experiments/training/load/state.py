"""What a worker keeps from one stage of a run to the next."""

from dataclasses import dataclass, field

from feedcheck.datasets.model import Dataset
from feedcheck.devices.training import Trainer


@dataclass
class TrainingState:
    dataset: Dataset | None = None
    #: A few of its samples, copied to RAM.
    in_ram: Dataset | None = None
    #: None when the GPUs are emulated.
    trainer: Trainer | None = None
    #: The descriptors of the latest checkpoint's files.
    checkpoint: list[int] = field(default_factory=list)
