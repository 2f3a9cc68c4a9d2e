"""From observations to answers. Pure functions: no clock, no files.

Whether the array's cache may have served a read is decided in `array_cache.py` alone, for headlines, limits, dry runs
and `size`. `servers.py` says which servers are far behind, and where a total has a plateau.
"""
