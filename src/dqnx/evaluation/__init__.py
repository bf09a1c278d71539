"""Greedy play apart from training: scores, the judge of a run's agents, and video."""
