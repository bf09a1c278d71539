"""Follows the steps as they are stored, to keep a policy's scaling up to date."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dqnx.model import outliers
from dqnx.model import scaling as scale
from dqnx.model.model import Model
from dqnx.replay.flags import TERMINAL
from dqnx.replay.hindsight import Goals
from dqnx.replay.steps import Steps
from dqnx.xla.dials import Dial


class Tracked(NamedTuple):
    """What following takes, and an agent does not need."""

    distances: outliers.Distances | None
    running_returns: Float[Array, " env"] | None


@dataclasses.dataclass(frozen=True)
class Statistics:
    model: Model
    gamma: Dial[float]
    goals: Goals | None = None

    def first(self, scaling: scale.Scaling, envs: int) -> Tracked:
        numbers = scaling.inputs.get("numbers")
        return Tracked(
            distances=None if numbers is None else outliers.no_distances(len(numbers.mean)),
            running_returns=None if scaling.returns is None else jnp.zeros(envs),
        )

    def follow(
        self, scaling: scale.Scaling, tracked: Tracked, steps: Steps
    ) -> tuple[scale.Scaling, Tracked]:
        frames = steps.frame.reshape(-1, steps.frame.shape[-1])
        if self.goals:  # What was achieved will be shown as a goal too, and must not seem wild.
            frames = jnp.concatenate([frames, self.goals.aimed_at(frames, frames)])
        scaling = self._with_origin(scaling, frames)
        seen, inputs = self.model.features(scaling, frames), dict(scaling.inputs)
        distances, running = tracked
        if distances is not None:
            screened = outliers.screen(distances, inputs["numbers"], seen["numbers"])
            distances, inputs["numbers"], seen["numbers"] = screened
        inputs = {name: scale.observe(moments, seen[name]) for name, moments in inputs.items()}
        returns = scaling.returns
        if returns is not None and running is not None:
            discounts = jnp.where(steps.flags & TERMINAL, 0, self.gamma)
            returns, running = scale.follow_returns(returns, running, steps.reward, discounts)
        return scaling._replace(inputs=inputs, returns=returns), Tracked(distances, running)

    def _with_origin(self, scaling: scale.Scaling, frames: Array) -> scale.Scaling:
        """The first steps set the origin, for good."""
        if scaling.origin is None:
            return scaling
        terms = self.model.layout.decode(frames)["numbers"]
        origin = jax.lax.cond(
            scaling.inputs["numbers"].seen == 0,
            lambda: terms[outliers.median_rows(terms[..., 0]), jnp.arange(terms.shape[1])],
            lambda: scaling.origin,
        )
        return scaling._replace(origin=origin)
