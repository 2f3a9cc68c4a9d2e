"""The visibility test, on a model of an NFS client that remembers a missing name for 30 s."""

import json
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import feedcheck
from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.plan.metadata import measure_visibility
from feedcheck.experiments.bench.plan.stages import BenchStages
from feedcheck.loads.metadata import append_page
from tests.experiments.bench.test_conclude import outcome, summary_of
from tests.support import STORED


class TwoClients:
    def __init__(self):
        self._now_s, self._pages, self._missing = 0.0, Counter(), set()
        self.tell = self.save = lambda *_: None

    def now_s(self):
        return self._now_s

    def call(self, call):
        if call.function is append_page:
            return self._pages.update(call.arguments[0])
        paths, _, most_s = call.arguments
        wait_s = 30 if self._missing & set(paths) else 0.01
        self._missing |= {path for path in paths if not self._pages[path]}
        self._now_s += min(wait_s, most_s)
        return [(wait_s <= most_s, min(wait_s, most_s))] * 2


@pytest.mark.parametrize("duration_s", [None, 10])
def test_nvidias_limit_is_held_to_a_file_that_was_written_first(duration_s):
    evidence, setup = BenchEvidence(shift=1), SimpleNamespace(repeats=3, hosts=2, duration_s=duration_s)
    evidence.work_folder = SimpleNamespace(inside=lambda *parts: "/".join(parts))
    measure_visibility(BenchStages(TwoClients(), SimpleNamespace(setup=setup), evidence))
    summary = summary_of({}, sightings=evidence.sightings, hostnames="ab")
    assert len(summary.measurement("new_file_visible_s").times_s) == 3
    limits = ("max_visible_s", "max_new_file_visible_s", "max_awaited_file_visible_s")
    assert [outcome(summary, "visibility", f"{limit} = 5") for limit in limits] == ["passed", "passed", "failed"]


def test_an_earlier_releases_figure_is_that_of_an_awaited_file():
    path = Path(shutil.copytree(STORED / "0.2.0" / "bench", "old"), "summary.json")
    stored, figures = json.loads(path.read_text()), {"visible_s": 30, "new_file_visible_s": 30, "new_size_visible_s": 3}
    stored["results"] |= figures
    stored["measurements"] += [{"name": name, "test": "visibility", "value": value} for name, value in figures.items()]
    path.write_text(json.dumps(stored))
    bench = feedcheck.load("old")
    assert [getattr(bench.results, name) for name in (*figures, "awaited_file_visible_s")] == [None, None, 3, 30]
    assert "an awaited file seen in 30.0 s" in bench.report().read_text()
