"""What one inference server asks of the storage: its KV cache's reads, writes and room, and its model's weights."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.base.units import GB, format_bytes, percent, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import GpuModel, PrefillRate, Server
from feedcheck.catalogs.kv_mix import mix_reuse
from feedcheck.catalogs.kv_reuse import Reuse, trace_reuse
from feedcheck.catalogs.language_models import LanguageModel, load_model
from feedcheck.catalogs.prefill import prefill_rate
from feedcheck.runs.codes import Code
from feedcheck.sizing.demand import TUNED_OVER_UNTUNED
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import OF_ALL_SERVERS, Where, bare
from feedcheck.sizing.measured_supply import BenchHits
from feedcheck.sizing.settings import GroupSettings

#: Unless a hit rate or a size is given, the store is the smallest that finds this fraction of what any could.
_OF_THE_BEST_HITS = 0.99
#: Hit rates that differ by less than this count as the same.
_HIT_RATE_MARGIN = 0.005
#: That of Mooncake's synthetic trace, which reuses more than chat does.
_HIGH_HIT_RATE = 0.64
#: The GPUs of one compute tray of a whole-rack system. Each tray is a host of its own.
_TRAY_GPUS = 4


class Factors(NamedTuple):
    """By how much an input at one end of its range changes a server's demand."""

    reads: float = 1
    writes: float = 1
    store: float = 1


@dataclass(frozen=True)
class Estimate:
    #: What to measure, and how to give it.
    measurement: str
    advice: str
    best: Factors
    worst: Factors


@dataclass(frozen=True)
class ServingDemand:
    """Its rates and its store are one server's part of the group's."""

    model: LanguageModel
    #: Of one GPU.
    prefill: PrefillRate
    #: The GPUs that it takes to hold one copy of the model, and the hosts within a server that each read the weights.
    model_gpus: int
    hosts: int
    #: Of prompts, whether they are found or computed.
    tokens_per_s: float
    hit_rate: float
    mean_read_gb_s: float
    mean_write_gb_s: float
    store_bytes: float
    #: Where the traffic comes from, as in "the built-in chat mix, at a given rate".
    source: str
    #: The busiest minute's reads and writes, as multiples of the means.
    peaks: tuple[float, float] = (1, 1)
    estimates: tuple[Estimate, ...] = ()

    @property
    def read_gb_s(self) -> float:
        return self.mean_read_gb_s * self.peaks[0]

    @property
    def write_gb_s(self) -> float:
        return self.mean_write_gb_s * self.peaks[1]

    @property
    def start_gb(self) -> float:
        return self.hosts * self.model.weight_bytes / GB

    @property
    def recompute_gb_s(self) -> float:
        """How fast one copy of the model computes its cache. A load must be faster than this to gain anything."""
        return self.model_gpus * self.prefill.tokens_per_s * self.model.kv_bytes_per_token / GB

    def times(self, factors: Factors) -> "ServingDemand":
        return replace(
            self,
            mean_read_gb_s=self.mean_read_gb_s * factors.reads,
            mean_write_gb_s=self.mean_write_gb_s * factors.writes,
            store_bytes=self.store_bytes * factors.store,
        )


def serving_demand(
    settings: GroupSettings, server: Server, catalog: Catalog, figures: Figures, where: Where, bench: BenchHits
) -> ServingDemand:
    if not settings.servers and (shared := [key for key in OF_ALL_SERVERS if getattr(settings, key)]):
        raise InputError(
            f"{where('servers')} is missing. They share the {bare(where, shared[0])}, so give their number."
        )
    model = load_model(known(settings.model), settings.kv_bits, where("model"))
    gpus, gpu = figures.need(server, "gpus"), catalog.part_of(server, "gpu", GpuModel)
    model_gpus = model.gpus_to_hold(gpu.memory_gb) if gpu and gpu.memory_gb else gpus
    if settings.servers and model_gpus > gpus * settings.servers:
        fact = (
            f"The weights of {model.name} take {model_gpus:,} GPUs, and its servers have {gpus * settings.servers:,}."
        )
        figures.warn(Code.SERVING_OVERLOAD, fact)
    prefill = _prefill(settings, model, server, gpu, figures, where)
    hosts = math.ceil(gpus / _TRAY_GPUS) if server.whole_rack else 1
    if hosts > 1:
        figures.assume(f"{hosts} hosts of {_TRAY_GPUS} GPUs, which each read the whole model", device=server.name)
    demand = ServingDemand(model, prefill, model_gpus, hosts, 0, 0, 0, 0, 0, "the model's weights alone")
    if settings.kv_size == 0:
        return demand
    return _with_traffic(demand, settings, gpus * prefill.tokens_per_s, bench, figures, where)


def _prefill(
    settings: GroupSettings, model: LanguageModel, server: Server, gpu: GpuModel | None, figures: Figures, where: Where
) -> PrefillRate:
    if settings.prefill_rate or settings.kv_size == 0:
        return PrefillRate(model.name, settings.prefill_rate or 0, "given")
    figures.need(server, "gpu", f", or give {bare(where, 'prefill_rate')}")
    rate, advice = prefill_rate(model, known(gpu)), f"If you know it, give {bare(where, 'prefill_rate')}."
    subject = f"The {known(gpu).name}'s prefill rate for {model.name}"
    if rate.caveat:
        figures.warn(Code.LOW_RATE, f"{subject} may be too low: {rate.caveat}.", advice)
    if rate.assumed:
        figures.warn(Code.ASSUMED_RATE, f"{subject} is not published, so it is {rate.source}.", advice)
    return rate if rate.assumed else replace(rate, source=f"from {rate.source}")


@dataclass(frozen=True)
class _Prompts:
    """One server's part of a group's prompts. A size of store in tokens is for the rate of `reuse`, and not this one.

    A higher rate is more conversations at once, so it needs a store that is larger in proportion to hit as often.
    """

    reuse: Reuse
    token_bytes: int
    prefill_tokens_per_s: float
    #: It is 0 if neither the user nor a trace gives a rate.
    stated_tokens_per_s: float
    #: What the user or a bench says that the traffic hits. The mix does not show that it cannot, and a trace does.
    user_hit_rate: float | None

    def tokens_per_s(self, store_tokens: float) -> float:
        """With no rate stated, the GPUs compute the misses as fast as they can."""
        hit_rate = max(self.user_hit_rate or 0, self.reuse.hit_rate(store_tokens))
        return self.stated_tokens_per_s or self.prefill_tokens_per_s / (1 - hit_rate)

    def store_bytes(self, store_tokens: float) -> float:
        return store_tokens * self.token_bytes * self.tokens_per_s(store_tokens) / self.reuse.traffic.tokens_per_s


def _prompts(settings: GroupSettings, token_bytes: int, prefill_tokens_per_s: float, bench: BenchHits) -> _Prompts:
    reuse = trace_reuse(settings.trace) if settings.trace else mix_reuse()
    stated = settings.tokens_per_s or (settings.requests_per_s or 0) * reuse.traffic.tokens_per_request
    user_hit_rate = settings.hit_rate or (bench.hit_rate and min(bench.hit_rate, 0.99))
    if settings.trace:
        stated, user_hit_rate = stated or reuse.traffic.tokens_per_s, None
    return _Prompts(reuse, token_bytes, prefill_tokens_per_s, stated / (settings.servers or 1), user_hit_rate)


def _store_tokens(prompts: _Prompts, settings: GroupSettings, where: Where) -> int:
    reuse = prompts.reuse
    if settings.kv_size:
        server_bytes = settings.kv_size / known(settings.servers)
        return bisect_right(range(reuse.traffic.tokens + 1), server_bytes, key=prompts.store_bytes) - 1
    if (wanted := prompts.user_hit_rate or 0) > reuse.hit_rate() + _HIT_RATE_MARGIN:
        raise InputError(
            f"{where('hit_rate' if settings.hit_rate else 'supply_from')}: the built-in chat mix hits at most "
            f"{percent(reuse.hit_rate())}, so it cannot tell the room that a hit rate of {percent(wanted)} takes. "
            f"Give {bare(where, 'kv_size')} or {bare(where, 'trace')}."
        )
    return reuse.store_for(settings.hit_rate or max(wanted, _OF_THE_BEST_HITS * reuse.hit_rate()))


def _with_traffic(
    demand: ServingDemand,
    settings: GroupSettings,
    prefill_tokens_per_s: float,
    bench: BenchHits,
    figures: Figures,
    where: Where,
) -> ServingDemand:
    """`prefill_tokens_per_s` is one server's."""
    servers, token_bytes = settings.servers or 1, demand.model.kv_bytes_per_token
    prompts = _prompts(settings, token_bytes, prefill_tokens_per_s, bench)
    reuse, store_tokens = prompts.reuse, _store_tokens(prompts, settings, where)
    tokens_per_s, lru_hit_rate = prompts.tokens_per_s(store_tokens), reuse.hit_rate(store_tokens)
    hit_rate = lru_hit_rate if prompts.user_hit_rate is None else prompts.user_hit_rate
    # Where the hit rates differ, the reads are those of the highest, and the writes those of the lowest as far as the
    # GPUs can compute them. A hit that is lost is written again.
    lowest_hit_rate = lru_hit_rate * (1 - bench.lost_fraction)
    missed_per_s = tokens_per_s * (1 - hit_rate)
    written_per_s = max(missed_per_s, min(tokens_per_s * (1 - lowest_hit_rate), prefill_tokens_per_s))
    has_rate = settings.tokens_per_s or settings.requests_per_s
    demand = replace(
        demand,
        tokens_per_s=tokens_per_s,
        hit_rate=hit_rate,
        mean_read_gb_s=tokens_per_s * max(hit_rate, lru_hit_rate) * token_bytes / GB,
        mean_write_gb_s=written_per_s * token_bytes / GB,
        store_bytes=settings.kv_size / servers if settings.kv_size else prompts.store_bytes(store_tokens),
        source=_traffic_source(settings, prompts),
        peaks=reuse.peaks(store_tokens) if settings.trace and not has_rate else (1, 1),
    )
    if settings.hit_rate and lru_hit_rate < settings.hit_rate - _HIT_RATE_MARGIN:
        _warn_of_hit_rate(demand, settings, reuse, lru_hit_rate, figures, where)
    if missed_per_s > prefill_tokens_per_s * (1 + 1e-9):
        figures.warn(
            Code.SERVING_OVERLOAD,
            f"The traffic of {demand.model.name} leaves {missed_per_s * servers:,.0f} tokens/s to compute, and its "
            f"GPUs prefill {prefill_tokens_per_s * servers:,.0f}. That takes at least "
            f"{plural(math.ceil(servers * missed_per_s / prefill_tokens_per_s), 'server')}, whatever the storage.",
        )
    if settings.trace:
        return demand
    return replace(demand, estimates=tuple(_estimates(demand, settings, reuse, figures, where)))


def _traffic_source(settings: GroupSettings, prompts: _Prompts) -> str:
    given = "a given rate" if settings.tokens_per_s or settings.requests_per_s else None
    if settings.trace:
        return f"the trace {Path(settings.trace).name}, at {given or 'its own times'}"
    hits = ", with the bench's hit rate" if prompts.user_hit_rate is not None and not settings.hit_rate else ""
    return f"the built-in mix of chat conversations, at {given or 'the most that the GPUs compute'}{hits}"


def _warn_of_hit_rate(
    demand: ServingDemand, settings: GroupSettings, reuse: Reuse, lru_hit_rate: float, figures: Figures, where: Where
) -> None:
    wanted, traffic = known(settings.hit_rate), "this trace" if settings.trace else "the built-in chat mix"
    store = "no store" if wanted > reuse.hit_rate() else f"no store of {format_bytes(known(settings.kv_size))}"
    fact = f"With {traffic}, {store} reaches a hit rate of {percent(wanted)} for {demand.model.name}."
    if settings.trace:
        figures.warn(Code.HIT_RATE, f"{fact} The build is for the {percent(lru_hit_rate)} that it gets.")
    else:
        fact += f" It gets {percent(lru_hit_rate)}, so the build carries the reads and the writes of either."
        figures.warn(Code.HIT_RATE, fact, f"If your traffic reuses more, give its {bare(where, 'trace')}.")


def _odds(hit_rate: float) -> float:
    return hit_rate / (1 - hit_rate)


def _estimates(
    demand: ServingDemand, settings: GroupSettings, reuse: Reuse, figures: Figures, where: Where
) -> Iterator[Estimate]:
    """What is assumed for want of a trace. Each assumption gets its warning, and its range."""
    name, hit_rate = demand.model.name, demand.hit_rate
    has_rate, a_quarter = settings.requests_per_s or settings.tokens_per_s, Factors(0.25, 0.25, 0.25)
    if not has_rate:
        advice = f"Give {bare(where, 'tokens_per_s')}, {bare(where, 'requests_per_s')} or {bare(where, 'trace')}."
        what = f"the GPUs that serve {name} compute prompts all the time, which is the most that they can write"
        figures.assume(what, advice, code=Code.ASSUMED_TRAFFIC)
        most = TUNED_OVER_UNTUNED if demand.prefill.caveat else 1
        # Where the GPUs set the pace, hits let them take more prompts, which adds reads. One trace settles both.
        reads = 1 if settings.hit_rate else max(1, _odds(_HIGH_HIT_RATE) / _odds(hit_rate or _HIGH_HIT_RATE))
        yield Estimate(f"the traffic of {name}", advice, a_quarter, Factors(most * reads, most, most))
    elif settings.requests_per_s:
        advice = f"Give {bare(where, 'tokens_per_s')} or {bare(where, 'trace')}."
        what = f"a prompt to {name} has {round(reuse.traffic.tokens_per_request, -2):,.0f} tokens on average"
        figures.assume(what, advice, code=Code.ASSUMED_TRAFFIC)
        yield Estimate(f"the length of the prompts to {name}", advice, a_quarter, Factors(2, 2, 2))
    advice = f"Give {bare(where, 'trace')}, or both {bare(where, 'hit_rate')} and {bare(where, 'kv_size')}."
    figures.assume(f"the prompts to {name} are reused as in an hour of chat", advice)
    gb_s = demand.tokens_per_s * demand.model.kv_bytes_per_token / GB
    if settings.hit_rate or not has_rate:
        best, worst = Factors(writes=gb_s * (1 - hit_rate) / demand.mean_write_gb_s), Factors()
    else:
        # These factors would make every token a read, or every token a write.
        all_read, all_written = gb_s / (demand.mean_read_gb_s or gb_s), gb_s / demand.mean_write_gb_s
        best, worst = Factors(all_read * _HIGH_HIT_RATE, all_written * (1 - _HIGH_HIT_RATE)), Factors(0, all_written)
    yield Estimate(f"the reuse of the prompts to {name}", advice, best._replace(store=0.5), worst._replace(store=2))
