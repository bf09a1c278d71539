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
# Until rewards have given this many clues, every env holds actions, with ε at least this.
ENOUGH_CLUES, SEARCHING_EPSILON = 20, 0.5


def epsilon_greedy(q: Float[Array, " actions"], epsilon: Array, key: Array) -> Int[Array, ""]:
    chance, candidate = draw_candidate(q > -jnp.inf, key)
    return jnp.where(takes_candidate(chance, epsilon, q[candidate], q.max()), candidate, q.argmax())


def draw_candidate(allowed: Bool[Array, " actions"], key: Array) -> tuple[Array, Array]:
    """A chance to compare with ε, and a random allowed action."""
    uniform = jax.random.uniform(key, (1 + len(allowed),))
    return uniform[0], jnp.where(allowed, uniform[1:], -1).argmax()


def takes_candidate(chance: Any, epsilon: Any, its_q: Any, best_q: Any) -> Any:
    """It also wins a tie: an agent that knows nothing must not stand still."""
    return (chance < epsilon) | (its_q == best_q)


def blurred(q: Array, temperature: Array, key: Array) -> Array:
    """Values whose best is a draw from softmax(q / temperature): Boltzmann exploration.

    Near ties are tried often, at little cost, where a small ε would hardly ever compare them.
    """
    return q + temperature * jax.random.gumbel(key, q.shape)


@dataclasses.dataclass(frozen=True)
class HeldActions:
    """ε-greedy that, in spells, repeats each random action for a heavy-tailed time.

    This is εz-greedy (Dabney et al. 2021). It reaches states that dithering never does.
    """

    share: float
    highest_epsilon: float = 1.0
    searching: Any = False
    memory = np.zeros(3, np.int32)  # in a spell of holding?, the action, the steps left

    def __call__(
        self, q: Float[Array, " actions"], epsilon: Array, key: Array, memory: Array
    ) -> tuple[Array, Array]:
        holding, held, left = memory
        chance, _ = draw_candidate(q > -jnp.inf, key)
        length, spell = jax.random.uniform(jax.random.fold_in(key, 2), (2,))
        spell *= MEAN_SPELL
        holding = jnp.where(spell < 1, spell < self.share, holding)
        floor = min(SEARCHING_EPSILON, self.highest_epsilon) * self.searching
        epsilon = jnp.maximum(epsilon, floor)
        goes_on = (left > 0) & (q[held] > -jnp.inf)
        action = jnp.where(goes_on, held, epsilon_greedy(q, epsilon, key))
        # The inverse of a power law's tail.
        steps = jnp.minimum(length ** (-1 / (ZETA_EXPONENT - 1)), LONGEST_HOLD).astype(jnp.int32)
        holds = (chance < epsilon) & ((holding > 0) | self.searching)
        left = jnp.where(goes_on, left, jnp.where(holds, steps, 1)) - 1
        return action, jnp.stack([holding, action, left])


def count_clues(clues: Float[Array, " 2"], rewards: Array, terminal: Array) -> Float[Array, " 2"]:
    """`clues` is the last reward, and a count of the steps that set one path apart from another:
    those whose reward differs from the one before, or that end a stream of rewards."""
    rewards = rewards.ravel()
    changed = rewards != jnp.concatenate([clues[:1], rewards[:-1]])
    telling = changed | (terminal.ravel() & (rewards != 0))
    return jnp.stack([rewards[-1], clues[1] + telling.sum()])
