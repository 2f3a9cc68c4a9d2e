"""The keys that a check may have: which they are, how their values are parsed, and which it inherits from its spec."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from feedcheck.base.errors import InputError, closest, suggestion
from feedcheck.base.host_names import parse_hosts
from feedcheck.base.options import (
    always,
    fill,
    flag,
    fraction,
    key_of,
    option,
    paragraphs,
    parse_value,
    switch,
    text,
    within,
)
from feedcheck.base.parsers import parse_path, parse_paths
from feedcheck.experiments.kind import AnyCheckable
from feedcheck.experiments.limit import AnyLimit
from feedcheck.experiments.server_options import parse_server_counts
from feedcheck.experiments.table import CHECKABLE
from feedcheck.experiments.training.settings import parse_ontap_url

#: Options that hold for a whole spec, and so stand on the command line.
_NOT_KEYS = ("out", "hosts", "mpi", "metrics")


_HEADING_KEYS = ("customer", "vendor", "array_model", "array_serial", "array_firmware")


def _parse_own_hosts(value: object) -> tuple[str, ...]:
    """A spec names them itself, and not through a file, so that they are among its promises."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('must be names in quotes, like "dgx[01-04]", or a list of those')
    return parse_hosts(names)


@dataclass(frozen=True)
class CommonKeys:
    """The keys that a check has, whatever its experiment."""

    #: The check's own name. By default, `check 1` and so on.
    name: str | None = option(None, text)
    #: The dataset, or the folder that a storage test works in. It is required.
    data: tuple[str, ...] = option((), parse_paths)
    #: For `max_loss`: the name of an earlier check of the same kind, or a run folder.
    baseline: str | None = option(None, text)
    #: A limit on the mounts of the data and the checkpoints, before and after measuring. `nfs` matches any version, and
    #: `nfs3` or `nfs4.1` only that one.
    mount_type: str | None = option(None, text)
    #: Text for the sign-off page, such as the contract's section.
    description: str | None = option(None, paragraphs)
    #: The check refuses to run on any other number of servers. They are counted by host name, and each must have one
    #: rank. Of several counts, the largest is meant.
    servers: int | None = option(None, lambda value: max(parse_server_counts(value)))
    #: The part of the test's servers that it runs on, like `"dgx[01-04]"` or a list. By default, all.
    hosts: tuple[str, ...] | None = option(None, _parse_own_hosts)
    #: Checks with the same name here run at the same time.
    together: str | None = option(None, text)
    #: The address of the array to ask for its model, serial numbers and firmware. It needs `--allow-commands`. A
    #: training check also needs `volume`, and records that volume's counters.
    ontap: str | None = option(None, parse_ontap_url)
    #: The file of the certificate to trust for that address.
    ontap_ca: str | None = option(None, parse_path, names_file=always)
    #: Its limit on outages is meant without a failover.
    soak: bool = option(False, switch)
    #: For `max_recovery_s`: the fraction of the rate before the first event at which the rate counts as back.
    recovered_share: float = option(0.9, within(fraction, 0.1, 0.99, '0.1 to 0.99, or a percentage like "90%"'))


class ParsedCheck(NamedTuple):
    """A check as it was written, each value parsed."""

    common: CommonKeys
    subject: AnyCheckable
    limits: Mapping[AnyLimit, float]
    settings: object


def subject_of(keys: Collection[str]) -> AnyCheckable:
    """The experiment that a check with these keys runs."""
    return next((each for each in CHECKABLE.values() if each.key in keys), CHECKABLE["run"])


def check_shared_keys(shared: Mapping[str, Any], tables: Sequence[object], where: str) -> None:
    """A key above the first check holds for the checks that take it. It must be sound, and some check must take it."""
    used = {subject_of([*shared, *map(key_of, table)]).command for table in tables if isinstance(table, Mapping)}
    subjects, unclaimed = [CHECKABLE[command] for command in sorted(used or {"run"})], dict(shared)
    for key in shared:
        if subject := next((each for each in subjects if key in _keys_of(each)), None):
            parse_check(subject, {key: unclaimed.pop(key)}, where)
    parse_check(subjects[-1], unclaimed, where)


def as_keys(message: str, subject: AnyCheckable) -> str:
    """Rewords a message for the author of a spec, in which the experiment's flags are keys."""
    keys = {flag(key): key for key in _keys_of(subject) if key not in _NOT_KEYS}
    message = re.sub(r"--array-cache (2TB|included)", r'array_cache = "\1"', message)
    message = re.sub(r"--each\b", "each = true", message)
    return re.sub(r"(?<![\w/.-])(?<!accept )--[a-z][a-z-]*", lambda found: keys.get(found[0], found[0]), message)


def _keys_of(subject: AnyCheckable) -> list[str]:
    options = [each.name for each in fields(subject.settings) if each.name not in _NOT_KEYS]
    return [*(each.name for each in fields(CommonKeys)), *(limit.name for limit in subject.limits), *options]


def parse_check(
    subject: AnyCheckable, own: Mapping[str, Any], where: str, shared: Mapping[str, Any] | None = None
) -> ParsedCheck:
    """`own` holds the check's keys, and `shared` those above the first check.

    An own key replaces the shared key of that name, and any other shared key that sets the same thing.
    """
    keys = _keys_of(subject)
    overruled = {key for group in subject.rivals if own.keys() & set(group) for key in group}
    inherited = {key: value for key, value in (shared or {}).items() if key in keys and key not in overruled}
    values = inherited | dict(own)
    for key in values:
        if key in _HEADING_KEYS:
            raise InputError(f"{where} {key} holds for the whole spec. Move it above the first [[check]].")
        if key in _NOT_KEYS and key not in keys:
            raise InputError(f"{where} {key} holds for the whole spec. Give it on the command line, as --{key}.")
        if key not in keys:
            known = list(dict.fromkeys([*keys, "check", "test", "event", *_HEADING_KEYS]))
            fix = _fix_for_other_kind(key, subject) or closest(key, known) or suggestion(key, known)
            raise InputError(f"{where} {key} is neither a limit nor an option of {subject.command}. {fix}")

    def filled(group: type[Any]) -> Any:
        return fill(group, {each.name: values.get(each.name) for each in fields(group)}, lambda key: f"{where} {key}")

    common, given = filled(CommonKeys), [limit for limit in subject.limits if limit.name in values]
    limits = {limit: parse_value(limit.unit.parse, values[limit.name], f"{where} {limit.name}") for limit in given}
    values.pop("hosts", None)  # They are a part of the test's hosts, and not ones for the experiment to start.
    settings = filled(subject.settings)
    unused = set(subject.unused(settings)) - own.keys()
    return ParsedCheck(common, subject, limits, replace(settings, **dict.fromkeys(unused)))


def _fix_for_other_kind(key: str, subject: AnyCheckable) -> str | None:
    """The fix for a key that belongs to another kind of check."""
    if not (other := next((each for each in CHECKABLE.values() if key in _keys_of(each)), None)):
        return None
    return (
        f"It is for a check with a line like {other.example}."
        if other.key
        else f"It is for a check without a {subject.key}."
    )
