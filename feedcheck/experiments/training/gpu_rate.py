"""Settles the samples/s that one GPU takes: as given, as recorded, or from the catalog for a named or default GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from feedcheck.base.errors import InputError
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.estimates import recorded_rate_on
from feedcheck.catalogs.hardware import GpuModel
from feedcheck.catalogs.loading import load_catalog
from feedcheck.catalogs.workloads import Workload, load_workload
from feedcheck.experiments.training.device_choice import DeviceChoice
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.monitors.nvml import installed_gpus
from feedcheck.runs.codes import Code
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.record import Notice
from feedcheck.runtime.cluster import Cluster

_USUAL_GPU = "h100"
#: A GPU that is sold as having 80 GB has just under 80 GiB.
_GIB = 2**30


class GpuRate(NamedTuple):
    gpu_model: str | None
    #: None for a device that really trains, whose rate is measured.
    samples_per_s: float | None
    source: str
    #: Why the true rate may be higher, if that is known.
    caveat: str | None = None
    #: Says so if the GPU stands in for a card that the catalog lacks.
    stand_in: Notice | None = None


def gpu_rate_of(settings: RunSettings, workload: Workload, choice: DeviceChoice, cluster: Cluster) -> GpuRate:
    if choice.framework:
        return GpuRate(choice.gpu_name, None, "measured")
    catalog = load_catalog(settings.catalog)
    # Real GPUs that take the bytes step at their own rate, whichever GPU the workload names.
    named = settings.gpu_model or (None if choice.is_real else workload.gpu_model)
    gpu, stand_in = catalog.find(GpuModel, named, "--gpu-model") if named else None, None
    if settings.gpu_rate:
        return GpuRate(None, settings.gpu_rate, "--gpu-rate")
    if workload.has_recorded_rate and (workload.recorded_gpu or settings.gpu_model):
        return _recorded_rate(settings, workload, catalog)
    if workload.gpu_rate and not settings.gpu_model:
        return GpuRate(None, workload.gpu_rate, settings.workload)
    if workload.model is None:
        raise InputError(
            f"{settings.workload}: names no model, so the catalog has no rate for it. Add a line like "
            'model = "resnet50", or give gpu_rate or --gpu-rate without --gpu-model.'
        )
    if gpu is None:
        cards = [card for own in cluster.on_each(installed_gpus) for card in own]
        gpu, stand_in = _default_gpu(cards, catalog, workload.model, settings.precision)
    if (rate := gpu.rate(workload.model, settings.precision)) is None:
        raise InputError(
            f"The catalog has no rate for {workload.model} on the {gpu.name} at {settings.precision} precision. "
            "Give one GPU's samples/s with --gpu-rate, or choose another --gpu-model."
        )
    # A language model's tokens a second are taken to stay the same at any length of sequence.
    published = load_workload(workload.model).sequence_length
    used = settings.sequence_length or workload.sequence_length
    caveat = f"it is assumed, and {rate.source}" if rate.assumed else rate.caveat
    samples_per_s = rate.samples_per_s * (published / used if published and used else 1)
    return GpuRate(gpu.name, samples_per_s, rate.source, caveat, stand_in)


def _recorded_rate(settings: RunSettings, workload: Workload, catalog: Catalog) -> GpuRate:
    if not workload.recorded_gpu:
        raise InputError(
            f"{settings.workload}: does not say on which GPU it was recorded, so its rate cannot be scaled. Add a line "
            'like recorded_gpu = "a100", or give --gpu-rate in place of --gpu-model.'
        )
    if not settings.gpu_model and not catalog.match(GpuModel, workload.recorded_gpu):
        return GpuRate(None, workload.gpu_rate, settings.workload)
    gpu = catalog.find(GpuModel, settings.gpu_model or workload.recorded_gpu, "--gpu-model")
    rate = recorded_rate_on(gpu, workload, catalog, settings.precision)
    return GpuRate(gpu.name, rate.samples_per_s, rate.source, f"it is {rate.source}" if rate.assumed else rate.caveat)


def _default_gpu(cards: Sequence[Gpu], catalog: Catalog, model: str, precision: str) -> tuple[GpuModel, Notice | None]:
    """Gives the GPU that the tested hosts have, or else an H100; and a warning if the catalog lacks one of the cards.

    Of several kinds of card, the one that trains `model` fastest counts, since it asks for the most data.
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
        return chosen, None
    message = (
        f"The catalog has no rate for the {' or the '.join(sorted(unknown))}, so the {chosen.name}'s was used, which "
        "may ask for more data or for less. Give the card's samples/s with --gpu-rate, or name a --gpu-model."
    )
    return chosen, Notice(code=Code.UNKNOWN_GPU, message=message)
