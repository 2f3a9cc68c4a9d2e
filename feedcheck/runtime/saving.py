"""Carries out an experiment whose result is a run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from feedcheck.base.errors import Fault, FeedcheckError, Interrupted
from feedcheck.base.progress import Listener
from feedcheck.runs import folder as run_folder
from feedcheck.runs.record import Moment, Saved
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment, Resolved, conduct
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
        keeper = _Keeper(folder)
        try:
            conduct(experiment, resolved, folder, tell, keeper.keep, failover, cluster, member)
            if keeper.failure:
                raise keeper.failure
        except (KeyboardInterrupt, FeedcheckError) as error:
            if not keeper.unsaved and not (folder / run_folder.SUMMARY).exists():
                raise
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(folder, keeper.unsaved) from None
            error.folder, error.unsaved = folder, keeper.unsaved
            raise
        return folder


@dataclass
class _Keeper:
    folder: Path
    #: The latest summary and why it is not on disk, or None if it is.
    unsaved: Saved | None = None
    failure: Fault | None = None

    def keep(self, summary: Saved, timeline: Sequence[Moment] | None) -> None:
        try:
            if timeline is not None:
                run_folder.save_timeline(self.folder, timeline)
            run_folder.save_summary(self.folder, summary)
            self.unsaved, self.failure = None, None
        except Fault as failure:
            self.unsaved, self.failure = summary.shareable(), failure
