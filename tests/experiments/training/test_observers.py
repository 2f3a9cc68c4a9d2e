from itertools import count

import pytest

from feedcheck.analysis.counters import DELIVERED_BYTES, TAKEN_SAMPLES
from feedcheck.analysis.thresholds import COLD
from feedcheck.analysis.trace import PacedTrace
from feedcheck.experiments.training.plan.observers import RawWindow

RATE, IN_FLIGHT = 8e6, 4e6


class Lacking:
    """A proof that falls short of what was delivered, by a share and by a number of bytes."""

    obstacle = None

    def __init__(self, share, size):
        self.share, self.size = share, size

    def proven_bytes(self, trace, start_s, end_s):
        return (1 - self.share) * trace.change(DELIVERED_BYTES, start_s, end_s) - self.size


@pytest.mark.parametrize(
    ("warm_fraction", "sent_before", "cold", "span_s"),
    [(0, 0, True, 2.5), (0, 3e6, True, 3.75), (0.15, 0, False, 3.35), (0.5, 0, False, 2.5)],
)
def test_a_raw_stage_goes_on_only_while_reads_in_flight_could_explain_its_warmth(
    warm_fraction, sent_before, cold, span_s
):
    trace, window = PacedTrace(Lacking(warm_fraction, sent_before)), RawWindow(IN_FLIGHT)
    for now_s in count(0, 0.05):
        trace.note(now_s, {TAKEN_SAMPLES: 1, DELIVERED_BYTES: RATE * now_s})
        if window(trace, now_s):
            break
    span = window.start_s, window.end_s
    assert (trace.storage_bytes(*span) >= COLD * trace.change(DELIVERED_BYTES, *span)) == cold
    assert window.end_s - window.start_s == pytest.approx(span_s, abs=0.11)
