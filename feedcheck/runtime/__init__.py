"""Runs any experiment: its workers, its MPI ranks and monitors, the detection of hangs, and partial saves.

One process, the coordinator, follows the experiment's plan. It never touches the storage under test and never
imports a framework, so neither a dead mount nor a crash can hang it. A function that takes a `Worker` runs in a
worker process.

The coordinator's own host may be a login node. So ask `cluster.on_first` for cores, GPUs, mounts and versions, and send
a worker's clock only in `Timed` news. Sessions on `cluster.only(names)` may run one after another, or `at_once`. A plan
keeps its measured stage in step with the others' through `session.member`.
"""
