"""Hosts that the coordinator reaches over MPI.

Each of them runs a follower, which starts that host's workers and monitors as it is told. In the coordinator, one
`Dispatcher` carries the messages of all sessions, and each session has its `RemoteHosts`. `orders.py` has the messages.

With `--mpi` the user's launcher has started the ranks. Rank 0 is the coordinator, and also a host under test.
With `--hosts` the coordinator starts mpirun, and never loads MPI. Rank 0 is then a relay beside it.
"""
