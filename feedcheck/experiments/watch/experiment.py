"""A watch as an experiment: how it is run and shown, and how two are compared."""

from collections.abc import Collection

from feedcheck.experiments.comparison import Change, Comparable, Facts, Figure, change_between, common_facts, matched
from feedcheck.experiments.facts import nfs_table
from feedcheck.experiments.kind import Kind
from feedcheck.experiments.watch import answer
from feedcheck.experiments.watch.conclude import conclude, with_verdict
from feedcheck.experiments.watch.evidence import WatchEvidence
from feedcheck.experiments.watch.plan import measure
from feedcheck.experiments.watch.verdict import much_was_cached, storage_was_idle
from feedcheck.runs.watch_record import WORKER_STATES, WatchSummary
from feedcheck.runtime.experiment import Experiment


def _figures(watch: WatchSummary) -> list[Figure]:
    measured = (
        ("utilization", watch.utilization, "fraction", watch.utilization_interval),
        ("active_read_mb_s", watch.active_read_mb_s, "MB/s", watch.active_read_interval),
    )
    return [Figure(name, value, unit, interval) for name, value, unit, interval in measured if value and interval]


def _changes(before: WatchSummary, after: WatchSummary) -> list[Change]:
    return [change_between(*pair) for pair in matched(_figures(before), _figures(after))]


def _reservation(watch: WatchSummary, metrics: Collection[str]) -> str | None:
    if not watch.complete:
        return "is incomplete"
    if watch.cached_at_s is not None:
        return "had its data in RAM for part of the time"
    return "read much from the page cache or from other mounts" if much_was_cached(watch) else None


def _why_no_figures(watch: WatchSummary) -> str | None:
    if _figures(watch):
        return None
    if storage_was_idle(watch):
        return "read next to nothing from the storage. Watch it while it trains on data that is not in the page cache"
    return "has no steady figure for the GPUs or the reads. Watch it for longer, while the job trains"


def _facts(watch: WatchSummary) -> Facts:
    job = watch.model_dump(include={"data", "workers", "verdict", "cause", "read_source"})
    job |= {"command": next(iter(watch.command), None), "gpus": len(watch.gpus)}
    return {"job": job, **({} if watch.logs else common_facts(watch))}


def _load(watch: WatchSummary) -> dict[str, object]:
    mount_type = watch.mount and watch.mount.kind
    return {"the command": next(iter(watch.command), None), "gpus": len(watch.gpus), "mount type": mount_type}


WATCHES = Comparable(
    _figures, _changes, _reservation, _facts, common="measured figure", load=_load, why_no_figures=_why_no_figures
)
WATCH = Experiment(WatchEvidence, measure, conclude)
KIND = Kind(
    WatchSummary,
    rows="stalls",
    answer=answer.answer_of,
    comparable=WATCHES,
    facts=answer.watch_facts,
    figures=answer.watch_figures,
    template="watch.html",
    template_values={
        "nfs_table": nfs_table,
        "stalls_table": answer.stalls_table,
        "losses_table": answer.losses_table,
        "hosts_table": answer.hosts_table,
        "shares_in_words": answer.shares_in_words,
        "worker_states": WORKER_STATES,
    },
    # One without a reason was killed, or is still going.
    concluded=lambda watch, timeline: watch if watch.reason else with_verdict(watch, timeline),
)
