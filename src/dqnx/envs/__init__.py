"""Where steps come from: Gymnasium envs, Atari, and envs written in JAX."""
