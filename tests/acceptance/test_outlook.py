"""What is found out before anything is measured."""

import json
import os
from pathlib import Path

import pytest

import feedcheck
from feedcheck.acceptance.record import Outlook
from feedcheck.reports.dry_run import answer_of
from tests.support import cli

#: Two GPUs that ask for about 70 MB/s of these shards.
GPUS = "gpus = 2\ngpu_rate = 312.5\n"


def write_spec(*checks):
    Path("spec.toml").write_text("".join(f"[[check]]\n{check}\n" for check in checks))
    return "spec.toml"


def test_a_dry_run_tells_of_every_check_and_runs_and_leaves_nothing(few_shards, disk, in_ram):
    data, writes = f'data = "{few_shards}"\n{GPUS}', f'data = "{Path.cwd()}"\ntest = "write"\nmin_write_mb_s = 1\n'
    expected = {
        f'{data}duration = "1h"\n[[check.event]]\nat = 5\ncommand = "touch ran"': (None, ""),
        f"{data}min_read_mb_s = 100": ("invalid", "demand of 2 GPUs is only"),
        f"{data}min_samples_per_s = 700": ("invalid", "only 625 samples/s"),
        f'{data}min_working_set = "1GB"': ("invalid", "has only 1"),
        f"{data}duration = 1": ("invalid", "cannot be decided"),
        f"{data}servers = 8": ("invalid", "is for 8 servers"),
        f'{data}mount_type = "nfs"': ("failed", "is mounted"),
        f'data = "{in_ram}"\n{GPUS}': ("inconclusive", "cannot be proven"),
        f'{writes}size = "900 TB"': ("invalid", "is free"),
        f'data = "{disk}/none"\n{GPUS}': ("invalid", "No such file"),
    }
    done = cli("accept", write_spec(*expected), "--dry-run", "--allow-commands", "--json")
    found = json.loads(done.stdout)
    for check, (outcome, said) in zip(found["checks"], expected.values(), strict=True):
        assert check["outcome"] == outcome and said in (check["reason"] or ""), check
    assert (done.returncode, found["ready"], os.listdir()) == (2, False, ["spec.toml"])
    assert 3600 < found["checks"][0]["estimated_s"] < 3700 and "runs: touch ran" in done.stderr


def test_a_real_run_refuses_the_last_check_before_it_measures_the_first(few_shards):
    data = f'data = "{few_shards}"\n{GPUS}'
    with pytest.raises(feedcheck.InputError, match="check 2: min_read_mb_s cannot be met"):
        feedcheck.accept(write_spec(f'{data}duration = "8h"', f"{data}min_read_mb_s = 100"), progress=False)
    assert os.listdir() == ["spec.toml"]


def test_a_dry_run_states_the_servers_and_a_paced_load():
    keys = f'data = "{Path.cwd()}"\ntest = "write"\nrate = "20 MB/s"\nmin_write_mb_s = 1'
    found = feedcheck.accept(write_spec(keys), dry_run=True, progress=False).to_dict()
    said = " ".join(answer_of(Outlook.model_validate(found | {"hosts": ["n1", "n2"]})).lines)
    assert "It tests 2 servers: n[1-2]." in said and "is paced at 20 MB/s on each server." in said
    assert "as fast as it can" not in said


def test_a_dry_run_says_that_a_small_write_test_writes_far_more_than_its_size():
    keys = f'data = "{Path.cwd()}"\ntest = "write"\nsize = "4 MB"\nmin_write_mb_s = 1'
    assert "overwrites its own files as fast as it can" in str(feedcheck.accept(write_spec(keys), dry_run=True))
