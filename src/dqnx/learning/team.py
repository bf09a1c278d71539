"""Teammates learn one value between them (Sunehag et al. 2018)."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from dqnx.learning.terms import Labels, TemporalDifference, taken_outputs
from dqnx.model.heads import PerStep
from dqnx.model.model import Model
from dqnx.model.network import Forward


@dataclasses.dataclass(frozen=True)
class TeamDifference(TemporalDifference):
    """As with a row for each dimension, the team's Q is the mean of its members' chosen entries.
    Each member sees only its own observation, so it can act alone."""

    size: int
    span: int  # each member's rows of the batch

    def loss(
        self, model: Model, forward: Forward, action: Array, labels: Labels, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        actions = model.layout.actions
        present = actions.by_row(action)[:, :1] >= 0

        def of_team(rows: Array) -> Array:
            members = jnp.where(present, rows, 0).reshape(-1, self.size, self.span, rows.shape[-1])
            return jnp.broadcast_to(members.mean(1, keepdims=True), members.shape).reshape(
                rows.shape
            )

        taken = taken_outputs(actions, forward.outputs, action)
        return model.head.loss(of_team(taken), of_team(labels), fractions)
