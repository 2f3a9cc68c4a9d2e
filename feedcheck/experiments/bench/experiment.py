"""A bench as an experiment: how it is run, what a dry run can find out, and how a spec checks it."""

from dataclasses import replace
from functools import partial

from feedcheck.analysis.array_cache import cache_reservation, unknown_cache
from feedcheck.base.answer import Table
from feedcheck.base.errors import InputError
from feedcheck.base.units import either, format_bytes
from feedcheck.experiments.baseline import differences_in_words, loss_limit, losses_of
from feedcheck.experiments.bench import answer, page
from feedcheck.experiments.bench.conclude.comparison import BENCHES, load_settings
from feedcheck.experiments.bench.conclude.summary import conclude, timeline_of
from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.follow_ups import follow_ups, joined
from feedcheck.experiments.bench.limits import LIMITS
from feedcheck.experiments.bench.load.folder import folder_type
from feedcheck.experiments.bench.load.model import find_model, locate_model, read_kv_inputs, refuse_folder_of_name
from feedcheck.experiments.bench.plan.kv_cache import prepare_kv_cache, step_seconds
from feedcheck.experiments.bench.plan.run import measure, tidy
from feedcheck.experiments.bench.plan.space import allowance_of, bytes_to_get_behind_cache
from feedcheck.experiments.bench.plan.stages import trial_seconds
from feedcheck.experiments.bench.quantities import QUANTITIES, SCALED_TESTS
from feedcheck.experiments.bench.resolve import (
    READ_TESTS,
    SHARED_TESTS,
    TESTS_OF_OPTION,
    ResolvedBench,
    resolve,
    size_is_the_models,
)
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.kind import Checkable, Kind, SignOffFacts
from feedcheck.experiments.location import locate_folder, room_in
from feedcheck.experiments.readiness import Ask, Estimate, Readiness
from feedcheck.experiments.server_sets import for_check
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment
from feedcheck.runtime.messages import Call
from feedcheck.storage.proof import NoProof

BENCH = Experiment(BenchEvidence, measure, conclude, timeline_of, tidy, follow_ups, joined)
#: A check measures for longer than a quick bench, so that it meets stalls and outlasts short bursts.
_CHECK_DATA_S, _CHECK_METADATA_S = 60.0, 5.0
_STARTING_S = 3.0
#: These measure one rate, in one stage.
_STEADY_TESTS = ("write", "read", "random-read")
#: These load the storage without a break, so that other checks can be measured beside them.
_UNBROKEN_TESTS = (*_STEADY_TESTS, "mixed", "checkpoint")
#: These write over the same space again and again.
_REWRITING_TESTS = {"write", "mixed", "kv-cache"}
#: How many trials it takes to choose the concurrency for one rate.
_USUAL_TRIALS = 7


def look(bench: ResolvedBench, ask: Ask) -> Readiness:
    setup, model_doubt, timed_requests = bench.setup, None, None
    if bench.model_name_as_path:
        ask(Call(refuse_folder_of_name, bench.model_name_as_path, setup))
    if setup.model and "model-load" in setup.tests:
        [(model, _)] = ask(Call(find_model, setup.model), here_only=True)
        model_mount = ask(Call(locate_folder, setup.model))[0].mount
        model_doubt = cache_reservation(setup.array_cache, model_mount, sum(each.size_bytes for each in model))
    if not bench.writes or not setup.data:
        return Readiness(cache_reservation=model_doubt)
    ask(Call(folder_type(setup.data).new_in(setup.data).check_writable))
    (room,) = ask(Call(room_in, setup.data), here_only=True)
    allowance = allowance_of(bench, room)
    if "kv-cache" in setup.tests:
        kv = prepare_kv_cache(bench, ask(Call(read_kv_inputs, setup), here_only=True)[0], room)
        model_doubt, timed_requests = model_doubt or kv.cache_reservation, kv.timed_requests
        allowance = replace(allowance, peak_bytes=max(allowance.peak_bytes, kv.peak_bytes))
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
        timed_requests=timed_requests,
    )


def estimate(bench: ResolvedBench) -> Estimate:
    setup, one = bench.setup, _estimate_of_one(bench)
    benches = 1 + len(bench.sets.counts) + bench.hosts * setup.each
    flat_out = not setup.rate_mb_s and not _REWRITING_TESTS.isdisjoint(setup.tests)
    return one._replace(seconds=benches * one.seconds, rate_mb_s=setup.rate_mb_s, writes_flat_out=flat_out)


def _estimate_of_one(bench: ResolvedBench) -> Estimate:
    setup, tests = bench.setup, set(bench.setup.tests)
    rates = [quantity for quantity in QUANTITIES.values() if quantity.is_rate and quantity.test in tests - {"kv-cache"}]
    lengths_s = [bench.metadata_s if each.test == "metadata" else bench.data_s for each in rates]
    trials_s = 0 if setup.threads else sum(_USUAL_TRIALS * trial_seconds(each_s) for each_s in lengths_s)
    fills = tests & set(READ_TESTS) and "write" not in tests and not setup.size_bytes
    filling_s = min(bench.data_s, bench.usual_data_s) if fills else 0
    open_ended = bool(setup.size_bytes or bench.has_events or tests & {"checkpoint", "model-load", *SHARED_TESTS})
    # The mix takes a pool and a ceiling, and then two steps or more.
    kv_s = (setup.duration_s or 0) if setup.trace else 2 * (bench.data_s + step_seconds(bench))
    return Estimate(
        _STARTING_S + sum(lengths_s) + trials_s + filling_s + kv_s * ("kv-cache" in tests), open_ended, sum(lengths_s)
    )


def lacks_for_events(settings: BenchSettings) -> str | None:
    steady = settings.test in [(test,) for test in _STEADY_TESTS]
    return None if steady else f"one steady test: {either(_STEADY_TESTS)}"


def _data_in_words(bench: BenchSummary) -> str | None:
    """The most distinct data that one of its results rests on."""
    sizes = {x.test: x.working_set_bytes for x in bench.measurements if x.working_set_bytes and x.test != "checkpoint"}
    sizes.pop("model-load", 0)
    used, whole = max(sizes.values(), default=0), (bench.settings.size_bytes or 0) * bench.settings.hosts
    said = [f"{format_bytes(used)} of test files"] if sizes else []
    if sizes and used < 0.9 * whole:
        said = [f"{format_bytes(whole)} of test files, of which {format_bytes(used)} was used"]
    if bench.model_bytes:
        name = bench.settings.model_name
        said.append(f"a model of {format_bytes(bench.model_bytes)}" + (f", the size of {name}" if name else ""))
    return "; ".join(said) or None


def _checkpoint_in_words(bench: BenchSummary) -> str | None:
    setup = bench.settings
    if not setup.checkpoint_bytes:
        return None
    each = f" ({format_bytes(setup.checkpoint_bytes)} from each server)" if setup.hosts > 1 else ""
    return f"{format_bytes(setup.checkpoint_bytes * setup.hosts)}{each}"


class BenchChecks(Checkable[BenchSettings, ResolvedBench, BenchSummary]):
    command = "bench"
    key, example = "test", 'test = "write"'
    experiment = BENCH
    settings = BenchSettings
    limits = (*LIMITS, loss_limit(partial(losses_of, BENCHES)))
    limits_measured_alone = ("max_restore_s",)
    look = staticmethod(look)
    locate_dataset = staticmethod(locate_model)
    estimate = staticmethod(estimate)
    lacks_for_events = staticmethod(lacks_for_events)
    scope = staticmethod(answer.scope_of)

    def resolve(self, data: tuple[str, ...], settings: BenchSettings, cluster: Cluster) -> ResolvedBench:
        if len(data) > 1:
            raise InputError("data names several paths, and a test works in one folder. Name that folder.")
        for test, own_size in (("checkpoint", settings.checkpoint), ("model-load", settings.model)):
            if test in (settings.test or ()) and not (own_size or settings.size):
                raise InputError(
                    f'the time of a {test} means nothing without its size. Add a line like size = "100 GB".'
                )
        for_servers = ["workload"] + ["catalog"] * ("kv-cache" not in (settings.test or ()))
        bench = resolve(data[0], for_check(settings, len(cluster), *for_servers), cluster)
        return replace(bench, usual_data_s=_CHECK_DATA_S, usual_metadata_s=_CHECK_METADATA_S)

    def unused(self, settings: BenchSettings) -> list[str]:
        tests = set(settings.test or ())
        unused = [name for name, takers in TESTS_OF_OPTION.items() if not set(takers) & tests]
        is_paced = settings.rate and "rate" not in unused
        scales = tests & set(SCALED_TESTS) and len(settings.servers or ()) > 1 and not is_paced
        if not scales:
            unused += ["servers", "server", "storage"]
        if not (scales and settings.server):
            unused += ["workload"] + ["catalog"] * ("kv-cache" not in tests)
        if settings.trace and tests == {"kv-cache"}:
            unused += ["size", "kv_gpus"]
        unused += ["size"] * size_is_the_models(settings, tests)
        return unused + ["each"] * (bool(tests) and tests <= SHARED_TESTS)

    def for_events(self, bench: ResolvedBench) -> ResolvedBench:
        return replace(bench, has_events=True)

    def for_together(self, bench: ResolvedBench) -> ResolvedBench:
        if bench.setup.tests not in [[test] for test in _UNBROKEN_TESTS]:
            raise InputError(
                f"together needs one steady test: {either(_UNBROKEN_TESTS)}. Give each test its own check."
            )
        if bench.sets.counts or bench.setup.each:
            raise InputError("together measures one set of servers. Drop each, and give servers one count at most.")
        return replace(bench, together=True)

    def like_baseline(self, bench: ResolvedBench, baseline: BenchSummary) -> ResolvedBench:
        return bench if self.other_settings(bench, baseline) else replace(bench, baseline=baseline.measurements)

    def other_settings(self, bench: ResolvedBench, baseline: BenchSummary) -> str | None:
        return differences_in_words(load_settings(baseline.settings), load_settings(bench.setup))

    def baseline_mismatch(self, bench: ResolvedBench, baseline: ResolvedBench | BenchSummary) -> str | None:
        theirs = baseline.settings if isinstance(baseline, BenchSummary) else baseline.setup
        said = differences_in_words(load_settings(theirs), load_settings(bench.setup))
        return said and f"differs from this check: {said}. Give both the same settings"

    def why_no_load(self, bench: BenchSummary) -> str | None:
        """A load that the array's own cache served has reached the array all the same."""
        loads = [each for each in bench.measurements if QUANTITIES[each.name].unit != "ms"]
        if any(each.fell_behind for each in loads):
            return "It did not reach its rate, so its load was lighter than the spec says."
        return next((each.doubt for each in loads if each.doubt and not each.may_be_cached), None)

    def datasets(self, bench: ResolvedBench) -> list[str]:
        return [bench.setup.model] if bench.setup.model and "model-load" in bench.setup.tests else []

    def scratch_folders(self, bench: ResolvedBench) -> list[str]:
        return [bench.setup.data] if bench.writes and bench.setup.data else []

    def undecidable(self, bench: ResolvedBench) -> str | None:
        once = bench.setup.repeats == 1 and {"checkpoint", "model-load"} >= set(bench.setup.tests)
        return "one repeat does not show how much the time varies. Give repeats = 3" if once else None

    def reservation(self, bench: BenchSummary) -> str | None:
        return bench.model_doubt

    def mounts(self, bench: BenchSummary) -> list[Mount]:
        return list(filter(None, [bench.mount, bench.model_mount, *(host.mount for host in bench.hosts)]))

    def array_cache(self, bench: BenchSummary) -> StatedCache | None:
        return bench.settings.array_cache

    def sign_off(self, bench: BenchSummary) -> SignOffFacts:
        table = answer.results_table(bench)
        figures = Table(table.headers, [[QUANTITIES[name].title, *rest] for name, *rest in table.rows])
        gpus = [path.name for path in bench.gpu_paths]
        return SignOffFacts(
            figures,
            bool(bench.bytes_read + bench.bytes_written),
            bench.hosts,
            [bench.model_mount],
            gpus,
            gpus=f"{len(gpus)} real ({', '.join(dict.fromkeys(gpus))}), read into flat out" if gpus else None,
            data=_data_in_words(bench),
            checkpoint=_checkpoint_in_words(bench),
            loads={x.name: load for x in bench.measurements if (load := answer.load_in_words(bench, x))},
        )


KIND = Kind(
    BenchSummary,
    rows="measurements",
    answer=answer.answer_of,
    comparable=BENCHES,
    checkable=BenchChecks(),
    facts=page.bench_facts,
    figures=page.bench_figures,
    compared_figures=lambda benches: {"concurrency": page.concurrency_figure(benches)},
    template="bench.html",
    template_values={"bench_answer": answer},
)
