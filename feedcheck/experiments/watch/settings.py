"""The options of `watch`."""

from dataclasses import dataclass
from typing import Any

from feedcheck.base.host_names import hosts_option
from feedcheck.base.options import option, within
from feedcheck.base.parsers import out_option, parse_path, parse_span, timeout_option
from feedcheck.base.units import MB, parse_seconds, rate_in

#: NVML reports on only the last fraction of a second, and a record's rate rests on the mean of its readings.
RECORDING_INTERVAL_S = 0.25


def _parse_supply_mb_s(value: object) -> float:
    if not str(value).strip()[-1:].isalpha():
        raise ValueError("needs its unit. Write it like 800MB/s or 25GB/s")
    return float(within(rate_in(MB, refuses_lower_case=True), 0.01, 1e9, "0.01 MB/s or more")(value))


def supply_option() -> Any:
    return option(None, _parse_supply_mb_s, "the most that the storage gives this host, like 2GB/s", "RATE")


def supply_from_option() -> Any:
    return option(
        None,
        parse_path,
        "take that from the folder of a run or a bench (default for watch: this host's newest on this mount)",
        "RUN",
    )


@dataclass(frozen=True)
class WatchSettings:
    duration: float | None = option(
        None, parse_span, "watch a running job for so long, like 90 or 24h, up to 7 days", "S"
    )
    interval: float = option(
        0.5,
        within(parse_seconds, 0.1, 60),
        f"seconds between readings, from 0.1 to 60 (default: 0.5, or {RECORDING_INTERVAL_S} with --record)",
        "S",
    )
    record: str | None = option(
        None,
        parse_path,
        "write the command's reads as a new workload file, like job.toml. Not with --hosts or --duration",
        "FILE",
    )
    supply: float | None = supply_option()
    supply_from: str | None = supply_from_option()
    timeout: float = timeout_option()
    hosts: tuple[str, ...] | None = hosts_option()
    out: str | None = out_option()
