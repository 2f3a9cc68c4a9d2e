"""A bench, as the runtime, a spec and the reports see it."""

from dataclasses import replace

from feedcheck.base.answer import Table
from feedcheck.base.errors import InputError
from feedcheck.experiments.bench import answer, page, readiness
from feedcheck.experiments.bench.conclude.comparison import BENCHES
from feedcheck.experiments.bench.conclude.summary import conclude
from feedcheck.experiments.bench.conclude.timeline import timeline_of
from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.limits import LIMITS
from feedcheck.experiments.bench.plan.run import measure, tidy
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import TESTS_OF_OPTION, ResolvedBench, resolve
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.kind import Checkable, Kind, SignOffFacts
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runtime.experiment import Experiment

BENCH = Experiment(BenchEvidence, measure, conclude, timeline_of, tidy)
#: A check measures for longer than a quick bench, so that it meets stalls and outlasts short bursts.
_CHECK_DATA_S, _CHECK_METADATA_S = 60.0, 5.0


class BenchChecks(Checkable[BenchSettings, ResolvedBench, BenchSummary]):
    command = "bench"
    key, example = "test", 'test = "write"'
    experiment = BENCH
    settings = BenchSettings
    limits = LIMITS
    look = staticmethod(readiness.look)
    estimate = staticmethod(readiness.estimate)
    lacks_for_events = staticmethod(readiness.lacks_for_events)
    scope = staticmethod(answer.scope_of)

    def resolve(self, data: tuple[str, ...], settings: BenchSettings, hosts: int) -> ResolvedBench:
        if len(data) > 1:
            raise InputError("data names several paths, and a test works in one folder. Name that folder.")
        for test, own_size in (("checkpoint", settings.checkpoint), ("model-load", settings.model)):
            if test in (settings.test or ()) and not (own_size or settings.size):
                raise InputError(
                    f'the time of a {test} means nothing without its size. Add a line like size = "100 GB".'
                )
        bench = resolve(data[0], replace(settings, mpi=hosts > 1), hosts)
        return replace(bench, usual_data_s=_CHECK_DATA_S, usual_metadata_s=_CHECK_METADATA_S)

    def unused(self, settings: BenchSettings) -> list[str]:
        return [name for name, tests in TESTS_OF_OPTION.items() if not set(tests) & set(settings.test or ())]

    def for_events(self, bench: ResolvedBench) -> ResolvedBench:
        return replace(bench, has_events=True)

    def datasets(self, bench: ResolvedBench) -> list[str]:
        return [bench.setup.model] if bench.setup.model else []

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
            figures, bool(bench.bytes_read + bench.bytes_written), bench.hosts, [bench.model_mount], gpus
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
