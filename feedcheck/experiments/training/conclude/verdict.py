"""Says whether GPUs were fed or starved, and when the array's cache or zeros may have made a rate too good."""

from collections.abc import Sequence

from feedcheck.analysis.array_cache import cache_reservation
from feedcheck.analysis.rate import STEADY_STEPS
from feedcheck.base.measured import known
from feedcheck.base.units import format_bytes, percent, plural
from feedcheck.datasets.model import Dataset
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import DatasetSummary, Finding, Verdict
from feedcheck.runs.training_record import Point, Setup, Summary

#: Samples this much smaller than the dataset's mean are not a fair test of it.
UNFAIR_SAMPLES = 0.95
_MANY_ZEROS = 0.25
#: Waits for the coordinator are named once they take this fraction of the time.
_NOTABLE_WAIT = 0.01


def clears(low: float, cold_fraction: float | None, pass_level: float) -> bool:
    return cold_fraction is not None and low * cold_fraction >= pass_level


def verdict_of(point: Point, pass_level: float) -> Verdict:
    if point.utilization_interval is None:
        return "inconclusive"
    low, high = point.utilization_interval
    if high < pass_level:
        return "starved"
    if point.complete and point.steady and clears(low, point.cold_fraction, pass_level):
        return "fed"
    return "inconclusive"


def with_findings(point: Point, findings: Sequence[Finding]) -> Point:
    """Sets why a point is starved. Its causes follow from the findings, and the first is the main one."""
    causes = [finding.cause for finding in findings]
    return point.changed(findings=list(findings), causes=causes, cause=causes[0] if causes else None)


def reason_of(point: Point, setup: Setup, obstacle: str | None, stored_fraction: float = 1.0) -> str:
    """Why a point is inconclusive, and what to try."""
    if flaw := flaw_of(point, setup, obstacle, stored_fraction):
        return flaw
    low, high = point.utilization_interval or (0, 1)
    return (
        f"Utilization is between {percent(low * known(point.cold_fraction))} and {percent(high)}, "
        f"too close to the pass level of {percent(setup.pass_level)} to call. {_how_to_measure_longer(setup)}"
    )


def _how_to_measure_longer(setup: Setup) -> str:
    if setup.epochs:
        return "A pass is too short: give a larger dataset or a smaller --batch-size, or drop --epochs."
    return "Give a longer --duration."


def flaw_of(point: Point, setup: Setup, obstacle: str | None, stored_fraction: float = 1.0) -> str | None:
    """What keeps a point's figures from being trusted, if anything, and what to try."""
    longer = _how_to_measure_longer(setup)
    if not point.complete:
        return "The run ended before this point was measured in full."
    if obstacle and not point.cold_fraction:
        return f"Cold reads cannot be proven: {obstacle}."
    if stored_fraction < setup.pass_level:
        return (
            f"{percent(1 - stored_fraction)} of the data is holes in sparse files, which the storage need not read. "
            "Test with real data, or with that of feedcheck generate."
        )
    if held := _held_by_coordinator(point, setup.pass_level):
        return held
    if point.epochs and point.steps < STEADY_STEPS:
        return (
            f"Of the pass's {point.epochs[0].steps} steps, {point.steps} came between filling the reader's buffers and "
            f"emptying them, and a verdict needs {STEADY_STEPS}. {longer}"
        )
    if point.steps < STEADY_STEPS or point.utilization_interval is None:
        return f"The measured time had only {plural(point.steps, 'step')}, and a verdict needs {STEADY_STEPS}. {longer}"
    if point.cold_fraction is None:
        return "Cold reads cannot be proven: this mount offers no byte count and no cache probe."
    low, high = point.utilization_interval
    if point.cold_fraction < setup.pass_level:
        return (
            f"Only {percent(point.cold_fraction)} of the bytes consumed are proven to have come from storage "
            f"meanwhile, and not from buffers, RAM, local copies or holes in sparse files. {longer} "
            "Stop other programs that read these files."
        )
    if (ratio := point.sample_size_ratio or 1) < min(UNFAIR_SAMPLES, setup.pass_level):
        return (
            f"The samples read averaged only {percent(ratio)} of the dataset's mean size, which is no fair test. "
            "Use shards of similar size and content."
        )
    if point.observed_utilization and point.observed_utilization >= setup.pass_level:
        return (
            f"They were {percent(point.observed_utilization)} busy while they were measured, but a whole epoch would "
            f"keep them between {percent(low)} and {percent(high)} busy. The warnings say what holds it back: "
            "test on data that is far larger than the storage's cache, or move the slow files."
        )
    return None if point.steady else f"The rate was still falling at the end. {longer}"


def _held_by_coordinator(point: Point, pass_level: float) -> str | None:
    """Says so, with the fix, if waits for the coordinator helped to keep the GPUs below this level."""
    fraction = (point.coordinator_wait_s or 0) / (point.measured_s or 1)
    if fraction < _NOTABLE_WAIT or known(point.utilization_interval)[0] >= pass_level:
        return None
    return (
        f"The test host held the GPUs back, not the storage: for {percent(fraction)} of the time every server had its "
        "batch, and waited for the host that runs feedcheck. Run it on a host with free cores, or give a larger "
        "--batch-size."
    )


def inconclusive_if_dataset_too_small(point: Point, dataset: Dataset, setup: Setup) -> Point:
    """Threads that read pieces must stay out of each other's readahead. Too little data leaves room for too few."""
    threads = point.gpus * (setup.threads if point.verdict == "starved" else 1)
    most = dataset.most_threads
    if dataset.is_recorded and point.cause in ("latency", "unknown"):
        most = min(each.most_workers for each in dataset.parts)
    elif not dataset.in_pieces:
        return point
    if threads <= most or (dataset.clip_s and threads == point.gpus):
        return point
    more = f"{threads:,} files" if dataset.clip_s else format_bytes(dataset.bytes * threads / most)
    reason = (
        f"The data has room for only {plural(most, 'thread')} that do not share their reads, and "
        f"{threads:,} were asked for. Use {more} or more, or fewer --threads."
    )
    return with_findings(point, []).changed(
        verdict="inconclusive", reason=reason, too_close=False, advised_threads=None
    )


def deciding_point(points: Sequence[Point]) -> Point | None:
    """The first starved point; else the first inconclusive one; else the last, and largest."""
    for verdict in ("starved", "inconclusive"):
        for point in points:
            if point.verdict == verdict:
                return point
    return points[-1] if points else None


def run_verdict(points: Sequence[Point], complete: bool) -> Verdict:
    point = deciding_point(points)
    if point is None or (point.verdict == "fed" and not complete):
        return "inconclusive"
    return point.verdict


def may_be_cached(run: Summary) -> str | None:
    """Says so, with the fix, if the array's cache may hold the dataset. A cache that the sweep saw past does not."""
    if not run.dataset or not run.cold_reads or not run.cold_reads.provable or run.array_cache:
        return None
    return cache_reservation(run.settings.array_cache, run.mount, run.dataset.unique_bytes)


def why_overstated(setup: Setup, mount: Mount | None, dataset: DatasetSummary | None) -> str | None:
    """Why a rate that was measured on this dataset is nothing to sign, if so."""
    if dataset is None:
        return None
    if zeros := many_zeros(dataset):
        return f"{zeros}. Test with other data, such as that of feedcheck generate."
    return cache_reservation(setup.array_cache, mount, dataset.unique_bytes)


def many_zeros(dataset: DatasetSummary | None) -> str | None:
    zeros = dataset.zero_fraction if dataset else None
    if zeros is None or zeros < _MANY_ZEROS:
        return None
    return f"The data is {percent(zeros)} zeros, which an array may serve faster"
