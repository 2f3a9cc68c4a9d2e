"""The model-load test."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.load.model import LoadingModel, add_headers, evict_model
from feedcheck.experiments.bench.plan.space import needs_copies
from feedcheck.experiments.bench.plan.stages import BenchStages, Length
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import DEFAULT_BYTES
from feedcheck.experiments.every_host import weakest_proof
from feedcheck.loads.files import LargeFiles, ModelFile
from feedcheck.loads.threads import Concurrency
from feedcheck.runtime.messages import Call
from feedcheck.storage.pattern import PAGE_BYTES

#: Hugging Face's shards have about this size.
_SHARD_BYTES, _FEWEST_SHARDS = 5 * 10**9, 4
#: Mapping can take hours where reading takes a minute. It is given up after so many times as long, but not too soon.
_GIVE_UP_TIMES, _GIVE_UP_LEAST_S = 10, 60.0


def measure_model_load(stages: BenchStages, given: Sequence[ModelFile]) -> None:
    """The two ways take turns, so that a cache in the storage favours neither."""
    setup, session, measured = stages.setup, stages.session, stages.evidence.measured
    copies: Iterator[Sequence[Sequence[ModelFile]]] = cycle(
        [[given] * setup.hosts] if given else _generated_copies(stages)
    )
    proof = weakest_proof(each.proof for each in stages.evidence.model_locations or stages.evidence.locations)
    ways = {"read_load_s": False, "mapped_load_s": True}
    for _ in range(setup.repeats):
        for name, mapped in list(ways.items()):
            models = next(copies)
            threads = min(setup.threads or 1, len(models[0]))
            colds = session.call(Call(evict_model, models))
            patience_s = math.inf
            if mapped:
                patience_s = max(_GIVE_UP_LEAST_S, _GIVE_UP_TIMES * measured["read_load_s"].stages[0].elapsed_s)
            loading, doing = LoadingModel(models, mapped), QUANTITIES[name].title
            stage = stages.run(measured[name].stages, loading, Concurrency(threads), doing, Length(patience_s))
            stage.trace.proof = proof
            stage.vouched_cold = min(colds)
            # The monitors follow the folder under test, and a given model may lie elsewhere.
            stage.counts_fetches = not proof.probed and _on_monitored_mount(stages.evidence)
            stage.given_up = stage.trace.stopped_s is not None
            if stage.given_up:
                del ways[name]
            session.save()
    if not given:
        session.call(Call(stages.folder.empty))


def _on_monitored_mount(evidence: BenchEvidence) -> bool:
    return all(
        model.mount.device == own.mount.device
        for model, own in zip(evidence.model_locations, evidence.locations, strict=False)
    )


def _generated_copies(stages: BenchStages) -> list[list[list[ModelFile]]]:
    """Gives one for each load, if the array's cache would otherwise serve all but the first."""
    size_bytes = stages.setup.size_bytes or DEFAULT_BYTES
    if not needs_copies(stages.setup, size_bytes):
        return [_generated(stages, size_bytes, "model")]
    copies = [_generated(stages, size_bytes, f"model{number}") for number in range(2 * stages.setup.repeats)]
    stages.flush_array_cache()
    return copies


def _generated(stages: BenchStages, size_bytes: int, stem: str) -> list[list[ModelFile]]:
    """Each host writes a model, and loads another's."""
    setup, evidence = stages.setup, stages.evidence
    count = max(setup.threads or 0, _FEWEST_SHARDS, math.ceil(size_bytes / _SHARD_BYTES))
    files = LargeFiles.holding(size_bytes, min(count, size_bytes // (2 * PAGE_BYTES)), setup.hosts, stages.folder, stem)
    stages.fill(files, "Writing a model")
    stages.session.call(Call(add_headers, files))
    writers = ((host + evidence.shift) % setup.hosts for host in range(setup.hosts))
    return [
        [ModelFile(files.path(host, n), files.file_bytes, files.first_page(host, n)) for n in range(files.count)]
        for host in writers
    ]
