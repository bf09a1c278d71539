"""Teaches a second set of outputs where novelty lies. Q never sees it."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from dqnx.acting.novelty import OUTPUT_SCALE, Visits, no_visits, promise, slots_of
from dqnx.learning.terms import Passes, Term
from dqnx.model.heads import PerStep
from dqnx.model.model import Model
from dqnx.model.network import Forward
from dqnx.model.scaling import Scaling
from dqnx.replay.steps import Steps

DISCOUNT = 0.97


@dataclasses.dataclass(frozen=True)
class Novelty(Term):
    """An action's label is the greatest novelty that it leads to, discounted by the steps on the
    way. A sum of bonuses would also pay for merely staying alive, and would have no bound."""

    def first(self) -> Visits:
        return no_visits()

    def observe(self, state: Visits, model: Model, scaling: Scaling, steps: Steps) -> Visits:
        slots = slots_of(model, scaling, steps.frame.reshape(-1, steps.frame.shape[-1]))
        taken = model.layout.actions.taken(steps.action).reshape(slots.shape)
        return Visits(state.counts.at[slots].add(jnp.float32(taken)))

    def label(self, state: Visits, model: Model, passes: Passes) -> tuple[Array, dict[str, Array]]:
        batch = passes.batch
        ahead = promise(model, passes.scaling, state, batch.next_stack, passes.next_target)
        best = model.layout.actions.best_value(ahead, jnp)
        return jnp.where(batch.discount == 0, 0, OUTPUT_SCALE * DISCOUNT * best), {}

    def loss(
        self, model: Model, forward: Forward, action: Array, labels: Array, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        actions = model.layout.actions
        assert forward.novelty is not None
        error = labels - jnp.where(actions.taken(action), forward.novelty, 0).sum(-1) / actions.rows
        return jnp.square(error), jnp.abs(error)
