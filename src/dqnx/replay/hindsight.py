"""Hindsight replay (Andrychowicz et al. 2017): a step that missed its goal still shows how to
reach what came after it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from dqnx.replay.flags import FIRST
from dqnx.replay.readers import Batch, NStep, Sequences, Starts
from dqnx.replay.ring import Replay, Ring
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial

HORIZON = 64  # the most steps that a goal lies ahead

Frames = Shaped[Array, "*batch words"]
Goal = Shaped[Array, "batch words"]


@dataclasses.dataclass(frozen=True, eq=False)
class Goals:
    """Where the two goals lie in a frame, and the env's own word on them."""

    achieved: slice
    desired: slice
    # From achieved and desired goals to the reward, and whether the goal ends the episode.
    judge: Callable[[Goal, Goal], tuple[Float[Array, " batch"], Bool[Array, " batch"]]]
    # Whether that ending is the env's own word, and not only that the goal has been reached.
    knows_endings: bool

    def aimed_at(self, frames: Frames, achievers: Frames) -> Frames:
        return frames.at[..., self.desired].set(achievers[..., self.achieved])


@dataclasses.dataclass(frozen=True)
class Hindsight:
    """Gives `share` of the starts a goal that was achieved later in the same episode.

    Those get one-step returns, since the actions that followed were meant for another goal.
    """

    inner: NStep | Sequences
    goals: Goals
    share: Dial[float]

    @property
    def span(self) -> int:
        return self.inner.span

    def read(self, ring: Ring, replay: Replay, starts: Starts, step: Any, key: Any = None) -> Batch:
        real = self.inner.read(ring, replay, starts, step, key)
        if isinstance(self.inner, Sequences):
            single, achievers = real, _last_of_each_episode(real)
        else:
            one_step = dataclasses.replace(self.inner, length=Ramp(1, 1))
            single = one_step.read(ring, replay, starts, step, key)
            later = ring.records_at(replay, _later_steps(ring, replay, starts, key))
            achievers = ring.stack_after(replay, later)[:, -1]
        chosen = jax.random.uniform(jax.random.fold_in(key, 1), starts.shape) < self.share

        def pick(relabelled: Array, kept: Array) -> Array:
            rows = len(starts), -1
            picked = jnp.where(chosen[:, None], relabelled.reshape(rows), kept.reshape(rows))
            return picked.reshape(kept.shape)

        return jax.tree.map(pick, self._relabelled(single, achievers), real)

    def _relabelled(self, batch: Batch, achievers: Frames) -> Batch:
        goals = self.goals
        achieved = batch.next_stack[:, -1, goals.achieved]
        desired = jnp.concatenate([batch.stack[:, -1, goals.desired], achievers[:, goals.achieved]])
        rewards, endings = goals.judge(jnp.tile(achieved, (2, 1)), desired)
        (old_reward, new_reward), (old_end, new_end) = jnp.split(rewards, 2), jnp.split(endings, 2)
        # What the old goal does not explain stays: a cost of moving, or a crash.
        terminal = ((batch.discount == 0) & ~old_end) | (new_end & goals.knows_endings)
        return batch._replace(
            stack=goals.aimed_at(batch.stack, achievers[:, None]),
            next_stack=goals.aimed_at(batch.next_stack, achievers[:, None]),
            reward=batch.reward - old_reward + new_reward,
            discount=jnp.where(terminal, 0, self.inner.gamma),
            trace=None if batch.trace is None else 0 * batch.trace,
        )


def _later_steps(ring: Ring, replay: Replay, starts: Starts, key: Array) -> Int[Array, " starts"]:
    """For each start: itself, or any later step of its episode."""
    ahead = jnp.arange(1, HORIZON)
    steps = ring.successor(starts[:, None], ahead)
    over = (steps >= replay.step_count) | (ring.flags_at(replay, steps) & FIRST > 0)
    choices = jnp.where(over, ahead, HORIZON).min(-1)
    drawn = jax.random.bits(key, starts.shape) % choices.astype(jnp.uint32)
    return ring.successor(starts, drawn.astype(jnp.int32))


def _last_of_each_episode(batch: Batch) -> Frames:
    """For each step, the last frame that its sequence holds of its episode. A memory must see one
    goal throughout."""
    assert batch.first is not None
    rows = jnp.arange(batch.first.size).reshape(batch.first.shape)
    is_last = jnp.pad(batch.first[:, 1:], ((0, 0), (0, 1)), constant_values=True)
    last = jax.lax.cummin(jnp.where(is_last, rows, rows.size), 1, reverse=True)
    return batch.next_stack[last.ravel(), -1]
