"""The target network, and the unit in which both networks learn values."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from dqnx.model import scaling as scale
from dqnx.model.model import Model, Policy
from dqnx.xla.dials import Dial
from dqnx.xla.packing import Packed


class Target(NamedTuple):
    weights: Packed | None  # None where the online network is its own target
    moves: Int[Array, ""]


class TargetNetwork(Protocol):
    @property
    def lags(self) -> bool:
        """Whether it stands still over several updates, which can then be labelled together."""

    def first(self, online: Packed) -> Target: ...

    def moves_by(self, steps: Any, episodes: Any) -> Any: ...

    def move(self, target: Target, online: Packed, steps: Array, episodes: Array) -> Target: ...


@dataclasses.dataclass(frozen=True)
class NoTarget:
    lags = False

    def first(self, online: Packed) -> Target:
        return Target(None, jnp.zeros((), jnp.int32))

    def moves_by(self, steps: Any, episodes: Any) -> int:
        return 0

    def move(self, target: Target, online: Packed, steps: Array, episodes: Array) -> Target:
        return target


@dataclasses.dataclass(frozen=True)
class Lagging:
    """Moves `tau` of the way to the online weights once in each period."""

    tau: Dial[float]
    period: Dial[int]
    in_episodes: bool = False
    lags = True

    def first(self, online: Packed) -> Target:
        return Target(online, jnp.zeros((), jnp.int32))

    def moves_by(self, steps: Any, episodes: Any) -> Any:
        return (episodes if self.in_episodes else steps) // self.period

    def move(self, target: Target, online: Packed, steps: Array, episodes: Array) -> Target:
        due = self.moves_by(steps, episodes)

        def moved(round_: Any, weights: Any) -> Packed:
            # `round_` is 0, but without it XLA would scale the weights outside the loop, always.
            kept = (1 - self.tau) ** (due - target.moves + round_)
            return jax.tree.map(lambda old, new: kept * old + (1 - kept) * new, weights, online)

        if len(online) == 1:  # So small that moving by nothing is cheaper than asking.
            return Target(moved(0, target.weights), due)
        # A loop of one round or none: unlike `cond`, it never copies what it leaves alone.
        rounds = jnp.minimum(due - target.moves, 1)
        return Target(jax.lax.fori_loop(0, rounds, moved, target.weights), due)


def target_policy(target: Target, online: Policy) -> Policy:
    return online if target.weights is None else online._replace(weights=target.weights)


def follow_unit(
    model: Model, online: Policy, copies: tuple[Packed | None, ...], labels: Array
) -> tuple[Policy, tuple[Packed | None, ...], Array]:
    """Moves the value unit, if there is one, towards the labels' size, and leaves every Q as it
    was, also in `copies` of the weights. Gives the labels in that unit."""
    old_unit = online.scaling.unit
    if old_unit is None:
        return online, copies, labels
    size = model.architecture.value_size
    scaling = online.scaling._replace(unit=scale.follow_targets(old_unit, labels, size))
    factor = old_unit / scale.unit_of(scaling)

    def rescaled(weights: Packed) -> Packed:
        return model.pack(model.network(weights).scale_outputs(factor))

    copies = tuple(None if weights is None else rescaled(weights) for weights in copies)
    return Policy(rescaled(online.weights), scaling), copies, labels / scale.unit_of(scaling)
