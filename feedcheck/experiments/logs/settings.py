"""The options of `correlate`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta, timezone, tzinfo
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from feedcheck.base.errors import InputError
from feedcheck.base.options import choice, option, text, whole, within
from feedcheck.base.parsers import out_option, parse_path
from feedcheck.base.units import parse_seconds
from feedcheck.experiments.logs.rate_units import mb_s_of_unit
from feedcheck.experiments.watch.settings import supply_from_option, supply_option

MOST_GPUS = 64
_parse_interval = within(parse_seconds, 0.01, 86_400, "0.01 s to a day")


def _parse_time(value: object) -> str:
    """It is read later, once its time zone is known."""
    return text(str(value) if isinstance(value, date | int | float) else value)


def _parse_zone(value: object) -> tzinfo:
    if isinstance(value, tzinfo):
        return value
    if offset := re.fullmatch(r"(?:UTC|GMT|Z)|(?:UTC|GMT)?([+-])([01]?\d)(?::?([0-5]\d))?", text(value).upper()):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return ZoneInfo(text(value))
    except (KeyError, ValueError, OSError):
        raise ValueError("is not a time zone. Write it like Europe/Berlin, UTC or UTC-5") from None


def _parse_names(value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(str(name).strip() for name in names)


def _parse_unit(value: object) -> float:
    if (mb_s := mb_s_of_unit(text(value))) is None:
        raise ValueError("is not a unit of a rate. Write it like B/s, MB/s, MiB/s or Gbit/s")
    return mb_s


def _parse_server(value: object) -> str:
    """It raises InputError itself, since the usual message would repeat the value, with any secret in it."""
    address = value.strip().rstrip("/") if isinstance(value, str) else ""
    if re.search("[@?#]", address):
        raise InputError(
            "--prometheus: the URL has a login, a query or a fragment, which would be saved with the result. "
            "Give the bare URL, and put a token in PROMETHEUS_TOKEN."
        )
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", address):
            return address
    raise InputError("--prometheus: is not a server's address. Write it like http://prometheus:9090.")


def _parse_query(value: object) -> str:
    return text(" ".join(value.split("\n")) if isinstance(value, str) else value)


@dataclass(frozen=True)
class LogSettings:
    gpu_log: str | None = option(None, parse_path, "CSV from nvidia-smi or Grafana, or a dmon's output", "FILE")
    gpu_columns: tuple[str, ...] | None = option(
        None, _parse_names, "its columns if it has no header, as given to --query-gpu", "NAME,..."
    )
    gpu_start: str | None = option(None, _parse_time, "when it began, if it has no times or no dates", "TIME")
    gpu_interval: float | None = option(None, _parse_interval, "seconds between its readings, if it has no times", "S")
    gpu_count: int | None = option(
        None, within(whole, 1, MOST_GPUS), "how many GPUs take turns in its rows, if it does not number them", "N"
    )
    gpu_zone: tzinfo | None = option(None, _parse_zone, "its time zone (default: this host's)", "ZONE")
    gpus: tuple[str, ...] | None = option(None, _parse_names, "the job's GPUs (default: all that worked)", "N,...")
    read_log: str | None = option(None, parse_path, "nfsiostat, iostat, or a CSV of time and rate", "FILE")
    read_columns: tuple[str, ...] | None = option(
        None, _parse_names, "a CSV's columns if it has no header, like time,MB/s", "NAME,..."
    )
    read_start: str | None = option(None, _parse_time, "when it began, if it has no times or no dates", "TIME")
    read_interval: float | None = option(None, _parse_interval, "seconds between its reports, if it has no times", "S")
    read_unit: float | None = option(None, _parse_unit, "the unit of a CSV's bare numbers, like B/s", "UNIT")
    read_zone: tzinfo | None = option(None, _parse_zone, "its time zone (default: this host's)", "ZONE")
    decimal_mark: str | None = option(None, choice("point", "comma"), "how to read a rate like 1.250", "point|comma")
    mount: str | None = option(None, text, "the mount, export, device or column that holds the data", "NAME")
    date_order: str | None = option(None, choice("dmy", "mdy"), "how to read a date like 01/02/2026", "dmy|mdy")
    prometheus: str | None = option(None, _parse_server, "a Prometheus server, in place of either log", "URL")
    host: str | None = option(None, text, "the server that ran the job", "NAME")
    start: str | None = option(None, _parse_time, "leave out what came before this", "TIME")
    end: str | None = option(None, _parse_time, "leave out what came after this", "TIME")
    gpu_query: str | None = option(None, _parse_query, "PromQL for each GPU's utilization, in percent", "QUERY")
    read_query: str | None = option(None, _parse_query, "PromQL for bytes a second, or a _total counter", "QUERY")
    supply: float | None = supply_option()
    supply_from: str | None = supply_from_option()
    out: str | None = out_option()
