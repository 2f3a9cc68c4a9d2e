"""A reader, a format, a monitor, a limit and an export are each one new file, and one line in a table."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import feedcheck
from tests.support import FEEDCHECK

ROOT = Path(__file__).parent.parent
MANUAL = (ROOT / "docs" / "code.md").read_text()
FORMAT = """
from feedcheck.datasets.declaration import Format
FORMAT = Format("cubes", lambda head: head.startswith(b"CUBE"), frozenset({".json"}))
"""
MONITOR = """
from feedcheck.analysis.counters import Counter
from feedcheck.monitors.protocol import Monitor, MonitorReport
from feedcheck.runs.record import Notice

class Fans(Monitor):
    readings = 0
    def read(self):
        self.readings += 1
        return {Counter("fan_turns"): self.readings}
    def report(self, complete):
        return MonitorReport([Notice(code="fans", message="They were read.")] if self.readings else [])

def open_monitor(target, processes):
    return Fans()
"""
LIMIT = """
from feedcheck.experiments.limit import SECONDS, Bound, Limit, Reading
LIMIT = Limit("max_startup_s", Bound.AT_MOST, SECONDS, lambda run, *_: [Reading(run.points[0].startup_s)])
"""
EXPORT = """
def files_of(plan):
    return {"labels/racks.txt": " ".join(rack.name for rack in plan.racks).encode()}
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs a command of a copy of the package that has one more of each."""
    root = tmp_path_factory.mktemp("extended")
    for folder in ("feedcheck", "pipelines", "sizing"):
        shutil.copytree(ROOT / folder, root / folder)
    reader, reader_line = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("python", "text"))
    for folder, name, source, line in (
        ("readers", "plain", reader, reader_line.replace('"images"', '"cubes"')),
        ("datasets/formats", "cubes", FORMAT, '"cubes",'),
        ("monitors", "fans", MONITOR, '"fans",'),
        ("experiments/training/limits", "max_startup_s", LIMIT, '"max_startup_s",'),
        ("reports/exports", "labels", EXPORT, '"labels",'),
    ):
        (root / "feedcheck" / folder / f"{name}.py").write_text(source)
        table = root / "feedcheck" / folder / "__init__.py"
        table.write_text(table.read_text().replace(" = (\n", f" = (\n{line}\n", 1))

    def cli(*arguments):
        command, environment = [*FEEDCHECK, *map(str, arguments)], os.environ | {"PYTHONPATH": str(root)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return cli


def test_a_spec_can_use_a_new_reader_format_monitor_and_limit(extended, disk):
    (data := disk / "cubes").mkdir()
    for number in range(200):
        with open(data / f"{number}.json", "wb") as file:
            file.write(b"CUBE" * bool(number) + os.urandom(50_000))
            os.fsync(file.fileno())
    load = 'reader = "plain"\ngpus = 1\ngpu_rate = 20\nbatch_size = 4\nduration = 3'
    Path("spec.toml").write_text(f'[[check]]\ndata = "{data}"\n{load}\nmax_startup_s = "1min"')
    done = extended("accept", "spec.toml", "--out", "out", "--json")
    (limit,) = json.loads(done.stdout)["checks"][0]["limits"]
    assert (limit["name"], limit["promised"], limit["outcome"]) == ("max_startup_s", 60, "passed"), done.stderr
    run = feedcheck.load("out/check-01")
    assert (run.reader, run.verdict, run.dataset.format, run.dataset.files) == ("plain", "fed", "cubes", 199)
    assert run.damaged[0].problem == "does not begin as a .json file does"
    assert "fans" in [warning.code for warning in run.warnings]
    said = " ".join(extended("run", "--help").stdout.split())
    assert "plain, native" in said and "cubes, tfrecord" in said


def test_a_plan_has_the_files_of_a_new_export(extended):
    done = extended("plan", ROOT / "sizing" / "examples" / "wp-7267.toml", "--out", "out", "--json")
    assert Path("out/labels/racks.txt").read_text().split() == [
        rack["name"] for rack in json.loads(done.stdout)["racks"]
    ]
