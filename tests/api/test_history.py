"""Histories of folders that a release wrote, copied for each night with other figures and facts."""

import json
import random
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.acceptance.digest import file_digests, with_digest
from feedcheck.acceptance.folder import load_acceptance, save_acceptance
from feedcheck.acceptance.record import Baseline
from feedcheck.cli import main
from tests.support import STORED

RELEASED = STORED / "0.2.0"
FIRST_NIGHT = datetime(2026, 1, 1, 3, tzinfo=timezone.utc)


def save_bench(folder, night, read=1.0, **changes):
    """Every figure has 2 % of noise, and `read` scales that of reads. `changes` go into the summary's tables."""
    bench, noise = json.loads((RELEASED / "bench" / "summary.json").read_text()), random.Random(night)
    bench["started_at"] = (FIRST_NIGHT + timedelta(days=night)).isoformat()
    bench["mount"] |= {"path": "/mnt/data", "type": "nfs4", "options": "rw,nconnect=16"}
    for each in bench["measurements"]:
        value = (100 * read if each["name"] == "read_mb_s" else each["value"]) * noise.gauss(1, 0.02)
        each |= {"value": value, "interval": [0.98 * value, 1.02 * value], "doubt": None, "host_limit": None}
        each |= changes.get(each["name"], {})
    for table in changes.keys() & bench.keys():
        bench[table] |= changes[table]
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "summary.json").write_text(json.dumps(bench))


def save_nights(nights, of=lambda night: {}):
    for night in range(nights):
        save_bench(f"runs/{night:03}", night, **of(night))


def changes_in(history):
    return [(series.metric, change.kind, change.at[:10]) for series in history.series for change in series.changes]


def test_a_step_comes_first_with_what_else_changed_that_night(capsys):
    def of(night):
        slow = {"read": 0.8, "mount": {"options": "rw,nconnect=1"}} if night >= 20 else {}
        # A container has a new name each night, and the kernel was changed long before.
        return slow | {"machine": {"hostname": f"pod-{night}", "system": f"Linux 6.{int(night >= 5)}"}}

    save_nights(30, of)
    status, done = main(["history", "runs", "--json"]), capsys.readouterr()
    first, second = done.err.splitlines()[:2]
    assert first.startswith("SLOWER: read_mb_s fell 2") and first.endswith("% on 2026-01-21")
    assert second.endswith("Also changed then: mount option: nconnect from 16 to 1.")
    history = json.loads(done.out)
    (change,) = [change for series in history["series"] for change in series["changes"]]
    assert (status, history["verdict"], change["change"]) == (0, "slower", approx(-0.2, abs=0.02))
    assert Path("runs/history.html").read_text().count('class="plotly-graph-div"') == len(history["series"]) > 5


def test_a_drift_is_said_and_a_loss_that_came_back_is_no_longer_slower():
    save_nights(40, lambda night: {"read": 1 - night / 160})
    assert repr(feedcheck.history("runs")).startswith("SLOWER: read_mb_s drifted 2")
    save_nights(40, lambda night: {"read": 0.8 if 10 <= night < 20 else 1})
    history = feedcheck.history("runs")
    assert changes_in(history) == [("read_mb_s", "step", "2026-01-11"), ("read_mb_s", "step", "2026-01-21")]
    assert history.verdict == "changed"


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"mount": {"path": "/mnt/other"}}, "/mnt/other"),
        ({"settings": {"block_bytes": 8192}}, "block_bytes 8192"),
        ({"machine": {"hostname": "node2"}}, "host node2"),
        ({"read_mb_s": {"doubt": "Not cold."}}, "read_mb_s (doubtful)"),
    ],
)
def test_unlike_results_are_different_series(other, named):
    save_nights(8, lambda night: {"read": 2, **other} if night >= 4 else {})
    history = feedcheck.history("runs")
    assert [len(series.points) for series in history.series if series.metric == "read_mb_s"] == [4, 4]
    assert history.verdict == "unchanged" and named in history._repr_html_()


def test_a_latency_is_followed_apart_at_each_load():
    light, heavy = {"threads": 2, "value": 1, "interval": [1, 1]}, {"threads": 64, "value": 9, "interval": [9, 9]}
    save_nights(8, lambda night: {"p99_read_ms": heavy if night >= 4 else light})
    history = feedcheck.history("runs")
    assert [series.load for series in history.series if series.metric == "p99_read_ms"] == [1, 2]
    assert not changes_in(history)


def save_acceptance_night(folder, night, read, firmware="9.15", baseline=None, **own):
    shutil.copytree(RELEASED / "acceptance", folder)
    save_bench(folder / "check-01", night, read)
    test = load_acceptance(folder)
    check = test.checks[0].changed(name="<b>reads</b>", files=file_digests(folder / "check-01"), **own)
    check = check.changed(started_at=(FIRST_NIGHT + timedelta(days=night)).isoformat())
    array = test.array.changed(firmware=[firmware])
    save_acceptance(folder, with_digest(test.changed(checks=[check], array=array, baseline=baseline)))


def test_acceptance_tests_add_the_firmware_and_an_edited_one_is_left_out():
    for night in range(7):
        save_acceptance_night(Path(f"runs/{night}"), night, *((0.8, "9.16") if night >= 3 else (1, "9.15")))
    save_bench("runs/6/check-01", 6, read=1)
    history = feedcheck.history("runs")
    assert "Also changed then: array: firmware from 9.15 to 9.16." in repr(history)
    assert [each.folder for each in history.left_out] == ["6"] and "<b>" not in history._repr_html_()
    assert history.figures()["read_mb_s in <b>reads</b> on /mnt/data"].layout.shapes[0].x0.startswith("2026-01-04")


@pytest.mark.parametrize(
    ("nights", "said"),
    [
        ([{}, {}, {}, {"mount": {"path": "/"}}], "has no earlier one"),
        ([{}, {}, {}, {"read_mb_s": {"doubt": "Not cold."}}], "has no earlier one"),
        ([{}, {}, *[{"read": 0.5, "read_mb_s": {"doubt": "Not cold."}}] * 3], "doubtful"),
        ([{}, {"read": 0.5}], "too few results"),
        ([{}, {}, {"read": 0}], "is 0"),
    ],
)
def test_a_loss_that_no_series_can_show_is_unclear(nights, said):
    save_nights(len(nights), nights.__getitem__)
    first = repr(feedcheck.history("runs")).splitlines()[0]
    assert first.startswith("UNCLEAR: the latest ") and said in first


@pytest.mark.parametrize(("own", "said"), [({"run": None}, "was left out"), ({"outcome": "failed"}, "failed")])
def test_a_check_that_last_measured_nothing_or_failed_is_unclear_until_it_passes(own, said):
    for night in range(3):
        save_acceptance_night(Path(f"runs/{night}"), night, 1, **(own if night == 2 else {"outcome": "passed"}))
    history = feedcheck.history("runs")
    assert history.verdict == "unclear" and said in history.unclear_because[0]
    save_acceptance_night(Path("runs/3"), 3, 1, outcome="passed")
    assert feedcheck.history("runs").verdict == "unchanged"


@pytest.mark.parametrize("other", [{"mount": {"path": "/mnt/b"}}, {"machine": {"hostname": "node2"}}])
def test_a_later_result_from_elsewhere_hides_no_loss_until_the_first_place_is_out_of_use(other):
    nights = [{}, other, {"read": 0.5}, *[other] * 4]
    save_nights(4, nights.__getitem__)
    history = feedcheck.history("runs")
    assert history.verdict == "unclear" and "read_mb_s of bench on /mnt/data" in history.unclear_because[0]
    save_nights(7, nights.__getitem__)
    assert feedcheck.history("runs").verdict == "unchanged"


def test_a_later_result_from_another_host_hides_none_that_was_left_out():
    save_nights(6, lambda night: {"machine": {"hostname": f"node{night % 2}"}})
    path = Path("runs/004/summary.json")
    path.write_text(path.read_text().replace('"complete": true', '"complete": false'))
    assert feedcheck.history("runs").unclear_because == ["The latest result of bench was left out."]


def test_a_figure_has_the_name_that_a_comparison_gives_it():
    assert "samples/s at " in feedcheck.history(RELEASED / "run")._repr_html_()


def test_the_baseline_that_the_tests_name_is_taken_from_outside_the_folder():
    save_acceptance_night(folder := Path("baseline").absolute(), 0, 1)
    baseline = Baseline(folder=str(folder), name="", started_at="", digest=None, max_loss=0.1)
    for night in range(1, 7):
        save_acceptance_night(Path(f"runs/{night}"), night, 0.7, baseline=baseline)
    assert [(each.verdict, each.results) for each in map(feedcheck.history, ("runs", "."))] == [("slower", 7)] * 2


def test_the_page_is_never_written_into_a_result(monkeypatch):
    save_acceptance_night(folder := Path("test").absolute(), 0, 1)
    assert feedcheck.history(folder).report() == folder.parent / "history.html"
    monkeypatch.chdir(folder / "check-01")
    assert feedcheck.history(".").report() == folder.parent / "history.html"


def test_damaged_and_unfinished_folders_are_named_and_a_copy_counts_once():
    save_nights(8)
    text = Path("runs/001/summary.json").read_text()
    Path("runs/001/summary.json").write_text(text[:500])
    Path("runs/002/summary.json").write_text(text.replace('"complete": true', '"complete": false'))
    Path("runs/003/summary.json").write_text(text.replace("2026-01-02T", "yesterday"))
    Path("runs/004/summary.json").rename("runs/004/workers.log")
    shutil.copytree("runs/005", "runs/kept/005")
    Path("runs/kept/loop").symlink_to("..")
    history = feedcheck.history("runs")
    assert [each.folder for each in history.left_out] == ["001", "002", "003", "004"]
    assert history.results == 4 and history.table().num_rows == 4 * len(history.series)


def test_the_folders_of_every_release_are_taken():
    history = feedcheck.history(STORED)
    folders = {point.folder for series in history.series for point in series.points}
    assert folders >= {"run", "mpi", "acceptance/check-01", "0.2.0/run", "0.2.0/bench", "0.2.0/acceptance/check-01"}
    assert history.left_out == []


def test_one_result_shows_nothing_and_none_is_refused():
    assert feedcheck.history(RELEASED / "bench").verdict == "unclear"
    for folder in (".", "missing", RELEASED / "bench" / "summary.json"):
        with pytest.raises(feedcheck.InputError, match=Path(folder).absolute().name):
            feedcheck.history(folder)
