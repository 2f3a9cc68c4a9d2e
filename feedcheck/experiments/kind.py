"""All that the rest of feedcheck knows of an experiment: how its summary is opened, shown, compared and judged.

Each experiment's `experiment.py` has one `KIND`, and `table.py` lists them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.base.answer import Answer, Table
from feedcheck.base.errors import InputError
from feedcheck.experiments.comparison import Comparable
from feedcheck.experiments.limit import Limit, ResolvedT, SettingsT, SummaryT
from feedcheck.experiments.location import locate
from feedcheck.experiments.readiness import Ask, Estimate, Readiness
from feedcheck.runs.environment_record import Host, Mount
from feedcheck.runs.storage_record import StatedCache
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment


@dataclass(frozen=True)
class SignOffFacts:
    """What the sign-off page shows of a check's run, beyond what every summary has."""

    figures: Table
    has_timeline: bool = False
    hosts: Sequence[Host] = ()
    other_mounts: Sequence[Mount | None] = ()
    other_gpus: Sequence[str] = ()
    #: For the first page, in words: the GPUs and their rate, and the sizes of the data and of a checkpoint.
    gpus: str | None = None
    data: str | None = None
    checkpoint: str | None = None
    #: By a result's name, the load that a promise of it must state.
    loads: Mapping[str, str] = field(default_factory=dict)


class Checkable(ABC, Generic[SettingsT, ResolvedT, SummaryT]):
    """An experiment as a spec's check sees it. To the check, its settings and its summary are opaque."""

    #: The command that runs it alone.
    command: str
    #: A check that has this key, one of its options, runs this experiment. A check with no such key runs training.
    key: str | None = None
    #: A line with that key, as it would be typed.
    example: str = ""
    experiment: Experiment[ResolvedT, Any, SummaryT]
    #: The dataclass of its options, which are keys of the spec.
    settings: type[SettingsT]
    limits: Sequence[Limit[SettingsT, ResolvedT, SummaryT]]
    #: Groups of options that set the same thing. A check that gives one of a group takes none from the spec.
    rivals: Sequence[Sequence[str]] = ()
    #: The limits whose figures are not measured under the other loads of a group.
    limits_measured_alone: Sequence[str] = ()

    # Reading the spec.

    @abstractmethod
    def resolve(self, data: tuple[str, ...], settings: SettingsT, cluster: Cluster, /) -> ResolvedT:
        """Fills in the defaults, and refuses what cannot work. It asks the cluster for what depends on a host."""

    def unused(self, settings: SettingsT, /) -> Iterable[str]:
        """Names the options that these settings have no use for. A check does not inherit those."""
        return ()

    def default_limits(self, resolved: ResolvedT, /) -> Mapping[Limit[SettingsT, ResolvedT, SummaryT], float]:
        """The limits of a check that names none."""
        fitting = next(limit for limit in self.limits if not limit.lacks(resolved, 1))
        raise InputError(f"nothing is promised. Add a limit, like {fitting.name} = {fitting.unit.example}.")

    def lacks_for_events(self, settings: SettingsT, /) -> str | None:
        """What the settings lack to give events one steady load, if anything."""
        return "a steady load, which this kind of check does not have"

    def for_events(self, resolved: ResolvedT, /) -> ResolvedT:
        """The settings as they must be if events will happen meanwhile."""
        return resolved

    def for_together(self, resolved: ResolvedT, /) -> ResolvedT:
        """The settings as they must be beside other checks. It raises `InputError` unless they give one steady load.

        Its plan must then keep in step with `session.member`.
        """
        raise InputError("together needs a steady load, which this kind of check does not have. Drop that line.")

    def uses_real_gpus(self, resolved: ResolvedT, /) -> bool:
        return False

    def baseline_mismatch(self, resolved: ResolvedT, baseline: ResolvedT | SummaryT, /) -> str | None:
        """Why it does not compare with this earlier check or stored run, if so."""
        return None

    def other_settings(self, resolved: ResolvedT, baseline: SummaryT, /) -> str | None:
        """How the settings of its load differ from those of its run in an earlier test, if they do."""
        return None

    def like_baseline(self, resolved: ResolvedT, baseline: SummaryT, /) -> ResolvedT:
        """The settings, with whatever the baseline chose by itself and must be the same for a comparison."""
        return resolved

    def gpu_model(self, of: ResolvedT | SummaryT, /) -> str | None:
        """The GPU that sets its load, if any."""
        return None

    # Before it runs.

    #: What a worker calls to find each of its `datasets`.
    locate_dataset = staticmethod(locate)

    @abstractmethod
    def datasets(self, resolved: ResolvedT, /) -> Sequence[str]:
        """The user's data that it reads."""

    @abstractmethod
    def scratch_folders(self, resolved: ResolvedT, /) -> Sequence[str]:
        """The folders that it writes to on the storage under test."""

    def own_code(self, resolved: ResolvedT, /) -> str | None:
        """The user's own Python function that it will run, as FILE.py:FUNCTION."""
        return None

    def workload_text(self, resolved: ResolvedT, /) -> str | None:
        """What its workload file says, if it names one."""
        return None

    def look(self, resolved: ResolvedT, ask: Ask, /) -> Readiness:
        """Finds out what a dry run can. It raises `InputError` for what would end the run."""
        return Readiness()

    @abstractmethod
    def estimate(self, resolved: ResolvedT, /) -> Estimate:
        """How long it will run."""

    def undecidable(self, resolved: ResolvedT, /) -> str | None:
        """Why `reservation` is sure to arise, if it is."""
        return None

    # Judging its summary.

    @abstractmethod
    def reservation(self, summary: SummaryT, /) -> str | None:
        """Why its rates cannot be trusted, if so."""

    def why_overstated_beside_others(self, summary: SummaryT, /) -> str | None:
        """Why a rate may not hold under the other checks' loads, although it was measured beside them."""
        return None

    def why_no_load(self, summary: SummaryT, /) -> str | None:
        """Why its load may not have reached the storage, if so."""
        return self.reservation(summary)

    def why_overstated(self, summary: SummaryT, /) -> str | None:
        """Why reads of the user's data may have been easier than a contract means, if so."""
        return None

    @abstractmethod
    def mounts(self, summary: SummaryT, /) -> Sequence[Mount]:
        """The mounts that `mount_type` is held against."""

    def mounts_reservation(self, summary: SummaryT, /) -> str | None:
        """Why `mounts` may not list all the mounts that it measured, if so."""
        return None

    def array_cache(self, summary: SummaryT, /) -> StatedCache | None:
        """What the user stated of the array's cache."""
        return None

    @abstractmethod
    def scope(self, summary: SummaryT, /) -> str:
        """Says in a sentence how far its result reaches."""

    @abstractmethod
    def sign_off(self, summary: SummaryT, /) -> SignOffFacts: ...


AnyCheckable = Checkable[Any, Any, Any]


@dataclass(frozen=True)
class Kind(Generic[SummaryT]):
    #: The record that it saves as `summary.json`. That record's `kind` is its name.
    summary: type[SummaryT]
    #: The list in the summary that `Run.table()` gives.
    rows: str
    answer: Callable[[SummaryT], Answer]
    comparable: Comparable[SummaryT]
    #: None if a spec cannot run it.
    checkable: Checkable[Any, Any, SummaryT] | None = None
    #: Groups of named facts, for the foot of its page.
    facts: Callable[[SummaryT], dict[str, dict[str, str]]] = lambda summary: {}
    #: Takes a summary and its timeline. The plot named `timeline` also goes on a sign-off page.
    figures: Callable[[SummaryT, pa.Table], dict[str, go.Figure]] = lambda summary, timeline: {}
    compared_figures: Callable[[Sequence[SummaryT]], dict[str, go.Figure]] = lambda summaries: {}
    #: Its page in `reports/templates`, and the names that the page uses. The default shows the answer and the plots.
    template: str = "measured.html"
    template_values: Mapping[str, object] = field(default_factory=dict)
    #: Takes a stored summary and its timeline, and draws any conclusions that a killed run left undrawn.
    concluded: Callable[[SummaryT, pa.Table], SummaryT] = lambda summary, timeline: summary
