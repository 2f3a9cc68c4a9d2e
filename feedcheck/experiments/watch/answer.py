"""The sentences and tables of a watch."""

from feedcheck.base.answer import Answer, NextStep, Table, number, share
from feedcheck.base.units import format_mb_s, plural
from feedcheck.experiments.facts import gpus_table
from feedcheck.runs.watch_record import WatchSummary

SOURCES = {
    "server": "bytes from the NFS server, for all programs on this mount",
    "device": "bytes from the block device, for all programs",
    "job": "bytes that the job fetched from this disk",
    "delivered": "all that the job read, from storage or from RAM",
}


def headline(summary: WatchSummary) -> list[str]:
    sure = "" if summary.verdict == "inconclusive" else f", with {summary.confidence} confidence"
    first = (
        f"{summary.verdict.upper()}{sure} (watched {plural(len(summary.gpus), 'GPU')} for {summary.elapsed_s:,.0f} s)"
    )
    seen = ["No reads were seen" if summary.read_mb_s is None else f"Reads averaged {format_mb_s(summary.read_mb_s)}"]
    if summary.utilization is not None:
        seen.append(
            plural(summary.stall_count, "stall") + (f" took {summary.stalled_s:.1f} s" if summary.stalls else "")
        )
    if summary.correlation is not None:
        seen.append(f"correlation {summary.correlation:.2f} at a lag of {summary.lag_s:g} s")
    if summary.cached_at_s is not None:
        seen.append(f"the data came from RAM after {summary.cached_at_s:,.0f} s")
    return [first + ("" if summary.complete else ": incomplete"), summary.reason, "; ".join(seen) + "."]


def answer_of(summary: WatchSummary) -> Answer:
    step = "Watching has no stages to compare. To find the cause, run feedcheck run on this data when the job is over."
    return Answer(
        lines=headline(summary),
        tables=[stalls_table(summary), gpus_table(summary)],
        next_steps=[NextStep(step)] if summary.verdict == "starved" else [],
        notes=[warning.message for warning in summary.warnings],
        tone=summary.verdict,
    )


def stalls_table(summary: WatchSummary, most: int = 10) -> Table:
    longest = sorted(summary.stalls, key=lambda stall: -stall.duration_s)[:most]
    return Table(
        ["Stall at s", "Lasted s", "Utilization", "Read MB/s", "CPU", "I/O wait"],
        [
            [
                number(stall.start_s, 1),
                number(stall.duration_s, 1),
                share(stall.utilization),
                number(stall.read_mb_s),
                share(stall.cpu_fraction),
                share(stall.io_wait_fraction),
            ]
            for stall in sorted(longest, key=lambda stall: stall.start_s)
        ],
    )
