"""In the coordinator, for `--hosts`: starts Open MPI's mpirun, and is joined to its relay rank by a private socket.

The coordinator is no rank itself. So it outlives mpirun, which ends every rank as soon as one has died, and can then
save what it has and name the host.
"""

import os
import re
import select
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from feedcheck.base.errors import HostFault, InputError
from feedcheck.base.extras import MPI, install_line
from feedcheck.base.host_names import fold_names, slurm_allocation
from feedcheck.base.processes import end_processes, python_running
from feedcheck.base.secrets import environment_without_logins
from feedcheck.runs.environment_record import Machine
from feedcheck.runtime.channel import Channel
from feedcheck.runtime.mpi.communicator import launched_ranks, own_mpi_prefix
from feedcheck.runtime.mpi.dispatcher import Dispatcher
from feedcheck.runtime.mpi.first_look import SSH, Seen, look_at_hosts, networks_to
from feedcheck.runtime.mpi.variables import set_variables, variables_for_readers

_RANK = "from feedcheck.runtime.mpi.rank import main; main(sys.argv[1])"
#: Has mpirun wind everything up if the coordinator is killed.
_MPIRUN = "from feedcheck.base.processes import exec_until_parent_dies; exec_until_parent_dies(sys.argv[1:])"
#: Open MPI's own way to name the network. If the user has set it, it holds for the daemons too.
_NETWORK = "OMPI_MCA_btl_tcp_if_include"
#: A follower needs these in order to start. mpirun takes only their names.
_AT_START = ("PYTHONPATH", "LD_LIBRARY_PATH")
#: How the relay and Open MPI name a follower that has died, and a host whose daemon has.
_DEAD_RANK = re.compile(r"(?:MPI lost rank |process rank |Process name: +\[\S+,)([1-9]\d*)")
_DEAD_NODE = re.compile(r"Remote daemon: .* on node (\S+)|srun: error: (\S+): task \d+: (?:Killed|Exited)")
#: An ssh to a lost host ends after 15 minutes, even if the coordinator was killed and so cannot end it.
_KEEP_ALIVE = ("-o", "ServerAliveInterval=60", "-o", "ServerAliveCountMax=15")
_STARTING_S, _STARTING_A_HOST_S, _EXITING_S, _TICK_S = 45.0, 0.2, 8.0, 0.05


@contextmanager
def launched(names: Sequence[str]) -> Iterator[Dispatcher]:
    """Starts a follower on each host, and lists them in the same order. Afterwards nothing of it is left running."""
    if not (prefix := own_mpi_prefix()) or not MPI.installed:
        raise InputError(f"--hosts needs the mpi extra, which brings Open MPI. Run {install_line('mpi')}.")
    if launched_ranks() > 1:
        raise InputError("--hosts starts its own ranks. Run feedcheck once, without mpirun or srun, or use --mpi.")
    by_slurm = set(names) <= set(slurm_allocation())
    seen = look_at_hosts(names, by_slurm)
    network = os.environ.get(_NETWORK) or ",".join(networks_to(seen))
    with ExitStack() as stack:
        relay = _Relay(prefix / "bin" / "mpirun", seen, by_slurm, network, stack)
        dispatcher = Dispatcher(relay, relay.names, shares_signals=False)
        stack.enter_context(dispatcher.joined(relay.starting_s, relay.advice))
        dispatcher.names = relay.names = _names_by_rank(seen, relay.names, dispatcher.machines)
        # srun passes on every variable by itself, and sets each host's own for its GPUs.
        dispatcher.forwards_variables = not by_slurm
        settle = partial(_settle, os.getcwd(), {} if by_slurm else variables_for_readers(environment_without_logins()))
        dispatcher.ask(list(dispatcher.names), settle, relay.starting_s)
        yield dispatcher


def _names_by_rank(
    seen: Mapping[str, Seen], planned: Mapping[int, str], machines: Mapping[int, Machine]
) -> dict[int, str]:
    """Matches the user's names, in their order, to ranks by hostname, so that no figure goes under the wrong name."""
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank in planned:
        ranks[machines[rank].hostname].append(rank)
    names = {}
    for name, host in seen.items():
        if not ranks[host.hostname]:
            raise HostFault(f"mpirun started nothing on {name}, whose hostname was {host.hostname}. Check that name.")
        names[ranks[host.hostname].pop(0)] = name
    return names


def _settle(folder: str, variables: Mapping[str, str]) -> None:
    set_variables(variables)
    with suppress(OSError):
        os.chdir(folder)


class _Relay:
    """The `Transport` that leads through the relay rank."""

    def __init__(self, mpirun: Path, hosts: dict[str, Seen], by_slurm: bool, network: str, stack: ExitStack) -> None:
        self.broken: str | None = None
        # srun starts the daemons in the allocation's order, and mpirun counts on that being the host file's.
        order = [name for name in slurm_allocation() if name in hosts] if by_slurm else hosts
        remote = [name for name in order if not hosts[name].is_this_host]
        local = [name for name, host in hosts.items() if host.is_this_host]
        #: The followers' hosts, by rank. Ranks fill the host file's slots in order, from this host's on.
        self.names = dict(enumerate([*local, *remote], start=1))
        self.starting_s = _STARTING_S + _STARTING_A_HOST_S * len(hosts)
        self.advice = (
            f"MPI needs TCP, on any port, between this host and the others, and tried {network or 'every network'}. "
            f"Open the firewall there, or name another network, as in {_NETWORK}=10.0.0.0/24."
        )
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="feedcheck-launch-")))
        self._log = folder / "mpirun.log"
        # Only this user can enter the folder. Its descriptor gives a path that is short enough for a socket.
        descriptor = os.open(folder, os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        address = f"/proc/{os.getpid()}/fd/{descriptor}/relay"
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen()
        slots = {socket.gethostname(): 1 + len(local)} | dict.fromkeys(remote, 1)
        (folder / "hosts").write_text("".join(f"{name} slots={count}\n" for name, count in slots.items()))
        command = [str(mpirun), *_options(folder / "hosts", remote, by_slurm, network), "-n", str(len(hosts) + 1)]
        with self._log.open("wb") as log:
            # Its own session keeps Ctrl-C for the coordinator, which then ends the hosts' sessions in good order.
            self._process = subprocess.Popen(
                [*python_running(_MPIRUN), *command, *python_running(_RANK), address],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=environment_without_logins(),
            )
        #: mpirun leaves behind the ssh to a host that no longer answers.
        self._children: set[psutil.Process] = set()
        stack.callback(self._end_mpirun)
        self._channel = Channel(stack.enter_context(self._accepted(listener)))
        stack.callback(self._dismiss)

    def send(self, ranks: Sequence[int], message: bytes) -> None:
        with suppress(OSError):  # `receive` says why.
            self._channel.send((ranks, message))

    def flushed(self) -> bool:
        return True

    def receive(self, wait_s: float) -> list[tuple[int, bytes]]:
        """A socket can be slept on, so it waits for longer than it is asked to."""
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        messages: list[tuple[int, bytes]] = []
        try:
            while len(messages) < len(self.names) and poll.poll(0 if messages else 1000 * _TICK_S):
                messages += self._channel.receive()
        except (EOFError, OSError):
            raise HostFault(self._why_it_ended()) from None
        return messages

    def _accepted(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(_TICK_S)
        deadline_s = time.monotonic() + self.starting_s
        while time.monotonic() < deadline_s:
            try:
                with suppress(TimeoutError):
                    return listener.accept()[0]
            finally:
                self._note_children()
            if self._process.poll() is not None:
                raise HostFault(f"{self._why_it_ended()} {self.advice}")
        raise HostFault(
            f"MPI did not start on {fold_names(self.names.values())} in {self.starting_s:.0f} s. {self.advice}"
        )

    def _note_children(self) -> None:
        if self._process.poll() is None:
            self._children.update(psutil.Process(self._process.pid).children())

    def _why_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXITING_S)
        return why_mpirun_ended(self._log.read_text(errors="replace"), self.names)

    def _dismiss(self) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            if not self.broken:
                self._channel.send(None)
                self._process.wait(_EXITING_S)

    def _end_mpirun(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_EXITING_S)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its daemons then end their ranks.
            self._process.wait()
        end_processes(list(self._children), patience_s=1.0)


def _options(host_file: Path, remote: Sequence[str], by_slurm: bool, network: str) -> list[str]:
    for_daemons = {
        # The host file alone says where ranks go, since this host need not be in the allocation.
        "ras": "^slurm,pbs",
        "plm": "slurm" if by_slurm else "ssh",
        "plm_slurm_args": f"--overlap --nodelist={','.join(remote)}" if by_slurm else "",
        "plm_ssh_agent": " ".join([*SSH, *_KEEP_ALIVE]),
        # Only this host needs to be able to log in to the others.
        "plm_ssh_no_tree_spawn": "1",
        "prte_keep_fqdn_hostnames": "1",
        "prte_if_include": network,
        # mpirun names its folder in /tmp by its process id, and cannot start if another container's has the same.
        "prte_local_tmpdir_base": str(host_file.parent),
    }
    # The messages are small, and plain TCP keeps them off the RDMA fabric that is being measured.
    for_ranks = {"pml": "ob1", "btl": "self,sm,tcp", "btl_tcp_if_include": network}
    # Without this, a rank whose peer has died aborts, and mpirun blames that rank and not the peer.
    for_ranks["mpi_ft_enable"] = "1"
    return [
        *["--allow-run-as-root", "--bind-to", "none", "--map-by", "slot", "--hostfile", str(host_file)],
        *["--wdir", "/"],
        *(word for name, value in for_daemons.items() if value for word in ("--prtemca", name, value)),
        *(word for name, value in for_ranks.items() if value for word in ("--mca", name, value)),
        *(word for name in _AT_START if name in os.environ for word in ("-x", name)),
    ]


def why_mpirun_ended(log: str, names: Mapping[int, str]) -> str:
    """Words the cause from `log`, which is all that mpirun and its ranks printed."""
    if node := _DEAD_NODE.search(log):
        return f"The link to {node[1] or node[2]} was lost. Check that host, its kernel log and its network."
    if rank := _DEAD_RANK.search(log):
        raised = re.findall(r"^[\w.]*(?:Error|Fault): .*", log, re.MULTILINE)
        said = f" ({raised[0][:300].rstrip('.')})" if raised else ""
        return f"feedcheck died on {names[int(rank[1])]}{said}. Check that host, and its kernel log (dmesg)."
    said = " ".join(re.sub(r"-{10,}", "", log).split())[:400]
    return f"mpirun ended, and said: {said.rstrip('.')}." if said else "mpirun was killed. Check this host's log."
