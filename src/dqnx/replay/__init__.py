"""Replay: the record of steps, the ring that holds them, and its samplers and readers."""
