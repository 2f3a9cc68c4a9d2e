"""A sizing and a plan, in words."""

from collections.abc import Sequence
from dataclasses import replace

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, number
from feedcheck.base.units import format_gb_s, percent, plural
from feedcheck.runs.record import Notice
from feedcheck.sizing.record import RackPlan, Sizing

_MOST_ROWS = 20


def size_answer(sizing: Sizing) -> Answer:
    doubts, rest = _doubts(sizing.warnings)
    notes = [f"Demand: {sizing.demand_source}. Supply: {sizing.supply_source}.", *rest]
    load = sizing.workload + (f", {sizing.precision}" if sizing.precision_applies else "")
    need = f"One server needs {sizing.demand_arithmetic}."
    if sizing.ratio is None or sizing.arrays is None:
        first = f"No number of arrays can feed a {sizing.server} ({load}): the {sizing.limited_by} are not enough"
        return Answer([first, need], [limits_table(sizing)], notes=notes, tone="starved")
    build = f"{sizing.arrays:,} x {sizing.storage} for {sizing.servers:,} x {sizing.server}"
    lines = [f"{sizing.ratio}, {build} ({load}): limited by {sizing.limited_by}", need, _margin(sizing)]
    spent = [f"{sizing.power_w_per_1000_samples_s:,.0f} W"] if sizing.power_w_per_1000_samples_s else []
    if sizing.cost_per_1000_samples_s is not None:
        spent.append(f"a price of {sizing.cost_per_1000_samples_s:,.0f}")
    if spent:
        lines.append(f"Each 1,000 samples/s takes {' and '.join(spent)}, without the network.")
    return Answer([*lines, *doubts], [limits_table(sizing)], notes=notes)


def _margin(sizing: Sizing) -> str:
    def amount(share: float) -> str:
        return percent(share) if share >= 0.1 else f"{share * 100:.1f} %"

    said = f"The ratio holds until demand rises by {amount(sizing.demand_headroom or 0)}"
    drop = sizing.demand_drop_to_gain
    said += "." if drop is None else f", and improves if demand falls by {amount(max(drop, 0.001))}."
    if (sizing.build_headroom or 0) > (sizing.demand_headroom or 0) + 0.005:
        said += f" This build holds until it rises by {amount(sizing.build_headroom or 0)}."
    return said


def _doubts(warnings: Sequence[Notice]) -> tuple[list[str], list[str]]:
    """Those that may make the answer too hopeful stand in it. The rest are notes."""
    first = [warning.message for warning in warnings if warning.code in ("low-rate", "guidance", "unchecked")]
    return first, [warning.message for warning in warnings if warning.message not in first]


def limits_table(sizing: Sizing) -> Table:
    return Table(
        ["Limit", "Servers an array", "Arithmetic"],
        [
            [limit.name, NOT_MEASURED if limit.servers is None else f"{limit.servers:,.2f}", limit.arithmetic]
            for limit in sizing.limits
        ],
        prose_columns=(2,),
    )


def plan_answer(layout: RackPlan) -> Answer:
    sizing, need = layout.sizing, format_gb_s(layout.sizing.demand_gb_s)
    first = (
        f"{layout.name}: {layout.servers:,} x {sizing.server} and {layout.arrays:,} x {sizing.storage} in "
        f"{plural(len(layout.racks), 'rack')}, {layout.power_kw:,.1f} kW"
    )
    pods = (
        "One switch pair" if len(layout.pods) == 1 else f"{len(layout.pods):,} pods, each reaching only its own arrays"
    )
    lines = [
        first,
        f"The ratio is {sizing.ratio}, limited by {sizing.limited_by}: a server needs {need}.",
        f"{pods}; {plural(len(layout.cables), 'cable')}."
        + ("" if layout.cost is None else f" The devices cost {layout.cost:,.0f}."),
    ]
    tables = [_shortened(table) for table in (racks_table(layout), growth_table(layout))]
    doubts, notes = _doubts(layout.warnings)
    return Answer([*lines, *doubts], tables, notes=notes)


def _shortened(table: Table) -> Table:
    rows, gap = table.rows, ["..."] * len(table.headers)
    return table if len(rows) <= _MOST_ROWS else replace(table, rows=[*rows[: _MOST_ROWS - 2], gap, rows[-1]])


def racks_table(layout: RackPlan) -> Table:
    return Table(
        ["Rack", "Servers", "Arrays", "Switches", "Units", "kW", "kg"],
        [
            [
                rack.name,
                *(
                    str(sum(device.role in roles for device in rack.devices))
                    for roles in (["server"], ["storage"], ["switch", "management"])
                ),
                str(rack.used_units),
                number(rack.power_kw, 1),
                number(rack.weight_kg),
            ]
            for rack in layout.racks
        ],
    )


def growth_table(layout: RackPlan) -> Table:
    return Table(
        ["Up to servers", "Arrays", "Pods", "Racks in use", "kW"],
        [
            [*(f"{count:,}" for count in (step.servers, step.arrays, step.pods, step.racks)), number(step.power_kw, 1)]
            for step in layout.growth
        ],
    )
