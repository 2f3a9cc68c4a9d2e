"""Gives each wire a cable of a length that is sold."""

import math
from collections import defaultdict

from feedcheck.sizing.planning.parts import Wire
from feedcheck.sizing.planning.record import Cable, Rack, RackedDevice

_UNIT_M, _RACK_WIDTH_M, _ROW_PITCH_M, _TRAY_ABOVE_M, _SLACK_M = 0.04445, 0.6, 2.4, 0.3, 1.0
_STOCK_M = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_LONGEST_COPPER_M = 3


def cables_of(wires: list[Wire], racks: list[Rack]) -> list[Cable]:
    homes = {device.name: (rack, device) for rack in racks for device in rack.devices}
    phases = {name: device.phase for name, (_, device) in homes.items()}
    # All legs of a breakout cable are as long as the longest has to be.
    lengths_m = defaultdict[tuple[str, str], int](int)
    plugs = [(wire.b.device, wire.b.breakout_port or wire.b.port) for wire in wires]
    for wire, plug in zip(wires, plugs, strict=True):
        lengths_m[plug] = max(lengths_m[plug], _length_m(*homes[wire.a.device], *homes[wire.b.device]))
    return [
        Cable(
            a_device=wire.a.device,
            a_port=wire.a.port,
            b_device=wire.b.device,
            b_port=wire.b.port,
            kind=wire.kind,
            gbit_s=wire.gbit_s,
            length_m=lengths_m[plug],
            type=_type(wire, lengths_m[plug]),
            breakout_port=wire.b.breakout_port,
            legs=wire.b.legs,
            breakout_gbit_s=wire.b.breakout_gbit_s,
            phase=max(phases[wire.a.device], phases[wire.b.device]),
        )
        for wire, plug in zip(wires, plugs, strict=True)
    ]


def _type(wire: Wire, length_m: int) -> str:
    if length_m > _STOCK_M[-1]:
        return "smf"
    return "cat6" if wire.kind == "management" else "dac-passive" if length_m <= _LONGEST_COPPER_M else "aoc"


def _length_m(rack: Rack, device: RackedDevice, other_rack: Rack, other: RackedDevice) -> int:
    """Along the rack, or up to a tray and across, rounded up to a length that is sold."""
    if rack is other_rack:
        run_m = abs(device.position - other.position) * _UNIT_M
    else:
        up_m = (rack.units + other_rack.units - device.position - other.position) * _UNIT_M + 2 * _TRAY_ABOVE_M
        along_m = abs(rack.column - other_rack.column) * _RACK_WIDTH_M
        run_m = up_m + along_m + abs(rack.row - other_rack.row) * _ROW_PITCH_M
    return next((length for length in _STOCK_M if length >= run_m + _SLACK_M), math.ceil(run_m + _SLACK_M))
