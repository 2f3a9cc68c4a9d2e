"""A drill: the engine follows an experiment's outages, and makes events, such as a takeover, under its load.

`plan` says what is wanted. The session's `DrillRecorder` gives every stage a `StageLog`, the experiment gives one
stage the `EventDriver`, and `conclude` turns what they saw into the record.
"""
