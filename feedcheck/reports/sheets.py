"""A plan's tables, which its exports share."""

from feedcheck.reports.plan_answer import own_warnings
from feedcheck.sizing.planning.materials import unpriced_lines
from feedcheck.sizing.planning.record import Material, Rack, RackKind, RackPlan

Row = dict[str, str | float | None]
MATERIALS, POWER, PHASES = "bill-of-materials", "power-and-cooling", "phases"
_DEVICE_COLUMNS = (
    "name",
    "role",
    "model",
    "maker",
    "position",
    "units",
    "power_w",
    "weight_kg",
    "needed_from",
    "tier",
    "phase",
    "group",
    "owned",
)
_RACK_COLUMNS = ("name", "row", "column", "units", "used_units", "power_kw", "cooling_btu_h", "weight_kg")


def sheets_of(plan: RackPlan) -> dict[str, list[Row]]:
    sheets = {
        MATERIALS: [_material(line, plan) for line in plan.materials],
        "elevations": [
            {"rack": rack.name, **{name: getattr(device, name) for name in _DEVICE_COLUMNS}}
            for rack in plan.racks
            for device in reversed(rack.devices)
        ],
        "cables": [cable.model_dump() for cable in plan.cables],
        POWER: [_power(rack, plan.kind_of(rack)) for rack in plan.racks],
        "power-cords": [cord.model_dump() for cord in plan.power_cords],
        "growth": [step.model_dump() for step in plan.growth],
        "notes": [{"site": plan.name, "code": warning.code, "message": warning.fact} for warning in plan.warnings],
        PHASES: [phase.model_dump() | {"currency": plan.currency} for phase in plan.phases],
    }
    if plan.alternatives:
        sheets["alternatives"] = [_alternative(each, plan.alternatives) for each in plan.alternatives]
    return sheets


def _power(rack: Rack, kind: RackKind) -> Row:
    return {
        **{name: getattr(rack, name) for name in _RACK_COLUMNS},
        "feed_kw_normally": rack.feed_kw,
        "feed_kw_alone": rack.feed_kw_one_down,
        **{f"limit_{name}": getattr(kind, name) for name in ("power_kw", "cooling_kw", "weight_kg")},
        **{name: getattr(rack, name) for name in ("phase", "kind", "feeds", "owned")},
    }


def _alternative(plan: RackPlan, among: list[RackPlan]) -> Row:
    return {
        "storage": plan.sizing.storage,
        "arrays": plan.arrays,
        "shelves": plan.shelves,
        "usable_tb": plan.usable_tb,
        "switch": plan.fabric.switch,
        "switches": plan.switches,
        "racks": len(plan.racks),
        "power_kw": plan.power_kw,
        "cost": plan.cost,
        "currency": plan.currency,
        "limited_by": plan.sizing.limited_by,
        "gpu_time_lost": plan.sizing.gpu_time_lost,
        "clusters": plan.sizing.clusters,
        "lines_without_a_price": len(unpriced_lines(plan.materials)),
        "notes": " ".join(each.fact for each in own_warnings(plan, among)),
    }


def phase_column(plan: RackPlan, phase: int) -> str:
    """The column of the bill of materials that has what this phase buys."""
    return f"phase_{phase}" if len(plan.phases) > 1 else "quantity"


def _material(line: Material, plan: RackPlan) -> Row:
    return {
        "kind": line.kind,
        "item": line.item,
        "quantity": line.quantity,
        "unit_price": line.unit_price,
        "price": line.price,
        "currency": plan.currency,
        "part_number": line.part_number,
        **{phase_column(plan, number): count for number, count in enumerate(line.by_phase, start=1)},
    }
