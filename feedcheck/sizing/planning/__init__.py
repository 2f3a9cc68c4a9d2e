"""From a site to a plan: first what to buy and how it is joined, and then where it stands.

Each step knows nothing of the next. `purchases.py` says when each array and shelf is needed, `topology.py` joins
servers and arrays, and `assembling.py` chooses the switch and gathers all parts and wires. `placing.py` decides which
devices share a rack, `racks.py` lays out and powers each rack, and `cabling.py` and `materials.py` say what to buy.
"""
