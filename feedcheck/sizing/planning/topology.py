"""The storage network, as a pure function from what it must join to switches and wires.

Every server and array has half of its links on each switch of a pair. If one pair has ports for all, that is the whole
network. Otherwise servers and arrays get pairs of leaves of their own, and every leaf is wired to every spine. Where
the spines have too few ports for that, the leaves are divided into blocks, each with its own spines, and the same
step joins the first spines of all blocks, then the second, and so on.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean
from typing import Literal

from feedcheck.sizing.bandwidth import PAYLOAD
from feedcheck.sizing.capacity import round_up
from feedcheck.sizing.planning.parts import FreePorts, Socket, SwitchShape, Wire
from feedcheck.sizing.planning.record import Tier

_MOST_SPINES_PER_BLOCK = 64


@dataclass(frozen=True)
class Endpoint:
    """A server or an array."""

    name: str
    kind: Literal["server", "storage"]
    #: They go to the two switches of a pair in turn.
    ports: tuple[str, ...]
    gbit_s: float
    #: The most that it is sized to move.
    peak_gb_s: float
    needed_from: int = 1
    near: float = 0

    @property
    def links_per_switch(self) -> int:
        return len(self.ports) // 2

    @property
    def gb_s_per_switch(self) -> float:
        """What one switch of its pair carries for it while the other is down."""
        return min(self.peak_gb_s, self.links_per_switch * self.gbit_s / 8 * PAYLOAD)


@dataclass(eq=False)
class FabricSwitch:
    tier: Tier
    needed_from: int
    near: float
    name: str = ""
    spread: str | None = None


@dataclass(frozen=True)
class Topology:
    switches: list[FabricSwitch]
    wires: list[Wire]
    oversubscription: float | None = None


@dataclass
class _LeafPair:
    endpoints: list[Endpoint] = field(default_factory=list)
    #: Of each of the two leaves: its links by their speed, and what it carries if the other leaf is down.
    links: Counter[float] = field(default_factory=Counter)
    gb_s: float = 0

    def add(self, alike: Sequence[Endpoint]) -> None:
        if alike:
            self.endpoints += alike
            self.links[alike[0].gbit_s] += len(alike) * alike[0].links_per_switch
            self.gb_s += len(alike) * alike[0].gb_s_per_switch

    def room_for(self, endpoint: Endpoint, most: int, shape: SwitchShape, spines: int, kept_free: int) -> int:
        """How many such endpoints can be added, with ports left for the uplinks that the leaves then need."""

        def ports_with(count: int) -> int:
            links = {**self.links, endpoint.gbit_s: self.links[endpoint.gbit_s] + count * endpoint.links_per_switch}
            uplinks = spines * _links_per_spine(self.gb_s + count * endpoint.gb_s_per_switch, shape, spines)
            return shape.ports_for(links) + uplinks + kept_free

        return bisect_right(range(1, most + 1), shape.ports, key=ports_with)


def _links_per_spine(gb_s: float, shape: SwitchShape, spines: int) -> int:
    return max(1, round_up(gb_s / (shape.gbit_s / 8 * PAYLOAD) / spines))


@dataclass(frozen=True)
class _Mesh:
    """Each lower switch has so many links to each upper one."""

    lower: list[tuple[FabricSwitch, int]]
    upper: list[FabricSwitch]


@dataclass(frozen=True)
class _Design:
    leaves: list[tuple[_LeafPair, list[FabricSwitch], int]]
    meshes: list[_Mesh]

    @property
    def size(self) -> tuple[bool, int]:
        """The best design has two tiers if it can, and the fewest switches."""
        return len(self.meshes) > 1, 2 * len(self.leaves) + sum(len(mesh.upper) for mesh in self.meshes)


def topology_of(endpoints: Sequence[Endpoint], shape: SwitchShape, between: int, kept_free: int) -> Topology | None:
    """`between` is the links within a lone pair. Gives None if a leaf cannot take even one of the endpoints."""
    if pair := _one_pair(endpoints, shape, between, kept_free):
        return pair
    by_kind = sorted(endpoints, key=lambda each: each.kind)
    runs = [list(run) for _, run in groupby(by_kind, lambda x: (x.kind, x.links_per_switch, x.gbit_s, x.peak_gb_s))]
    best = None
    for spines in range(2, min(shape.ports // 2, _MOST_SPINES_PER_BLOCK) + 1):
        if best and best.size < (False, spines):
            break
        if (design := _design(runs, shape, spines, kept_free)) and (best is None or design.size < best.size):
            best = design
    return _wired(best, shape) if best else None


def _one_pair(endpoints: Sequence[Endpoint], shape: SwitchShape, between: int, kept_free: int) -> Topology | None:
    pair = _LeafPair()
    for endpoint in endpoints:
        pair.add([endpoint])
    if shape.ports_for(pair.links) + between + kept_free > shape.ports:
        return None
    switches = _named_pair(_leaves_of(pair), "switch")
    ports = [FreePorts(switch.name, shape) for switch in switches]
    wires = list(_endpoint_wires(endpoints, ports))
    wires += [Wire("inter-switch", shape.gbit_s, ports[0].upward(), ports[1].upward()) for _ in range(between)]
    return Topology(switches, wires)


def _design(runs: list[list[Endpoint]], shape: SwitchShape, spines: int, kept_free: int) -> _Design | None:
    pairs: list[_LeafPair] = []
    for alike in runs:
        if not pairs or pairs[-1].endpoints[0].kind != alike[0].kind:
            pairs.append(_LeafPair())
        done = 0
        while True:
            count = pairs[-1].room_for(alike[0], len(alike) - done, shape, spines, kept_free)
            if not count and not pairs[-1].endpoints:
                return None
            pairs[-1].add(alike[done : done + count])
            if (done := done + count) == len(alike):
                break
            pairs.append(_LeafPair())
    leaves = [(pair, _leaves_of(pair), _links_per_spine(pair.gb_s, shape, spines)) for pair in pairs]
    leaves.sort(key=lambda each: each[1][0].near)
    meshes = _meshes([[(leaf, links) for leaf in own] for _, own, links in leaves], spines, shape.ports, "spine")
    return _Design(leaves, meshes) if meshes else None


def _leaves_of(pair: _LeafPair) -> list[FabricSwitch]:
    needed_from, near = min(each.needed_from for each in pair.endpoints), fmean([each.near for each in pair.endpoints])
    return [FabricSwitch("leaf", needed_from, near) for _ in range(2)]


def _meshes(units: list[list[tuple[FabricSwitch, int]]], width: int, ports: int, tier: Tier) -> list[_Mesh] | None:
    """Puts `width` switches above the lower ones, or above each block of them. A unit stays within one block."""
    lower = [each for unit in units for each in unit]
    if _links_in(lower) <= ports:
        return [_mesh(lower, width, tier)]
    blocks: list[list[tuple[FabricSwitch, int]]] = [[]]
    for unit in units:
        # A switch in the middle has as many links up as down.
        if _links_in(unit) > ports // 2:
            return None
        if _links_in(blocks[-1]) + _links_in(unit) > ports // 2:
            blocks.append([])
        blocks[-1] += unit
    meshes = [_mesh(block, width, tier) for block in blocks]
    uplinks = [_links_in(block) for block in blocks]
    above = _width_above(uplinks, ports)
    for plane in zip(*(mesh.upper for mesh in list(meshes)), strict=True):
        higher = [[(switch, math.ceil(links / above))] for switch, links in zip(plane, uplinks, strict=True)]
        if not (more := _meshes(higher, above, ports, "super-spine")):
            return None
        meshes += more
    return meshes


def _width_above(uplinks: list[int], ports: int) -> int:
    """The fewest switches that can each be wired to all of those below; or else one for each uplink."""
    for width in range(1, max(uplinks)):
        each = [math.ceil(links / width) for links in uplinks]
        if sum(each) <= ports and max(uplinks) + max(each) * width <= ports:
            return width
    return max(uplinks)


def _links_in(switches: list[tuple[FabricSwitch, int]]) -> int:
    return sum(links for _, links in switches)


def _mesh(lower: list[tuple[FabricSwitch, int]], width: int, tier: Tier) -> _Mesh:
    needed_from, near = min(each.needed_from for each, _ in lower), fmean(each.near for each, _ in lower)
    return _Mesh(lower, [FabricSwitch(tier, needed_from, near) for _ in range(width)])


def _wired(design: _Design, shape: SwitchShape) -> Topology:
    switches, counts = [], Counter[str]()
    for number, (_, own, _) in enumerate(design.leaves, start=1):
        switches += _named_pair(own, f"leaf-{number:03}")
    for mesh in design.meshes:
        for switch in mesh.upper:
            counts[switch.tier] += 1
            switch.name = f"{switch.tier}-{counts[switch.tier]:03}"
            switch.spread = mesh.upper[0].name
        switches += mesh.upper
    ports = {switch: FreePorts(switch.name, shape) for switch in switches}
    wires = [
        x for pair, own, _ in design.leaves for x in _endpoint_wires(pair.endpoints, [ports[leaf] for leaf in own])
    ]
    wires += [
        Wire("inter-switch", shape.gbit_s, ports[lower].upward(), ports[upper].downward(shape.gbit_s))
        for mesh in design.meshes
        for lower, links in mesh.lower
        for upper in mesh.upper
        for _ in range(links)
    ]
    spines = len(design.meshes[0].upper)
    oversubscription = max(
        sum(gbit_s * count for gbit_s, count in pair.links.items()) / (links * spines * shape.gbit_s)
        for pair, _, links in design.leaves
    )
    return Topology(switches, wires, oversubscription)


def _named_pair(switches: list[FabricSwitch], stem: str) -> list[FabricSwitch]:
    for switch, side in zip(switches, "ab", strict=True):
        switch.name, switch.spread = f"{stem}-{side}", stem
    return switches


def _endpoint_wires(endpoints: Sequence[Endpoint], pair: list[FreePorts]) -> Iterator[Wire]:
    for endpoint in endpoints:
        for number, port in enumerate(endpoint.ports):
            socket = pair[number % 2].downward(endpoint.gbit_s)
            yield Wire(endpoint.kind, endpoint.gbit_s, Socket(endpoint.name, port), socket)
