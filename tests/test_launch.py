"""No Docker or Kubernetes runs here, so of those examples this checks only what they ask. Slurm is real."""

import errno
import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

import feedcheck
from feedcheck.base.errors import HostFault, bugs_as_faults, reworded
from feedcheck.base.own_files import replace_file
from feedcheck.catalogs import shipped
from feedcheck.cli import parsers
from tests.rigs.hosts import hosts
from tests.support import FEEDCHECK, cli

LAUNCH = shipped("pipelines") / "launch"
SERVICE, TIMER = "feedcheck-nightly.service", "feedcheck-nightly.timer"


def test_the_slurm_script_gives_accept_the_allocation():
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    slurm = {"PATH": path, "SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "node[2-1]"}
    command = ["bash", LAUNCH / "accept.sbatch", "my spec.toml"]
    done = subprocess.run(command, env=os.environ | slurm, capture_output=True, text=True)
    assert done.returncode == 2 and "--hosts: 'slurm' has a bad range in 'node[2-1]'" in done.stderr


@pytest.mark.parametrize(
    ("options", "hosts", "junit"),
    [
        ([], "slurm", "feedcheck-7.xml"),
        (["--junit", "my own.xml"], "slurm", "my own.xml"),
        (["--hosts=a"], "a", "feedcheck-7.xml"),
    ],
)
def test_the_users_options_replace_those_of_the_slurm_script(options, hosts, junit):
    Path("feedcheck").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    Path("feedcheck").chmod(0o755)
    command, slurm = ["/bin/bash", LAUNCH / "accept.sbatch", "spec.toml", *options], {"PATH": ".", "SLURM_JOB_ID": "7"}
    parsed = parsers()[0].parse_args(subprocess.check_output(command, env=slurm, text=True).splitlines())
    assert (parsed.hosts, parsed.junit) == (hosts, junit)


def documents(name):
    return list(yaml.safe_load_all((LAUNCH / name).read_text()))


def test_the_job_mounts_its_claims_and_gives_arguments_that_feedcheck_takes():
    (job,), claims = documents("job.yaml"), [*documents("data-claim.yaml"), *documents("results-claim.yaml")]
    pod = job["spec"]["template"]["spec"]
    used = [each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert used == [claim["metadata"]["name"] for claim in claims]
    assert {each["metadata"]["namespace"] for each in (job, *claims)} == {"default"}
    assert "/spec/spec.toml: No such file" in cli(*pod["containers"][0]["args"]).stderr


def test_no_example_can_delete_or_change_a_dataset():
    (job,) = documents("job.yaml")
    assert job["kind"] == "Job" and job["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"]
    lines = [line for path in LAUNCH.iterdir() for line in path.read_text().splitlines()]
    imports = [line for line in lines if "tridentctl import" in line]
    assert imports and all("--no-manage" in line for line in imports)


def test_the_cron_job_runs_alone_ends_in_time_and_mounts_no_dataset():
    ((cron,), (claim,)) = documents("cronjob.yaml"), documents("results-claim.yaml")
    job = cron["spec"]["jobTemplate"]["spec"]
    pod = job["template"]["spec"]
    assert (cron["spec"]["concurrencyPolicy"], job["backoffLimit"], pod["restartPolicy"]) == ("Forbid", 0, "Never")
    assert job["activeDeadlineSeconds"] <= 3600 and pod["securityContext"] == {"runAsUser": 1000}
    used = [each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert used == ["feedcheck-scratch", claim["metadata"]["name"]]
    (container,) = pod["containers"]
    mounted = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert list(mounted) == [each["name"] for each in pod["volumes"]]
    assert f'data = "{mounted["scratch"]}"' in (LAUNCH.parent / "specs" / "nightly.toml").read_text()
    assert parsers()[0].parse_args(container["args"]).baseline == "/results/baseline"


def test_the_timers_service_gives_arguments_that_feedcheck_takes():
    (command,) = re.findall("^ExecStart=(.*)", (LAUNCH / SERVICE).read_text().replace("\\\n", ""), re.MULTILINE)
    assert parsers()[0].parse_args(command.split()[1:]).baseline == "/var/lib/feedcheck/baseline"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_takes_the_timer_and_its_service():
    for name in (SERVICE, TIMER):
        Path(name).write_text((LAUNCH / name).read_text().replace("/usr/local/bin/feedcheck", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", f"./{SERVICE}", f"./{TIMER}"], capture_output=True, text=True)
    assert done.returncode == 0 and "feedcheck-nightly" not in done.stderr


def prolog(script, **variables):
    """Gives its status, with a shell script in place of feedcheck. That gets the folder for its results as $4."""
    for name, text in (("feedcheck", script), ("logger", "")):
        Path(name).write_text(f"#!/bin/sh\n{text}")
        Path(name).chmod(0o755)
    own = {"PATH": os.getcwd(), "STATE": os.getcwd(), "USER": pwd.getpwuid(os.getuid()).pw_name} | variables
    return subprocess.run([LAUNCH / "prolog.sh"], env={f"FEEDCHECK_{key}": x for key, x in own.items()}).returncode


def throw(error):
    raise error


def ending(status, *checks):
    """Each check is an outcome, or else whose fault stopped it."""
    results = [{"outcome": "fault", "fault_of": x} if x in ("storage", "host") else {"outcome": x} for x in checks]
    record = json.dumps({"checks": results}, indent=2)
    return f'mkdir "$4" && echo {shlex.quote(record)} >"$4/acceptance.json" && exit {status}'


@pytest.mark.parametrize(
    ("script", "variables", "drains"),
    [
        ("exit 0", {}, False),
        (ending(1, "failed"), {}, True),
        ("exit 1", {}, False),
        ("exit 2", {}, False),
        ("exit 3", {}, False),
        ("exit 3", {"DRAIN_ON": "fault inconclusive"}, True),
        (ending(4, "storage"), {}, True),
        (ending(4, "passed"), {}, False),
        ("exit 4", {}, False),
        (ending(4, "host"), {}, False),
        (ending(4, "host"), {"DRAIN_ON": "error"}, True),
        (ending(4, "host", "storage"), {}, True),
        (ending(4, "host", "failed"), {}, True),
        (ending(4, "storage", "failed"), {"DRAIN_ON": "failed"}, True),
        (ending(2, "invalid", "failed"), {}, True),
        ("exec sleep 60", {"MOST_S": "0.1"}, True),
        (ending(4, "storage"), {"USER": "no-such-user"}, False),
        (ending(4, "storage"), {"STATE": "missing"}, False),
        (ending(4, "storage"), {"LEAST_FREE_KB": str(10**15)}, False),
    ],
)
def test_the_prolog_drains_a_node_only_for_what_the_operator_chose(script, variables, drains):
    assert prolog(script, **variables) == drains


@pytest.mark.parametrize(
    ("trouble", "is_the_hosts"),
    [
        (lambda: os.strerror(None), True),
        (lambda: replace_file(Path("missing/summary.json"), b""), True),
        *((partial(throw, OSError(code, "")), code != errno.EIO) for code in (errno.EMFILE, errno.ENFILE, errno.EIO)),
    ],
)
def test_a_fault_of_the_host_is_told_from_the_storages_even_if_a_worker_sends_it(trouble, is_the_hosts):
    with pytest.raises(feedcheck.Fault) as raised, bugs_as_faults("this check"):
        trouble()
    assert isinstance(reworded(raised.value, "On node2: it broke."), HostFault) == is_the_hosts


def test_the_prolog_checks_before_each_job_until_it_has_passed_and_keeps_the_latest_results():
    fault = ending(4, "storage")
    assert [prolog(script) for script in (fault, "exit 2", fault, ending(0, "passed"), fault)] == [1, 0, 1, 0, 0]
    assert ["passed" in path.read_text() for path in Path().rglob("acceptance.json")] == [True]


def accepted_on_two_hosts(slow_storage, shards, *command, slurm=False):
    """Two GPUs on each host need 137 MB/s, of the 100 that they share."""
    with slow_storage(shards, 100) as storage, hosts(2, slurm) as rig:
        load = "gpus = 2\ngpu_rate = 312.5\nbatch_size = 16\nthreads = 2\nduration = 5"
        Path("spec.toml").write_text(f'[[check]]\ndata = "{storage.path}"\n{load}')
        done = rig.run(*command, "spec.toml", "--out", "out")
    assert done.returncode == 1, done.stderr
    run = feedcheck.load("out/check-01")
    assert [(host.name, host.machine.hostname) for host in run.hosts] == [("node1", "node1"), ("node2", "node2")]
    assert (run.machine.hostname, run.verdict, run.cause, run.points[0].gpus) == ("node1", "starved", "bandwidth", 4)
    assert run.points[0].utilization == pytest.approx(0.73, abs=0.1)


@pytest.mark.slow
def test_an_acceptance_test_runs_on_two_hosts_from_a_login_node(slow_storage, shards):
    accepted_on_two_hosts(slow_storage, shards, "feedcheck", "accept", "--hosts", "node[1-2]")


@pytest.mark.bench
def test_an_acceptance_test_runs_under_the_users_own_mpirun(slow_storage, shards):
    mpirun = "/usr/bin/mpirun --allow-run-as-root --mca btl_tcp_if_include eth0 --mca oob_tcp_if_include eth0"
    placing = "--bind-to none --host node1,node2"
    accepted_on_two_hosts(slow_storage, shards, *f"{mpirun} {placing}".split(), *FEEDCHECK, "accept", "--mpi")


@pytest.mark.bench
def test_the_slurm_script_runs_an_acceptance_test_on_two_nodes(slow_storage, shards):
    accepted_on_two_hosts(slow_storage, shards, "sbatch", "--wait", "--nodes", 2, LAUNCH / "accept.sbatch", slurm=True)
    assert 'failures="1"' in next(Path().glob("feedcheck-*.xml")).read_text()


@pytest.mark.bench
def test_an_allocation_is_tested_from_the_login_node(slow_storage, shards):
    command = ["salloc", "--nodes", 2, "feedcheck", "accept", "--hosts", "slurm"]
    accepted_on_two_hosts(slow_storage, shards, *command, slurm=True)
