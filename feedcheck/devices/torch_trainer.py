"""Trains the workloads' models in PyTorch, from random weights, with DistributedDataParallel between ranks."""

import gc
import os
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
import torchvision
from torch import nn

from feedcheck.devices import Batch
from feedcheck.devices.architectures import CLASSES, Conv, Layer, Pooling, inception4
from feedcheck.devices.training import LEARNING_RATE, MOMENTUM, STEPS_AHEAD, Trainer, Training, as_array


class TorchTrainer:
    def __init__(self, training: Training, rank: int) -> None:
        self._training, self._rank = training, rank
        cuda = training.cuda
        self._device = torch.device("cuda", rank) if cuda else torch.device("cpu")
        torch.set_num_threads(training.cpu_threads)
        if cuda:
            torch.cuda.set_device(self._device)
            torch.backends.cudnn.benchmark = True
            self._copies = torch.cuda.Stream()
        if training.world > 1:
            store = dist.FileStore(os.path.join(tempfile.gettempdir(), training.meeting_name), training.world)
            dist.init_process_group("nccl" if cuda else "gloo", store=store, rank=rank, world_size=training.world)
        torch.manual_seed(0)
        try:
            self._model = build_model(training.model).to(self._device, memory_format=torch.channels_last)
            # Ranks differ in their data, so only the all-reduce can keep their weights equal.
            torch.manual_seed(rank + 1)
            shape = (training.batch_size, 3, training.image_size, training.image_size)
            self._synthetic = torch.randn(shape, device=self._device).contiguous(memory_format=torch.channels_last)
            self._labels = torch.randint(CLASSES, shape[:1], device=self._device)
        except torch.cuda.OutOfMemoryError:
            raise training.out_of_memory() from None
        self._parallel = self._model
        self._optimizer = new_optimizer(self._model, fused=cuda)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=cuda and training.mixed)
        self._group: Any = None
        self._under_way: deque[tuple[Any, Any]] = deque()

    def join(self, ranks: int) -> None:
        # The last point's wrapper hooks into the model until it is freed, and its group holds GPU memory.
        self._parallel = self._model
        gc.collect()
        if self._group is not None:
            dist.destroy_process_group(self._group)
        self._group = dist.new_group(list(range(ranks))) if ranks > 1 else None
        if ranks == 1 or self._rank >= ranks:
            return
        # The wrapper copies rank 0's weights to all, but not the momentum that earlier points left.
        self._optimizer = new_optimizer(self._model, fused=self._training.cuda)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._scaler.is_enabled())
        try:
            self._parallel = torch.nn.parallel.DistributedDataParallel(self._model, process_group=self._group)
        except torch.cuda.OutOfMemoryError:
            raise self._training.out_of_memory() from None

    def step(self, batches: Sequence[Batch], ready_s: float) -> float:
        training = self._training
        data = batches[0].data if batches else None
        if len(self._under_way) >= STEPS_AHEAD:
            self._under_way.popleft()[0].synchronize()
        start_s = time.monotonic()
        try:
            images = self._synthetic if data is None else self._images(data)
            half = torch.float16 if training.cuda else torch.bfloat16
            with torch.autocast(self._device.type, half, enabled=training.mixed):
                loss = torch.nn.functional.cross_entropy(self._parallel(images), self._labels)
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()
        except torch.cuda.OutOfMemoryError:
            raise training.out_of_memory() from None
        if training.cuda:
            # The batch is held too, so that its reader cannot reuse the memory while the GPU reads it.
            self._under_way.append((torch.cuda.current_stream().record_event(), data))
        return start_s

    def finish(self) -> float:
        with torch.no_grad():
            checksum = float(sum(weights.abs().sum(dtype=torch.float64) for weights in self._model.parameters()))
        self._under_way.clear()
        return checksum

    def _images(self, data: Any) -> Any:
        if type(data).__name__ == "TensorListGPU" and data.is_dense_tensor():
            images = torch.from_dlpack(data.as_tensor())
        else:
            images = data if isinstance(data, torch.Tensor) else torch.from_numpy(as_array(data))
        channels_first = self._training.channels_first(tuple(images.shape))
        if self._training.cuda and not images.is_cuda:
            # On its own stream, the copy overlaps the step before.
            with torch.cuda.stream(self._copies):
                images = images.pin_memory().to(self._device, non_blocking=True)
            torch.cuda.current_stream().wait_stream(self._copies)
            images.record_stream(torch.cuda.current_stream())
        images = images if channels_first else images.permute(0, 3, 1, 2)
        images = images.float() if images.is_floating_point() else images / 64 - 2
        return images.contiguous(memory_format=torch.channels_last)


def new_optimizer(model: Any, fused: bool) -> Any:
    """A fused optimizer lets the scaler skip a step on the GPU, where otherwise it would synchronize."""
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=fused or None)
    # Left to itself, it starts momentum as unfilled memory, which stays so if the first step overflows and is skipped.
    for weights in model.parameters():
        optimizer.state[weights]["momentum_buffer"] = torch.zeros_like(weights)
    return optimizer


def try_gpu() -> None:
    """A convolution and a product, forward and back, take in PyTorch's own kernels, cuDNN and cuBLAS."""
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 2)).cuda()
    layers(torch.randn(2, 3, 8, 8, device="cuda")).sum().backward()
    torch.cuda.synchronize()


def open_trainer(training: Training, rank: int) -> Trainer:
    return TorchTrainer(training, rank)


class _BranchModule(nn.ModuleList):  # type: ignore[misc]
    def forward(self, images: Any) -> Any:
        return torch.cat([branch(images) for branch in self], 1)


def build_model(name: str) -> Any:
    if name == "inception4":
        body, channels = _build(inception4(), 3)
        return nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, CLASSES))
    if name == "inception3":
        return torchvision.models.inception_v3(weights=None, aux_logits=False, init_weights=False)
    return torchvision.models.get_model(name, weights=None)


def _build(layers: Sequence[Layer], channels: int) -> tuple[Any, int]:
    modules = []
    for layer in layers:
        if isinstance(layer, Conv):
            padding = tuple(side // 2 for side in layer.kernel) if layer.same else 0
            convolution = nn.Conv2d(channels, layer.filters, layer.kernel, layer.stride, padding, bias=False)
            modules += [convolution, nn.BatchNorm2d(layer.filters), nn.ReLU(inplace=True)]
            channels = layer.filters
        elif isinstance(layer, Pooling):
            modules.append(nn.MaxPool2d(3, 2) if layer.kind == "max" else nn.AvgPool2d(3, 1, 1))
        else:
            built = [_build(branch, channels) for branch in layer.branches]
            modules.append(_BranchModule(branch for branch, _ in built))
            channels = sum(count for _, count in built)
    return nn.Sequential(*modules), channels
