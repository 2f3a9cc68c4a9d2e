"""In the coordinator: carries the messages of every conversation with the followers, and knows which are alive.

A thread of its own does the receiving, so that the followers hear from the coordinator whatever its other threads do.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from feedcheck.base.errors import Fault, HostFault, bugs_as_faults
from feedcheck.base.host_names import fold_names
from feedcheck.runs.environment_record import Machine
from feedcheck.runtime.mpi import orders

_BUSY_TICK_S, _IDLE_TICK_S = 0.001, 0.01
_DISMISSING_S = 10.0


class Transport(Protocol):
    """MPI itself, or the relay that leads to it."""

    #: Why the ranks can no longer work together, if so.
    broken: str | None

    def send(self, ranks: Sequence[int], message: bytes) -> None: ...

    def flushed(self) -> bool: ...

    def receive(self, wait_s: float) -> list[tuple[int, bytes]]: ...


@dataclass
class Conversation:
    number: int
    #: Called whenever messages have come.
    wake: Callable[[], None]
    #: Each with the rank that sent it.
    inbox: deque[tuple[int, Any]] = field(default_factory=deque)


class Dispatcher:
    def __init__(self, transport: Transport, names: dict[int, str], shares_signals: bool) -> None:
        """`names` has what to call each follower, by its rank."""
        self._transport, self.names = transport, names
        #: Whether a signal to this process came from a launcher, which then ends the followers too.
        self.shares_signals = shares_signals
        #: Whether the followers lack the user's variables, as after ssh, unless they are sent them.
        self.forwards_variables = False
        self.machines: dict[int, Machine] = {}
        self._conversations: dict[int, Conversation] = {}
        self._numbers = itertools.count(orders.NO_CONVERSATION + 1)
        #: When it last looked for messages. Silence is timed up to then, so a suspended coordinator blames nobody.
        self._looked_s = time.monotonic()
        self._heard_s = dict.fromkeys(names, self._looked_s)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._receive, daemon=True)

    @contextmanager
    def joined(self, patience_s: float, advice: str) -> Iterator[None]:
        """Waits until every follower has said what machine it is, and dismisses them all afterwards."""
        self._thread.start()
        began_s = time.monotonic()
        try:
            while missing := [name for rank, name in self.names.items() if rank not in self.machines]:
                if time.monotonic() - began_s > patience_s:
                    self.give_up(f"No word from {fold_names(missing)} in {patience_s:.0f} s. {advice}")
                if self.broken:
                    raise HostFault(self.broken)
                time.sleep(_IDLE_TICK_S)
            yield
        finally:
            if len(self.machines) < len(self.names):
                self.give_up("The hosts did not all join.")
            self._dismiss()

    def _dismiss(self) -> None:
        self._closing.set()
        self._thread.join()
        self.send(list(self.names), orders.NO_CONVERSATION, orders.Dismiss())
        deadline_s = time.monotonic() + _DISMISSING_S
        while not self.broken and not self._transport.flushed() and time.monotonic() < deadline_s:
            time.sleep(_IDLE_TICK_S)

    @property
    def broken(self) -> str | None:
        return self._transport.broken

    def give_up(self, why: str) -> None:
        self._transport.broken = self._transport.broken or why

    @contextmanager
    def conversation(self, wake: Callable[[], None]) -> Iterator[Conversation]:
        conversation = Conversation(next(self._numbers), wake)
        self._conversations[conversation.number] = conversation
        try:
            yield conversation
        finally:
            del self._conversations[conversation.number]

    def send(self, ranks: Sequence[int], conversation: int, order: object) -> None:
        if ranks:
            self._transport.send(ranks, orders.pack(conversation, order))

    def require_alive(self, ranks: Collection[int], patience_s: float) -> None:
        if self.broken or self.find_lost(ranks, patience_s):
            raise HostFault(self.broken)

    def find_lost(self, ranks: Collection[int], patience_s: float) -> bool:
        """Gives up if any of these has been silent for this long."""
        if silent := [rank for rank in ranks if self._looked_s - self._heard_s[rank] > patience_s]:
            self.lose(silent)
        return bool(silent)

    def lose(self, ranks: Collection[int]) -> None:
        names = fold_names(self.names[rank] for rank in ranks)
        self.give_up(f"No word from {names}, which died or hangs. Check that host and its log.")

    def ask(
        self, ranks: Sequence[int], function: Callable[[], object], patience_s: float, longest_s: float | None = None
    ) -> list[orders.Answer]:
        """Has each of these followers run the function. They may be silent for `patience_s`.

        The function may take `longest_s`, or by default as long as that.
        """
        longest_s = longest_s or patience_s
        deadline_s = time.monotonic() + longest_s
        answers: dict[int, orders.Answer] = {}
        arrived = threading.Event()
        with self.conversation(arrived.set) as conversation:
            self.send(ranks, conversation.number, orders.Question(function))
            while len(answers) < len(ranks):
                self.require_alive(ranks, patience_s)
                arrived.wait(orders.BEAT_EVERY_S)
                arrived.clear()
                while conversation.inbox:
                    rank, answer = conversation.inbox.popleft()
                    answers[rank] = answer
                if time.monotonic() > deadline_s and (late := [rank for rank in ranks if rank not in answers]):
                    names = fold_names(self.names[rank] for rank in late)
                    raise Fault(f"On {names}: no answer in {longest_s:.0f} s. Look for a hung mount.")
        return [answers[rank] for rank in ranks]

    def _receive(self) -> None:
        beat_s = time.monotonic()
        try:
            with bugs_as_faults("the messages between the hosts"):
                while not self._closing.is_set():
                    if (now_s := time.monotonic()) - beat_s >= orders.BEAT_EVERY_S:
                        if now_s - self._looked_s > orders.BEAT_EVERY_S:  # This process was suspended.
                            self._heard_s = dict.fromkeys(self.names, now_s)
                        beat_s = now_s
                        self.send(list(self.names), orders.NO_CONVERSATION, orders.Heartbeat())
                    self._deliver(self._transport.receive(_BUSY_TICK_S if self._conversations else _IDLE_TICK_S))
                    self._looked_s = now_s
        except Fault as fault:
            self.give_up(str(fault))

    def _deliver(self, messages: Sequence[tuple[int, bytes]]) -> None:
        now_s, woken = time.monotonic(), set()
        for rank, packed in messages:
            self._heard_s[rank] = now_s
            number, message = orders.unpack(packed)
            if conversation := self._conversations.get(number):
                conversation.inbox.append((rank, message))
                woken.add(number)
            elif isinstance(message, Machine):
                self.machines[rank] = message
        for number in woken:
            with suppress(KeyError):
                self._conversations[number].wake()
