"""Works out all of a site's parts and wires. No rack comes into it."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from feedcheck.base.errors import InputError
from feedcheck.base.measured import known, reaches
from feedcheck.catalogs.hardware import Switch
from feedcheck.sizing.bandwidth import array_writes, link_gbit_s, ports_per_switch
from feedcheck.sizing.checkpoints import CheckpointModel, shortest_transfer_s
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.planning.parts import Assembly, SitePart, Socket, Wire
from feedcheck.sizing.planning.purchases import Purchases, purchases_of
from feedcheck.sizing.planning.settings import Site
from feedcheck.sizing.planning.storage import StorageAssembler, port_names, shape_of
from feedcheck.sizing.planning.topology import Endpoint, Topology, topology_of
from feedcheck.sizing.serving import ServingLimits
from feedcheck.sizing.study import Group, Study
from feedcheck.sizing.tiers import server_gb_s

#: Those from which a plan chooses, unless the site names a switch. The slowest is first.
_USUAL_SWITCHES = ("nexus-3232c", "sn4600", "sn5600")


@dataclass(frozen=True)
class AssembledSite:
    study: Study
    assembly: Assembly
    bought: Purchases
    oversubscription: float | None


def assembled(study: Study, site: Site, phase_ends: list[int]) -> AssembledSite:
    """The study that it gives back names the switch, which it chooses if the site has not."""
    assert study.storage
    entries = [*(group.server for group in study.groups), study.storage]
    for entry in entries:
        if not ports_per_switch(study, entry):
            raise InputError(f"the {entry.name} has one port, and redundant cabling needs two. Give it more ports.")
    switches = [study.switch] if study.switch else _fast_enough(study, max(known(x.port_gbit_s) for x in entries))
    # The links run at the same speeds on all of these switches, so the choice among them changes only the network.
    study = replace(study, switch=switches[0])
    assert study.storage
    assembly, bought = Assembly(), purchases_of(study, phase_ends)
    endpoints = [
        *_servers(assembly, study, _peaks_gb_s(study, phase_ends, bought)),
        *_arrays(study, StorageAssembler(assembly, study, study.storage).add(bought)),
    ]
    switch, topology = _smallest_network(endpoints, switches, site, study.figures)
    study = replace(study, switch=switch)
    assembly.parts += _switches(topology, switch)
    assembly.wires += topology.wires
    _manage(assembly, _management_switch(study, site), study.figures, phase_ends)
    return AssembledSite(study, assembly, bought, topology.oversubscription)


def _fast_enough(study: Study, gbit_s: float) -> list[Switch]:
    """The usual switches that slow no link of this speed; or else the fastest."""
    usual = [study.catalog.find(Switch, name, "switch") for name in _USUAL_SWITCHES]
    return [switch for switch in usual if reaches(switch.port_gbit_s, gbit_s)] or usual[-1:]


def _smallest_network(
    endpoints: list[Endpoint], switches: list[Switch], site: Site, figures: Figures
) -> tuple[Switch, Topology]:
    """Picks the cheapest network if all switches have prices, and else the smallest. The first wins a tie."""
    networks = [
        (switch, topology)
        for switch in switches
        if (topology := topology_of(endpoints, shape_of(switch, figures), site.switch_links, site.spine_uplinks))
    ]
    if not networks:
        raise InputError(
            f"the {switches[-1].name} has too few switch ports for one server or array and its uplinks. "
            "Choose a larger switch."
        )
    priced = all(switch.price is not None for switch, _ in networks)
    return min(networks, key=lambda each: len(each[1].switches) * (known(each[0].price) if priced else 1))


def _servers(assembly: Assembly, study: Study, peaks_gb_s: list[float]) -> Iterator[Endpoint]:
    peaks, before = iter(peaks_gb_s), 0
    for group in study.groups:
        ports = tuple(f"data{number + 1}" for number in range(2 * ports_per_switch(study, group.server)))
        gbit_s = link_gbit_s(study, group.server)
        for number in range(before + 1, before + group.count + 1):
            name = assembly.name_after(group.server, "server")
            assembly.parts.append(SitePart(name, "server", group.server, number, number, management_ports=("bmc",)))
            yield Endpoint(name, "server", ports, gbit_s, next(peaks), number, number)
        before += group.count


def _peaks_gb_s(study: Study, phase_ends: list[int], bought: Purchases) -> list[float]:
    """For each server, the most that it moves in any phase. In an early one, fewer servers share a checkpoint."""
    peaks = [0.0] * study.servers
    for end in phase_ends:
        phase, arrays = study.first_servers(end), sum(array.needed_from <= end for array in bought.arrays)
        own = [peak for group, peak in _peak_of_each(phase, arrays) for _ in range(group.count)]
        peaks[:end] = map(max, peaks, own)
    return peaks


def _peak_of_each(study: Study, arrays: int) -> Iterator[tuple[Group, float]]:
    """The most that one server moves: at work with an empty cache, for a checkpoint or a start, or as its tier asks."""
    jobs = list(zip(study.jobs, CheckpointModel(study).on(arrays), strict=True))
    serving, tier = ServingLimits(study), study.settings.tier
    for group in study.groups:
        bursts = [
            job.server_gb(group) / shortest_transfer_s(times) + group.most_gb_s * times.asynchronous
            for job, times in jobs
            if job.server_gb(group)
        ]
        bursts += [serving.start_gb_s(group, arrays)] if group.serving else []
        tier_gb_s = 0 if tier == "none" else server_gb_s(study, group.server, f"{tier}_read_gb_s")
        yield group, max([group.most_gb_s, tier_gb_s, *bursts])


def _arrays(study: Study, arrays: list[SitePart]) -> Iterator[Endpoint]:
    assert study.storage
    ports = port_names(study.storage, "data", 2 * ports_per_switch(study, study.storage))
    peak_gb_s = max(study.supply_gb_s, array_writes(study).healthy_gb_s)
    gbit_s = link_gbit_s(study, study.storage)
    for array in arrays:
        yield Endpoint(array.name, "storage", ports, gbit_s, peak_gb_s, array.needed_from, array.near)


def _switches(topology: Topology, entry: Switch) -> Iterator[SitePart]:
    managed = (entry.management_port,)
    for each in topology.switches:
        yield SitePart(each.name, "switch", entry, each.needed_from, each.near, each.tier, each.spread, managed)


def _management_switch(study: Study, site: Site) -> Switch:
    usual = "nexus-3048" if study.switch and study.switch.maker == "Cisco" else "sn2201"
    return study.catalog.find(Switch, site.management_switch or usual, "management_switch")


def _manage(assembly: Assembly, entry: Switch, figures: Figures, phase_ends: list[int]) -> None:
    """Wires every management port. Neighbours share a switch, and a later phase first fills an earlier one's."""
    in_order = sorted(assembly.parts, key=lambda part: (bisect_left(phase_ends, part.needed_from), part.near))
    ends = [(part, port) for part in in_order for port in part.management_ports]
    ports = figures.need(entry, "ports")
    for first in range(0, len(ends), ports):
        own = ends[first : first + ports]
        name, members = assembly.name("mgmt"), [part for part, _ in own]
        needed_from, near = min(part.needed_from for part in members), fmean(part.near for part in members)
        assembly.parts.append(SitePart(name, "management", entry, needed_from, near))
        assembly.wires += [
            Wire("management", 1, Socket(part.name, port), Socket(name, f"{entry.port_prefix}{number}"))
            for number, (part, port) in enumerate(own, start=1)
        ]
