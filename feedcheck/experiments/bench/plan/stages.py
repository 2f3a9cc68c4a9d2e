"""Runs a bench's stages: single ones, and the series that finds the concurrency for a rate."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from feedcheck.analysis.counters import DONE_OPERATIONS, READ_BYTES, WRITTEN_BYTES
from feedcheck.analysis.trace import Trace
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.units import GOLDEN, MB, format_mb_s, plural
from feedcheck.experiments.bench.conclude.figures import NEARLY_HELD
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage
from feedcheck.experiments.bench.load.folder import BenchFolder
from feedcheck.experiments.bench.plan.space import TRIAL_FILES_ONE_IN, filler_bytes
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import SEQUENTIAL_BLOCK_BYTES, ResolvedBench
from feedcheck.io import ENGINES, THREADS
from feedcheck.loads.files import Counts, LargeFiles, server_folder
from feedcheck.loads.ramp import Ramp, fewest_near_best
from feedcheck.loads.reading import RandomReading, SequentialReading
from feedcheck.loads.threads import Concurrency, HostFinished, OnThreads, Task
from feedcheck.loads.writing import ReadingAndWriting, Writing
from feedcheck.runtime.group import Member
from feedcheck.runtime.session import Observer, Session
from feedcheck.storage.cache import CacheMode

_log = logging.getLogger(__name__)

DataTask = Writing | SequentialReading | RandomReading
#: The most that are tried without `--threads`.
MOST_TRIED_THREADS = 256
MOST_TRIED_DEPTH = 256
_RAMP, _QUEUE_RAMP = Ramp(factor=2, gain=1.05, patience=2), Ramp(factor=2, gain=1.05, patience=1)
#: A paced test takes so many times the threads that nearly held its rate, so that a request seldom waits for a thread.
_SPARE_THREADS_FACTOR = 4
#: So many threads write files that are not timed.
FILLING_THREADS = 16
#: Other checks take a load to be running once the storage has answered it, and it has had this long to get going.
_SETTLE_S = 1.0
_ONE_THREAD = Concurrency(1)
_LEAST_TRIAL_S, _MOST_TRIAL_S, _TRIAL_TIME_FRACTION = 0.3, 1.0, 0.15


@dataclass(frozen=True)
class Length:
    """A stage is stopped once it has lasted this long and moved this much. By default it ends by itself."""

    seconds: float = math.inf
    least_bytes: int = 0
    #: Takes the stage's time so far and whether the above are reached, and has the last word.
    may_end: Callable[[float, bool], bool] = lambda elapsed_s, reached: reached


class MostAtOnce(NamedTuple):
    """The most that a test's files and buffers have room for, on each host."""

    threads: int
    in_flight: int


def trial_seconds(measured_s: float) -> float:
    return min(max(measured_s * _TRIAL_TIME_FRACTION, _LEAST_TRIAL_S), _MOST_TRIAL_S)


class BenchStages:
    def __init__(self, session: Session, bench: ResolvedBench, evidence: BenchEvidence) -> None:
        self.session, self.bench, self.setup, self.evidence = session, bench, bench.setup, evidence
        self._numbers = count()
        #: A library that the stages call, and whose hang would look like the mount's.
        self.also_suspect: str | None = None
        #: How much longer than the timeout one request may take.
        self.allowance_s = 0.0
        #: The files that last pushed the data out of the array's cache.
        self._filler: LargeFiles | None = None

    @property
    def folder(self) -> BenchFolder:
        assert self.evidence.work_folder
        return self.evidence.work_folder

    @property
    def workers(self) -> int:
        """The most that a stage spreads its threads over, on each host."""
        return self.session.workers

    @property
    def direct(self) -> bool:
        return self.evidence.direct

    @property
    def cold_mode(self) -> CacheMode:
        return "direct" if self.evidence.direct else "keep" if self.evidence.proof.obstacle else "evict"

    def plain(self, threads: int) -> Concurrency:
        """So many threads, which each make one request at a time."""
        return Concurrency(threads, 1, self.folder.engine)

    def file_count(self, size_bytes: int, threads: int) -> int:
        """A file for each thread; or as many more as keep each within the folder's limit."""
        return threads * max(1, math.ceil(size_bytes / threads / self.folder.most_file_bytes))

    def own_and_watched(self, stem: str) -> tuple[list[str], list[str]]:
        """By rank: a path in the host's own folder, and the one in another's folder that it looks for."""
        own = [self.folder.inside(server_folder(host), stem) for host in range(self.setup.hosts)]
        return own, own[self.evidence.shift :] + own[: self.evidence.shift]

    def run(
        self,
        stages: list[BenchStage],
        task: Task,
        concurrency: Concurrency,
        doing: str,
        length: Length,
        counts: Counts | None = None,
        events: Observer | None = None,
    ) -> BenchStage:
        """Adds the stage to `stages` before it begins. `counts` is told how far the task got with its files."""
        _log.info(
            "%s, with %s in flight (%s).", doing, plural(concurrency.in_flight, "request"), concurrency.engine.name
        )
        proof, direct = self.evidence.proof, self.direct
        # Where nothing counts, the proof is that direct reads were seen to leave no page in the cache.
        trace = Trace(proof, direct, work=task.work_counter)
        stages.append(stage := BenchStage(concurrency, trace, 1.0 if direct and proof.probed else None))
        workers = min(concurrency.threads, self.workers)
        load = OnThreads(task, concurrency, workers, next(self._numbers) * GOLDEN % 1)
        observer = _StageObserver(stage, length, counts, doing, self.session.tell)
        self.session.stage(
            load, workers, trace, [observer, *filter(None, [events])], self.allowance_s, self.also_suspect
        )
        return stage

    def choose_threads(
        self,
        name: str,
        task: Task,
        seconds: float,
        most: int,
        counts: Counts | None = None,
        fewest: int = 1,
        usual: Concurrency = _ONE_THREAD,
        enough: float = math.inf,
    ) -> Concurrency:
        """Doubles the threads, up to `most`, until the rate stops rising. It makes no trials if they are given.

        `seconds` is how long the rate will be measured afterwards. `usual` gives the engine and its queue depth. A
        paced test needs no more threads once they make `enough` requests a second.
        """
        most = max(fewest, min(most, self.setup.threads or MOST_TRIED_THREADS))
        if self.setup.threads or most == fewest:
            return usual._replace(threads=most)
        if same := self._as_in_baseline(name, task, seconds, MostAtOnce(most, most * usual.queue_depth), counts):
            return same
        rates = _RAMP.climb(
            lambda threads: self._trial(name, task, usual._replace(threads=threads), seconds, counts),
            fewest,
            most,
            enough=enough,
        )
        if max(rates.values()) >= enough:
            threads = min(most, _SPARE_THREADS_FACTOR * max(rates))
            self.evidence.measured[name].still_rising = threads < 2 * max(rates)
            _log.info("Taking %s, so that a request seldom waits for one.", plural(threads, "thread"))
            return usual._replace(threads=threads)
        return usual._replace(threads=self._chosen(name, rates, most, "thread count"))

    def _as_in_baseline(
        self, name: str, task: Task, seconds: float, most: MostAtOnce, counts: Counts | None
    ) -> Concurrency | None:
        """Takes what the baseline's trials chose, if it can be had. One trial warms up, as the baseline's did."""
        earlier = next((each for each in self.bench.baseline if each.name == name and each.trials), None)
        engines = {engine.name: engine for engine in (self.folder.engine, *self.evidence.queued_engines)}
        if not earlier or not earlier.threads or earlier.engine not in engines:
            return None
        same = Concurrency(earlier.threads, earlier.queue_depth, engines[earlier.engine])
        if same.threads > most.threads or same.in_flight > most.in_flight:
            return None
        self._trial(name, task, same, seconds, counts)
        return same

    def _choose_concurrency(self, name: str, task: DataTask, most: MostAtOnce, counts: Counts | None) -> Concurrency:
        """Raises the threads, and then sees whether a queue does better. What is given is not tried."""
        setup, seconds, queued = self.setup, self.bench.data_s, self.evidence.queued_engines
        fewest, depth = 2 if isinstance(task, ReadingAndWriting) else 1, setup.queue_depth or 1
        given = Concurrency(1, depth, ENGINES[setup.engine] if setup.engine else queued[0] if depth > 1 else THREADS)
        most_threads = most.threads if setup.threads else min(most.threads, most.in_flight // depth)
        enough = NEARLY_HELD * (setup.rate_mb_s or math.inf) * MB * setup.hosts / task.block_bytes
        best = self.choose_threads(name, task, seconds, most_threads, counts, fewest, given, enough)
        if setup.threads or setup.queue_depth or setup.rate_mb_s:
            return best
        for engine in queued:
            one_each = Concurrency(max(fewest, min(self.workers, most.threads)), 1, engine)
            best = self._better_queue(name, task, one_each, most.in_flight, best, counts) or best
        return best

    def _better_queue(
        self,
        name: str,
        task: Task,
        one_each: Concurrency,
        most_in_flight: int,
        best: Concurrency,
        counts: Counts | None,
    ) -> Concurrency | None:
        """Deepens the queues of one thread in each worker, from twice the requests of the `best` so far."""
        trials = self.evidence.measured[name].trials
        first, most = max(2, 2 * best.in_flight // one_each.threads), most_in_flight // one_each.threads
        if not trials or (most := min(most, MOST_TRIED_DEPTH)) < 2:
            return None
        to_beat = max(trial.rate(DONE_OPERATIONS) for trial in trials)
        rates = _QUEUE_RAMP.climb(
            lambda depth: self._trial(name, task, one_each._replace(queue_depth=depth), self.bench.data_s, counts),
            first,
            most,
            to_beat,
        )
        if max(rates.values()) <= _QUEUE_RAMP.gain * to_beat:
            return None
        return one_each._replace(queue_depth=self._chosen(name, rates, most, "queue depth"))

    def _trial(self, name: str, task: Task, concurrency: Concurrency, seconds: float, counts: Counts | None) -> float:
        doing = f"{QUANTITIES[name].title}: trying {plural(concurrency.threads, 'thread')}"
        if concurrency.engine.queues:
            doing += f" with {concurrency.engine.name} queues of {concurrency.queue_depth}"
        trials, length = self.evidence.measured[name].trials, Length(trial_seconds(seconds))
        return self.run(trials, task, concurrency, doing, length, counts).rate(DONE_OPERATIONS)

    def _chosen(self, name: str, rates: dict[int, float], most: int, what: str) -> int:
        """Takes the rates by the threads or the depth that was tried. It notes whether the last was still a gain."""
        chosen = fewest_near_best(rates)
        tried = ", ".join(f"{rate:,.1f} at {count}" for count, rate in rates.items())
        _log.info("Taking a %s of %d, the least that came near the best. Requests a second: %s.", what, chosen, tried)
        self.evidence.measured[name].still_rising = chosen == most and not _RAMP.has_levelled([*rates.values()], 1)
        return chosen

    def measure(
        self, name: str, task: Task, concurrency: Concurrency, length: Length, counts: Counts | None = None
    ) -> BenchStage:
        """A bench with events has only one such stage."""
        stages, doing = self.evidence.measured[name].stages, QUANTITIES[name].title
        stage = self.run(stages, task, concurrency, doing, length, counts, self.session.events)
        if member := self.session.member:
            # Saving now would leave a gap in the load that the other checks are measured under.
            member.loaded.append(stage.span)
            member.measured.append(stage.span)
        else:
            self.session.save()
        return stage

    @contextmanager
    def beside_others(
        self, member: Member, before: Task, after: Task, concurrency: Concurrency, counts: Counts | None
    ) -> Iterator[None]:
        """What is measured in here is measured under the loads of the other checks of its group.

        A stage's figure is all that it did over all of its time. So stages that do not count run `before` until all the
        loads are running, and `after` until all the measurements are closed.
        """

        def keep_loading(task: Task, doing: str, length: Length) -> None:
            member.loaded.append(self.run(self.evidence.preparations, task, concurrency, doing, length, counts).span)

        member.meet()
        running = Length(_SETTLE_S, 1, lambda _, reached: reached and member.may_begin())
        keep_loading(before, "Starting beside the other checks", running)
        yield
        if not member.may_stop():
            keep_loading(after, "Going on for the other checks", Length(may_end=lambda *_: member.may_stop()))
        self.session.save()
        member.leave()

    def measure_data_rate(
        self, name: str, task: DataTask, most: MostAtOnce, length: Length, counts: Counts | None = None
    ) -> None:
        """Measures a task on the large files, with the threads and queues that suit it best."""
        tried, task = self.for_trials_and_measuring(name, task)
        concurrency = self._as_in_baseline(name, tried, self.bench.data_s, most, counts)
        concurrency = concurrency or self._choose_concurrency(name, tried, most, counts)
        if not (member := self.session.member):
            self.measure(name, task, concurrency, length, counts)
            return
        events = self.session.events

        def may_end(elapsed_s: float, reached: bool) -> bool:
            return member.may_end(elapsed_s, reached and (events is None or events.settled))

        # Until the measured time begins, the load must not bring the data back into the array's cache.
        before = replace(task, files=self._filler) if self._filler else task
        with self.beside_others(member, before, task, concurrency, counts):
            self.measure(name, task, concurrency, replace(length, may_end=may_end), counts)

    def for_trials_and_measuring(self, name: str, task: DataTask) -> tuple[DataTask, DataTask]:
        """Gets the files behind the array's cache, if it is stated. The trials then have files of their own."""
        measured, tried = self.evidence.measured[name], task
        if filler_bytes(self.setup) and not isinstance(task, Writing):
            self.flush_array_cache()
            if not self.setup.threads and (kept := task.files.count // TRIAL_FILES_ONE_IN):
                tried = replace(task, files=task.files.only(range(kept)))
                task = replace(task, files=task.files.only(range(kept, task.files.count)))
        measured.block_bytes, measured.files = task.block_bytes, task.files
        return tried, task

    def fill(self, files: LargeFiles, doing: str, length: Length | None = None) -> None:
        """Writes files that are not timed, until they are full or `length` is over."""
        block_bytes = max(self.bench.large_block_bytes, SEQUENTIAL_BLOCK_BYTES)
        writing = Writing(files, block_bytes, self.evidence.direct, until_full=True)
        threads = min(files.count, max(self.setup.threads or 0, FILLING_THREADS))
        self.run(self.evidence.preparations, writing, self.plain(threads), doing, length or Length(), files.written)

    def flush_array_cache(self) -> None:
        size_bytes = filler_bytes(self.setup)
        self._filler = filler = LargeFiles.holding(
            size_bytes, self.file_count(size_bytes, FILLING_THREADS), self.setup.hosts, self.folder, "filler"
        )
        self.fill(filler, "Pushing the data out of the array's cache")


@dataclass
class _StageObserver:
    """Stops a stage when it is due, notes when each host finishes, and tells the user how it is going."""

    stage: BenchStage
    length: Length
    counts: Counts | None
    doing: str
    tell: Listener

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        trace, elapsed_s = self.stage.trace, max(now_s - self.stage.trace.began_s, 1e-6)
        for message in news:
            if isinstance(message, HostFinished):
                self.stage.took_s[message.host] = message.took_s
                self.stage.finished_s[message.host] = now_s
                if self.counts is not None:
                    self.counts[message.host, list(message.reached)] = list(message.reached.values())
        moved, operations = trace.latest(READ_BYTES) + trace.latest(WRITTEN_BYTES), trace.latest(DONE_OPERATIONS)
        small = trace.work == DONE_OPERATIONS and not (trace.latest(READ_BYTES) and trace.latest(WRITTEN_BYTES))
        rate = f"{operations / elapsed_s:,.0f} ops/s" if small else format_mb_s(moved / elapsed_s / MB)
        self.tell(Progress(f"{self.doing}, {rate}" if operations else self.doing))
        return self.length.may_end(elapsed_s, elapsed_s >= self.length.seconds and moved >= self.length.least_bytes)
