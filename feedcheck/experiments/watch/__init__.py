"""`feedcheck watch`: storage reads and GPU utilization beside a job that feedcheck does not control.

A watch and `correlate` both end in a `Timeline`. `losses.py` divides the GPUs' idle time among its reasons,
`verdict.py` and `causes.py` judge it, and all three are pure. `ranks.py` keeps the ranks' workers apart, and says when
a busy GPU may only have waited for another. `worker_time.py` adds up each worker's states.
"""
