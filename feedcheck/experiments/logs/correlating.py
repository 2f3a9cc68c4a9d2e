"""From the options to a saved watch. It needs no workers, since it touches no storage under test."""

import math
import platform
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

import feedcheck
from feedcheck.base.errors import Fault, InputError
from feedcheck.base.options import flag
from feedcheck.base.progress import Listener, Progress
from feedcheck.experiments.logs.gpu_logs import read_gpu_log
from feedcheck.experiments.logs.iostat_logs import is_iostat, is_iostat_json, read_iostat, read_iostat_json
from feedcheck.experiments.logs.log_file import load_log
from feedcheck.experiments.logs.nfsiostat_logs import is_nfsiostat, read_nfsiostat
from feedcheck.experiments.logs.notices import notices_of, short_overlap, zone_shift_s
from feedcheck.experiments.logs.prometheus import PrometheusClient, gpus_from, reads_from
from feedcheck.experiments.logs.rate_tables import read_rate_table
from feedcheck.experiments.logs.readings import GpuLog, ReadLog
from feedcheck.experiments.logs.rows import Aligned, Span, aligned
from feedcheck.experiments.logs.settings import LogSettings
from feedcheck.experiments.logs.times import ClockOptions, time_given
from feedcheck.experiments.watch.conclude import concluded
from feedcheck.experiments.watch.supply import given_supply
from feedcheck.experiments.watch.timeline import Timeline
from feedcheck.runs import folder as run_folder
from feedcheck.runs.environment_record import Machine
from feedcheck.runs.gpu_record import Gpu, GpuReading
from feedcheck.runs.record import Moment
from feedcheck.runs.watch_record import LogSources, WatchSummary

_MOST_DAYS = 366
_OPTIONS_OF_LOG = {
    "gpu_log": ("gpu_columns", "gpu_start", "gpu_interval", "gpu_count"),
    "read_log": ("read_columns", "read_start", "read_interval", "read_unit", "decimal_mark"),
}


def correlate_and_save(settings: LogSettings, tell: Listener) -> Path:
    wanted, supply = _wanted_span(settings), given_supply(settings.supply, settings.supply_from)
    _refuse_unused_options(settings)
    server = None if settings.gpu_log and settings.read_log else _server(settings, wanted)
    with run_folder.new_folder(settings.out) as folder:
        tell(Progress("Reading the GPUs' utilization"))
        gpus = gpus_from(server, settings) if server and not settings.gpu_log else read_gpu_log(settings)
        tell(Progress("Reading the storage's rates"))
        reads = reads_from(server, settings) if server and not settings.read_log else read_read_log(settings, gpus)
        rows = aligned(gpus, reads, wanted, settings.gpus)
        summary = _unjudged(gpus, reads, rows, wanted, settings.host, folder)
        summary = summary.changed(supply=supply, warnings=list(notices_of(gpus, reads, rows, wanted)))
        summary = concluded(summary, Timeline.of(rows.columns))
        try:
            _save_series(folder, rows)
            run_folder.save_summary(folder, summary)
        except Fault as error:
            error.folder, error.unsaved = folder, summary.shareable()
            raise
    return folder


def _wanted_span(settings: LogSettings) -> Span:
    clock = ClockOptions("gpu", zone=settings.gpu_zone, date_order=settings.date_order)
    start_s, end_s = (
        float(time_given(text, option, clock).seconds[0]) if text else otherwise
        for text, option, otherwise in ((settings.start, "--start", -math.inf), (settings.end, "--end", math.inf))
    )
    if end_s <= start_s:
        raise InputError(f"--end {settings.end} is not after --start {settings.start}. Check them.")
    return start_s, end_s


def _server(settings: LogSettings, wanted: Span) -> PrometheusClient:
    if not settings.prometheus:
        raise InputError("Name both logs, with --gpu-log and --read-log, or give --prometheus in place of either.")
    if math.isinf(days := (wanted[1] - wanted[0]) / 86_400):
        raise InputError("--prometheus needs the job's times. Give --start and --end.")
    if days > _MOST_DAYS:
        raise InputError(f"--start and --end are {days:,.0f} days apart. Ask for at most {_MOST_DAYS}.")
    return PrometheusClient(settings.prometheus, *wanted)


def _refuse_unused_options(settings: LogSettings) -> None:
    """Refuses an option that has no effect, since the user would take the result for the one that they asked for."""
    for log, query in (("gpu_log", "gpu_query"), ("read_log", "read_query")):
        if getattr(settings, log) and getattr(settings, query):
            raise InputError(f"{flag(query)} has no effect here. It is for --prometheus, so drop it or {flag(log)}.")
        for name in _OPTIONS_OF_LOG[log]:
            if getattr(settings, name) and not getattr(settings, log):
                raise InputError(f"{flag(name)} has no effect here. It describes a {flag(log)}.")
    if settings.gpu_log and settings.read_log and settings.prometheus:
        raise InputError("--prometheus has no effect beside both logs. Drop it, or one of them.")


def _unjudged(
    gpus: GpuLog, reads: ReadLog, rows: Aligned, wanted: Span, host: str | None, folder: Path
) -> WatchSummary:
    def gpu(label: str, values: np.ndarray) -> Gpu:
        known = values[~np.isnan(values)]
        mean = float(known.mean()) if len(known) else None
        uuid = label if label.startswith("GPU-") else ""
        return Gpu(uuid=uuid, name=gpus.names.get(label, ""), label=label, utilization=mean)

    return WatchSummary(
        complete=True,
        machine=Machine(
            hostname=host or "logs", system="", cpu="", cores=0, memory_bytes=0, python=platform.python_version()
        ),
        gpus=[gpu(label, values) for label, values in rows.utilization.items()],
        versions={"feedcheck": feedcheck.__version__},
        started_at=datetime.fromtimestamp(round(rows.edges_s[0]), timezone.utc).isoformat(),
        folder=str(folder),
        data=reads.name,
        interval_s=round(float(rows.columns["span_s"][0]), 3),
        read_source="log",
        logs=LogSources(
            gpus=gpus.source,
            reads=reads.source,
            unused_gpus=list(rows.unused_gpus),
            shifted=zone_shift_s(gpus, reads) is not None,
            short_overlap=short_overlap(gpus, rows, wanted) is not None,
        ),
    )


def _save_series(folder: Path, rows: Aligned) -> None:
    times_s = rows.columns["time_s"]
    count = len(times_s)
    same = {"stage": ["watch"] * count, "gpus": np.full(count, len(rows.utilization)), "measured": np.ones(count, bool)}
    run_folder.save_series(folder / run_folder.TIMELINE, Moment, [{**rows.columns, **same}])
    parts = (
        {"time_s": times_s, "gpu": np.full(count, number), "utilization": values}
        for number, values in enumerate(rows.utilization.values())
    )
    run_folder.save_series(folder / run_folder.GPUS, GpuReading, parts)


def read_read_log(settings: LogSettings, gpus: GpuLog) -> ReadLog:
    """Reads `--read-log` with the importer that recognizes it. The GPUs' log gives the year to dates without one."""
    clock = ClockOptions(
        "read", settings.read_start, settings.read_interval, settings.read_zone, settings.date_order, gpus.span[0]
    )
    log = load_log(str(settings.read_log))
    importers = {is_nfsiostat: read_nfsiostat, is_iostat_json: read_iostat_json, is_iostat: read_iostat}
    for is_its_line, read in importers.items():
        if any(map(is_its_line, log.head)):
            return read(log, settings.mount, clock)
    return read_rate_table(log, settings, clock)
