"""Looks at a spec's mounts, data and free space before anything is measured."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedcheck.acceptance.comparison import ANOTHER_KIND, why_not_in_baseline
from feedcheck.acceptance.judge import mount_result
from feedcheck.acceptance.keys import as_keys
from feedcheck.acceptance.record import EXIT_STATUS, CheckOutlook, Outlook, worst
from feedcheck.acceptance.spec import Check, Spec, require_servers
from feedcheck.acceptance.together import groups_of, shared_data
from feedcheck.analysis.host_differences import differences_in_words
from feedcheck.base.errors import FeedcheckError, InputError
from feedcheck.base.progress import Listener, Progress, ignore
from feedcheck.base.units import MB, format_bytes
from feedcheck.experiments.baseline import measured_differently
from feedcheck.experiments.every_host import hosts_with, require_one_kind_of_mount
from feedcheck.experiments.limit import MB_S
from feedcheck.experiments.location import locate_folder, mount_of_empty_parent
from feedcheck.experiments.table import kind_of
from feedcheck.monitors.machine import require_linux
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.live_session import LiveSession
from feedcheck.runtime.messages import Call

#: The rate that a server is taken to have, where a spec promises none.
_USUAL_SERVER_MB_S = 1000.0


class _CachedCalls:
    """Makes each distinct call once, however many checks share it. Its worker lasts until an error ends it."""

    def __init__(self, log_folder: Path, cluster: Cluster) -> None:
        self._log_folder, self.cluster = log_folder, cluster
        self._stack = ExitStack()
        self._session: LiveSession | None = None
        self._answers: dict[str, list[Any] | FeedcheckError] = {}
        self.timeout_s = 0.0

    def __call__(self, call: Call[Any], here_only: bool = False) -> list[Any]:
        key = repr((call.function, call.arguments, here_only, self.cluster.ranks))
        if key not in self._answers:
            try:
                self._answers[key] = self._ask(call, here_only)
            except FeedcheckError as error:
                self._answers[key] = error
                self.close()
        if isinstance(answer := self._answers[key], FeedcheckError):
            raise answer
        return answer

    def _ask(self, call: Call[Any], here_only: bool) -> list[Any]:
        session = self._session
        if session is None or (session.timeout_s, session.names) != (self.timeout_s, self.cluster.names):
            self.close()
            session = self._stack.enter_context(LiveSession(self._log_folder, self.timeout_s, ignore, self.cluster))
            self._session = session
            session.start_workers(1, [__name__])
        return session.call(call, here_only=here_only)

    def __enter__(self) -> "_CachedCalls":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def close(self) -> None:
        self._session = None
        self._stack.close()


def outlook_of(spec: Spec, run_folder: Path, tell: Listener, kept: Collection[str] = ()) -> Outlook:
    """Finds out what stands in the way of each check, and how long it will take. It leaves no file behind.

    `run_folder` need not exist yet, and `kept` names the checks that will not be run.
    """
    require_linux()
    outlooks, groups = {}, groups_of(spec.checks)
    with (
        TemporaryDirectory(prefix="feedcheck-outlook-") as log_folder,
        _CachedCalls(Path(log_folder), spec.cluster) as ask,
    ):
        for number, check in enumerate(spec.checks, start=1):
            tell(Progress(f"Looking at check {number} of {len(spec.checks)}"))
            listed = _listed(check, spec)
            outlooks[check.name] = (
                listed.changed(kept=True, estimated_s=0.0, open_ended=False)
                if check.name in kept
                else _examined(listed, check, spec, run_folder, ask)
            )
        for group in (group for group in groups if len(group) > 1):
            outlooks |= _as_group(group, outlooks, run_folder, ask)
    checks = list(outlooks.values())
    left_out = spec.baseline.left_out if spec.baseline else []
    outcome = worst([*(check.outcome or "passed" for check in checks), *(check.outcome for check in left_out)])
    return Outlook(
        name=spec.name,
        spec=str(spec.path.absolute()),
        ready=outcome == "passed",
        exit_status=EXIT_STATUS[outcome],
        estimated_s=sum(check.estimated_s for check in checks)
        - sum(_saved_s(x) for x in groups if x[0].name not in kept),
        checks=checks,
        hosts=list(spec.cluster.names) if spec.cluster.dispatcher else [],
        baseline=spec.baseline.record if spec.baseline else None,
    )


def _saved_s(group: Sequence[Check]) -> float:
    """Checks that run together get ready one by one, and are then measured for as long as the longest."""
    shared_s = [check.subject.estimate(check.resolved).shared_s for check in group]
    return sum(shared_s) - max(shared_s)


def _as_group(
    group: Sequence[Check], outlooks: Mapping[str, CheckOutlook], run_folder: Path, ask: _CachedCalls
) -> dict[str, CheckOutlook]:
    """Adds what stands in the way of checks only because they run at the same time."""
    own = {x.name: outlooks[x.name].changed(beside=[y.name for y in group if y is not x]) for x in group}
    sound = [check for check in group if not own[check.name].kept and own[check.name].outcome in (None, "inconclusive")]

    def followed(check: Check) -> list[str]:
        """Gives the check's datasets with their links followed, from the answers that `ask` has cached."""
        ask.cluster = check.cluster
        locate = check.subject.locate_dataset
        return [ask(Call(locate, path, str(run_folder)))[0].path for path in check.subject.datasets(check.resolved)]

    for earlier, check in combinations(sound, 2):
        if problem := shared_data(earlier, check, followed(earlier), followed(check)):
            own[check.name] = own[check.name].changed(outcome="invalid", reason=problem)
    for writer in (own[each.name] for each in sound if own[each.name].needed_bytes):
        sources = {mount.source for mount in writer.mounts}
        needed = sum(x.needed_bytes for x in own.values() if sources & {mount.source for mount in x.mounts})
        if writer.free_bytes is not None and needed > writer.free_bytes:
            reason = (
                f"it and the checks beside it need {format_bytes(needed)} at once, and "
                f"{format_bytes(writer.free_bytes)} is free. Make room, or give smaller sizes."
            )
            own[writer.name] = writer.changed(outcome="invalid", reason=reason)
    if stopped := next((x.name for x in own.values() if x.outcome in ("failed", "invalid", "fault")), None):
        reason = f"{stopped!r} is to run beside it, and cannot."
        own |= {name: x.changed(outcome="inconclusive", reason=reason) for name, x in own.items() if not x.outcome}
    return own


def _listed(check: Check, spec: Spec) -> CheckOutlook:
    estimate = check.subject.estimate(check.resolved)
    return CheckOutlook(
        name=check.name,
        promises=spec.promises_of(check),
        estimated_s=estimate.seconds,
        open_ended=estimate.open_ended or any(event.prompt for event in check.events),
        # They are here to be read before they are allowed, so the commands are whole.
        events=[event.record().changed(command=event.command) for event in check.events],
        own_code=check.own_code,
        logs_in_to=check.ontap,
        hosts=check.own_hosts,
        rate_mb_s=estimate.rate_mb_s,
        writes_flat_out=estimate.writes_flat_out,
    )


def _examined(listed: CheckOutlook, check: Check, spec: Spec, run_folder: Path, ask: _CachedCalls) -> CheckOutlook:
    subject, resolved = check.subject, check.resolved
    ask.timeout_s, ask.cluster = resolved.timeout_s, check.cluster
    try:
        require_servers(check.servers, check.cluster)
        _require_scripts(check)
        listed = listed.changed(mounts=_mounts_of(check, run_folder, ask))
        # Where the storage is not mounted, the empty folder beneath it says nothing more of use.
        if (
            check.mount_type
            and (guard := mount_result(check.mount_type, listed.mounts, check.paths)).outcome == "failed"
        ):
            return listed.changed(outcome="failed", reason=guard.reason)
        listed = listed.changed(host_differences=_host_differences(check, run_folder, ask))
        found = subject.look(resolved, ask)
        listed = listed.changed(needed_bytes=found.needed_bytes, free_bytes=found.free_bytes)
        if found.cache_work_bytes:
            listed = _with_cache_work(listed, found.cache_work_bytes, spec)
        if found.obstacle:
            return listed.changed(outcome="inconclusive", reason=as_keys(found.obstacle, subject))
        for limit, promised in check.limits.items():
            if why := limit.out_of_reach(resolved, promised, found):
                raise InputError(f"{limit.name} cannot be met: {why}.")
            if not limit.has_own_evidence and (why := subject.undecidable(resolved)):
                raise InputError(f"{limit.name} cannot be decided: {why}.")
    except FeedcheckError as error:
        outcome = "invalid" if isinstance(error, InputError) else "fault"
        return listed.changed(outcome=outcome, reason=as_keys(str(error), subject))
    reservation = found.cache_reservation or (found.cache_reservation_beside_others if check.together else None)
    cached = reservation if any(limit.cache_helps for limit in check.limits) else None
    unmatched = _why_no_comparison(check, spec, listed.mounts)
    if reasons := " ".join(filter(None, [check.missing_failover, cached, unmatched])):
        return listed.changed(outcome="inconclusive", reason=as_keys(reasons, subject))
    return listed


def _why_no_comparison(check: Check, spec: Spec, mounts: Sequence[Mount]) -> str | None:
    """Says why the check is sure to be inconclusive against `--baseline`, if it is."""
    if not spec.baseline:
        return None
    beside = next({each.name for each in group} for group in groups_of(spec.checks) if any(x is check for x in group))
    if reason := why_not_in_baseline(spec.baseline.test, check.name, beside - {check.name}, len(check.events)):
        return reason
    earlier = spec.baseline.test.runs[check.name]
    if kind_of(earlier).checkable is not check.subject:
        return ANOTHER_KIND
    other = check.subject.other_settings(check.resolved, earlier)
    if earlier.mount and mounts and earlier.mount.kind not in (mount.kind for mount in mounts):
        other = other or f"mount type was {earlier.mount.kind} and is {mounts[0].kind}"
    return other and measured_differently(other)


def _with_cache_work(listed: CheckOutlook, size_bytes: int, spec: Spec) -> CheckOutlook:
    """Nothing has been measured yet, so the time is that at the lowest rate which the spec promises."""
    promised = (value for check in spec.checks for limit, value in check.limits.items() if limit.unit is MB_S)
    mb_s = min(promised, default=_USUAL_SERVER_MB_S * len(spec.cluster))
    estimated_s = listed.estimated_s + size_bytes / MB / mb_s
    return listed.changed(cache_work_bytes=size_bytes, cache_work_mb_s=mb_s, estimated_s=estimated_s)


def _require_scripts(check: Check) -> None:
    """Only a command that begins with a path can be judged without running it."""
    for event in check.events:
        path = re.match(r"\s*(\.{0,2}/[\w./-]+)(\s|$)", event.command or "")
        if path and check.failover and not os.access(check.failover.folder / path[1], os.X_OK):
            raise InputError(f"the event {event.name!r} runs {path[1]}, which is missing or not executable. Check it.")


def _mounts_by_path(check: Check, run_folder: Path, ask: _CachedCalls) -> dict[str, list[Mount]]:
    """Each of the check's paths, with its mount on each host."""
    datasets, locate = check.subject.datasets(check.resolved), check.subject.locate_dataset
    calls = {x: Call(locate, x, str(run_folder)) if x in datasets else Call(locate_folder, x) for x in check.paths}
    return {path: [found.mount for found in ask(call)] for path, call in calls.items()}


def _mounts_of(check: Check, run_folder: Path, ask: _CachedCalls) -> list[Mount]:
    try:
        by_path = _mounts_by_path(check, run_folder, ask)
    except InputError:
        # A folder within the storage is missing where that is not mounted.
        paths = check.paths if check.mount_type else ()
        if beneath := [mount for path in paths for mount in ask(Call(mount_of_empty_parent, path)) if mount]:
            return beneath
        raise
    return list({mount.title: mount for mounts in by_path.values() for mount in mounts}.values())


def _host_differences(check: Check, run_folder: Path, ask: _CachedCalls) -> list[str]:
    """Says how the hosts' setups differ. It refuses hosts that lack the storage, as the check itself would."""
    lines, names, machines = [], check.cluster.names, check.cluster.machines()
    for path, mounts in _mounts_by_path(check, run_folder, ask).items():
        require_one_kind_of_mount(names, mounts, path)
        lines += differences_in_words(hosts_with(names, machines, mounts))
    return list(dict.fromkeys(lines))
