"""Ratios, racks and cables. Files are read only to gather the inputs; all that follows is pure functions.

`gathering.py` gathers the inputs into a `Study`, and `traffic.py` says what reaches the array for one sample. Each
limit is a `Need`, which says how many arrays it asks for and why, as if each added its full rate. `scaling.py` corrects
that for a large system and for a failed node, `build.py` takes the tightest and adds shelves, `ranges.py` builds again
at the ends of the uncertain inputs, and `result.py` makes the record. To add a limit, yield one more `Need` from
`needs_of`.

A group that serves a model has a `ServingDemand` in place of loads. `serving_demand.py` works that out from a
model and its traffic, and `serving.py` gives its limits. Those and the limits of `checkpoints.py` share the arrays'
time, as `array_time.py` describes.
"""
