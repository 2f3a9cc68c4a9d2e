"""A run's summary, at any moment of the run."""

from dataclasses import replace

from feedcheck.analysis.advice import advice_for, fitting
from feedcheck.analysis.gpu_health import launch_bound
from feedcheck.analysis.host_differences import difference_notices
from feedcheck.analysis.servers import far_behind
from feedcheck.experiments.server_answers import with_differences
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.causes import stragglers_of
from feedcheck.experiments.training.conclude.ceiling import best_trial, max_gpus_of
from feedcheck.experiments.training.conclude.long_job import for_long_job, storage_pauses
from feedcheck.experiments.training.conclude.notices import notices_of
from feedcheck.experiments.training.conclude.points import clues_for, points_and_ceiling
from feedcheck.experiments.training.conclude.search import SearchResult, bounds, for_one_host, search_result
from feedcheck.experiments.training.conclude.stragglers import slow_writers, with_slow_writers
from feedcheck.experiments.training.conclude.verdict import deciding_point, run_verdict
from feedcheck.experiments.training.evidence import Prepared, RunEvidence
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host
from feedcheck.runs.record import MOST_DAMAGED, Advice, ColdReads
from feedcheck.runs.servers_record import Straggler
from feedcheck.runs.training_record import Point, Summary
from feedcheck.runtime.circumstances import Circumstances


def conclude(run: ResolvedRun, evidence: RunEvidence, circumstances: Circumstances) -> Summary:
    setup, prepared, complete = run.setup, evidence.prepared, circumstances.complete
    survey, found_here = prepared.survey if prepared else None, circumstances.hosts[0].found
    points, ceiling_mb_s = points_and_ceiling(run, evidence)
    pauses = storage_pauses(evidence, ceiling_mb_s)
    points = for_long_job(
        points, setup, evidence, pauses, [gpu for host in circumstances.hosts for gpu in host.found.gpus]
    )
    points = [with_slow_writers(point, evidence.names) for point in points]
    verdict = run_verdict(points, complete)
    starved = deciding_point(points) if verdict == "starved" else None
    paused = min(1.0, sum(each.seconds for each in pauses) / evidence.observed_s) if evidence.observed_s else None
    sustained_mb_s = ceiling_mb_s and ceiling_mb_s * (1 - (paused or 0))
    rate_is_too_low = launch_bound(points, setup)
    most = (
        _most_gpus(run, survey, points, _in_step(sustained_mb_s, evidence))
        if complete and survey and not rate_is_too_low
        else SearchResult(None, False, None)
    )
    stalls_s = [
        *(each.seconds for each in pauses),
        *(x.longest_stall_s for x in points if x.longest_stall_s is not None),
    ]
    damaged = list(dict.fromkeys([*(survey.damaged if survey else []), *evidence.damaged]))
    cold_reads = _cold_reads(run, prepared) if prepared else None
    target = prepared.checkpoint_target if prepared else None
    tried = sorted(gpus // run.hosts for gpus in evidence.points)
    own_rates = (point.synthetic_samples_per_s / point.gpus for point in points)
    summary = Summary(
        **circumstances.summary_fields(),
        verdict=verdict,
        cause=starved.cause if starved else None,
        causes=starved.causes if starved else [],
        mount=survey.mount if survey else None,
        gpus=list(found_here.gpus),
        versions=run.versions,
        scope=run.scope,
        device=run.choice.device,
        reader=run.reader.name,
        framework=run.choice.framework.name if run.choice.framework else None,
        ceiling_mb_s=ceiling_mb_s,
        working_set_bytes=max((point.working_set_bytes for point in points), default=0),
        measured_s=sum(point.measured_s or 0 for point in points),
        array_cache=evidence.array_cache,
        uneven=evidence.uneven,
        burst_mb_s=max((trial.read_mb_s for trial in evidence.burst), default=None),
        max_gpus=most.gpus,
        max_gpus_confirmed=most.confirmed,
        max_servers=None if most.gpus is None else most.gpus // setup.gpus_per_server,
        max_gpus_limit=most.limit,
        longest_stall_s=max(stalls_s, default=None),
        paused_fraction=paused,
        mirrors=survey.mounts if survey and survey.mirrors else [],
        array=found_here.array,
        hosts=_hosts(prepared, circumstances) if run.hosts > 1 else [],
        several_mounts=bool(survey and survey.several_mounts),
        checkpoint_mount=target.mount if target else None,
        checkpoint_doubt=target.reservation(survey.mount, setup) if target and survey else None,
        damaged_count=len(damaged),
        damaged=damaged[:MOST_DAMAGED],
        retries=evidence.retries if survey and survey.dataset.is_remote else None,
        measured_gpu_rate=None if setup.gpu_rate or rate_is_too_low else max(own_rates, default=None),
        dataset=survey.dataset_summary if survey else None,
        points=points,
        raw=evidence.raw,
        cold_reads=cold_reads,
        settings=setup.changed(gpus=tried or [1]) if setup.search else setup,
    )
    summary = summary.changed(stragglers=_stragglers(summary, evidence))
    later = [
        *(survey.notices if survey else []),
        *evidence.warnings,
        *circumstances.warnings,
        *difference_notices(summary.hosts),
    ]
    return summary.changed(
        advice=_advice(summary, starved) if starved and complete else [],
        warnings=[*run.warnings, *notices_of(summary), *later],
    )


def _stragglers(summary: Summary, evidence: RunEvidence) -> list[Straggler]:
    """Each server once, as the smallest point that it held back shows it."""
    found: dict[int, Straggler] = {}
    for point in summary.points:
        clues = clues_for(evidence.points[point.gpus], evidence, summary.ceiling_mb_s)
        readers = stragglers_of(point, clues, summary.settings.pass_level) if point.verdict == "starved" else []
        for result, slow in (("read_mb_s", readers), ("write_mb_s", slow_writers(point))):
            for rank, mb_s, usual_mb_s in slow:
                name = summary.hosts[rank].title
                found.setdefault(rank, Straggler(rank=rank, name=name, result=result, value=mb_s, usual=usual_mb_s))
    return with_differences(list(found.values()), summary.hosts)


def _in_step(ceiling_mb_s: float | None, evidence: RunEvidence) -> float | None:
    """Servers that step together may get no more than the slowest one does, times their number.

    Of many equal servers, one is always unlucky. So any that is not far behind counts with its interval's high end.
    """
    raw = best_trial(evidence.raw)
    if not ceiling_mb_s or not raw or len(raw.servers) < 2:
        return ceiling_mb_s
    behind = far_behind(raw.servers)
    slowest_mb_s = behind[0].value if behind else min(each.ends[1] for each in raw.servers)
    return min(ceiling_mb_s, slowest_mb_s * len(raw.servers))


def _most_gpus(run: ResolvedRun, survey: Survey, points: list[Point], ceiling_mb_s: float | None) -> SearchResult:
    """What the search found, or without one an estimate."""
    if not run.setup.search:
        estimate = max_gpus_of(points, ceiling_mb_s, run.setup.pass_level, run.setup.decodes(run.scope))
        if estimate and run.setup.replay and {"latency", "cpu", "unknown"} & set(points[0].causes):
            estimate = 0  # Fewer GPUs would starve too, with the workers that the job has.
        return SearchResult(estimate, False, None)
    found = search_result(for_one_host(points, run.hosts), run.most_gpus(len(survey.dataset.files)))
    if run.setup.compute_ms and (starved := bounds(points)[1]) and starved.cause == "cpu":
        found = replace(found, limit="workers")
    return replace(found, gpus=found.gpus and found.gpus * run.hosts)


def _cold_reads(run: ResolvedRun, prepared: Prepared) -> ColdReads:
    loader = run.loader_on(prepared.survey)
    mode = prepared.cold_mode(run.reader, loader, run.asks_for_decoding)
    direct = (prepared.epoch_mode(run.reader, loader, 1) if run.setup.epochs else mode) == "direct"
    proof = prepared.survey.proof
    return ColdReads(method="direct" if direct else "evict", proof=proof.name, obstacle=proof.obstacle)


def _hosts(prepared: Prepared | None, circumstances: Circumstances) -> list[Host]:
    """The first host's GPUs are the summary's own."""
    return [
        Host(
            rank=host.rank,
            name=host.name,
            machine=host.machine,
            mount=prepared.mounts_by_host[host.rank][0] if prepared else None,
            gpus=list(host.found.gpus) if host.rank else [],
        )
        for host in circumstances.hosts
    ]


def _advice(summary: Summary, starved: Point) -> list[Advice]:
    resent = starved.nfs.retransmissions if starved.nfs else 0
    advice = advice_for(summary.mount, summary.dataset, summary.machine, starved.gpus, resent)
    direct = summary.cold_reads is not None and summary.cold_reads.method == "direct"
    # A record fixes the job's files, so other data would be no test of it.
    unfit = {Code.READAHEAD: direct, Code.SMALL_FILES: summary.settings.replay}
    return [each for each in fitting(advice, starved.causes) if not unfit.get(Code(each.code))]
