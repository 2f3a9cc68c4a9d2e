"""Takes a site through the steps of planning: the study, its parts and wires, racks, cables and the bill."""

import datetime
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Storage
from feedcheck.catalogs.loading import load_catalog
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import writes_through_links
from feedcheck.sizing.build import build_of
from feedcheck.sizing.capacity import drives_of, stored_by
from feedcheck.sizing.figures import notice
from feedcheck.sizing.gathering import for_each_storage, inputs_of, study_of
from feedcheck.sizing.groups import Where
from feedcheck.sizing.planning.assembling import AssembledSite, assembled
from feedcheck.sizing.planning.cabling import cables_of
from feedcheck.sizing.planning.materials import cost_of, materials_of
from feedcheck.sizing.planning.missing_figures import MissingFiguresError, require_figures
from feedcheck.sizing.planning.notices import notices_of
from feedcheck.sizing.planning.parts import SitePart
from feedcheck.sizing.planning.placing import Placing
from feedcheck.sizing.planning.purchases import Purchases
from feedcheck.sizing.planning.racks import feeds_needed, power_cords_of, racks_of, usual_psus_needed
from feedcheck.sizing.planning.record import Fabric, Material, Phase, Rack, RackedDevice, RackKind, RackPlan, Step
from feedcheck.sizing.planning.settings import RackLimits, Site
from feedcheck.sizing.record import SizingNotice
from feedcheck.sizing.result import sizing_of
from feedcheck.sizing.study import Group, Study

MAX_SERVERS = 5000
_ASSUMED_RACK_KG = 1000
_PHYSICAL = ("units", "power_w", "weight_kg")
#: Racks of a given count stand in one row, up to the second number. Others stand in rows of the first.
_USUAL_ROW, _LONGEST_ROW = 10, 24


def layout_of(site: Site, where: Where) -> RackPlan:
    """Of several arrays, gives the plan of the first that can be planned, with each one's under `alternatives`."""
    catalog = load_catalog(site.catalog)
    if site.currency and catalog.currency and site.currency.casefold() != catalog.currency.casefold():
        raise InputError(f"{where('currency')} is {site.currency}, but the catalog's is {catalog.currency}. Keep one.")
    catalog = replace(catalog, currency=site.currency or catalog.currency)
    plans, errors = for_each_storage(site, catalog, where, lambda own: _plan_of(own, catalog, where))
    if len(plans) == 1 and not errors:
        return plans[0]
    left_out = [_left_out(storage, error) for storage, error in errors]
    return plans[0].changed(alternatives=plans, inputs=_inputs(site, catalog), warnings=[*left_out, *plans[0].warnings])


def _left_out(storage: Storage, error: InputError) -> SizingNotice:
    why = ", since some of its figures are not known" if isinstance(error, MissingFiguresError) else " for this site"
    return notice(Code.NO_PLAN, f"The {storage.name} could not be planned{why}.", str(error))


def _plan_of(site: Site, catalog: Catalog, where: Where) -> RackPlan:
    """Sizing buys more arrays where they cost less than shelves. Their switches and racks may outweigh that."""
    # Where a group stands is no concern of sizing.
    sized = replace(site, group=tuple({key: x for key, x in table.items() if key != "rack"} for table in site.group))
    require_figures(sized, catalog, where)
    study = study_of(sized, catalog, where)
    plan = _checked_plan(study, site, where)
    if plan.cost is None or not build_of(study).dearer:
        return plan
    try:
        fewer = _checked_plan(replace(study_of(sized, catalog, where), weighs_prices=False), site, where)
    except InputError:
        return plan
    if fewer.cost is None or fewer.cost >= plan.cost:
        return plan
    fact = (
        f"{plan.arrays:,} arrays with fewer shelves would also do. That storage costs less, but the site would cost "
        "more, with its switches, racks and cables."
    )
    return fewer.changed(warnings=[*fewer.warnings, notice(Code.FEWER_ARRAYS, fact)])


def _checked_plan(study: Study, site: Site, where: Where) -> RackPlan:
    phase_ends = _phase_ends(site, study, where)
    try:
        return _plan(study, site, phase_ends)
    except InputError as error:
        raise type(error)(f"{where('')}{error}") from None


def _phase_ends(site: Site, study: Study, where: Where) -> list[int]:
    if not study.counted:
        raise InputError(f"{where('servers')} is missing. Add a line like servers = 5, above [rack].")
    if study.servers > MAX_SERVERS:
        raise InputError(
            f"{where('servers')}: {study.servers:,} is over the limit of {MAX_SERVERS:,}. Plan a hall at a time."
        )
    if site.phases and site.phases[-1] > study.servers:
        raise InputError(
            f"{where('phases')} ends at {site.phases[-1]:,}, but the site has {study.servers:,} servers. "
            "End it at that number."
        )
    if site.phases and site.phases[0] < (owned := sum(x.count for x in study.groups if x.settings.owned)):
        raise InputError(
            f"{where('phases')} begins at {site.phases[0]:,}, but the site already owns {owned:,} servers. "
            f"Phases count those too, so begin at {owned:,} or more."
        )
    if site.phases and site.phases[-1] < study.servers:
        study.figures.warn(
            Code.LAST_PHASE,
            f"A last phase was added, which brings the site from {site.phases[-1]:,} servers to all {study.servers:,}.",
            "Phases count the servers of all groups together.",
        )
    return sorted({*site.phases, study.servers})


def _plan(study: Study, site: Site, phase_ends: list[int]) -> RackPlan:
    asked = [table.get("rack") for table in site.group] or [None] * len(study.groups)
    # Servers that are already there come before any that are bought.
    groups = sorted(zip(study.groups, asked, strict=True), key=lambda each: not each[0].settings.owned)
    built = assembled(replace(study, groups=[group for group, _ in groups]), site, phase_ends)
    sizing = sizing_of(replace(built.study, groups=study.groups))
    kinds = [_rack_kind(RackLimits(**table), study) for table in site.rack]
    racks = racks_of(_placing(built, groups, phase_ends), kinds)
    cables, cords = cables_of(built.assembly.wires, racks), list(power_cords_of(racks))
    materials = materials_of(racks, kinds, cables, cords, study.catalog, len(phase_ends))
    phases = list(phases_of(built, racks, materials, phase_ends))
    return RackPlan(
        name=site.name,
        date=site.date or datetime.date.today().isoformat(),
        author=site.author,
        version=site.version,
        servers=study.servers,
        arrays=phases[-1].arrays,
        shelves=phases[-1].shelves,
        usable_tb=phases[-1].usable_tb,
        switches=phases[-1].switches,
        power_kw=phases[-1].power_kw,
        cost=cost_of(materials),
        currency=study.catalog.currency,
        rack_kinds=kinds,
        rack_limits=kinds[0],
        sizing=sizing,
        array_write_gb_s=writes_through_links(built.study).healthy_gb_s if sizing.checkpoints else None,
        fabric=_fabric(built),
        phases=phases,
        materials=materials,
        growth=list(steps_of(racks, study.servers)),
        racks=racks,
        cables=cables,
        power_cords=cords,
        sources=_sources(built),
        inputs=_inputs(site, study.catalog),
        warnings=notices_of(built, sizing, racks, kinds, materials, phases),
    )


def _inputs(site: Site, catalog: Catalog) -> dict[str, Any]:
    """One kind of rack is given as one table, as in a site file."""
    inputs = inputs_of(site, catalog)
    return inputs | {"rack": inputs["rack"][0]} if len(site.rack) == 1 else inputs


def _sources(built: AssembledSite) -> dict[str, dict[str, str]]:
    entries = {part.entry.name: part.entry for part in built.assembly.parts}.values()
    return {x.name: {figure: x.sources[figure] for figure in _PHYSICAL if figure in x.sources} for x in entries}


def _placing(built: AssembledSite, groups: list[tuple[Group, str | None]], phase_ends: list[int]) -> Placing:
    """`groups` are in the order of their servers, each with the kind of rack that it asks for."""
    of_servers = [(group, rack) for group, rack in groups for _ in range(group.count)]
    placing = []
    for part in built.assembly.parts:
        group, rack = of_servers[part.needed_from - 1] if part.role == "server" else (None, None)
        placing.append((replace(part, rack=rack) if rack else part, _device(part, group, built.study, phase_ends)))
    return placing


def _device(part: SitePart, group: Group | None, study: Study, phase_ends: list[int]) -> RackedDevice:
    entry, figures = part.entry, study.figures
    if (psus := figures.get(entry, "psus")) is None:
        figures.assume("two power supplies", device=entry.name)
    psus = psus or 2
    if (psus_needed := figures.get(entry, "psus_needed")) is None and psus > 2:
        what = f"it needs all but one of its {psus} power supplies"
        figures.assume(what, "If fewer will do, give its psus_needed in a catalog file.", device=entry.name)
    included = part.included and study.storage and study.storage.price is not None
    owned = bool(group and group.settings.owned)
    return RackedDevice(
        name=part.name,
        role=part.role,
        tier=part.tier,
        model=entry.name,
        maker=entry.maker,
        part_number=entry.part_number,
        psus=psus,
        feeds_needed=feeds_needed(psus, psus_needed or usual_psus_needed(psus)),
        price=0 if included or owned else entry.price,
        needed_from=part.needed_from,
        phase=bisect_left(phase_ends, part.needed_from) + 1,
        group=group.settings.name if group else None,
        owned=owned,
        **{name: figures.need(entry, name) for name in _PHYSICAL},
    )


def _rack_kind(limits: RackLimits, study: Study) -> RackKind:
    """Fills in the limits that were left out."""
    assert limits.power_kw
    if not (weight_kg := limits.weight_kg):
        whole_racks = (group.server for group in study.groups if group.server.whole_rack)
        powered = (server.weight_kg or 0 for server in whole_racks if (server.power_w or 0) <= limits.power_kw * 1000)
        weight_kg = max([_ASSUMED_RACK_KG, *powered])
        rack = f'a rack of the kind "{limits.name}"' if limits.name else "a rack"
        study.figures.assume(f"{rack} bears {weight_kg:,g} kg of devices", "Give [rack] weight_kg.")
    per_row = limits.per_row or (limits.count if limits.count and limits.count <= _LONGEST_ROW else _USUAL_ROW)
    filled_in = {"weight_kg": weight_kg, "cooling_kw": limits.cooling_kw or limits.power_kw, "per_row": per_row}
    return RackKind.model_validate(vars(limits) | filled_in)


def _fabric(built: AssembledSite) -> Fabric:
    assert built.study.switch
    tiers = [part.tier for part in built.assembly.parts if part.tier]
    spines = tiers.count("spine")
    return Fabric(
        topology="leaf-spine" if spines else "pair",
        switch=built.study.switch.name,
        leaves=tiers.count("leaf"),
        spines=spines,
        super_spines=tiers.count("super-spine"),
        oversubscription=built.oversubscription,
    )


def phases_of(
    site: AssembledSite, racks: list[Rack], materials: list[Material], phase_ends: list[int]
) -> Iterator[Phase]:
    drives = drives_of(site.study)
    for number, servers in enumerate(phase_ends, start=1):
        devices = [device for rack in racks for device in rack.devices if device.phase <= number]
        roles = [device.role for device in devices]
        arrays = roles.count("storage")
        yield Phase(
            number=number,
            servers=servers,
            arrays=arrays,
            shelves=roles.count("shelf"),
            switches=roles.count("switch"),
            racks=sum(rack.phase <= number for rack in racks),
            power_kw=round(sum(device.power_w for device in devices) / 1000, 6),
            cost=cost_of(materials, number),
            usable_tb=round(drives.usable_tb(arrays, _added_shelves(site.bought, servers)), 9) if drives else None,
            stored_tb=stored_by(site.study.first_servers(servers)).total_tb or None,
        )


def _added_shelves(bought: Purchases, servers: int) -> int:
    shelves = (*(array.shelves for array in bought.arrays), *bought.shared_shelves)
    return sum(needed_from <= servers for own in shelves for needed_from in own)


def steps_of(racks: list[Rack], servers: int) -> Iterator[Step]:
    """A step ends with the last server before another array is needed."""
    placed = sorted(((device, rack.name) for rack in racks for device in rack.devices), key=lambda x: x[0].needed_from)
    arrays, watts, used = 0, 0.0, set[str]()
    for number, group in groupby(placed, lambda x: x[0].needed_from):
        own = list(group)
        added = sum(device.role == "storage" for device, _ in own)
        if added and arrays:
            yield Step(servers=number - 1, arrays=arrays, racks=len(used), power_kw=watts / 1000)
        arrays, watts = arrays + added, watts + sum(device.power_w for device, _ in own)
        used.update(rack for _, rack in own)
    yield Step(servers=servers, arrays=arrays, racks=len(used), power_kw=watts / 1000)
