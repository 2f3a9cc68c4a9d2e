"""Tells a recorded job's GPUs from those of other programs. Too many would spread the job's demand too thinly."""

from collections.abc import Collection, Sequence

import numpy as np

from feedcheck.experiments.watch.recording.capture import NoRecord
from feedcheck.experiments.watch.timeline import IN_USE, Column

#: A GPU is in use if it works in so many readings.
_MANY_READINGS = 10
#: One of the job's own counts if it did this fraction of the work of the busiest.
_OF_THE_BUSIEST = 0.25


class GpuUsers:
    """The processes that NVML has listed on each GPU. In a container their ids are the host's, and match no job's."""

    def __init__(self) -> None:
        #: The numbers of the GPUs that have had one of the job's processes, and of those that have had another.
        self._with_job: set[int] = set()
        self._with_others: set[int] = set()
        #: The processes that were there as the job began, and the GPUs that have had a later one.
        self._earlier_pids: set[int] | None = None
        self._with_later: set[int] = set()
        self._own_pids: set[int] = set()

    def note(self, pids_by_gpu: Sequence[Collection[int]], job_pids: set[int]) -> None:
        if self._earlier_pids is None:
            self._earlier_pids = {pid for pids in pids_by_gpu for pid in pids}
        for number, pids in enumerate(pids_by_gpu):
            for pid in pids:
                if pid in job_pids:
                    self._own_pids.add(pid)
                (self._with_job if pid in self._own_pids else self._with_others).add(number)
                if pid not in self._earlier_pids:
                    self._with_later.add(number)

    def may_be_the_jobs(self, number: int) -> bool:
        if self._with_job:
            return number in self._with_job
        return number in self._with_later or number not in self._with_others

    def is_shared(self, number: int) -> bool:
        return number in self._with_job & self._with_others

    def own_gpus(self, by_gpu: Column, ranks: int, are_named: bool) -> list[int]:
        """The numbers of the GPUs that the job kept busy. Raises `NoRecord` if they cannot be told.

        `by_gpu` has a row of utilizations for each GPU. `are_named` says that the job was given just these GPUs.
        """
        numbers = range(len(by_gpu))
        # Under MPS, NVML lists only a server that is older than the job.
        possible = list(filter(self.may_be_the_jobs, numbers)) or list(numbers)
        readings = {number: int((by_gpu[number] >= IN_USE).sum()) for number in possible}
        least = max(1, min(_MANY_READINGS, max(readings.values(), default=0) / 2))
        busy = [number for number in possible if readings[number] >= least]
        alone = [number for number in busy if number in self._with_job - self._with_others]
        if len(alone) >= max(1, ranks) or are_named:
            work = {number: np.nansum(by_gpu[number]) for number in (alone if len(alone) >= max(1, ranks) else busy)}
            return [number for number in work if work[number] > _OF_THE_BUSIEST * max(work.values())]
        if len(busy) > max(1, ranks):
            raise NoRecord(
                f"{len(busy)} GPUs were busy, and NVML does not show which of them are the job's. "
                "Name those in CUDA_VISIBLE_DEVICES, in front of the feedcheck command."
            )
        return busy or possible[:1]
