"""Takes utilization from dcgm-exporter's series, and reads from node_exporter's.

`http.client` follows no redirect and uses no proxy, so the token goes to the named server and nowhere else.
"""

import http.client
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import numpy as np

from feedcheck.base.errors import Fault, InputError
from feedcheck.base.secrets import PROMETHEUS_TOKEN, shareable_text
from feedcheck.base.units import MB
from feedcheck.experiments.logs.gpu_logs import gpu_label, host_name
from feedcheck.experiments.logs.readings import (
    GpuLog,
    LoggedValues,
    ReadLog,
    picked,
    read_log_of,
    refuse_counter,
    refuse_fractions,
)
from feedcheck.experiments.logs.settings import MOST_GPUS, LogSettings
from feedcheck.experiments.watch.timeline import Column

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
READ_BYTES, WRITTEN_BYTES = (f"node_mountstats_nfs_total_{kind}_bytes_total" for kind in ("read", "write"))
#: dcgm-exporter names its host with one of the first two. node_exporter's is known only by the scrape's labels.
_HOST_LABELS = ("Hostname", "hostname", "instance", "node", "nodename", "kubernetes_node")
_SCRAPER_LABEL = re.compile(r"job|instance|prometheus|\w*replica\w*")
_PLAIN_COUNTER = re.compile(r"\s*[\w:]+_total\s*(\{.*\})?\s*")
_STRING_OR_COMMENT = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|`[^`]*`|#.*""")
#: Prometheus refuses a query for more than 11,000 points of a series.
_POINTS_A_QUERY = 10_000
#: A longer span than this many seconds is asked for in longer steps.
_MOST_POINTS = 100_000
#: Prometheus goes on giving a series' latest sample for this long.
_VISIBLE_S = 300
#: No sample's time is this far from the time that was asked for.
_DAY_S = 86_400
_TIMEOUT_S, _MOST_BYTES, _MOST_SERIES = 120.0, 50_000_000, 1000

Labels = frozenset[tuple[str, str]]


class ScrapedSeries(NamedTuple):
    labels: dict[str, str]
    times_s: Column
    values: Column


class PrometheusClient:
    def __init__(self, url: str, start_s: float, end_s: float) -> None:
        self.url, self._start_s, self._end_s = url, math.floor(start_s), math.ceil(end_s)
        self._step_s = math.ceil((self._end_s - self._start_s) / _MOST_POINTS)
        self._token = os.environ.get(PROMETHEUS_TOKEN, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"{PROMETHEUS_TOKEN} holds characters that no token has. Set it to the bare token.")

    def samples(self, query: str) -> list[ScrapedSeries]:
        """Each series as it was scraped.

        A range query repeats the latest sample at every step, for up to five minutes. So the samples' own times are
        asked for too, and each sample is kept once.
        """
        values = self._range(query)
        # The query may end in a comment.
        scraped = self._range(f"timestamp({query}\n)") if values else {}
        found = []
        for labels, points in values.items():
            times = scraped.get(labels)
            times_s = points[:, 0]
            if times is not None and len(times) == len(points):
                times_s = np.where(np.abs(times[:, 1] - times_s) <= _DAY_S, times[:, 1], times_s)
            times_s, first = np.unique(times_s, return_index=True)
            figures = points[first, 1]
            found.append(ScrapedSeries(dict(labels), times_s, np.where(np.isfinite(figures), figures, np.nan)))
        return found

    def labels(self, query: str) -> list[dict[str, str]]:
        """Gives the labels of the query's series. Steps of up to `_VISIBLE_S` miss none."""
        step_s = min(_VISIBLE_S, max(1, (self._end_s - self._start_s) // 100))
        return [dict(labels) for labels in next(filter(None, self._pages(query, step_s)), {})]

    def _range(self, query: str) -> dict[Labels, np.ndarray]:
        pages: dict[Labels, list[np.ndarray]] = {}
        for page in self._pages(query, self._step_s):
            for labels, points in page.items():
                pages.setdefault(labels, []).append(points)
            if len(pages) > _MOST_SERIES:
                raise InputError(f"{self.url}: {query} gives over {_MOST_SERIES:,} series. Narrow it to one host.")
        return {labels: np.concatenate(parts) for labels, parts in pages.items()}

    def _pages(self, query: str, step_s: int) -> Iterator[dict[Labels, np.ndarray]]:
        """Asks for the whole span, in as many queries as that takes."""
        for start_s in range(self._start_s, self._end_s + 1, step_s * _POINTS_A_QUERY):
            end_s = min(self._end_s, start_s + step_s * (_POINTS_A_QUERY - 1))
            yield self._page(query, start_s, end_s, step_s)

    def _page(self, query: str, start_s: int, end_s: int, step_s: int) -> dict[Labels, np.ndarray]:
        status, body = self._get(urlencode({"query": query, "start": start_s, "end": end_s, "step": step_s}))
        if status in (401, 403):
            raise InputError(
                f"{self.url}: refused the query ({status}). Set {PROMETHEUS_TOKEN} to a token that may read."
            )
        if len(body) > _MOST_BYTES:
            raise InputError(
                f"{self.url}: {query} gives over {_MOST_BYTES // 10**6} MB at once. Narrow it to one host."
            )
        try:
            reply: dict[str, Any] = json.loads(body)
            if reply["status"] != "success":
                said = shareable_text(str(reply["error"]).replace(self._token or "\0", "..."))[:300]
                raise (InputError if status < 500 else Fault)(f"{self.url}: {query} failed: {said}. Check the query.")
            results = reply["data"]["result"]
            return {_unnamed(each["metric"]): self._points(each["values"]) for each in results}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise (InputError if status < 500 else Fault)(
                f"{self.url}: answered with status {status}, and not as Prometheus does. "
                "Give --prometheus the address under which /api/v1/query_range lies."
            ) from None

    def _points(self, pairs: Any) -> np.ndarray:
        """A row for each sample, of its time and its value."""
        points = np.array(pairs, float).reshape(-1, 2)
        if not np.all((points[:, 0] >= self._start_s - _DAY_S) & (points[:, 0] <= self._end_s + _DAY_S)):
            raise ValueError("These are not the times that were asked for.")
        return points

    def _get(self, parameters: str) -> tuple[int, bytes]:
        address = urlsplit(self.url)
        connect = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            with closing(connect(address.netloc, timeout=_TIMEOUT_S)) as connection:
                connection.request("GET", f"{address.path}/api/v1/query_range?{parameters}", headers=headers)
                response = connection.getresponse()
                return response.status, response.read(_MOST_BYTES + 1)
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise Fault(f"{self.url}: could not be reached ({why}). Check --prometheus and the network.") from None


def _unnamed(labels: dict[str, str]) -> Labels:
    """A series and its `timestamp()` are matched by these, since that function drops the name."""
    return frozenset((name, str(value)) for name, value in labels.items() if name != "__name__")


def _shareable(query: str) -> str:
    """The query without its selectors, strings and comments, which may name a tenant or hold a key."""
    return " ".join(re.sub(r"\{[^{}]*\}", "", _STRING_OR_COMMENT.sub("", query)).split()) or "a query"


def gpus_from(server: PrometheusClient, settings: LogSettings) -> GpuLog:
    query = settings.gpu_query or _for_host(server, UTILIZATION, settings.host, "--gpu-query")
    source, found = f"{_shareable(query)} from {server.url}", _found(server, query)
    by_gpu: dict[str, list[ScrapedSeries]] = {}
    names = {}
    _require_one_host((host_name(series.labels) for series in found), source)
    for number, series in enumerate(found):
        # Under Kubernetes, a GPU starts another series with each pod.
        label = gpu_label(series.labels) or str(number)
        by_gpu.setdefault(label, []).append(series)
        names[label] = series.labels.get("modelName", "")
    if len(by_gpu) > MOST_GPUS:
        raise InputError(f"{source}: gives over {MOST_GPUS} GPUs. Narrow it to one host.")
    utilization = {label: _utilization(by_gpu[label]) for label in sorted(by_gpu, key=lambda x: (len(x), x))}
    refuse_fractions(utilization.values(), source, "Multiply it by 100 in --gpu-query.")
    return GpuLog(source=source, utilization=utilization, names=names)


def _utilization(parts: Sequence[ScrapedSeries]) -> LoggedValues:
    values = np.concatenate([series.values for series in parts]) / 100
    # DCGM marks a figure that it lacks with a huge number.
    known = np.where((values >= 0) & (values <= 1), values, np.nan)
    return LoggedValues.of(np.concatenate([series.times_s for series in parts]), known)


def reads_from(server: PrometheusClient, settings: LogSettings) -> ReadLog:
    query = settings.read_query or _for_host(server, READ_BYTES, settings.host, "--read-query")
    source, found = f"{_shareable(query)} from {server.url}", _found(server, query)
    _require_one_host((series.labels.get("instance") or host_name(series.labels) for series in found), source)
    mounts = sorted({_mount_of(series) for series in found})
    if settings.mount and mounts == [""]:
        raise InputError(f"{source}: does not say which mount it is of. Drop --mount, and pick one in the query.")
    name = mounts[0] if mounts == [""] else picked(mounts, settings.mount, source)
    is_counter = bool(_PLAIN_COUNTER.fullmatch(query))
    columns = {"read_mb_s": _rates(found, name, is_counter)}
    if not is_counter:
        refuse_counter(columns["read_mb_s"], query, source)
    if not settings.read_query:
        columns["write_mb_s"] = _rates(server.samples(query.replace(READ_BYTES, WRITTEN_BYTES, 1)), name, True)
    return read_log_of(source, name or _shareable(query), columns)


def _mount_of(series: ScrapedSeries) -> str:
    return " ".join(filter(None, map(series.labels.get, ("export", "mountpoint", "device"))))


def _rates(found: Iterable[ScrapedSeries], mount: str, is_counter: bool) -> LoggedValues:
    """The sum of a mount's series, in MB/s. It has one for each address of its server."""
    own = [series for series in found if _mount_of(series) == mount]
    # A second job or a second Prometheus that scrapes the same exporter would double the sum.
    scrapers = [[value for name, value in sorted(x.labels.items()) if _SCRAPER_LABEL.fullmatch(name)] for x in own]
    parts = [_rate_of(x) if is_counter else x for x, by in zip(own, scrapers, strict=True) if by == scrapers[0]]
    if not parts:
        return LoggedValues.of([], [])
    times_s, places = np.unique(np.concatenate([series.times_s for series in parts]), return_inverse=True)
    bytes_s = np.bincount(places, np.concatenate([series.values for series in parts]))
    return LoggedValues.of(times_s, np.where(bytes_s >= 0, bytes_s / MB, np.nan))


def _rate_of(counter: ScrapedSeries) -> ScrapedSeries:
    """A counter falls when the mount is made again, and what was read just then is not known."""
    growth = np.diff(counter.values)
    rates = np.where(growth < 0, np.nan, growth) / np.diff(counter.times_s)
    return ScrapedSeries(counter.labels, counter.times_s[1:], rates)


def _found(server: PrometheusClient, query: str) -> list[ScrapedSeries]:
    if found := server.samples(query):
        return found
    raise InputError(f"{server.url}: {query} gives nothing from --start to --end. Check it, and the times' zone.")


def _require_one_host(names: Iterable[str], source: str) -> None:
    hosts = sorted(set(map(_without_port, names)))
    if len(hosts) > 1:
        raise InputError(f"{source}: matches several hosts, such as {hosts[0]} and {hosts[1]}. Name one in full.")


def _for_host(server: PrometheusClient, metric: str, host: str | None, option: str) -> str:
    """The selector that finds this metric for the host."""
    if not host:
        raise InputError(f"--prometheus needs --host, to pick one server's {metric}. Give that, or {option}.")
    for selector in _selectors(server, host):
        if server.labels(f"{metric}{{{selector}}}"):
            return f"{metric}{{{selector}}}"
    others = server.labels(f"count by ({', '.join(_HOST_LABELS[:3])}) ({metric})")
    if not (hosts := sorted(set(map(host_name, others)))):
        hint = " node_exporter gives it only with --collector.mountstats." if metric == READ_BYTES else ""
        raise InputError(
            f"{server.url}: has no {metric} from --start to --end.{hint} "
            f"Check the times and their zone, or give {option}."
        )
    raise InputError(
        f"{server.url}: has no {metric} for {host!r}, only for {', '.join(hosts[:8])}. Check --host, or give {option}."
    )


def _selectors(server: PrometheusClient, host: str) -> Iterator[str]:
    """The ways in which a host may be labelled: with or without its domain and a port, or by its address."""
    host = _without_port(host)
    short, _, domain = host.partition(".")
    names = rf"{re.escape(host)}|{re.escape(short)}" if domain else rf"{re.escape(host)}(\.[^:]+)?"
    pattern = json.dumps(rf"(?i)({re.escape(host) if short.isdigit() else names})(:\d+)?", ensure_ascii=False)
    yield from (f"{label}=~{pattern}" for label in _HOST_LABELS)
    # Either exporter can tell the address of the host that has a name.
    for metric, label in (("node_uname_info", "nodename"), (UTILIZATION, "Hostname"), (UTILIZATION, "hostname")):
        query = f"{metric}{{{label}=~{pattern}}}"
        addresses = {_without_port(labels.get("instance", "")) for labels in server.labels(query)}
        yield from ("instance=~" + json.dumps(rf"{re.escape(each)}(:\d+)?") for each in sorted(addresses) if each)


def _without_port(address: str) -> str:
    return re.sub(r":\d+$", "", address)
