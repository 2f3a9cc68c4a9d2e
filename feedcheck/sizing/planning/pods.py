"""Divides a site into separate pods, each a pair of switches with servers and the arrays that feed them."""

import math

from feedcheck.base.errors import InputError
from feedcheck.base.units import plural
from feedcheck.sizing.bandwidth import ports_per_switch
from feedcheck.sizing.build import build_of
from feedcheck.sizing.study import Study


def pod_ends(study: Study, ports_kept: int) -> list[int]:
    """Gives the number of each pod's last server. A pod is filled before the next is begun.

    `ports_kept` are those of each switch that no server or array may take.
    """
    assert study.storage and study.switch
    ports, cluster = study.figures.need(study.switch, "ports"), study.figures.get(study.storage, "cluster_arrays")

    def needs(first: int, end: int) -> tuple[float, float]:
        """The arrays and each switch's ports. A pod reaches no other's arrays, so each must hold all of the data."""
        assert study.storage
        pod = study.between(first, end)
        arrays = build_of(pod).arrays or math.inf
        for_servers = pod.total(lambda group: ports_per_switch(study, group.server))
        return arrays, for_servers + arrays * ports_per_switch(study, study.storage) + ports_kept

    ends = [0]
    while (first := ends[-1]) < study.servers:
        end = first
        for trial in range(first + 1, min(study.servers, first + ports) + 1):
            arrays, taken = needs(first, trial)
            if taken <= ports and arrays <= (cluster or math.inf):
                end = trial
            elif arrays < math.inf:
                break
        if end == first:
            raise InputError(_too_small(study, *needs(first, first + 1), ports, cluster))
        ends.append(end)
    return ends[1:]


def _too_small(study: Study, arrays: float, taken: float, ports: int, cluster: int | None) -> str:
    fix = 'Choose a larger switch or a faster array, or leave out topology = "pods".'
    if arrays == math.inf:
        return f"a pod would have too few servers to write a whole checkpoint in time, each pod being a job. {fix}"
    need = f"a pod of one server needs {plural(int(arrays), 'array')}"
    if cluster and arrays > cluster:
        return f"{need}, over a cluster's limit of {cluster}. {fix}"
    return f"{need}, and so {taken:.0f} switch ports, where a switch has {ports}. {fix}"
