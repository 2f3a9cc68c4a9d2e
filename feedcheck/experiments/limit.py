"""What a spec can promise. A limit is declared once: its key in a spec, its judging and its words all follow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Generic, TypeVar

from feedcheck.base.options import Parser, fraction, whole, within
from feedcheck.base.units import MB, measured_in, parse_seconds, rate_in
from feedcheck.experiments.readiness import Readiness
from feedcheck.runs.record import Saved
from feedcheck.runtime.experiment import Resolved

#: An experiment's options as they were given, the same once they are resolved, and its summary.
SettingsT = TypeVar("SettingsT")
ResolvedT = TypeVar("ResolvedT", bound=Resolved)
SummaryT = TypeVar("SummaryT", bound=Saved)


class Bound(IntEnum):
    """The sign that makes a figure's distance from its promise positive when the promise is kept."""

    AT_LEAST = 1
    AT_MOST = -1


def _plain(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{2 if abs(value) < 10 else 1}f}"


@dataclass(frozen=True)
class Unit:
    """How a promise is typed in a spec, and how a figure in it is shown."""

    parse: Parser
    show: Callable[[float], str] = _plain
    #: A promise as it would be typed.
    example: str = "5"
    #: What follows a figure in a sentence, unless `show` has it already.
    symbol: str = ""
    #: What the reference calls a unit that has no symbol.
    noun: str = "number"

    def in_words(self, value: float) -> str:
        return f"{self.show(value)} {self.symbol}".strip()

    def as_promised(self, value: float) -> str:
        """A promise is stated with the digits that it was given, where a measured figure is rounded."""
        exact = f"{value:,.10g}" if self.show is _plain else self.show(value).replace(".0 ", " ")
        return f"{exact} {self.symbol}".strip()


FRACTION = Unit(
    within(fraction, 0.1, 0.99, '0.1 to 0.99, or a percentage like "90%"'),
    lambda x: f"{x * 100:.1f} %",
    noun="fraction",
)
GPUS = Unit(within(whole, 1, 1_000_000), lambda count: f"{count:,.0f}", noun="GPUs")
MB_S = Unit(within(rate_in(MB, refuses_lower_case=True), 0.001, 1e8), symbol="MB/s")
SECONDS = Unit(within(parse_seconds, 0.001, 1e6), symbol="s")
MILLISECONDS = Unit(within(measured_in("ms", {"ms": 1, "s": 1e3}, "20ms"), 0.001, 1e7), symbol="ms")


@dataclass(frozen=True)
class Reading:
    """One figure to hold against a promise. Of several, the worst counts."""

    #: None if it was not measured.
    value: float | None
    gpus: int | None = None
    #: A limit is passed or failed only if the whole of this is on one side.
    interval: tuple[float, float] | None = None
    #: Why it cannot pass, and why it cannot fail, whatever its value.
    no_pass: str | None = None
    no_fail: str | None = None
    #: It has no value because what was promised was shown not to be there, which fails. `no_pass` says how.
    absent: bool = False
    #: What to say if it fails, where its figure does not tell all.
    why_failed: str | None = None


@dataclass(frozen=True)
class Limit(Generic[SettingsT, ResolvedT, SummaryT]):
    #: Its key in a spec.
    name: str
    bound: Bound
    unit: Unit
    #: Takes the experiment's summary, the promise, and the baseline's summary or None.
    read: Callable[[SummaryT, float, SummaryT | None], Iterable[Reading]]
    #: Takes the check's settings, the promise and the number of hosts, and fills in settings that suit the limit.
    adjust: Callable[[SettingsT, float, int], SettingsT] = lambda settings, promised, hosts: settings
    #: Takes the resolved settings and the promise, and says what the check lacks to decide it, if anything.
    lacks: Callable[[ResolvedT, float], str | None] = lambda resolved, promised: None
    #: The promise in words, with {} for its figure and unit.
    words: str | None = None
    #: Takes the resolved settings, the promise and the `Readiness`, and says why no storage could meet it, if so.
    out_of_reach: Callable[[ResolvedT, float, Readiness], str | None] = lambda resolved, promised, found: None
    #: If so, the experiment's `reservation` does not apply, and its readings say by themselves what they rest on.
    has_own_evidence: bool = False
    #: Whether it is easier to meet if the array's cache serves the reads.
    cache_helps: bool = True
    needs_baseline: bool = False
    needs_outages: bool = False
    needs_events: bool = False
    #: For the reference: what it applies to and what it needs, beyond its `words`.
    help: str = ""

    def promise_in_words(self, promised: float) -> str:
        usual = f"{self.name} is {'at least' if self.bound is Bound.AT_LEAST else 'at most'} {{}}"
        return (self.words or usual).format(self.unit.as_promised(promised))


#: A limit of any experiment, for code that only passes its settings and its summary along.
AnyLimit = Limit[Any, Any, Any]


def raise_timeout_above_limit(settings: Any, promised_s: float, hosts: int) -> Any:
    """The `adjust` of a limit that allows a wait. So long a wait, or a little longer, must not count as a hang."""
    return replace(settings, timeout=max(settings.timeout, 1.5 * promised_s))
