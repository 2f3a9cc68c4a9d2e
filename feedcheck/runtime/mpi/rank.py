"""The program that mpirun starts for `--hosts`. Rank 0 is the relay, beside the coordinator. The others follow."""

import os
import queue
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

from feedcheck.runtime.channel import Channel
from feedcheck.runtime.mpi.communicator import Communicator, join

_TICK_S = 0.001


def main(coordinator: str) -> None:
    """Takes the path of the coordinator's socket. A rank that exits without finalizing makes mpirun end the others."""
    communicator = join(shared=False)
    if communicator.rank == 0:
        _relay(communicator, coordinator)
        return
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
