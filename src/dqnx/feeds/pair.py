"""An actor and a learner, joined by the record of steps. Every feed drives these pure functions."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, UInt32

from dqnx.acting.actor import Actor, Published
from dqnx.acting.novelty import Visits
from dqnx.learning.learner import LearnerState, QLearner
from dqnx.model.model import Policy
from dqnx.replay.flags import ENDED
from dqnx.replay.steps import Steps
from dqnx.xla.keys import INIT, stream_key


@dataclasses.dataclass(frozen=True)
class ActorLearner:
    """Equal ones share their compiled code."""

    actor: Actor
    learner: QLearner
    clip_rewards: bool
    given_steps: int = 0  # those of a log, which lie in replay and earn no updates

    def first(
        self, seed: UInt32[Array, ""], policy: Policy | None
    ) -> tuple[Published, LearnerState, Any]:
        """The last is the explorer's memory."""
        explorer = self.actor.explorer
        policy = policy or self.learner.model.new_policy(stream_key(seed, INIT, 0))
        state = self.learner.first(policy, seed)
        published = Published(policy, explorer.first_knowledge(), self._visits(state))
        return published, state, self.actor.first_memory(self.learner.ring.num_envs)

    def absorb(
        self, published: Published, state: LearnerState, steps: Steps, updates: int | None = None
    ) -> tuple[Published, LearnerState]:
        """Stores a chunk of steps, and takes the updates that are then owed.

        A caller that knows their number can spare a tiny network the cost of a loop.
        """
        if self.clip_rewards:
            steps = steps._replace(reward=jnp.clip(steps.reward, -1, 1))
        knowledge = self.actor.explorer.observe(published.knowledge, steps)
        policy, state = self.learner.store(published.policy, state, steps)
        if updates is None:
            collected = state.replay.step_count - self.given_steps
            owed = self.learner.pace.updates_by(collected) - state.updates
            policy, state = self.learner.update(policy, state, owed)
        elif updates:
            policy, state = self.learner.update(policy, state, updates)
        # An episode counts once its last step has been learned from.
        episodes = state.episodes + (steps.flags & ENDED != 0).sum()
        return Published(policy, knowledge, self._visits(state)), state._replace(episodes=episodes)

    def _visits(self, state: LearnerState) -> Any:
        return next((own for own in state.terms if isinstance(own, Visits)), None)
