"""A cluster's groups of servers, from whichever way they were given."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.options import fill, keyed, parse_value
from feedcheck.base.units import plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server
from feedcheck.catalogs.workloads import load_workload
from feedcheck.sizing.settings import MOST_SERVERS, ClusterSettings, GroupSettings, GroupTable, parse_servers

#: Names a key in a message, as a flag or as a place in a file.
Where = Callable[[str], str]
#: Each pair sets the same thing.
RIVALS = (
    ("demand", "demand_from"),
    ("demand", "server_rate"),
    ("server_rate", "demand_from"),
    ("workload", "demand_from"),
    ("requests_per_s", "tokens_per_s"),
)
#: These keys of a serving group are totals over its servers.
OF_ALL_SERVERS = ("requests_per_s", "tokens_per_s", "trace", "kv_size")
#: These describe what a KV cache serves, so they mean nothing without one.
_OF_KV_TRAFFIC = ("requests_per_s", "tokens_per_s", "trace", "hit_rate")
_OF_SERVING = ("model", *OF_ALL_SERVERS, "hit_rate", "kv_bits", "prefill_rate", "start_time")
_DEFAULTS = {each.name: each.default for each in fields(GroupSettings)}
_OF_TRAINING = [key for key in _DEFAULTS if key not in (*_OF_SERVING, "server", "servers", "readahead", "rsize")]
#: Each of these says that a group trains.
_TRAINS = {"workload", "demand", "demand_from", "server_rate"}
#: A group that names its own workload takes none of these from the cluster.
_OF_A_WORKLOAD = ("demand", "demand_from", "server_rate", "sample_size", "format")
_OF_THE_CLUSTER = {each.name for each in fields(ClusterSettings)} - {each.name for each in fields(GroupTable)}


def in_group(where: Where, number: int) -> Where:
    return lambda key: f"{where('group').removeprefix('--')} {number}: {key}"


def bare(where: Where, key: str) -> str:
    """The flag or the key alone, without the file that holds it."""
    return where(key).rpartition(": ")[2]


def own_settings(table: Mapping[str, Any], where: Where) -> dict[str, Any]:
    """The keys that a group's table gives, parsed."""
    values = {key: value for key, value in keyed(table, where("")).items() if value is not None}
    if "count" in values:
        if "servers" in values:
            raise InputError(f"{where('count')} and servers each set the same thing. Give one of them.")
        values["servers"] = parse_value(parse_servers, values.pop("count"), where("count"))
    if "servers" not in values:
        raise InputError(f"{where('count')} is missing. Add a line like count = 24.")
    if misplaced := [key for key in values if key in _OF_THE_CLUSTER]:
        raise InputError(f"{where(misplaced[0])} is a setting of the whole cluster. Move it above the first [[group]].")
    parsed = fill(GroupTable, values, where)
    return {key: getattr(parsed, key) for key in values}


def groups_of(settings: ClusterSettings, catalog: Catalog, where: Where) -> list[tuple[GroupTable, Where]]:
    """Gives each group's settings, and how to name its keys. A key that a group leaves out is the cluster's."""
    shared = GroupTable(**{each.name: getattr(settings, each.name) for each in fields(GroupSettings)})
    if settings.group:
        tables = [(table, in_group(where, number)) for number, table in enumerate(settings.group, start=1)]
        groups = [(_overridden(shared, own_settings(table, at), at), at) for table, at in tables]
    else:
        groups = [(each, where) for each in _listed(shared, catalog, where)]
    total = sum(each.servers or 0 for each, _ in groups)
    if settings.servers not in (None, total):
        raise InputError(
            f"{where('servers')} is {settings.servers:,}, but the groups have {plural(total, 'server')}. Leave it out."
        )
    if total > MOST_SERVERS:
        raise InputError(f"{where('server')}: {total:,} servers are over the limit of {MOST_SERVERS:,}. Give fewer.")
    for group, at in groups:
        for first, second in RIVALS:
            if getattr(group, first) and getattr(group, second):
                raise InputError(f"{at(first)} and {bare(at, second)} each set the same thing. Give one of them.")
        _require_one_kind_of_work(group, at)
    if not any(group.model for group, _ in groups) and (unused := _given(shared, _OF_SERVING)):
        raise InputError(f"{where(unused[0])} is for servers that serve a model, and no group does. Leave it out.")
    return groups


def _given(settings: GroupSettings, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if getattr(settings, key) != _DEFAULTS[key]]


def _require_one_kind_of_work(group: GroupTable, where: Where) -> None:
    if group.model and (keys := _given(group, _OF_TRAINING)):
        raise InputError(
            f"{where(keys[0])} is for training, and {bare(where, 'model')} for serving. Give one of them, or give "
            "each a [[group]] in a site file."
        )
    if not group.model and (keys := _given(group, _OF_SERVING)):
        raise InputError(f"{where(keys[0])} is for serving. Give {bare(where, 'model')} too, like llama3-70b.")
    if group.kv_size == 0 and (keys := _given(group, _OF_KV_TRAFFIC)):
        raise InputError(
            f"{where(keys[0])} is for a KV cache, and a {bare(where, 'kv_size')} of 0 keeps none. Give one of them."
        )


def _overridden(shared: GroupTable, own: dict[str, Any], where: Where) -> GroupTable:
    """Lays a group's own settings over the cluster's, and drops those of the cluster that they displace."""
    displaced = {pair[1 - side] for pair in RIVALS for side in (0, 1) if pair[side] in own}
    displaced.update(_OF_A_WORKLOAD if "workload" in own else ())
    displaced.update(_OF_KV_TRAFFIC if own.get("kv_size") == 0 else ())
    if any(load_workload(name, where("workload")).checkpoint_bytes for name in own.get("workload", ())):
        displaced.add("checkpoint")
    if "model" in own:
        displaced.update(_OF_TRAINING)
    elif shared.model and not _TRAINS & own.keys():
        displaced.update(set(_OF_TRAINING) - _TRAINS)
    else:
        displaced.update(_OF_SERVING)
    changes: dict[str, Any] = {key: _DEFAULTS[key] for key in displaced} | own
    return replace(shared, **changes)


def _listed(shared: GroupTable, catalog: Catalog, where: Where) -> list[GroupTable]:
    """Splits a list like dgx-h100:24,dgx-b200:24."""
    if catalog.has_name(Server, shared.server):
        return [shared]
    parts = [re.split("[:=]", part) for part in re.split("[,;]", shared.server) if part.strip()]
    if len(parts) <= 1 and all(len(part) == 1 for part in parts):
        return [shared]
    if any(len(part) != 2 for part in parts):
        raise InputError(
            f"{where('server')}: {shared.server!r} does not give each server one count. "
            "Write it like dgx-h100:24,dgx-b200:24."
        )
    if len(parts) > 1 and (totals := [key for key in OF_ALL_SERVERS if getattr(shared, key)]):
        raise InputError(
            f"{where(totals[0])} is that of one kind of server. Give each kind its own [[group]] in a site file."
        )
    return [
        replace(shared, server=name.strip(), servers=parse_value(parse_servers, count, where("server")))
        for name, count in parts
    ]
