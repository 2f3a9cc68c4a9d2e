"""This host's worker processes. It never waits for ever on one."""

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from feedcheck.base.errors import Fault, HostFault
from feedcheck.base.processes import python_running
from feedcheck.base.secrets import environment_without_logins, open_private
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.channel import Channel
from feedcheck.runtime.messages import Envelope

_EXIT_WAIT_S = 2.0
_BOOT = "from feedcheck.runtime.worker import main; main(sys.argv[1], *map(int, sys.argv[2:]))"
_ENVIRONMENT = {"NO_GCE_CHECK": "true", "OPENBLAS_NUM_THREADS": "1"}


class LocalWorkers:
    def __init__(self, log: Path, timeout_s: float, host: int = 0, hosts: int = 1) -> None:
        self.log, self._timeout_s, self._host_and_hosts = log, timeout_s, (host, hosts)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._channels: list[Channel] = []
        self._numbers: dict[int, int] = {}
        #: Those that were killed, and that the kernel has not let go.
        self._stuck: list[int] = []
        self._poll = select.poll()
        self._wakeup = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", buffering=0)  # noqa: SIM115
        self._poll.register(self._wakeup, select.POLLIN)

    def __del__(self) -> None:
        # Not in `close`, since another thread may still call `wake`.
        self._wakeup.close()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def start(self, count: int, environment: Mapping[str, str]) -> None:
        """Workers get this process's variables, less its credentials, and with `environment` on top."""
        inherited = environment_without_logins()
        spokes = [socket.socketpair() for _ in range(count - 1)]
        for number in range(count):
            ours, theirs = socket.socketpair()
            ends = [theirs, *([hub for hub, _ in spokes] if number == 0 else [spokes[number - 1][1]])]
            fds = [end.fileno() for end in ends]
            arguments = [self.log.parent, os.getpid(), number, *self._host_and_hosts, *fds]
            with open_private(self.log, "ab") as log:
                # Its own session keeps Ctrl-C for the coordinator. The log keeps a worker that is
                # stuck in the kernel from holding the user's pipes open.
                process = subprocess.Popen(
                    [*python_running(_BOOT), *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=fds,
                    start_new_session=True,
                    env=inherited | _ENVIRONMENT | dict(environment),
                )
            self._processes.append(process)
            ours.settimeout(max(self._timeout_s, 30))
            self._channels.append(Channel(ours))
            self._numbers[ours.fileno()] = number
            self._poll.register(ours, select.POLLIN)
            for end in ends:
                end.close()

    def send(self, message: object, workers: int) -> None:
        """Sends it to each of the first so many workers."""
        for number in range(workers):
            try:
                self._channels[number].send(message)
            except OSError:
                raise self._dead(number) from None

    def wake(self) -> None:
        """From another thread: ends the wait of `receive`."""
        os.eventfd_write(self._wakeup.fileno(), 1)

    def receive(self, wait_s: float) -> list[Envelope]:
        messages = []
        for fd, _ in self._poll.poll(max(0.0, wait_s) * 1000):
            if fd == self._wakeup.fileno():
                os.eventfd_read(fd)
                continue
            try:
                number = self._numbers[fd]
                messages.append(Envelope(self._host_and_hosts[0], number, self._channels[number].receive()))
            except (EOFError, OSError):
                raise self._dead(self._numbers[fd]) from None
        return messages

    def close(self) -> None:
        """Kills the workers. More may be started afterwards."""
        for process in self._processes:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # With the children of its reader.
        deadline_s = time.monotonic() + _EXIT_WAIT_S
        for process, channel in zip(self._processes, self._channels, strict=False):
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline_s - time.monotonic()))
            self._poll.unregister(channel)
            channel.connection.close()
        self._stuck += [process.pid for process in self._processes if process.returncode is None]
        self._processes, self._channels = [], []

    def warnings(self) -> list[Notice]:
        message = (
            f"Worker process {', '.join(map(str, self._stuck))} was killed, but still waits for the storage. "
            "It will go when its reads end, or the mount is unmounted."
        )
        return [Notice(code=Code.STUCK_WORKER, message=message)] if self._stuck else []

    def _dead(self, number: int) -> Fault:
        try:
            status = self._processes[number].wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return Fault(f"Worker {number} is stuck in the kernel. Check the storage, and the kernel log (dmesg).")
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        fix = (
            "If memory ran out, try fewer --gpus or --threads"
            if status == -signal.SIGKILL
            else "See workers.log in the run folder"
        )
        # A failed read of a mapped file raises SIGBUS.
        kind = Fault if status == -signal.SIGBUS else HostFault
        return kind(f"Worker {number} {how}. {fix}.")
