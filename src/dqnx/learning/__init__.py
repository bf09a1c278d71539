"""Networks, heads, target rules, exploration and the update: pure functions, no env, no I/O."""
