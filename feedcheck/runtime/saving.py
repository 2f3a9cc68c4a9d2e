"""Carries out an experiment whose result is a run folder."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from feedcheck.base.errors import Fault, FeedcheckError, Interrupted
from feedcheck.base.progress import Listener, Progress
from feedcheck.runs import folder as run_folder
from feedcheck.runs.record import Moment, Saved
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment, FollowUp, Resolved, conduct
from feedcheck.runtime.failover.plan import FailoverPlan
from feedcheck.runtime.group import Member

S = TypeVar("S", bound=Resolved)


def conduct_and_save(
    experiment: Experiment[S, Any, Any],
    resolved: S,
    out: str | None,
    tell: Listener,
    failover: FailoverPlan | None = None,
    cluster: Cluster | None = None,
    member: Member | None = None,
) -> Path:
    """Returns the folder. An error or an interrupt that leaves measurements carries the folder too.

    A save that fails does not stop the experiment. If the last one fails, the error carries the summary as `unsaved`.
    """
    with run_folder.new_folder(out) as folder:
        saver = _Saver(folder)
        try:
            conduct(experiment, resolved, folder, tell, saver.keep, failover, cluster, member)
            if cluster and len(cluster) > 1 and not saver.failure:
                _follow_up(experiment, resolved, saver, tell, cluster, is_alone=member is None)
            if saver.failure:
                raise saver.failure
        except (KeyboardInterrupt, FeedcheckError) as error:
            if not saver.unsaved and not (folder / run_folder.SUMMARY).exists():
                raise
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(folder, saver.unsaved) from None
            error.folder, error.unsaved = folder, saver.unsaved
            raise
        return folder


def _follow_up(
    experiment: Experiment[S, Any, Any],
    resolved: S,
    saver: "_Saver",
    tell: Listener,
    cluster: Cluster,
    is_alone: bool,
) -> None:
    """Runs the follow-ups one after another. The summary is incomplete until the last has ended.

    They need the storage to themselves, so none is run for an experiment that has others beside it.
    """
    if not (whole := saver.latest):
        return
    done: list[tuple[FollowUp[S], Saved]] = []
    began_s = time.monotonic()

    def save(complete: bool = False, error: str | None = None) -> None:
        elapsed_s = whole.elapsed_s + time.monotonic() - began_s
        summary = experiment.joined(resolved, whole, done)
        saver.keep(summary.changed(complete=complete, error=error, elapsed_s=elapsed_s), None)

    try:
        for each in experiment.follow_ups(resolved, whole) if is_alone else ():
            save()
            tell(Progress(each.doing, final=True))
            hosts = cluster.only(cluster.names[rank] for rank in each.ranks)
            with run_folder.new_folder(str(saver.folder / each.name)) as folder:
                own = _Saver(folder)
                conduct(experiment, each.resolved, folder, tell, own.keep, cluster=hosts)
            done += [(each, own.latest)] if own.latest else []
    except KeyboardInterrupt:
        save(error="Interrupted.")
        raise
    except FeedcheckError as error:
        save(error=error.shareable_message)
        raise
    save(complete=True)


@dataclass
class _Saver:
    folder: Path
    latest: Saved | None = None
    #: The latest summary and why it is not on disk, or None if it is.
    unsaved: Saved | None = None
    failure: Fault | None = None

    def keep(self, summary: Saved, timeline: Sequence[Moment] | None) -> None:
        self.latest = summary
        try:
            if timeline is not None:
                run_folder.save_timeline(self.folder, timeline)
            run_folder.save_summary(self.folder, summary)
            self.unsaved, self.failure = None, None
        except Fault as failure:
            self.unsaved, self.failure = summary.shareable(), failure
