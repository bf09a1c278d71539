"""Reads a run's log: its curves, and what went wrong."""
