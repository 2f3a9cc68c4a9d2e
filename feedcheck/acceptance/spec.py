"""Reads a spec, and refuses all that can be known to be wrong before anything is measured."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from feedcheck.acceptance.baseline import BASELINE_LIMIT, BaselineTest
from feedcheck.acceptance.events import events_in
from feedcheck.acceptance.keys import ParsedCheck, as_keys, check_shared_keys, parse_check, subject_of
from feedcheck.acceptance.together import require_sound_groups
from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import (
    fill,
    found_from,
    key_of,
    keyed,
    option,
    paragraphs,
    text,
)
from feedcheck.base.paths import absolute, fixed_part
from feedcheck.base.text_files import read_text
from feedcheck.base.units import either, plural
from feedcheck.catalogs.toml_file import parse_toml
from feedcheck.experiments.kind import AnyCheckable
from feedcheck.experiments.limit import AnyLimit
from feedcheck.experiments.table import CHECKABLE, kind_of, load
from feedcheck.monitors.ontap.client import OntapClient
from feedcheck.runs.record import Saved
from feedcheck.runtime.cluster import Cluster, this_host
from feedcheck.runtime.experiment import Resolved
from feedcheck.runtime.failover.actions import nobody_can_answer
from feedcheck.runtime.failover.plan import FailoverPlan, PlannedEvent

MAX_CHECKS = 1000
#: Without a duration, the load goes on for this long after the last event is due.
_AFTER_EVENTS_S = 60.0


@dataclass(frozen=True)
class Check:
    name: str
    data: tuple[str, ...]
    subject: AnyCheckable
    #: The experiment's settings, resolved. Only the experiment looks into them.
    resolved: Resolved
    #: Each limit, with the value that is promised.
    limits: Mapping[AnyLimit, float]
    mount_type: str | None = None
    #: An earlier check's name, or a stored summary.
    baseline: str | Saved | None = None
    description: str | None = None
    #: None unless it has events, or a limit on outages.
    failover: FailoverPlan | None = None
    #: The number of servers that its promises are for, if it names one.
    servers: int | None = None
    #: It says that its limit on outages is meant without a failover.
    soak: bool = False
    #: The hosts that it runs on.
    cluster: Cluster = field(default_factory=this_host)
    #: Whether the spec gave it a part of the test's hosts.
    has_own_hosts: bool = False
    #: The name of the group of checks that run at the same time as it.
    together: str | None = None
    #: The array's address, and the file of its certificate. It gets the user's ONTAP login, which needs permission.
    ontap: str | None = None
    ontap_ca: str | None = None

    @property
    def own_hosts(self) -> list[str] | None:
        return list(self.cluster.names) if self.has_own_hosts else None

    @property
    def events(self) -> tuple[PlannedEvent, ...]:
        return self.failover.events if self.failover else ()

    @property
    def own_code(self) -> str | None:
        """The Python function of the spec's own that it runs, as FILE.py:FUNCTION."""
        return self.subject.own_code(self.resolved)

    @property
    def workload_text(self) -> str | None:
        """What the workload file says, if it names one."""
        return self.subject.workload_text(self.resolved)

    def why_not_allowed(self, allow_commands: bool, flag: str) -> str | None:
        """Says why it may not be run, or gives None. `flag` is the flag that would allow the spec's code to run."""
        if self.own_code and not allow_commands:
            return f"its reader runs the Python code in {self.own_code}. Read that file, then add {flag}."
        if self.ontap and not allow_commands:
            return f"it sends your ONTAP login to {self.ontap}. If that is your array, add {flag}."
        for event in self.events:
            if event.command and not allow_commands:
                return f"the event {event.name!r} runs a command. Read them all with accept --dry-run, then add {flag}."
            if event.prompt and nobody_can_answer():
                return f"the event {event.name!r} asks the operator, and there is no input. Run it in a terminal."
        return None

    @property
    def missing_failover(self) -> str | None:
        """Readers take a passed limit on outages to mean that something failed over, unless the check says not."""
        if self.events or self.soak or not any(limit.needs_outages for limit in self.limits):
            return None
        return "It limits outages, but has no event. Add a [[check.event]], or soak = true if no failover is meant."

    @property
    def paths(self) -> list[str]:
        return [*self.subject.datasets(self.resolved), *self.subject.scratch_folders(self.resolved)]


def _parse_texts(value: object) -> tuple[str, ...]:
    """An array of several controllers has several serial numbers."""
    return tuple(map(text, value if isinstance(value, list) and value else [value]))


@dataclass(frozen=True)
class Heading:
    """The keys that are the spec's own, which its checks do not inherit."""

    #: The test's name. By default, the file's.
    name: str | None = option(None, text)
    #: Who buys the storage.
    customer: str | None = option(None, text)
    #: Who sells it.
    vendor: str | None = option(None, text)
    #: Text for the sign-off page, which may have several lines.
    description: str | None = option(None, paragraphs)
    #: The array's model, as one text or a list.
    array_model: tuple[str, ...] = option((), _parse_texts)
    #: Its serial numbers, likewise.
    array_serial: tuple[str, ...] = option((), _parse_texts)
    #: Its firmware, likewise.
    array_firmware: tuple[str, ...] = option((), _parse_texts)


@dataclass(frozen=True)
class Spec:
    path: Path
    text: str
    name: str
    heading: Heading
    cluster: Cluster
    checks: list[Check]
    #: The earlier test that all its checks are held to.
    baseline: BaselineTest | None = None

    def promises_of(self, check: Check) -> list[str]:
        own = [limit.promise_in_words(promised) for limit, promised in check.limits.items()]
        return [*own, self.baseline.promise] if self.baseline else own


def load_spec(path: Path, cluster: Cluster | None = None, stored_text: str | None = None) -> Spec:
    """With `stored_text`, the file is not read, and only gives the folder from which the spec's paths start."""
    cluster = cluster or this_host()
    spec_text = read_text(path) if stored_text is None else stored_text
    shared = keyed(parse_toml(spec_text, path), f"{path}:")
    tables = shared.pop("check", None) or shared.pop("checks", None)
    heading = fill(Heading, {x.name: shared.pop(x.name, None) for x in fields(Heading)}, lambda key: f"{path}: {key}")
    if shared.keys() & {"event", "events"}:
        raise InputError(f"{path}: an event belongs to a check. Begin it with [[check.event]], below that check.")
    check_shared_keys(shared, tables if isinstance(tables, list) else [], f"{path}:")
    if not isinstance(tables, list) or not tables:
        raise InputError(f"{path}: no checks. Begin each with a line [[check]], in double brackets.")
    if len(tables) > MAX_CHECKS:
        raise InputError(f"{path}: {len(tables):,} checks, over the limit of {MAX_CHECKS:,}. Split the spec.")
    checks: dict[str, Check] = {}
    some_have_baselines = any(key_of(key) == "baseline" for x in tables if isinstance(x, Mapping) for key in x)
    for place, table in enumerate(tables, start=1):
        where = f"{path}: check {place}:"
        own = keyed(table, where)
        events = events_in(own.pop("event") if "event" in own else own.pop("events", []), where)
        inherited = dict(shared)
        if some_have_baselines and "baseline" not in {*shared, *own}:
            inherited.pop("max_loss", None)
        parsed = parse_check(subject_of([*shared, *own]), own, where, inherited)
        own_name = parsed.common.name or f"check {place}"
        try:
            if own_name in checks:
                raise InputError(f"the name {own_name!r} is taken. Give each check its own.")
            check = _resolved(own_name, parsed, events, path.parent, cluster)
            checks[own_name] = _with_baseline(check, parsed.common.baseline, path.parent, checks)
        except InputError as error:
            raise InputError(f"{where} {as_keys(str(error), parsed.subject)}") from None
    _keep_out_of_datasets(list(checks.values()), path)
    require_sound_groups(list(checks.values()), path)
    return Spec(path, spec_text, heading.name or path.stem, heading, cluster, list(checks.values()))


def _keep_out_of_datasets(checks: Sequence[Check], path: Path) -> None:
    datasets = {os.path.normpath(fixed_part(x)) for check in checks for x in check.subject.datasets(check.resolved)}
    for place, check in enumerate(checks, start=1):
        for folder in check.subject.scratch_folders(check.resolved):
            if folder in check.data and datasets & {str(each) for each in (Path(folder), *Path(folder).parents)}:
                raise InputError(
                    f"{path}: check {place}: {folder} lies in a dataset of this spec, which feedcheck only reads. "
                    "Give this check a data line of its own, with a folder beside the dataset."
                )


def limit_named(name: str) -> AnyLimit | None:
    limits = [BASELINE_LIMIT, *(limit for subject in CHECKABLE.values() for limit in subject.limits)]
    return next((limit for limit in limits if limit.name == name), None)


def require_servers(promised: int | None, cluster: Cluster) -> None:
    """Ranks on one machine share its network link and its cache, so they are one server."""
    if not promised:
        return
    ranks, servers = len(cluster), len({machine.hostname for machine in cluster.machines()})
    if servers != promised or ranks != promised:
        how = "on one server" if promised == 1 else "with that many --hosts, or with --mpi and one rank on each"
        who = f"{ranks} ranks on {plural(servers, 'server')}" if ranks != servers else str(servers)
        raise InputError(f"it is for {plural(promised, 'server')}, and {who} would run it. Run it {how}.")


def _resolved(
    name: str, parsed: ParsedCheck, events: tuple[PlannedEvent, ...], folder: Path, cluster: Cluster
) -> Check:
    """Files that a spec names are found from its own folder."""
    subject, settings, common = parsed.subject, found_from(folder, parsed.settings), found_from(folder, parsed.common)
    if common.hosts:
        cluster = cluster.only(common.hosts)
    if common.ontap:
        OntapClient(common.ontap, common.ontap_ca)  # It refuses a missing login or certificate, and sends nothing.
    if not (data := tuple(absolute(each, folder) for each in parsed.common.data)):
        raise InputError('data is missing. Add a line like data = "/mnt/data", above the first [[check]].')
    if events:
        settings = _long_enough_for(events, subject, settings)
    for limit, promised in parsed.limits.items():
        settings = limit.adjust(settings, promised, len(cluster))
    resolved = subject.resolve(data, settings, cluster)
    if events:
        resolved = subject.for_events(resolved)
    if common.together:
        resolved = subject.for_together(resolved)
    limits = parsed.limits or subject.default_limits(resolved)
    for limit, promised in limits.items():
        if lacking := limit.lacks(resolved, promised):
            if common.servers != len(cluster):
                require_servers(common.servers, cluster)  # What it lacks may be only the other servers.
            raise InputError(f"{limit.name} needs {lacking}.")
        if common.together and limit.name in subject.limits_measured_alone:
            raise InputError(f"{limit.name} is not measured beside other loads. Move it to a check without together.")
        if limit.needs_events and not events:
            raise InputError(f"{limit.name} needs an event to recover from. Add a [[check.event]] below the check.")
    failover = None
    if events or any(limit.needs_outages for limit in limits):
        # A little longer than is allowed, so that a recovery which is too slow is seen to be so.
        allowed_s = [1.25 * promised + 10 for limit, promised in limits.items() if limit.needs_events]
        failover = FailoverPlan(
            events, folder.absolute(), common.recovered_share, max(allowed_s, default=_AFTER_EVENTS_S)
        )
    return Check(
        name,
        data,
        subject,
        resolved,
        limits,
        mount_type=common.mount_type,
        description=common.description,
        failover=failover,
        servers=common.servers,
        soak=common.soak,
        cluster=cluster,
        has_own_hosts=bool(common.hosts),
        together=common.together,
        ontap=common.ontap,
        ontap_ca=common.ontap_ca,
    )


def _long_enough_for(events: Sequence[PlannedEvent], subject: AnyCheckable, settings: Any) -> Any:
    if lacking := subject.lacks_for_events(settings):
        raise InputError(f"events need {lacking}.")
    if settings.duration and events[-1].at_s >= settings.duration:
        raise InputError(
            f"the event {events[-1].name!r} is due at {events[-1].at_s:g} s, and the duration is "
            f"{settings.duration:g} s. Give a longer duration."
        )
    return replace(settings, duration=settings.duration or events[-1].at_s + _AFTER_EVENTS_S)


def _with_baseline(check: Check, name: str | None, folder: Path, earlier: Mapping[str, Check]) -> Check:
    comparing = [limit for limit in check.limits if limit.needs_baseline]
    if name is None:
        if comparing:
            raise InputError(
                f"{comparing[0].name} needs a baseline line, with an earlier check's name or a run folder. To hold "
                "every check to an earlier test, drop it and use accept --baseline."
            )
        return check
    if not comparing:
        if not (able := [limit for limit in check.subject.limits if limit.needs_baseline]):
            raise InputError("this kind of check takes no baseline line. Drop it, and use accept --baseline.")
        names, example = either([limit.name for limit in able]), f"{able[0].name} = {able[0].unit.example}"
        raise InputError(f"baseline is used only by {names}. Add a line like {example}.")
    if name not in earlier and not (folder / name).exists():
        fix = suggestion(name, earlier) if earlier else "Put that check first."
        raise InputError(f"baseline: {name!r} is neither an earlier check nor a run folder. {fix}")
    stored = None if name in earlier else load(folder / name)[1]
    if (kind_of(stored).checkable if stored else earlier[name].subject) is not check.subject:
        fix = f"Name a check like this one, or a folder of feedcheck {check.subject.command}."
        raise InputError(f"baseline: {name!r} is of another kind. {fix}")
    if mismatch := check.subject.baseline_mismatch(check.resolved, stored or earlier[name].resolved):
        raise InputError(f"baseline: {name!r} {mismatch}.")
    return replace(check, baseline=stored or name)
