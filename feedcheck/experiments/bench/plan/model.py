"""The model-load test: all hosts load one model at once, as model servers do after a restart."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.load.model import LoadingModel, add_headers, evict_model
from feedcheck.experiments.bench.plan.space import filler_bytes, generated_model_bytes, model_share_bytes, needs_copies
from feedcheck.experiments.bench.plan.stages import BenchStages, Length
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.every_host import weakest_proof
from feedcheck.loads.files import LargeFiles, ModelFile, bytes_of_each_file
from feedcheck.loads.threads import Concurrency
from feedcheck.runs.bench_record import BenchSetup
from feedcheck.runtime.messages import Call
from feedcheck.storage.pattern import PAGE_BYTES

#: Hugging Face's shards have about this size.
_SHARD_BYTES, _FEWEST_SHARDS = 5 * 10**9, 4
#: Mapping can take hours where reading takes a minute. It is given up after so many times as long, but not too soon.
_GIVE_UP_TIMES, _GIVE_UP_LEAST_S = 10, 60.0


def measure_model_load(stages: BenchStages, given: Sequence[ModelFile]) -> None:
    """The two ways take turns, so that a cache in the storage favours neither."""
    setup, session, measured = stages.setup, stages.session, stages.evidence.measured
    copies = cycle([list(given)] if given else _generated_copies(stages))
    proof = weakest_proof(each.proof for each in stages.evidence.model_locations or stages.evidence.locations)
    ways = {"read_load_s": False, "mapped_load_s": True}
    for _ in range(setup.repeats):
        for name, mapped in list(ways.items()):
            model = next(copies)
            colds = session.call(Call(evict_model, model))
            patience_s = math.inf
            if mapped:
                patience_s = max(_GIVE_UP_LEAST_S, _GIVE_UP_TIMES * measured["read_load_s"].stages[0].elapsed_s)
            loading, doing = LoadingModel(model, mapped), QUANTITIES[name].title
            stage = stages.run(measured[name].stages, loading, _concurrency(setup, model), doing, Length(patience_s))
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


def _concurrency(setup: BenchSetup, model: Sequence[ModelFile]) -> Concurrency:
    return Concurrency(min(setup.threads or 1, len(model)))


def _on_monitored_mount(evidence: BenchEvidence) -> bool:
    return all(
        model.mount.device == own.mount.device
        for model, own in zip(evidence.model_locations, evidence.locations, strict=False)
    )


def _generated_copies(stages: BenchStages) -> list[list[ModelFile]]:
    """Gives one for each load, if the array's cache would otherwise serve all but the first."""
    setup = stages.setup
    if needs_copies(setup, model_share_bytes(setup)):
        copies = [_generated(stages, f"model{number}") for number in range(2 * setup.repeats)]
        stages.flush_array_cache()
        return copies
    model = _generated(stages, "model")
    if filler_bytes(setup):
        # The writes leave the end of every file in the array's cache, and a load would reach some of those in time.
        # After a load, the cache holds only what the next one reads last.
        stages.session.call(Call(evict_model, model))
        loading, doing = LoadingModel(model, mapped=False), "Loading the model once, to get behind the array's cache"
        stages.run(stages.evidence.preparations, loading, _concurrency(setup, model), doing, Length())
    return [model]


def _generated(stages: BenchStages, stem: str) -> list[ModelFile]:
    """The hosts write the shards of one model in turn. Its shape does not depend on how many they are."""
    setup, size_bytes = stages.setup, generated_model_bytes(stages.setup)
    count = max(setup.threads or 0, _FEWEST_SHARDS, math.ceil(size_bytes / _SHARD_BYTES))
    count = min(count, size_bytes // (2 * PAGE_BYTES))
    written = np.zeros((setup.hosts, math.ceil(count / setup.hosts)), np.int64)
    files = LargeFiles(stages.folder, stem, bytes_of_each_file(size_bytes, count), written)
    # Every host has as many places for files. Those that the model does not need count as full, and are never made.
    written.T.flat[count:] = files.file_bytes
    stages.fill(files, "Writing a model")
    places = ((shard % setup.hosts, shard // setup.hosts) for shard in range(count))
    model = [ModelFile(files.path(*place), files.file_bytes, files.first_page(*place)) for place in places]
    stages.session.call(Call(add_headers, model))
    return model
