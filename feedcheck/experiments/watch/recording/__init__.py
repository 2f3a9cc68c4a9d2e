"""`watch --record`: turns a real job into a workload file.

`recorder.py` gathers a `Capture`, from the `trace.py` of the job's calls and the `mappings.py` that it touches,
with `job_gpus.py` to say which GPUs are its own.
`model.py` is a pure function from that to a workload, with `file_kinds.py`, `loader.py` and `demand.py` for its parts.
`workload_file.py` puts it into words, and saves it.
"""
