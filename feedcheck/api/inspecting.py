"""Inspecting, as a function. It is apart from the others so that it need not wait for plotly and Arrow to load."""

from collections.abc import Iterable, Mapping
from typing import Any

from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, listening, paths_in
from feedcheck.api.keywords import keywords_from
from feedcheck.base.errors import Fault
from feedcheck.base.options import fill
from feedcheck.experiments.inspect.conclude import answer_of
from feedcheck.experiments.inspect.plan import inspection_of
from feedcheck.experiments.inspect.settings import InspectSettings
from feedcheck.runtime.cluster import open_cluster


@keywords_from(InspectSettings)
def inspect(data: PathLike | Iterable[PathLike], *, progress: bool = True, **options: Any) -> Result:
    """Describes a dataset and its mount, with advice in `warnings`. It changes nothing."""
    found = inspect_data(data, options, progress)
    if found.error:
        raise Fault(found.error)
    return found


def inspect_data(data: object, options: Mapping[str, Any], progress: bool) -> Result:
    paths, settings = paths_in(data), fill(InspectSettings, options)
    with open_cluster(hosts=settings.hosts) as cluster, listening(progress) as tell:
        assert cluster
        return Result(inspection_of(paths, settings, cluster, tell).shareable(), answer_of)
