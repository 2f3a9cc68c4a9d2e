"""Stragglers and scaling in words, tables and plots, for runs and benches alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from feedcheck.analysis.host_differences import all_differences
from feedcheck.base.answer import Table, format_fraction, number
from feedcheck.base.figures import BLUE, GREY, ORANGE, styled
from feedcheck.base.host_names import fold_names
from feedcheck.base.units import format_mb_s, percent, plural
from feedcheck.experiments.facts import at_utilization
from feedcheck.runs.environment_record import Host
from feedcheck.runs.servers_record import Scaling, ScalingCurve, ServerSet, Straggler

T = TypeVar("T")
#: A table of more servers than this shows only the slowest.
MOST_LISTED = 32
_MOST_DIFFERENCES = 3
_COLUMNS, _ROW_PIXELS = 2, 300
#: A total below this fraction of perfect scaling has begun to level off.
_BENDING = 0.8


class Label(NamedTuple):
    title: str
    unit: str


#: Gives the words for a result's name.
Labels = Callable[[str], Label]


def with_differences(stragglers: Sequence[Straggler], hosts: Sequence[Host]) -> list[Straggler]:
    """Adds how each straggler's setup differs from that of the sound servers, which may be the minority."""
    slow = {each.rank for each in stragglers}
    sound = [host for host in hosts if host.rank not in slow]
    found = []
    for place, each in enumerate(stragglers):
        own = all_differences([hosts[each.rank], *sound])[each.rank] if place < MOST_LISTED else []
        found.append(each.changed(differences=list(map(str, own))))
    return found


def names_of(stragglers: Sequence[Straggler]) -> str:
    return fold_names(each.name for each in stragglers)


def are_stragglers(names: Sequence[str]) -> str:
    return f"{fold_names(names)} {'is a straggler' if len(set(names)) == 1 else 'are stragglers'}"


def stragglers_in_headline(stragglers: Sequence[Straggler]) -> str:
    """Like "dgx03 is a straggler, with MTU 1500 (others: 9000)". Of several, it gives a difference that all share."""
    listed = stragglers[:MOST_LISTED]
    shared = [each for each in listed[0].differences if all(each in other.differences for other in listed)]
    return are_stragglers([each.name for each in stragglers]) + (f", with {shared[0]}" if shared else "")


def what_differs(straggler: Straggler) -> str:
    if not straggler.differences:
        return f"No difference was seen in the setup of {straggler.name}, so check its link, cable and port."
    return f"{straggler.name} has {'; '.join(straggler.differences[:_MOST_DIFFERENCES])}."


def slowest_listed(rows: Sequence[T], slowness: Callable[[T], tuple[bool, float]]) -> Sequence[T]:
    """All of a few servers, in their order; or the slowest of many."""
    return rows if len(rows) <= MOST_LISTED else sorted(rows, key=slowness, reverse=True)[:MOST_LISTED]


def scaling_lines(scaling: Scaling | None, label_of: Labels, utilization: float = 1) -> Iterator[str]:
    """`utilization` is that at which a server counts as fed."""
    if not scaling:
        return
    for curve in scaling.curves:
        yield _curve_in_words(curve, label_of(curve.result))
    if ratios := " ".join(filter(None, [_measured_ratio(scaling, utilization), _modelled_ratio(scaling)])):
        yield ratios


def _curve_in_words(curve: ScalingCurve, label: Label) -> str:
    whole = curve.sets[-1]
    total = f"{number(whole.total)} {label.unit}"
    caveat = " That may be too good: see the caveats." if whole.doubt else ""
    if curve.plateau_servers:
        return f"{label.title} stop scaling at {plural(curve.plateau_servers, 'server')}: a plateau of {total}.{caveat}"
    said = f"{label.title} reached no plateau: {whole.servers:,} servers got {total}, and more may get more."
    if whole.stragglers:
        said += f" The total is held back by {fold_names(whole.stragglers)}."
    elif whole.host_limit:
        said += f" {whole.host_limit}"
    elif (efficiency := _efficiency(curve, whole)) is not None and efficiency < _BENDING:
        said += f" That is only {percent(efficiency)} of perfect scaling, so the limit may be near."
    return said + caveat


def _measured_ratio(scaling: Scaling, utilization: float) -> str | None:
    count, demand = scaling.servers_per_array, scaling.demand_mb_s
    reads = scaling.curve("read_mb_s") or scaling.curve("ceiling_mb_s")
    if count is None or not demand or not reads:
        return None
    least = "at least " if scaling.is_lower_bound else ""
    ratio = f"{least}1:{count:,}" if count else "not known" if least else "less than 1:1"
    if reads.result == "read_mb_s":
        total = format_mb_s(reads.sets[-1].total)
        needed = f"{format_mb_s(demand)} that a server needs {at_utilization(1)}"
        return f"Measured servers per array: {ratio}, from {total} over the {needed}."
    said = f"Measured servers per array: {ratio}, since " + (f"a set of {count:,} was" if count else "no set was")
    room = f", and the plateau is {reads.plateau / demand:,.1f} times that" if reads.plateau else ""
    return f"{said} fed {at_utilization(utilization)}. A server's demand is {format_mb_s(demand)}{room}."


def _modelled_ratio(scaling: Scaling) -> str | None:
    if not (model := scaling.model):
        return None
    count = model.servers_per_array
    ratio = f"1:{count:,g}" if count >= 1 else f"{1 / count:,.3g}:1" if count else "no ratio"
    return (
        f"The model gives {ratio} for the {model.storage} and the {model.server} on {model.workload}, "
        f"at {format_mb_s(model.demand_mb_s)} a server (limited by {model.limited_by})."
    )


def _perfect(curve: ScalingCurve, servers: int) -> float:
    return curve.sets[0].total / curve.sets[0].servers * servers


def _efficiency(curve: ScalingCurve, found: ServerSet) -> float | None:
    perfect = _perfect(curve, found.servers)
    return found.total / perfect if perfect else None


def _remarks(found: ServerSet) -> Iterator[str]:
    if found.verdict:
        yield found.verdict
    if found.stragglers:
        yield f"slow: {fold_names(found.stragglers)}"
    if found.doubt:
        yield "may be too good"
    elif found.host_limit:
        yield "the storage may do better"


def scaling_table(scaling: Scaling | None) -> Table:
    return Table(
        ["Result", "Servers", "Total", "Each", "Of perfect scaling", "Remarks"],
        [
            [
                curve.result,
                f"{each.servers:,}",
                number(each.total),
                number(each.total / each.servers),
                format_fraction(_efficiency(curve, each)),
                "; ".join(_remarks(each)),
            ]
            for curve in (scaling.curves if scaling else [])
            for each in curve.sets
        ],
    )


def scaling_figures(scaling: Scaling | None, label_of: Labels) -> dict[str, go.Figure]:
    """A plot for each rate: its total against the servers, the line of perfect scaling, and any plateau."""
    if not scaling or not (curves := scaling.curves):
        return {}
    rows, columns = -(-len(curves) // _COLUMNS), min(_COLUMNS, len(curves))
    figure = make_subplots(rows, columns, vertical_spacing=0.3 / rows, horizontal_spacing=0.1)
    named: set[str] = set()
    for place, curve in enumerate(curves):
        cell, label = {"row": place // columns + 1, "col": place % columns + 1}, label_of(curve.result)
        for line in _lines(curve):
            figure.add_trace(line.update(showlegend=line.name not in named, legendgroup=line.name), **cell)
            named.add(line.name)
        counts = [each.servers for each in curve.sets]
        ticks = counts if counts[-1] <= MOST_LISTED else None
        figure.update_xaxes(title="servers", tickvals=ticks, rangemode="tozero", **cell)
        # Perfect scaling may lie so far above a plateau that it would flatten the curve.
        top = min(_perfect(curve, counts[-1]), 2 * max(each.total for each in curve.sets))
        top = 1.1 * max(top, *(each.total for each in curve.sets))
        figure.update_yaxes(title=f"{label.title}, {label.unit}", range=[0, top], **cell)
    return {"server_sets": styled(figure.update_layout(height=rows * _ROW_PIXELS + 40))}


def _lines(curve: ScalingCurve) -> Iterator[go.Scatter]:
    most, sets = curve.sets[-1].servers, curve.sets
    dashed = {"color": GREY, "dash": "dash"}
    yield go.Scatter(x=[0, most], y=[0, _perfect(curve, most)], name="perfect scaling", mode="lines", line=dashed)
    if curve.plateau:
        dotted = {"color": ORANGE, "dash": "dot"}
        yield go.Scatter(x=[0, most], y=[curve.plateau] * 2, name="plateau", mode="lines", line=dotted)
    ends = [(each.total, *each.ends) for each in sets]
    yield go.Scatter(
        x=[each.servers for each in sets],
        y=[each.total for each in sets],
        name="measured",
        mode="lines+markers",
        line={"color": BLUE},
        error_y={"array": [high - mid for mid, _, high in ends], "arrayminus": [mid - low for mid, low, _ in ends]},
    )
