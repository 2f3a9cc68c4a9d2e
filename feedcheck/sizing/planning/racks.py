"""Gives each rack its place on the floor and its power feeds, and each device its place in the rack."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count

from feedcheck.base.units import BTU_H_PER_WATT
from feedcheck.sizing.capacity import round_up
from feedcheck.sizing.planning.placing import FilledRack, Placing, filled_racks
from feedcheck.sizing.planning.record import FEEDS, PowerCord, Rack, RackedDevice, RackKind

#: Devices of these roles stand on the rack's floor.
_HEAVY = ("server", "storage", "shelf")


def racks_of(placing: Placing, kinds: Sequence[RackKind]) -> list[Rack]:
    """Each kind of rack has rows of its own."""
    filled, rows_before = filled_racks(placing, kinds), 0
    racks: list[Rack] = []
    for kind in kinds:
        own = [each for each in filled if each.kind.name == kind.name]
        # A row is wired alike, so that a server can move to any of its racks.
        feeds = feeds_of((device for each in own if not each.supplied for device in each.devices), kind)
        for number, each in enumerate(own):
            row, column = divmod(number, kind.per_row)
            # Rows turn back on themselves, so that neighbours in number are neighbours on the floor.
            column = kind.per_row - column if row % 2 else column + 1
            racks.append(_rack(f"R{len(racks) + 1:02}", rows_before + row + 1, column, each, feeds))
        rows_before += kind.rows_for(len(own))
    return racks


def _rack(name: str, row: int, column: int, filled: FilledRack, feeds_of_kind: int) -> Rack:
    units = filled.devices[0].units if filled.supplied else filled.kind.units
    devices = _stacked(filled.devices, units)
    watts = sum(device.power_w for device in devices)
    feeds = feeds_of(devices, filled.kind) if filled.supplied else feeds_of_kind
    feed_kw, feed_kw_one_down = most_feed_kw(devices, feeds)
    return Rack(
        name=name,
        row=row,
        column=column,
        units=units,
        used_units=sum(device.units for device in devices),
        power_kw=round(watts / 1000, 6),
        cooling_btu_h=round(watts * BTU_H_PER_WATT),
        weight_kg=round(sum(device.weight_kg for device in devices), 6),
        phase=min(device.phase for device in devices),
        supplied=filled.supplied,
        kind=filled.kind.name,
        owned=devices[0].owned if filled.supplied else filled.kind.owned,
        feeds=feeds,
        feed_kw=feed_kw,
        feed_kw_one_down=feed_kw_one_down,
        devices=devices,
    )


def _stacked(devices: list[RackedDevice], units: int) -> list[RackedDevice]:
    """The heaviest go lowest. Switches that are lighter than all of those hang from the top, by the cable tray."""
    devices = sorted(devices, key=lambda device: (-device.weight_kg, device.needed_from))
    lightest_kg = min((each.weight_kg for each in devices if each.role in _HEAVY), default=float("inf"))
    hanging = [each for each in devices if each.role not in _HEAVY and each.weight_kg <= lightest_kg]
    standing = [each for each in devices if each not in hanging]
    placed = []
    for position, stack in ((1, standing), (units + 1 - sum(each.units for each in hanging), hanging)):
        for device in stack:
            placed.append(device.changed(position=position))
            position += device.units
    return placed


def usual_psus_needed(psus: int) -> int:
    """Where the catalog does not say, a device is taken to have only one supply to spare."""
    return max(1, psus - 1)


def feeds_needed(psus: int, psus_needed: int) -> int | None:
    """The fewest feeds of which any one may fail, with enough supplies left. None if no rack could have so many."""
    return next((n for n in range(2, len(FEEDS) + 1) if psus - math.ceil(psus / n) >= psus_needed), None)


def feeds_of(devices: Iterable[RackedDevice], kind: RackKind) -> int:
    """For racks of this kind that hold these devices between them."""
    return kind.feeds or max((device.feeds_needed or 2 for device in devices), default=2)


def pdu_kw_of(racks: Iterable[Rack]) -> dict[tuple[str | None, bool], int]:
    """The PDUs of one kind of rack are all alike, and carry its busiest feed's load with another feed down.

    The key is a rack's `kind` and `supplied`, since a rack that comes with its system is unlike the others.
    """
    rated_kw = defaultdict[tuple[str | None, bool], int](int)
    for rack in racks:
        rated_kw[rack.kind, rack.supplied] = max(rated_kw[rack.kind, rack.supplied], round_up(rack.feed_kw_one_down))
    return rated_kw


def _plugged(psus: Sequence[int], feeds: int) -> list[list[int]]:
    """For each device, the feed of each of its supplies. They take the feeds in turn, which evens out the load."""
    turn = count()
    return [[next(turn) % feeds for _ in range(own)] for own in psus]


def most_feed_kw(devices: Sequence[RackedDevice], feeds: int) -> tuple[float, float]:
    """The load of the busiest feed: normally, and with any one other down."""
    return _most_feed_kw(tuple(each.psus for each in devices), tuple(each.power_w for each in devices), feeds)


@cache
def _most_feed_kw(psus: tuple[int, ...], watts: tuple[float, ...], feeds: int) -> tuple[float, float]:
    def busiest_kw(down: int | None) -> float:
        loads_w = [0.0] * feeds
        for own, power_w in zip(_plugged(psus, feeds), watts, strict=True):
            live = [feed for feed in own if feed != down]
            for feed in live:
                loads_w[feed] += power_w / len(live)
        return round(max(loads_w) / 1000, 6)

    return busiest_kw(None), max(map(busiest_kw, range(feeds)))


def power_cords_of(racks: list[Rack]) -> Iterator[PowerCord]:
    for rack in racks:
        outlets, pdus = Counter[int](), rack.pdus
        plugged = _plugged([device.psus for device in rack.devices], rack.feeds)
        for device, own in zip(rack.devices, plugged, strict=True):
            for number, feed in enumerate(own, start=1):
                outlets[feed] += 1
                yield PowerCord(
                    device=device.name,
                    psu=f"PSU{number}",
                    feed=FEEDS[feed],
                    pdu=pdus[feed],
                    outlet=outlets[feed],
                    phase=device.phase,
                )
