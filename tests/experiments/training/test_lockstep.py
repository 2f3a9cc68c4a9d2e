"""What keeping hosts in step may and may not do to a verdict."""

from types import SimpleNamespace

import pytest

from feedcheck.analysis.counters import COORDINATOR_WAIT_S, DELIVERED_BYTES, FETCHED_BYTES, WAITED_S
from feedcheck.analysis.trace import PacedTrace
from feedcheck.experiments.training.conclude.causes import Clues
from feedcheck.experiments.training.conclude.lockstep import synthetic_step
from feedcheck.experiments.training.conclude.points import judged, point_of
from feedcheck.experiments.training.evidence import PointEvidence
from feedcheck.experiments.training.limits import LIMITS
from feedcheck.experiments.training.load.job import Tally
from feedcheck.experiments.training.load.pipelines import OtherHosts
from feedcheck.runtime.lockstep import sum_in_pairs
from feedcheck.storage.proof import DeviceCount
from tests.fake_session import Model, simulated

STEP_S, BATCH, SAMPLE_BYTES = 0.1, 25, 100_000


@pytest.fixture(scope="module")
def run():
    return simulated(Model(), gpus=1, duration=2)[0]


def point_with(run, delays):
    """`delays` takes a step's number, and gives one host's wait for its batch, and then the coordinator's time."""
    trace, sent = PacedTrace(DeviceCount(), step_s=STEP_S, hosts=2, first=0), {}
    now = SimpleNamespace(s=0.0, met_s=0.0)

    def answer():
        now.s = now.met_s
        return sum_in_pairs(list(sent.values()))

    def host(number):
        worker = SimpleNamespace(host=number, met=SimpleNamespace(get=answer))
        worker.send = lambda meet: sent.update({number: meet.value})
        return OtherHosts(worker, STEP_S, 0, lambda: now.s)

    first, other, start_s = host(0), host(1), 0.0
    for step in range(120):
        late_s, coordinator_s = delays(step)
        now.met_s = start_s + late_s + coordinator_s
        # The first host comes last here, so that its sum has the values of both.
        for each, ready_s in ((other, start_s + late_s), (first, start_s)):
            now.s = ready_s
            total = each.meet(start_s, Tally(now.s, 0, 0, {}))
        start_s = max(start_s + STEP_S, now.met_s)
        note(trace, start_s, step, total.counts)
    return judge(run, trace)


def note(trace, start_s, step, counts):
    own_bytes = step * BATCH * SAMPLE_BYTES
    trace.starts_s.append(start_s)
    trace.samples.append(step * BATCH * trace.hosts)
    trace.bytes.append(own_bytes * trace.hosts)
    for counter in (DELIVERED_BYTES, FETCHED_BYTES):
        own = {counter.on_host(host): own_bytes for host in range(trace.hosts)}
        trace.note(start_s, {counter: own_bytes * trace.hosts, **own})
    trace.note(start_s, counts)


def judge(run, trace):
    point = point_of(trace.hosts, PointEvidence(traces=[trace]), run.settings, SAMPLE_BYTES)
    return judged(point, Clues(), run.settings, 8, None)


def can_fail(run, point, name, promised):
    (reading,) = LIMITS[name].read(run.changed(points=[point]), promised, None)
    low, high = reading.interval or (reading.value, reading.value)
    return not reading.no_fail and (high < promised if name.startswith("min_") else low > promised)


def test_a_slow_coordinator_neither_starves_a_healthy_storage_nor_fails_its_limits(run):
    point = point_with(run, lambda step: (0, 0.16))
    assert point.utilization == pytest.approx(0.1 / 0.16)
    assert point.coordinator_wait_s == pytest.approx(0.06 * point.steps, rel=0.02)
    assert (point.verdict, point.cause) == ("inconclusive", None) and "The test host held" in point.reason
    assert not any(can_fail(run, point, name, 0.9) for name in ("min_utilization", "min_window_utilization"))
    assert not can_fail(run, point, "min_read_mb_s", 0.95 * point.demand_mb_s)


def test_a_rate_that_falls_because_the_coordinator_slows_is_put_down_to_it(run):
    point = point_with(run, lambda step: (0, 0.15 if step > 98 else 0.005))
    assert point.utilization > 0.9 and "The test host held" in point.reason


@pytest.mark.parametrize("coordinator_s", [0.005, 0.16])
def test_waiting_for_another_hosts_batch_is_still_the_storages_time(run, coordinator_s):
    point = point_with(run, lambda step: (0.2, coordinator_s))
    assert point.verdict == "starved" and can_fail(run, point, "min_utilization", 0.9)


def test_a_meeting_that_fits_into_a_step_costs_nothing(run):
    point = point_with(run, lambda step: (0, 0.09))
    assert (point.verdict, point.coordinator_wait_s) == ("fed", 0)


@pytest.mark.parametrize(("meeting_s", "verdict"), [(0.001, "fed"), (0.04, "inconclusive")])
def test_a_slow_coordinator_does_not_lower_the_demand_of_real_gpus(run, meeting_s, verdict):
    """GPUs of 0.1 s a step, with meetings of 0.04 s, seem to need only what a storage of 0.14 s a batch gives."""
    period_s = STEP_S + meeting_s
    without_data = PacedTrace(DeviceCount(), step_s=1e-6, hosts=2, first=0)
    for step in range(120):
        note(without_data, step * period_s, step, {COORDINATOR_WAIT_S: step * meeting_s})
    step_s, error = synthetic_step(without_data)
    from_storage = PacedTrace(DeviceCount(), step_s=step_s, step_error=error, hosts=2, first=0)
    for step in range(120):
        note(from_storage, step * period_s, step, {COORDINATOR_WAIT_S: 0})
    assert judge(run, from_storage).verdict == verdict


def test_only_a_stall_of_the_storage_fails_the_limit_on_stalls(run):
    of_storage = point_with(run, lambda step: (1.5 * (step == 60), 0.005))
    of_coordinator = point_with(run, lambda step: (0, 1.5 if step == 60 else 0.005))
    assert can_fail(run, of_storage, "max_stall_s", 1) and not can_fail(run, of_coordinator, "max_stall_s", 1)


@pytest.mark.parametrize(("wait_fraction", "verdict"), [(0.001, "fed"), (1, "inconclusive")])
def test_a_host_that_may_have_fallen_behind_unseen_keeps_a_short_point_from_being_fed(run, wait_fraction, verdict):
    """Of 600 hosts, one may fall three steps behind while the first takes twenty, and so be only 85 % busy."""
    trace = PacedTrace(DeviceCount(), step_s=STEP_S, hosts=600, first=0)
    for step in range(21):
        note(trace, step * STEP_S, step, {WAITED_S.on_host(7): step * STEP_S * wait_fraction, COORDINATOR_WAIT_S: 0})
    assert judge(run, trace).verdict == verdict
