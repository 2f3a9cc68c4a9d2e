"""A reader, a format, a monitor, an export and an experiment are each one new file and one line. A limit is a line."""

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
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice

class Fans(Monitor):
    readings = 0
    def read(self):
        self.readings += 1
        return {Counter("fan_turns"): self.readings}
    def report(self, complete):
        return MonitorReport([Notice(code=Code.FANS, message="They were read.")] if self.readings else [])

def open_monitor(target, processes):
    return Fans()
"""
LIMIT = 'Limit("max_startup_s", Bound.AT_MOST, SECONDS, lambda run, *_: [Reading(run.points[0].startup_s)]),'
ENGINE = """
from feedcheck.io.blocking import BlockingEngine
class Halving(BlockingEngine):
    def read(self, file, offset, length):
        super().read(file, offset, length // 2)
        return super().read(file, offset, length)
"""
EXPORT = """
def files_of(plan):
    return {"labels/racks.txt": " ".join(rack.name for rack in plan.racks).encode()}
"""


def add_line(table, line):
    before, opening, after = re.split(r"(?m)(^\w+.* = \(\n)", table.read_text(), maxsplit=1)
    table.write_text(f"{before}{opening}{line}\n{after}")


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
        ("io", "halving", ENGINE, 'EngineKind("halving", "halving.Halving"),'),
        ("reports/exports", "labels", EXPORT, '"labels",'),
    ):
        (root / "feedcheck" / folder / f"{name}.py").write_text(source)
        add_line(root / "feedcheck" / folder / "__init__.py", line)
    with (root / "feedcheck" / "runs" / "codes.py").open("a") as codes:
        codes.write('    FANS = "fans"\n')
    experiments = root / "feedcheck" / "experiments"
    add_line(experiments / "training" / "limits.py", LIMIT)
    (experiments / "listing").mkdir()
    shutil.copy(ROOT / "tests" / "rigs" / "listing.py", experiments / "listing" / "experiment.py")
    add_line(experiments / "table.py", '"listing",')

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


def test_a_new_experiment_is_run_by_a_spec_and_is_shown_and_compared(extended, disk):
    spec = ""
    for files in (4, 6):
        (data := disk / f"{files}-files").mkdir()
        for number in range(files):
            (data / str(number)).touch()
        spec += f'[[check]]\ndata = "{data}"\nlistings = 2\nmax_listing_s = "1min"\n'
    Path("spec.toml").write_text(spec)
    done = extended("accept", "spec.toml", "--out", "out", "--json")
    assert done.returncode == 0, done.stderr
    assert [check["answer"] for check in json.loads(done.stdout)["checks"]] == ["Listed 4 files", "Listed 6 files"]
    assert "max_listing_s is at most 60 s" in Path("out/sign-off.html").read_text()
    assert "Listing, s" in Path("out/check-01/report.html").read_text()
    assert "files is 50" in extended("compare", "out/check-01", "out/check-02").stdout
    with pytest.raises(feedcheck.InputError, match="this release knows no 'listing'"):
        feedcheck.load("out/check-01")


def test_a_plan_has_the_files_of_a_new_export(extended):
    done = extended("plan", ROOT / "sizing" / "examples" / "wp-7267.toml", "--out", "out", "--json")
    assert Path("out/labels/racks.txt").read_text().split() == [
        rack["name"] for rack in json.loads(done.stdout)["racks"]
    ]


def test_a_bench_can_use_a_new_engine(extended, store):
    options = "--test write,read --engine halving --threads 1 --size 16MB --duration 0.2 --json"
    reads = json.loads(extended("bench", store, *options.split()).stdout)["measurements"][1]
    assert reads["engine"] == "halving" and reads["value"] > 0
