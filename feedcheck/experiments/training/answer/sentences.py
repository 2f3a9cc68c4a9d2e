"""A run's answer: its first lines, and what to do next."""

from feedcheck.analysis import array_cache
from feedcheck.base.answer import Answer, NextStep, number
from feedcheck.base.measured import known
from feedcheck.base.units import format_bytes, format_mb_s, percent, plural
from feedcheck.experiments.facts import CAUSES, at_utilization, gpus_table
from feedcheck.experiments.server_answers import Label, scaling_lines, scaling_table, stragglers_in_headline
from feedcheck.experiments.training.answer.tables import (
    array_facts,
    checkpoints_table,
    epochs_table,
    hosts_table,
    mirrors_table,
    points_table,
)
from feedcheck.experiments.training.conclude.search import bounds, gpus_found_by_search
from feedcheck.experiments.training.conclude.verdict import deciding_point, many_zeros, may_be_cached
from feedcheck.readers import reader_named
from feedcheck.runs.record import Finding
from feedcheck.runs.training_record import Point, Setup, Summary

_LIMITS = {
    "storage": "The storage set the limit.",
    "link": "This host's network link set the limit, not the storage.",
    "host": "This test host set the limit, not the storage, which may feed more.",
    "straggler": "A slow server set the limit, not the storage.",
    "workers": "The job's own workers set the limit, not the storage.",
    "search": "That is the most that feedcheck emulates with these settings, so the storage may feed more.",
    "unknown": "What set the limit is not known.",
}


def reader_title(summary: Summary) -> str:
    return reader_named(summary.reader).title


def device_title(summary: Summary) -> str:
    setup = summary.settings
    if summary.steps_are_emulated:
        pace = setup.gpu_model or f"at {setup.gpu_rate:g}/s"
        return (
            f"emulated {pace}"
            if summary.device == "emulated"
            else f"real GPU, step time emulated: {pace.removeprefix('at ')}"
        )
    return setup.gpu_model or "the CPU in place of GPUs"


def headline(summary: Summary) -> list[str]:
    """The answer, its main evidence, and how far it reaches."""
    setup, point = summary.settings, deciding_point(summary.points)
    gpu = device_title(summary)
    at = f" at {plural(point.gpus, 'GPU')}" if point and point.verdict == summary.verdict else ""
    at += f" on {setup.hosts:,} servers" if setup.hosts > 1 else ""
    first = f"{summary.verdict.upper()}{at} ({gpu}, {setup.workload})"
    if not summary.complete:
        why = summary.error or "The run was killed, or is still going."
        return [
            f"{first}: incomplete run",
            why,
            *([f"What was measured until then is kept: {basis_of(summary)}."] if point else []),
        ]
    if point is None:
        return [first, *filter(None, [why_sample_unknown(summary)])]
    cached = ", perhaps only from the array's cache" if may_be_cached(summary) else ""
    untested = ", but the job's checkpoints were not tested" if setup.checkpoints_left_out else ""
    slow = f"; {stragglers_in_headline(summary.stragglers)}" if summary.stragglers else ""
    if gpus := gpus_found_by_search(summary):
        answer, evidence = _most_fed(summary, gpus)
        return [answer + cached + untested + slow, evidence, _reach(summary)]
    if point.cause == "straggler" and summary.stragglers:
        first += f": {stragglers_in_headline(summary.stragglers)}"
    elif point.cause == "cpu" and setup.compute_ms:
        first += ": the job's own workers"
    elif point.cause:
        first += f": {CAUSES[point.cause]}"
    elif point.verdict == "fed":
        first += f": the {summary.scope} keeps up{cached}{untested}"
    return [first + slow * (point.cause != "straggler"), _evidence(summary, point), _reach(summary)]


def why_sample_unknown(summary: Summary) -> str | None:
    return summary.dataset.sample_doubt if summary.dataset else None


def _most_fed(summary: Summary, gpus: int) -> list[str]:
    setup, starved = summary.settings, bounds(summary.points)[1]
    servers = f"less than one server's {setup.gpus_per_server}"
    if summary.max_servers:
        servers = f"{plural(summary.max_servers, 'server')} with {setup.gpus_per_server} each"
    least = "" if summary.max_gpus_confirmed else "at least "
    evidence = _LIMITS[summary.max_gpus_limit or "unknown"]
    if starved and starved.findings:
        evidence += (
            f" {starved.gpus} starve: {starved.findings[0].evidence[0].lower()}{starved.findings[0].evidence[1:]}"
        )
    evidence += _threads_needed(summary, next(point for point in summary.points if point.gpus == gpus))
    fed = f"{least}{plural(gpus, 'GPU')} {at_utilization(setup.pass_level)}"
    return [f"FEEDS {fed} ({device_title(summary)}, {setup.workload}): {servers}", evidence]


def _evidence(summary: Summary, point: Point) -> str:
    if point.verdict == "inconclusive":
        return point.reason or ""
    if point.findings:
        said = point.findings[0].evidence
        if _is_cured_by_threads(summary, point):
            return f"{said} {point.findings[0].advice}"
        if also := _too_few_workers(summary, point):
            return f"{said} {also.evidence} {also.advice}"
    else:
        said = f"They need {format_mb_s(point.demand_mb_s)} and were {percent(known(point.utilization))} busy"
        said += f"; the storage gives up to {format_mb_s(summary.ceiling_mb_s)}." if summary.ceiling_mb_s else "."
    if summary.max_gpus is not None and point.cause in (None, "bandwidth", "uneven", "link"):
        said += " With this host's CPUs, that" if summary.decodes else " That"
        said += f" feeds {'about ' if summary.max_gpus else ''}{plural(summary.max_gpus, 'GPU')}"
        said += f" {at_utilization(summary.settings.pass_level)}."
    return said + _threads_needed(summary, point)


def _is_cured_by_threads(summary: Summary, point: Point) -> bool:
    return point.cause == "latency" or (point.cause == "cpu" and bool(summary.settings.compute_ms))


def _too_few_workers(summary: Summary, point: Point) -> Finding | None:
    """A recorded job's further cause, which neither more bandwidth nor fewer GPUs would cure."""
    further = (each for each in point.findings[1:] if each.cause in ("latency", "cpu", "unknown"))
    return next(further, None) if summary.settings.replay else None


def _threads_needed(summary: Summary, point: Point) -> str:
    if point.min_threads and summary.settings.replay:
        return f" The job needs {plural(point.min_threads, 'worker')} for each GPU here."
    if not point.min_threads or point.min_threads == 1:
        return " One read in flight per GPU is enough." if point.min_threads else ""
    return f" It took {point.min_threads} reads in flight per GPU to stay fed, so give a job at least so many workers."


def _reach(summary: Summary) -> str:
    setup = summary.settings
    place = (
        setup.data[0] + (f" and {plural(len(setup.data) - 1, 'other path')}" if len(setup.data) > 1 else "")
        if setup.data
        else "the local disk"
    )
    if setup.replay:
        said = f"Replayed a recorded job on {place}: its reads, {workers_in_words(setup)}"
    elif summary.scope == "pipeline":
        said = f"Measured the whole {reader_title(summary)} pipeline on {place}, with this host's CPUs"
    else:
        gpus = " with emulated GPUs" if summary.device == "emulated" else ""
        alone = "the storage alone" if setup.decode == "none" else "the storage and plain decoding"
        if any(point.gpu_copy_mb_s for point in summary.points):
            alone = "the storage and the copy into GPU memory"
        said = f"Measured {place}{gpus}: {alone}, not a training pipeline"
    if (dataset := summary.dataset) and dataset.sample_is:
        said += f". A sample is {dataset.sample_is}"
    if dataset and dataset.access != "stream":
        said += f". Samples were {'mapped' if dataset.access == 'mmap' else 'read'} one by one, in a random order"
    stated = None if setup.array_cache is None else f"The array's cache: {array_cache.in_words(setup.array_cache)}"
    return ". ".join(filter(None, [said, f"This rests on {basis_of(summary)}", stated, many_zeros(dataset)])) + "."


def workers_in_words(setup: Setup) -> str:
    return (
        f"by {plural(setup.threads, 'worker')} for each GPU, with {setup.compute_ms or 0:.3g} ms of computing a sample"
    )


def basis_of(summary: Summary) -> str:
    """How much the verdict rests on, so that nobody takes a quick look for a soak test."""
    point = deciding_point(summary.points)
    if gpus := gpus_found_by_search(summary):
        point = next(each for each in summary.points if each.gpus == gpus)
    if point is None or point.measured_s is None:
        return "no measurement"
    data = f" and {format_bytes(point.working_set_bytes)} of distinct data" if point.working_set_bytes else ""
    return f"{number(point.measured_s)} s{data}"


def next_steps(summary: Summary, with_reasons: bool = True) -> list[NextStep]:
    """Advice that the headline does not already give. The page has a place of its own for the points' reasons."""
    said, steps = _advised_in_headline(summary), list[NextStep]()
    for point in summary.points:
        steps += [NextStep(each.advice) for each in point.findings if summary.complete and each.advice != said]
        if with_reasons and point.reason not in (None, said) and point.complete and not summary.max_gpus_confirmed:
            steps.append(NextStep(f"At {plural(point.gpus, 'GPU')}: {point.reason}"))
    steps += [advice.next_step for advice in summary.advice]
    if summary.measured_gpu_rate and summary.device == "cuda":
        flags = f"--gpu-rate {summary.measured_gpu_rate:.1f} --batch-size {summary.settings.batch_size}"
        steps.append(NextStep(f"To emulate this GPU on another host: {flags}"))
    if summary.settings.checkpoints_left_out:
        steps.append(NextStep("To write the job's checkpoints too, add --checkpoint-dir with a folder for them."))
    if summary.settings.generated:
        steps.append(NextStep("To test your own storage, name a dataset on it: feedcheck run /mnt/data"))
    return list(dict.fromkeys(steps))


def _advised_in_headline(summary: Summary) -> str | None:
    """The reason or the advice that `_evidence` puts there."""
    point = deciding_point(summary.points)
    if point is None or not summary.complete or gpus_found_by_search(summary):
        return None
    finding = point.findings[0] if _is_cured_by_threads(summary, point) else _too_few_workers(summary, point)
    return finding.advice if finding else point.reason


def label_of(result: str) -> Label:
    """A run follows only one rate as the servers grow."""
    return Label("Flat-out reads", "MB/s")


def answer_of(summary: Summary) -> Answer:
    tables = (points_table, epochs_table, mirrors_table, hosts_table, checkpoints_table, gpus_table)
    return Answer(
        lines=[*headline(summary), *scaling_lines(summary.scaling, label_of, summary.settings.pass_level)],
        tables=[*(table(summary) for table in tables), scaling_table(summary.scaling)],
        next_steps=next_steps(summary),
        notes=[
            *array_facts(summary).values(),
            *(each.message for each in summary.warnings if each.message != why_sample_unknown(summary)),
        ],
        tone="fed" if gpus_found_by_search(summary) else summary.verdict,
    )
