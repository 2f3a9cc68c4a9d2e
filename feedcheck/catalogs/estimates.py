"""Estimates the training rates that nobody has published, from those of other GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from feedcheck.catalogs.hardware import GpuModel, PublishedRate

_PRECISIONS = ("mixed", "fp32")


@dataclass(frozen=True)
class _Yardstick:
    """A GPU whose rate the catalog states."""

    #: Such as "the H100's published rate".
    title: str
    relative_speed: float
    samples_per_s: float


def with_estimates(gpu: GpuModel, known: Sequence[GpuModel]) -> GpuModel:
    """Gives `gpu` a rate for every model for which one of the `known` GPUs has a published one."""
    gpu = replace(gpu, rates=tuple(rate for rate in gpu.rates if not rate.scaled))
    models = dict.fromkeys(rate.model for each in known for rate in each.rates)
    estimates = [rate for model in models for rate in _estimates(gpu, model, known)]
    return replace(gpu, rates=(*gpu.rates, *estimates))


def _estimates(gpu: GpuModel, model: str, known: Sequence[GpuModel]) -> Iterator[PublishedRate]:
    lacking = [precision for precision in _PRECISIONS if gpu.rate(model, precision) is None]
    found = {precision: _estimate(gpu, _yardsticks(known, model, precision)) for precision in lacking}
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


def _yardsticks(known: Sequence[GpuModel], model: str, precision: str) -> list[_Yardstick]:
    found = []
    for gpu in known:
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
