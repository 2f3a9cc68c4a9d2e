"""A bench's summary in words and tables."""

from collections.abc import Iterator

from feedcheck.analysis import array_cache
from feedcheck.analysis.servers import fraction_of_speed
from feedcheck.base.answer import NOT_MEASURED, Answer, NextStep, Table, format_fraction
from feedcheck.base.measured import known
from feedcheck.base.units import MB, format_bytes, format_mb_s, plural
from feedcheck.experiments.bench import kv_answer
from feedcheck.experiments.bench.quantities import LATENCY_OF, QUANTITIES, format_figure
from feedcheck.experiments.gpu_paths import paths_table
from feedcheck.experiments.server_answers import (
    MOST_LISTED,
    Label,
    names_of,
    scaling_lines,
    scaling_table,
    slowest_listed,
    stragglers_in_headline,
    what_differs,
)
from feedcheck.io import THREADS
from feedcheck.runs.bench_record import BenchSummary, Measurement
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host

#: The result that stands for each test in the first line, and how it is put there.
_HEADLINES = {
    "write_mb_s": "writes {}",
    "read_mb_s": "reads {}",
    "read_ops_s": "random reads {}",
    "mixed_read_mb_s": "mixed reads {}",
    "mixed_write_mb_s": "mixed writes {}",
    "gpu_copy_mb_s": "reads into GPUs {} through host memory",
    "gpu_direct_mb_s": "{} by GPUDirect Storage",
    "create_ops_s": "creates {}",
    "checkpoint_s": "a checkpoint in {}",
    "restore_s": "restored in {}",
    "model_load_s": "{model} loaded in {}",
    "visible_s": "a change seen in {}",
    "awaited_file_visible_s": "an awaited file seen in {}",
}
#: A sentence compares at most so many results.
_MOST_COMPARED = 3
_WAYS = {
    "read": "Reading the files whole is faster here than mapping them. Start vLLM with --safetensors-load-strategy "
    "eager, or SGLang with --weight-loader-disable-mmap.",
    "mapped": "Mapping the files is faster here than reading them whole. Start vLLM with --safetensors-load-strategy "
    "lazy, and SGLang without --weight-loader-disable-mmap.",
    "either": "Mapping the files and reading them whole take about as long here. Keep the model server's default.",
}


def answer_of(bench: BenchSummary) -> Answer:
    slow = [straggler_evidence(bench)] if bench.stragglers else []
    of_servers = " ".join([*slow, *_one_at_a_time(bench), *scaling_lines(bench.scaling, label_of)])
    lines = [
        headline(bench),
        *filter(None, [bench.error, of_servers, _where(bench), *_gpu_lines(bench), *kv_answer.evidence_lines(bench)]),
    ]
    steps = [NextStep(_WAYS[bench.model_load_way])] if bench.model_load_way else []
    notes = [warning.message for warning in bench.warnings if not (bench.stragglers and warning.code == Code.STRAGGLER)]
    return Answer(
        lines,
        [
            results_table(bench),
            paths_table(bench.gpu_paths),
            servers_table(bench),
            scaling_table(bench.scaling),
            kv_answer.steps_table(bench.kv_cache),
        ],
        [*steps, *kv_answer.next_steps(bench)],
        notes,
        tone="" if bench.complete else "inconclusive",
    )


def headline(bench: BenchSummary) -> str:
    model = bench.settings.model_name or "the model"
    said = [
        _HEADLINES[each.name].format(_claim(each), model=model)
        for each in bench.measurements
        if each.name in _HEADLINES
    ]
    slow = f"; {stragglers_in_headline(bench.stragglers)}" if bench.stragglers else ""
    found = ". ".join(filter(None, [", ".join(said), kv_answer.decision(bench)])) or "nothing was measured"
    return f"{'MEASURED' if bench.complete else 'INCOMPLETE'}: {found}{slow}"


def _where(bench: BenchSummary) -> str | None:
    if not bench.mount:
        return None
    place = f"On {bench.mount.title}, from {_servers(bench)}."
    return f"{place}{_array_cache(bench)}{_checkpoint(bench)}{_model(bench)}{_load_rate(bench)}"


def _load_rate(bench: BenchSummary) -> str:
    """By this, the time of a larger model can be estimated."""
    if not (bench.model_bytes and (seconds := bench.results.model_load_s)):
        return ""
    return f" A server loaded it at {format_mb_s(bench.model_bytes / MB / seconds)}."


def _gpu_lines(bench: BenchSummary) -> Iterator[str]:
    ways = {"gpu_copy_mb_s": "through host memory", "gpu_direct_mb_s": "by GPUDirect Storage"}
    costs = [
        f"{format_figure(each.cpu_s_per_gb)} s of CPU time {ways[each.name]}"
        for each in bench.measurements
        if each.name in ways and each.cpu_s_per_gb is not None
    ]
    if costs:
        yield f"A GB takes {', and '.join(costs)}."
    if bench.gpu_direct:
        yield f"GPUDirect Storage is {bench.gpu_direct.in_words}"


def _servers(bench: BenchSummary) -> str:
    servers = len({host.machine.hostname for host in bench.hosts}) or 1
    return (f"{bench.settings.hosts} ranks on " if servers < bench.settings.hosts else "") + plural(servers, "server")


def _array_cache(bench: BenchSummary) -> str:
    stated, tests = bench.settings.array_cache, bench.settings.tests
    said = "" if stated is None else f" The array's cache: {array_cache.in_words(stated)}."
    return f"{said} The metadata is that of new files, which the storage has cached." if "metadata" in tests else said


def _checkpoint(bench: BenchSummary) -> str:
    setup = bench.settings
    if not setup.checkpoint_bytes:
        return ""
    model = f", the size that MLPerf Storage uses for {setup.checkpoint_model}, but this is not an MLPerf result"
    return (
        f" A checkpoint has {format_bytes(setup.checkpoint_bytes * setup.hosts)}{model * bool(setup.checkpoint_model)}."
    )


def _value(found: Measurement) -> str:
    in_words = QUANTITIES[found.name].in_words
    return f"over {in_words(known(found.gave_up_s))}" if found.value is None else in_words(found.value)


def _pace(found: Measurement) -> str:
    offered = f"{format_figure(known(found.offered))} {QUANTITIES[found.name].unit}"
    return f"the rate of {offered} was not reached" if found.fell_behind else f"paced at {offered}"


def load_in_words(bench: BenchSummary, found: Measurement) -> str | None:
    """The load without which a promise of a latency, or of a paced rate, means nothing."""
    if found.test == "kv-cache" and bench.kv_cache:
        return kv_answer.load_in_words(bench.kv_cache)
    setup, block = bench.settings, f"{(found.block_bytes or 0) // 1024:,} KiB"
    each = " on each server" if setup.hosts > 1 else ""
    requests = {"write": "writes", "mixed": "reads and writes, half each"}.get(found.test, "reads")
    if found.offered and setup.rate_mb_s and found.block_bytes:
        ops_s = format_figure(setup.rate_mb_s * MB / found.block_bytes)
        return f"at {setup.rate_mb_s:,.6g} MB/s ({ops_s} ops/s) of {block} {requests}{each}"
    if QUANTITIES[found.name].unit == "ms":
        return f"with {plural(found.in_flight or 1, 'read')} of {block} in flight{each}"
    return None


def _claim(found: Measurement) -> str:
    """A figure that may be too good is only a bound, and one that fell is not the rate to count on."""
    bound = "at most " if QUANTITIES[found.name].is_rate else "no less than "
    said = bound + _value(found) if found.doubt and found.value is not None else _value(found)
    if found.offered:
        latency = (
            f", 99 % within {format_figure(found.latency.p99_ms)} ms" if found.latency and not found.fell_behind else ""
        )
        said += f" ({_pace(found)}{latency})"
    return said if found.slowed_to is None else f"{said} (slowing to {format_figure(found.slowed_to)})"


def _notes(found: Measurement) -> Iterator[str]:
    if found.doubt:
        yield "may be cached" if found.may_be_cached else "may be too good"
    is_rate = QUANTITIES[found.name].is_rate
    is_held = is_rate and found.offered and not found.fell_behind
    if found.host_limit and not is_held and (found.may_be_cached or not found.doubt):
        yield "the storage may do better"
    if found.offered and is_rate:
        yield _pace(found)
    elif found.fell_behind:
        yield "the rate was not reached"
    if found.slowed_to is not None:
        yield f"slowed to {format_figure(found.slowed_to)}"
    if found.gave_up_s:
        yield "given up"


def _in_flight(found: Measurement) -> str:
    """Like "8" for eight plain threads, or "2 x 32 aio" for two with a queue each."""
    queues = f" x {found.queue_depth}" if found.queue_depth > 1 else ""
    return f"{found.threads or NOT_MEASURED}{queues}" + (f" {found.engine}" if found.engine != THREADS.name else "")


def results_table(bench: BenchSummary) -> Table:
    def row(found: Measurement) -> list[str]:
        reach = kv_answer.not_ruled_out(bench, found)
        interval = None if reach else found.interval
        return [
            found.name,
            _value(found),
            " to ".join(map(QUANTITIES[found.name].format, interval)) if interval else NOT_MEASURED,
            _in_flight(found),
            format_fraction(found.cold_fraction),
            "; ".join(filter(None, [*_notes(found), reach])),
        ]

    headers = ["Result", "Measured", "95 % interval", "Threads", "Cold", "Caveat"]
    return Table(headers, [row(each) for each in bench.measurements], prose_columns=(5,))


def details_table(bench: BenchSummary) -> Table:
    return Table(
        ["Result", "What it is", "Block", "Distinct data", "Time s", "CPU", "Link", "Each repeat, s"],
        [
            [
                each.name,
                QUANTITIES[each.name].title,
                f"{each.block_bytes // 1024:,} KiB" if each.block_bytes else NOT_MEASURED,
                format_bytes(each.working_set_bytes) if each.working_set_bytes else NOT_MEASURED,
                format_figure(each.measured_s),
                format_fraction(each.cpu_fraction),
                format_fraction(each.link_fraction),
                ", ".join(map(format_figure, each.times_s[:10])) or NOT_MEASURED,
            ]
            for each in bench.measurements
        ],
    )


def servers_table(bench: BenchSummary) -> Table:
    """Each server's own figure for the main results, and for any that shows a straggler."""
    names = {*_HEADLINES, *(each.result for each in bench.stragglers)}
    shown = [each for each in bench.measurements if each.name in names and each.servers]
    stragglers = {each.rank for each in bench.stragglers}
    totals = {found.name: sum(each.value for each in found.servers) or 1 for found in shown}

    def cell(found: Measurement, rank: int) -> str:
        own = found.servers[rank]
        if own.alone is not None:
            return f"{format_figure(own.value)} ({format_figure(own.alone)} alone)"
        share = f" ({format_fraction(own.value / totals[found.name])})"
        return format_figure(own.value) + share * (QUANTITIES[found.name].is_rate and len(found.servers) <= MOST_LISTED)

    def slowness(host: Host) -> tuple[bool, float]:
        shares = ((x.servers[host.rank].value / totals[x.name], QUANTITIES[x.name].is_rate) for x in shown)
        mean = 1 / len(bench.hosts)
        return host.rank in stragglers, -min(fraction_of_speed(own, mean, is_rate) for own, is_rate in shares)

    return Table(
        ["Rank", "Host", *(each.name for each in shown)],
        [
            [str(host.rank), f"{host.title}, a straggler" if host.rank in stragglers else host.title]
            + [cell(each, host.rank) for each in shown]
            for host in slowest_listed(bench.hosts if shown else [], slowness)
        ],
    )


def label_of(result: str) -> Label:
    return Label(QUANTITIES[result].title, QUANTITIES[result].unit)


def straggler_evidence(bench: BenchSummary) -> str:
    slowest, names = bench.stragglers[0], names_of(bench.stragglers)
    title, unit = label_of(slowest.result)
    kind = "is a sick client" if len(bench.stragglers) == 1 else "are sick clients"
    return (
        f"{names} {kind}, slow even without the other servers: {format_figure(slowest.value)} {unit} on "
        f"{slowest.name}, and {format_figure(slowest.usual)} {unit} on a sound server ({title}). "
        f"{what_differs(slowest)}"
    )


def _one_at_a_time(bench: BenchSummary) -> Iterator[str]:
    """What `--each` says of the array."""
    if bench.full_array is None or not bench.complete:
        return
    sound = "" if bench.stragglers else "No server is a sick client. "
    if not (full := [each for each in bench.measurements if each.name in bench.full_array]):
        yield f"{sound}Nothing shows that the array is full, with all of these servers at work."
        return
    figures = []
    for found in full[:_MOST_COMPARED]:
        alone, unit = [known(each.alone) for each in found.servers], QUANTITIES[found.name].unit
        apart = sum(alone) if QUANTITIES[found.name].is_rate else max(alone)
        figures.append(f"{found.name} is {_value(found)} together, against {format_figure(apart)} {unit} one by one")
    yield f"{sound}The servers hold each other back, as on a full array or a shared link: {'; '.join(figures)}."


def scope_of(bench: BenchSummary) -> str:
    """How far the result reaches, in a sentence."""
    # A latency is timed in the stage of its rate, and the mixed test's writes in that of its reads.
    shared = {*LATENCY_OF.values(), "mixed_write_mb_s"}
    own = (
        x for x in bench.measurements if not (QUANTITIES[x.name].derived or x.name in shared or x.test == "kv-cache")
    )
    seconds = sum(x.measured_s for x in own) + sum(
        x.measured_s for x in (bench.kv_cache.steps if bench.kv_cache else ())
    )
    setup = bench.settings
    return (
        f"The {' and '.join(setup.tests)} test{'s' if len(setup.tests) > 1 else ''} from {_servers(bench)}, for "
        f"{seconds:,.0f} s.{_checkpoint(bench)}" + _model(bench)
    )


def _model(bench: BenchSummary) -> str:
    if not bench.model_bytes:
        return ""
    setup = bench.settings
    model = "The model" if setup.model else "A model was generated, and"
    named = f", the size of {setup.model_name}" if setup.model_name else ""
    at_once = f" The time is that of the slowest of {setup.hosts}, which all loaded it at once." * (setup.hosts > 1)
    return f" {model} has {format_bytes(bench.model_bytes)}{named}.{at_once}"
