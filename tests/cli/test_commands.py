import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import feedcheck
from feedcheck.cli import parsers
from tests.support import cli


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run nowhere", "nowhere: No such file"),
        ("run empty", "feedcheck generate"),
        ("run notes", "no images among 1 file"),
        ("run . ", "inside the dataset"),
        ("run --workload resnet5", "Did you mean resnet50"),
        ("run --workload absent.toml", "absent.toml"),
        ("run --gpu-model a1000", "Did you mean a100"),
        ("run --gpus 0", "1 to 512"),
        ("run --gpus two", "like 1,2,4,8"),
        ("run --duration soon", "like 30"),
        ("run --duration 5 --epochs 2", "Give one of them"),
        ("run --distort", "--decode cpu"),
        ("run --out notes", "overwrites nothing"),
        ("run --gups 4", "--help"),
        ("generate data --size 143", "with its unit"),
        ("generate notes", "did not write"),
        ("report notes", "folder of one run"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix_and_leaves_nothing_behind(arguments, said):
    Path("empty").mkdir()
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("mine")
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert said in done.stderr
    assert sorted(map(str, Path().rglob("*"))) == ["empty", "notes", "notes/todo.txt"]


def test_with_no_data_it_measures_the_local_disk_and_cleans_up(disk, monkeypatch):
    (scratch := disk / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    done = cli("run", "--gpu-model", "v100")  # A disk that starves faster GPUs takes longer to measure.
    assert done.returncode == 0
    answer = "\n".join(done.stdout.splitlines()[:3])
    assert "local disk" in answer and "emulated" in answer
    (summary,) = Path("feedcheck-runs").glob("*/summary.json")
    assert [point["gpus"] for point in json.loads(summary.read_text())["points"]] == [1, 2, 4, 8]
    assert not os.listdir(scratch)


def test_json_is_the_saved_summary_and_a_users_file_cannot_shadow_a_module(in_ram):
    Path("data").symlink_to(in_ram.with_name("images"))
    in_ram.with_name("images").mkdir()
    made = json.loads(cli("generate", "data", "--size", "20 mb", "--format", "images", "--json").stdout)
    Path("queue.py").write_text("raise SystemExit('shadowed')")
    Path("w.toml").write_text("gpu_rate = 100\nbatch_size = 5")
    command = [Path(sys.executable).with_name("feedcheck"), "run", "data", "--workload", "w.toml", "--json"]
    run = json.loads(subprocess.check_output([*command, "--gpus", "2", "--duration", "1", "--out", "out"]))
    assert run == json.loads(Path("out/summary.json").read_text())
    assert (run["dataset"]["samples"], run["dataset"]["bytes"]) == (made["samples"], made["bytes"])
    assert run["points"][0]["demand_mb_s"] == pytest.approx(200 * made["bytes"] / made["samples"] / 1e6)


def test_no_option_drops_its_first_value_for_a_second():
    for parser in parsers()[1].values():
        for option in (each.option_strings[0] for each in parser._actions if each.option_strings and each.nargs != 0):
            with pytest.raises(feedcheck.InputError, match=f"{option} is given twice.*commas"):
                parser.parse_args([option, "1", f"{option}=2"])


def test_a_switch_is_refused_beside_its_opposite():
    actions = ((parser, each.option_strings) for parser in parsers()[1].values() for each in parser._actions)
    switches = [(parser, both) for parser, both in actions if len(both) == 2 and both[1].startswith("--no-")]
    assert switches
    for parser, both in switches:
        with pytest.raises(feedcheck.InputError, match="are both given"):
            parser.parse_args(both)
