"""The options of `size`. A site file has them too."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedcheck.base.options import choice, fraction, number, option, switch, text, whole, within
from feedcheck.base.parsers import (
    OwnCatalog,
    catalog_option,
    parse_kv_bits,
    parse_path,
    parse_precision,
    parse_sample_bytes,
    parse_tokens_per_s,
)
from feedcheck.base.units import parse_bytes, parse_gb_s, parse_seconds
from feedcheck.catalogs.language_models import parse_language_model
from feedcheck.catalogs.workloads import parse_checkpoint
from feedcheck.datasets.formats import parse_format

#: Workloads, each with its fraction of the servers.
Mix = Mapping[str, float]
MOST_SERVERS = 1_000_000
#: Even a dataset that fits in the caches is read from the storage now and then.
MOST_CACHED = 0.99
_MOST_GROUPS = 20

parse_servers = within(whole, 1, MOST_SERVERS)
_parse_bandwidth = within(parse_gb_s, 1e-6, 2000, "1 kB/s to 2 TB/s; a bare number is GB/s")
_parse_amount = within(parse_bytes, 1e6, 1e19, "1 MB to 10,000 PB, with its unit")
_parse_readahead = within(parse_bytes, 4096, 2**30, '4 KiB to 1 GiB, like "128KiB"')
_parse_rsize = within(parse_bytes, 4096, 2**24, '4 KiB to 16 MiB, like "256KiB"')
_parse_fraction_below_1 = within(fraction, 0, 0.99, '0 to 0.99, or a percentage like "10%"')
_parse_time = within(parse_seconds, 0.1, 1e7, "0.1 s to 115 days")


def _parse_growth(value: object) -> float:
    growth: float = within(fraction, 0, 5, '0 to 1, or a percentage up to "500%"')(value)
    if growth > 1 and "%" not in str(value):
        raise ValueError(f'may mean {growth:g} % or {100 * growth:g} %. Write it like "{growth:g}%"')
    return growth


def _parse_mix(value: object) -> Mix:
    if not isinstance(value, Mapping):
        parts = [
            re.fullmatch(r"(.+?)\s*[:=]\s*([\d.]+\s*%?)", part.strip()) for part in re.split("[,;]", parse_path(value))
        ]
        if not any(parts):
            return {parse_path(value): 1.0}
        if not all(parts):
            raise ValueError("gives some workloads no share. Write it like resnet50:70%,alexnet:30%")
        pairs = [(part[1], part[2]) for part in parts if part]
    else:
        pairs = list(value.items())
    mix = [(parse_path(name), fraction(part)) for name, part in pairs]
    total = sum(part for _, part in mix)
    if not mix or min(part for _, part in mix) < 0 or not any(math.isclose(total, n, rel_tol=0.011) for n in (1, 100)):
        raise ValueError("has shares that do not add up to 100 %. Write it like resnet50:70%,alexnet:30%")
    return {name: sum(each for other, each in mix if other == name) / total for name, part in mix if part}


def _parse_cache_share(value: object) -> float | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return float(within(fraction, 0, MOST_CACHED)(value))
    except ValueError:
        raise ValueError(f'is not a cached share. Give 0 to {MOST_CACHED}, a percentage like "50%", or auto') from None


def _parse_kv_size(value: object) -> int:
    is_zero = re.fullmatch(r"none|0+(\.0*)? *([kmgtp]i?)?b?", str(value).strip().lower())
    return 0 if is_zero else int(_parse_amount(value))


def _parse_names(value: object) -> str:
    """Several are joined as on the command line. They are split later, since a catalog's name may hold a comma."""
    if isinstance(value, Mapping):
        return text(",".join(f"{name}:{count}" for name, count in value.items()))
    return text(",".join(map(text, value)) if isinstance(value, list | tuple) else value)


def _parse_groups(value: object) -> tuple[Mapping[str, Any], ...]:
    tables = [value] if isinstance(value, Mapping) else value
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        raise ValueError("must be tables. Begin each with a line [[group]]")
    if len(tables) > _MOST_GROUPS:
        raise ValueError(f"is over the limit of {_MOST_GROUPS} groups. Join those that are alike")
    return tuple(tables)


@dataclass(frozen=True)
class GroupSettings:
    """Servers of one kind, and what they run. With a `model` they serve it, and otherwise they train."""

    server: str = option(
        "dgx-1",
        _parse_names,
        "a server from the catalog, or several like dgx-h100:24,dgx-b200:24 (default: dgx-1)",
        "NAME",
    )
    servers: int | None = option(None, parse_servers, "work out the arrays that this many servers need", "N")
    workload: Mix | None = option(
        None, _parse_mix, "a name, a TOML file, or a mix like resnet50:70%%,alexnet:30%% (default: resnet50)", "NAME"
    )
    precision: str = option("mixed", parse_precision, "mixed or fp32 (default: mixed)", "NAME")
    cache_share: float | str = option(
        0.0,
        _parse_cache_share,
        "the share of reads from RAM or local SSD, or auto for what fits on the servers' SSDs (default: 0)",
        "SHARE",
    )
    server_rate: float | None = option(None, within(number, 0.01, 1e9), "samples/s of one server", "RATE")
    sample_size: int | None = option(
        None, parse_sample_bytes, "stored bytes per sample (default: the workload's)", "SIZE"
    )
    format: str | None = option(None, parse_format, "how the data is stored (default: the workload's)", "NAME")
    readahead: int | None = option(
        None,
        _parse_readahead,
        "the mount's readahead, for mapped data and recorded jobs (default: as measured, or 128KiB)",
        "SIZE",
    )
    rsize: int | None = option(
        None, _parse_rsize, "the mount's rsize, which sets the operations (default: as measured, or 256KiB)", "SIZE"
    )
    demand: float | None = option(None, _parse_bandwidth, "one server's reads without a cache, like 4GB/s", "RATE")
    demand_from: str | None = option(
        None, parse_path, "take the demand from a run, or from a watch of a busy job", "RUN"
    )
    checkpoint: int | str | None = option(
        None,
        parse_checkpoint,
        "what one server writes at each checkpoint, or a model that they share (default: the workload's)",
        "SIZE",
    )
    checkpoint_every: float | None = option(
        None,
        within(parse_seconds, 1, 1e7),
        "the time from one to the next (default: the workload's; 30min for a model)",
        "S",
    )
    checkpoint_time: float | None = option(None, _parse_time, "the longest that a checkpoint may pause the GPUs", "S")
    max_time_lost: float | None = option(
        None,
        within(fraction, 0.0001, 1, '0.0001 to 1, or a percentage like "5%"'),
        "the largest share of GPU time that checkpoints may cost (default: 5%%)",
        "SHARE",
    )
    async_checkpoint: bool = option(False, switch, "the GPUs go on while a copy in RAM is written")
    restore_time: float | None = option(None, _parse_time, "the longest that reading a checkpoint back may take", "S")
    checkpoints_kept: int | None = option(None, within(whole, 1, 100_000), "how many stay stored (default: 1)", "N")
    job: str | None = option(None, text, "kinds of server with the same job write one checkpoint together", "NAME")
    model: str | None = option(
        None,
        parse_language_model,
        "the servers serve this language model: a name like llama3-70b, or its config.json",
        "NAME",
    )
    requests_per_s: float | None = option(
        None, within(number, 0.001, 1e7), "requests to all the servers, at the busiest time", "RATE"
    )
    tokens_per_s: float | None = option(
        None,
        parse_tokens_per_s,
        "or their prompts' tokens, cached or not (default: the trace's, or the most that the GPUs compute)",
        "RATE",
    )
    trace: str | None = option(
        None, parse_path, "their requests, in Mooncake's or Qwen's format (default: a built-in chat mix)", "FILE"
    )
    hit_rate: float | None = option(
        None,
        within(fraction, 0.001, 0.99, '0.001 to 0.99, or a percentage like "30%"'),
        "the share of prompt tokens to be found in the KV cache (default: nearly all that come again)",
        "SHARE",
    )
    kv_size: int | None = option(
        None, _parse_kv_size, "the KV cache's room on the arrays, or 0 for none (default: for the hit rate)", "SIZE"
    )
    kv_bits: int | None = option(None, parse_kv_bits, "8 for an FP8 cache (default: 16)", "N")
    prefill_rate: float | None = option(
        None, parse_tokens_per_s, "the prompt tokens/s that one GPU computes (default: the catalog's)", "RATE"
    )
    start_time: float | None = option(
        None, _parse_time, "the longest that all servers may take to read the model at once (default: 5min)", "S"
    )


@dataclass(frozen=True)
class GroupTable(GroupSettings):
    """The keys of a [[group]]. Those that are declared here describe one group, so no cluster has them."""

    name: str | None = option(None, text, "what the group is called in the answer")
    owned: bool = option(False, switch, "the servers are already there, and are not bought")


@dataclass(frozen=True)
class SizeSettings(GroupSettings):
    """The flags of `size`."""

    storage: str | None = option(
        None,
        _parse_names,
        "an array from the catalog, or several side by side like a90,a1k (default: a800, unless supply is given)",
        "NAME",
    )
    supply: float | None = option(None, _parse_bandwidth, "one array's read bandwidth, like 25GB/s", "RATE")
    supply_from: str | None = option(
        None, parse_path, "take it from a run, a bench, fio's output or MLPerf Storage's summary", "PATH"
    )
    tier: str = option(
        "standard",
        choice("standard", "enhanced", "none"),
        "the tier of NVIDIA's reference architecture to meet: standard, enhanced or none (default: standard)",
        "NAME",
    )
    reserve: float = option(
        0.1, _parse_fraction_below_1, "the share of bandwidth that is left unused (default: 10%%)", "SHARE"
    )
    survive: str = option(
        "none",
        choice("none", "controller", "switch", "either"),
        "size for one failed controller, switch, or either (default: none)",
        "PART",
    )
    stagger_checkpoints: bool = option(False, switch, "the jobs take turns, and never write their checkpoints at once")
    switch: str | None = option(None, text, "the switches, whose speed and ports may set a limit", "NAME")
    switch_links: int = option(4, within(whole, 1, 64), "links between the two switches of a pair (default: 4)", "N")
    dataset_size: int | None = option(None, _parse_amount, "the data to be stored today, like 500TB", "SIZE")
    data_growth: float = option(0.0, _parse_growth, "its growth in a year (default: 0)", "SHARE")
    years: float = option(3.0, within(number, 0, 10), "the years of growth to allow for (default: 3)", "N")
    catalog: OwnCatalog | None = catalog_option()


@dataclass(frozen=True)
class ClusterSettings(SizeSettings):
    """Python and site files can also give groups, each a `GroupTable`."""

    group: tuple[Mapping[str, Any], ...] = option(
        (), _parse_groups, "groups of servers, each with its own server, count, workload and checkpoints, or model"
    )
