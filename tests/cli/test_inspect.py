import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import feedcheck
from tests.brief import command_for
from tests.support import cli, files_in, wait_until


def test_inspect_describes_the_data_and_its_mount_and_changes_nothing(in_ram):
    before = [(path, path.stat().st_mtime_ns) for path in files_in(in_ram)]
    done = cli("inspect", in_ram, "--gpus", 32, "--json")
    found = json.loads(done.stdout)
    assert (found["dataset"]["files"], found["dataset"]["bytes"]) == (16, sum(p.stat().st_size for p, _ in before))
    assert found["mount"]["type"] == "tmpfs" and "rw" in found["mount"]["options"]
    assert [warning["code"] for warning in found["warnings"]] == ["few-shards", "fits-in-ram"]
    assert before == [(path, path.stat().st_mtime_ns) for path in files_in(in_ram)] and not files_in(".")


def test_mirrors_must_hold_the_same_files(few_shards, few_images):
    with pytest.raises(feedcheck.InputError, match="missing, or not the size of"):
        feedcheck.run([few_shards, few_images], mirrors=True, progress=False)


@pytest.mark.parametrize("kind", ["tfrecord", "webdataset gzip", "parquet", "files", "images"])
def test_verify_passes_whole_data_and_names_a_harmed_file(small, kind):
    bad = max(files_in(shutil.copytree(small(kind), "data")), key=lambda path: path.stat().st_size).resolve()
    whole = bytearray(bad.read_bytes())
    whole[len(whole) // 2] ^= 1
    bad.write_bytes(whole[: len(whole) // 2] if kind == "images" else whole)
    done = cli("inspect", "data", "--verify", "--json")
    assert (done.returncode, {each["path"] for each in json.loads(done.stdout)["damaged"]}) == (1, {str(bad)})


def test_a_run_skips_an_unreadable_file_and_one_that_vanishes_and_keeps_its_demand(few_images, disk):
    if os.geteuid():
        pytest.skip("needs root, to become another user")
    unreadable, vanishing, *_ = files_in(data := shutil.copytree(few_images, disk / "messy"))
    unreadable.chmod(0)
    # Root without these capabilities is refused like anyone else.
    run = command_for(data, gpus=1, gpu_rate=300, batch_size=8, duration=2, out="out")
    with subprocess.Popen(["setpriv", "--bounding-set=-dac_override,-dac_read_search", *run]) as job:
        wait_until(Path("out/summary.json").exists)
        vanishing.unlink()
    run = feedcheck.load("out")
    assert job.returncode == 0 and {each.path for each in run.damaged} == {str(unreadable), str(vanishing)}
    assert run.points[0].read_mb_s == pytest.approx(300 * 0.1096 * run.points[0].utilization, rel=0.15)
