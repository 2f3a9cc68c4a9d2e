"""A login node and several hosts, which `with-hosts` makes. A test stays outside them, and runs commands inside."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_ROOT = Path(__file__).parents[2]
#: What the rig sets for its commands.
_VARIABLES = ("PATH", "SLURM_CONF", "LD_LIBRARY_PATH")


class Hosts:
    def __init__(self, rig):
        self._rig = psutil.Process(rig.pid)
        self._login = next(each for each in self._rig.children(recursive=True) if each.name() == "cat")
        self._own = set(self._rig.children(recursive=True))
        self._variables = {name: value for name, value in self._login.environ().items() if name in _VARIABLES}

    @property
    def on_login_node(self):
        """The words to put before a command."""
        return [
            "nsenter",
            "--target",
            str(self._login.pid),
            "--net",
            "--uts",
            "--mount",
            "--pid",
            f"--wdns={Path.cwd()}",
        ]

    def start(self, *command, **variables):
        own = self._variables | {"PYTHONPATH": str(_ROOT), "COLUMNS": "200"}
        line, pipe = [*self.on_login_node, *map(str, command)], subprocess.PIPE
        return subprocess.Popen(line, stdout=pipe, stderr=pipe, text=True, env=os.environ | own | variables)

    def run(self, *command, **variables):
        process = self.start(*command, **variables)
        out, err = process.communicate(timeout=300)
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def processes(self):
        """Those on any of its hosts that are not the rig's own."""
        found, inside = [], os.readlink(f"/proc/{self._login.pid}/ns/pid")
        for each in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{each.pid}/ns/pid") == inside and each.status() != psutil.STATUS_ZOMBIE:
                    found.append(each)
        return set(found) - self._own

    def follower(self, rank):
        ranks = (each for each in self.processes() if "mpi.rank" in " ".join(each.cmdline()[:3]))
        return next(each for each in ranks if each.environ().get("OMPI_COMM_WORLD_RANK") == str(rank))


@contextmanager
def hosts(count, slurm=False):
    if os.geteuid() or not all(map(shutil.which, ["ip", "ssh", "apt-get"])):
        (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)(
            "needs root, Debian, iproute2 and ssh"
        )
    command = [Path(__file__).with_name("with-hosts"), *["--slurm"] * slurm, str(count), "cat"]
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, bufsize=0) as rig:
        rig.stdin.write(b"ready\n")
        assert rig.stdout.readline() == b"ready\n"
        yield Hosts(rig)
