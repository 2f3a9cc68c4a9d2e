"""Before mpirun starts: finds out whether each host can be reached and has this feedcheck, and on which network.

mpirun would stop at the first bad host, in words that do not name the cure, or else hang.
"""

import inspect
import ipaddress
import json
import os
import shlex
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedcheck.base.errors import InputError
from feedcheck.base.host_names import fold_names
from feedcheck.base.processes import python_running
from feedcheck.base.secrets import environment_without_logins
from feedcheck.base.units import plural
from feedcheck.runtime.mpi import self_report

#: It never prompts, and leaves the checking of host keys as the user has set it.
SSH = ("ssh", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=8")
_SRUN = ("srun", "--nodes=1", "--ntasks=1", "--overlap", "--mpi=none", "--nodelist")
_AT_ONCE, _ANSWER_S = 64, 30.0
_SSH_FAILED, _NOT_FOUND = 255, (126, 127)


@dataclass(frozen=True)
class Seen:
    """What `self_report` prints."""

    hostname: str
    #: Of feedcheck, Python and the mpi extra. What is not installed is left out.
    versions: dict[str, str]
    #: Its IPv4 addresses, each with its network's mask.
    interfaces: list[str]
    #: The address at which ssh reached it, if ssh did.
    reached_at: str | None
    #: Whether it is the coordinator's host, under whatever name.
    is_this_host: bool = False


class Problem(NamedTuple):
    what: str
    #: It takes one host's name, for the command.
    cure: Callable[[str], str]


def look_at_hosts(names: Sequence[str], by_slurm: bool) -> dict[str, Seen]:
    """Gives what each host says of itself. It raises one error that names every bad host."""
    own = Seen(**self_report.report())
    pool = ThreadPoolExecutor(_AT_ONCE)
    started: list[subprocess.Popen[str]] = []
    try:
        found = dict(zip(names, pool.map(lambda name: _look_at(name, own, by_slurm, started), names), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in started:
            process.terminate()
    if problems := {name: each for name, each in found.items() if isinstance(each, Problem)}:
        raise InputError(_in_words(problems, len(names)))
    seen = {name: each for name, each in found.items() if isinstance(each, Seen)}
    _require_distinct(seen)
    return seen


def _names_this_host(name: str) -> bool:
    return name.lower() in ("localhost", socket.gethostname().lower(), socket.gethostname().lower().partition(".")[0])


def _look_at(name: str, own: Seen, by_slurm: bool, started: "list[subprocess.Popen[str]]") -> Seen | Problem:
    if _names_this_host(name):
        return replace(own, is_this_host=True)
    # The program goes in on stdin, so that no remote shell has to parse it.
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    program = f"{python_running(f'sys.path[:0] = {paths!r}')[-1]}\n{inspect.getsource(self_report)}"
    command = [*_SRUN, name, sys.executable, "-"] if by_slurm else [*SSH, name, shlex.join([sys.executable, "-"])]
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, errors="replace", env=environment_without_logins()
        )
    except FileNotFoundError:
        raise InputError(f"--hosts needs {command[0]}, which is not on the PATH. Install it.") from None
    started.append(process)
    try:
        printed, complaint = process.communicate(program, _ANSWER_S)
    except subprocess.TimeoutExpired:
        hung = f"gave no answer in {_ANSWER_S:g} s"
        return Problem(hung, lambda host: f"Look for a hung mount or a full host, with ssh {host} uptime")
    # A login script may print lines of its own.
    if (answer := printed.rpartition(self_report.MARK))[1]:
        seen = Seen(**json.loads(answer[2].splitlines()[0]))
        is_this_host = (seen.hostname, seen.interfaces) == (own.hostname, own.interfaces)
        return version_problem(seen.versions, own.versions) or replace(seen, is_this_host=is_this_host)
    return failure_problem(name, process.returncode, complaint, by_slurm)


def version_problem(versions: dict[str, str], wanted: dict[str, str]) -> Problem | None:
    for package, version in wanted.items():
        if package not in versions:
            return Problem(f"lacks {package} in {sys.prefix}", _how_to_install)
        if versions[package] != version:
            return Problem(f"has {package} {versions[package]}, and this host has {version}", _how_to_install)
    return None


def failure_problem(name: str, status: int, complaint: str, by_slurm: bool) -> Problem:
    """Takes the exit status of ssh or srun, and what it printed."""
    last = complaint.strip().rpartition("\n")[2].strip().rstrip(".")[:200]
    if (status in _NOT_FOUND and not by_slurm) or (sys.executable in complaint and "No such file" in complaint):
        return Problem(f"lacks feedcheck, at {sys.executable}", _how_to_install)
    if by_slurm:
        return Problem(f"cannot be reached by srun ({last.replace(name, 'it')})", "See scontrol show node {}".format)
    if status != _SSH_FAILED:
        return Problem(f"cannot run Python ({last})", lambda host: f"Try ssh {host} {sys.executable} --version")
    if "HAS CHANGED" in complaint:
        cure = "Ask its administrator why. If that is in order, run ssh-keygen -R {0}, and then ssh {0}"
        return Problem("has another ssh host key than before", cure.format)
    if "Host key verification failed" in complaint:
        return Problem("has an ssh host key that is not known here", "Run ssh {} once, and check its key".format)
    if "Permission denied" in complaint:
        return Problem("does not let you in without a password", "Run ssh-copy-id {}, or ssh-add".format)
    if "Could not resolve" in complaint:
        cure = "Check the name, with getent hosts {0}. If you meant a file, write ./{0}"
        return Problem("is not a known host", cure.format)
    reason = last.rpartition(": ")[2].replace(name, "it")
    return Problem(f"cannot be reached ({reason})", "Check it with ssh {} true, or leave it out of --hosts".format)


def _how_to_install(host: str) -> str:
    """Every host needs feedcheck at the same path as here."""
    if sys.prefix != sys.base_prefix:
        return f"Copy this install to the same path: {shlex.join(['rsync', '-aR', sys.prefix, f'{host}:/'])}"
    wanted = f"'feedcheck[mpi]=={self_report.report()['versions']['feedcheck']}'"
    return f"Run {shlex.join(['ssh', host, f'{sys.executable} -m pip install {wanted}'])}"


def _in_words(problems: dict[str, Problem], hosts: int) -> str:
    alike = defaultdict(list)
    for name, problem in problems.items():
        alike[problem.what].append(name)
    sentences = [
        f"{fold_names(names)}: {'each ' * (len(names) > 1)}{what}. {problems[names[0]].cure(names[0])}"
        + (" (and so for the others)." if len(names) > 1 else ".")
        for what, names in alike.items()
    ]
    return " ".join([f"{len(problems):,} of {plural(hosts, 'host')} cannot take part.", *sentences])


def _require_distinct(seen: dict[str, Seen]) -> None:
    """A server that is named twice would be counted twice."""
    first_names: dict[tuple[str, ...], str] = {}
    for name, each in seen.items():
        if (first := first_names.setdefault((each.hostname, *each.interfaces), name)) != name:
            raise InputError(f"--hosts: {first} and {name} are one machine, {each.hostname}. Name it once.")


def networks_to(hosts: dict[str, Seen]) -> list[str]:
    """Gives the networks on which the hosts were reached. MPI would also try those that lead nowhere, as docker0."""
    networks, own = set(), Seen(**self_report.report())
    for name, other in ((name, each) for name, each in hosts.items() if not each.is_this_host):
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            address = other.reached_at or socket.gethostbyname(name)
            probe.connect((address, 22))  # Chooses the route, and sends nothing.
            for host, used in ((other, address), (own, probe.getsockname()[0])):
                interfaces = map(ipaddress.ip_interface, host.interfaces)
                networks |= {str(each.network) for each in interfaces if str(each.ip) == used}
    return sorted(networks)
