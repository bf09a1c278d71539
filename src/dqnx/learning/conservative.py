"""Conservative Q-learning (Kumar et al. 2020), for steps that nobody can add to.

Nothing ever corrects a value that is too high for an action that the log does not show, and
bootstrapping then spreads it. So all values are pushed down, and the logged action's up.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dqnx.learning.terms import Passes, Term
from dqnx.model.heads import PerStep
from dqnx.model.model import Model
from dqnx.model.network import Forward
from dqnx.spaces import Actions


def surprise(actions: Actions, logits: Float[Array, "batch actions"], action: Any) -> PerStep:
    """−log of the action's chance under a softmax, as a mean over the rows."""
    taken = jnp.where(actions.taken(action), logits, 0).sum(-1) / actions.rows
    return jax.nn.logsumexp(actions.as_rows(logits, xp=jnp), -1).mean(-1) - taken


@dataclasses.dataclass(frozen=True)
class Conservative(Term):
    """The paper's equation 4. Both numbers are in value units, so those of rewards do not matter."""

    weight: float
    temperature: float

    def label(self, state: None, model: Model, passes: Passes) -> tuple[Any, dict[str, Array]]:
        return (model.allowed(passes.batch.stack), passes.batch.merit), {}

    def loss(
        self, model: Model, forward: Forward, action: Array, labels: Any, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        allowed, merit = labels
        logits = model.head.in_units(forward.outputs) / self.temperature
        logits = logits if allowed is None else jnp.where(allowed, logits, -jnp.inf)
        weight = self.weight * self.temperature * merit
        losses = weight * surprise(model.layout.actions, logits, action)
        return losses, jnp.zeros_like(losses)
