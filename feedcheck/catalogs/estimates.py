"""Estimates a training rate that nobody has published, from those of other GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from feedcheck.base.errors import InputError
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import GpuModel, PublishedRate
from feedcheck.catalogs.workloads import Workload

_PRECISIONS = ("mixed", "fp32")


@dataclass(frozen=True)
class _Yardstick:
    """A GPU whose rate the catalog states."""

    #: Such as "the H100's published rate".
    title: str
    relative_speed: float
    samples_per_s: float


def with_estimates(gpu: GpuModel, peers: Sequence[GpuModel]) -> GpuModel:
    """Gives `gpu` a rate for every model for which one of its `peers` has a published one."""
    gpu = replace(gpu, rates=tuple(rate for rate in gpu.rates if not rate.scaled))
    models = dict.fromkeys(rate.model for each in peers for rate in each.rates)
    estimates = [rate for model in models for rate in _estimates(gpu, model, peers)]
    return replace(gpu, rates=(*gpu.rates, *estimates))


def _estimates(gpu: GpuModel, model: str, peers: Sequence[GpuModel]) -> Iterator[PublishedRate]:
    lacking = [precision for precision in _PRECISIONS if gpu.rate(model, precision) is None]
    found = {precision: _estimate(gpu, _yardsticks(peers, model, precision)) for precision in lacking}
    serves_both = len(found) == len(_PRECISIONS) and len(set(found.values())) == 1
    for precision, estimate in found.items():
        if estimate:
            samples_per_s, source, slower = estimate
            served = None if serves_both else precision
            yield PublishedRate(
                model, served, samples_per_s, source, assumed=True, scaled=True, slower_gpu_per_s=slower
            )
        if serves_both:
            return


def _yardsticks(peers: Sequence[GpuModel], model: str, precision: str) -> list[_Yardstick]:
    found = []
    for gpu in peers:
        if gpu.relative_speed and (rate := gpu.rate(model, precision)):
            title = f"the {gpu.name}'s {'assumed' if rate.assumed else 'published'} rate"
            found.append(_Yardstick(title, gpu.relative_speed, rate.samples_per_s))
    return sorted(found, key=lambda each: each.relative_speed)


def _estimate(gpu: GpuModel, yardsticks: list[_Yardstick]) -> tuple[float, str, float | None] | None:
    """Scales the nearest slower GPU's rate and the nearest faster one's, and takes the higher, which is the safer.

    The result never lies below the slower GPU's own rate, nor above the faster one's. Gives the estimate, how it
    was made, and the slower GPU's rate.
    """
    if not (speed := gpu.relative_speed) or not yardsticks:
        return None
    slower = [each for each in yardsticks if each.relative_speed < speed][-1:]
    faster = [each for each in yardsticks if each.relative_speed >= speed][:1]
    basis = max([*slower, *faster], key=lambda each: each.samples_per_s / each.relative_speed)
    times = speed / basis.relative_speed
    least = slower[0].samples_per_s if slower else None
    if faster and basis.samples_per_s * times >= faster[0].samples_per_s:
        return faster[0].samples_per_s, f"an estimate: {faster[0].title}", least
    samples_per_s = float(f"{basis.samples_per_s * times:.5g}")
    return samples_per_s, f"an estimate: {times:.3g} times {basis.title}", least


def recorded_rate_on(gpu: GpuModel | None, workload: Workload, catalog: Catalog, precision: str) -> PublishedRate:
    """The workload's `gpu_rate`, scaled from its `recorded_gpu` to `gpu`.

    The ratio is that of the two GPUs' rates for the workload's `model`, or else that of their general speeds. A scaled
    rate is `assumed`. If either GPU is not known, the rate is left as it is, and has a `caveat`.
    """
    assert workload.gpu_rate
    rate = PublishedRate(workload.model or "", None, workload.gpu_rate, "the recorded rate", from_user=True)
    if not workload.recorded_gpu:
        return replace(rate, caveat="the record has no recorded_gpu, so it was not scaled to this GPU")
    recorded = catalog.find(GpuModel, workload.recorded_gpu, f"{workload.name}: recorded_gpu")
    rate = replace(rate, source=f"the rate recorded on the {recorded.name}")
    if gpu is None:
        return replace(rate, caveat=f"it was recorded on the {recorded.name}, and this GPU is not known")
    if gpu.key == recorded.key:
        return rate
    here, there = (each.rate(rate.model, precision) for each in (gpu, recorded))
    if here and there:
        times, basis = here.samples_per_s / there.samples_per_s, f"{rate.model} rates"
    elif gpu.relative_speed and recorded.relative_speed:
        times, basis = gpu.relative_speed / recorded.relative_speed, "general speeds"
    else:
        lacking = recorded if gpu.relative_speed else gpu
        raise InputError(
            f"{workload.name}: its rate cannot be scaled from the {recorded.name} to the {gpu.name}. "
            f"Give relative_speed under [gpu.{lacking.key}] in a catalog file."
        )
    return replace(
        rate,
        samples_per_s=rate.samples_per_s * times,
        source=f"an estimate: {times:.3g} times {rate.source}, by the two GPUs' {basis}",
        caveat=here.caveat if here and there else None,
        assumed=True,
        scaled=True,
        slower_gpu_per_s=rate.samples_per_s if times > 1 else None,
    )
