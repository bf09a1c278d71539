"""Reads a run's log: its curves, what went wrong, and how seeds compare."""
