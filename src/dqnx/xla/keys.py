"""JAX keys for a run's random streams. A key is (seed + stream, counter), so none is stored."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

INIT, ACT, LEARN, ENV = range(4)
# What is folded into a key of acting, or of learning, for each further use.
NOISE, HOLD, SOFTMAX = 1, 2, 3
LABEL, AUGMENT, READ = 1, 2, 3


def stream_key(seed: Any, stream: int, counter: Any) -> Array:
    words = [jnp.asarray(seed, jnp.uint32) + stream, jnp.asarray(counter, jnp.uint32)]
    # On a CPU the default generator is a loop of some thirty kernels, and costs more than a
    # small network does. Philox is one kernel.
    return jax.random.wrap_key_data(jnp.stack(words), impl="philox4x32")


def stream_keys(seed: Any, stream: int, counters: Array) -> Array:
    return jax.vmap(lambda counter: stream_key(seed, stream, counter))(counters)
