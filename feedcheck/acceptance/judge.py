"""Holds a run against a check's limits. A limit is passed only on evidence, and failed only on evidence."""

import re
from collections.abc import Iterable, Sequence

from feedcheck.acceptance.record import CheckResult, LimitResult, Outcome, rank_of
from feedcheck.acceptance.spec import Check
from feedcheck.base.options import squeeze
from feedcheck.base.units import either
from feedcheck.experiments.disruption_limits import events_missed
from feedcheck.experiments.limit import AnyLimit, Reading
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Saved


def _has_type(mount: Mount, wanted: str) -> bool:
    if version := re.fullmatch(r"nfsv?(\d*)", wanted):
        return mount.is_nfs and squeeze(mount.option("vers") or "").startswith(version[1])
    return squeeze(mount.type) == wanted or (wanted in ("fuse", "fuse3") and mount.type.startswith("fuse"))


def mount_result(promised: str, mounts: Iterable[Mount], paths: Sequence[str]) -> LimitResult:
    own = list(mounts)
    wrong = [mount for mount in own if not _has_type(mount, squeeze(promised))]
    fix = "Check that the storage is mounted, and that the spec's mount_type is right."
    reason = f"{either(paths)} lies on {wrong[0].title}. {fix}" if wrong else None
    outcome: Outcome = "failed" if wrong else "passed"
    return LimitResult(
        name="mount_type", outcome=outcome, promised=promised, measured=(wrong or own)[0].type, reason=reason
    )


def judged(run: Saved, check: Check, baseline: Saved | None) -> list[LimitResult]:
    """Gives a result for each promise of the check. Where a limit has several readings, the worst one counts."""
    results, reservation, why_overstated = [], check.subject.reservation(run), check.subject.why_overstated(run)
    if check.together:
        why_overstated = why_overstated or check.subject.why_overstated_beside_others(run)
    if check.mount_type:
        results.append(mount_result(check.mount_type, check.subject.mounts(run), check.paths))
        if results[0].outcome == "passed" and (unlisted := check.subject.mounts_reservation(run)):
            results[0] = results[0].changed(outcome="inconclusive", reason=unlisted)
    for limit, promised in check.limits.items():
        own = [_result(limit, promised, each) for each in list(limit.read(run, promised, baseline)) or [Reading(None)]]
        result = min(own, key=lambda each: (rank_of(each.outcome), each.margin or 0))
        if why_overstated and limit.cache_helps and result.outcome == "passed":
            result = result.changed(outcome="inconclusive", reason=why_overstated)
        is_untrusted = reservation and not limit.has_own_evidence
        results.append(result.changed(outcome="inconclusive", reason=reservation) if is_untrusted else result)
    return [*(_events_result(run) or _missing_failover(check)), *results]


def _missing_failover(check: Check) -> list[LimitResult]:
    if not (reason := check.missing_failover):
        return []
    return [LimitResult(name="events", outcome="inconclusive", promised=1, measured=0, reason=reason)]


def _events_result(run: Saved) -> list[LimitResult]:
    """Events are a promise of their own, so that a check cannot pass without them."""
    if not run.disruptions or not (events := run.disruptions.events):
        return []
    missed, happened = events_missed(run.disruptions), sum(event.happened for event in events)
    outcome: Outcome = "inconclusive" if missed else "passed"
    return [LimitResult(name="events", outcome=outcome, promised=len(events), measured=happened, reason=missed)]


def judged_after_fault(run: Saved, check: Check) -> list[LimitResult]:
    """A run that was cut short still shows which events happened, and whether an outage was already too long."""
    limits = {limit: promised for limit, promised in check.limits.items() if limit.needs_outages}
    results = [_result(x, promised, each) for x, promised in limits.items() for each in x.read(run, promised, None)]
    return [*_events_result(run), *(each for each in results if each.outcome == "failed")]


def is_final(result: CheckResult, run_ended: bool) -> bool:
    """Whether a check has a result that a second try must not replace. `run_ended` is False after a fault or Ctrl-C."""
    if any(limit.outcome == "failed" for limit in result.limits):
        return True
    if run_ended:
        return all(event.happened for event in result.events)
    return result.outcome in ("fault", "invalid") and any(event.began_at for event in result.events)


def _result(limit: AnyLimit, promised: float, reading: Reading) -> LimitResult:
    result = LimitResult(name=limit.name, outcome="inconclusive", promised=promised, gpus=reading.gpus)
    if reading.value is None:
        outcome = "failed" if reading.absent else "inconclusive"
        return result.changed(outcome=outcome, reason=reading.no_pass or "It was not measured.")
    value = float(reading.value)
    low, high = reading.interval or (value, value)
    least_margin, most_margin = sorted(limit.bound * (end - promised) for end in (low, high))
    result = result.changed(measured=value, interval=reading.interval, margin=limit.bound * (value - promised))
    if least_margin >= 0:
        return result.changed(reason=reading.no_pass) if reading.no_pass else result.changed(outcome="passed")
    if most_margin < 0:
        failed = result.changed(outcome="failed", reason=reading.why_failed)
        return result.changed(reason=reading.no_fail) if reading.no_fail else failed
    span = f"{limit.unit.show(low)} and {limit.unit.in_words(high)}"
    close = f"The result is between {span}, too close to the limit of {limit.unit.in_words(promised)} to call."
    return result.changed(reason=reading.no_pass or f"{close} Measure for longer.")
