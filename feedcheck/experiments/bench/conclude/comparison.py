"""What changed between two benches."""

import math
from collections.abc import Collection

from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.comparison import BETWEEN_RUNS, Change, Comparable, Facts, change_between, common_facts
from feedcheck.experiments.gpu_paths import gpus_in_words
from feedcheck.runs.bench_record import BenchSummary, Measurement


def _change_in(before: Measurement, after: Measurement) -> Change | None:
    if not (before.value and after.value and before.interval and after.interval):
        return None
    if QUANTITIES[after.name].is_rate and (before.offered or after.offered):
        return None  # A paced rate says what was offered, and not what the storage can do.
    if QUANTITIES[after.name].unit == "ms" and (before.offered or before.in_flight) != (
        after.offered or after.in_flight
    ):
        return None  # Latency grows with the load.
    (before_low, before_high), (after_low, after_high) = before.interval, after.interval
    down = math.hypot(1 - after_low / after.value, before_high / before.value - 1, BETWEEN_RUNS)
    up = math.hypot(after_high / after.value - 1, 1 - before_low / before.value, BETWEEN_RUNS)
    return change_between(after.name, None, before.value, after.value, down, up)


def _changes(before: BenchSummary, after: BenchSummary) -> list[Change]:
    pairs = ((before.measurement(each.name), each) for each in after.measurements)
    changes = [change for earlier, later in pairs if earlier and (change := _change_in(earlier, later))]
    if before.results.gpu_direct_mb_s and after.gpu_direct and after.gpu_direct.state == "unavailable":
        changes.insert(0, change_between("gpu_direct_mb_s", None, before.results.gpu_direct_mb_s, 0, 0, 0))
    return changes


def _reservation(bench: BenchSummary, metrics: Collection[str]) -> str | None:
    if not bench.complete:
        return "is incomplete"
    untrusted = [each.name for each in bench.measurements if each.doubt and each.name in metrics]
    return f"has results that may be too good ({', '.join(untrusted)})" if untrusted else None


def _facts(bench: BenchSummary) -> Facts:
    threads = {each.name: each.in_flight for each in bench.measurements if each.trials and each.test != "metadata"}
    gpus = {"found": gpus_in_words(bench.gpu_paths) or None, "GPUDirect": bench.gpu_direct and bench.gpu_direct.state}
    return {"settings": bench.settings.model_dump(), "requests in flight": threads, "GPUs": gpus, **common_facts(bench)}


BENCHES = Comparable(
    changes=_changes,
    reservation=_reservation,
    facts=_facts,
    common="result",
)
