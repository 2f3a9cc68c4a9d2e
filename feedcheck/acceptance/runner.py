"""Runs a spec's checks one by one, or at the same time where it says so. A fault leaves the later checks alone."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import feedcheck
from feedcheck.acceptance.digest import file_digests, with_digest
from feedcheck.acceptance.folder import load_checked_run
from feedcheck.acceptance.judge import is_final, judged, judged_after_fault, mount_result
from feedcheck.acceptance.keys import as_keys
from feedcheck.acceptance.promises import promises_in
from feedcheck.acceptance.record import (
    EXIT_STATUS,
    NOT_FINISHED,
    Acceptance,
    ArrayIdentity,
    Attempt,
    CheckResult,
    Outcome,
    Outlook,
    Together,
    worst,
)
from feedcheck.acceptance.spec import Check, Spec
from feedcheck.acceptance.together import common_hosts, groups_of, held_to_partners, use_different_storage
from feedcheck.analysis import array_cache
from feedcheck.base.errors import FeedcheckError, HostFault, InputError, bugs_as_faults
from feedcheck.experiments.table import kind_of
from feedcheck.monitors.ontap.client import ArrayTrouble, OntapClient
from feedcheck.monitors.ontap.identity import controllers_of
from feedcheck.runs.base import timestamp
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.folder import SUMMARY
from feedcheck.runs.record import Notice, Saved, SavedVerdict
from feedcheck.runs.training_record import Summary
from feedcheck.runtime.group import Group, Member, PartnerLost

#: Saves a check's run into the folder that it is given.
Measure = Callable[[Check, str, Member | None], object]


class Runner:
    def __init__(
        self,
        spec: Spec,
        outlook: Outlook,
        folder: Path,
        measure: Measure,
        save: Callable[[Acceptance], None] = lambda record: None,
        earlier: Acceptance | None = None,
    ) -> None:
        """`save` gets the record as each check begins. `earlier` is the record of the test that this one resumes."""
        self._spec, self._folder, self._measure, self._save = spec, folder, measure, save
        self._promises = promises_in(spec.text, spec.path)
        self._outlooks = {check.name: check for check in outlook.checks}
        self._machine = earlier.machine if earlier else spec.cluster.machines()[0]
        self._started_at = earlier.started_at if earlier else timestamp()
        self._resumed_at = [*earlier.resumed_at, timestamp()] if earlier else []
        self._groups = {check.name: group for group in groups_of(spec.checks) for check in group}
        self._results = {check.name: _unfinished(spec, check, self._groups[check.name]) for check in spec.checks}
        heading = spec.heading
        self._array = (earlier.array if earlier else ArrayIdentity()).changed(
            model=list(heading.array_model), serial=list(heading.array_serial), firmware=list(heading.array_firmware)
        )
        self._asked: set[str] = set()
        self._done: set[str] = set()
        self._kept = {check.name for check in outlook.checks if check.kept}
        #: Why no more checks are run, if so.
        self.stopped: str | None = None
        self.runs: dict[str, Saved] = {}
        for result in earlier.checks[: len(spec.checks)] if earlier else ():
            self._take_over(result)

    def _take_over(self, result: CheckResult) -> None:
        if result.name in self._kept:
            self._results[result.name] = self._with_run(result, result.run)
            self._done.add(result.name)
            return
        attempts = list(result.earlier_attempts)
        if result.started_at or result.run:
            attempts.append(Attempt(**result.model_dump(include=set(Attempt.model_fields))))
        self._results[result.name] = self._results[result.name].changed(earlier_attempts=attempts)

    def run(self, check: Check) -> CheckResult:
        """Runs a check unless it has been run. Its baseline runs first, and the other checks of its group beside it."""
        if check.name in self._done:
            return self._results[check.name]
        group = self._groups[check.name]
        for baseline in (each.baseline for each in group if isinstance(each.baseline, str)):
            self.run(next(each for each in self._spec.checks if each.name == baseline))
        if self.stopped:
            reason = f"It was not run, since {self.stopped}, and then use accept --resume."
            self._results |= {each.name: self._results[each.name].changed(reason=reason) for each in group}
            return self._results[check.name]
        if refused := {each.name: result for each in group if (result := self._without_measuring(each))}:
            reason = f"It was not run, since {next(iter(refused))!r} was to run beside it, and could not."
            self._results |= {each.name: self._results[each.name].changed(reason=reason) for each in group} | refused
        else:
            self._begin(group)
            if check.together:
                self._measure_together(group, group[0].together or "")
            else:
                self._results[check.name] = self._measured(check)
        self._done |= {each.name for each in group}
        dispatcher = self._spec.cluster.dispatcher
        if dispatcher and dispatcher.broken and any(self._results[each.name].outcome == "fault" for each in group):
            self.stopped = self.stopped or f"a server was lost during {check.name!r}. Bring it back"
        return self._results[check.name]

    def _begin(self, group: Sequence[Check]) -> None:
        for check in group:
            self._ask_array(check)
            self._results[check.name] = self._results[check.name].changed(started_at=timestamp())
        # Saved first, so that a kill leaves no earlier result standing as this one's, and leaves a sign of this try.
        self._save(self.record())

    def _ask_array(self, check: Check) -> None:
        """Each array is asked only once, since a wrong login that is repeated could lock the account."""
        if not check.ontap or check.ontap in self._asked:
            return
        self._asked.add(check.ontap)
        client = OntapClient(check.ontap, check.ontap_ca)
        # This answer replaces the trouble that the same array gave before the test was resumed.
        array = self._array.changed(troubles=[x for x in self._array.troubles if not x.startswith(f"{client.host} ")])
        try:
            self._array = array.changed(controllers=list(dict.fromkeys([*array.controllers, *controllers_of(client)])))
        except ArrayTrouble as trouble:
            said = as_keys(f"{client.host} {trouble}.", check.subject)
            self._array = array.changed(troubles=[*array.troubles, said])

    def _measure_together(self, checks: Sequence[Check], name: str) -> None:
        group = Group(self._spec.cluster.interrupted)
        members = [group.add(check.name, has_events=bool(check.events)) for check in checks]

        # No result enters the record until it has been held to the other loads, however often Ctrl-C is pressed.
        unchecked: dict[str, CheckResult] = {}

        def measure(check: Check, member: Member) -> None:
            unchecked[check.name] = self._measured(check, member)

        try:
            self._spec.cluster.at_once([partial(measure, *pair) for pair in zip(checks, members, strict=True)])
        finally:
            latest = self._results | unchecked
            troubles = {check.name: why for check in checks if (why := self._why_no_load(check, latest[check.name]))}
            results = [
                held_to_partners(latest[check.name], name, member, troubles, self._elsewhere(check))
                for check, member in zip(checks, members, strict=True)
            ]
            # A group is kept whole or run again whole, and a second try must not replace what the storage got wrong.
            finished = all(each.finished for each in results) or any(is_final(each, False) for each in results)
            self._results |= {result.name: result.changed(finished=finished) for result in results}

    def _elsewhere(self, check: Check) -> list[str]:
        """Names the other checks of its group whose loads evidently went to other storage."""

        def mounts(each: Check) -> Sequence[Mount]:
            return each.subject.mounts(self.runs[each.name]) if each.name in self.runs else []

        partners = (each for each in self._groups[check.name] if each is not check)
        return [
            x.name for x in partners if use_different_storage(mounts(check), mounts(x), bool(common_hosts(check, x)))
        ]

    def _why_no_load(self, check: Check, result: CheckResult) -> str | None:
        run = self.runs.get(check.name)
        if not run or not run.complete or result.outcome in ("fault", "invalid"):
            return "It did not run to its end."
        why = check.subject.why_no_load(run)
        return why and as_keys(why, check.subject)

    def _without_measuring(self, check: Check) -> CheckResult | None:
        result, outlook = self._results[check.name], self._outlooks[check.name]
        if check.mount_type and outlook.outcome == "failed":
            limits = [mount_result(check.mount_type, outlook.mounts, check.paths)]
            return result.changed(outcome="failed", reason=outlook.reason, limits=limits, started_at=timestamp())
        if outlook.outcome == "invalid":
            return result.changed(outcome="invalid", reason=outlook.reason)
        return None

    def _measured(self, check: Check, member: Member | None = None) -> CheckResult:
        name, began_s = self._new_run_name(check), time.monotonic()
        result = self._results[check.name]
        try:
            with bugs_as_faults("this check"), member.taking_part() if member else nullcontext():
                self._measure(self._like_baseline(check), str(self._folder / name), member)
        except KeyboardInterrupt:
            result = self._cut_short(check, self._with_run(result, name))
            if failed := next((limit for limit in result.limits if limit.outcome == "failed"), None):
                result = result.changed(outcome="failed", reason=failed.reason)
            self._results[check.name] = self._described(check, result, began_s, run_ended=False)
            raise
        except FeedcheckError as error:
            if error.unsaved and error.unsaved.complete:
                # Its figures are shown, but it cannot pass, since nobody could verify them.
                self.runs[check.name] = error.unsaved
                result = self._judged(check, result)
            else:
                result = self._cut_short(check, self._with_run(result, name))
            outcome: Outcome = "invalid" if isinstance(error, InputError) else "fault"
            if isinstance(error, PartnerLost):
                outcome = worst(["inconclusive", *(limit.outcome for limit in result.limits)])
            if outcome == "fault":
                result = result.changed(fault_of="host" if isinstance(error, HostFault) else "storage")
            result = result.changed(outcome=outcome, reason=as_keys(error.shareable_message, check.subject))
            return self._described(check, result, began_s, run_ended=False)
        return self._described(check, self._judged(check, self._with_run(result, name)), began_s, run_ended=True)

    def _own_baseline(self, check: Check) -> Saved | None:
        return self.runs.get(check.baseline) if isinstance(check.baseline, str) else check.baseline

    def _like_baseline(self, check: Check) -> Check:
        run = self._own_baseline(check) or (self._spec.baseline and self._spec.baseline.test.runs.get(check.name))
        if not run or kind_of(run).checkable is not check.subject:
            return check
        return replace(check, resolved=check.subject.like_baseline(check.resolved, run))

    def _cut_short(self, check: Check, result: CheckResult) -> CheckResult:
        run = self.runs.get(check.name)
        return result.changed(limits=judged_after_fault(run, check)) if run else result

    def _judged(self, check: Check, result: CheckResult) -> CheckResult:
        run = self.runs[check.name]
        result = result.changed(limits=judged(run, check, self._own_baseline(check)))
        if self._spec.baseline:
            result = self._spec.baseline.with_comparison(result, run)
        limits = [each.changed(reason=each.reason and as_keys(each.reason, check.subject)) for each in result.limits]
        outcome = worst(limit.outcome for limit in limits)
        reason = next((limit.reason for limit in limits if limit.outcome == outcome and limit.reason), None)
        return result.changed(outcome=outcome, reason=reason, scope=check.subject.scope(run), limits=limits)

    def _described(self, check: Check, result: CheckResult, began_s: float, run_ended: bool) -> CheckResult:
        """Adds what the check's run says of itself."""
        if run := self.runs.get(check.name):
            warnings = [each.changed(message=as_keys(each.message, check.subject)) for each in run.warnings]
            if halfway := _halfway_warning(run):
                warnings = [halfway, *warnings]
                self.stopped = f"the events of {check.name!r} stopped part of the way. Put the storage right"
            result = result.changed(answer=kind_of(run).answer(run).lines[0], warnings=warnings)
            result = result.changed(disruptions=run.disruptions, array_cache=_array_cache_in_words(check, run))
            if isinstance(run, SavedVerdict):
                result = result.changed(verdict=run.verdict, cause=run.cause)
            if isinstance(run, BenchSummary | Summary):
                result = result.changed(cause=run.cause, stragglers=[each.name for each in run.stragglers])
        return result.changed(elapsed_s=time.monotonic() - began_s, finished=is_final(result, run_ended))

    def _with_run(self, result: CheckResult, name: str | None) -> CheckResult:
        if not name or not (self._folder / name / SUMMARY).exists():
            return result
        self.runs[result.name] = load_checked_run(self._folder / name)
        return result.changed(run=name, files=file_digests(self._folder / name))

    def _new_run_name(self, check: Check) -> str:
        first = f"check-{self._spec.checks.index(check) + 1:02}"
        names = (first if attempt == 1 else f"{first}-{attempt}" for attempt in count(1))
        return next(name for name in names if not (self._folder / name).exists())

    def record(self) -> Acceptance:
        """The test's record as it stands now, with its digest."""
        spec, checks = self._spec, list(self._results.values())
        checks += spec.baseline.left_out if spec.baseline else []
        outcome = worst(check.outcome for check in checks)
        versions = {name: version for run in self.runs.values() for name, version in run.versions.items()}
        acceptance = Acceptance(
            name=spec.name,
            customer=spec.heading.customer,
            vendor=spec.heading.vendor,
            description=spec.heading.description,
            outcome=outcome,
            exit_status=EXIT_STATUS[outcome],
            complete=len(self._done) == len(spec.checks),
            checks=checks,
            spec=str(spec.path.absolute()),
            spec_text=self._promises,
            spec_is_whole=False,
            machine=self._machine,
            versions={"feedcheck": feedcheck.__version__, **versions},
            servers=len(spec.cluster),
            array=self._array,
            baseline=spec.baseline.record if spec.baseline else None,
            started_at=self._started_at,
            resumed_at=self._resumed_at,
            saved_at=timestamp(),
            folder=str(self._folder),
        )
        return with_digest(acceptance.shareable())


def _unfinished(spec: Spec, check: Check, group: Sequence[Check]) -> CheckResult:
    beside = [each.name for each in group if each is not check]
    return CheckResult(
        name=check.name,
        description=check.description,
        outcome="inconclusive",
        reason=NOT_FINISHED,
        finished=False,
        workload_text=check.workload_text,
        promises=spec.promises_of(check),
        hosts=check.own_hosts,
        together=Together(name=check.together, beside=beside) if check.together else None,
    )


def _array_cache_in_words(check: Check, run: Saved) -> str | None:
    if not any(limit.cache_helps for limit in check.limits):
        return None
    stated = check.subject.array_cache(run)
    if stated is None and run.mount and run.mount.is_local_disk:
        return "taken to be none, on a local disk"
    return array_cache.in_words(stated)


def _halfway_warning(run: Saved) -> Notice | None:
    missed = [repr(event.name) for event in run.events if not event.happened]
    if not missed or not run.events[0].began_at:
        return None
    message = f"Its events were begun, but not all were finished: {', '.join(missed)}. Check the state of the storage."
    return Notice(code=Code.EVENTS_UNFINISHED, message=message)
