"""What a spec can promise of a bench: at least so much of each rate, and at most so much of each time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from feedcheck.base.measured import known
from feedcheck.base.options import fraction, within
from feedcheck.base.units import measured_in, percent
from feedcheck.catalogs.kv_mix import mix_reuse
from feedcheck.experiments.bench.conclude.kv_cache import too_few_requests
from feedcheck.experiments.bench.kv_answer import not_ruled_out
from feedcheck.experiments.bench.quantities import LATENCY_OF, QUANTITIES, Quantity, format_figure
from feedcheck.experiments.bench.resolve import ResolvedBench
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.disruption_limits import outage_limit, recovery_limit
from feedcheck.experiments.limit import FRACTION, GPUS, MB_S, MILLISECONDS, SECONDS, Bound, Limit, Reading, Unit
from feedcheck.experiments.readiness import Readiness
from feedcheck.experiments.server_limits import slowest_server
from feedcheck.runs.bench_record import BenchSummary

BenchLimit = Limit[BenchSettings, ResolvedBench, BenchSummary]
_OPS_S = Unit(
    within(measured_in("ops/s", {"ops/s": 1, "/s": 1, "iops": 1, "k": 1e3}, "50000 or 50k"), 0.001, 1e11),
    symbol="ops/s",
)
_UNITS = {
    "MB/s": MB_S,
    "ops/s": _OPS_S,
    "ms": MILLISECONDS,
    "s": SECONDS,
    "fraction": replace(FRACTION, parse=within(fraction, 0.001, 1, '0.001 to 1, or a percentage like "30%"')),
    "times": Unit(within(measured_in("times", {"times": 1, "x": 1}, "2"), 0.01, 1e6), symbol="times"),
    "GPUs": GPUS,
}
_NOT_SHOWN = "It takes the traffic of more GPUs than were shown to pay, and those were not ruled out."


def _read(quantity: Quantity, bench: BenchSummary, promised: float, baseline: object) -> Iterator[Reading]:
    found = bench.measurement(quantity.name)
    if found and found.fell_behind and not quantity.is_rate:
        # There is no latency at a load that was not held, since the backlog grows for as long as the test lasts.
        why = found.host_limit or "The storage could not hold it."
        yield Reading(None, no_pass=f"The rate was not reached. {why}", absent=not found.host_limit)
    elif found:
        # A cache can only flatter a figure. So one that misses its promise with such help misses it all the more.
        given_up = found.gave_up_s and f"It was given up after {found.gave_up_s:,.0f} s."
        once = len(found.times_s) == 1 and "One repeat does not show how much the time varies. Give repeats = 3."
        value = found.gave_up_s if found.value is None else found.value
        untried = not_ruled_out(bench, found) and promised > known(value) and _NOT_SHOWN
        no_pass = given_up or found.doubt or once or untried or None
        yield Reading(value, None, found.interval, no_pass=no_pass, no_fail=found.host_limit)
    elif quantity.name == "gpu_direct_mb_s" and (direct := bench.gpu_direct):
        why = f"GPUDirect Storage is {direct.in_words}"
        yield Reading(None, no_pass=why, absent=direct.state == "unavailable")


def _lacks(quantity: Quantity, bench: ResolvedBench, promised: float) -> str | None:
    if quantity.test not in bench.setup.tests:
        own = [f"max_{name}" for name in LATENCY_OF.values() if QUANTITIES[name].test in bench.setup.tests]
        instead = f". For this test, use {own[0]}" if own and quantity.unit == "ms" else ""
        return f'test = "{quantity.test}"{instead}'
    if quantity.name == "kv_max_gpus" and bench.setup.trace:
        return "the built-in mix, since a trace has one load only. Drop trace"
    if quantity.name == "kv_max_gpus" and promised > (bench.setup.kv_gpus or promised):
        return f"kv_gpus = {promised:.0f} or more"
    if quantity.unit == "ms" and quantity.test != "random-read" and not bench.setup.rate_mb_s:
        return 'a line like rate = "200 MB/s", since it is measured only at a steady rate'
    if quantity.is_rate and (offered := bench.offered(quantity.test)) and promised >= offered:
        return f"a higher rate, or none, since this one offers only {format_figure(offered)} {quantity.unit}"
    if quantity.unit == "ms" and not (bench.setup.threads or bench.setup.rate_mb_s):
        return "a line like threads = 8, since latency grows with the reads in flight"
    return None


def _out_of_reach(quantity: Quantity, bench: ResolvedBench, promised: float, found: Readiness) -> str | None:
    has_trace = bool(bench.setup.trace)
    if quantity.name == "kv_hit_rate" and not has_trace and promised > (best := mix_reuse().hit_rate()):
        return f"the built-in mix hits {percent(best)} on any storage. Promise less, or give a --trace"
    return found.timed_requests and too_few_requests(quantity.name, *found.timed_requests, has_trace)


def _limit_on(quantity: Quantity) -> BenchLimit:
    prefix, bound = ("min", Bound.AT_LEAST) if quantity.more_is_better else ("max", Bound.AT_MOST)
    name, unit = f"{prefix}_{quantity.name}", _UNITS[quantity.unit]
    words = f"{quantity.title} at least {{}}" if quantity.unit == "MB/s" else None
    words = words or f"{quantity.title}: at {'least' if quantity.more_is_better else 'most'} {{}}"
    if quantity.test == "metadata":
        words += ", on new files, whose metadata the array has cached"
    read, lacks = partial(_read, quantity), partial(_lacks, quantity)
    return Limit(
        name,
        bound,
        unit,
        read,
        lacks=lacks,
        words=words,
        out_of_reach=partial(_out_of_reach, quantity),
        cache_helps=quantity.reads or quantity.test == "mixed",
    )


def _read_each_server(name: str, bench: BenchSummary, promised: float, baseline: object) -> Iterator[Reading]:
    """The rate of the slowest server while all are at work."""
    if found := bench.measurement(name):
        stragglers = [each.rank for each in bench.stragglers]
        # Storage that slowed during the test will not give any server its earlier rate again.
        kept = found.slowed_to / found.value if found.slowed_to is not None and found.value else 1
        servers = [each.changed(interval=(each.ends[0] * kept, each.ends[1])) for each in found.servers]
        yield slowest_server(servers, bench.hosts, promised, stragglers, found.doubt, found.host_limit)


def _limit_on_each_server(quantity: Quantity) -> BenchLimit:
    return Limit(
        f"min_server_{quantity.name}",
        Bound.AT_LEAST,
        MB_S,
        partial(_read_each_server, quantity.name),
        lacks=lambda bench, promised: _lacks(quantity, bench, promised * bench.hosts),
        words=f"Each server {quantity.title.lower()} at least {{}}, while all do",
        cache_helps=quantity.reads,
    )


def _unreached(bench: BenchSummary) -> str | None:
    """One result that is the storage's own shows that the load reached it."""
    reservations = [None if each.may_be_cached else each.doubt for each in bench.measurements] or [
        "Nothing was measured."
    ]
    return reservations[0] if all(reservations) else None


def _slowed_by_checks(bench: BenchSummary) -> str | None:
    """A write test that has run out of room reads as much as it writes, so its rate does not come back."""
    found = bench.measurement("write_mb_s")
    return found.host_limit if found and found.read_back_meanwhile else None


LIMITS: list[BenchLimit] = [
    *map(_limit_on, QUANTITIES.values()),
    *(_limit_on_each_server(QUANTITIES[name]) for name in ("write_mb_s", "read_mb_s")),
    outage_limit(_unreached),
    recovery_limit(_unreached, _slowed_by_checks),
]
