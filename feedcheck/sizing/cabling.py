"""Port-to-port cables, and power cords."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from feedcheck.sizing.limits import link_gbit_s, ports_a_switch
from feedcheck.sizing.pods import Fabric
from feedcheck.sizing.record import Cable, PowerCord, Rack, RackedDevice

_UNIT_M, _RACK_WIDTH_M, _ROW_PITCH_M, _TRAY_ABOVE_M, _SLACK_M = 0.04445, 0.6, 2.4, 0.3, 1.0
_STOCK_M = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_LONGEST_COPPER_M = 3

End = tuple[RackedDevice, str]


def cables_of(fabric: Fabric, racks: list[Rack]) -> list[Cable]:
    homes = {device.name: rack for rack in racks for device in rack.devices}
    pods = defaultdict(list)
    for device in sorted(
        (each for rack in racks for each in rack.devices), key=lambda each: (each.needed_from, each.name)
    ):
        pods[device.pod].append(device)

    def cable(kind: Any, gbit_s: float, a: End, b: End) -> Cable:
        length_m = _length_m(homes[a[0].name], a[0], homes[b[0].name], b[0])
        fast = "dac-passive" if length_m <= _LONGEST_COPPER_M else "aoc"
        return Cable(
            a_device=a[0].name, a_port=a[1], b_device=b[0].name, b_port=b[1], kind=kind, gbit_s=gbit_s,
            length_m=length_m, type="smf" if length_m > _STOCK_M[-1] else "cat6" if kind == "management" else fast,
        )  # fmt: skip

    return [cable(*link) for devices in pods.values() for link in _links(fabric, devices)]


def _links(fabric: Fabric, devices: list[RackedDevice]) -> Iterator[tuple[str, float, End, End]]:
    study, switch = fabric.study, fabric.switch
    switches = [device for device in devices if device.role == "switch"]
    managers = [device for device in devices if device.role == "management"]
    managed: list[End] = [(each, switch.management_port) for each in switches]
    used = Counter[str]()

    def next_port(of: RackedDevice) -> End:
        used[of.name] += 1
        return of, f"{switch.port_prefix}{used[of.name]}"

    for device in devices:
        if device.role == "server":
            for number in range(2 * ports_a_switch(study, study.server)):
                own = device, f"data{number + 1}"
                yield "server", link_gbit_s(study, study.server), own, next_port(switches[number % 2])
            managed.append((device, "bmc"))
        elif device.role == "storage":
            # Each controller has half of the ports, and alternates between the switches.
            half = ports_a_switch(study, fabric.storage)
            for number in range(2 * half):
                own = device, f"{'AB'[number // half]}-data{number % half + 1}"
                yield "storage", link_gbit_s(study, fabric.storage), own, next_port(switches[number % 2])
            managed += [(device, "A-e0M"), (device, "B-e0M")]
    for number in range(fabric.site.switch_links):
        port = f"{switch.port_prefix}{(switch.ports or 0) - number}"
        yield "inter-switch", link_gbit_s(study, switch), (switches[0], port), (switches[1], port)
    for number, end in enumerate(managed):
        manager, place = divmod(number, fabric.management.ports or 1)
        yield "management", 1, end, (managers[manager], f"{fabric.management.port_prefix}{place + 1}")


def _length_m(rack: Rack, device: RackedDevice, other_rack: Rack, other: RackedDevice) -> int:
    """Along the rack, or up to a tray and across, rounded up to a length that is sold."""
    if rack is other_rack:
        run_m = abs(device.position - other.position) * _UNIT_M
    else:
        up_m = (2 * rack.units - device.position - other.position) * _UNIT_M + 2 * _TRAY_ABOVE_M
        run_m = (
            up_m + abs(rack.column - other_rack.column) * _RACK_WIDTH_M + abs(rack.row - other_rack.row) * _ROW_PITCH_M
        )
    return next((length for length in _STOCK_M if length >= run_m + _SLACK_M), math.ceil(run_m + _SLACK_M))


def power_cords_of(racks: list[Rack]) -> Iterator[PowerCord]:
    for rack in racks:
        outlets = Counter[str]()
        for device in rack.devices:
            for number in range(device.psus):
                feed: Any = "AB"[number % 2]
                outlets[feed] += 1
                pdu = f"{rack.name}-pdu-{feed.lower()}"
                yield PowerCord(device=device.name, psu=f"PSU{number + 1}", feed=feed, pdu=pdu, outlet=outlets[feed])
