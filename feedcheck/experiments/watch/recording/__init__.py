"""`watch --record`: turns a real job into a workload file.

`recorder.py` gathers a `Capture`, from the `trace.py` of the job's calls and the `mappings.py` that it touches,
with `job_gpus.py` to say which GPUs are its own.
`model.py` is a pure function from that to a workload. `file_kinds.py` sorts the files into kinds, `traffic.py` and
`mapped_traffic.py` find how each is read, `reading_threads.py` by whom, and `demand.py` how fast.
`workload_file.py` puts it into words, and saves it.

The keys are found from:

- `format`: a few of the files that the job read, once it has ended.
- `gpu_rate`: the job's rate and its idle time. Pauses in which the loader is idle, as in an evaluation, are left out.
- `recorded_gpu`: NVML, if the catalog has the card.
- `job_gpus`: the ranks, the busy GPUs on which NVML lists the job's processes, and the launcher's world size.
- `batch_size`: the messages that a DataLoader's workers get. For other loaders it is a default.
- `threads`: the workers that are alive together. For a thread pool, the shards that it streams together, or else the
  most files that it was seen to read at once.
- `compute_ms`: their CPU time outside their calls. Threads that only decode, as in tf.data, are not counted.
- `checkpoint_bytes` and `checkpoint_every`: this server's bursts of writes of 10 MB or more, to any mount. Their size
  is multiplied by the number of servers.
- `[[files]]`: the traced calls, with a table for each kind of file and manner of access.

The tracer is our own because DFTracer 2.2 lost its trace on SIGTERM, and did not log `preadv` or `stat`.
"""
