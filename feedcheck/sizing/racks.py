"""Puts devices into racks, under limits of height, power, cooling and weight."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field

from feedcheck.base.errors import InputError
from feedcheck.base.units import BTU_H_A_WATT
from feedcheck.sizing.record import Rack, RackCapacity, RackedDevice

_ORDER = ("server", "storage", "switch", "management")


@dataclass
class _Bin:
    #: Along the line of racks, in servers.
    place: float
    devices: list[RackedDevice] = field(default_factory=list)

    def room(self, device: RackedDevice, limits: RackCapacity) -> dict[str, int]:
        """How many more such devices each limit allows."""
        most = {
            "units": ("units", limits.units),
            "power_kw": ("power_w", limits.power_kw * 1000),
            "cooling_kw": ("power_w", limits.cooling_kw * 1000),
            "weight_kg": ("weight_kg", limits.weight_kg),
        }
        return {
            limit: math.floor(
                (total - sum(getattr(each, name) for each in self.devices)) / getattr(device, name) + 1e-9
            )
            for limit, (name, total) in most.items()
        }


def racks_of(devices: list[RackedDevice], limits: RackCapacity, per_row: int) -> list[Rack]:
    """Servers fill racks in order. Each other device takes the free place nearest to its pod's servers."""
    servers = [device for device in devices if device.role == "server"]
    last = {server.pod: server.needed_from for server in servers}
    first = {server.pod: server.needed_from for server in reversed(servers)}
    bins: list[_Bin] = []
    for role in _ORDER:
        own = [device for device in devices if device.role == role]
        fit = _fit_in_empty(own[0], limits)
        if role == "server":
            bins = [_Bin(start + fit / 2, own[start : start + fit]) for start in range(0, len(own), fit)]
            continue
        wanted = [(first[device.pod] + last[device.pod]) / 2 for device in own]
        room = [min(each.room(own[0], limits).values()) for each in bins]
        more = math.ceil(max(0, len(own) - sum(room)) / fit)
        added = [_Bin(wanted[int((number + 0.5) * len(own) / more)]) for number in range(more)]
        places = zip([*bins, *added], [*room, *[fit] * more], strict=True)
        slots = sorted(
            (each for each, count in places for _ in range(min(count, len(own)))), key=lambda each: each.place
        )
        for device, place in zip(own, wanted, strict=True):
            after = bisect_left(slots, place, key=lambda each: each.place)
            near = (at for at in (after - 1, after) if 0 <= at < len(slots))
            slots.pop(min(near, key=lambda at: abs(slots[at].place - place))).devices.append(device)
        bins = sorted([*bins, *added], key=lambda each: each.place)
    return [_rack(number, each.devices, limits, per_row) for number, each in enumerate(bins)]


def _fit_in_empty(device: RackedDevice, limits: RackCapacity) -> int:
    room = _Bin(0).room(device, limits)
    limit = min(room, key=lambda name: room[name])
    if not room[limit]:
        need = {"units": device.units, "weight_kg": device.weight_kg}.get(limit, device.power_w / 1000)
        raise InputError(
            f"[rack] {limit} is {getattr(limits, limit):g}, and one {device.model} needs {need:g}. "
            "Raise that limit, or choose other hardware."
        )
    return room[limit]


def _rack(number: int, devices: list[RackedDevice], limits: RackCapacity, per_row: int) -> Rack:
    placed, low, high = [], 1, limits.units + 1
    # The heaviest go lowest. Switches hang from the top, by the cable tray.
    for device in sorted(devices, key=lambda device: -device.weight_kg):
        if device.role in ("server", "storage") or any(_lighter(other, device) for other in devices):
            placed.append(device.changed(position=low))
            low += device.units
    for device in sorted(devices, key=lambda device: device.weight_kg):
        if all(device.name != each.name for each in placed):
            high -= device.units
            placed.append(device.changed(position=high))
    row, column = divmod(number, per_row)
    watts = sum(device.power_w for device in devices)
    return Rack(
        name=f"R{number + 1:02}",
        row=row + 1,
        # Rows turn back on themselves, so that neighbours in number are neighbours on the floor.
        column=per_row - column if row % 2 else column + 1,
        units=limits.units,
        used_units=sum(device.units for device in devices),
        power_kw=round(watts / 1000, 6),
        cooling_btu_h=round(watts * BTU_H_A_WATT),
        weight_kg=round(sum(device.weight_kg for device in devices), 6),
        devices=sorted(placed, key=lambda device: device.position),
    )


def _lighter(other: RackedDevice, switch: RackedDevice) -> bool:
    return other.role in ("server", "storage") and other.weight_kg < switch.weight_kg
