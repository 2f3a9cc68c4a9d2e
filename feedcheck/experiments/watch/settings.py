"""The options of `watch`."""

from dataclasses import dataclass

from feedcheck.base.options import option, within
from feedcheck.base.parsers import out_option, parse_span, timeout_option
from feedcheck.base.units import parse_seconds


@dataclass(frozen=True)
class WatchSettings:
    duration: float | None = option(None, parse_span, "how long to watch, like 90 or 24h", "S")
    interval: float = option(0.5, within(parse_seconds, 0.1, 60), "seconds between readings (default: 0.5)", "S")
    timeout: float = timeout_option()
    out: str | None = out_option()
