"""What can be found out about a check with a test before it runs."""

from feedcheck.analysis.array_cache import cache_reservation, unknown_cache
from feedcheck.base.units import either
from feedcheck.experiments.bench.load.folder import folder_type
from feedcheck.experiments.bench.load.model import find_model
from feedcheck.experiments.bench.plan.space import allowance_of, bytes_to_get_behind_cache
from feedcheck.experiments.bench.plan.stages import trial_seconds
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import READ_TESTS, ResolvedBench
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.location import locate_folder, room_in
from feedcheck.experiments.readiness import Ask, Estimate, Readiness
from feedcheck.runtime.messages import Call
from feedcheck.storage.proof import NoProof

_STARTING_S = 3.0
#: These measure one rate, in one stage.
_STEADY_TESTS = ("write", "read", "random-read")
#: How many trials it takes to choose the concurrency for one rate.
_USUAL_TRIALS = 7


def look(bench: ResolvedBench, ask: Ask) -> Readiness:
    setup, model_doubt = bench.setup, None
    if setup.model:
        [(model, _)] = ask(Call(find_model, setup.model), here_only=True)
        model_mount = ask(Call(locate_folder, setup.model))[0].mount
        model_doubt = cache_reservation(setup.array_cache, model_mount, sum(each.size_bytes for each in model))
    if not bench.writes or not setup.data:
        return Readiness(cache_reservation=model_doubt)
    ask(Call(folder_type(setup.data).new_in(setup.data).check_writable))
    (room,) = ask(Call(room_in, setup.data), here_only=True)
    allowance = allowance_of(bench, room)
    reads = all(quantity.reads for quantity in QUANTITIES.values() if quantity.test in setup.tests)
    locations = ask(Call(locate_folder, setup.data))
    proofs = (location.proof for location in locations)
    obstacles = (each.obstacle for each in proofs if isinstance(each, NoProof) and (reads or not each.hides_only_reads))
    obstacle = next(obstacles, None)
    return Readiness(
        obstacle=obstacle and f"No figure could be trusted: {obstacle}.",
        needed_bytes=allowance.peak_bytes,
        free_bytes=room.bytes,
        cache_reservation=model_doubt or unknown_cache(setup.array_cache, locations[0].mount, allowance.peak_bytes),
        cache_work_bytes=bytes_to_get_behind_cache(setup, allowance),
    )


def estimate(bench: ResolvedBench) -> Estimate:
    setup, tests = bench.setup, set(bench.setup.tests)
    rates = [quantity for quantity in QUANTITIES.values() if quantity.is_rate and quantity.test in tests]
    lengths_s = [bench.metadata_s if each.test == "metadata" else bench.data_s for each in rates]
    trials_s = 0 if setup.threads else sum(_USUAL_TRIALS * trial_seconds(each_s) for each_s in lengths_s)
    fills = tests & set(READ_TESTS) and "write" not in tests and not setup.size_bytes
    filling_s = min(bench.data_s, bench.usual_data_s) if fills else 0
    open_ended = bool(setup.size_bytes or bench.has_events or tests & {"checkpoint", "model-load", "visibility"})
    return Estimate(_STARTING_S + sum(lengths_s) + trials_s + filling_s, open_ended)


def lacks_for_events(settings: BenchSettings) -> str | None:
    steady = settings.test in [(test,) for test in _STEADY_TESTS]
    return None if steady else f"one steady test: {either(_STEADY_TESTS)}"
