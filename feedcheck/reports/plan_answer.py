"""A plan, in words and in the tables that the terminal and the page share."""

from collections.abc import Iterable
from dataclasses import replace

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, count, number
from feedcheck.base.measured import known
from feedcheck.base.units import all_of, format_seconds, plural
from feedcheck.reports.sizing_phrases import (
    amount_of,
    capacity_line,
    cautions_and_notes,
    checkpoints_line,
    demand_lines,
    fine_percent,
    fullness,
    large_system_line,
    limit_label,
    local_cache_lines,
    range_line,
    servers_of,
    serving_lines,
    storage_of,
    workload_alone_line,
    worse_pauses_s,
)
from feedcheck.runs.codes import Code
from feedcheck.sizing.checkpoints import TIME_LOST
from feedcheck.sizing.planning.materials import unpriced_lines
from feedcheck.sizing.planning.record import RackPlan
from feedcheck.sizing.record import SizingNotice
from feedcheck.sizing.serving import READS_AND_WRITES, START_TIME
from feedcheck.sizing.tiers import REFERENCE_ARCHITECTURE

_MOST_ROWS = 20
#: Warnings that stand beside the cost.
ABOUT_THE_COST = (Code.UNPRICED, Code.NO_TOTAL)
#: Warnings that explain how a plan was laid out, and are no reason to prefer another array.
_OF_THE_LAYOUT = (
    Code.NO_PLAN,
    Code.EARLY_ARRAYS,
    Code.FEWER_ARRAYS,
    Code.EVEN_SHELVES,
    Code.PHASE_STORAGE,
    Code.ONE_RACK,
    Code.ASSUMED_PDUS,
)
#: The limits whose names cannot stand in a sentence as they are.
_LIMITS = {
    REFERENCE_ARCHITECTURE: "the reference architecture",
    TIME_LOST: "the time that checkpoints may cost",
    READS_AND_WRITES: "the reads and writes of all the servers together",
    START_TIME: "the time in which the servers must read their models",
}


def plan_answer(plan: RackPlan) -> Answer:
    sizing = plan.sizing
    lines = [
        f"{plan.name}: {servers_of(sizing, ', ')} and {storage_of(sizing.storage, plan.arrays, plan.shelves)} in "
        f"{plural(len(plan.racks), 'rack')}, {plan.power_kw:,.1f} kW",
        *owned_line(plan),
        *failure_line(plan),
        reason_line(plan),
        *(f"{line} {sizing.narrowing_advice}" for line in range_line(sizing)),
        *demand_lines(sizing),
        *local_cache_lines(sizing),
        fabric_line(plan),
        *(checkpoints_line(job, sizing.failure) for job in sizing.checkpoints),
        *serving_lines(sizing),
        *large_system_line(sizing),
        *space_line(plan),
        *cost_line(plan),
    ]
    warnings = [each for each in plan.warnings if each.code not in ABOUT_THE_COST]
    cautions, notes = cautions_and_notes([*warnings, *_warnings_of_other_arrays(plan)])
    tables = [
        *([alternatives_table(plan.alternatives)] if plan.alternatives else []),
        shortened(_racks_table(plan)),
        phases_table(plan) if len(plan.phases) > 1 else shortened(growth_table(plan)),
    ]
    return Answer([*lines, *cautions], tables, notes=notes)


def own_warnings(plan: RackPlan, among: list[RackPlan]) -> list[SizingNotice]:
    """Gives the warnings that bear on the choice of this array, except those that all the arrays have."""
    bearing = (each for each in plan.warnings if each.code not in _OF_THE_LAYOUT)
    return [each for each in bearing if not all(each in other.warnings for other in among)]


def _warnings_of_other_arrays(plan: RackPlan) -> list[SizingNotice]:
    """Gives the other arrays' warnings, each after its array's name. Assumed figures are left to the page."""
    return [
        each.changed(message=f"{other.sizing.storage}: {each.message}")
        for other in plan.alternatives[1:]
        for each in own_warnings(other, plan.alternatives)
        if each.code != Code.ASSUMED
    ]


def owned_line(plan: RackPlan) -> list[str]:
    if not (owned := sum(group.servers for group in plan.sizing.groups if group.owned)):
        return []
    return [f"Of the {plural(plan.servers, 'server')}, {owned:,} {'is' if owned == 1 else 'are'} already there."]


def failure_line(plan: RackPlan) -> list[str]:
    failure = plan.sizing.failure
    return [f"The storage is sized to keep up with {failure} down."] if failure else []


def time_lost_line(plan: RackPlan) -> list[str]:
    """Says what checkpoints cost, with nothing down and in each worse case."""
    sizing = plan.sizing
    if sizing.gpu_time_lost is None:
        return []
    jobs, lost = sizing.checkpoints, fine_percent(sizing.gpu_time_lost)
    cases = [worse_pauses_s(job, sizing.failure) for job in jobs]
    longer = [f"{pause} {case}" for case in cases[0] if (pause := _longest(own[case] for own in cases))]
    healthy = (
        f"With nothing down, checkpoints take {lost} of the GPUs' time, and a job that writes alone pauses for "
        f"up to {_longest(job.pause_s for job in jobs)}."
    )
    return [f"{healthy} That becomes {all_of(longer)}." if longer else healthy]


def _longest(pauses_s: Iterable[float | None]) -> str:
    given = [pause_s for pause_s in pauses_s if pause_s is not None]
    return format_seconds(max(given)) if given else ""


def reason_line(plan: RackPlan) -> str:
    limit = limit_label(plan.sizing, plan.sizing.limited_by)
    return " ".join([f"The number of arrays is set by {_LIMITS.get(limit, limit)}.", *workload_alone_line(plan.sizing)])


def space_line(plan: RackPlan) -> list[str]:
    return [capacity_line(plan.usable_tb, plan.sizing.stored_tb)] if plan.usable_tb and plan.sizing.stored_tb else []


def cost_line(plan: RackPlan) -> list[str]:
    """Says what the cost leaves out, or why there is none though some prices were given."""
    lacking = [each.fact for each in plan.warnings if each.code in ABOUT_THE_COST]
    if plan.cost is None:
        return lacking
    sentences = [f"It costs {_price(plan, plan.cost, plan.currency)}."]
    if servers := _cost_of(plan, "server"):
        sentences.append(f"Without the servers, it costs {_price(plan, plan.cost - servers, plan.currency)}.")
    return [" ".join([*sentences, *lacking, "The GPUs' own network is not included."])]


def _price(plan: RackPlan, cost: float | None, currency: str | None, phase: int | None = None) -> str:
    """A cost in words, which say so if it leaves out lines with no price."""
    if cost is None:
        return NOT_MEASURED
    return ("at least " if unpriced_lines(plan.materials, phase) else "") + amount_of(cost, currency)


def _cost_of(plan: RackPlan, *kinds: str) -> float | None:
    """Adds up the bill's lines of these kinds. It is None if one of them has no price."""
    prices = [line.price for line in plan.materials if line.kind in kinds]
    return None if None in prices else sum(map(known, prices))


def fabric_line(plan: RackPlan) -> str:
    fabric, reach = plan.fabric, "Every server reaches every array, with any one switch down."
    if not fabric.oversubscription:
        return f"The network is one pair of {fabric.switch}. {reach}"
    above = f", under {fabric.super_spines:,} super-spines" if fabric.super_spines else ""
    return (
        f"The network is {fabric.leaves:,} leaves and {fabric.spines:,} spines{above}, all {fabric.switch}. {reach} "
        f"The oversubscription is at most {fabric.oversubscription:.3g}:1, which carries the sized traffic."
    )


def shortened(table: Table) -> Table:
    rows, gap = table.rows, ["...", *[""] * (len(table.headers) - 1)]
    return table if len(rows) <= _MOST_ROWS else replace(table, rows=[*rows[: _MOST_ROWS - 2], gap, rows[-1]])


def _racks_table(plan: RackPlan) -> Table:
    kinds = {"Servers": ["server"], "Arrays": ["storage"], "Shelves": ["shelf"]}
    kinds["Switches"] = ["switch", "cluster-switch", "management"]
    rows = [
        {
            "Rack": rack.name,
            "Kind": rack.kind or "",
            **{name: count(sum(device.role in roles for device in rack.devices)) for name, roles in kinds.items()},
            "Units": count(rack.used_units),
            "kW": number(rack.power_kw, 1),
            "kg": number(rack.weight_kg),
            "Feeds": count(rack.feeds),
        }
        for rack in plan.racks
    ]
    return Table.of(rows, prose=("Kind",))


def phases_table(plan: RackPlan) -> Table:
    counted = ("Servers", "Arrays", "Shelves", "Switches", "Racks")
    rows = [
        {
            "After phase": count(phase.number),
            **{name: count(getattr(phase, name.lower())) for name in counted},
            "kW": number(phase.power_kw, 1),
            "Full": fullness(phase.stored_tb, phase.usable_tb),
            "Cost of the phase": _price(plan, phase.cost, plan.currency, phase.number),
        }
        for phase in plan.phases
    ]
    return Table.of(rows)


def growth_table(plan: RackPlan) -> Table:
    return Table(
        ["Up to servers", "Arrays", "Racks in use", "kW"],
        [[*map(count, (x.servers, x.arrays, x.racks)), number(x.power_kw, 1)] for x in plan.growth],
    )


def alternatives_table(plans: list[RackPlan]) -> Table:
    """Each array has a column, since there are more figures than arrays."""
    any_tier = any(workload_alone_line(each.sizing) for each in plans)
    any_split = any((each.sizing.clusters or 1) > 1 for each in plans)

    def figures(each: RackPlan) -> dict[str, str]:
        sizing, jobs = each.sizing, each.sizing.checkpoints
        currency = f" ({each.currency})" if each.currency else ""
        at_once = "Pause, jobs at once too" if sizing.failure else "Pause, jobs at once"
        return {
            "Arrays": count(each.arrays),
            "Without the tier": count(sizing.workload_arrays) if any_tier else "",
            "Shelves": count(each.shelves),
            "Clusters": count(sizing.clusters) if any_split else "",
            "Set by": limit_label(sizing, sizing.limited_by),
            "Usable TB": number(each.usable_tb),
            "Full": fullness(each.phases[-1].stored_tb, each.phases[-1].usable_tb),
            "Time lost, nothing down": "" if sizing.gpu_time_lost is None else fine_percent(sizing.gpu_time_lost),
            "Pause, nothing down": _longest(job.pause_s for job in jobs),
            "Pause, after the failure": _longest(job.degraded_pause_s for job in jobs),
            at_once: _longest(job.worst_pause_s or job.together_pause_s for job in jobs),
            "Reading the models": _longest([sizing.start_s]),
            "Network": f"{each.switches:,} x {each.fabric.switch}",
            "Cluster switches": count(sum(x.quantity for x in each.materials if x.kind == "cluster-switch")),
            "Racks": count(len(each.racks)),
            "kW, with the servers": number(each.power_kw, 1),
            f"Cost of the storage{currency}": number(_cost_of(each, "storage", "shelf")),
            f"Cost of all switches{currency}": number(_cost_of(each, "switch", "cluster-switch", "management")),
            f"Cost of everything{currency}": _price(each, each.cost, None),
        }

    across = Table.of([figures(each) for each in plans]).without_blank_columns()
    headers = ["Array", *(each.sizing.storage for each in plans)]
    return Table(headers, [list(row) for row in zip(across.headers, *across.rows, strict=True)])
