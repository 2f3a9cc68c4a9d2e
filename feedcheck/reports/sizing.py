"""A sizing, in words and plots."""

import math
from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from feedcheck.base.answer import NOT_MEASURED, Answer, Table, count, number
from feedcheck.base.figures import SERIES, styled
from feedcheck.base.units import plural
from feedcheck.reports.html import render
from feedcheck.reports.sizing_phrases import (
    amount_of,
    capacity_line,
    cautions_and_notes,
    checkpoints_line,
    demand_lines,
    fine_percent,
    fullness,
    is_caution,
    limit_label,
    local_cache_lines,
    range_line,
    servers_of,
    serving_lines,
    source_rows,
    storage_of,
    workload_alone_line,
)
from feedcheck.runs.codes import Code
from feedcheck.sizing.build import CAPACITY, SMALLEST_SYSTEM
from feedcheck.sizing.record import Sizing, SizingLimit, SizingNotice

_MOST_COLUMNS = 11


def size_answer(sizing: Sizing, with_advice: bool = True) -> Answer:
    """Puts a sizing into words. A page for a customer is made without the advice, which is for the study's author."""
    if sizing.alternatives:
        return _side_by_side(sizing, with_advice)
    cautions, rest = cautions_and_notes(sizing.warnings, with_advice)
    notes = [*(sentence for _, sentence in source_rows(sizing)), *rest]
    if sizing.arrays is None:
        limit = next(each for each in sizing.limits if each.name == sizing.limited_by and each.servers == 0)
        first = f"No number of arrays is enough for {servers_of(sizing)} ({_load(sizing)}): limited by {limit.name}"
        overloads = [each.fact for each in sizing.warnings if each.code == Code.SERVING_OVERLOAD]
        lines = [first, limit.arithmetic, *demand_lines(sizing), *overloads]
        return Answer(lines, [limits_table(sizing)], notes=notes, tone="starved")
    lines = [_headline(sizing), *demand_lines(sizing), *(workload_alone_line(sizing) or _margins(sizing))]
    if _has_its_ratio(sizing) and sizing.ratio_holds_to:
        most = plural(sizing.ratio_holds_to, "array")
        lines.append(f"Beyond {most}, each can feed fewer servers than this ratio says.")
    if sizing.stored_tb and sizing.usable_tb and (sizing.shelves or sizing.stored_tb > 0.05 * sizing.usable_tb):
        lines.append(capacity_line(sizing.usable_tb, sizing.stored_tb))
    lines += [f"{line} {sizing.narrowing_advice}" if with_advice else line for line in range_line(sizing)]
    lines += [*local_cache_lines(sizing), *(checkpoints_line(job, sizing.failure) for job in sizing.checkpoints)]
    lines += serving_lines(sizing)
    return Answer([*lines, *_power_and_cost(sizing), *cautions], [limits_table(sizing)], notes=notes)


def _load(sizing: Sizing) -> str:
    trained, served = (
        "; ".join({x.workload: None for x in sizing.groups if bool(x.serving) == serves}) for serves in (False, True)
    )
    trained += f", {sizing.precision}" if sizing.precision_applies else ""
    return "; ".join(filter(None, [trained, served]))


def _headline(sizing: Sizing) -> str:
    assert sizing.arrays
    ratio = f"{sizing.ratio}, " if _has_its_ratio(sizing) else ""
    build = f"{storage_of(sizing.storage, sizing.arrays, sizing.shelves)} for {servers_of(sizing)}"
    return f"{ratio}{build} ({_load(sizing)}): limited by {limit_label(sizing, sizing.limited_by)}"


def _has_its_ratio(sizing: Sizing) -> bool:
    """Whether the build is exactly its ratio, which a reader could then apply up to `ratio_holds_to` arrays."""
    return (
        len(sizing.groups) == 1
        and not any(job.shared for job in sizing.checkpoints)
        and sizing.limited_by not in (CAPACITY, SMALLEST_SYSTEM)
        and math.isclose(sizing.servers, (sizing.arrays or 0) * sizing.servers_per_storage)
    )


def _margins(sizing: Sizing) -> list[str]:
    """One sentence on the bandwidth that is to spare. It speaks of the ratio only where that is the build's own."""
    if any(warning.code == Code.CHECKPOINT_LOSS for warning in sizing.warnings):
        return []  # Room to spare would mislead, where the GPUs already lose so much time.
    if (headroom := sizing.build_headroom) is None:
        return []
    drop = sizing.demand_drop_to_gain
    traffic = "its reads and checkpoints" if sizing.checkpoints and not sizing.start_s else "the demand"
    if headroom < 0.001:
        return ["This build has no bandwidth to spare" + (", beyond its reserve." if sizing.inputs["reserve"] else ".")]
    if headroom >= 9:
        return [f"This build has the bandwidth for over ten times {traffic}."]
    if not _has_its_ratio(sizing):
        return [f"This build has the bandwidth for a rise of {fine_percent(headroom)} in {traffic}."]
    said = f"The ratio of {sizing.ratio} holds until demand rises by {fine_percent(headroom)}"
    return [said + ("." if drop is None else f", and improves if demand falls by {fine_percent(max(drop, 0.001))}.")]


def _power_and_cost(sizing: Sizing) -> list[str]:
    each, times = "1,000 samples/s", 1.0
    if sizing.tokens_per_s and sizing.samples_per_s:
        each, times = "100,000 tokens/s", 100 * sizing.samples_per_s / sizing.tokens_per_s
    power_w, cost = sizing.power_w_per_1000_samples_s, sizing.cost_per_1000_samples_s
    spent = [f"takes {power_w * times:,.0f} W"] if power_w else []
    spent += [] if cost is None else [f"costs {amount_of(cost * times, sizing.currency)}"]
    return [f"Each {each} {' and '.join(spent)}, without the network."] if spent else []


def limits_table(sizing: Sizing) -> Table:
    """Where there is no ratio to speak of, each limit is given in arrays."""
    per_array = _has_its_ratio(sizing)

    def figure(limit: SizingLimit) -> str:
        if limit.servers == 0:
            return "no number will do"
        if (value := limit.servers if per_array else limit.arrays) is None:
            return NOT_MEASURED
        spares = 0 if per_array else limit.spare_arrays
        own = "<0.01" if value - spares < 0.005 else f"{value - spares:,.2f}"
        return f"{own} + {spares:,} spare" if spares else own

    return Table(
        ["Limit", "Servers per array" if per_array else "Arrays needed", "Why"],
        [[limit_label(sizing, x.name), figure(x), x.arithmetic] for x in sizing.limits],
        prose_columns=(2,),
    )


def _side_by_side(sizing: Sizing, with_advice: bool) -> Answer:
    cautions, notes = cautions_and_notes(_all_warnings(sizing), with_advice)
    ranges = [f"{each.storage}: {line}" for each in sizing.alternatives for line in range_line(each)]
    notes = [*ranges, *(sentence for _, sentence in _all_sources(sizing)), *notes]
    same_servers = len({each.servers for each in sizing.alternatives}) == 1
    servers = servers_of(sizing) if same_servers else f"as many {sizing.server} as each feeds"
    first = f"{plural(len(sizing.alternatives), 'kind')} of array for {servers} ({_load(sizing)})"
    return Answer([first, *demand_lines(sizing), *cautions], [_alternatives_table(sizing.alternatives)], notes=notes)


def _all_sources(sizing: Sizing) -> list[tuple[str, str]]:
    return list({row: None for each in sizing.alternatives or [sizing] for row in source_rows(each)})


def _all_warnings(sizing: Sizing) -> list[SizingNotice]:
    if not sizing.alternatives:
        return sizing.warnings
    # The table says how full each is.
    named = (
        _named(x, each, sizing) for each in sizing.alternatives for x in each.warnings if x.code != Code.NEARLY_FULL
    )
    return [*(x for x in sizing.warnings if x.code == Code.NOT_SIZED), *dict.fromkeys(named)]


def _named(warning: SizingNotice, own: Sizing, whole: Sizing) -> SizingNotice:
    """A warning that holds for only some of the arrays says which."""
    if own.storage in warning.message or all(warning in each.warnings for each in whole.alternatives):
        return warning
    return warning.changed(message=f"{own.storage}: {warning.message}", fact=f"{own.storage}: {warning.fact}")


def _alternatives_table(alternatives: Sequence[Sizing]) -> Table:
    any_range = any(each.narrow_by for each in alternatives)
    any_tier = any(map(workload_alone_line, alternatives))
    any_split = any((each.clusters or 1) > 1 for each in alternatives)
    currency = next((each.currency for each in alternatives if each.currency), "")

    def cells(each: Sizing) -> dict[str, str]:
        return {
            "Array": each.storage,
            "Servers": count(each.servers),
            "Arrays": count(each.arrays),
            "Range": _range(each) if any_range else "",
            "Without tier": count(each.workload_arrays) if any_tier else "",
            "Clusters": count(each.clusters) if any_split else "",
            "Shelves": count(each.shelves),
            "Usable TB": number(each.usable_tb),
            "Rack units": count(each.storage_units),
            "kW": number(each.storage_power_w and each.storage_power_w / 1000, 1),
            f"Cost {currency}".rstrip(): number(each.storage_cost),
            "Full": fullness(each.stored_tb, each.usable_tb),
            "Headroom": fine_percent(each.build_headroom),
            "Checkpoint s": number(each.checkpoint_s),
            "GPU time lost": fine_percent(each.gpu_time_lost),
            "Start s": number(each.start_s or None),
            "Limited by": limit_label(each, each.limited_by),
        }

    return Table.of([cells(each) for each in alternatives])


def _range(sizing: Sizing) -> str:
    if not sizing.arrays_range:
        return NOT_MEASURED
    fewest, most = sizing.arrays_range
    return count(most) if fewest == most else f"{fewest:,} to {most:,}" if most else f"{fewest:,} or more"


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
    figure.update_xaxes(showticklabels=False, showgrid=False)
    figure.update_yaxes(autorange="reversed", automargin=True, type="category")
    return styled(figure.update_layout(showlegend=False, height=100 + 40 * len(names)))


def _side_lines(sizing: Sizing) -> list[str]:
    """What the table of arrays side by side leaves unsaid of one of them."""
    checkpoints = (checkpoints_line(job, sizing.failure) for job in sizing.checkpoints)
    lines = [*workload_alone_line(sizing), *range_line(sizing), *local_cache_lines(sizing), *checkpoints]
    return [*lines, *serving_lines(sizing)]


def _fitted_to_a_page(table: Table) -> list[Table]:
    """Splits a table that would be too wide in two, each of which begins with its first column."""
    if len(table.without_blank_columns().headers) <= _MOST_COLUMNS:
        return [table]
    # The first has what is bought, up to its cost, and the second how well that serves.
    middle = next(at for at, header in enumerate(table.headers) if header.startswith("Cost")) + 1
    headers, rows = table.headers, table.rows
    return [
        Table(headers[:middle], [row[:middle] for row in rows]),
        Table([headers[0], *headers[middle:]], [[row[0], *row[middle:]] for row in rows]),
    ]


def size_page(sizing: Sizing) -> str:
    figures = {"alternatives": _alternatives_figure(sizing.alternatives)} if sizing.alternatives else {}
    notes = [warning for warning in _all_warnings(sizing) if not is_caution(warning)]
    rows = [*_all_sources(sizing), *(("Assumption" if x.assumption else "Note", x.fact) for x in notes)]
    answer = size_answer(sizing, with_advice=False)
    return render(
        "size.html",
        figures,
        answer=answer,
        tables=_fitted_to_a_page(answer.tables[0]),
        sides=[(size_answer(each, with_advice=False), _side_lines(each)) for each in sizing.alternatives],
        sources=Table(["Subject", "Source or assumption"], rows, prose_columns=(0, 1)),
    )
