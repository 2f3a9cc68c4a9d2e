"""The coordinator's side of a run. GPUs are counted over all hosts, unless a name says otherwise."""
