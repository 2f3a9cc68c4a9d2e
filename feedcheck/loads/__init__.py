"""What the workers ask of the storage during a stage. How they ask is left to an engine from `feedcheck.io`.

A test is made of choices that know nothing of each other. A `Task` says what to ask for, as arrays of requests. A
`Pacer` says when, and without one a load goes flat out. A `Concurrency` says how many are in flight, and `ramp.py`
raises that. An `IoEngine` says how. It fills writes with the test pattern, and gives a checksum of each page that it
reads, which `BlockIo` alone judges.

Where O_DIRECT does not work, writes are synced as they go, and data is evicted before it is read. A paced load then
also turns readahead off and syncs each write, so that no latency is the page cache's.
"""
