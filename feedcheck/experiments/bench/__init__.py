"""`feedcheck bench`: the storage tests that a contract names, with no dataset and no GPU.

A bench has a worker for each core, and one load, `OnThreads`, which runs a task on a number of threads and adds up
their counts. The kernel's counters only prove that reads were cold. Its folder is a `MountedFolder` or a
`BucketFolder`, each of which names its engine and block sizes.

In `gpu-read` each GPU has one worker, whose threads run the `read` test's task with another engine. In `kv-cache` one
worker on each host stands for a model server, whose threads take jobs from one queue (`loads/kv_cache.py`).
`plan/kv_jobs.py` turns traffic into those jobs, `plan/kv_cache.py` chooses the loads, and `conclude/kv_cache.py`
decides.

To add a result, give it a line in `quantities.py` and a field in `BenchResults`, and have the plan `measure` a task
under that name. Its interval, its limit, its row and its comparison follow.
"""
