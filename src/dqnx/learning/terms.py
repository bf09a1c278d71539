"""What the learner descends on: labels for a batch, and a loss between the outputs and them."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dqnx.errors import InputError
from dqnx.learning.bellman import Lookahead, TargetRule, traced_surplus
from dqnx.model.heads import PerStep
from dqnx.model.model import Model, Policy
from dqnx.model.network import Forward
from dqnx.model.scaling import Scaling
from dqnx.replay.readers import Batch
from dqnx.replay.steps import Steps
from dqnx.spaces import Actions

Labels = Float[Array, "batch outputs"]


@dataclasses.dataclass(frozen=True)
class Passes:
    """A batch as both networks see it. What no term reads is never computed."""

    batch: Batch
    scaling: Scaling
    target: Forward
    next_target: Forward
    next_online: Forward

    @classmethod
    def of(cls, model: Model, online: Policy, target: Policy, batch: Batch, key: Array) -> "Passes":
        def both(policy: Policy, noise: Array) -> tuple[Forward, Forward]:
            now = model.forward(policy, batch.stack, noise, first=batch.first)
            return now, model.forward(policy, batch.next_stack, noise, carry=now.carry)

        online_noise, target_noise = jax.random.split(key)
        next_online = both(online, online_noise)[1]
        return cls(batch, target.scaling, *both(target, target_noise), next_online)


class Term(abc.ABC):
    """One part of the loss. The losses of a learner's terms add up."""

    columns: tuple[str, ...] = ()  # of the log, which `label` gives a value for

    def first(self) -> Any:
        """Its state."""
        return None

    def observe(self, state: Any, model: Model, scaling: Scaling, steps: Steps) -> Any:
        return state

    def label(self, state: Any, model: Model, passes: Passes) -> tuple[Any, dict[str, Array]]:
        """Arrays with a row for each step, and the batch's mean for each column."""
        return None, {}

    @abc.abstractmethod
    def loss(
        self,
        model: Model,
        forward: Forward,
        action: Int[Array, "batch ..."],
        labels: Any,
        fractions: Array | None,
    ) -> tuple[PerStep, PerStep]:
        """Each step's loss, and the size of its error for prioritizing."""


@dataclasses.dataclass(frozen=True)
class TemporalDifference(Term):
    """Moves the taken action's outputs towards their Bellman target. Labels are in reward units."""

    rule: TargetRule
    columns = ("q_mean", "q_spread", "dead_units", "clipped_targets")

    def label(self, state: None, model: Model, passes: Passes) -> tuple[Labels, dict[str, Array]]:
        batch, scaling, actions = passes.batch, passes.scaling, model.layout.actions
        ahead = Lookahead(
            next_target=model.masked_mean(passes.next_target.outputs, scaling, batch.next_stack),
            next_online=model.masked_mean(passes.next_online.outputs, scaling, batch.next_stack),
            target=model.masked_mean(passes.target.outputs, scaling, batch.stack),
            action=batch.action,
            discount=batch.discount,
            unit=jnp.broadcast_to(model.head.unit(scaling), batch.discount.shape),
        )
        weights, bonus = self._weights_and_bonus(ahead, actions)
        reward = batch.reward + bonus
        if batch.trace is not None:
            next_value = jnp.where(weights != 0, weights * ahead.next_target, 0).sum(-1)
            reward += traced_surplus(reward, batch.discount, next_value, batch.trace)
        labels, clipped = model.head.target(
            passes.next_target.outputs, weights, reward, batch.discount, scaling
        )
        values = actions.best_value(ahead.next_target, jnp)
        return labels, {
            "q_mean": values.mean(),
            "q_spread": values.std(),
            "dead_units": (passes.next_target.features <= 0).all(0).mean(),
            "clipped_targets": clipped,
        }

    def loss(
        self, model: Model, forward: Forward, action: Array, labels: Labels, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        actions = model.layout.actions
        if actions.in_rows and not model.head.learns_in_units:
            # Distributions have no mean to share, so each row learns the whole label.
            entries = (actions.row_starts + action)[..., None]
            each_row = jnp.take_along_axis(forward.outputs, entries, 1)
            losses, errors = model.head.loss(each_row, labels[:, None], fractions)
            return losses.mean(1), errors.mean(1)
        return model.head.loss(taken_outputs(actions, forward.outputs, action), labels, fractions)

    def _weights_and_bonus(self, ahead: Lookahead, actions: Actions) -> tuple[Array, Array | float]:
        """A rule sees one row at a time."""
        rule = jax.vmap(self.rule)
        if actions.in_rows:
            ahead = Lookahead._make([*(actions.as_rows(q, xp=jnp) for q in ahead[:3]), *ahead[3:]])
            rule = jax.vmap(jax.vmap(self.rule, [Lookahead(0, 0, 0, 0, None, None)]))  # type: ignore[arg-type]
        match rule(ahead):
            case (weights, bonus):
                pass
            case weights:
                bonus = 0.0  # type: ignore[assignment]
        if weights.shape != ahead.next_target.shape:
            found = weights.shape[ahead.action.ndim :]
            raise InputError(f"target= must give one weight for each action, not {found}.")
        if not actions.in_rows:
            return weights, bonus
        bonus = jnp.broadcast_to(bonus, ahead.action.shape).mean(-1)
        return actions.as_flat(weights) / actions.rows, bonus


def taken_outputs(
    actions: Actions, outputs: Float[Array, "batch actions outputs"], action: Array
) -> Float[Array, "batch outputs"]:
    """With a row for each dimension, their mean over the rows (Seyde et al. 2023)."""
    total = jnp.where(actions.taken(action)[..., None], outputs, 0).sum(1)
    return total / actions.rows if actions.in_rows else total
