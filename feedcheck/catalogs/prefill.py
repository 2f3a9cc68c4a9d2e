"""One GPU's prefill rate. Too low a rate would flatter KV-cache offload, so each estimate errs high."""

from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.catalogs.hardware import GpuModel, PrefillRate
from feedcheck.catalogs.language_models import LanguageModel, built_in_model, model_names
from feedcheck.catalogs.loading import load_catalog

#: Estimates start from this GPU. For a model with no rate on it, they start from this dense model, which gets more
#: out of a GPU than a mixture of experts does.
_BASE_GPU, _BASE_MODEL = "h100", "llama3-70b"


def prefill_rate(model: LanguageModel, gpu: GpuModel) -> PrefillRate:
    """The user's own rate, or else a published one, or else an estimate from the shipped catalog.

    A published rate with a caveat may be too low, so it is taken only if the estimate is no higher.
    """
    stated = gpu.prefill_rate(model.name) if model.is_built_in else None
    if stated and (stated.from_user or not stated.caveat):
        return stated
    estimate = _estimate(model, gpu)
    return stated if stated and stated.tokens_per_s >= estimate.tokens_per_s else estimate


def _estimate(model: LanguageModel, gpu: GpuModel) -> PrefillRate:
    base_gpu = known(load_catalog().match(GpuModel, _BASE_GPU))
    basis = base_gpu.prefill_rate(model.name) if model.is_built_in else None
    factor, reasons = 1.0, []
    if basis is None or basis.caveat:
        basis = known(base_gpu.prefill_rate(_BASE_MODEL))
        factor = built_in_model(_BASE_MODEL).active_parameters / model.active_parameters
        reasons.append("active parameters")
    if (speed := _speed_over(base_gpu, gpu)) != 1:
        factor *= speed
        reasons.append("the GPUs' training speeds")
    source = f"an estimate: {factor:.3g} times the {base_gpu.name}'s published rate for {basis.model}"
    source += f", by {' and '.join(reasons)}" if reasons else ""
    return PrefillRate(model.name, float(f"{basis.tokens_per_s * factor:.3g}"), source, assumed=True)


def _speed_over(base: GpuModel, gpu: GpuModel) -> float:
    """The highest ratio of the two GPUs' general speeds, and of their rates in training language models."""
    pairs = ((gpu.rate(name, "mixed"), base.rate(name, "mixed")) for name in model_names())
    ratios = [here.samples_per_s / there.samples_per_s for here, there in pairs if here and there]
    if gpu.relative_speed:
        ratios.append(gpu.relative_speed / known(base.relative_speed))
    if not ratios:
        raise InputError(
            f"The {gpu.name}'s prefill rate is not known. In a catalog file, give relative_speed under "
            f"[gpu.{gpu.key}], or a row of rates with prefill_tokens_per_s."
        )
    return max(ratios)
