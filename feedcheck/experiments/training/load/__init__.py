"""The workers' side of a run."""
