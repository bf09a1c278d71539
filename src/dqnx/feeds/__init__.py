"""Where steps come from: Python envs, compiled envs, or a loop of the user's own."""
