"""Reads utilization from the CSV of nvidia-smi or Grafana, from nvidia-smi dmon, and from dcgmi dmon.

Such a table has either a row for each GPU at each time, or a column for each GPU.
"""

import math
import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.options import squeeze
from feedcheck.experiments.logs.log_file import LogFile, load_log
from feedcheck.experiments.logs.readings import GpuLog, LoggedValues, refuse_fractions, require_utilization
from feedcheck.experiments.logs.settings import MOST_GPUS, LogSettings
from feedcheck.experiments.logs.tables import (
    NOT_GIVEN,
    TableChunk,
    TableLayout,
    bare_name,
    chunks_of,
    each_distinct,
    layout_by_header,
    layout_by_names,
    time_places,
)
from feedcheck.experiments.logs.times import ClockOptions, TimeColumn, counted_times, require_one_clock

# The names of columns, the best first, without punctuation and units.
_UTILIZATION = (
    *("utilizationgpu", "gpuutilization", "dcgmfidevgpuutil", "gputl", "gpuutil", "gpuutl", "utilgpu", "sm"),
    *("utilization", "util", "gract", "dcgmfiprofgrengineactive"),
)
#: The columns that say which GPU a row is of. A MIG instance counts as a GPU of its own.
_KEYS = {
    "gpu": ("index", "gpuindex", "gpu", "gpuid", "gpuidx", "idx", "id", "uuid", "gpuuuid", "pcibusid", "gpubusid"),
    "instance": ("gpuiid", "gpuinstanceid"),
    "model": ("name", "gpuname", "modelname"),
    "host": ("host", "hostname", "node"),
    "series": ("series", "metric"),
}
_FIGURE = re.compile(r"\+?([0-9]+(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]{1,3})?)\s*(%?)")
_MOST_SERIES = 10_000
_LABEL = re.compile(r'\b(\w+)="([^"]*)"')
#: "GPU 3" or "gpu3", a UUID, or a number by itself at the end. A host may be called gpu03.
_GPU = re.compile(
    r"(GPU-[0-9a-f]{8}[0-9a-f-]*)|(?<![a-z])(?:gpu|nvidia|cuda)[ _:#=-]{0,3}([1-9]?\d)(?!\d)"
    r"|(?<![\w.-])([1-9]?\d)[\])]?$",
    re.IGNORECASE,
)
_OTHER_METRIC = re.compile(
    r"(?<![a-z])(temp(erature)?|mem(ory)?|vram|power|energy|clocks?|fan|fb|enc(oder)?|dec(oder)?|pcie|nvlink|tensor"
    r"|dram|occupancy|xid|ecc|jpeg|ofa|cpu|disk)(?![a-z])",
    re.IGNORECASE,
)
_AS_A_FRACTION = re.compile(r"gr_engine_active|gract", re.IGNORECASE)


class GpuSeries(NamedTuple):
    #: Empty if the log does not say which GPU it is.
    label: str
    #: The host's name, or whatever else sets it apart from the other series of a GPU with this label.
    host: str = ""
    model: str = ""


def gpu_label(labels: Mapping[str, str]) -> str:
    label = labels.get("gpu") or labels.get("UUID") or ""
    # Each MIG instance runs a job or a rank of its own.
    return f"{label}.{labels['GPU_I_ID']}" if label and labels.get("GPU_I_ID") else label


def host_name(labels: Mapping[str, str]) -> str:
    """dcgm-exporter has called it Hostname, and later hostname. Under Kubernetes, `instance` is only its pod."""
    return labels.get("Hostname") or labels.get("hostname") or labels.get("instance", "")


def series_named(name: str) -> GpuSeries | None:
    """From a name like "GPU 0", "dgx1 - 0" or `METRIC{gpu="0"}`. It is None if that is not a utilization."""
    if _OTHER_METRIC.search(_LABEL.sub("", name)):
        return None
    if labels := dict(_LABEL.findall(name)):
        if _OTHER_METRIC.search(labels.get("__name__", "")):
            return None
        return GpuSeries(gpu_label(labels), host_name(labels), labels.get("modelName", ""))
    if not (found := list(_GPU.finditer(name))):
        return GpuSeries("", name)
    last = found[-1]
    return GpuSeries(last[1] or last[2] or last[3], f"{name[: last.start()]} {name[last.end() :]}".strip(" -:/([])"))


def full_scale(name: str) -> float:
    """What a bare figure in a series of this name is when the GPU is always busy."""
    return 1.0 if _AS_A_FRACTION.search(name) and not re.search(r"\* ?100|100 ?\*", name) else 100.0


@dataclass(frozen=True)
class _Places:
    """Where each thing stands in a row."""

    utilization: Sequence[int]
    time: Sequence[int]
    #: By the names in `_KEYS`.
    keys: Mapping[str, int]


#: Each series, by the place of its column and the number of its rows' key.
_FoundSeries = Mapping[tuple[int, int], GpuSeries]


@dataclass(frozen=True)
class _SeriesRows:
    """The rows of one column that belong to one series."""

    column: np.ndarray
    rows: np.ndarray
    model: str

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.column[self.rows])


def read_gpu_log(settings: LogSettings) -> GpuLog:
    clock = ClockOptions("gpu", settings.gpu_start, settings.gpu_interval, settings.gpu_zone, settings.date_order)
    log = load_log(str(settings.gpu_log))
    table = _GpuTable(log, _layout(log, settings.gpu_columns), clock)
    table.read()
    return table.gpu_log(settings.gpu_count, settings.host)


def _layout(log: LogFile, names: Sequence[str] | None) -> TableLayout:
    def has_utilization(names: Sequence[str]) -> bool:
        return bool(_places_in(names).utilization)

    if names and not has_utilization(names):
        raise InputError("--gpu-columns: names no utilization. Call that column utilization.gpu.")
    if names:
        return layout_by_names(log, names, "--gpu-columns")
    layout = layout_by_header(log, has_utilization)
    if layout is None:
        raise InputError(
            f"{log.name}: has no header with a column of utilization, such as utilization.gpu, sm, GPUTL or GPU 0. "
            "Name all its columns as given to --query-gpu, like --gpu-columns timestamp,index,utilization.gpu."
        )
    if squeeze(layout.names[0]) == "entity" and layout.separator is None:
        # dcgmi also lists MIG instances and other things.
        return replace(layout, names=["entity", "id", *layout.names[1:]], row_pattern=r"^\s*GPU\s")
    return layout


def _places_in(names: Sequence[str]) -> _Places:
    bare = [re.sub(r"(percent|pct)$", "", bare_name(name)) for name in names]

    def places_of(known: Sequence[str]) -> list[int]:
        best = next((name for name in known if name in bare), None)
        return [place for place, name in enumerate(bare) if name == best]

    keys = {key: found[0] for key, known in _KEYS.items() if (found := places_of(known))}
    time = time_places(names)
    if "gpu" in keys or "series" in keys:
        return _Places((places_of(_UTILIZATION) or places_of(["value"]))[:1], time, keys)
    others = {place: series_named(name) for place, name in enumerate(names) if time and place not in time}
    of_gpus = [place for place, series in others.items() if series and series.label]
    named = [place for place, series in others.items() if series and "util" in names[place].lower()]
    named_gpus = [place for place in of_gpus if place in named]
    return _Places(named_gpus or places_of(_UTILIZATION) or of_gpus or named, time, keys)


def _utilization(full: float, cell: str) -> float:
    """From 0 to 1. It is NaN if the log gives none, and infinite if the cell is no utilization."""
    if NOT_GIVEN.fullmatch(cell):
        return math.nan
    if not (figure := _FIGURE.fullmatch(cell)):
        return math.inf
    # No utilization is in the thousands, so either mark is the decimal one.
    fraction = float(figure[1].replace(",", ".")) / (100 if figure[2] else full)
    return fraction if fraction <= 1 else math.inf


class _GpuTable:
    def __init__(self, log: LogFile, layout: TableLayout, clock: ClockOptions) -> None:
        self._log, self._layout, self._clock, self._places = log, layout, clock, _places_in(layout.names)
        self._times = TimeColumn(log.name, clock)
        #: The values of each column of utilization.
        self._values = {place: array("d") for place in self._places.utilization}
        #: A key is a row's cells that say which GPU it is of. Each distinct one has a number, and so has each row.
        self._keys: dict[str, int] = {}
        self._key_numbers = array("H")

    def read(self) -> None:
        places = self._places
        for chunk in chunks_of(self._log, self._layout, {*places.utilization, *places.time, *places.keys.values()}):
            if "series" in places.keys:
                chunk.good &= each_distinct(chunk.cells(places.keys["series"]), lambda x: bool(series_named(x))) > 0
            values = {place: self._values_in(chunk, place) for place in places.utilization}
            if places.time:
                chunk.add_times_to(self._times, places.time)
            for place, own in values.items():
                self._values[place].frombytes(own[chunk.good].tobytes())
            if places.keys:
                keys = chunk.good_cells(*places.keys.values(), joined_by="\n")
                numbers = each_distinct(keys, self._number_of)
            else:
                numbers = np.full(chunk.good.sum(), self._number_of(""))
            self._key_numbers.frombytes(numbers.astype(np.uint16).tobytes())

    def _values_in(self, chunk: TableChunk, place: int) -> np.ndarray:
        cells = chunk.cells(place)
        values = each_distinct(cells, partial(_utilization, full_scale(self._layout.names[place])))
        chunk.reject(np.isinf(values), cells, lambda cell: f"has {cell!r} for a utilization")
        return values

    def _number_of(self, key: str) -> int:
        if len(self._keys) > _MOST_SERIES:
            raise self._too_many()
        return self._keys.setdefault(key, len(self._keys))

    def _too_many(self) -> InputError:
        return InputError(f"{self._log.name}: names over {MOST_GPUS} GPUs. Give the log of one server.")

    def _series_of(self, place: int, key: str) -> GpuSeries:
        cells, heading = dict(zip(self._places.keys, key.split("\n"), strict=False)), self._layout.names[place]
        named = series_named(cells.get("series", heading)) or GpuSeries("")
        label = cells.get("gpu") or named.label
        if not label and len(self._places.utilization) > 1:
            label = str(self._places.utilization.index(place))
        if not NOT_GIVEN.fullmatch(instance := cells.get("instance", "")):
            label = f"{label}.{instance}"
        return GpuSeries(label, cells.get("host", named.host), cells.get("model", named.model))

    def gpu_log(self, count: int | None, host: str | None) -> GpuLog:
        name, warnings = self._log.name, self._log.warnings(len(self._key_numbers))
        if len(self._values) * len(self._keys) > _MOST_SERIES:
            raise self._too_many()
        every = {(place, n): self._series_of(place, key) for place in self._values for key, n in self._keys.items()}
        found = _of_one_host(every, host, name)
        is_labelled = any(series.label for series in found.values())
        if not is_labelled and warnings and (count or 1) > 1:
            raise InputError(f"{warnings[0]} But rows without an index are told apart by their order. Correct it.")
        gpus = self._by_label(found) if is_labelled else self._by_turn(found, count or 1)
        known = (np.count_nonzero(~np.isnan(part.values)) for parts in gpus.values() for part in parts)
        require_utilization(name, int(max(known)))
        times = self._times.times() if self._places.time else counted_times(self._turns(gpus), name, self._clock)
        if not is_labelled and not count:
            if not self._places.time:
                raise InputError(f"{name}: does not say which GPU a row is of. Say how many with --gpu-count.")
            _require_one_gpu(times.seconds[gpus["0"][0].rows], name)
        utilization = {label: self._readings(parts, times.seconds, label) for label, parts in gpus.items()}
        if all(full_scale(self._layout.names[place]) == 100 for place in self._values):
            refuse_fractions(utilization.values(), name, "Give it in percent.")
        models = {label: parts[0].model for label, parts in gpus.items()}
        return GpuLog(
            source=name, zone_assumed=times.zone_assumed, warnings=warnings, utilization=utilization, names=models
        )

    def _by_label(self, found: _FoundSeries) -> dict[str, list[_SeriesRows]]:
        labels = list(dict.fromkeys(series.label for series in found.values()))
        if len(labels) > MOST_GPUS:
            raise self._too_many()
        labels.sort(key=lambda label: int(label) if re.fullmatch("[0-9]{1,4}", label) else math.inf)
        gpus: dict[str, list[_SeriesRows]] = {label: [] for label in labels}
        for (place, number), series in found.items():
            rows = np.flatnonzero(np.frombuffer(self._key_numbers, np.uint16) == number)
            gpus[series.label].append(_SeriesRows(np.frombuffer(self._values[place]), rows, series.model))
        return gpus

    def _by_turn(self, found: _FoundSeries, count: int) -> dict[str, list[_SeriesRows]]:
        """For a log that does not number its GPUs, but lists them in the same order each time."""
        rows = np.flatnonzero(np.isin(np.frombuffer(self._key_numbers, np.uint16), [number for _, number in found]))
        column, model = np.frombuffer(self._values[self._places.utilization[0]]), next(iter(found.values())).model
        return {str(turn): [_SeriesRows(column, rows[turn::count], model)] for turn in range(count)}

    def _turns(self, gpus: Mapping[str, Sequence[_SeriesRows]]) -> np.ndarray:
        """For each row, how many readings of its GPU came before it."""
        turns = np.zeros(len(self._key_numbers))
        for parts in gpus.values():
            rows = np.unique(np.concatenate([part.rows for part in parts]))
            turns[rows] = np.arange(len(rows))
        return turns

    def _readings(self, parts: Sequence[_SeriesRows], times_s: np.ndarray, label: str) -> LoggedValues:
        """Under Kubernetes, a GPU starts another series with each pod. Series that run side by side are two GPUs'."""
        for part in parts:
            require_one_clock(times_s[part.rows], self._log.name, self._clock)
        each = [LoggedValues.of(times_s[part.rows], part.values) for part in parts]
        if len(each) == 1:
            return each[0]
        joined = LoggedValues.of(np.concatenate([x.times_s for x in each]), np.concatenate([x.values for x in each]))
        if sum(map(len, each)) > 1.2 * len(joined):
            raise InputError(
                f"{self._log.name}: has {len(each)} series for GPU {label} at the same times, perhaps from several "
                "hosts. Export the utilization of one host's GPUs."
            )
        return joined


def _of_one_host(found: _FoundSeries, wanted: str | None, source: str) -> _FoundSeries:
    hosts = list(dict.fromkeys(series.host for series in found.values()))
    own = hosts
    if len(hosts) > 1 and wanted:
        # A name may come with its domain or a port.
        own = [each for each in hosts if re.search(rf"(?<![\w.-]){re.escape(wanted)}(?![\w-])", each, re.IGNORECASE)]
    if len(own) != 1:
        raise InputError(
            f"{source}: has series of {len(hosts)} hosts or metrics, such as {hosts[0]!r} and {hosts[1]!r}. "
            "Name the host whose reads you give with --host, or keep only its GPUs' utilization."
        )
    return {where: series for where, series in found.items() if series.host == own[0]}


def _require_one_gpu(times_s: np.ndarray, source: str) -> None:
    """Refuses rows that come in bursts, as several GPUs' do. Taken for one, an idle GPU would look like a stall."""
    gaps_s = np.diff(np.sort(times_s))
    # Of 64 GPUs, one gap in 64 is long. A few longer ones still are breaks in the log.
    if np.mean(gaps_s <= 0.2 * np.percentile(gaps_s, 99, method="lower")) > 0.4:
        raise InputError(
            f"{source}: its rows come in bursts, as from several GPUs, but it has no index column. "
            "Say how many GPUs take turns in it with --gpu-count."
        )
