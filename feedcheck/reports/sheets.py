"""A plan's tables, which its exports share."""

from collections import Counter

from feedcheck.sizing.record import RackPlan

Row = dict[str, str | float | None]

_CABLE_NAMES = {"dac-passive": "copper (DAC)", "aoc": "optical (AOC)", "cat6": "Cat 6", "smf": "single-mode fibre"}


def sheets_of(layout: RackPlan) -> dict[str, list[Row]]:
    limits = layout.rack_limits
    return {
        "bill-of-materials": materials(layout),
        "elevations": [
            {"rack": rack.name, **device.model_dump(exclude={"price", "psus"})}
            for rack in layout.racks
            for device in reversed(rack.devices)
        ],
        "cables": [cable.model_dump() for cable in layout.cables],
        "power-and-cooling": [
            {
                **rack.model_dump(exclude={"devices"}),
                "feed_kw_normally": rack.power_kw / 2,
                "feed_kw_alone": rack.power_kw,
                **{f"limit_{name}": value for name, value in limits if name != "units"},
            }
            for rack in layout.racks
        ],
        "power-cords": [cord.model_dump() for cord in layout.power_cords],
        "growth": [step.model_dump() for step in layout.growth],
        "notes": [{"site": layout.name, **warning.model_dump()} for warning in layout.warnings],
    }


def materials(layout: RackPlan) -> list[Row]:
    items = Counter[tuple[str, str, float | None]]()
    for device in sorted((each for rack in layout.racks for each in rack.devices), key=lambda each: -each.power_w):
        items[device.role, device.model, device.price] += 1
    limits = layout.rack_limits
    items["rack", f"{limits.units}U rack", None] = len(layout.racks)
    items["power", f"PDU, {limits.power_kw:g} kW", None] = 2 * len(layout.racks)
    items["power", "power cord", None] = len(layout.power_cords)
    for cable in sorted(layout.cables, key=lambda cable: (-cable.gbit_s, cable.length_m)):
        items["cable", f"{_CABLE_NAMES[cable.type]}, {cable.gbit_s:g} Gb/s, {cable.length_m} m", None] += 1
    return [
        {"kind": kind, "item": item, "quantity": count, "unit_price": price, "price": price and price * count}
        for (kind, item, price), count in items.items()
    ]
