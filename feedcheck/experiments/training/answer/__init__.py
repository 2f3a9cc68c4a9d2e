"""A run's answer in words."""
