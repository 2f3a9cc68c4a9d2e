"""What the servers' own SSDs take off the arrays, and what it costs while they are still empty.

Each server is taken to cache for itself. A loader that shuffles sends any sample to any server, so the fraction of
reads that a server finds on its SSDs is the fraction of the dataset that fits on them, however many servers there are.
"""

from dataclasses import replace

from feedcheck.base.errors import InputError
from feedcheck.base.units import GB, TB, format_bytes, format_gb_s, percent
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import server_links
from feedcheck.sizing.capacity import stored_by
from feedcheck.sizing.groups import Where, bare
from feedcheck.sizing.record import FirstEpoch
from feedcheck.sizing.settings import MOST_CACHED
from feedcheck.sizing.study import Group, Study

#: A cache such as cachefilesd keeps a tenth of its disks free.
_USABLE_FRACTION = 0.9


def with_cached_fractions(study: Study, places: list[Where]) -> Study:
    """Works out the cached fraction of each group that asks for that. `places` name the groups' keys."""
    groups = [
        replace(group, cache_share=_cached_fraction(study, group, where))
        if group.settings.cache_share == "auto"
        else group
        for group, where in zip(study.groups, places, strict=True)
    ]
    return replace(study, groups=groups)


def _cached_fraction(study: Study, group: Group, where: Where) -> float:
    if not (dataset_bytes := stored_by(study).dataset_bytes):
        raise InputError(
            f"{where('cache_share')} is auto, which needs the dataset's size. Give {bare(study.where, 'dataset_size')}."
        )
    if (cache_tb := study.figures.get(group.server, "cache_tb")) is None:
        fact = f"The {group.server.name}'s local SSDs are not known, so none of its reads count as cached."
        study.figures.warn(Code.UNKNOWN, fact, "Give its cache_tb in a catalog file.")
        return 0
    study.figures.assume(
        f"each server caches for itself, in {percent(_USABLE_FRACTION)} of its SSDs, which keep up with its GPUs "
        "and keep what they hold"
    )
    return float(min(MOST_CACHED, cache_tb * TB * _USABLE_FRACTION / dataset_bytes))


def first_epoch(study: Study, supply_gb_s: float) -> FirstEpoch | None:
    """Gives the cost of empty caches on a build that has `supply_gb_s` left for reads, if its servers cache."""
    dataset_gb = stored_by(study).dataset_bytes / GB
    if not dataset_gb or not any(group.cache_share for group in study.groups):
        return None
    demand_gb_s = study.total(lambda group: group.cold_demand_gb_s)
    read_gb_s = min(supply_gb_s, study.total(lambda group: _through_links(study, group)))
    # The servers that cache share the arrays with those that do not.
    filling_gb_s = read_gb_s / demand_gb_s * study.total(lambda group: group.cold_demand_gb_s * bool(group.cache_share))
    copies_gb = study.total(lambda group: group.cache_share * dataset_gb * (group.settings.cache_share == "auto"))
    # Readahead makes an epoch fetch more than the dataset holds.
    used_gb_s = study.total(lambda group: group.mean(lambda load: load.gb_s / load.amplification))
    epoch_gb = dataset_gb * demand_gb_s / used_gb_s
    return FirstEpoch(
        demand_gb_s=demand_gb_s,
        read_gb_s=read_gb_s,
        epoch_s=epoch_gb / read_gb_s,
        later_epoch_s=epoch_gb / demand_gb_s,
        gpu_time_lost=1 - read_gb_s / demand_gb_s,
        fill_s=copies_gb / filling_gb_s if copies_gb else None,
    )


def _through_links(study: Study, group: Group) -> float:
    links = server_links(study, group.server)
    return min(group.cold_demand_gb_s, links.healthy_gb_s) if links else group.cold_demand_gb_s


def check_caches(study: Study) -> None:
    """Warns of what a cached fraction that was given leaves out."""
    dataset_bytes = stored_by(study).dataset_bytes
    for group in study.groups:
        server = group.server
        if not group.cache_share or group.settings.cache_share == "auto":
            continue
        cold = format_gb_s(group.cold_demand_gb_s)
        study.figures.warn(
            Code.COLD_EPOCH, f"Until its cache is full, as in the first epoch, a {server.name} needs {cold}."
        )
        held = (server.memory_gb or 0) * GB + (server.cache_tb or 0) * TB
        if held and held < group.cache_share * dataset_bytes:
            study.figures.warn(
                Code.CACHE_TOO_SMALL,
                f"A {server.name}'s RAM and SSDs hold {format_bytes(held)}, which is {percent(held / dataset_bytes)} "
                "of the data. The cache share holds only if each server keeps to a part of the data.",
            )
