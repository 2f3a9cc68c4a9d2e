"""What a reader of a result from logs must know."""

import math
from collections.abc import Iterator

from feedcheck.base.units import format_duration, percent
from feedcheck.experiments.logs.readings import GpuLog, ReadLog
from feedcheck.experiments.logs.rows import Aligned, Span, described
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice

_HALF_HOUR_S = 1800
_COARSE_S = 5.0


def notices_of(gpus: GpuLog, reads: ReadLog, rows: Aligned, wanted: Span) -> Iterator[Notice]:
    step_s = float(rows.columns["span_s"][0])
    message = (
        "Logs prove little. They do not show whether the job was waiting, which program read, or what came from RAM, "
        "and a GPU that waits for a peer is logged as busy."
    )
    if step_s >= _COARSE_S:
        message += f" With a reading every {format_duration(step_s)}, shorter stalls are blurred or missed."
    yield Notice(code=Code.LOGS_ONLY, message=f"{message} feedcheck watch and feedcheck run can tell more.")
    if unused := ", ".join(rows.unused_gpus):
        yield Notice(code=Code.UNUSED_GPUS, message=f"Left out, as they show no work in this time: GPU {unused}.")
    yield from (Notice(code=Code.SKIPPED_LINES, message=warning) for warning in (*gpus.warnings, *reads.warnings))
    if reads.busier:
        message = f"{reads.name} shows no reads at all, but {reads.busier} does. If that holds the data, give --mount."
        yield Notice(code=Code.NO_READS, message=message)
    yield from _of_the_clocks(gpus, reads, rows, wanted)


def _of_the_clocks(gpus: GpuLog, reads: ReadLog, rows: Aligned, wanted: Span) -> Iterator[Notice]:
    gpu_span, read_span, used = gpus.span, reads.rates.span, (rows.edges_s[0], rows.edges_s[-1])
    if gpus.zone_assumed != reads.zone_assumed:
        log, side = (gpus, "gpu") if gpus.zone_assumed else (reads, "read")
        message = (
            f"The times of {log.source} have no zone, and were taken to be in this host's. "
            f"If they are not, the logs are out of step: give --{side}-zone."
        )
        yield Notice(code=Code.ASSUMED_ZONE, message=message)
    elif gpus.zone_assumed and abs(read_span[0] - gpu_span[0]) > _HALF_HOUR_S / 2:
        message = (
            "Neither log states its time zone, and they begin at different times. Both were taken to be in this host's "
            "zone. If one is not, the result is wrong: give --gpu-zone and --read-zone."
        )
        yield Notice(code=Code.ASSUMED_ZONE, message=message)
    if shift_s := zone_shift_s(gpus, reads):
        message = (
            f"One log both begins and ends {format_duration(abs(shift_s))} after the other, as if their time zones "
            "differed. If so, the result is wrong: give --gpu-zone or --read-zone."
        )
        yield Notice(code=Code.SHIFTED_LOGS, message=message)
    if (fraction := short_overlap(gpus, rows, wanted)) is not None:
        whole = "the GPUs' log" if _whole_span(gpus, wanted) == gpu_span else "the time that was asked for"
        message = (
            f"Both logs together cover only {percent(fraction)} of {whole}, so the result is of {described(used)} "
            "alone. If that is the whole job, say so with --start and --end."
        )
        yield Notice(code=Code.SHORT_OVERLAP, message=message)


def zone_shift_s(gpus: GpuLog, reads: ReadLog) -> float | None:
    """How far one log both begins and ends after the other, if that is as far as two time zones are apart."""
    gpu_span, read_span = gpus.span, reads.rates.span
    shift_s = round((read_span[0] - gpu_span[0]) / _HALF_HOUR_S) * _HALF_HOUR_S
    at_both_ends = all(abs(read - gpu - shift_s) < 120 for read, gpu in zip(read_span, gpu_span, strict=True))
    return shift_s if shift_s and at_both_ends else None


def short_overlap(gpus: GpuLog, rows: Aligned, wanted: Span) -> float | None:
    """The fraction of the job's time that both logs cover, if that is too little."""
    start_s, end_s = _whole_span(gpus, wanted)
    # Up to a row is lost at each end.
    fraction = float(rows.edges_s[-1] - rows.edges_s[0] + 2 * rows.columns["span_s"][0]) / (end_s - start_s)
    return fraction if fraction < 0.8 else None


def _whole_span(gpus: GpuLog, wanted: Span) -> Span:
    start_s, end_s = (given if math.isfinite(given) else own for given, own in zip(wanted, gpus.span, strict=True))
    return start_s, end_s
