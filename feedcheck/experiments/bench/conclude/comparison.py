"""Which figures of two benches can be set against each other, and how much each may differ on unchanged storage."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.experiments.bench import kv_answer
from feedcheck.experiments.bench.conclude.notices import busy_host
from feedcheck.experiments.bench.quantities import KV_WAITS, QUANTITIES
from feedcheck.experiments.comparison import (
    BETWEEN_RUNS,
    OUTAGE_FIGURES,
    REQUESTS_IN_FLIGHT,
    Change,
    Comparable,
    Facts,
    Figure,
    change_between,
    common_facts,
    outage_changes,
    outage_figures,
)
from feedcheck.experiments.gpu_paths import gpus_in_words
from feedcheck.runs.bench_record import BenchSetup, BenchSummary, Measurement

#: Small requests are taken to cost the host twice the test's own CPU time, since wake-ups and interrupts are not in
#: that.
_HOST_TIMES_OWN_CPU = 2
#: A single pass, as of deletes, may by chance take this much longer. On unchanged storage, passes have differed
#: fourfold, and by up to 2 s.
_CHANCE_DELAY_S = 3.0
#: The margin for those two has a limit, so that any figure can fail.
_MOST_MARGIN = 0.75
#: A 99th percentile differs by this much more between runs than within one.
_LATENCY_MARGIN = 0.25


def _same_load(before: Measurement, after: Measurement) -> bool:
    """A paced test's load is the rate that it offered. Any other's is its requests in flight."""
    if before.offered or after.offered:
        return before.offered == after.offered
    return before.in_flight == after.in_flight


def _figure_of(bench: BenchSummary, found: Measurement) -> Figure:
    """Small requests spend much of their time in the test host, and so follow its state as well as the storage's."""
    setup, quantity, value = bench.settings, QUANTITIES[found.name], found.value or 0
    unit, busy = quantity.unit, busy_host(found)
    host_margin = _HOST_TIMES_OWN_CPU * (found.cpu_fraction or 0) if quantity.has_small_requests else 0
    pass_margin = _CHANCE_DELAY_S / max(found.measured_s, _CHANCE_DELAY_S) if quantity.one_pass else 0
    margin = min(max(host_margin, pass_margin), _MOST_MARGIN) + _LATENCY_MARGIN * (unit == "ms")
    return Figure(
        found.name,
        value,
        unit,
        found.interval or (value, value),
        doubt=found.doubt,
        host_limit=found.host_limit or (busy.message if busy else None),
        run_to_run_margin=margin,
        optional=found.name in KV_WAITS and not (setup.trace or setup.kv_gpus),
        in_flight=found.in_flight if unit == "ms" and not (setup.threads or found.offered) else None,
    )


def _are_comparable(before: Measurement, after: Measurement) -> bool:
    quantity, fell_behind = QUANTITIES[after.name], before.fell_behind or after.fell_behind
    if before.value is None or after.value is None:
        return False
    if quantity.is_rate:
        # A paced rate that was held says what was offered, and not what the storage can do.
        return not (before.offered or after.offered) or (fell_behind and _same_load(before, after))
    # Latency grows with the load, and a backlog with the time.
    return not fell_behind and (quantity.unit != "ms" or _same_load(before, after))


def _figures(bench: BenchSummary) -> list[Figure]:
    own = [_figure_of(bench, each) for each in bench.measurements if _are_comparable(each, each)]
    return [*own, *outage_figures(bench)]


def _kv_change_in(before_gpus: float, after_gpus: float, before: Figure, after: Figure) -> Change | None:
    """Each bench finds its own load of the built-in mix, in whole GPUs, and has its waits at that load."""
    if after.name in (*KV_WAITS, "kv_hit_rate"):
        change = change_between(before, after)
        # A longer wait at a higher load says nothing, nor does a shorter one at a lower load.
        return None if after.name in KV_WAITS and change.loss * (after_gpus - before_gpus) > 0 else change
    step = max(0.1, 1 / before_gpus) if before_gpus and after_gpus not in (0, before_gpus) else 0
    earlier, later = (replace(each, interval=(each.value, each.value)) for each in (before, after))
    return change_between(earlier, later, math.hypot(step, BETWEEN_RUNS))


def _changes(before: BenchSummary, after: BenchSummary) -> list[Change]:
    def change_in(earlier: Measurement, later: Measurement) -> Change | None:
        if not earlier.value or not _are_comparable(earlier, later):
            return None
        figures = _figure_of(before, earlier), _figure_of(after, later)
        before_gpus, after_gpus = before.results.kv_max_gpus, after.results.kv_max_gpus
        if later.test == "kv-cache" and before_gpus is not None and after_gpus is not None:
            return _kv_change_in(before_gpus, after_gpus, *figures)
        return change_between(*figures)

    pairs = ((before.measurement(each.name), each) for each in after.measurements)
    changes = [change for earlier, later in pairs if earlier and (change := change_in(earlier, later))]
    direct = before.measurement("gpu_direct_mb_s")
    if direct and direct.value and after.gpu_direct and after.gpu_direct.state == "unavailable":
        changes.insert(0, change_between(_figure_of(before, direct), Figure(direct.name, 0, "MB/s", (0, 0))))
    return [*changes, *outage_changes(before, after)]


def _reservation(bench: BenchSummary, metrics: Collection[str]) -> str | None:
    if not bench.complete:
        return "is incomplete"
    if bench.model_doubt:
        return "may have loaded its model from other storage"
    untrusted = [each.name for each in bench.measurements if each.doubt and each.name in metrics]
    return f"has results that may be too good ({', '.join(untrusted)})" if untrusted else None


def _facts(bench: BenchSummary) -> Facts:
    threads = {each.name: each.in_flight for each in bench.measurements if each.trials and each.test != "metadata"}
    gpus = {"found": gpus_in_words(bench.gpu_paths) or None, "GPUDirect": bench.gpu_direct and bench.gpu_direct.state}
    kv = {"load": kv_answer.load_in_words(bench.kv_cache) if bench.kv_cache else None}
    return {
        "settings": bench.settings.model_dump(),
        REQUESTS_IN_FLIGHT: threads,
        "GPUs": gpus,
        "KV cache": kv,
        **common_facts(bench),
    }


def load_settings(setup: BenchSetup) -> dict[str, Any]:
    """The settings that must be the same for two benches to be of the same load."""
    own = setup.model_dump(exclude={"data", "timeout_s", "each"})
    return own | {"array_cache": stated_bytes(setup.array_cache)}


BENCHES = Comparable(
    figures=_figures,
    changes=_changes,
    reservation=_reservation,
    facts=_facts,
    common="result",
    approximate=OUTAGE_FIGURES,
    load=lambda bench: load_settings(bench.settings) | {"mount type": bench.mount and bench.mount.kind},
)
