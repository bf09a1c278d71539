"""How an env's action is picked while training.

An exploration is a function `(q, epsilon, key) -> action` for one env, where a masked action's
value is −inf. One with a `memory` attribute, its first state, takes that state as a fourth
argument and returns `(action, memory)`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Exploration = Callable[..., Any]

ZETA_EXPONENT = 1.7
LONGEST_HOLD = 50
MEAN_SPELL = 500  # steps between an env's draws of whether it holds actions


def epsilon_greedy(q: Float[Array, " actions"], epsilon: Array, key: Array) -> Int[Array, ""]:
    chance, pick = jax.random.uniform(key, (2,))
    return _pick(q, chance < epsilon, pick)


@dataclasses.dataclass(frozen=True)
class HeldActions:
    """ε-greedy that, in spells, repeats each random action for a heavy-tailed time.

    This is εz-greedy (Dabney et al. 2021). It reaches states that dithering never does.
    """

    share: float
    memory = np.zeros(3, np.int32)  # in a spell of holding?, the action, the steps left

    def __call__(
        self, q: Float[Array, " actions"], epsilon: Array, key: Array, memory: Array
    ) -> tuple[Array, Array]:
        holding, held, left = memory
        chance, pick, length, spell = jax.random.uniform(key, (4,))
        spell *= MEAN_SPELL
        holding = jnp.where(spell < 1, spell < self.share, holding)
        goes_on = (left > 0) & (q[held] > -jnp.inf)
        action = jnp.where(goes_on, held, _pick(q, chance < epsilon, pick))
        # The inverse of a power law's tail.
        steps = jnp.minimum(length ** (-1 / (ZETA_EXPONENT - 1)), LONGEST_HOLD).astype(jnp.int32)
        left = jnp.where(goes_on, left, jnp.where(chance < epsilon * holding, steps, 1)) - 1
        return action, jnp.stack([holding, action, left])


def _pick(q: Array, at_random: Bool[Array, ""], uniform: Float[Array, ""]) -> Int[Array, ""]:
    """Any allowed action, or any of the best: an agent that knows nothing must not stand still."""
    candidates = jnp.where(at_random, q > -jnp.inf, q == q.max())

    rank = jnp.floor(uniform * candidates.sum())
    return (jnp.cumsum(candidates) > rank).argmax()
