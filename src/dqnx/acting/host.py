"""Plain ε-greedy on a small network, with no call into JAX for each step."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dqnx.acting.actor import Actor
from dqnx.acting.explorers import EPSILON_GREEDY, draw_candidate, takes_candidate
from dqnx.model import host
from dqnx.model.model import Policy
from dqnx.replay.flags import EXPLORED
from dqnx.xla.keys import ACT, stream_keys
from dqnx.xla.programs import Program

DRAWS_AT_ONCE = 2048


class HostActor:
    """Picks what `Actor.act` picks, from the same random numbers. A test holds it to that."""

    @staticmethod
    def suits(actor: Actor, envs: int) -> bool:
        model = actor.model
        return (
            actor.explorer == EPSILON_GREEDY
            and host.suits(model, envs)
            and not model.draws_at_random
            and not model.layout.masked
            and not model.layout.actions.in_rows
        )

    def __init__(self, actor: Actor, seed: int, policy: Policy):
        self._q, self._policy = host.HostQ(actor.model, policy), policy
        self._seed, self._draw_block = seed, Program(_draw_block, actor.model.layout.actions.count)
        self._block = -1
        self._draws: list[tuple[float, int]] = []

    def choose(
        self, policy: Policy, stacks: bytes, draw: int, epsilon: float
    ) -> tuple[list[int], list[int], None]:
        if policy is not self._policy:
            self._q.load(policy)
            self._policy = policy
        actions, explored = [], []
        for number, q in enumerate(self._q(stacks).tolist(), draw):
            if number // DRAWS_AT_ONCE != self._block:
                self._block = number // DRAWS_AT_ONCE
                columns = self._draw_block(self._seed, self._block)
                self._draws = list(zip(*(column.tolist() for column in columns), strict=True))
            (chance, action), best = self._draws[number % DRAWS_AT_ONCE], max(q)
            if not takes_candidate(chance, epsilon, q[action], best):
                action = q.index(best)
            actions.append(action)
            explored.append(EXPLORED * (q[action] < best))
        return actions, explored, None


def _draw_block(actions: int, seed: int, block: int) -> tuple[Array, Array]:
    keys = stream_keys(seed, ACT, block * DRAWS_AT_ONCE + jnp.arange(DRAWS_AT_ONCE))
    return jax.vmap(functools.partial(draw_candidate, jnp.ones(actions, bool)))(keys)
