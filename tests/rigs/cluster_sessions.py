"""Runs sessions on parts of a cluster of three MPI ranks, and prints where their workers ran."""

import json
import os
import time
from functools import partial
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.progress import ignore
from feedcheck.runtime.cluster import open_cluster
from feedcheck.runtime.live_session import LiveSession
from feedcheck.runtime.messages import Call


def own_rank():
    return os.environ["OMPI_COMM_WORLD_RANK"]


def refuse():
    raise InputError("No.")


def place_of(worker, meeting, workers):
    """It returns only once so many workers, of any sessions, have come to the meeting."""
    meeting.mkdir(exist_ok=True)
    (meeting / str(os.getpid())).touch()
    while len(list(meeting.iterdir())) < workers:
        time.sleep(0.01)
    return int(own_rank()), worker.host, worker.hosts


def places_in(cluster, meeting, workers):
    with LiveSession(Path.cwd(), 30, ignore, cluster) as session:
        session.start_workers(1, [])
        return session.call(Call(place_of, Path(meeting).absolute(), workers))


def main():
    with open_cluster(mpi=True) as cluster:
        if cluster is None:
            return
        first, _, last = (cluster.only([name]) for name in cluster.names)
        first_two, last_two = cluster.only(cluster.names[:2]), cluster.only(cluster.names[1:])
        seen = {
            "one_after_another": [places_in(part, "alone", 1) for part in (last, first, last_two)],
            "at_once": cluster.at_once([partial(places_in, part, "together", 4) for part in (first_two, last_two)]),
            "first_of_last_two": last_two.on_first(own_rank),
        }
        try:
            last.on_first(refuse)
        except InputError as error:
            print(json.dumps(seen | {"refusal": str(error)}))


if __name__ == "__main__":
    # Functions are sent by the name of their module, which must not be __main__.
    from tests.rigs import cluster_sessions

    cluster_sessions.main()
