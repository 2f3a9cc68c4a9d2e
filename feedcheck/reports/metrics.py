"""A test's state in Prometheus's text format, for node_exporter's textfile collector.

Alert rules rely on these names. node_exporter drops a metric whose help differs between two files, so keep that too.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from feedcheck.acceptance.record import EXIT_STATUS, Acceptance, CheckResult
from feedcheck.base.units import MB, printable
from feedcheck.experiments.table import kind_of
from feedcheck.runs.record import Saved, SavedVerdict

SIGNATURE = b"# Written by feedcheck --metrics, which replaces this file at each test.\n"
_OUTCOMES = (*EXIT_STATUS, "fed", "starved", "measured", "interrupted")
#: For each of our units: the metric, and the factor that gives Prometheus's base unit.
#: A figure in any other unit has a metric of its own name.
_METRICS = {
    "MB/s": ("throughput_bytes_per_second", MB),
    "ops/s": ("operations_per_second", 1),
    "ms": ("time_seconds", 1e-3),
    "s": ("time_seconds", 1),
    "samples/s": ("samples_per_second", 1),
}


@dataclass(frozen=True)
class State:
    """What is known of one test."""

    #: As a Unix time.
    started_s: float
    #: Both are None while it runs.
    outcome: str | None = None
    elapsed_s: float | None = None
    checks: Sequence[CheckResult] = ()
    #: By the names of their checks. The run of a bench or a run has an empty name.
    runs: Mapping[str, Saved] = field(default_factory=dict)


def state_of(record: Saved | Acceptance, runs: Mapping[str, Saved], elapsed_s: float) -> State:
    """A resumed test is as old as its first part."""
    started_s = datetime.fromisoformat(record.started_at).timestamp()
    if isinstance(record, Acceptance):
        return State(started_s, record.outcome, elapsed_s, record.checks, runs)
    outcome = record.verdict if isinstance(record, SavedVerdict) else "measured"
    return State(started_s, outcome, elapsed_s, runs={"": record})


class _Gauges:
    """Makes each gauge when it gets its first value, so that what was not measured is absent."""

    def __init__(self, test: str) -> None:
        self.registry, self._test = CollectorRegistry(), test
        self._gauges: dict[str, Gauge] = {}

    def set(self, name: str, help: str, value: float, **own_labels: str) -> None:
        labels = {"test": self._test, **own_labels}
        if name not in self._gauges:
            self._gauges[name] = Gauge(f"feedcheck_{name}", help, list(labels), registry=self.registry)
        self._gauges[name].labels(*map(printable, labels.values())).set(value)

    def set_outcome(self, name: str, help: str, outcome: str, known: Iterable[str], **labels: str) -> None:
        for each in known:
            self.set(name, help, each == outcome, **labels, outcome=each)


def metrics_of(test: str, state: State) -> bytes:
    """`test` labels every series, which keeps the files in one collector's folder apart."""
    gauges = _Gauges(test)
    gauges.set("start_timestamp_seconds", "When the latest test began.", state.started_s)
    gauges.set("running", "1 from the start of a test until it has an outcome.", state.outcome is None)
    if state.outcome:
        gauges.set_outcome("outcome", "1 for the latest test's outcome, and 0 for others.", state.outcome, _OUTCOMES)
    if state.elapsed_s is not None:
        gauges.set("duration_seconds", "How long the latest test took.", state.elapsed_s)
    for result in state.checks:
        _set_check(gauges, result)
    for check, run in state.runs.items():
        _set_figures(gauges, check, run)
    return SIGNATURE + generate_latest(gauges.registry)


def _figure_labels(check: str, metric: str, gpus: int | None) -> dict[str, str]:
    return {"check": check, "figure": re.sub(r"(_mb_s|_per_s|_ms|_s)$", "", metric), "gpus": str(gpus or "")}


def _set_check(gauges: _Gauges, check: CheckResult) -> None:
    help = "1 for a check's outcome, and 0 for others."
    gauges.set_outcome("check_outcome", help, check.outcome, EXIT_STATUS, check=check.name)
    not_mounted = any(limit.name == "mount_type" and limit.outcome == "failed" for limit in check.limits)
    gauges.set("not_mounted", "1 if a check's data lay on another type of mount.", not_mounted, check=check.name)
    for figure in check.against_baseline:
        if figure.metric and figure.loss is not None:
            labels = _figure_labels(check.name, figure.metric, figure.gpus)
            gauges.set("baseline_loss_ratio", "How much worse a figure is than the baseline's.", figure.loss, **labels)


def _set_figures(gauges: _Gauges, check: str, run: Saved) -> None:
    for figure in kind_of(run).comparable.doubted_figures(run):
        name, factor = _METRICS.get(figure.unit, (figure.name + "_ratio" * (figure.unit == "fraction"), 1))
        labels = _figure_labels(check, figure.name, figure.gpus) | {"mount": run.mount.path if run.mount else ""}
        gauges.set(name, "A figure of the latest test.", figure.value * factor, **labels)
        gauges.set("margin_ratio", "How far a repeat of a figure may differ by chance.", figure.margin, **labels)
        gauges.set("doubtful", "1 if a figure may be too good.", bool(figure.doubt), **labels)
        gauges.set("host_limited", "1 if the test host limited a figure.", bool(figure.host_limit), **labels)
