"""From what a failover test saw to its record."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from feedcheck.analysis.outages import CLEAR_FALL, CLEAR_FALL_S, Dip, Unanswered, dips_in, longest_down_s
from feedcheck.base.units import MB
from feedcheck.runs.disruption_record import MOST_OUTAGES, Disruptions, Event, Outage, RatesAround
from feedcheck.runtime.failover.events import BegunEvent, EventDriver
from feedcheck.runtime.failover.stage_log import READING_EVERY_S, StageLog

#: The rates before and after something are taken over this long, and no rate over less than this.
_AROUND_S, _LEAST_RATE_S = 10.0, 0.4
#: A clear fall this soon after the one before it belongs to the same recovery.
_RELAPSE_S = 30.0


@dataclass(frozen=True)
class Clock:
    """One moment, by the coordinator's own clock and by that on the wall."""

    origin_s: float
    origin: datetime

    def time_at(self, time_s: float) -> str:
        return (self.origin + timedelta(seconds=time_s - self.origin_s)).astimezone().isoformat(timespec="milliseconds")


def disruptions_of(
    logs: Sequence[StageLog], between_stages: Sequence[Unanswered], driver: EventDriver | None, clock: Clock
) -> Disruptions:
    found = [*((each, log) for log in logs for each in log.outages()), *((each, None) for each in between_stages)]
    longest = sorted(found, key=lambda pair: -pair[0].duration_s)[:MOST_OUTAGES]
    return Disruptions(
        longest_outage_s=longest[0][0].duration_s if longest else 0.0,
        outage_count=len(found),
        longest_quiet_s=max((log.longest_quiet_s() for log in logs), default=0.0),
        longest_wait_s=max((log.longest_wait_s for log in logs), default=0.0),
        outages=sorted((_outage(each, log, clock) for each, log in longest), key=lambda outage: outage.start_s),
        events=list(_events(driver, clock)) if driver else [],
        recovered_share=driver.failover.recovered_share if driver else None,
    )


def _outage(outage: Unanswered, log: StageLog | None, clock: Clock) -> Outage:
    return Outage(
        began_at=clock.time_at(outage.start_s),
        start_s=outage.start_s - clock.origin_s,
        duration_s=outage.duration_s,
        at_most_s=outage.end_s - outage.heard_s,
        # A stage cannot end by itself while its threads wait.
        ended=outage.ended or (log is not None and not log.trace.cut_short),
        ranks=sorted(outage.ranks) if log and log.trace.hosts > 1 else [],
        rates=_rates_around(log, outage.start_s, outage.end_s) if log else None,
    )


def _rates_around(log: StageLog, start_s: float, end_s: float) -> RatesAround:
    in_bytes, until_s = log.trace.work.name.endswith("bytes"), log.trace.stopped_s or log.now_s
    # The filling of buffers at a stage's start is not its rate.
    from_s = min(log.trace.measured_from_s() or start_s, start_s)

    # The readings on either side of an edge would lend it some of the work outside.
    edge_s = min(READING_EVERY_S * 1.5, max(0.0, end_s - start_s - _LEAST_RATE_S) / 2.1)

    def rate(first_s: float, last_s: float) -> float | None:
        return log.work.rate(first_s, last_s) / (MB if in_bytes else 1) if last_s - first_s >= _LEAST_RATE_S else None

    return RatesAround(
        unit="MB/s" if in_bytes else "ops/s",
        before=rate(max(from_s, start_s - _AROUND_S), start_s),
        during=rate(start_s + edge_s, end_s - edge_s),
        after=rate(end_s, min(until_s, end_s + _AROUND_S)),
    )


def _events(driver: EventDriver, clock: Clock) -> Iterator[Event]:
    log, begun = driver.log, driver.begun
    if log and begun:
        usual, outages = driver.usual_rate(), log.outages()
        dips = dips_in(
            log.progress(), begun[0].start_s, log.progress_until_s(), driver.failover.recovered_share * usual
        )
        dips = [_with_its_outages(dip, outages) for dip in dips]
        clear = [dip for dip in dips if _is_clear(dip, log, usual)]
        # A rate that stays above a low fraction is not down, but its fall still shows that the event reached
        # the storage.
        falls = dips_in(log.progress(), begun[0].start_s, log.progress_until_s(), CLEAR_FALL * usual)
        falls = [dip for dip in falls if _is_clear(dip, log, usual)]
        for event, next_s in zip(begun, [*(each.start_s for each in begun[1:]), math.inf], strict=True):
            own_outages = [each for each in outages if each.end_s > event.start_s and each.start_s < next_s]
            own_dips = [each for each in dips if each.end_s > event.start_s and each.start_s < next_s]
            own_clear = [each for each in own_dips if each in clear]
            ends_s = [event.end_s or log.now_s, *(x.end_s for x in own_outages), *(x.end_s for x in own_clear)]
            outage_s = max((each.duration_s for each in own_outages), default=0.0)
            down_s = max(outage_s, longest_down_s(own_dips, 0), longest_down_s(own_clear, _RELAPSE_S))
            soon_s = (event.end_s or log.now_s) + driver.failover.patience_s
            signs_s = [*(x.start_s for x in own_outages), *(x.start_s for x in own_clear)]
            signs_s += [x.start_s for x in falls if event.start_s - CLEAR_FALL_S <= x.start_s < next_s]
            yield _begun(event, clock).changed(
                rates=_rates_around(log, event.start_s, min(max(ends_s), next_s)),
                outage_s=outage_s,
                # Where nothing was done before the first event, there is no rate to come back to.
                recovery_s=down_s if usual else None,
                recovered=all(dip.over for dip in own_dips) and all(each.ended for each in own_outages),
                noticed=any(start_s < soon_s for start_s in signs_s),
            )
    why = "The event before it was not completed." if begun and begun[-1].failure else "The load ended before its time."
    yield from (each.record().changed(reason=why) for each in driver.failover.events[len(begun) :])


def _with_its_outages(dip: Dip, outages: Sequence[Unanswered]) -> Dip:
    """Buffers keep GPUs going for the first moments of an outage, which are still a part of the disruption."""
    starts_s = (each.start_s for each in outages if each.start_s < dip.start_s <= each.end_s)
    return dip._replace(start_s=min(starts_s, default=dip.start_s))


def _is_clear(dip: Dip, log: StageLog, usual: float) -> bool:
    return dip.end_s - dip.start_s >= CLEAR_FALL_S and log.progress().rate(dip.start_s, dip.end_s) < CLEAR_FALL * usual


def _begun(event: BegunEvent, clock: Clock) -> Event:
    unfinished = event.action.given_up() if event.action and event.end_s is None else None
    return event.planned.record().changed(
        happened=not (event.failure or unfinished),
        reason=event.failure or unfinished,
        began_at=clock.time_at(event.start_s),
        start_s=event.start_s - clock.origin_s,
        took_s=event.end_s and event.end_s - event.start_s,
    )
