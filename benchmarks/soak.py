"""The coordinator's memory and the page's size for a soak, on the tests' model of storage, which needs no waiting."""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support import row
from feedcheck.experiments.training.experiment import TRAINING
from feedcheck.reports import run_page
from feedcheck.runs.folder import save_timeline
from feedcheck.runs.opening import load_timeline
from tests.fake_session import Model, simulated

MOST_MB = 50


def run(work: Path) -> Iterator[bool]:
    row("Hours", "Peak MB", "Rows of the timeline", "Page MB")
    for hours in (0.1, 1, 8):
        tracemalloc.start()
        summary, session = simulated(Model(mb_s=lambda elapsed_s: 1000), duration=hours * 3600)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        save_timeline(work, moments := TRAINING.timeline(session.evidence))
        page = run_page.page_of(summary, load_timeline(work))
        yield row(hours, f"{peak_mb:.0f}", f"{len(moments):,}", f"{len(page) / 1e6:.1f}", met=peak_mb <= MOST_MB)
