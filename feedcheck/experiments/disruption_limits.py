"""The limits on outages and on recovery, which any experiment can offer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from feedcheck.base.options import within
from feedcheck.base.units import parse_seconds
from feedcheck.experiments.limit import SECONDS, Bound, Limit, Reading, ResolvedT, SummaryT, raise_timeout_above_limit
from feedcheck.runs.disruption_record import LEAST_OUTAGE_S, Disruptions

_SECONDS = replace(SECONDS, parse=within(parse_seconds, LEAST_OUTAGE_S, 86_400, "0.5 s to a day"), example="60")
#: How far the edges of an outage, and those of a dip in the rate, may be from where they were seen.
_OUTAGE_MARGIN_S, _RECOVERY_MARGIN_S = 0.25, 0.5


def events_missed(found: Disruptions) -> str | None:
    """Why the events do not show what they were meant to, if so."""
    if missed := next((event for event in found.events if not event.happened), None):
        return f"The event {missed.name!r} was not {'completed' if missed.began_at else 'begun'}. {missed.reason}"
    if unseen := next((event for event in found.events if not event.seamless and not event.noticed), None):
        return (
            f"No outage and no fall in the rate followed the event {unseen.name!r}, so nothing shows that it reached "
            "this storage. If the storage is meant to hide it, give it seamless = true."
        )
    return None


def outage_limit(
    unreached: Callable[[SummaryT], str | None], lacks: Callable[[ResolvedT, float], str | None] = lambda *_: None
) -> Limit[Any, ResolvedT, SummaryT]:
    """`unreached` says why a summary's load may not have reached the storage, where it would meet no outage."""

    def read(run: SummaryT, promised: float, baseline: object) -> Iterator[Reading]:
        if found := run.disruptions:
            longest_s = found.longest_outage_s
            most_s = max([found.longest_quiet_s, *(each.at_most_s for each in found.outages)])
            interval = (max(0, longest_s - _OUTAGE_MARGIN_S), max(longest_s + _OUTAGE_MARGIN_S, LEAST_OUTAGE_S))
            idle = most_s > promised and (
                f"The load got no answer for {most_s:.1f} s, and was not seen to wait for one in all of that time. "
                'If its GPUs ask too seldom, use more of them, or test = "read".'
            )
            partial = found.longest_wait_s > promised and (
                f"One request waited for {found.longest_wait_s:.1f} s while others were answered, so a part of the "
                "storage, such as one controller, may have been silent for that long."
            )
            no_pass = unreached(run) or partial or events_missed(found) or idle or None
            yield Reading(longest_s, None, interval, no_pass=no_pass)

    words = "The storage is never silent for more than {}"
    return Limit(
        "max_outage_s",
        Bound.AT_MOST,
        _SECONDS,
        read,
        raise_timeout_above_limit,
        lacks,
        words,
        has_own_evidence=True,
        cache_helps=False,
        needs_outages=True,
        help="It needs an event, or `soak = true`. See [failover](../failover.md).",
    )


def recovery_limit(
    unreached: Callable[[SummaryT], str | None], slowed_itself: Callable[[SummaryT], str | None] = lambda run: None
) -> Limit[Any, Any, SummaryT]:
    """`slowed_itself` takes a summary, and says why the load lowered its own rate, if it did."""

    def read(run: SummaryT, promised: float, baseline: object) -> Iterator[Reading]:
        reservation = (unreached(run) or events_missed(run.disruptions)) if run.disruptions else None
        for event in run.events:
            if event.recovery_s is None:
                yield Reading(
                    None, no_pass=reservation or "There was no rate before the first event. Give it a later time."
                )
                continue
            interval = (max(0, event.recovery_s - _RECOVERY_MARGIN_S), event.recovery_s + _RECOVERY_MARGIN_S)
            down = None if event.recovered else "The rate was not yet back when the load ended. Give a longer duration."
            yield Reading(event.recovery_s, None, interval, no_pass=reservation or down, no_fail=slowed_itself(run))

    words = "After each event, the rate is back within {}"
    return Limit(
        "max_recovery_s",
        Bound.AT_MOST,
        _SECONDS,
        read,
        raise_timeout_above_limit,
        words=words,
        has_own_evidence=True,
        cache_helps=False,
        needs_events=True,
        help="It needs an event.",
    )
