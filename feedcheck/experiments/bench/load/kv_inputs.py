"""Reads what the kv-cache test is given. A worker does that, since the files may lie on the mount under test."""

from feedcheck.base.measured import known
from feedcheck.catalogs.kv_trace import read_trace
from feedcheck.catalogs.kv_traffic import KvTraffic, in_chunks
from feedcheck.catalogs.language_models import LanguageModel, built_in_model, load_model
from feedcheck.experiments.bench.load.model import locate_model
from feedcheck.runtime.worker import Worker

KvInputs = tuple[LanguageModel, KvTraffic | None]


def read_kv_inputs(
    worker: Worker, name: str | None, path: str | None, kv_bits: int | None, trace: str | None
) -> KvInputs:
    """Takes a model's name or else its path, and gives the trace in chunks."""
    if name:
        model = built_in_model(name, kv_bits)
    else:
        locate_model(worker, known(path))
        model = load_model(known(path), kv_bits)
    if not trace:
        return model, None
    worker.touching(trace)
    return model, in_chunks(read_trace(trace))
