"""Logged steps: reading them, turning them into frames, and writing them."""
