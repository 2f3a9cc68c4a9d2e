"""When the array had less to do for a dataset than its size suggests: from its cache, or for zeros."""

from feedcheck.analysis.array_cache import cache_reservation
from feedcheck.base.units import percent
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import DatasetSummary, Setup, Summary

_MANY_ZEROS = 0.25


def may_be_cached(run: Summary) -> str | None:
    """Says so, with the fix, if the array's cache may hold the dataset. A cache that the sweep saw past does not."""
    if not run.dataset or not run.cold_reads or not run.cold_reads.provable or run.array_cache:
        return None
    return _cache_reservation(run.settings, run.mount, run.dataset)


def why_overstated(setup: Setup, mount: Mount | None, dataset: DatasetSummary | None) -> str | None:
    """Why a rate that was measured on this dataset is nothing to sign, if so."""
    if dataset is None:
        return None
    if zeros := many_zeros(dataset):
        return f"{zeros}. Test with other data, such as that of feedcheck generate."
    return _cache_reservation(setup, mount, dataset)


def many_zeros(dataset: DatasetSummary | None) -> str | None:
    zeros = dataset.zero_fraction if dataset else None
    if zeros is None or zeros < _MANY_ZEROS:
        return None
    return f"The data is {percent(zeros)} zeros, which an array may serve faster"


def _cache_reservation(setup: Setup, mount: Mount | None, dataset: DatasetSummary) -> str | None:
    return cache_reservation(setup.array_cache, mount, dataset.unique_bytes)
