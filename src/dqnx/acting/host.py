"""Plain ε-greedy on a small network, with no call into JAX for each step."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dqnx.acting.explorers import draw_candidate, epsilon_greedy, takes_candidate
from dqnx.learning.learner import Algorithm
from dqnx.model import host as host_q
from dqnx.model.model import Policy
from dqnx.replay.flags import EXPLORED
from dqnx.xla.keys import ACT, stream_keys

DRAWS_AT_ONCE = 2048


class HostActor:
    """Picks what `Algorithm.act` picks, from the same random numbers."""

    @staticmethod
    def suits(algorithm: Algorithm) -> bool:
        model, s = algorithm.model, algorithm.settings
        varied = s.noisy or algorithm.blurs or model.layout.masked
        plain = algorithm.exploration is epsilon_greedy and not varied
        return plain and host_q.suits(model, s.num_envs)

    def __init__(self, algorithm: Algorithm, seed: int, policy: Policy):
        self._q, self._policy = host_q.HostQ(algorithm.model, policy), policy
        self._seed, self._actions = seed, algorithm.model.layout.actions.count
        self._block = -1
        self._draws: list[tuple[float, int]] = []

    def choose(self, policy: Policy, stacks: bytes, draw: int, epsilon: float) -> list[list[int]]:
        if policy is not self._policy:
            self._q.load(policy)
            self._policy = policy
        actions, explored = [], []
        for number, q in enumerate(self._q(stacks).tolist(), draw):
            if number // DRAWS_AT_ONCE != self._block:
                self._block = number // DRAWS_AT_ONCE
                columns = _draw_block(self._seed, self._block, self._actions)
                self._draws = list(zip(*(column.tolist() for column in columns), strict=True))
            (chance, action), best = self._draws[number % DRAWS_AT_ONCE], max(q)
            if not takes_candidate(chance, epsilon, q[action], best):
                action = q.index(best)
            actions.append(action)
            explored.append(EXPLORED * (q[action] < best))
        return [actions, explored]


@functools.partial(jax.jit, static_argnums=2)
def _draw_block(seed: int, block: int, actions: int) -> tuple[Array, Array]:
    keys = stream_keys(seed, ACT, block * DRAWS_AT_ONCE + jnp.arange(DRAWS_AT_ONCE))
    return jax.vmap(functools.partial(draw_candidate, jnp.ones(actions, bool)))(keys)
