"""A sizing, in words and plots."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, count, number
from feedcheck.base.units import percent
from feedcheck.reports.figures import SERIES, styled
from feedcheck.reports.html import render
from feedcheck.reports.sizing_phrases import (
    amount_of,
    capacity_line,
    checkpoints_line,
    demand_lines,
    doubts_and_notes,
    fine_percent,
    servers_of,
    storage_of,
)
from feedcheck.sizing.build import CAPACITY, SMALLEST_SYSTEM
from feedcheck.sizing.record import Caveat, Sizing


def size_answer(sizing: Sizing) -> Answer:
    if sizing.alternatives:
        return _side_by_side(sizing)
    doubts, rest = doubts_and_notes(sizing.warnings)
    notes = [f"Demand: {sizing.demand_source}. Supply: {sizing.supply_source}.", *rest]
    if sizing.arrays is None:
        (limit, *_) = (each for each in sizing.limits if each.name == sizing.limited_by and each.servers == 0)
        first = f"No number of arrays is enough for {servers_of(sizing)} ({_load(sizing)}): limited by {limit.name}"
        return Answer(
            [first, limit.arithmetic, *demand_lines(sizing)], [limits_table(sizing)], notes=notes, tone="starved"
        )
    lines = [_headline(sizing), *demand_lines(sizing), *_margins(sizing), *map(checkpoints_line, sizing.checkpoints)]
    if sizing.stored_tb and sizing.usable_tb and (sizing.shelves or sizing.stored_tb > 0.05 * sizing.usable_tb):
        lines.append(capacity_line(sizing.usable_tb, sizing.stored_tb))
    return Answer([*lines, *_power_and_cost(sizing), *doubts], [limits_table(sizing)], notes=notes)


def _load(sizing: Sizing) -> str:
    return sizing.workload + (f", {sizing.precision}" if sizing.precision_applies else "")


def _headline(sizing: Sizing) -> str:
    """The ratio stands in it only if it is the build's own."""
    assert sizing.arrays
    exact = sizing.servers == sizing.arrays * sizing.servers_per_storage and _is_whole(sizing)
    ratio = f"{sizing.ratio}, " if exact and _set_by_speed(sizing) else ""
    build = f"{storage_of(sizing.storage, sizing.arrays, sizing.shelves)} for {servers_of(sizing)}"
    return f"{ratio}{build} ({_load(sizing)}): limited by {sizing.limited_by}"


def _set_by_speed(sizing: Sizing) -> bool:
    return sizing.limited_by not in (CAPACITY, SMALLEST_SYSTEM)


def _is_whole(sizing: Sizing) -> bool:
    """Whether there is a ratio that a reader could apply to another number of servers."""
    return (
        len(sizing.groups) == 1
        and not any(job.shared for job in sizing.checkpoints)
        and "1" in (sizing.ratio or "").split(":")
    )


def _margins(sizing: Sizing) -> list[str]:
    if any(warning.code == "checkpoint-loss" for warning in sizing.warnings):
        return []  # Room to spare would mislead, where the GPUs already lose so much time.
    build = f"This build holds until demand rises by {fine_percent(sizing.build_headroom or 0)}."
    if (sizing.build_headroom or 0) >= 10:
        build = "This build could carry over ten times the demand."
    if not (_is_whole(sizing) and _set_by_speed(sizing)):
        return [build]
    said = f"The ratio of {sizing.ratio} holds until demand rises by {fine_percent(sizing.demand_headroom or 0)}"
    drop = sizing.demand_drop_to_gain
    said += "." if drop is None else f", and improves if demand falls by {fine_percent(max(drop, 0.001))}."
    return [f"{said} {build}" if (sizing.build_headroom or 0) > (sizing.demand_headroom or 0) + 0.005 else said]


def _power_and_cost(sizing: Sizing) -> list[str]:
    each, times = "1,000 samples/s", 1.0
    if sizing.tokens_per_s:
        each, times = "100,000 tokens/s", 100 * sizing.samples_per_s / sizing.tokens_per_s
    power_w, cost = sizing.power_w_per_1000_samples_s, sizing.cost_per_1000_samples_s
    spent = [f"takes {power_w * times:,.0f} W"] if power_w else []
    spent += [] if cost is None else [f"costs {amount_of(cost * times, sizing.currency)}"]
    return [f"Each {each} {' and '.join(spent)}, without the network."] if spent else []


def limits_table(sizing: Sizing) -> Table:
    """Where there is no ratio to speak of, each limit is given in arrays."""
    per_array = _is_whole(sizing) and _set_by_speed(sizing)

    def figure(servers: float | None, arrays: float | None) -> str:
        if servers == 0:
            return "no number will do"
        value = servers if per_array else arrays
        return NOT_MEASURED if value is None else "<0.01" if value < 0.005 else f"{value:,.2f}"

    return Table(
        ["Limit", "Servers per array" if per_array else "Arrays needed", "Why"],
        [[limit.name, figure(limit.servers, limit.arrays), limit.arithmetic] for limit in sizing.limits],
        prose_columns=(2,),
    )


def _side_by_side(sizing: Sizing) -> Answer:
    warnings = {_named(x, each, sizing): None for each in sizing.alternatives for x in each.warnings}
    doubts, notes = doubts_and_notes(list(warnings))
    sources = (f"Supply of the {each.storage}: {each.supply_source}." for each in sizing.alternatives)
    notes = [f"Demand: {sizing.demand_source}.", *sources, *notes]
    same_servers = len({each.servers for each in sizing.alternatives}) == 1
    servers = servers_of(sizing) if same_servers else f"as many {sizing.server} as each feeds"
    first = f"{len(sizing.alternatives)} kinds of array for {servers} ({_load(sizing)})"
    return Answer([first, *demand_lines(sizing), *doubts], [_alternatives_table(sizing.alternatives)], notes=notes)


def _named(warning: Caveat, own: Sizing, whole: Sizing) -> Caveat:
    """A warning that holds for only some of the arrays says which."""
    if own.storage in warning.message or all(warning in each.warnings for each in whole.alternatives):
        return warning
    return warning.changed(message=f"{own.storage}: {warning.message}")


def _alternatives_table(alternatives: Sequence[Sizing]) -> Table:
    def cells(each: Sizing) -> dict[str, str]:
        return {
            "Array": each.storage,
            "Servers": count(each.servers),
            "Arrays": count(each.arrays),
            "Shelves": count(each.shelves),
            "Usable TB": number(each.usable_tb),
            "Rack units": count(each.storage_units),
            "kW": number(each.storage_power_w and each.storage_power_w / 1000, 1),
            f"Cost {each.currency or ''}".rstrip(): number(each.storage_cost),
            **({"Full": _full(each)} if any(x.stored_tb for x in alternatives) else {}),
            "Headroom": NOT_MEASURED if each.build_headroom is None else fine_percent(each.build_headroom),
            **(_checkpoint_cells(each) if any(x.checkpoints for x in alternatives) else {}),
            "Limited by": each.limited_by,
        }

    rows = [cells(each) for each in alternatives]
    return Table(list(rows[0]), [list(row.values()) for row in rows])


def _full(sizing: Sizing) -> str:
    return percent(sizing.stored_tb / sizing.usable_tb) if sizing.stored_tb and sizing.usable_tb else NOT_MEASURED


def _checkpoint_cells(sizing: Sizing) -> dict[str, str]:
    lost = NOT_MEASURED if sizing.gpu_time_lost is None else fine_percent(sizing.gpu_time_lost)
    return {"Checkpoint s": number(sizing.checkpoint_s), "GPU time lost": lost}


def size_figures(sizing: Sizing) -> dict[str, go.Figure]:
    limits = [limit for limit in sizing.limits if limit.servers is not None]
    bars = go.Bar(
        x=[limit.name for limit in limits],
        y=[limit.servers for limit in limits],
        marker_color=SERIES[0],
        texttemplate="%{y:,.3r}",
    )
    figures = {"limits": styled(go.Figure(bars)).update_yaxes(title="servers per array")}
    return figures | ({"alternatives": _alternatives_figure(sizing.alternatives)} if sizing.alternatives else {})


def _alternatives_figure(alternatives: Sequence[Sizing]) -> go.Figure:
    panels: dict[str, list[float | None]] = {
        "Arrays": [each.arrays for each in alternatives],
        "Rack units": [each.storage_units for each in alternatives],
        "kW": [each.storage_power_w and round(each.storage_power_w / 1000, 1) for each in alternatives],
        "Cost": [each.storage_cost for each in alternatives],
        "Headroom, %": [each.build_headroom and round(each.build_headroom * 100) for each in alternatives],
    }
    panels = {title: values for title, values in panels.items() if any(value is not None for value in values)}
    figure = make_subplots(cols=max(1, len(panels)), shared_yaxes=True, subplot_titles=list(panels))
    # plotly reads labels as markup, and an array's name may be the user's own.
    names = [escape(each.storage, quote=False) for each in alternatives]
    for column, values in enumerate(panels.values(), start=1):
        label = "%{x:.3s}" if max(value or 0 for value in values) >= 10_000 else "%{x:,}"
        figure.add_bar(
            y=names, x=values, orientation="h", marker_color=SERIES[0], texttemplate=label, row=1, col=column
        )
    figure.update_xaxes(showticklabels=False, showgrid=False).update_yaxes(
        autorange="reversed", automargin=True, type="category"
    )
    return styled(figure.update_layout(showlegend=False, height=100 + 40 * len(names)))


def size_page(sizing: Sizing) -> str:
    figures = {name: figure for name, figure in size_figures(sizing).items() if name == "alternatives"}
    return render("size.html", figures, answer=size_answer(sizing), sides=[size_answer(x) for x in sizing.alternatives])
