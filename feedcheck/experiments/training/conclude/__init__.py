"""From a run's evidence to its summary. These are pure functions, with no clock and no files."""
