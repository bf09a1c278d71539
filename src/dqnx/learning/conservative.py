"""Conservative Q-learning (Kumar et al. 2020), for steps that nobody can add to.

Nothing ever corrects a value that is too high for an action that the log does not show, and
bootstrapping then spreads it. So all values are pushed down, and the logged action's up.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dqnx.learning.bellman import greedy
from dqnx.learning.terms import Passes, Term
from dqnx.model.heads import PerStep
from dqnx.model.model import Model
from dqnx.model.network import Forward
from dqnx.spaces import Actions
from dqnx.xla.dials import Dial

LEAST_SHARE = 0.01


def surprise(actions: Actions, logits: Float[Array, "batch actions"], action: Any) -> PerStep:
    """−log of the action's chance under a softmax, as a mean over the rows."""
    taken = jnp.where(actions.taken(action), logits, 0).sum(-1) / actions.rows
    return jax.nn.logsumexp(actions.as_rows(logits, xp=jnp), -1).mean(-1) - taken


@dataclasses.dataclass(frozen=True)
class Conservative(Term):
    """The paper's equation 4. Both numbers are in value units, so those of rewards do not matter.

    The weight is in full only while the greedy actions are the logged ones. If they are no more
    often so than by chance, the log has tried everything, and its habits are only noise.
    """

    weight: Dial[float]
    temperature: Dial[float]

    def label(self, state: None, model: Model, passes: Passes) -> tuple[Any, dict[str, Array]]:
        batch, actions = passes.batch, model.layout.actions
        assert batch.merit is not None
        q = model.masked_mean(passes.target.outputs, passes.scaling, batch.stack)
        rows = actions.as_rows(q, xp=jnp)
        alike = (greedy(rows) * actions.as_rows(actions.taken(batch.action), False, jnp)).sum(-1)
        by_chance = 1 / (rows > -jnp.inf).sum(-1)
        lead, room = (batch.merit @ (x - by_chance).mean(-1) for x in (alike, 1))
        share = jnp.maximum(jnp.square(jnp.maximum(lead, 0) / jnp.maximum(room, 1e-9)), LEAST_SHARE)
        return (model.allowed(batch.stack), share * batch.merit), {}

    def loss(
        self, model: Model, forward: Forward, action: Array, labels: Any, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        allowed, share = labels
        logits = model.head.in_units(forward.outputs) / self.temperature
        logits = logits if allowed is None else jnp.where(allowed, logits, -jnp.inf)
        weight = self.weight * self.temperature * share
        losses = weight * surprise(model.layout.actions, logits, action)
        return losses, jnp.zeros_like(losses)
