"""What the devices that really train have in common.

A step is a forward pass, a backward pass, an all-reduce of the gradients and SGD. The models come from torchvision,
`keras.applications` or `architectures.py`, and Inception-v3 has no auxiliary head. Weights and labels are random, since
they change nothing that the storage or the GPU does. Mixed precision is float16 with loss scaling on a GPU, and
bfloat16 on the CPU.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.devices import Device

TRAINABLE = ("resnet50", "resnet152", "alexnet", "vgg16", "inception3", "inception4")
LEARNING_RATE, MOMENTUM = 0.001, 0.9
#: How many steps the host may launch ahead of the GPU. Waiting for the newest would leave the GPU idle.
STEPS_AHEAD = 2
#: The module in this package that trains with each framework.
_TRAINERS = {"torch": "torch_trainer", "tensorflow": "keras_trainer"}


@dataclass(frozen=True)
class Training:
    framework: str
    model: str
    image_size: int
    batch_size: int
    mixed: bool
    cuda: bool
    #: All the workers of the run. A point uses the first few.
    world: int
    cpu_threads: int
    #: Where ranks meet: a temporary file for PyTorch, and a port each for TensorFlow.
    meeting_name: str
    ports: tuple[int, ...]

    def out_of_memory(self) -> InputError:
        fix = f"Try --batch-size {self.batch_size // 2}" if self.batch_size > 1 else "Choose a smaller --workload"
        if not self.mixed:
            fix += ", or --precision mixed"
        return InputError(f"{self.model} with a batch of {self.batch_size} does not fit in the GPU's memory. {fix}.")

    def channels_first(self, shape: tuple[int, ...]) -> bool:
        """Checks that a reader gave pictures of the right size, and says how they are laid out."""
        count, side = self.batch_size, self.image_size
        if shape not in ((count, 3, side, side), (count, side, side, 3)):
            raise InputError(
                f"The reader's batches have the shape {shape}, but {self.model} needs {count} RGB pictures of "
                f"{side} x {side}. Resize them, or use --decode none to train on a stand-in batch."
            )
        return shape[1] == 3


class Trainer(Device, Protocol):
    """One rank. Without a batch's data it trains on a synthetic batch."""

    def join(self, ranks: int) -> None:
        """Forms a group of the first `ranks` workers. Every worker calls it, in the group or not."""

    def finish(self) -> float:
        """Waits for the steps under way, and gives a checksum of the trainable weights."""


def trainer_module(framework: str) -> ModuleType:
    """It has `open_trainer`, and `try_gpu`, which raises unless the first GPU can run a kernel."""
    return import_module(f"feedcheck.devices.{_TRAINERS[framework]}")


def open_trainer(training: Training, rank: int) -> Trainer:
    trainer: Trainer = trainer_module(training.framework).open_trainer(training, rank)
    return trainer


def as_array(data: Any) -> Any:
    """Any framework's batch in host memory, as NumPy's."""
    try:
        if hasattr(data, "as_cpu"):
            data = data.as_cpu().as_tensor()
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError):
        return np.empty(0)
    return array if array.dtype.kind in "uif" else np.empty(0)
