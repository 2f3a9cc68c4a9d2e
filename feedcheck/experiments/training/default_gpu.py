"""Chooses the GPU to emulate when nobody names one: the one that the hosts under test have, or else an H100."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import GpuModel
from feedcheck.runs.codes import Code
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Notice

_USUAL_GPU = "h100"
#: A GPU that is sold as having 80 GB has just under 80 GiB.
_GIB = 2**30


class DefaultGpu(NamedTuple):
    gpu: GpuModel
    #: Set if the catalog lacks one of the cards.
    notice: Notice | None = None


def default_gpu(cards: Sequence[Gpu], catalog: Catalog, model: str, precision: str) -> DefaultGpu:
    """Of several kinds of card, the one that trains `model` fastest counts, since it asks for the most data.

    A card that has no rate in the catalog is taken for the slowest GPU, from the H100 up, that has at least its memory.
    If none is known to have as much, it is taken for the fastest.
    """

    def speed(gpu: GpuModel | None) -> float:
        return rate.samples_per_s if gpu and (rate := gpu.rate(model, precision)) else 0

    usual = catalog.find(GpuModel, _USUAL_GPU, "The default GPU")
    stand_ins = sorted((gpu for gpu in catalog.all_of(GpuModel) if speed(gpu) >= speed(usual)), key=speed)
    candidates, unknown = [], set()
    for name, memory_bytes in dict.fromkeys((card.name, card.memory_bytes or math.inf) for card in cards):
        if (gpu := catalog.card(name)) is None or not speed(gpu):
            gpu = next((each for each in stand_ins if (each.memory_gb or 0) * _GIB >= memory_bytes), stand_ins[-1])
            unknown.add(name)
        candidates.append(gpu)
    chosen = max(candidates, key=speed, default=usual)
    if not unknown:
        return DefaultGpu(chosen)
    message = (
        f"The catalog has no rate for the {' or the '.join(sorted(unknown))}, so the {chosen.name}'s was used, which "
        "may ask for more data or for less. Give the card's samples/s with --gpu-rate, or name a --gpu-model."
    )
    return DefaultGpu(chosen, Notice(code=Code.UNKNOWN_GPU, message=message))
