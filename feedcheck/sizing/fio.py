"""Reads the bandwidth that fio measured, from its JSON or its plain output.

The rates of jobs add up only if the jobs ran at the same time, which fio does not state. Where the output leaves
that open, they are taken to have run one after another, which gives the lower supply.

fio also counts reads that never reached the storage, even with direct=1: those of a file's holes, of a file system in
RAM, and of a buffered job that group_reporting lists under another job's options. A result that shows any is refused.
One whose reads no disk confirms gets a warning.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.units import GB, parse_bytes, parse_seconds
from feedcheck.runs.codes import Code
from feedcheck.sizing.figures import Figures

#: Jobs that are started together begin within this time.
_START_S = 0.1
_SMALL_READ_KIB = 60
#: fio samples the disks' counters four times a second, so they may lack the reads of this much time.
_DISK_LAG_S = 0.3
#: The disks' counters cannot refute the reads of a shorter run, so it counts only if they confirm them.
_LEAST_RUNTIME_S = 1
#: The disks must have made this fraction of the reads that fio counts.
_LEAST_FROM_DISKS = 0.8
#: These engines sleep in each read that goes to the storage.
_SYNC_ENGINES = ("psync", "sync", "pvsync", "vsync")
#: No storage completes a read sooner than this, plus the time that its first MiB takes on a link of 400 Gb/s.
_LEAST_LATENCY_S, _FASTEST_BYTES_S = 10e-6, 50e9
#: A job with one of these patterns reads only to verify what it has just written.
_WRITE_PATTERNS = {"write", "randwrite", "trimwrite", "randtrimwrite"}
_UNCACHED = "Run fio again with --direct=1."
_NO_READS = (
    "has no job whose reads are counted apart from its writes, and are more than a check of what it just wrote. "
    "Run fio with --rw=read --bs=1M --direct=1."
)
_NOT_FROM_STORAGE = (
    "Holes in a file, and data in RAM, are read like that. Fill the files on the storage with --rw=write, and run "
    "every job with --direct=1. If you know that the rate is right, give it as the supply."
)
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
    reads: float
    #: It stands for jobs from several sections of the job file, and has only the last one's options.
    hides_jobs: bool
    never_waited: bool
    #: Its fastest read's completion latency, if that is too short to be true.
    impossible_latency_s: float | None

    @property
    def is_on_device(self) -> bool:
        filename = self.options.get("filename", "")
        return filename.startswith("/dev/") and not filename.startswith("/dev/shm/")

    @property
    def end_s(self) -> float:
        return self.start_s + self.runtime_s


def fio_read_gb_s(text: str, path: str, figures: Figures) -> float:
    """Takes what fio printed. If that is not a whole result, it raises whatever the missing part causes."""
    last = None
    for document in _documents_in(text):
        if last is not None and not _continues(last, document):
            raise InputError(f"{path}: {_SEVERAL}")
        last = document
    return _from_plain_output(text, path, figures) if last is None else _from_json(last, path, figures)


def _documents_in(text: str) -> Iterator[dict[str, Any]]:
    """With --status-interval there are several. fio prints its notes around them."""
    opening, end = re.compile(r"^[ \t]*(\{)|(?<=\})[ \t]*(\{)", re.MULTILINE), 0
    while start := opening.search(text, end):
        document, end = json.JSONDecoder().raw_decode(text, start.end() - 1)
        yield document


def _continues(earlier: dict[str, Any], later: dict[str, Any]) -> bool:
    """Whether both are reports of one run. Each such report holds the totals since the run began."""
    if "jobs" not in earlier or "jobs" not in later:
        return False
    starts_s = [each["timestamp"] - max(job["elapsed"] for job in each["jobs"]) for each in (earlier, later)]
    names = [{job["jobname"] for job in each["jobs"]} for each in (earlier, later)]
    return bool(abs(starts_s[1] - starts_s[0]) <= 1 and names[0] <= names[1])


def _from_json(document: dict[str, Any], path: str, figures: Figures) -> float:
    entries = [x for x in document.get("jobs") or document["client_stats"] if x["jobname"] != "All clients"]
    if failed := next((entry for entry in entries if entry.get("error")), None):
        raise InputError(f"{path}: job {failed['jobname']} ended with error {failed['error']}. Run fio again.")
    if not (jobs := [job for entry in entries if (job := _job_of(entry, _options_of(entry, document)))]):
        raise InputError(f"{path}: {_NO_READS}")
    elapsed_s = max(entry.get("elapsed", 0) for entry in entries)
    best = max(_bursts(jobs, elapsed_s), key=_gb_s)
    for job in best:
        if not job.options:
            figures.warn(Code.FIO_CACHE, f"{path} does not record its options, so its reads may have come from RAM.")
        elif not _is_direct(job.options):
            raise InputError(f"{path}: job {job.name} may have read from RAM. {_UNCACHED}")
        if not job.only_large_reads:
            figures.warn(Code.FIO_PATTERN, f"{path} {_PATTERN}")
    if not _disks_confirm(document.get("disk_util", []), best, path):
        _check_without_disks(best, document, path, figures)
    return _gb_s(best)


def _is_direct(options: Mapping[str, str]) -> bool:
    buffered = options.get("buffered", "0" if options.get("direct") in ("1", "") else "1")
    return buffered == "0" and options.get("ioengine") not in ("null", "mmap")


def _disks_confirm(disks: Sequence[Mapping[str, Any]], jobs: Sequence[_FioJob], path: str) -> bool:
    """Whether the disks' own counters show these jobs' reads. A network file system has no such counters."""
    disk_reads = sum(disk["read_ios"] + disk["read_merges"] for disk in disks)
    # Some kernels count nothing for an NVMe device with several paths. A device has no holes.
    on_devices = all(job.is_on_device for job in jobs)
    if not disks or (on_devices and not disk_reads):
        return False
    _require_disk_reads(disk_reads, [(job.reads, job.runtime_s) for job in jobs], path)
    return disk_reads >= _LEAST_FROM_DISKS * sum(job.reads for job in jobs) and not any(x.hides_jobs for x in jobs)


def _require_disk_reads(disk_reads: int, jobs: Sequence[tuple[float, float]], path: str) -> None:
    """Takes each job's count of reads and its seconds. A direct read makes at least one read of a disk."""
    expected = sum(reads * (1 - _DISK_LAG_S / runtime_s) for reads, runtime_s in jobs if runtime_s > _DISK_LAG_S)
    if disk_reads < _LEAST_FROM_DISKS * expected:
        counted = sum(reads for reads, _ in jobs)
        raise InputError(
            f"{path}: fio counts {counted:,.0f} reads, but the disks made only {disk_reads:,}. {_NOT_FROM_STORAGE}"
        )


def _check_without_disks(jobs: Sequence[_FioJob], document: dict[str, Any], path: str, figures: Figures) -> None:
    shared = document.get("global options", {})
    all_direct = all(map(_is_direct, shared if isinstance(shared, list) else [shared]))
    for job in jobs:
        if job.never_waited:
            raise InputError(f"{path}: job {job.name} never waited for the storage. {_NOT_FROM_STORAGE}")
        if job.impossible_latency_s and not job.is_on_device:
            raise InputError(
                f"{path}: job {job.name} hardly waited, and completed a read in {job.impossible_latency_s * 1e6:.3g} "
                f"microseconds, which no storage does. {_NOT_FROM_STORAGE}"
            )
        if not job.hides_jobs:
            continue
        hidden = f"group_reporting lists several jobs as {job.name}, and records the options of only one"
        if not all_direct:
            raise InputError(
                f"{path}: {hidden}, so the others may have read from RAM. "
                "Run fio again with direct=1 as a global option, or without group_reporting."
            )
        figures.warn(
            Code.FIO_CACHE,
            f"In {path}, {hidden}. If another turned direct=1 off, the supply is overstated.",
            "Run fio without group_reporting.",
        )
    _require_runtime(max(job.runtime_s for job in jobs), path)
    figures.warn(
        Code.FIO_UNCONFIRMED,
        f"No disk's counters in {path} confirm its reads. If its files had holes, the supply is overstated.",
        "Fill the files with --rw=write first, or measure with feedcheck bench, which checks what it reads.",
    )


def _require_runtime(runtime_s: float, path: str) -> None:
    if runtime_s < _LEAST_RUNTIME_S:
        raise InputError(
            f"{path}: fio read for only {runtime_s:.2g} s, which cannot show that its reads came from the storage. "
            "Fill the files with --rw=write, and read them with --time_based --runtime=30."
        )


def _options_of(entry: dict[str, Any], document: dict[str, Any]) -> dict[str, str]:
    shared = document.get("global options", {})
    if isinstance(shared, list):  # There is one table for each server.
        own = (each for each in shared if all(each.get(key) == entry.get(key) for key in ("hostname", "port")))
        shared = next(own, {})
    return {**shared, **entry.get("job options", {})}


def _job_of(entry: dict[str, Any], options: Mapping[str, str]) -> _FioJob | None:
    pattern = options.get("rw", options.get("readwrite", "")).partition(":")[0]
    # With unified_rw_reporting, reads and writes are counted together, which serves only if there were no writes.
    reads = entry.get("read") or (entry["mixed"] if pattern in ("read", "randread") else None)
    writes = entry.get("write", {})
    verifies = writes.get("bw") and options.keys() & {"verify", "verify_pattern"}
    if not reads or reads["bw"] <= 0 or verifies or (pattern in _WRITE_PATTERNS and not _hides_jobs(entry, options)):
        return None
    # `bw` is KiB/s in every version of fio.
    read_bytes, count = (rate * reads["runtime"] / 1000 for rate in (reads["bw"] * 1024, reads["iops"]))
    # fio may leave the time that a job spent writing out of its reads' time.
    runtime_s = max(reads["runtime"], writes.get("runtime", 0)) / 1000
    if entry.get("job_start"):  # Since fio 3.36.
        start_s, clock = entry["job_start"] / 1000, None
    else:
        # Of a range of delays the longest is taken.
        waits = (re.split("[-:]", options.get(name, "0"))[-1] for name in ("startdelay", "ramp_time"))
        start_s, clock = sum(map(parse_seconds, waits)), (entry["groupid"], options.get("wait_for"))
    return _FioJob(
        name=entry["jobname"],
        options=options,
        read_bytes=read_bytes,
        start_s=start_s,
        runtime_s=runtime_s,
        clock=clock,
        only_large_reads=not writes.get("bw") and reads["bw"] >= _SMALL_READ_KIB * reads["iops"],
        reads=count,
        hides_jobs=_hides_jobs(entry, options),
        never_waited=_never_waited(entry, options, count),
        impossible_latency_s=_impossible_latency_s(entry, reads, count),
    )


def _hides_jobs(entry: dict[str, Any], options: Mapping[str, str]) -> bool:
    """`job_runtime` is summed over a group, so it shows whether there were more jobs than `numjobs`."""
    copies, name = options.get("numjobs", "1"), options.get("name")
    if not copies.isdecimal():  # It may be an expression, such as $ncpus.
        return False
    longest_ms = max(entry.get(kind, {}).get("runtime", 0) for kind in ("read", "write", "mixed"))
    # A group has its first job's name and its last job's options. Where these agree, it is probably one job.
    margin = 0.5 if name == entry["jobname"] else 0.02
    return bool(entry.get("job_runtime", 0) > (int(copies) + margin) * (longest_ms + 10))


def _never_waited(entry: dict[str, Any], options: Mapping[str, str], reads: float) -> bool:
    """Whether a job that should sleep in each read kept its CPU, with hardly a context switch."""
    busy_percent = entry.get("usr_cpu", 0) + entry.get("sys_cpu", 0)
    return options.get("ioengine", "psync") in _SYNC_ENGINES and busy_percent > 30 and entry["ctx"] < 0.1 * reads


def _impossible_latency_s(entry: dict[str, Any], reads: Mapping[str, Any], count: float) -> float | None:
    """An engine that sleeps while it submits a read completes it at once. So only a job that hardly slept is judged."""
    # fio 2 gives microseconds.
    fastest_s = reads.get("clat_ns", {}).get("min", 0) / 1e9 or reads.get("clat", {}).get("min", 0) / 1e6
    if not fastest_s or not count or entry["ctx"] >= 0.1 * count:
        return None
    read_bytes = min(reads["bw"] * 1024 / reads["iops"], 1 << 20)
    return fastest_s if fastest_s < _LEAST_LATENCY_S + read_bytes / _FASTEST_BYTES_S else None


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
    """Divides all the jobs' bytes by all their time. Summed rates would overstate jobs that overlap only in part."""
    span_s = max(job.end_s for job in jobs) - min(job.start_s for job in jobs)
    return sum(job.read_bytes for job in jobs) / max(span_s - _START_S, *(job.runtime_s for job in jobs)) / GB


def _from_plain_output(text: str, path: str, figures: Figures) -> float:
    """The best of the groups' own totals."""
    if error := re.search(r"\berr= *([1-9]\d*)", text):
        raise InputError(f"{path}: a job ended with error {error[1]}. Run fio again.")
    if re.search(r"ioengine=(null|mmap)\b", text):
        raise InputError(f"{path}: its jobs may have read from RAM. {_UNCACHED}")
    patterns: dict[str, set[str]] = defaultdict(set)
    for group, pattern in re.findall(r"\(g=(\d+)\): rw=(\w+)", text):
        patterns[group].add(pattern)
    report = _last_report(text, path)
    totals = re.findall(r"Run status group (\d+).*((?:\n.+)*)", report.replace("Run status", "\nRun status"))
    if not totals:
        raise ValueError("It has no totals.")
    rates = [_group_rate(lines, patterns[group]) for group, lines in totals]
    bytes_s, runtime_s = max(rates)
    if not bytes_s:
        raise InputError(f"{path}: {_NO_READS}")
    if disks := re.findall(r": ios=(\d+)/\d+, (?:sectors=\S+ )?merge=(\d+)/", report):
        reads = sum(map(int, re.findall(r"issued \w* *: total=(?:r=)?(\d+)", report)))
        _require_disk_reads(sum(int(ios) + int(merges) for ios, merges in disks), [(reads, runtime_s)], path)
    _require_runtime(runtime_s, path)
    figures.warn(
        Code.FIO_CACHE,
        f"{path} does not say if fio bypassed the cache, or when each job began. It may overstate the supply.",
        "Run fio with --direct=1 --output-format=json.",
    )
    if set().union(*patterns.values()) - {"read"}:
        figures.warn(Code.FIO_PATTERN, f"{path} {_PATTERN}")
    return bytes_s / GB


def _last_report(text: str, path: str) -> str:
    """With --status-interval, one run prints its jobs' figures and its totals again and again."""
    starts = [found.start() for found in re.finditer(r"Run status group 0\b", text)]
    if len(starts) < 2:
        return text
    if not re.search(r"\(g=\d+\): rw=", text[: starts[0]]) or re.search(r"\(g=\d+\): rw=", text[starts[0] :]):
        raise InputError(f"{path}: {_SEVERAL}")
    if "hostname=" in text or (first_job := text.find("(groupid=", starts[-2])) < 0:
        raise InputError(f"{path}: {_SEVERAL}")
    return text[first_job:]


def _group_rate(totals: str, patterns: set[str]) -> tuple[float, float]:
    """The bytes that a group read each second, and its seconds."""
    kind = "(?:READ|MIXED)" if patterns and patterns <= {"read", "randread"} else "READ"
    if patterns and patterns <= _WRITE_PATTERNS:
        return 0, 0
    if found := re.search(rf"{kind}: bw=\S{{1,20}} \((\d{{1,9}}(?:\.\d+)?)([kKMGT]?i?B)/s\).*", totals):
        unit = found[2]
    elif found := re.search(rf"{kind}: io=\S{{1,20}} aggrb=(\d{{1,12}}(?:\.\d+)?)([KMG])B/s.*", totals):
        unit = f"{found[2]}iB"  # fio 2 writes KB and MB, and means KiB and MiB.
    else:
        return 0, 0
    read_ms, all_ms = (
        max(map(int, re.findall(r"(?:run=\d+-|maxt=)(\d+)msec", lines)), default=1) for lines in (found[0], totals)
    )
    # fio may leave the time that a job spent writing out of its reads' time.
    return float(found[1]) * parse_bytes(f"1{unit}") * read_ms / all_ms, all_ms / 1000
