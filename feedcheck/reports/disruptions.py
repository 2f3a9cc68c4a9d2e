"""A check's events and outages: as tables, and as marks on its timeline."""

import plotly.graph_objects as go

from feedcheck.base.answer import NOT_MEASURED, Table, TonedCell, number
from feedcheck.base.figures import RED, shade
from feedcheck.base.units import format_time, plural
from feedcheck.runs.disruption_record import Disruptions, Event, Outage, RatesAround

_MOST_SHOWN = 50
_DARK = "#1b2330"


def _longest(found: Disruptions) -> list[Outage]:
    return sorted(found.outages, key=lambda outage: -outage.duration_s)[:_MOST_SHOWN]


def _rates(rates: RatesAround | None) -> list[str]:
    return [number(rate) for rate in (rates.before, rates.during, rates.after)] if rates else [NOT_MEASURED] * 3


def _event_row(place: int, event: Event) -> list[str]:
    when = format_time(event.began_at) if event.began_at else NOT_MEASURED
    what = f"Event {place}" if event.name == f"event {place}" else f"Event {place}: {event.name}"
    return [when, what, _effect_of(event), *_rates(event.rates)]


def _effect_of(event: Event) -> str:
    if not event.happened:
        return TonedCell("not completed" if event.began_at else "not begun", "inconclusive")
    if event.recovery_s is None or not event.recovered:
        return "rate not back"
    if event.recovery_s:
        return f"rate down for {event.recovery_s:,.1f} s"
    return "rate kept its share" if event.noticed else "no effect"


def _outage_row(outage: Outage) -> list[str]:
    ranks = outage.ranks
    where = f" on rank {ranks[0]}" if len(ranks) == 1 else f" on {len(ranks)} servers" if ranks else ""
    length = f"silent for {'' if outage.ended else 'over '}{outage.duration_s:,.1f} s"
    return [format_time(outage.began_at), f"Outage{where}", length, *_rates(outage.rates)]


def disruptions_table(found: Disruptions, title: str = "What") -> Table:
    """Events and outages together, in the order of their times."""
    events = [(x.start_s or float("inf"), _event_row(place, x)) for place, x in enumerate(found.events, start=1)]
    # An outage that a command brings about at once is seen to begin up to a moment before the command.
    outages = [(outage.start_s + 0.5, _outage_row(outage)) for outage in _longest(found)]
    rates = (each.rates for group in (found.events, found.outages) for each in group)
    unit = next((each.unit for each in rates if each), "rate")
    rows = [row for _, row in sorted([*events, *outages], key=lambda pair: pair[0])]
    return Table(["Time", title, "Effect", f"Before, {unit}", "During", "After"], rows, prose_columns=(0,))


def outages_line(found: Disruptions) -> str:
    if not found.outage_count:
        return "There was no outage of half a second or more."
    shown = f" The longest {_MOST_SHOWN} are listed." if found.outage_count > _MOST_SHOWN else ""
    longest = "which lasted" if found.outage_count == 1 else "of which the longest lasted"
    return f"{plural(found.outage_count, 'outage')}, {longest} {found.longest_outage_s:,.1f} s.{shown}"


def mark_disruptions(timeline: go.Figure, found: Disruptions) -> None:
    """Events go by their numbers, since plotly would read their names as markup."""
    line = {"type": "line", "y0": 0, "y1": 1, "yref": "paper", "line": {"color": _DARK, "width": 1, "dash": "dash"}}
    label = {"y": 0.5, "yref": "paper", "showarrow": False, "bgcolor": "white", "bordercolor": _DARK}
    events = [(place, x.start_s) for place, x in enumerate(found.events, start=1) if x.start_s is not None]
    shapes = [shade(each.start_s, each.start_s + each.duration_s, RED, 0.15) for each in _longest(found)]
    timeline.update_layout(
        shapes=[*timeline.layout.shapes, *shapes, *(line | {"x0": at_s, "x1": at_s} for _, at_s in events)],
        annotations=[*timeline.layout.annotations, *(label | {"x": at_s, "text": f" {n} "} for n, at_s in events)],
    )
