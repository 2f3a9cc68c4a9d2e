"""`feedcheck run`: does the storage keep these GPUs busy, and if not, why?

A run takes these steps. `--verbose` shows the fourth as it happens.

1. `cli/run.py` calls `run` in `api/calls.py`, which fills a `RunSettings`. `resolve.py` checks it and adds defaults.
2. `runtime/saving.py` claims the run folder, and `runtime/experiment.py` opens a `LiveSession`.
3. `plan/preparation.py` starts the workers. One of them finds the dataset, its mount and the proof that its reads can
   have (`experiments/survey.py`).
4. `measure` in `plan/run.py` orders the stages: the sweep for a cache and slow files, a point for each GPU count, the
   ceiling, and trials that find a cause. `plan/stages.py` turns each into a `Job`.
5. In the workers, `load/feeding.py` takes batches from a reader, and gives them to a device one step at a time. The
   coordinator notes each step and the monitors' counters in a `Trace`, until `plan/observers.py` has seen enough.
6. `conclude/points.py` turns each trace into a rate with its interval and its cold fraction. `verdict.py` says fed,
   starved or inconclusive, `causes.py` says why, and `summary.py` makes the record. This happens again at every save.
7. `answer/` puts the record into words, for the terminal and the page.

A lightweight reader gets a worker for each core (at most 64), and any other one for every two (at most 16). A worker
runs the pipelines of several emulated GPUs, while a real device has a worker for each rank. After each fetch the
workers agree on when the last batch was ready, and the first of them reports the step.

The plan works with the points as they were measured. `conclude/long_job.py` then corrects them for checkpoints and
pauses, which can only lower a verdict. On several hosts, `conclude/lockstep.py` widens a point's interval by the waits
for the coordinator, and by how far the hosts may have drifted.

The ceiling shares only the ramp with a bench. It must open, order and frame the dataset as a loader does, or it would
promise a rate that no loader can get from those files. For a recorded job it makes that job's calls, with no computing,
and every thread opens its own files.
"""
