"""Each guide is followed, with a rig in place of /mnt/data, and must give the output that it shows."""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import feedcheck
from tests.rigs import torch_job_path
from tests.rigs.contract import nightly_spec
from tests.rigs.fake_nvidia import H100
from tests.rigs.hosts import hosts
from tests.support import cli

GUIDES = Path(__file__).parent.parent / "docs" / "guides"
_PROGRAMS = Path(sys.executable).parent
_BLOCK = re.compile(r"(?:`(?P<name>[\w.]+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.DOTALL)


def follow(guide, mount="/mnt/data", shell=("sh",), programs=_PROGRAMS):
    """Gives each output that the guide shows, with what the block before it really printed."""
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "COLUMNS": "120"}
    variables, printed, outputs = {}, "", []
    for block in _BLOCK.finditer((GUIDES / f"{guide}.md").read_text()):
        text = block["text"].replace("/mnt/data", str(mount)).replace("dgx[01-08]", "node[1-8]")
        if block["kind"] == "toml":
            Path(block["name"]).write_text(text)
        elif block["kind"] == "sh":
            done = subprocess.run([*shell, "-ec", text], capture_output=True, text=True, env=environment)
            # A watch leaves stdout to its job. Status 1 is "failed" or "starved", and 3 "inconclusive".
            printed = done.stdout or done.stderr
            assert done.returncode in (0, 1, 3) and "Traceback" not in done.stderr, done.stderr
        elif block["kind"] == "python":
            with redirect_stdout(io.StringIO()) as stdout:
                exec(text, variables)
            printed = stdout.getvalue()
        else:
            outputs.append((text, printed))
    assert outputs
    return outputs


def assert_lines_are_printed(shown, printed, without=r"\s"):
    """A line of "..." stands for lines that are left out, and a long line may be folded."""
    printed = re.sub(without, "", printed)
    for line in shown.splitlines():
        assert re.sub(without, "", line.removesuffix("...")) in printed, line


@pytest.mark.parametrize("guide", ["size-and-plan", "jupyter-study"])
def test_a_guide_that_only_calculates_prints_exactly_what_it_shows(guide):
    for shown, printed in follow(guide):
        assert_lines_are_printed(shown, printed)


def assert_answers_agree(outputs):
    """Measured figures differ from one run to the next, so only the words of each answer's first line are compared."""
    for shown, printed in outputs:
        assert_lines_are_printed(shown.splitlines()[0], printed, without=r"[\s\d.,]")


@pytest.mark.bench
def test_the_guide_to_accepting_storage_ends_in_a_page_to_sign(slow_storage, disk, monkeypatch):
    """It runs on eight hosts, after a plain install with pipx, and with the system's MPI hidden on all of them."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run(
        [_PROGRAMS / "uv", "pip", "install", "-q", "--python", sys.executable, "--target=pipx", "pipx"], check=True
    )
    places = {"PIPX_HOME": os.path.abspath("home"), "PIPX_BIN_DIR": os.path.abspath("bin"), "PYTHONPATH": "pipx"}
    pipx = [sys.executable, "-m", "pipx", "install", f"{GUIDES.parents[1]}[mpi]"]
    subprocess.run(pipx, env=os.environ | places | {"PIPX_MAN_DIR": os.path.abspath("man")}, check=True)
    hide = 'for each in /usr/bin/mpirun /usr/bin/orte* /usr/lib/*/libmpi.so*; do mount --bind /dev/null "$each"; done'
    (folder := disk / "guide").mkdir()
    with slow_storage(folder, 200, write_rate=80) as storage, hosts(8) as rig:
        for shell in (["sh", "-c"], *(["ssh", f"node{number}"] for number in range(1, 9))):
            rig.run(*shell, hide)
        outputs = follow("accept-storage", storage.path, [*rig.on_login_node, "sh"], os.path.abspath("bin"))
    assert_answers_agree(outputs)
    print(*(printed for _, printed in outputs))
    assert [
        (check.outcome, len(feedcheck.load(f"row7/{check.run}").hosts)) for check in feedcheck.load("row7").checks
    ] == [("failed", 8), ("passed", 8)]
    assert "Example Storage" in Path("row7/sign-off.html").read_text()


@pytest.mark.bench
@pytest.mark.alone
def test_the_guide_to_a_nightly_check_finds_a_loss(slow_storage, store):
    """Its two commands run on two rigs, of which the second is a fifth slower."""
    *commands, shown = (block["text"] for block in _BLOCK.finditer((GUIDES / "nightly-check.md").read_text()))
    for command, speed in zip(commands, (1, 0.8), strict=True):
        with slow_storage(store, 60 * speed, write_rate=40 * speed) as storage:
            Path("nightly.toml").write_text(nightly_spec(storage.path))
            done = cli(*command.split()[1:])
    assert done.returncode == 1 and not os.listdir(store)
    assert_lines_are_printed(shown, done.stdout, without=r"[\s\d.,]")


@pytest.mark.bench
@pytest.mark.alone
def test_the_guide_to_a_slow_job_cures_it_and_replays_it(slow_storage, images, fake_gpus):
    fake_gpus.install(H100 | {"utilization": 0})
    Path("train.py").symlink_to(torch_job_path)
    with slow_storage(images, 60, open_ms=40) as storage:
        assert_answers_agree(follow("slow-job", storage.path))


@pytest.mark.bench
def test_the_guide_to_kv_cache_offload_gets_a_no_and_then_a_yes(slow_storage, store):
    with slow_storage(store, 200, write_rate=200) as storage:
        outputs = follow("kv-cache", storage.path)
    # "Offload" opens a no and "Loading" a yes. A busy test host may turn the yes into a no that says so.
    assert [shown.split()[1] for shown, _ in outputs] == ["Offload", "Loading"]
    (_, no), (_, yes) = outputs
    assert "MEASURED: Offload" in no and re.search("MEASURED: (Loading is|Offload .* from this test host)", yes)
