"""Mounts, control of the page cache, the proof that reads were cold, and scratch files."""
