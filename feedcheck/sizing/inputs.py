"""The inputs that a result states, so that it can be repeated from its JSON alone."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from feedcheck.base.options import key_of
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server, Storage, Switch
from feedcheck.catalogs.workloads import built_in_named
from feedcheck.sizing.settings import ClusterSettings

_KINDS = {"server": Server, "storage": Storage, "switch": Switch, "management_switch": Switch}


def inputs_of(settings: ClusterSettings, catalog: Catalog) -> dict[str, Any]:
    """Every setting, in the unit that a bare number has. Names are spelt as the catalog spells them."""
    values = _spelt(asdict(settings), catalog) | {"group": [_spelt(table, catalog) for table in settings.group]}
    # A size below 1 kB must have its unit.
    for table in (values, *values["group"]):
        if isinstance(size := table.get("sample_size"), int) and size < 1000:
            table["sample_size"] = f"{size} B"
    return dict(to_jsonable_python(values, fallback=str))


def _spelt(table: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    values = {key_of(key): value for key, value in table.items()}
    for key, kind in _KINDS.items():
        if isinstance(values.get(key), str) and (entry := catalog.match(kind, values[key])):
            values[key] = entry.key
    if isinstance(mix := values.get("workload"), Mapping):
        names = [built_in_named(name) or name for name in mix]
        values["workload"] = names[0] if len(names) == 1 else dict(zip(names, mix.values(), strict=True))
    return values
