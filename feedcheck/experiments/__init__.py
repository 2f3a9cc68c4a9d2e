"""The kinds of test that run on the engine, one folder each. The modules beside them are what they share."""
