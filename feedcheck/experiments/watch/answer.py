"""The sentences and tables of a watch, and the plots and facts on its page."""

import shlex

import numpy as np
import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.base.answer import NOT_MEASURED, Answer, NextStep, Table, format_fraction, number
from feedcheck.base.figures import RED, TEAL, shade
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import format_duration, format_mb_s, percent, plural
from feedcheck.experiments.facts import CAUSES, gpus_table, mount_facts
from feedcheck.experiments.timeline_figures import over_time
from feedcheck.experiments.watch.ranks import rank_in_words
from feedcheck.experiments.watch.timeline import PASS_LEVEL
from feedcheck.experiments.watch.verdict import much_was_cached, storage_was_idle
from feedcheck.runs.watch_record import WORKER_STATES, Known, SpentOn, TimeShares, WatchSummary

SOURCES = {
    "server": "bytes from the NFS server, for all programs on this mount",
    "device": "bytes from the block device, for all programs",
    "job": "bytes that the job fetched from this disk",
    "delivered": "all that the job read, from storage or from RAM",
    "log": "as logged, for all programs",
}
_SPENT_ON: dict[SpentOn, str] = {
    "reading": "waiting for reads",
    "preparing": "preparing data",
    "writing": "writing",
    "nothing": "nothing to do with data",
    "unknown": "not known",
}
_KNOWN: dict[Known, str] = {
    "not_held_up": "GPUs NOT HELD UP",
    "idle_not_for_data": "GPUs IDLE, BUT NOT FOR LACK OF DATA",
}
#: A smaller fraction of the GPUs' time is not mentioned.
_LEAST_LOSS = 0.01
_SHORT_RECORDING_S = 20


def headline(summary: WatchSummary) -> list[str]:
    first = _KNOWN[summary.known] if summary.known else summary.verdict.upper()
    if summary.verdict != "inconclusive":
        first += f", with {summary.confidence} confidence"
    first += f" ({_extent(summary)})"
    if summary.known:
        first += ": inconclusive for the storage"
    if summary.cause and summary.findings:
        first += f": {CAUSES[summary.cause]}"
    if summary.shown_host and summary.verdict == "starved":
        first += f", on {summary.shown_host}"
    slowest = [rank for rank in summary.ranks if rank.rank == summary.starved_rank][:1]
    if slowest:
        first += f", at rank {summary.starved_rank}"
    held_up = [f"{rank_in_words(rank)} The other ranks waited for it." for rank in slowest]
    seen = (f"The figures below are {summary.shown_host}'s. " if summary.shown_host else "") + _seen(summary)
    workers = [f"Workers' time: {shares_in_words(summary.worker_time)}."] if summary.worker_time else []
    return [first + ("" if summary.complete else ": incomplete"), summary.reason, *held_up, seen, *workers]


def _extent(summary: WatchSummary) -> str:
    count = sum(host.gpus for host in summary.hosts) or len(summary.gpus)
    gpus, length = plural(count, "GPU"), format_duration(summary.elapsed_s)
    if summary.logs:
        return f"logs of {gpus} over {length}"
    servers = f" on {plural(len(summary.hosts), 'server')}" if summary.hosts else ""
    return f"watched {gpus}{servers} for {length}" if count else f"watched for {length}{servers} with no GPU"


def shares_in_words(shares: TimeShares) -> str:
    """It leaves out those that round to nothing."""
    named = [state for state in WORKER_STATES if getattr(shares, state) > _LEAST_LOSS / 2]
    return ", ".join(f"{percent(getattr(shares, state))} {state}" for state in named)


def _seen(summary: WatchSummary) -> str:
    seen = ["No reads were seen"]
    if summary.active_read_mb_s is not None:
        when = "from the first to the last" if summary.utilization is None else "while the GPUs were in use"
        seen = [f"Reads averaged {format_mb_s(summary.active_read_mb_s)} {when}"]
    elif summary.read_mb_s is not None:
        seen = [f"Reads averaged {format_mb_s(summary.read_mb_s)}"]
    if much_was_cached(summary):
        in_all = format_mb_s(known(summary.delivered_mb_s))
        seen.append(f"the job read {in_all} in all, so the rest came from the page cache or from other mounts")
    elif storage_was_idle(summary):
        seen.append("reads from the page cache are not counted")
    if summary.utilization is not None:
        took = f" took {summary.stalled_s:,.1f} s" if summary.stalls else ""
        seen.append(plural(summary.stall_count, "stall") + took)
    if summary.correlation is not None and summary.lag_s is not None:
        seen.append(f"correlation {summary.correlation:.2f} at a lag of {summary.lag_s:g} s")
    if "writes" not in summary.causes and reaches(summary.checkpoint_fraction, _LEAST_LOSS):
        seen.append(f"writing cost {percent(known(summary.checkpoint_fraction))} of the GPUs' time")
    if summary.warm_up_s:
        seen.append(f"{summary.warm_up_s:,.1f} s of warm-up are left out")
    if summary.cached_at_s is not None:
        seen.append(f"the data came from RAM after {summary.cached_at_s:,.0f} s")
    return "; ".join(seen) + "."


def answer_of(summary: WatchSummary) -> Answer:
    return Answer(
        lines=[*headline(summary), *_recording_in_words(summary)],
        tables=[hosts_table(summary), losses_table(summary), stalls_table(summary), gpus_table(summary)],
        next_steps=_next_steps(summary),
        notes=[warning.message for warning in summary.warnings],
        tone=summary.verdict,
    )


def _recording_in_words(summary: WatchSummary) -> list[str]:
    recording = summary.recording
    if recording is None or recording.path is None:
        return [f"NO RECORD was written. {recording.problem}"] if recording else []
    on = f" on {plural(recording.gpus, 'GPU')}" if summary.gpus else ""
    said = (
        f"Recorded {format_duration(recording.seconds)} of training{on} in {recording.path}. "
        f"It accounts for {percent(recording.coverage)} of the job's bytes."
    )
    if not summary.gpus:
        said += " It counts each training process as a GPU."
    if recording.seconds < _SHORT_RECORDING_S:
        said += " That is short, so its rate may be off by 10 % or more: a minute is better."
    if recording.gpu_rate is None:
        said += " It has no gpu_rate, since the job did not show what its GPUs would take if they never waited."
    return [said, *recording.warnings]


def _next_steps(summary: WatchSummary) -> list[NextStep]:
    """The headline has the evidence of the first finding."""
    first, others = summary.findings[:1], summary.findings[1:]
    steps = [NextStep(each.advice) for each in first] + [NextStep(f"{x.evidence} {x.advice}") for x in others]
    if summary.verdict == "starved" and not steps:
        steps.append(NextStep("To find the cause, run feedcheck run on this data when the job is over."))
    if (recording := summary.recording) and recording.path:
        command = ["feedcheck", "run", summary.data, "--workload", recording.path, "--gpus", str(recording.gpus)]
        text = "To test any storage with this job, name its data there, and any number of GPUs."
        if recording.gpu_rate is None:
            text += " First add gpu_rate to the record: the samples/s of a GPU that never waits."
        steps.append(NextStep(text, shlex.join(command)))
    elif summary.known or (summary.complete and not summary.gpus):
        how = "cold reads" if summary.gpus else "emulated ones"
        text = f"To find out whether the storage alone can keep GPUs busy, test it with {how} when the job is over."
        steps.append(NextStep(text, f"feedcheck run {shlex.quote(summary.data)}"))
    return steps


def hosts_table(summary: WatchSummary, most: int = 16) -> Table:
    """The least busy servers, of a watch on several."""
    hosts = sorted(summary.hosts, key=lambda host: (host.verdict == "fed", host.utilization or 0))[:most]
    rows = [
        [
            x.name,
            x.verdict,
            str(x.gpus),
            format_fraction(x.utilization),
            number(x.read_mb_s),
            CAUSES[x.cause] if x.cause else NOT_MEASURED,
        ]
        for x in hosts
    ]
    return Table(["Server", "Verdict", "GPUs", "Utilization", "Read MB/s", "Cause"], rows)


def losses_table(summary: WatchSummary) -> Table:
    were_busy = summary.verdict == "fed" or summary.known == "not_held_up"
    lost = sorted(summary.lost_fractions.items(), key=lambda item: -item[1])
    rows = [[_SPENT_ON[kind], format_fraction(fraction)] for kind, fraction in lost if fraction >= _LEAST_LOSS]
    return Table(["While the GPUs were idle", "Share of all time"], [] if were_busy else rows)


def stalls_table(summary: WatchSummary, most: int = 10) -> Table:
    longest = sorted(summary.stalls, key=lambda stall: -stall.duration_s)[:most]
    return Table.of(
        [
            {
                "Stall at s": number(stall.start_s, 1),
                "Lasted s": number(stall.duration_s, 1),
                "Utilization": format_fraction(stall.utilization),
                "Read MB/s": number(stall.read_mb_s),
                "Write MB/s": number(stall.write_mb_s),
                "CPU": format_fraction(stall.cpu_fraction),
                "I/O wait": format_fraction(stall.io_wait_fraction),
                "Spent on": NOT_MEASURED if stall.spent_on == "unknown" else _SPENT_ON[stall.spent_on],
            }
            for stall in sorted(longest, key=lambda stall: stall.start_s)
        ]
    )


def watch_figures(summary: WatchSummary, timeline: pa.Table) -> dict[str, go.Figure]:
    saw_gpus = not np.isnan(timeline["utilization"].to_numpy()).all()
    figures = over_time(timeline, PASS_LEVEL if saw_gpus else None)
    _mark_stalls_and_caching(figures["timeline"], summary)
    return figures


def _mark_stalls_and_caching(figure: go.Figure, summary: WatchSummary) -> None:
    spans = sorted(summary.stalls, key=lambda stall: -stall.duration_s)[:100]
    shapes = [shade(stall.start_s, stall.start_s + stall.duration_s, RED, 0.1) for stall in spans]
    figure.update_layout(shapes=[*figure.layout.shapes, *shapes])
    if summary.cached_at_s is not None:
        figure.add_vline(summary.cached_at_s, line={"color": TEAL, "dash": "dash"}, annotation_text="from RAM", row=1)


def watch_facts(summary: WatchSummary) -> dict[str, dict[str, str]]:
    settings = {"Reads": SOURCES[summary.read_source], "Interval": f"{summary.interval_s:g} s"}
    if logs := summary.logs:
        settings |= {"GPUs": logs.gpus, "Reads": logs.reads}
    if summary.workers is not None:
        settings["Workers"] = f"{summary.workers} for each training process"
    if supply := summary.supply:
        settings["Known ceiling"] = format_mb_s(supply.mb_s) + (f", from {supply.run}" if supply.run else ", as given")
    if summary.command:
        settings |= {
            "Program": summary.command[0],
            "Exit status": NOT_MEASURED if summary.exit_status is None else str(summary.exit_status),
        }
    return {"Storage": {"Data": summary.data, **mount_facts(summary.mount)}, "Settings": settings}
