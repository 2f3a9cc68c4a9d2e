"""When the coordinator may sleep until the next step."""

from array import array

import pytest

from feedcheck.analysis.counters import UNANSWERED_S
from feedcheck.analysis.trace import PacedTrace
from feedcheck.runtime.messages import Counted
from feedcheck.runtime.stage import StageFollower
from feedcheck.storage.proof import NoProof


def follower_after_a_step(step_s, took_s, totals):
    trace = PacedTrace(NoProof(), step_s=step_s, starts_s=array("d", [0, took_s]))
    follower = StageFollower(trace, [], lambda: totals, lambda: took_s, lambda: None)
    follower.follow([Counted(0, 0, {}, None)])
    return follower


def test_nothing_is_read_between_short_steps_on_time_until_one_is_overdue():
    follower = follower_after_a_step(0.2, 0.2, {})
    assert 0.2 < follower.quiet_s < 0.25
    follower.follow([])
    assert follower.quiet_s == 0


@pytest.mark.parametrize(
    ("step_s", "took_s", "totals"),
    [(0.2, 0.25, {}), (1, 1, {}), (0.2, 0.2, {UNANSWERED_S: 0})],
    ids=["the GPUs waited", "a step could hold a pause", "waits are being timed"],
)
def test_the_counters_are_otherwise_read_all_the_time(step_s, took_s, totals):
    assert follower_after_a_step(step_s, took_s, totals).quiet_s == 0
