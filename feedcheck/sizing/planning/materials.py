"""The bill of materials: all that is racked and cabled, with its prices, by phase."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import CableModel
from feedcheck.sizing.planning.racks import pdu_kw_of
from feedcheck.sizing.planning.record import ROLES, Cable, Material, PowerCord, Rack, RackedDevice, RackKind

_CABLE_NAMES = {
    "dac-passive": "copper (DAC)",
    "aoc": "optical (AOC)",
    "cat6": "Cat 6",
    "smf": "single-mode fibre with its optics",
}


@dataclass(frozen=True)
class _Article:
    kind: str
    item: str
    part_number: str | None = None
    unit_price: float | None = None


def materials_of(
    racks: list[Rack], kinds: list[RackKind], cables: list[Cable], cords: list[PowerCord], catalog: Catalog, phases: int
) -> list[Material]:
    """What is already owned is left out, but its cables are not."""
    devices = sorted(
        (each for rack in racks for each in rack.devices if not each.owned),
        key=lambda x: (ROLES.index(x.role), x.needed_from),
    )
    bought = [(rack, kind) for kind in kinds for rack in racks if rack.kind == kind.name and not rack.owned]
    cord = _priced("power", "power cord", catalog, type="power")
    counts = defaultdict[_Article, list[int]](lambda: [0] * phases)
    for article, phase in (
        *((_of_device(device), device.phase) for device in devices),
        *((_of_rack(rack, kind), rack.phase) for rack, kind in bought),
        *_of_pdus(bought),
        *((cord, each.phase) for each in cords),
        *_of_cables(cables, catalog),
    ):
        counts[article][phase - 1] += 1
    return [Material(**vars(article), quantity=sum(own), by_phase=own) for article, own in counts.items()]


def cost_of(materials: list[Material], phase: int | None = None) -> float | None:
    """Adds up the lines that have a price. It is None if a device has none, since the sum would then mislead."""
    if any(line.kind in ROLES for line in unpriced_lines(materials, phase)):
        return None
    return sum((line.unit_price or 0) * (line.by_phase[phase - 1] if phase else line.quantity) for line in materials)


def unpriced_lines(materials: list[Material], phase: int | None = None) -> list[Material]:
    """The lines that the cost leaves out."""
    return [line for line in materials if line.unit_price is None and (not phase or line.by_phase[phase - 1])]


def _of_device(device: RackedDevice) -> _Article:
    return _Article(device.role, device.model, device.part_number, device.price)


def _of_rack(rack: Rack, kind: RackKind) -> _Article:
    if rack.supplied:
        return _Article("rack", f"rack that comes with the {rack.devices[0].model}", unit_price=0)
    return _Article("rack", f"{rack.units}U rack" + (f" ({kind.name})" if kind.name else ""), unit_price=kind.price)


def _of_pdus(racks: list[tuple[Rack, RackKind]]) -> Iterator[tuple[_Article, int]]:
    """Gives a PDU for each feed of each rack, with the phase that buys it."""
    rated_kw = pdu_kw_of(rack for rack, _ in racks)
    for rack, kind in racks:
        article = _Article("power", f"PDU, {rated_kw[kind.name, rack.supplied]} kW", None, kind.pdu_price)
        yield from [(article, rack.phase)] * rack.feeds


def _of_cables(cables: list[Cable], catalog: Catalog) -> Iterator[tuple[_Article, int]]:
    """A breakout cable is bought once, in the phase that first uses one of its legs."""

    @cache
    def article(type: str, gbit_s: float, legs: int, port_gbit_s: float | None, length_m: int) -> _Article:
        speed = f"{gbit_s:g} Gb/s" if legs == 1 else f"breakout from {port_gbit_s:g} to {legs} x {gbit_s:g} Gb/s"
        name = f"{_CABLE_NAMES[type]}, {speed}, {length_m} m"
        return _priced("cable", name, catalog, type=type, gbit_s=gbit_s, legs=legs, length_m=length_m)

    latest_first = sorted(cables, key=lambda cable: -cable.phase)
    bought = {(cable.b_device, cable.breakout_port or cable.b_port): cable for cable in latest_first}.values()
    for cable in sorted(bought, key=lambda cable: (-cable.gbit_s, cable.legs, cable.length_m)):
        yield article(cable.type, cable.gbit_s, cable.legs, cable.breakout_gbit_s, cable.length_m), cable.phase


def _priced(kind: str, item: str, catalog: Catalog, **figures: str | float) -> _Article:
    """Of the catalog's cables whose figures all match this one's, takes the one that gives the most figures."""
    fitting = [
        entry
        for entry in catalog.all_of(CableModel)
        if entry.type and all(getattr(entry, name) in (None, value) for name, value in figures.items())
    ]
    fitting.sort(key=lambda entry: sum(getattr(entry, name) is not None for name in figures))
    priced = [entry for entry in fitting if entry.price is not None or entry.price_per_m is not None]
    # A price may stand for a whole kind of cable, but a straight cable's part number is never a breakout's.
    part_number = fitting[-1].part_number if fitting and (fitting[-1].legs or 1) == figures.get("legs", 1) else None
    if not priced:
        return _Article(kind, item, part_number)
    price = (priced[-1].price or 0) + (priced[-1].price_per_m or 0) * float(figures.get("length_m", 0))
    return _Article(kind, item, part_number, price)
