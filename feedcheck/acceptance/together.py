"""Checks that run at the same time: which groups a spec may have, and what a check's partners mean for its result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

from feedcheck.acceptance.record import CheckResult, Together
from feedcheck.base.errors import InputError
from feedcheck.base.host_names import fold_names
from feedcheck.base.paths import fixed_part
from feedcheck.base.units import percent
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.group import Member, fraction_covered

if TYPE_CHECKING:
    from feedcheck.acceptance.spec import Check

#: Each check of a group has its own workers and its own thread in the coordinator.
MAX_TOGETHER = 16
#: Each other load must have run for this fraction of each measurement. The rest allows for a change of stages.
_LEAST_COVERED = 0.97


def groups_of(checks: Iterable["Check"]) -> list[list["Check"]]:
    """Gives the groups in the order in which they run, that of their first checks. A lone check is a group of one."""
    groups: dict[tuple[str, str], list[Check]] = defaultdict(list)
    for check in checks:
        key = ("group", " ".join(check.together.casefold().split())) if check.together else ("check", check.name)
        groups[key].append(check)
    return list(groups.values())


def require_sound_groups(checks: Sequence["Check"], path: Path) -> None:
    places = {check.name: place for place, check in enumerate(checks, start=1)}
    for group in (group for group in groups_of(checks) if group[0].together):
        for check, problem in _problems_of(group, places):
            raise InputError(f"{path}: check {places[check.name]}: {problem}")


def _problems_of(group: Sequence["Check"], places: Mapping[str, int]) -> Iterable[tuple["Check", str]]:
    first, line = group[0], f'together = "{group[0].together}"'
    if len(group) == 1:
        yield first, f"no other check has {line}. Give that line to the checks that run beside it, or drop it."
    if len(group) > MAX_TOGETHER:
        yield first, f"{len(group):,} checks have {line}, over the limit of {MAX_TOGETHER}. Give each more hosts."
    for check in group:
        if isinstance(check.baseline, str) and places[check.baseline] >= places[first.name]:
            yield check, f"its baseline must run before its group does. Move that check above {first.name!r}."
    for earlier, check in combinations(group, 2):
        if earlier.events and check.events:
            yield check, f"{earlier.name!r} runs beside it, and has events too. Give all the events to one of them."
        if not (hosts := common_hosts(earlier, check)):
            continue
        if all(each.subject.uses_real_gpus(each.resolved) for each in (earlier, check)):
            fix = "Give each its own hosts, or give one a gpu_model, which emulates its GPUs."
            yield check, f"{earlier.name!r} would use the same GPUs of {hosts} at the same time. {fix}"
        if problem := shared_data(earlier, check, *(each.subject.datasets(each.resolved) for each in (earlier, check))):
            yield check, problem


def common_hosts(one: "Check", other: "Check") -> str:
    """Gives the folded names of the hosts on which both run, or an empty text."""
    return fold_names(sorted(set(one.cluster.names) & set(other.cluster.names)))


def shared_data(earlier: "Check", check: "Check", theirs: Sequence[str], own: Sequence[str]) -> str | None:
    """Two checks that read the same files on one host would fill, and empty, each other's page cache."""
    for one, other in ((Path(fixed_part(a)), Path(fixed_part(b))) for a in theirs for b in own):
        if (one.is_relative_to(other) or other.is_relative_to(one)) and (hosts := common_hosts(earlier, check)):
            return (
                f"{earlier.name!r} reads {one} on {hosts} at the same time, so they would share the page cache. "
                "Give each its own hosts, or data in a folder of its own."
            )
    return None


def use_different_storage(own: Sequence[Mount], theirs: Sequence[Mount], share_a_host: bool) -> bool:
    """Whether two checks evidently used different storage. Only NFS mounts and local disks tell what they lie on."""

    def differ(one: Mount, other: Mount) -> bool:
        if not all(each.is_nfs or each.is_local_disk for each in (one, other)):
            return False
        return not one.same_storage_as(other) or (one.is_local_disk and not share_a_host)

    return bool(own and theirs) and all(differ(one, other) for one in own for other in theirs)


def held_to_partners(
    result: CheckResult, name: str, member: Member, troubles: Mapping[str, str], elsewhere: Sequence[str] = ()
) -> CheckResult:
    """Says what ran beside a check, and takes back each pass that was not measured under all of those loads.

    `name` is the group's. `troubles` says, for each check whose load cannot be relied on, why not.
    """
    partners = member.partners
    covered = {
        each.name: min((fraction_covered(span, each.loaded) for span in member.measured), default=0.0)
        for each in partners
    }
    shared_s = min(
        sum((end_s - start_s) * fraction_covered((start_s, end_s), each.loaded) for start_s, end_s in member.measured)
        for each in partners
    )
    result = result.changed(
        together=Together(name=name, beside=list(covered), shared_s=shared_s, elsewhere=list(elsewhere))
    )
    reasons = [f"{each!r} was to load the storage meanwhile. {troubles[each]}" for each in covered if each in troubles]
    reasons += [
        f"The load of {each!r} ran for only {percent(fraction)} of a measurement. Give a longer duration, or a larger "
        "checkpoint."
        for each, fraction in covered.items()
        if fraction < _LEAST_COVERED
    ]
    if not reasons:
        return result
    limits = [
        limit.changed(outcome="inconclusive", reason=reasons[0])
        if limit.outcome == "passed" and limit.name != "mount_type"
        else limit
        for limit in result.limits
    ]
    if result.outcome == "passed":
        result = result.changed(outcome="inconclusive", reason=reasons[0])
    return result.changed(limits=limits)
