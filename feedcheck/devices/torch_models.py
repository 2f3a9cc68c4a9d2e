"""The workloads' models in PyTorch, with random weights."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import nn

from feedcheck.devices.architectures import CLASSES, Conv, Layer, Pooling, inception4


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
