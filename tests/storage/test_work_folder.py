import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from feedcheck.base.progress import ignore
from feedcheck.storage import work_folder
from feedcheck.storage.work_folder import WorkFolder


@pytest.fixture
def abandoned():
    folder = WorkFolder.new_in(os.getcwd())
    code = f"from feedcheck.storage.work_folder import *; claim({folder!r})"
    subprocess.run([sys.executable, "-c", code], check=True)
    return folder


def test_a_folder_that_is_held_is_not_abandoned_but_one_whose_process_has_gone_is(abandoned):
    marker = work_folder.claim(held := WorkFolder.new_in(os.getcwd()))
    assert set(work_folder.folders_in(os.getcwd(), ignore)) == {held, abandoned}
    assert work_folder.is_abandoned(abandoned) and not work_folder.is_abandoned(held)
    os.close(marker)


@pytest.mark.parametrize(
    "change",
    [{"hostname": "elsewhere"}, {"process_table": "another boot"}, {"process_table": None}, {"someone": "else"}],
)
def test_a_marker_from_a_host_whose_locks_are_unseen_or_of_another_shape_proves_nothing(abandoned, change):
    marker = Path(abandoned.marker)
    marker.write_text(json.dumps(json.loads(marker.read_text()) | change))
    assert not work_folder.is_abandoned(abandoned)


def test_a_running_process_keeps_its_folder_though_its_lock_is_unseen_but_a_reused_pid_does_not():
    os.close(work_folder.claim(held := WorkFolder.new_in(os.getcwd())))
    assert not work_folder.is_abandoned(held)
    marker = Path(held.marker)
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"started_at": 1}))
    assert work_folder.is_abandoned(held)


@pytest.mark.parametrize("own_proc", [["--mount-proc"], []])
def test_from_another_pid_namespace_a_running_process_is_not_taken_to_have_ended(own_proc):
    container = ["unshare", "--map-root-user", "--pid", "--fork", *own_proc]
    if subprocess.run([*container, "true"], check=False).returncode:
        pytest.skip("It needs namespaces.")
    os.close(work_folder.claim(held := WorkFolder.new_in(os.getcwd())))
    code = f"from feedcheck.storage.work_folder import *; print(is_abandoned({held!r}))"
    assert subprocess.check_output([*container, sys.executable, "-c", code], text=True) == "False\n"


def test_folders_that_only_look_like_ours_are_not_found(abandoned):
    os.rename(abandoned.path, "feedcheck-bench-0123456789ab")
    os.symlink("feedcheck-bench-0123456789ab", abandoned.path)
    os.mkdir("feedcheck-bench-results")
    assert list(work_folder.folders_in(os.getcwd(), ignore)) == []


def test_removing_spares_what_others_put_in_the_folder_and_follows_no_link(abandoned):
    os.mkdir("theirs")
    os.mkdir(abandoned.inside("server"))
    spared = [Path("theirs", abandoned.name("data")), Path(abandoned.inside("server"), "notes.txt")]
    for path in (*spared, Path(abandoned.inside("server", "data"))):
        path.touch()
    os.symlink(os.path.abspath("theirs"), abandoned.inside("link"))
    assert "notes.txt" in work_folder.remove(abandoned, ignore)
    assert {path.absolute() for path in Path().rglob("*") if not path.is_dir()} == {x.absolute() for x in spared}
