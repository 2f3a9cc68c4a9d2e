"""Refuses a site whose hardware lacks figures, and names all of them in one message."""

from collections.abc import Iterable

from feedcheck.base.errors import InputError
from feedcheck.base.options import key_of
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Entry, Server, Shelf, Storage, Switch, missing_for_racks, missing_for_size
from feedcheck.sizing.groups import Where, groups_of
from feedcheck.sizing.planning.settings import Site


class MissingFiguresError(InputError):
    """The catalog lacks figures without which the site cannot be planned."""


def require_figures(site: Site, catalog: Catalog, where: Where) -> None:
    """A shelf or a cluster switch that the site may do without does not refuse it, but is named with the rest."""
    storage = catalog.find(Storage, site.storage or "", where("storage"))
    needed: list[Entry] = [catalog.find(Server, x.server, at("server")) for x, at in groups_of(site, catalog, where)]
    needed.append(storage)
    needed += [
        catalog.find(Switch, x, where(key)) for key in ("switch", "management_switch") if (x := getattr(site, key))
    ]
    possible: list[Entry] = []
    if core := catalog.part_of(storage, "core", Shelf):
        needed.append(core)
    if shelf := catalog.part_of(storage, "shelf", Shelf):
        (needed if storage.cluster_shelves or storage.included_shelves else possible).append(shelf)
    if switch := catalog.part_of(storage, "cluster_switch", Switch):
        (needed if storage.min_arrays > 1 else possible).append(switch)
    has_supply = bool(site.supply or site.supply_from)
    if any(_lacking(entry, storage, has_supply) for entry in needed):
        require_figures_of([*needed, *possible], storage, has_supply, where(""))


def require_figures_of(entries: Iterable[Entry], storage: Storage, has_supply: bool = True, place: str = "") -> None:
    """The entries are those of a site with this kind of array."""
    lacking = {(x.name, f"[{x.kind}.{x.key}]"): names for x in entries if (names := _lacking(x, storage, has_supply))}
    if not lacking:
        return
    what = ", and ".join(f"no {', '.join(names)} for the {name}" for (name, _), names in lacking.items())
    figures = [figure for names in lacking.values() for figure in names]
    raise MissingFiguresError(
        f"{place}The catalog has {what}. Give {'it' if len(figures) == 1 else 'them'} under "
        f"{' and '.join(table for _, table in lacking)} in a catalog file."
    )


def _lacking(entry: Entry, storage: Storage, has_supply: bool) -> list[str]:
    names = missing_for_size(entry) if entry is storage and not has_supply else []
    if isinstance(entry, Shelf) and key_of(storage.shelf or "") in (key_of(entry.key), key_of(entry.name)):
        # Shared shelves are linked at the speed of the cluster's switches.
        own = ["capacity_tb", "ports"] if storage.cluster_shelves else ["capacity_tb", "ports", "port_gbit_s"]
        names += [name for name in own if getattr(entry, name) is None]
    return names + missing_for_racks(entry)
