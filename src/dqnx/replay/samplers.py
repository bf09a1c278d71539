"""Which stored steps to learn from, and with what weight. All draw with replacement."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dqnx.replay import sum_tree
from dqnx.replay.ring import Replay, Ring
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial
from dqnx.xla.fusion import computed_once

Drawn = tuple[Int[Array, "update batch"], Float[Array, "update batch"] | None]


class Sampler(Protocol):
    def empty(self) -> Any:
        """Its state."""

    def admit(self, state: Any, replay: Replay, was_oldest: Array, arrived: int) -> Any:
        """Follows a call of `Ring.store` with that many steps."""

    def draw(
        self, state: Any, replay: Replay, key: Array, shape: tuple[int, int], step: Any
    ) -> Drawn:
        """The steps' numbers, and their weights. `step` is the time on the schedules' clock."""

    def revise(self, state: Any, steps: Array, errors: Array) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Uniform:
    def empty(self) -> None:
        return None

    def admit(self, state: None, replay: Replay, was_oldest: Array, arrived: int) -> None:
        return None

    def draw(
        self, state: None, replay: Replay, key: Array, shape: tuple[int, int], step: Any
    ) -> Drawn:
        held = (replay.step_count - replay.oldest).astype(jnp.uint32)
        return replay.oldest + (jax.random.bits(key, shape) % held).astype(jnp.int32), None

    def revise(self, state: None, steps: Array, errors: Array) -> None:
        return None


@dataclasses.dataclass(frozen=True)
class Listed:
    """Draws from a fixed list, in which a step comes as often as it should be drawn."""

    length: int

    def empty(self) -> Int[Array, " length"]:
        return jnp.zeros(self.length, jnp.int32)

    def listing(self, weights: np.ndarray) -> Int[Array, " length"]:
        ends = np.cumsum(weights, dtype=float)
        marks = (np.arange(self.length) + 0.5) * (ends[-1] / self.length)
        return jnp.asarray(np.searchsorted(ends, marks).astype(np.int32))

    def admit(self, state: Array, replay: Replay, was_oldest: Array, arrived: int) -> Array:
        return state

    def draw(
        self, state: Array, replay: Replay, key: Array, shape: tuple[int, int], step: Any
    ) -> Drawn:
        return state[jax.random.bits(key, shape) % self.length], None

    def revise(self, state: Array, steps: Array, errors: Array) -> Array:
        return state


class Priorities(NamedTuple):
    tree: sum_tree.Tree
    highest: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Prioritized:
    """Proportional prioritization (Schaul et al. 2016)."""

    ring: Ring
    alpha: Dial[float]
    beta: Dial[Ramp]
    floor = 1e-4  # keeps a step with no error drawable

    def empty(self) -> Priorities:
        return Priorities(sum_tree.empty(self.ring.size), jnp.ones(()))

    def admit(
        self, state: Priorities, replay: Replay, was_oldest: Array, arrived: int
    ) -> Priorities:
        """Gives the steps just stored the highest priority so far, and those pushed out none."""
        ring = self.ring
        steps = replay.step_count - 1 - jnp.arange(arrived)
        values = jnp.full(arrived, state.highest)
        if ring.drops_early:
            lost = was_oldest + jnp.arange(ring.most_displaced + arrived)
            # Where fewer were lost, the spare entries name a new step, whose value wins.
            steps = jnp.concatenate([steps, jnp.where(lost < replay.oldest, lost, steps[0])])
            values = jnp.pad(values, (0, len(lost)))
        return state._replace(tree=sum_tree.update(state.tree, steps % ring.size, values))

    def draw(
        self, state: Priorities, replay: Replay, key: Array, shape: tuple[int, int], step: Any
    ) -> Drawn:
        shares = (jnp.arange(shape[1]) + jax.random.uniform(key, shape)) / shape[1]
        # Fused into the writing of new priorities, this reading would make XLA copy the tree.
        slots, priorities = computed_once(sum_tree.find, state.tree, shares.ravel())
        priorities = priorities.reshape(shape)
        steps = replay.oldest + (slots - replay.oldest) % self.ring.size
        weights = (priorities.min(-1, keepdims=True) / priorities) ** self.beta.at(step)
        return steps.reshape(shape), weights

    def revise(self, state: Priorities, steps: Array, errors: Array) -> Priorities:
        values = (errors.ravel() + self.floor) ** self.alpha
        tree = sum_tree.update(state.tree, steps.ravel() % self.ring.size, values)
        return Priorities(tree, jnp.maximum(state.highest, values.max()))
