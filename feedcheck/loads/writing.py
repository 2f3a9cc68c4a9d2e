"""Writes large files from start to end: alone, or beside reads."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from feedcheck.analysis.counters import DONE_OPERATIONS, WRITTEN_BYTES, Counter
from feedcheck.loads.blocks import BlockIo
from feedcheck.loads.files import LargeFiles
from feedcheck.loads.pacer import pacer_at
from feedcheck.loads.reading import SequentialReading
from feedcheck.loads.threads import LoadThread
from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.ranges import evict_range


@dataclass(frozen=True)
class Writing:
    """Each file has one thread, which syncs it before it takes another, and before it ends."""

    work_counter: ClassVar[Counter] = WRITTEN_BYTES
    files: LargeFiles
    block_bytes: int
    direct: bool
    #: It ends once every file is full, and writes over none.
    until_full: bool = False
    #: It reads a block back before it writes over it, so that no loss goes unseen. That takes a blocking engine.
    checks_old_data: bool = False
    #: The rate that each host's threads together hold. Without one, they go flat out.
    offered_bytes_s: float | None = None
    timed: bool = False

    def work(self, thread: LoadThread) -> None:
        self.write_part(thread, thread.number, thread.concurrency.threads)

    def write_part(self, thread: LoadThread, part: int, parts: int) -> None:
        files, written = self.files, thread.reached
        written |= {number: int(files.written[thread.host, number]) for number in range(part, files.count, parts)}
        with thread.new_engine(self.block_bytes) as engine:
            # An object cannot be continued later, so one that has been begun is finished.
            stop = threading.Event() if thread.concurrency.engine.takes_urls else thread.stop
            blocks = BlockIo(
                engine, thread, stop.is_set, pacer_at(self.offered_bytes_s, stop, self.block_bytes, part, parts)
            )
            while written:
                number = min(written, key=lambda each: written[each] // files.file_bytes)
                if self.until_full and written[number] >= files.file_bytes:
                    break
                self._write_to_end(thread, blocks, number)
                if thread.stop.is_set():
                    break
            if self.timed:
                blocks.count_backlog()

    def _write_to_end(self, thread: LoadThread, blocks: BlockIo, number: int) -> None:
        files, thread.path = self.files, self.files.path(thread.host, number)
        lap, offset = divmod(thread.reached[number], files.file_bytes)
        first_page = files.first_page(thread.host, number) + lap * files.file_bytes // PAGE_BYTES
        file = blocks.engine.open(thread.path, self.direct, writing=True)
        check = partial(self._check_old, blocks, file, first_page) if self.checks_old_data and lap else None
        reached = blocks.write(file, first_page, range(offset, files.file_bytes), self.direct, check, self.timed)
        blocks.engine.close_file(file)
        thread.reached[number] = lap * files.file_bytes + reached

    def _check_old(self, blocks: BlockIo, file: int, first_page: int, offset: int, length: int) -> None:
        if not self.direct:
            evict_range(file, offset, offset + length)
        blocks.check(file, offset, length, first_page + (offset - self.files.file_bytes) // PAGE_BYTES)


@dataclass(frozen=True, kw_only=True)
class ReadingAndWriting(SequentialReading):
    """The first half of the threads read, and the others write other files."""

    work_counter: ClassVar[Counter] = DONE_OPERATIONS
    writing: Writing

    def work(self, thread: LoadThread) -> None:
        writers = thread.concurrency.threads // 2
        readers = thread.concurrency.threads - writers
        if thread.number < readers:
            self.read_part(thread, thread.number, readers)
        else:
            self.writing.write_part(thread, thread.number - readers, writers)
