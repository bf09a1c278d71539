"""What the learner descends on: labels for a batch, and a loss between the outputs and them."""

import dataclasses
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dqnx.errors import InputError
from dqnx.learning.bellman import Lookahead, TargetRule
from dqnx.model.heads import PerStep
from dqnx.model.model import Model, Policy
from dqnx.replay.readers import Batch

Labels = Float[Array, "batch outputs"]


class Term(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """Of the log, which `label` gives a value for."""

    def label(
        self, model: Model, online: Policy, target: Policy, batch: Batch, key: Array
    ) -> tuple[Labels, dict[str, Array]]:
        """The labels, in reward units, and the batch's mean for each column."""

    def loss(
        self,
        model: Model,
        outputs: Float[Array, "batch actions outputs"],
        action: Int[Array, " batch"],
        labels: Labels,
        fractions: Array | None,
    ) -> tuple[PerStep, PerStep]:
        """Each step's loss, and the size of its error for prioritizing."""


@dataclasses.dataclass(frozen=True)
class TemporalDifference:
    """Moves the taken action's outputs towards their Bellman target."""

    rule: TargetRule
    columns = ("q_mean", "q_spread", "dead_units", "clipped_targets")

    def label(
        self, model: Model, online: Policy, target: Policy, batch: Batch, key: Array
    ) -> tuple[Labels, dict[str, Array]]:
        online_noise, target_noise = jax.random.split(key)
        next_outputs, features = model.outputs(target, batch.next_stack, target_noise)
        ahead = Lookahead(
            next_target=model.masked_mean(next_outputs, target.scaling, batch.next_stack),
            next_online=model.q_values(online, batch.next_stack, online_noise),
            target=model.q_values(target, batch.stack, target_noise),
            action=batch.action,
            discount=batch.discount,
            unit=jnp.broadcast_to(model.head.unit(target.scaling), batch.action.shape),
        )
        weights, bonus = self._weights_and_bonus(ahead)
        labels, clipped = model.head.target(
            next_outputs, weights, batch.reward + bonus, batch.discount, target.scaling
        )
        values = ahead.next_target.max(-1)
        return labels, {
            "q_mean": values.mean(),
            "q_spread": values.std(),
            "dead_units": (features <= 0).all(0).mean(),
            "clipped_targets": clipped,
        }

    def loss(
        self, model: Model, outputs: Array, action: Array, labels: Labels, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        taken = action[:, None] == jnp.arange(outputs.shape[1])
        return model.head.loss(jnp.where(taken[..., None], outputs, 0).sum(1), labels, fractions)

    def _weights_and_bonus(self, ahead: Lookahead) -> tuple[Array, Array | float]:
        match jax.vmap(self.rule)(ahead):
            case (weights, bonus):
                pass
            case weights:
                bonus = 0.0  # type: ignore[assignment]
        if weights.shape != ahead.next_target.shape:
            found = weights.shape[1:]
            raise InputError(f"target= must give one weight for each action, not {found}.")
        return weights, bonus
