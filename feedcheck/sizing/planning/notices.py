"""What the reader of a plan must know that its figures do not show."""

import math
from collections import Counter
from itertools import groupby, pairwise

from feedcheck.base.measured import known
from feedcheck.base.units import all_of, percent, plural
from feedcheck.runs.codes import Code
from feedcheck.sizing.capacity import NEARLY_FULL, check_direct_shelves
from feedcheck.sizing.figures import Figures, notice
from feedcheck.sizing.planning.assembling import AssembledSite
from feedcheck.sizing.planning.materials import unpriced_lines
from feedcheck.sizing.planning.racks import pdu_kw_of, usual_psus_needed
from feedcheck.sizing.planning.record import ROLES, Material, Phase, Rack, RackKind
from feedcheck.sizing.record import Sizing, SizingNotice
from feedcheck.sizing.scaling import scaling_of

_SMALL_PARTS = {"rack": "racks", "power": "PDUs", "power cord": "power cords", "cable": "cables"}


def notices_of(
    site: AssembledSite,
    sizing: Sizing,
    racks: list[Rack],
    kinds: list[RackKind],
    materials: list[Material],
    phases: list[Phase],
) -> list[SizingNotice]:
    """Those of the sizing and of all steps so far, and those that only the finished plan shows."""
    figures = site.study.figures
    if len(racks) == 1:
        figures.warn(Code.ONE_RACK, "Everything stands in one rack, so the loss of that rack stops it all.")
    _warn_of_feeds(site, racks)
    _warn_of_owned_racks(figures, racks, kinds)
    _warn_of_slowed_links(site)
    _warn_of_storage(site, sizing)
    _warn_of_added_clusters(site, phases)
    _warn_of_prices(site, materials)
    figures.warn(
        Code.NOT_PLANNED,
        "Not planned: the GPUs' own network, the management switches' uplinks, and any liquid cooling. The names of "
        "ports on servers, arrays and shelves are placeholders.",
    )
    # The sizing knows only how full the finished site is, and only some of the prices that the bill lacks.
    return [
        *_nearly_full(phases),
        *(each for each in figures.notices if each.code not in (Code.NEARLY_FULL, Code.NO_PRICE)),
    ]


def _nearly_full(phases: list[Phase]) -> list[SizingNotice]:
    fractions = {x.number: x.stored_tb / x.usable_tb for x in phases if x.stored_tb and x.usable_tb}
    said = []
    for full, run in groupby(fractions, lambda number: fractions[number] > NEARLY_FULL and percent(fractions[number])):
        first, *others = run
        when = f" after phases {first} to {others[-1]}" if others else f" after phase {first}"
        if full:
            said.append(f"{full} full{when if len(phases) > 1 else ''}")
    fact = f"The storage will be {', and '.join(said)}. No space is held in reserve."
    return [notice(Code.NEARLY_FULL, fact, "To keep some free, count it in dataset_size.")] if said else []


def _warn_of_feeds(site: AssembledSite, racks: list[Rack]) -> None:
    entries = {part.entry.name: part.entry for part in site.assembly.parts}
    short = {
        (x.model, rack.feeds): x for rack in racks for x in rack.devices if rack.feeds < (x.feeds_needed or math.inf)
    }
    for (model, feeds), device in short.items():
        psus_needed = entries[model].psus_needed or usual_psus_needed(device.psus)
        needs = f"The {model} needs {psus_needed} of its {device.psus} power supplies"
        if device.feeds_needed:
            fact = f"{needs}, and so {device.feeds_needed} feeds, but stands in racks with {feeds}."
        else:
            fact = f"{needs}, and so every feed."
        site.study.figures.warn(Code.POWER_FEEDS, f"{fact} If a feed fails, it slows down or stops.")


def _warn_of_owned_racks(figures: Figures, racks: list[Rack], kinds: list[RackKind]) -> None:
    """States the PDUs that racks which are already there are assumed to have, since the plan buys none for them."""
    owned, given = [rack for rack in racks if rack.owned], {kind.name: kind.feeds for kind in kinds}
    rated_kw = pdu_kw_of(owned)
    for rack in owned:
        which = f'racks of the kind "{rack.kind}"' if rack.kind else "racks"
        which = f"racks of the {rack.devices[0].model}" if rack.supplied else which
        figures.assume(
            f"the {which} that are already there have {rack.feeds} feeds each, with PDUs that carry "
            f"{rated_kw[rack.kind, rack.supplied]} kW or more. None is bought for them",
            "" if given[rack.kind] else "If they have another number, give it as [rack] feeds.",
            code=Code.ASSUMED_PDUS,
        )


def _warn_of_slowed_links(site: AssembledSite) -> None:
    study = site.study
    assert study.switch and study.storage
    for entry in (*(group.server for group in study.groups), study.storage):
        if known(entry.port_gbit_s) > known(study.switch.port_gbit_s):
            study.figures.warn(
                Code.SLOWED_LINKS,
                f"The {entry.name}'s links of {entry.port_gbit_s:g} Gb/s run at {study.switch.port_gbit_s:g} Gb/s on "
                f"the {study.switch.name}. The plan is sized for that.",
                'A faster switch, as with switch = "sn5600", may also make a smaller network.',
            )


def _warn_of_storage(site: AssembledSite, sizing: Sizing) -> None:
    figures, storage = site.study.figures, site.study.storage
    assert storage
    counts = Counter(part.role for part in site.assembly.parts)
    if (counts["storage"], counts["shelf"]) != (sizing.arrays, sizing.shelves or 0) and sizing.shelves is not None:
        figures.warn(
            Code.PHASE_STORAGE,
            "Bought at once and as one cluster, "
            f"{plural(known(sizing.arrays), 'array')} and {sizing.shelves:,} shelves would do. "
            "The plan takes more, since each phase and each cluster must work by itself, and no device is moved.",
        )
    own_shelves = Counter(part.same_rack_as for part in site.assembly.parts if part.same_rack_as)
    check_direct_shelves(site.study, max(own_shelves.values(), default=0))
    if known(storage.ports) < 2 * storage.controllers:
        fact = f"Each controller of the {storage.name} has one link, so a switch that fails takes a controller with it."
        figures.warn(Code.ONE_LINK, fact)


def _warn_of_added_clusters(site: AssembledSite, phases: list[Phase]) -> None:
    """A new cluster serves only the data that is on it, and no volume grows into it."""
    sizes = [Counter(x.cluster for x in site.bought.arrays if x.needed_from <= phase.servers) for phase in phases]
    scaling, said = scaling_of(site.study), []
    for number, (before, after) in enumerate(pairwise(sizes), start=2):
        if added := after.keys() - before.keys():
            fraction = percent(sum(scaling.data_fraction(after[x], after.total(), len(after)) for x in added))
            said.append(f"Phase {number} adds {plural(len(added), 'cluster')}, which must hold {fraction} of the data.")
    if said:
        copy = "That part must be copied to new volumes, and the jobs must read it from there."
        site.study.figures.warn(Code.CLUSTERS, " ".join([*said, copy]))


def _warn_of_prices(site: AssembledSite, materials: list[Material]) -> None:
    figures, unpriced = site.study.figures, unpriced_lines(materials)
    if not unpriced or not any(line.unit_price for line in materials):
        return
    if devices := {line.item: None for line in unpriced if line.kind in ROLES}:
        figures.warn(Code.NO_TOTAL, f"There is no total cost without a price for the {all_of(list(devices))}.")
    else:
        kinds = (line.item if line.item == "power cord" else line.kind for line in unpriced)
        what = all_of([_SMALL_PARTS[kind] for kind in dict.fromkeys(kinds)])
        fact = f"The cost leaves out {plural(len(unpriced), 'line')} of the bill with no price: {what}."
        figures.warn(Code.UNPRICED, fact)
