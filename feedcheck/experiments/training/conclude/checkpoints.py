"""What checkpoints took, and what they cost the GPUs."""

import numpy as np

from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.units import MB
from feedcheck.experiments.training.evidence import CheckpointTimes
from feedcheck.runs.storage_record import Checkpoints


def checkpoints_of(trace: PacedTrace, times: CheckpointTimes, size_bytes: int | None) -> Checkpoints | None:
    if not size_bytes or not times.writes_s or not (window := trace.window()):
        return None
    starts_s = np.array(trace.starts_s[window.start :])

    def busy_s(start_s: float, end_s: float) -> float:
        return float((np.clip(starts_s + trace.step_s, start_s, end_s) - np.clip(starts_s, start_s, end_s)).sum())

    writes_s = [end_s - start_s for start_s, end_s in times.writes_s]
    during_s = sum(busy_s(*span) for span in times.writes_s)
    end_s = max(starts_s[-1], times.writes_s[-1][1])
    rest_s = end_s - starts_s[0] - sum(writes_s)
    during = min(1.0, during_s / sum(writes_s))
    between = min(1.0, (busy_s(starts_s[0], end_s) - during_s) / rest_s) if rest_s > trace.step_s else None
    return Checkpoints(
        bytes=size_bytes * trace.hosts,
        writes_s=writes_s,
        write_s=max(writes_s),
        write_mb_s=size_bytes * trace.hosts * len(writes_s) / sum(writes_s) / MB,
        restore_s=times.restore_s,
        utilization_during=during,
        utilization_between=between,
        dip=None if between is None else max(0.0, between - during),
    )
