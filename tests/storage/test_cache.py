import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from feedcheck.datasets.model import Dataset
from feedcheck.datasets.portions import divide
from feedcheck.experiments.training.load.pipelines import gpus_per_pipeline
from feedcheck.storage.cache import CacheControl, direct_reads_work
from tests.rigs.slow_storage import as_nobody
from tests.support import files_in

PROBE = """
import sys
from feedcheck.storage.cache import evict
from feedcheck.storage.cache import page_is_cold
with open(sys.argv[1], "rb") as file:
    file.read()
    warm = page_is_cold(file.fileno(), 50_000)
    evict(file.fileno())
    print(warm, page_is_cold(file.fileno(), 50_000))
"""


def test_the_probe_tells_warm_from_cold_for_a_user_who_owns_nothing(slow_storage, few_shards):
    with slow_storage(few_shards) as storage:
        command = as_nobody([sys.executable, "-c", PROBE, files_in(storage.path)[0]])
        assert subprocess.check_output(command, text=True).split() == ["False", "True"]


def test_tmpfs_fools_neither_the_direct_check_nor_the_probe(in_ram):
    cache, path = CacheControl("evict", probing=True), str(files_in(in_ram)[0])
    cache.prepare(path)
    assert (direct_reads_work(path), cache.probes, cache.cold_probes) == (False, 1, 0)


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=30), st.integers(1, 12), st.booleans())
def test_every_gpu_is_served_and_every_file_goes_to_exactly_one_pipeline(sizes, gpus, sharded):
    files = [f"f{number}" for number in range(len(sizes))]
    dataset = Dataset("any", files, sum(sizes), len(files), True, sizes if sharded else None)
    pipelines = gpus_per_pipeline(gpus, len(files))
    shares = divide(dataset, len(pipelines), seed=7)
    assert sum(pipelines) == gpus and all(share.files for share in shares)
    assert sorted(file for share in shares for file in share.files) == sorted(files)
