"""The program that mpirun starts for `--hosts`. Rank 0 is the relay, beside the coordinator. The others follow."""

import os
import queue
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from feedcheck.base.errors import Fault
from feedcheck.base.processes import end_processes, python_running
from feedcheck.runtime.channel import Channel
from feedcheck.runtime.mpi.communicator import Communicator, join

_TICK_S = 0.001
#: After another rank has died, mpirun is given this long to see that death first.
_LINGER_S = 3.0
_END_DAEMON = "from feedcheck.runtime.mpi.rank import end_daemon; end_daemon(int(sys.argv[1]))"


def main(coordinator: str) -> None:
    """Takes the path of the coordinator's socket. A rank that exits without finalizing makes mpirun end the others."""
    communicator = join(shared=False)
    from mpi4py import MPI

    try:
        if communicator.rank == 0:
            _relay(communicator, coordinator)
        else:
            _follow(communicator)
    except MPI.Exception:
        communicator.broken = "Another rank has died."
        for rank in MPI.COMM_WORLD.Get_failed().Translate_ranks(None, MPI.COMM_WORLD.group):
            print(f"MPI lost rank {rank}.", flush=True)
        time.sleep(_LINGER_S)
        _have_daemon_ended(communicator)
        raise SystemExit(1) from None
    except Fault:
        _have_daemon_ended(communicator)
        raise


def _have_daemon_ended(communicator: Communicator) -> None:
    """On a host that is cut off, Open MPI's daemon outlives its rank, and waits for an mpirun that it cannot reach."""
    if communicator.rank and psutil.Process(daemon := os.getppid()).name() == "prted":
        nowhere = subprocess.DEVNULL
        command = [*python_running(_END_DAEMON), str(daemon)]
        subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)


def end_daemon(pid: int) -> None:
    """The daemon first has time to report how its rank ended, in case mpirun can still be reached."""
    with suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(pid)
        daemons = [each for each in (daemon, daemon.parent(), *daemon.children()) if each and each.name() == "prted"]
        end_processes(psutil.wait_procs(daemons, _LINGER_S)[1], _LINGER_S)


def _follow(communicator: Communicator) -> None:
    from feedcheck.runtime.mpi.follower import serve  # The relay has no need of all that this loads.

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(communicator)


def _relay(communicator: Communicator, coordinator: str) -> None:
    """Passes messages on without opening them, until the coordinator sends None."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(coordinator)
    channel = Channel(connection)
    # The socket is read on a thread of its own, so that neither side can block the other by sending.
    outgoing: queue.SimpleQueue[tuple[Sequence[int], bytes] | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, outgoing), daemon=True).start()
    while True:
        while not outgoing.empty():
            if (order := outgoing.get()) is None:
                while not communicator.flushed():
                    communicator.receive(_TICK_S)
                return
            communicator.send(*order)
        if messages := communicator.receive(_TICK_S):
            channel.send(messages)


def _listen(channel: Channel, outgoing: "queue.SimpleQueue[tuple[Sequence[int], bytes] | None]") -> None:
    with suppress(EOFError, OSError):
        while True:
            outgoing.put(channel.receive())
    os._exit(1)  # The coordinator has gone.
