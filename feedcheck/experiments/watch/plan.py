"""The coordinator's side of a watch. A worker finds the mount, and from then on only monitors are needed."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from feedcheck.analysis.counters import NFS_TIMEOUTS, SERVER_BYTES, Counter, Totals
from feedcheck.analysis.network import nfs_stats
from feedcheck.analysis.trace import LONG_STALL_S
from feedcheck.base.errors import Fault, FeedcheckError, InputError
from feedcheck.base.paths import is_url
from feedcheck.base.processes import ProcessGroup
from feedcheck.base.progress import Listener, Progress
from feedcheck.experiments.location import Location, locate
from feedcheck.experiments.watch.evidence import ResolvedWatch, Watched, WatchEvidence
from feedcheck.experiments.watch.job import FolderUsers, JobFollower, WatchedJob
from feedcheck.experiments.watch.recording.recorder import Recorder
from feedcheck.experiments.watch.rows import RowMaker
from feedcheck.experiments.watch.supply import earlier_supply, given_supply
from feedcheck.monitors import open_monitors
from feedcheck.monitors.gpus import GpuMonitor
from feedcheck.monitors.nvml import visible_gpus
from feedcheck.monitors.protocol import Target
from feedcheck.runs import folder as run_folder
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Moment, Notice
from feedcheck.runs.series import Journal
from feedcheck.runs.storage_record import NfsStats
from feedcheck.runs.watch_record import ReadSource
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session, call_once
from feedcheck.storage.proof import DeviceCount, ServerCount

_SAVE_EVERY_S, _EXIT_CHECK_S = 10.0, 0.25
_SHOWN_MOMENTS = 40


def measure(session: Session, resolved: ResolvedWatch, evidence: WatchEvidence) -> None:
    evidence.supply = given_supply(resolved.settings.supply, resolved.settings.supply_from)
    location = call_once(session, Call(locate, resolved.data, str(session.folder)))
    if is_url(location.path):
        raise InputError(f"{resolved.data}: watch follows a mount, not a URL. Name the folder that the job reads.")
    evidence.supply = evidence.supply or earlier_supply(location.mount, session.folder)
    _Watcher(session, resolved, evidence, location).watch()


def _read_source(location: Location, has_command: bool) -> ReadSource:
    """The best count of reads that the mount offers.

    `server` is the bytes from an NFS server, and `device` those from a disk, both for all programs. `job` is what a
    command fetched, capped at what the disk read. `delivered` is all that the job read, with its cache hits.
    """
    if isinstance(location.proof, ServerCount):
        return "server"
    if isinstance(location.proof, DeviceCount) and (has_command or location.block):
        return "job" if has_command else "device"
    return "delivered"


class _Watcher:
    def __init__(self, session: Session, resolved: ResolvedWatch, evidence: WatchEvidence, location: Location) -> None:
        self._session, self._resolved, self._evidence, self._location = session, resolved, evidence, location
        self._settings, self._visible = resolved.settings, visible_gpus()
        self._source = _read_source(location, bool(resolved.command))
        self._server = ServerWatch(location.mount, resolved.timeout_s, session.tell) if location.mount.is_nfs else None
        self._job: WatchedJob | None = None
        self._recorder: Recorder | None = None
        self._recent: deque[Moment] = deque(maxlen=_SHOWN_MOMENTS)

    def watch(self) -> None:
        try:
            with ExitStack() as stack:
                if self._resolved.command:
                    self._start_job(stack)
                self._tell_if_no_gpu()
                self._start_monitors()
                self._save()
                self._fill_timeline()
        except BaseException:
            # The first error says more than a failure to finish after it.
            with suppress(FeedcheckError, OSError):
                self._finish()
            raise
        self._finish()
        if self._recorder and (watched := self._evidence.watched):
            self._session.save()
            timeline = self._evidence.timeline
            self._evidence.recording = self._recorder.save(timeline, self._origin_s, watched.gpus, watched.ranks)

    def _start_job(self, stack: ExitStack) -> None:
        if path := self._settings.record:
            self._recorder = Recorder(self._session, path, self._resolved.data, self._location.path)
            stack.callback(self._recorder.stop)
        variables = self._recorder.environment() if self._recorder else None
        self._job = WatchedJob(self._resolved, self._hung, stack, variables)
        if self._recorder:
            self._recorder.follow(self._job.pid)

    def _tell_if_no_gpu(self) -> None:
        for notice in self._warnings():
            if notice.code == Code.NO_GPU:
                said = "This watch will show the reads and the workers' time, but not whether GPUs wait for data."
                self._session.tell(Progress(f"{notice.message} {said}", final=True))

    def _finish(self) -> None:
        if self._evidence.watched:
            self._note()
            self._gpus.close()
            self._evidence.timeline = self._timeline.table()
            self._timeline.finish()

    def _start_monitors(self) -> None:
        job, location, folder = self._job, self._location, self._session.folder
        self._origin_s = self._session.now_s()
        processes = ProcessGroup((lambda: [job.pid]) if job else FolderUsers(location.path))
        self._follower = JobFollower(processes, location, from_start=bool(job))
        disk = location.block if self._source in ("device", "job") else None
        self._monitors = open_monitors(
            Target([location.mount], self._origin_s, from_start=bool(job), block_device=disk), processes
        )
        self._session.start_monitors([lambda pids: self._monitors])
        self._timeline = Journal(folder / run_folder.TIMELINE, Moment)
        # The GPUs are read for each row of the timeline, and so not among the monitors that keep their own time.
        own = processes if job else None
        self._gpus = GpuMonitor(self._visible.gpus, self._origin_s, folder / run_folder.GPUS, own)

    def _hung(self) -> str | None:
        return self._server.hung if self._server else None

    def _fill_timeline(self) -> None:
        interval_s, end_s = self._settings.interval, self._origin_s + (self._settings.duration or float("inf"))
        before_s = saved_s = due_s = self._origin_s
        rows = RowMaker(self._source, self._location.mount)
        before, over = self._read(), False
        while not over:
            due_s = min(end_s, max(due_s + interval_s, self._session.now_s() + interval_s / 2))
            over = self._sleep_until(due_s) or due_s >= end_s
            now_s, totals = self._session.now_s(), self._read()
            changes = {each: max(0.0, totals[each] - before[each]) for each in totals if each in before}
            if now_s - before_s >= interval_s / 4:
                readings, activity = self._gpus.poll(interval_s), self._follower.take_activity()
                moment = rows.row(now_s - self._origin_s, now_s - before_s, changes, readings, activity)
                self._add(moment)
                if self._recorder:
                    self._recorder.note(moment, readings, [gpu.pids for gpu in self._visible.gpus])
            before_s, before = now_s, totals
            if (hung := self._hung()) and not self._job:
                raise Fault(hung)
            if now_s - saved_s >= _SAVE_EVERY_S or len(self._recent) == 1:
                saved_s = now_s
                self._save()

    def _read(self) -> Totals:
        totals = self._monitors.read()
        if self._server:
            self._server.note(totals, max(self._monitors.silent_mounts().values(), default=0))
        return {**totals, **self._follower.totals()}

    def _sleep_until(self, due_s: float) -> bool:
        """Wakes early, and says so, if the job has ended."""
        while True:
            next_look_s = self._follower.look_if_due()
            self._session.sleep(max(0.0, min(due_s - self._session.now_s(), next_look_s, _EXIT_CHECK_S)))
            if self._resolved.is_over() or (self._job and self._job.has_ended()):
                return True
            if self._session.now_s() >= due_s:
                return False

    def _add(self, moment: Moment) -> None:
        self._timeline.append([moment])
        self._recent.append(moment)
        curves = [(each.read_mb_s, each.utilization) for each in self._recent]
        duration_s = self._settings.duration
        done = duration_s and moment.time_s / duration_s
        self._session.tell(Progress("Watching", done, moment.utilization, moment.read_mb_s, curves, momentary=True))

    def _save(self) -> None:
        self._note()
        self._session.save()

    def _note(self) -> None:
        elapsed_s = self._session.now_s() - self._origin_s
        self._evidence.watched = Watched(
            location=self._location,
            read_source=self._source,
            saw_data=self._follower.saw_data,
            elapsed_s=elapsed_s,
            gpus=self._gpus.report().gpus,
            ranks=self._follower.rank_log.ranks(),
            rank_log=self._follower.rank_log,
            exit_status=self._job.exit_status if self._job else None,
            nfs=self._server.stats(elapsed_s) if self._server else None,
            warnings=[*self._warnings(), *(self._server.notices() if self._server else [])],
        )

    def _warnings(self) -> Iterator[Notice]:
        if trouble := self._visible.trouble:
            said = ". ".join(filter(None, [trouble[0].upper() + trouble[1:], self._visible.fix]))
            yield Notice(code=Code.GPU_ORDER if self._visible.gpus else Code.NO_GPU, message=f"{said}.")
        if self._source == "delivered":
            kind = self._location.mount.type
            message = f"A {kind} mount has no byte count, so reads are all that the job read, cached or not."
            yield Notice(code=Code.UNCOUNTED_READS, message=message)


class ServerWatch:
    def __init__(self, mount: Mount, timeout_s: float, tell: Listener) -> None:
        self._mount, self._timeout_s, self._tell = mount, timeout_s, tell
        self._longest_s = 0.0
        self._latest: Totals = {}
        self._changes: dict[Counter, float] = defaultdict(float)
        #: What to say, for as long as the silence is past the timeout.
        self.hung: str | None = None

    def note(self, totals: Totals, silent_s: float) -> None:
        """Takes a reading of the monitors, and how long the server has owed an answer."""
        # Summed reading by reading, since an automount that expires starts again from zero.
        for counter, total in totals.items() if SERVER_BYTES in self._latest else ():
            self._changes[counter] += max(0.0, total - self._latest.get(counter, 0))
        self._latest = totals
        self._longest_s = max(self._longest_s, silent_s)
        if silent_s <= self._timeout_s:
            self.hung = None
        elif not self.hung:
            self.hung = self._said(f"gave no answer for {self._timeout_s:g} s")
            self._tell(Progress(self.hung, final=True))

    def stats(self, elapsed_s: float) -> NfsStats | None:
        return nfs_stats(self._changes, elapsed_s)

    def notices(self) -> list[Notice]:
        if self._longest_s >= LONG_STALL_S:
            what = f"gave no answer for {self._longest_s:.1f} s, its longest stall"
        elif timeouts := round(self._changes.get(NFS_TIMEOUTS, 0)):
            what = f"let {timeouts:,} of its requests time out"
        else:
            return []
        return [Notice(code=Code.SERVER_SILENT, message=self._said(what))]

    def _said(self, what: str) -> str:
        return f"The mount {self._mount.title} {what}. Check its server and the network."
