"""The program that mpirun starts for `--hosts`. Rank 0 is the relay, beside the coordinator. The others follow."""

import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from feedcheck.runtime.channel import Channel
from feedcheck.runtime.mpi.communicator import Communicator, join

_TICK_S = 0.001
#: After another rank has died, mpirun is given this long to see that death first.
_LINGER_S = 3.0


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
        raise SystemExit(1) from None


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
