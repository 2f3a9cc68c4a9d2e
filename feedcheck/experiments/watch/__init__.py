"""`feedcheck watch`: storage reads and GPU utilization beside a job that feedcheck does not control."""
