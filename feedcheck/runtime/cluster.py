"""The hosts under test, however they are reached."""

import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ParamSpec, TypeVar

from feedcheck.base.errors import FeedcheckError, HostFault, InputError, reworded
from feedcheck.base.host_names import fold_names
from feedcheck.base.secrets import environment_without_logins
from feedcheck.monitors.machine import describe_machine, require_linux
from feedcheck.runs.environment_record import Machine
from feedcheck.runtime.mpi.communicator import join
from feedcheck.runtime.mpi.dispatcher import Dispatcher
from feedcheck.runtime.mpi.follower import serve
from feedcheck.runtime.mpi.launcher import launched
from feedcheck.runtime.mpi.variables import set_variables, variables_for_urls

P = ParamSpec("P")
R = TypeVar("R")
_PATIENCE_S, _JOINING_S = 60.0, 120.0
#: A function that a host runs outside any session may load a framework, or remove a great many files.
_LONGEST_CALL_S = 3600.0


@dataclass(frozen=True)
class Cluster:
    """The hosts that an experiment runs on, in order. The coordinator's own host need not be among them.

    Any number of sessions may run on it, or on parts of it, one after another or at the same time.
    """

    #: As the user named them. No two are the same.
    names: tuple[str, ...]
    #: The MPI rank of each. Rank 0 is this process, and any other is a follower that the dispatcher reaches.
    ranks: tuple[int, ...] = (0,)
    dispatcher: Dispatcher | None = None
    #: While this is set, each session on the cluster ends as it would on Ctrl-C.
    interrupted: threading.Event = field(default_factory=threading.Event, compare=False)
    #: The data that its hosts have been given the logins for.
    _opened_paths: set[str] = field(default_factory=set, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def first_is_here(self) -> bool:
        """Whether the first host's workers are this process's children, and share its files and its clock."""
        return self.ranks[0] == 0

    @property
    def is_only_here(self) -> bool:
        return self.ranks == (0,)

    def only(self, names: Iterable[str]) -> "Cluster":
        """The part of it with these names, in the cluster's own order."""
        wanted = set(names)
        if unknown := wanted - set(self.names):
            raise InputError(
                f"{fold_names(sorted(unknown))}: not among the hosts under test, which are {fold_names(self.names)}. "
                "Name one of those, or add to --hosts."
            )
        if not wanted:
            raise InputError(f"No host is named. Name some of {fold_names(self.names)}.")
        places = [place for place, name in enumerate(self.names) if name in wanted]
        return replace(self, names=tuple(self.names[n] for n in places), ranks=tuple(self.ranks[n] for n in places))

    def machines(self) -> list[Machine]:
        remote = self.dispatcher.machines if self.dispatcher else {}
        return [remote[rank] if rank else describe_machine() for rank in self.ranks]

    def on(self, places: Sequence[int]) -> str:
        """The words that begin a message about these hosts. With no other host, there is no need to name this one."""
        return f"On {fold_names(self.names[n] for n in places)}: " if self.dispatcher and places else ""

    def forward_logins(self, paths: Collection[str]) -> None:
        """Gives the hosts the variables that it takes to reach these paths, if any is a URL."""
        self._opened_paths.update(paths)
        variables = variables_for_urls(environment_without_logins(), paths)
        if variables and self.dispatcher and self.dispatcher.forwards_variables:
            self.dispatcher.ask(self.ranks, partial(set_variables, variables), _PATIENCE_S)

    def on_first(self, function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
        """Runs a function on the first host, outside any session. Nothing times it, so it must not touch the storage.

        It is sent by its name, so it must stand at the top of a module.
        """
        (result,) = self.only(self.names[:1]).on_each(partial(function, *arguments, **keywords))
        return result

    def on_each(self, function: Callable[[], R]) -> list[R]:
        """As `on_first`, on every host. The results are in the hosts' order."""
        results = [function()] if self.first_is_here else []
        if self.dispatcher and (followers := self.ranks[len(results) :]):
            for answer in self.dispatcher.ask(followers, function, _PATIENCE_S, _LONGEST_CALL_S):
                if error := answer.error:
                    raise reworded(error, f"{self.on([len(results)])}{error}")
                results.append(answer.result)
        return results

    def on_survivor(self, function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
        """As `on_first`, for clearing up. If a host's death has ended all followers, it starts one anew."""
        if self.first_is_here or not self.dispatcher or not self.dispatcher.broken or self.dispatcher.shares_signals:
            return self.on_first(function, *arguments, **keywords)
        for name in self.names[:2]:
            with suppress(FeedcheckError), open_cluster(hosts=[name]) as alone:
                assert alone
                alone.forward_logins(self._opened_paths)
                return alone.on_first(function, *arguments, **keywords)
        raise HostFault(self.dispatcher.broken)

    def at_once(self, jobs: Sequence[Callable[[], R]]) -> list[R]:
        """Runs each job on a thread of its own, and waits for all. If some fail, it raises the first one's error.

        Ctrl-C reaches only the main thread, so this passes it on to the jobs' sessions, which save what they have.
        """
        with ThreadPoolExecutor(len(jobs)) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                wait(futures)
            except KeyboardInterrupt:
                self.interrupted.set()
                wait(futures)
                self.interrupted.clear()
                raise
        return [future.result() for future in futures]


def this_host() -> Cluster:
    return Cluster((socket.gethostname(),))


@contextmanager
def open_cluster(mpi: bool = False, hosts: Sequence[str] | None = None) -> Iterator[Cluster | None]:
    """Gives the hosts under test to the process that is to coordinate.

    With `hosts`, it starts a follower on each.
    With `mpi`, any rank but 0 first serves all the sessions that rank 0 runs in here, and then gets None.
    """
    if hosts and mpi:
        raise InputError("--hosts starts MPI by itself, and --mpi is for your own mpirun or srun. Give one of them.")
    if hosts:
        require_linux()
        with launched(hosts) as dispatcher:
            yield Cluster(tuple(hosts), tuple(dispatcher.names), dispatcher)
    elif not mpi or (communicator := join()).size == 1:
        yield this_host()
    elif communicator.rank:
        serve(communicator)
        yield None
    else:
        ranks = tuple(range(communicator.size))
        dispatcher = Dispatcher(communicator, {rank: f"rank {rank}" for rank in ranks[1:]}, shares_signals=True)
        with dispatcher.joined(_JOINING_S, "Check that every rank runs the same command."):
            names = _names_of_ranks([socket.gethostname(), *(dispatcher.machines[n].hostname for n in ranks[1:])])
            dispatcher.names = {rank: names[rank] for rank in ranks[1:]}
            yield Cluster(names, ranks, dispatcher)


def _names_of_ranks(hostnames: Sequence[str]) -> tuple[str, ...]:
    """Ranks that share a machine are told apart by their numbers."""
    counts = Counter(hostnames)
    return tuple(name if counts[name] == 1 else f"rank {rank} ({name})" for rank, name in enumerate(hostnames))
