"""Reads a site file."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import Name, fill, key_of, keyed, parse_value, squeeze, text
from feedcheck.catalogs.toml_file import read_toml
from feedcheck.sizing.groups import Where, in_group, own_settings
from feedcheck.sizing.planning.settings import RackLimits, Site

_PATHS = ("catalog", "demand_from", "supply_from", "trace")
_MOST_RACK_KINDS = 20
_OF_GROUPS_TOO = {"count", "owned"}
_OF_RACKS_ONLY = RackLimits.__dataclass_fields__.keys() - {"name", *_OF_GROUPS_TOO}
_OF_THE_SITE_ONLY = Site.__dataclass_fields__.keys() - RackLimits.__dataclass_fields__.keys()


def load_site(path: Path | None, changes: Mapping[str, Any]) -> tuple[Site, Where]:
    """Gives the site, and the function that names one of its keys in a message. `changes` override the file."""
    prefix = f"{path}: " if path else ""

    def where(key: str) -> str:
        return prefix + key

    values = keyed(read_toml(path), prefix.strip()) if path else {}
    changes = keyed(changes, "plan:")
    given = values | changes
    if squeeze(str(given.pop("topology", None) or "fabric")) != "fabric":
        raise InputError(
            f"{prefix}topology is no longer a setting: a plan is one network, in which every server reaches every "
            "array. Delete the line. For separate pods, plan each as a site of its own."
        )
    site = fill(Site, given | {"rack": _rack_tables(values, changes, prefix)}, where)
    groups = [_group_table(table, site, in_group(where, number)) for number, table in enumerate(site.group, start=1)]
    _require_keys(given, groups, prefix)
    if len(site.name) > 99:
        raise InputError(f"{prefix}name: over 99 characters, which NetBox would refuse. Shorten it.")
    if path:
        site = replace(site, **_beside({key: getattr(site, key) for key in values.keys() - changes.keys()}, path))
        groups = groups if "group" in changes else [group | _beside(group, path) for group in groups]
    # The last phase says how many servers there are, if nothing else does.
    counted = site.servers or groups or re.search("[:=]", site.server) or not site.phases
    return replace(site, group=tuple(groups), servers=site.servers if counted else site.phases[-1]), where


def _rack_tables(values: dict[str, Any], changes: dict[str, Any], prefix: str) -> tuple[dict[str, Any], ...]:
    """Among the `changes`, a list of kinds replaces the file's, and one table changes each of the file's."""
    if misplaced := [key for key in values | changes if key in _OF_RACKS_ONLY]:
        raise InputError(f"{prefix}{misplaced[0]} is a setting of the racks. Move it below a line [rack].")
    if misplaced := [key for key in values | changes if key in _OF_GROUPS_TOO]:
        raise InputError(f"{prefix}{misplaced[0]} is a setting of a [[group]] or a [rack]. Move it below such a line.")
    tables, changed = values.get("rack", {}), changes.get("rack") or {}
    if isinstance(changed, list | tuple):
        tables, changed = changed, {}
    if not isinstance(tables, list | tuple) or not tables:
        return (_rack_table(keyed(tables or {}, f"{prefix}rack") | keyed(changed, "rack"), f"{prefix}[rack]"),)
    if len(tables) > _MOST_RACK_KINDS:
        raise InputError(f"{prefix}[[rack]] is over the limit of {_MOST_RACK_KINDS} kinds. Join those that are alike.")
    kinds: dict[str, dict[str, Any]] = {}
    for number, table in enumerate(tables, start=1):
        place = f"{prefix}[[rack]] {number}:"
        kind = _rack_table(keyed(table, place) | keyed(changed, "rack"), place)
        if len(tables) > 1:
            kind["name"] = kind["name"] or f"kind {number}"
        if (key := key_of(kind["name"] or "")) in kinds:
            raise InputError(f"{place} name {kind['name']!r} is an earlier kind's too. Give each kind its own name.")
        kinds[key] = kind
    return tuple(kinds.values())


def _rack_table(table: dict[str, Any], place: str) -> dict[str, Any]:
    if misplaced := [key for key in table if key in _OF_THE_SITE_ONLY]:
        raise InputError(f"{place} {misplaced[0]} is a setting of the site. Move it above [rack].")
    if "height" in table:
        raise InputError(f"{place} height is not a setting. Did you mean units?")
    limits = fill(RackLimits, table, lambda key: f"{place} {key}")
    if limits.power_kw is None:
        raise InputError(
            f"{place} power_kw is missing. Add a line like power_kw = 30, below a line [rack] or [[rack]]."
        )
    return asdict(limits)


def _group_table(table: Mapping[str, Any], site: Site, where: Where) -> dict[str, Any]:
    """Besides what it says of its servers, a group of a site may name the kind of rack in which they stand."""
    values = keyed(table, where(""))
    asked = values.pop("rack", None)
    if asked is None:
        return own_settings(values, where)
    names = {key_of(kind["name"]): kind["name"] for kind in site.rack if kind["name"]}
    if not (name := names.get(key_of(parse_value(text, asked, where("rack"))))):
        fix = suggestion(asked, names.values()) if names else "Give that name to a [[rack]]."
        raise InputError(f"{where('rack')}: no kind of rack is called {asked!r}. {fix}")
    return own_settings(values, where) | {"rack": name}


def _require_keys(given: dict[str, Any], groups: list[dict[str, Any]], prefix: str) -> None:
    """`size` has defaults for the server and the array, but nobody should be handed a plan for those."""
    examples = {"server": '"dgx-1"', "storage": '"a800"'}
    if groups and all("server" in group for group in groups):
        del examples["server"]
    elif groups and given.get("server") is None:
        number = 1 + ["server" in group for group in groups].index(False)
        raise InputError(f'{prefix}group {number}: server is missing. Add a line like server = "dgx-h100" to it.')
    for key, example in examples.items():
        if given.get(key) is None:
            raise InputError(f"{prefix}{key} is missing. Add a line like {key} = {example}, above [rack].")


def _beside(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    """Gives the settings that name files, with those files found from the site file's own folder."""
    found: dict[str, Any] = {key: str(path.parent / x) for key in _PATHS if isinstance(x := settings.get(key), str)}
    if model := settings.get("model"):
        found["model"] = model.beside(path.parent) if isinstance(model, Name) else str((path.parent / model).absolute())
    if mix := settings.get("workload"):
        found["workload"] = {
            str(path.parent / name) if name.lower().endswith(".toml") else name: fraction
            for name, fraction in mix.items()
        }
    return found
