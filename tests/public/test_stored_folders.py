"""Stored folders keep opening. Those in `stored/` stand for users' own, so never regenerate them."""

import json
import shutil
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest

import feedcheck
from feedcheck.acceptance.digest import verification_of
from feedcheck.acceptance.record import Acceptance
from tests.support import STORED


def kept(stored, loaded):
    if isinstance(stored, dict):
        return all(kept(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return all(kept(*pair) for pair in zip(stored, loaded, strict=True))
    return stored == loaded


def stored_series(folder, name):
    """A killed watch leaves its series as CSV."""
    if (folder / f"{name}.csv").exists():
        return pyarrow.csv.read_csv(folder / f"{name}.csv").to_pydict()
    return pyarrow.parquet.read_table(folder / f"{name}.parquet").to_pydict()


@pytest.mark.parametrize(
    ("name", "first_line"),
    [
        ("first-run", "STARVED at 4 GPUs"),
        ("run", "STARVED at 4 GPUs"),
        ("epochs", "STARVED at 4 GPUs"),
        ("mpi", "STARVED at 4 GPUs on 2 servers"),
        ("watch", "STARVED"),
        ("acceptance/check-01", "FED at 2 GPUs"),
        ("0.2.0/run", "FED at 2 GPUs"),
        ("0.2.0/bench", "MEASURED"),
        ("0.2.0/correlate", "STARVED"),
        ("0.2.0/acceptance/check-01", "MEASURED"),
    ],
)
def test_a_stored_folder_opens_whole_and_gives_its_page(name, first_line):
    run = feedcheck.load(STORED / name)
    assert kept(json.loads((STORED / name / "summary.json").read_text()), run.to_dict())
    assert kept(stored_series(STORED / name, "timeline"), run.timeline().to_pydict())
    assert repr(run).startswith(first_line) and first_line in run.report("page.html").read_text()


def test_a_killed_watch_opens_with_all_of_its_readings():
    run = feedcheck.load(STORED / "killed-watch")
    assert (run.complete, run.verdict) == (False, "inconclusive") and run.reason
    assert kept(stored_series(STORED / "killed-watch", "timeline"), run.timeline().to_pydict())
    assert kept(stored_series(STORED / "killed-watch", "gpus"), run.gpu_timeline().to_pydict())


@pytest.mark.parametrize("name", ["acceptance", "0.2.0/acceptance"])
def test_a_stored_acceptance_test_opens_whole(name):
    stored = json.loads((STORED / name / "acceptance.json").read_text())
    assert kept(stored, Acceptance.model_validate(stored).model_dump(mode="json"))


def test_a_signed_acceptance_test_still_matches_its_digest():
    assert verification_of(STORED / "0.2.0" / "acceptance").unchanged


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("summary.json", '{"format_version": 99}', "Upgrade"),
        ("summary.json", '{"format_version": 1', "not valid JSON"),
        ("summary.json", '{"format_version": 1}', "Field required"),
        ("summary.json", "[]", "did not write"),
        ("timeline.parquet", "junk", "damaged"),
    ],
)
def test_a_damaged_or_newer_folder_gets_a_message(released_run, name, content, said):
    shutil.copytree(released_run, "run")
    Path("run", name).write_text(content)
    with pytest.raises(feedcheck.InputError, match=f"{name}.*{said}"):
        feedcheck.load("run")
