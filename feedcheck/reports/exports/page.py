"""A plan's page, for the customer. It opens with the answer, and never gives advice that is meant for its author."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, count
from feedcheck.base.units import GB, format_bytes, format_gb_s, format_seconds, plural
from feedcheck.reports import plan_answer as words
from feedcheck.reports.exports.assumptions import assumptions_table, is_assumption
from feedcheck.reports.exports.fabric_drawing import drawing_of
from feedcheck.reports.exports.floor_plan import floor_of
from feedcheck.reports.exports.requirements import requirements_of
from feedcheck.reports.html import render
from feedcheck.reports.sizing import limits_table
from feedcheck.reports.sizing_phrases import (
    cautions_and_notes,
    checkpoints_line,
    demand_lines,
    large_system_line,
    local_cache_lines,
    range_line,
    servers_of,
    serving_lines,
    source_rows,
    storage_of,
)
from feedcheck.runs.codes import Code
from feedcheck.sizing.planning.materials import unpriced_lines
from feedcheck.sizing.planning.record import Rack, RackPlan
from feedcheck.sizing.record import Sizing

#: Beyond so many racks, those that are alike are drawn once.
_MOST_RACKS = 36
_MOST_RANGES = 4
#: So many fit side by side.
_MOST_PHASES, _MOST_ARRAYS = 5, 7
#: How tall a rack unit is drawn, in pixels: usually, and where a device of one unit needs room for its label.
_UNIT_PX, _LABELLED_UNIT_PX = 5.25, 10
_ROLES = {
    "shelf": "drive shelf",
    "switch": "storage switch",
    "cluster-switch": "cluster switch",
    "management": "management switch",
}
_KEYS = {"owned": "servers already there", "server": "new servers", "storage": "storage", "switch": "switches"}


@dataclass(frozen=True)
class Elevation:
    rack: Rack
    #: The racks that it stands for, and their number.
    names: str
    count: int


def files_of(plan: RackPlan) -> dict[str, bytes]:
    said_elsewhere = (Code.NO_PLAN, *words.ABOUT_THE_COST)
    warnings = [each for each in plan.warnings if not is_assumption(each) and each.code not in said_elsewhere]
    urgent, notes = cautions_and_notes(warnings, with_advice=False)
    floor, one_by_one = floor_of(plan), len(plan.racks) <= _MOST_RACKS
    held = {role for row in floor.rows for spot in row.spots for role in spot.holds}
    training = plan.sizing.changed(groups=[group for group in plan.sizing.groups if not group.serving])
    page = render(
        "plan.html",
        answer=Answer([*_opening(plan), *urgent]),
        plan=plan,
        assumptions=assumptions_table(plan),
        requirements=list(requirements_of(plan)),
        about_limits=" ".join(_about_limits(plan.sizing)),
        limits=limits_table(plan.sizing),
        performance=[*demand_lines(training), *_checkpoints(plan)],
        alternatives=_alternatives(plan),
        notices_of_arrays=list(_notices_of_arrays(plan)),
        basis_of_arrays=list(_basis_of_arrays(plan)),
        left_out=[each.fact for each in plan.warnings if each.code == Code.NO_PLAN],
        assumed_feeds=any(rack.owned and not plan.kind_of(rack).feeds for rack in plan.racks),
        phases=words.phases_table(plan),
        growth=words.shortened(words.growth_table(plan)),
        fabric=words.fabric_line(plan),
        network=drawing_of(plan),
        breakouts=any(cable.breakout_port for cable in plan.cables),
        floor=floor,
        keys=[(role, name) for role, name in _KEYS.items() if role in held],
        several_kinds=len(plan.rack_kinds) > 1,
        survives_a_feed=all(warning.code != Code.POWER_FEEDS for warning in plan.warnings),
        alike=_alike(plan.racks, in_phases=False),
        materials=_materials(plan),
        notes=notes,
        elevations=[Elevation(rack, rack.name, 1) for rack in plan.racks] if one_by_one else _alike(plan.racks),
        one_by_one=one_by_one,
        heights=_unit_heights(plan.racks),
    )
    return {"plan.html": page.encode()}


def _opening(plan: RackPlan) -> list[str]:
    sizing = plan.sizing
    takes = (
        f"The site takes {plural(len(plan.racks), 'rack')} and {plan.power_kw:,.0f} kW. Its storage network is "
        f"{plan.switches:,} x {plan.fabric.switch}."
    )
    lines = [
        [f"{storage_of(sizing.storage, plan.arrays, plan.shelves)} for {servers_of(sizing, ', ')}"],
        words.owned_line(plan),
        words.cost_line(plan),
        [takes],
        [*words.failure_line(plan), *words.space_line(plan)],
        words.time_lost_line(plan),
        demand_lines(sizing.changed(groups=[group for group in sizing.groups if group.serving])),
        serving_lines(sizing),
        [words.reason_line(plan)],
        range_line(sizing),
        local_cache_lines(sizing),
    ]
    return [" ".join(sentences) for sentences in lines if sentences]


def _checkpoints(plan: RackPlan) -> Iterator[str]:
    """Gives each job's pauses, and the arithmetic from which a reader can check them."""
    sizing = plan.sizing
    if not (each_gb_s := plan.array_write_gb_s):
        return
    arrays = sizing.arrays or plan.arrays
    rated = f"{arrays:,} x {format_gb_s(each_gb_s)} = {format_gb_s(arrays * each_gb_s)}"
    gets = "A job gets what the other servers' mean traffic leaves of that, and no more than its servers' links carry."
    yield " ".join([f"The arrays are rated to write {rated}.", *large_system_line(sizing), gets])
    for job in sizing.checkpoints:
        size = format_bytes(job.checkpoint_bytes)
        cases = {"with nothing down": job.checkpoint_s}
        if job.degraded_pause_s and not job.asynchronous:
            cases[f"with {sizing.failure} down"] = job.degraded_pause_s
        sums = (
            f"{size} / {format_gb_s(job.checkpoint_bytes / GB / seconds)} = {format_seconds(seconds)} {case}"
            for case, seconds in cases.items()
        )
        yield f"{checkpoints_line(job, sizing.failure)} Writing it takes {', and '.join(sums)}."


def _about_limits(sizing: Sizing) -> Iterator[str]:
    """The opening leaves out a tier that adds nothing, and a range of one number. Here they are stated."""
    yield "The tightest of these limits sets their number."
    if sizing.tier_source and sizing.workload_arrays == sizing.arrays:
        yield "The workload alone needs as many, so the reference architecture adds none."
    if sizing.arrays_range == (sizing.arrays, sizing.arrays):
        yield "The number is the same over the ranges that are known for the inputs."


def _alike(racks: list[Rack], in_phases: bool = True) -> list[Elevation]:
    alike = defaultdict(list)
    for number, rack in enumerate(racks):
        layout = tuple((x.model, x.role, x.position, in_phases and (x.phase, x.owned)) for x in rack.devices)
        alike[rack.kind, layout].append(number)
    return [Elevation(racks[numbers[0]], _ranges(racks, numbers), len(numbers)) for numbers in alike.values()]


def _unit_heights(racks: list[Rack]) -> list[float]:
    """How far above a rack's floor each of its units begins, and the last one ends. It is the same in all racks."""
    labelled = {device.position for rack in racks for device in rack.devices if device.units == 1}
    units = range(1, max(rack.units for rack in racks) + 1)
    return list(accumulate((_LABELLED_UNIT_PX if unit in labelled else _UNIT_PX for unit in units), initial=0.0))


def _ranges(racks: list[Rack], numbers: list[int]) -> str:
    """As in "R01-R04, R07"."""
    runs = [[racks[number].name for _, number in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    ranges = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(ranges[:_MOST_RANGES]) + (" and others" if len(ranges) > _MOST_RANGES else "")


def _materials(plan: RackPlan) -> Table:
    def money(amount: float | None) -> str:
        return NOT_MEASURED if amount is None else f"{amount:,.2f}".removesuffix(".00")

    currency = f" ({plan.currency})" if plan.currency else ""
    unit_price, price = f"Unit price{currency}", f"Price{currency}"
    phases = plan.phases if 1 < len(plan.phases) <= _MOST_PHASES else []
    priced = any(line.unit_price for line in plan.materials)
    rows = [
        {
            "Item": ", ".join(filter(None, [line.item, _ROLES.get(line.kind), line.part_number])),
            **{f"Phase {phase.number}": count(line.by_phase[phase.number - 1]) for phase in phases},
            "Quantity": count(line.quantity),
            **({unit_price: money(line.unit_price), price: money(line.price)} if priced else {}),
        }
        for line in plan.materials
    ]
    if plan.cost:
        total = "Total of the lines that have a price" if unpriced_lines(plan.materials) else "Total"
        rows.append(dict.fromkeys(rows[0], "") | {"Item": total, price: money(plan.cost)})
    return Table.of(rows, prose=("Item",))


def _alternatives(plan: RackPlan) -> list[Table]:
    """Each table has as many arrays as fit across a page, and the tables are about equally wide."""
    if len(plans := plan.alternatives) < 2:
        return []
    each = math.ceil(len(plans) / math.ceil(len(plans) / _MOST_ARRAYS))
    return [words.alternatives_table(plans[at : at + each]) for at in range(0, len(plans), each)]


def _notices_of_arrays(plan: RackPlan) -> Iterator[tuple[str, str]]:
    for each in plan.alternatives:
        if facts := [x.fact for x in words.own_warnings(each, plan.alternatives) if not is_assumption(x)]:
            yield each.sizing.storage, " ".join(facts)


def _basis_of_arrays(plan: RackPlan) -> Iterator[tuple[str, str]]:
    """The assumptions and sources of each other array, beyond those of the proposal."""
    for each in plan.alternatives[1:]:
        sentences = [row[1] for row in source_rows(each.sizing) if row not in source_rows(plan.sizing)]
        own = words.own_warnings(each, [plan])
        sentences += [warning.fact for warning in own if is_assumption(warning)]
        yield each.sizing.storage, " ".join(sentences)
