"""The outages that an acceptance check met, and the events that it made, such as a controller's takeover."""

from typing import Literal

from feedcheck.runs.base import Record, Text

#: A shorter wait is no outage, and an outage's length is known to within this.
LEAST_OUTAGE_S = 0.5
MOST_OUTAGES = 1000


class RatesAround(Record):
    """The load's rate in the ten seconds before something, while it lasted, and in the ten seconds after it."""

    unit: Literal["MB/s", "ops/s"]
    before: float | None
    during: float | None
    after: float | None


class Outage(Record):
    """A time in which the storage answered nothing that a server had asked."""

    #: By the clock of the first server, with its offset from UTC.
    began_at: str
    #: In seconds since the run began.
    start_s: float
    duration_s: float
    #: From the last answer before it. That is longer where the load had asked for nothing for a while.
    at_most_s: float
    #: False if it was still going on when the run ended.
    ended: bool = True
    #: On several servers, those that met it.
    ranks: list[int] = []
    #: Null for one that fell between two stages.
    rates: RatesAround | None = None


class Event(Record):
    name: Text
    #: When it was due, from the start of the measured time.
    at_s: float
    #: Only its program, except in a dry run. Releases up to 0.2.0 stored all of it.
    command: Text | None = None
    prompt: Text | None = None
    #: The spec expects the load not to notice it.
    seamless: bool = False
    #: Its command ended with status 0, or the operator confirmed it. Otherwise `reason` says what went wrong.
    happened: bool = False
    reason: Text | None = None
    #: The rest is null if it was never begun.
    began_at: str | None = None
    start_s: float | None = None
    #: How long its command or its operator took.
    took_s: float | None = None
    rates: RatesAround | None = None
    #: The longest outage, and the longest time for which the rate was down, between it and the next event.
    outage_s: float | None = None
    recovery_s: float | None = None
    #: False if the rate was still down when the load ended.
    recovered: bool | None = None
    #: Whether an outage or a clear fall in the rate came with it, or soon after it.
    noticed: bool = False


class Disruptions(Record):
    longest_outage_s: float = 0.0
    outage_count: int = 0
    #: The longest time between two answers in a stage. An outage whose waiting was not seen cannot have been longer.
    longest_quiet_s: float = 0.0
    #: The longest that any one request was seen to wait. Other requests may have been answered meanwhile.
    longest_wait_s: float = 0.0
    #: In the order of their times. Of over a thousand, the longest.
    outages: list[Outage] = []
    events: list[Event] = []
    #: The fraction of the rate before the first event that counts as recovered.
    recovered_share: float | None = None
