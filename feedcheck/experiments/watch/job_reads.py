"""Corrects the kernel's counts of what a job reads, which include Python's imports and leave out mapped files."""

import mmap
import re
import time
from dataclasses import dataclass, field

from feedcheck.analysis.counters import IMPORT_BYTES, IMPORT_FETCHED_BYTES, MAPPED_BYTES, PAGED_IN_BYTES, Totals
from feedcheck.base import process_facts as facts
from feedcheck.base.process_facts import file_system_awaited_by
from feedcheck.base.processes import ProcessGroup
from feedcheck.runs.environment_record import Mount

#: A process's list of mappings is long, so it is searched seldom.
_MAPS_EVERY_S = 0.5
_TRIES, _TRY_S = 20, 0.05
#: Less than this is a message or a line of a log, and no data.
DATA_BYTES = 64_000
_USUAL_READ_AHEAD_KB = 128


@dataclass
class JobProcess:
    lineage: facts.Lineage
    #: Python's multiprocessing started it as a new interpreter, and it does not train.
    spawned: bool = False
    #: It may still be importing: it is a Python of its own that has not been seen at the data.
    importing: bool = True
    at_data: bool = False
    maps_data: bool = False
    #: Its children read the mapping, so what it touches itself is libraries.
    maps_for_children: bool = False
    #: When it last touched more of its mapped data.
    mapped_at_s: float = float("-inf")
    main_thread: facts.Transfers = field(default_factory=facts.Transfers)
    resident_bytes: int = 0
    maps_searched_s: float = float("-inf")


class JobReads:
    """Python imports on its main thread, so that thread's reads count only once its process is seen at the data."""

    def __init__(self, group: ProcessGroup, folder: str, mount: Mount, from_start: bool) -> None:
        """Without `from_start`, a process's reads count from when it is first seen."""
        self._group, self._folder, self._mount, self._from_start = group, folder, mount, from_start
        self._fault_bytes = (mount.read_ahead_kb or _USUAL_READ_AHEAD_KB) * 1024
        self._totals = dict.fromkeys((IMPORT_BYTES, IMPORT_FETCHED_BYTES, MAPPED_BYTES), 0)
        self.processes: dict[int, JobProcess] = {}
        #: Whether any process has been seen with a file of the folder open or mapped.
        self.saw_data = False
        self._tries_left = _TRIES

    def look(self) -> None:
        self.processes = {pid: process for pid in self._group.pids() if (process := self._looked_at(pid))}

    def confirm_folder(self) -> None:
        """Makes a few tries to see that what the job waits for or reads is in the folder."""
        readers = [
            pid for pid, each in self.processes.items() if not each.importing and each.main_thread.read >= DATA_BYTES
        ]
        if not self.saw_data and readers and self._tries_left:
            self._tries_left -= 1
            self.saw_data = bool(facts.caught_reading(readers[-2:], self._folder, _TRY_S))

    def count_imports(self) -> None:
        """A look at only those processes that may be importing, or that are new."""
        for pid in self._group.pids():
            if (known := self.processes.get(pid)) is None or known.importing:
                self.processes |= {pid: process} if (process := self._looked_at(pid)) else {}

    def totals(self) -> Totals:
        return self._totals | {PAGED_IN_BYTES: _paged_in_bytes()}

    def _looked_at(self, pid: int) -> JobProcess | None:
        lineage, now = facts.lineage_of(pid), facts.transfers_of(f"/proc/{pid}/task/{pid}")
        if lineage is None or now is None:
            return None
        process = self.processes.get(pid) or self._first_sight(pid, lineage, now)
        faults, before = lineage.major_faults - process.lineage.major_faults, process.main_thread
        process.lineage, process.main_thread = lineage, now
        self._count_mapped(pid, process, faults)
        if not process.at_data and facts.reads_under(pid, self._folder):
            process.at_data = self.saw_data = True
        if not process.at_data and now.read > before.read and self._waits_on_the_mount(pid):
            process.at_data = True  # While it waits for a file to open, it has no descriptor to show.
        if process.spawned and process.at_data and process.importing:
            process.spawned = not facts.uses_cuda(pid)  # Ranks too may be started that way.
        process.importing = not process.at_data and not lineage.forked and facts.is_python(pid)
        if process.importing:
            self._totals[IMPORT_BYTES] += now.read - before.read
            self._totals[IMPORT_FETCHED_BYTES] += now.fetched - before.fetched
        return process

    def _first_sight(self, pid: int, lineage: facts.Lineage, now: facts.Transfers) -> JobProcess:
        process = JobProcess(lineage._replace(major_faults=0), facts.is_spawned(pid))
        if not self._from_start:
            process.lineage, process.main_thread = lineage, now
            process.resident_bytes = facts.resident_file_bytes(pid)
            process.at_data = process.maps_data = facts.maps_under(pid, self._folder)
            self.saw_data |= process.maps_data
        return process

    def _waits_on_the_mount(self, pid: int) -> bool:
        awaited = file_system_awaited_by(f"/proc/{pid}")
        return awaited is not None and self._mount.type.startswith(awaited)

    def _count_mapped(self, pid: int, process: JobProcess, faults: int) -> None:
        now_s = time.monotonic()
        if not process.maps_data and now_s - process.maps_searched_s < _MAPS_EVERY_S:
            return
        resident_bytes = facts.resident_file_bytes(pid)
        growth, process.resident_bytes = resident_bytes - process.resident_bytes, resident_bytes
        if process.maps_data:
            # Once RAM is full, pages go as fast as they come, and only the faults show the reading.
            touched = max(0, growth, faults * self._fault_bytes)
        elif growth or faults:
            process.maps_searched_s = now_s
            if not facts.maps_under(pid, self._folder):
                return
            process.maps_data = process.at_data = self.saw_data = True
            touched = facts.touched_bytes_under(pid, self._folder)
        else:
            return
        if touched and not process.maps_for_children:
            self._totals[MAPPED_BYTES] += touched
            if parent := self.processes.get(process.lineage.parent):
                parent.maps_for_children = True
            process.mapped_at_s = now_s


def _paged_in_bytes() -> int:
    """The page cache's size, with all that was reclaimed from it. It rises by what the host fetches from storage."""
    found = re.findall(rb"^(nr_file_pages|nr_shmem|pgsteal_file) (\d+)", facts.contents("/proc/vmstat"), re.MULTILINE)
    return sum(int(pages) * (-1 if name == b"nr_shmem" else 1) for name, pages in found) * mmap.PAGESIZE
