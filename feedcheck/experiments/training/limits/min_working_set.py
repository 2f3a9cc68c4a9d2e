"""The distinct bytes that were read, which must outgrow the array's cache if its disks are to be tested."""

from collections.abc import Iterator

from feedcheck.base.options import within
from feedcheck.base.units import format_bytes, parse_bytes
from feedcheck.experiments.limit import Bound, Limit, Reading, Unit
from feedcheck.runs.record import Summary


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    yield Reading(run.working_set_bytes)


def _show(count: float) -> str:
    return "-" * (count < 0) + format_bytes(abs(count))


LIMIT = Limit(
    "min_working_set", Bound.AT_LEAST, Unit(within(parse_bytes, 1e6, 1e18, "1MB or more, with its unit"), _show), _read
)
