"""Reads the bandwidth that fio measured, from its JSON or its plain output.

The rates of jobs add up only if the jobs ran at the same time, which fio does not state. Where the output leaves
that open, they are taken to have run one after another, which gives the lower supply.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.text_files import read_text
from feedcheck.base.units import GB, parse_bytes, parse_seconds
from feedcheck.sizing.figures import Figures

_MOST_BYTES = 100_000_000
#: Jobs that are started together begin within this time.
_START_S = 0.1
_SMALL_READ_KIB = 60
_UNCACHED = "Run fio again with --direct=1."
_NO_READS = "no job's reads are counted by themselves. Run fio with --rw=read --bs=1M --direct=1."
_SEVERAL = "holds several results. Keep the one that you mean; for several servers, run fio with --output-format=json."
_PATTERN = "made small reads, or wrote too, so shards may be read faster."


@dataclass(frozen=True)
class _FioJob:
    name: str
    options: Mapping[str, str]
    read_bytes: float
    start_s: float
    runtime_s: float
    #: The starts of jobs with the same `clock` can be compared.
    clock: object
    only_large_reads: bool

    @property
    def end_s(self) -> float:
        return self.start_s + self.runtime_s


def fio_read_gb_s(path: str, figures: Figures) -> float:
    text = read_text(Path(path), _MOST_BYTES)
    try:
        # fio prints its notes before the document.
        if not (start := re.search(r"^\s*?(\{)", text, re.MULTILINE)):
            return _from_plain_output(text, path, figures)
        document, end = json.JSONDecoder().raw_decode(text, start.start(1))
        if "{" in text[end:]:
            raise InputError(f"{path}: {_SEVERAL}")
        return _from_json(document, path, figures)
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError, RecursionError):
        raise InputError(f"{path}: neither a run folder nor a whole result of fio. Name one of these.") from None


def _from_json(document: dict[str, Any], path: str, figures: Figures) -> float:
    entries = [x for x in document.get("jobs") or document["client_stats"] if x["jobname"] != "All clients"]
    if failed := next((entry for entry in entries if entry.get("error")), None):
        raise InputError(f"{path}: job {failed['jobname']} ended with error {failed['error']}. Run fio again.")
    if not (jobs := [job for entry in entries if (job := _job_of(entry, _options_of(entry, document)))]):
        raise InputError(f"{path}: {_NO_READS}")
    elapsed_s = max(entry.get("elapsed", 0) for entry in entries)
    best = max(_bursts(jobs, elapsed_s), key=_gb_s)
    for job in best:
        direct = job.options.get("direct") in ("1", "")
        if not job.options:
            figures.warn("fio-cache", f"{path} does not record its options, so its reads may have come from RAM.")
        elif (
            job.options.get("ioengine") in ("null", "mmap")
            or job.options.get("buffered", "0" if direct else "1") != "0"
        ):
            raise InputError(f"{path}: job {job.name} may have read from RAM. {_UNCACHED}")
        if not job.only_large_reads:
            figures.warn("fio-pattern", f"{path} {_PATTERN}")
    return _gb_s(best)


def _options_of(entry: dict[str, Any], document: dict[str, Any]) -> dict[str, str]:
    shared = document.get("global options", {})
    if isinstance(shared, list):  # There is one table for each server.
        own = (each for each in shared if all(each.get(key) == entry.get(key) for key in ("hostname", "port")))
        shared = next(own, {})
    return {**shared, **entry.get("job options", {})}


def _job_of(entry: dict[str, Any], options: Mapping[str, str]) -> _FioJob | None:
    # With unified_rw_reporting, reads and writes are counted together, which serves only if there were no writes.
    only_reads = options.get("rw", options.get("readwrite", "")).partition(":")[0] in ("read", "randread")
    reads = entry.get("read") or (entry["mixed"] if only_reads else None)
    if not reads or reads["bw"] <= 0:
        return None
    runtime_s = reads["runtime"] / 1000
    if entry.get("job_start"):  # Since fio 3.36.
        start_s, clock = entry["job_start"] / 1000, None
    else:
        # Of a range of delays the longest is taken.
        waits = (re.split("[-:]", options.get(name, "0"))[-1] for name in ("startdelay", "ramp_time"))
        start_s, clock = sum(map(parse_seconds, waits)), (entry["groupid"], options.get("wait_for"))
    large = not entry.get("write", {}).get("bw") and reads["bw"] >= _SMALL_READ_KIB * reads["iops"]
    # `bw` is KiB/s in every version of fio.
    return _FioJob(entry["jobname"], options, reads["bw"] * 1024 * runtime_s, start_s, runtime_s, clock, large)


def _bursts(jobs: list[_FioJob], elapsed_s: float) -> Iterator[list[_FioJob]]:
    """Gives sets of jobs that ran together: each began before an earlier one of its set had ended."""
    by_clock = defaultdict(list)
    for job in jobs:
        by_clock[job.clock].append(job)
    # A new group may begin at once or wait for the last. Groups that each took most of the time cannot have waited.
    long = [own for own in by_clock.values() if 0 < elapsed_s < 2 * max(job.runtime_s for job in own)]
    for own in (*by_clock.values(), list(chain(*long))):
        burst: list[_FioJob] = []
        end_s = 0.0
        for job in sorted(own, key=lambda job: job.start_s):
            if burst and job.start_s >= end_s:
                yield burst
                burst = []
            burst.append(job)
            end_s = max(end_s, job.end_s)
        if burst:
            yield burst


def _gb_s(jobs: list[_FioJob]) -> float:
    """All their bytes over all their time. Summed rates would overstate jobs that began late or ended early."""
    span_s = max(job.end_s for job in jobs) - min(job.start_s for job in jobs)
    return sum(job.read_bytes for job in jobs) / max(span_s - _START_S, *(job.runtime_s for job in jobs)) / GB


def _from_plain_output(text: str, path: str, figures: Figures) -> float:
    """The best of the groups' own totals."""
    if error := re.search(r"\berr= *([1-9]\d*)", text):
        raise InputError(f"{path}: a job ended with error {error[1]}. Run fio again.")
    if re.search(r"ioengine=(null|mmap)\b", text):
        raise InputError(f"{path}: its jobs may have read from RAM. {_UNCACHED}")
    groups = re.findall(r"Run status group (\d+)", text)
    if not groups:
        raise ValueError("It has no totals.")
    if len(set(groups)) < len(groups):
        raise InputError(f"{path}: {_SEVERAL}")
    patterns = set(re.findall(r"\brw=(\w+)", text))
    total = "(?:READ|MIXED)" if patterns and patterns <= {"read", "randread"} else "READ"
    rates = [parse_bytes(rate) for rate in re.findall(rf"{total}: bw=\S+ \((\S+)/s\)", text)]
    # fio 2 writes KB and MB, and means KiB and MiB.
    old = re.findall(rf"{total}: io=\S+ aggrb=([\d.]+[KMG])B/s", text)
    if not any(rates := rates + [parse_bytes(f"{rate}iB") for rate in old]):
        raise InputError(f"{path}: {_NO_READS}")
    figures.warn(
        "fio-cache",
        f"{path} does not say if fio bypassed the cache, or when each job began. It may overstate the supply.",
        "Run fio with --direct=1 --output-format=json.",
    )
    if patterns - {"read"}:
        figures.warn("fio-pattern", f"{path} {_PATTERN}")
    return max(rates) / GB
