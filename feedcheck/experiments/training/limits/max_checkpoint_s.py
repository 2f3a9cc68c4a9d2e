"""The longest checkpoint at each point."""

from collections.abc import Iterator
from dataclasses import replace

from feedcheck.experiments.limit import SECONDS, Bound, Limit, Reading
from feedcheck.experiments.training.limits.readings import judged_points, reading_at
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.record import Summary

_NOT_STORAGE = "The checkpoints' folder is not on storage whose writes can be trusted."


def _read(run: Summary, promised: float, baseline: Summary | None) -> Iterator[Reading]:
    warm = any(warning.code == "checkpoint-warm" for warning in run.warnings)
    for point in judged_points(run):
        reading = reading_at(point, point.checkpoints.write_s if point.checkpoints else None)
        yield replace(reading, no_pass=_NOT_STORAGE) if warm else reading


def _lacks(run: ResolvedRun, promised: float) -> str | None:
    return None if run.setup.checkpoint_bytes else "checkpoint, checkpoint_every and checkpoint_dir"


LIMIT = Limit("max_checkpoint_s", Bound.AT_MOST, SECONDS, _read, lacks=_lacks)
