"""Reads logs: their curves, what went wrong, and how seeds compare."""
