"""What keeping several hosts in step leaves unknown of a point's utilization."""

from feedcheck.analysis.counters import COORDINATOR_WAIT_S
from feedcheck.analysis.rate import rate_of
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.measured import known
from feedcheck.runs.training_record import Point, Setup
from feedcheck.runtime.lockstep import steps_ahead

#: A wait is counted some meetings after it ends, and a busy coordinator hears of that later still.
_COUNTED_LATE_S = 2.0


def synthetic_step(trace: PacedTrace) -> tuple[float, float]:
    """Gives the step of real GPUs that never wait for data, in seconds, and its relative error.

    The hosts meet at every step. That time may have lengthened the step, and so lowered the GPUs' demand.
    """
    rate = known(rate_of(trace))
    start_s = trace.starts_s[trace.window().start]
    meetings_s = trace.counted(COORDINATOR_WAIT_S, start_s, start_s + rate.measured_s)
    return rate.measured_s / rate.steps, rate.relative_error + meetings_s / rate.measured_s


def with_lockstep_margins(point: Point, trace: PacedTrace, setup: Setup) -> Point:
    """Widens the point's interval at both ends.

    Only the first host's steps are timed, so a host that waited for its data may have fallen behind unseen. And time
    that went to the coordinator is not the storage's, though the storage had that time to catch up.
    """
    if trace.hosts == 1 or not point.utilization_interval or not point.measured_s:
        return point
    low, high = point.utilization_interval
    if setup.gpu_rate and not setup.epochs:
        drift = steps_ahead(trace.hosts, trace.step_s) * trace.step_s / point.measured_s
        low = max(0.0, low - min(drift, max((host.wait_fraction or 0 for host in point.hosts), default=0)))
    start_s, idle_s = trace.starts_s[trace.window().start], point.measured_s * (1 - known(point.utilization))
    wait_s = min(idle_s, trace.counted(COORDINATOR_WAIT_S, start_s, start_s + point.measured_s + _COUNTED_LATE_S))
    high = min(1.0, high / (1 - wait_s / point.measured_s))
    return point.changed(utilization_interval=(low, high), coordinator_wait_s=wait_s)
