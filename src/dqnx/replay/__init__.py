"""Replay: one ring of steps, and the samplers that pick from it."""
