"""The arrays as parts, with their shelves, their cluster switches and the wires between all these."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean

from feedcheck.base.errors import InputError
from feedcheck.catalogs.hardware import Shelf, Storage, Switch
from feedcheck.runs.codes import Code
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.planning.missing_figures import require_figures_of
from feedcheck.sizing.planning.parts import Assembly, FreePorts, SitePart, Socket, SwitchShape, Wire
from feedcheck.sizing.planning.purchases import BoughtArray, Purchases
from feedcheck.sizing.study import Study

#: What NetApp's cabling guides give for the links to the cluster switches, and between them.
_CLUSTER_GBIT_S, _LINKS_BETWEEN = 100, 2


def shape_of(switch: Switch, figures: Figures) -> SwitchShape:
    return SwitchShape(
        figures.need(switch, "ports"), figures.need(switch, "port_gbit_s"), switch.breakout_legs, switch.port_prefix
    )


def port_names(storage: Storage, stem: str, count: int, first: int = 1) -> tuple[str, ...]:
    """Each controller has an equal part of an array's ports. In this order, they go to two switches in turn."""
    if storage.controllers == 1:
        return tuple(f"{stem}{first + number}" for number in range(count))
    return tuple(f"{side}-{stem}{first + number}" for side in "AB" for number in range(count // 2))


@dataclass(frozen=True)
class StorageAssembler:
    """Adds the storage to an assembly."""

    assembly: Assembly
    study: Study
    storage: Storage

    def add(self, bought: Purchases) -> list[SitePart]:
        """Gives the arrays."""
        clusters = defaultdict(list)
        for array in bought.arrays:
            clusters[array.cluster].append(array)
        arrays = []
        for number, own in clusters.items():
            arrays += self._cluster(own, bought.shared_shelves[number] if bought.shared_shelves else [])
        if core := self.study.core:
            self._shelf(core, 1, arrays[0].near)
            self.study.figures.warn(Code.NOT_PLANNED, f"Not planned: the links of the {core.name}.")
        return sorted(arrays, key=lambda array: array.needed_from)

    def _cluster(self, bought: list[BoughtArray], shared_shelves: list[int]) -> list[SitePart]:
        near = fmean(array.near for array in bought)
        names = [self.assembly.name_after(self.storage, "storage") for _ in bought]
        managed = ("A-e0M", "B-e0M") if self.storage.controllers == 2 else ("mgmt",)
        arrays = [
            SitePart(name, "storage", self.storage, array.needed_from, near, spread=names[0], management_ports=managed)
            for name, array in zip(names, bought, strict=True)
        ]
        self.assembly.parts += arrays
        members = [(x.name, port_names(self.storage, "cluster", self.storage.cluster_ports // 2 * 2)) for x in arrays]
        if shelf := self.study.shelf:
            for array, own in zip(arrays, bought, strict=True):
                self._own_shelves(array, shelf, own)
            members += [(self._shelf(shelf, x, near).name, self._shelf_ports(shelf)) for x in shared_shelves]
        if len(members) > 1:
            self._cluster_switches(members, arrays[0])
        return arrays

    def _shelf(
        self, entry: Shelf, needed_from: int, near: float, same_rack_as: str | None = None, included: bool = False
    ) -> SitePart:
        require_figures_of([entry], self.storage)
        name = self.assembly.name("shelf")
        part = SitePart(name, "shelf", entry, needed_from, near, same_rack_as=same_rack_as, included=included)
        self.assembly.parts.append(part)
        return part

    def _shelf_ports(self, shelf: Shelf) -> tuple[str, ...]:
        each = self.study.figures.need(shelf, "ports") // 2
        return tuple(f"{side}-port{number + 1}" for side in "AB" for number in range(each))

    def _own_shelves(self, array: SitePart, shelf: Shelf, bought: BoughtArray) -> None:
        included = self.storage.included_shelves
        for number, needed_from in enumerate([bought.needed_from] * included + bought.shelves):
            part = self._shelf(shelf, needed_from, array.near, array.name, number < included)
            ports = self._shelf_ports(shelf)
            each = len(ports) // self.storage.controllers
            far = port_names(self.storage, "shelf", len(ports), first=number * each + 1)
            # Each of the shelf's two modules is wired to each controller.
            for port, own in zip([*ports[::2], *ports[1::2]], far, strict=True):
                gbit_s = self.study.figures.need(shelf, "port_gbit_s")
                self.assembly.wires.append(Wire("shelf", gbit_s, Socket(part.name, port), Socket(array.name, own)))

    def _cluster_switches(self, members: list[tuple[str, tuple[str, ...]]], first: SitePart) -> None:
        """They come with the cluster's first array, so that no cable is moved when the second comes."""
        figures = self.study.figures
        if not (switch := self.study.catalog.part_of(self.storage, "cluster_switch", Switch)):
            if self.storage.cluster_arrays:
                fact = f"Not planned: any switches that join each {self.storage.name} to its cluster."
                figures.warn(Code.NOT_PLANNED, fact, "To plan them, name its cluster_switch in a catalog file.")
            return
        require_figures_of([switch], self.storage)
        shape, stem = shape_of(switch, figures), self.assembly.name("cluster")
        gbit_s, names = min(_CLUSTER_GBIT_S, shape.gbit_s), [f"{stem}-a", f"{stem}-b"]
        pair = [FreePorts(name, shape) for name in names]
        for name in names:
            part = SitePart(name, "cluster-switch", switch, first.needed_from, first.near, next_to=first.name)
            self.assembly.parts.append(replace(part, spread=stem, management_ports=(switch.management_port,)))
        self.assembly.wires += [
            Wire("cluster", gbit_s, Socket(name, port), pair[number % 2].downward(gbit_s))
            for name, ports in members
            for number, port in enumerate(ports)
        ]
        self.assembly.wires += [
            Wire("cluster", shape.gbit_s, pair[0].upward(), pair[1].upward()) for _ in range(_LINKS_BETWEEN)
        ]
        if pair[0].overfull:
            raise InputError(
                f"a cluster of {len(members)} arrays and shelves needs more ports than the {switch.name} has. "
                f"Give the {self.storage.name} a larger cluster_switch, or fewer cluster_arrays, in a catalog file."
            )
