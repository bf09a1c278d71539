"""The learner and its parts: pure functions, with no env and no files."""
