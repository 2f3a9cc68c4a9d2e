"""A watch on several hosts. Each runs a watch of its own, in a worker, and the coordinator judges them together.

The coordinator keeps a copy of each host's run folder under hosts/, and brings it up to date every few seconds. So a
host that dies, and takes the others' watches with it, costs only those seconds.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow.parquet as pq

from feedcheck.base.errors import Fault, FeedcheckError, bugs_as_faults
from feedcheck.base.host_names import fold_names
from feedcheck.base.own_files import replace_file
from feedcheck.base.paths import absolute
from feedcheck.base.progress import Progress
from feedcheck.base.units import percent, plural
from feedcheck.experiments.watch import plan
from feedcheck.experiments.watch.conclude import conclude as conclude_one
from feedcheck.experiments.watch.conclude import with_verdict
from feedcheck.experiments.watch.evidence import ResolvedWatch, WatchEvidence
from feedcheck.experiments.watch.job import WatchedJob
from feedcheck.experiments.watch.settings import WatchSettings
from feedcheck.experiments.watch.supply import given_supply
from feedcheck.experiments.watch.timeline import PASS_LEVEL
from feedcheck.runs import opening
from feedcheck.runs.folder import GPUS, SUMMARY, TIMELINE, save_summary, save_timeline
from feedcheck.runs.record import Notice
from feedcheck.runs.watch_record import Known, WatchedHost, WatchSummary
from feedcheck.runtime.circumstances import Circumstances
from feedcheck.runtime.experiment import Experiment
from feedcheck.runtime.messages import Call
from feedcheck.runtime.saving import conduct_and_save
from feedcheck.runtime.session import STARTUP_S, Session
from feedcheck.runtime.worker import Worker

HOSTS = "hosts"
_ASK_EVERY_S, _COPY_EVERY_S = 0.5, 10.0
_WORST_FIRST = ("starved", "inconclusive", "fed")
_LEAST_SURE_FIRST = ("low", "medium", "high")


@dataclass(frozen=True)
class HostNews:
    """From a host's worker: how its watch stands."""

    host: int
    #: The latest, and before it any that are lines to keep.
    progress: Sequence[Progress]
    ended: bool
    error: str | None
    #: If they were asked for, all its files: each with a place in it, and its contents from there on.
    files: dict[str, tuple[int, bytes]] | None


class _OwnWatch:
    """In a worker: this host's watch, on a thread of its own."""

    def __init__(self) -> None:
        self.stop, self.ended = threading.Event(), threading.Event()
        self.error: FeedcheckError | None = None
        self.lines: list[Progress] = []
        self.latest: Progress | None = None
        self.sent_bytes: dict[str, int] = {}

    def run(self, data: str, settings: WatchSettings, folder: Path) -> None:
        watch = Experiment(WatchEvidence, plan.measure, conclude_one)
        resolved = ResolvedWatch(data, (), settings, is_over=self.stop.is_set)
        try:
            with bugs_as_faults("the watch"):
                conduct_and_save(watch, resolved, str(folder), self._hear)
        except FeedcheckError as error:
            self.error = error
        finally:
            self.ended.set()

    def _hear(self, progress: Progress) -> None:
        if progress.final:
            self.lines.append(progress)
        else:
            self.latest = progress

    def changed_files(self, folder: Path) -> dict[str, tuple[int, bytes]]:
        """A journal only grows, so each part of it is sent once."""
        files = {}
        for path in folder.glob("[!.]*"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                start = file.seek(self.sent_bytes.get(path.name, 0))
                files[path.name] = start, file.read()
                self.sent_bytes[path.name] = file.tell() if path.suffix == ".csv" else 0
        return files


def begin_watch(worker: Worker, data: str, settings: WatchSettings) -> None:
    """Returns once the watching has begun."""
    own, folder = worker.state(_OwnWatch), worker.folder / "watch"
    threading.Thread(target=own.run, args=(data, settings, folder), daemon=True).start()
    while not (folder / SUMMARY).exists():
        if own.ended.wait(0.05) and own.error:
            raise own.error


def send_news(worker: Worker, with_files: bool, ending: bool) -> None:
    own = worker.state(_OwnWatch)
    if ending:
        own.stop.set()
        own.ended.wait()
    ended = own.ended.is_set()
    lines, own.lines = own.lines, []
    files = own.changed_files(worker.folder / "watch") if with_files or ending else None
    progress = [*lines, *filter(None, [own.latest])]
    worker.send(HostNews(worker.host, progress, ended, own.error.shareable_message if own.error else None, files))


@dataclass
class HostsEvidence:
    #: Each host's watch, by its name. Until the watching is over they have no verdict.
    watches: dict[str, WatchSummary] = field(default_factory=dict)
    over: bool = False
    exit_status: int | None = None


def measure(session: Session, resolved: ResolvedWatch, evidence: HostsEvidence) -> None:
    settings = resolved.settings
    supply = given_supply(settings.supply, settings.supply_from)
    own = replace(settings, duration=math.inf, supply=supply.mb_s if supply else None, supply_from=None)
    session.start_workers(1, [__name__])
    session.call(Call(begin_watch, absolute(resolved.data), own), allowance_s=STARTUP_S)
    copies = _Copies(session, evidence)
    job = None
    try:
        with ExitStack() as stack:
            job = WatchedJob(resolved, lambda: None, stack) if resolved.command else None
            copies.follow(job, settings.duration)
    except KeyboardInterrupt:
        copies.end()
        raise
    else:
        copies.end()
    finally:
        evidence.exit_status = job.exit_status if job else None
        copies.judge()
    if copies.errors:
        raise Fault(f"On {fold_names(copies.errors)}: {next(iter(copies.errors.values()))}")


class _Copies:
    """In the coordinator: follows the hosts' watches, and keeps the copies of their folders."""

    def __init__(self, session: Session, evidence: HostsEvidence) -> None:
        self._session, self._evidence = session, evidence
        self._folders = {name: session.folder / HOSTS / name for name in session.names}
        self._latest: dict[int, Progress] = {}
        #: The hosts whose watches have ended, and those of them whose last files have come.
        self._ended: set[int] = set()
        self._whole: set[int] = set()
        self.errors: dict[str, str] = {}

    def follow(self, job: WatchedJob | None, duration_s: float | None) -> None:
        session = self._session
        began_s, copied_s = session.now_s(), -math.inf
        end_s = began_s + (duration_s or math.inf)
        while session.now_s() < end_s and not (job.has_ended() if job else len(self._ended) == session.hosts):
            with_files = session.now_s() - copied_s >= _COPY_EVERY_S
            session.call(Call(send_news, with_files, False), listen=self._hear)
            if with_files:
                copied_s = session.now_s()
                self._save()
            busy = [each.utilization for each in self._latest.values() if each.utilization is not None]
            read_mb_s = sum(each.read_mb_s or 0 for each in self._latest.values())
            done = duration_s and (session.now_s() - began_s) / duration_s
            doing = f"Watching {plural(session.hosts, 'server')}"
            session.tell(Progress(doing, done, min(busy, default=None), read_mb_s, momentary=True))
            session.sleep(max(0.0, min(_ASK_EVERY_S, end_s - session.now_s())))

    def end(self) -> None:
        # After Ctrl-C, the answer to the call that it cut short may pass for this one's.
        while len(self._whole) < self._session.hosts:
            self._session.call(Call(send_news, True, True), listen=self._hear)

    def judge(self) -> None:
        """Draws each host's conclusions anew, now that the GPUs of all are known, and keeps the worst one's series."""
        watches = self._evidence.watches = self._summaries()
        gpus = sum(len(watch.gpus) for watch in watches.values())
        for name, watch in list(watches.items()):
            folder = self._folders[name]
            watch = watch.changed(gpus_elsewhere=gpus - len(watch.gpus), folder=str(folder))
            watch = with_verdict(watch, opening.load_timeline(folder))
            watches[name] = watch.changed(warnings=list({each.message: each for each in watch.warnings}.values()))
            save_summary(folder, watches[name])
        if watches:
            worst = worst_of(watches)
            pq.write_table(opening.load_timeline(self._folders[worst]), self._session.folder / TIMELINE)
            pq.write_table(opening.load_gpu_timeline(self._folders[worst], watches[worst]), self._session.folder / GPUS)
        self._evidence.over = True

    def _save(self) -> None:
        if not self._evidence.watches:
            self._evidence.watches = self._summaries()
            save_timeline(self._session.folder, [])
        self._session.save()

    def _summaries(self) -> dict[str, WatchSummary]:
        copied = {name: folder for name, folder in self._folders.items() if (folder / SUMMARY).exists()}
        found = {name: opening.load_summary(folder, WatchSummary) for name, folder in copied.items()}
        return {name: each for name, each in found.items() if isinstance(each, WatchSummary)}

    def _hear(self, messages: Sequence[object]) -> bool:
        for news in (each for each in messages if isinstance(each, HostNews)):
            name = self._session.names[news.host]
            for progress in news.progress:
                if progress.final:
                    self._session.tell(Progress(f"On {name}: {progress.doing}", final=True))
                else:
                    self._latest[news.host] = progress
            if news.files is not None:
                _update_copy(self._folders[name], news.files)
            if news.error:
                self.errors[name] = news.error
            if news.ended:
                self._ended.add(news.host)
            if news.ended and news.files is not None:
                self._whole.add(news.host)
        return False


def _update_copy(folder: Path, files: dict[str, tuple[int, bytes]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (start, contents) in files.items():
        if start:
            with (folder / name).open("ab") as journal:
                journal.write(contents)
        else:
            replace_file(folder / name, contents, private=name.endswith(".log"))
    for journal_path in folder.glob("*.csv"):
        if journal_path.name not in files:  # The host has turned it into Parquet.
            journal_path.unlink()


def worst_of(watches: dict[str, WatchSummary]) -> str:
    def badness(name: str) -> tuple[int, float]:
        watch = watches[name]
        return _WORST_FIRST.index(watch.verdict), watch.utilization or 0.0

    return min(watches, key=badness)


def conclude(resolved: ResolvedWatch, evidence: HostsEvidence, circumstances: Circumstances) -> WatchSummary | None:
    """The summary is the worst host's, with a verdict that covers them all."""
    if not (watches := evidence.watches):
        return None
    worst = worst_of(watches)
    names = [host.name or host.machine.hostname for host in circumstances.hosts]
    noticed = (
        notice.changed(message=f"On {fold_names(own)}: {notice.message}") for notice, own in _warnings_of(watches)
    )
    summary = watches[worst].changed(
        complete=circumstances.complete,
        error=circumstances.error,
        folder=circumstances.folder,
        command=list(resolved.command[:1]),
        exit_status=evidence.exit_status,
        warnings=[*noticed, *circumstances.warnings],
        hosts=[_row(name, watches.get(name)) for name in names],
        shown_host=worst,
    )
    if not evidence.over:
        reason = f"The watch has not ended, or was killed. Each server's own is in {circumstances.folder}/{HOSTS}."
        return summary.changed(reason=reason, gpus=[])
    if summary.verdict != "fed":
        alike = [name for name, watch in watches.items() if watch.verdict == summary.verdict and name != worst]
        also = f" Also {summary.verdict}: {fold_names(alike)}." if alike else ""
        known = summary.known if _all_bear_out(summary.known, names, watches) else None
        return summary.changed(reason=f"On {worst}: {summary.reason}{also}", known=known)
    if reservation := _reservation_about_fed_hosts(names, watches):
        return summary.changed(verdict="inconclusive", confidence="low", reason=reservation)
    confidence = min((watch.confidence for watch in watches.values()), key=_LEAST_SURE_FIRST.index)
    return summary.changed(confidence=confidence, reason=f"Every server was fed. On {worst}: {summary.reason}")


def _all_bear_out(known: Known | None, names: Sequence[str], watches: dict[str, WatchSummary]) -> bool:
    """Whether what one host's watch shows holds for the job. Its GPUs may have been waiting for another host's."""
    if not all(name in watches and (watches[name].verdict == "fed" or watches[name].known) for name in names):
        return False
    return known != "not_held_up" or not _reservation_about_fed_hosts(names, watches)


def _reservation_about_fed_hosts(names: Sequence[str], watches: dict[str, WatchSummary]) -> str | None:
    if unseen := [name for name in names if name not in watches or not watches[name].complete]:
        return f"The GPUs were busy wherever they were seen, but {fold_names(unseen)} could not be watched to the end."
    computing = 1 - sum(1 - (watch.least_utilization or watch.utilization or 0) for watch in watches.values())
    if computing < PASS_LEVEL:
        return (
            "Each server's GPUs were busy, but a GPU that waits for a peer also seems busy. If they waited in turn, "
            f"the job computed for only {percent(max(0.0, computing))} of the time."
        )
    return None


def _warnings_of(watches: dict[str, WatchSummary]) -> list[tuple[Notice, list[str]]]:
    """Each distinct warning, with the hosts that have it."""
    found: dict[str, tuple[Notice, list[str]]] = {}
    for name, watch in watches.items():
        for notice in watch.warnings:
            found.setdefault(notice.message, (notice, []))[1].append(name)
    return list(found.values())


def _row(name: str, watch: WatchSummary | None) -> WatchedHost:
    if watch is None:
        return WatchedHost(name=name)
    figures = watch.model_dump(include={"verdict", "cause", "utilization", "read_mb_s", "machine", "mount"})
    return WatchedHost(name=name, gpus=len(watch.gpus), **figures)


WATCH_ON_HOSTS = Experiment(HostsEvidence, measure, conclude)
