"""Mistakes in how the ranks of an experiment were launched."""

import os
from collections.abc import Iterator

from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.mpi.communicator import launched_ranks


def launch_warnings(mpi: bool, cluster: Cluster) -> Iterator[Notice]:
    if not mpi and cluster.dispatcher is None and (ranks := launched_ranks()) > 1:
        message = f"{ranks} ranks were launched without --mpi, so each measures alone, out of step. Add --mpi."
        yield Notice(code=Code.NO_MPI, message=message)
    if (mpi or cluster.dispatcher is not None) and cluster.on_first(_is_bound_to_one_core):
        message = "The launcher bound this rank to one core. Use mpirun --bind-to none, or srun --cpu-bind=none."
        yield Notice(code=Code.MPI_BINDING, message=message)


def _is_bound_to_one_core() -> bool:
    return len(os.sched_getaffinity(0)) <= min(2, (os.cpu_count() or 1) // 2)
