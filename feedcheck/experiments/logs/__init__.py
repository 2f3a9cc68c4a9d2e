"""`feedcheck correlate`: a watch's answer, from logs that a site already keeps.

Each importer gives `readings`. `rows` lays them on one timeline, and the watch's conclusion does the rest.

To read another kind of log, write an importer that gives a `GpuLog` or a `ReadLog`. `tables.py` parses a table with
pyarrow, a chunk at a time, and `periodic_reports.py` has what iostat and nfsiostat share.
"""
