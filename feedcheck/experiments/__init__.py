"""The kinds of test that run on the runtime, one folder each. The modules beside them are what they share.

An experiment's folder has these modules, or packages of the same names. It leaves out those that it does not need.

- `settings` and `resolve`: its options; and their checks and defaults, before anything starts.
- `plan`: which calls and stages to run, from the coordinator. It gathers the `evidence`.
- `load`: the functions and loads that the workers run.
- `conclude`: from evidence to record, with no clock and no files. It also runs after a fault or Ctrl-C.
- `follow_ups`: which further runs to make on some of the hosts, and what they add to the record.
- `limits`, `answer` and `page`: what a spec can promise, the record in words, and the plots and facts on its page.
- `experiment`: its `KIND`, which ties these together; and what a dry run can find out.

`baseline.py` compares a run with a baseline from its `Comparable` alone, for `accept --baseline`, `compare --max-loss`
and a spec's `max_loss`. The `server_*.py` have the options, limits and words for slow servers and for scaling, which
`run` and `bench` share.
"""
