"""What the outputs for an action mean, and the loss that moves them towards a target."""

import abc
import dataclasses
from typing import final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from dqnx.model.backup import backup, td_error
from dqnx.model.scaling import Scaling, support_of, unit_of
from dqnx.settings.architecture import Architecture

Outputs = Float[Array, "*batch outputs"]
PerStep = Float[Array, " batch"]
SUPPORT_UNITS = 20  # so that the unit is 1 for the papers' support of ±10


class Head(abc.ABC):
    """Unless a head says otherwise, its outputs are equally likely returns, in value units."""

    outputs: int  # of the network, for each action
    learns_in_units = True  # Its outputs scale with the value unit.

    @property
    def follows_returns(self) -> bool:
        """Whether it needs the range of the discounted sums seen."""
        return False

    def fractions(self, key: Array | None = None) -> Array | None:
        """The quantile levels that the outputs stand for."""
        return None

    def distribution(self, outputs: Outputs, scaling: Scaling) -> tuple[Outputs, Outputs]:
        """Returns in reward units, and the probability of each."""
        returns = outputs if scaling.unit is None else outputs * scaling.unit
        return returns, jnp.full_like(outputs, 1 / outputs.shape[-1])

    def mean(self, outputs: Outputs, scaling: Scaling) -> Array:
        returns, probabilities = self.distribution(outputs, scaling)
        return (returns * probabilities).sum(-1)

    def in_units(self, outputs: Outputs) -> Array:
        """The mean in value units, but for an amount that all actions share."""
        return outputs.mean(-1)

    def target(
        self,
        next_outputs: Float[Array, "batch actions outputs"],
        weights: Float[Array, "batch actions"],
        reward: PerStep,
        discount: PerStep,
        scaling: Scaling,
    ) -> tuple[Outputs, Array]:
        """The labels in reward units, and the share of them that had to be clipped."""
        next_returns = _mixed(weights, self.distribution(next_outputs, scaling)[0])
        return backup(reward[:, None], discount[:, None], next_returns), jnp.zeros(())

    def unit(self, scaling: Scaling) -> Array:
        return unit_of(scaling)

    @abc.abstractmethod
    def loss(
        self, outputs: Outputs, labels: Outputs, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        """Each step's loss, and the size of its error for prioritizing."""


@final
@dataclasses.dataclass(frozen=True)
class Scalar(Head):
    huber: bool
    outputs = 1

    def loss(
        self, outputs: Outputs, labels: Outputs, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        error = td_error(labels[:, 0], outputs[:, 0])
        return optax.huber_loss(error) if self.huber else jnp.square(error), jnp.abs(error)


@final
@dataclasses.dataclass(frozen=True)
class Quantile(Head):
    """QR-DQN (Dabney et al. 2018a), or IQN (2018b), which draws its levels while it learns."""

    quantiles: int
    implicit: bool

    @property
    def outputs(self) -> int:  # type: ignore[override]
        return 1 if self.implicit else self.quantiles

    def fractions(self, key: Array | None = None) -> Array:
        drawn = self.implicit and key is not None
        within = jax.random.uniform(key, (self.quantiles,)) if drawn else 0.5  # type: ignore[arg-type]
        return (jnp.arange(self.quantiles) + within) / self.quantiles

    def loss(
        self, outputs: Outputs, labels: Outputs, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        assert fractions is not None
        error = td_error(labels.mean(-1), outputs.mean(-1))
        return quantile_huber(outputs, labels, fractions), jnp.abs(error)


@jax.custom_jvp
def quantile_huber(outputs: Outputs, labels: Outputs, fractions: Array) -> PerStep:
    """Summed over the outputs and averaged over the labels, with κ = 1."""
    errors, slopes = _pairs(outputs, labels, fractions)
    return (slopes * (errors - jnp.clip(errors, -1, 1) / 2)).mean(-1).sum(-1)


@quantile_huber.defjvp
def _quantile_huber_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    # Autodiff would keep several arrays with an entry for each pair.
    slope = _pairs(*primals)[1].mean(-1)
    return quantile_huber(*primals), -(slope * tangents[0]).sum(-1)


def _pairs(outputs: Outputs, labels: Outputs, fractions: Array) -> tuple[Array, Array]:
    errors = td_error(labels[:, None, :], outputs[:, :, None])
    level = fractions[:, None]
    return errors, jnp.where(errors < 0, 1 - level, level) * jnp.clip(errors, -1, 1)


@final
@dataclasses.dataclass(frozen=True)
class Categorical(Head):
    """C51 (Bellemare et al. 2017): the outputs are logits over evenly spaced returns."""

    outputs: int
    bounds: tuple[float, float] | None
    learns_in_units = False

    @property
    def follows_returns(self) -> bool:
        return self.bounds is None

    def atoms(self, scaling: Scaling) -> Float[Array, " outputs"]:
        low, high = self.bounds or support_of(scaling.returns)  # type: ignore[arg-type]
        return jnp.linspace(low, high, self.outputs)

    def distribution(self, outputs: Outputs, scaling: Scaling) -> tuple[Outputs, Outputs]:
        return jnp.broadcast_to(self.atoms(scaling), outputs.shape), jax.nn.softmax(outputs)

    def target(
        self,
        next_outputs: Array,
        weights: Array,
        reward: PerStep,
        discount: PerStep,
        scaling: Scaling,
    ) -> tuple[Outputs, Array]:
        """The labels are probabilities: each moved atom is shared between its two neighbours."""
        atoms = self.atoms(scaling)
        mass = _mixed(weights, jax.nn.softmax(next_outputs))
        moved = backup(reward[:, None], discount[:, None], atoms)
        place = (moved - atoms[0]) / (atoms[-1] - atoms[0]) * (self.outputs - 1)
        inside = jnp.clip(place, 0, self.outputs - 1)
        below = jnp.minimum(inside.astype(jnp.int32), self.outputs - 2)
        upper = mass * (inside - below)
        rows = jnp.arange(len(mass))[:, None]
        labels = jnp.zeros_like(mass).at[rows, below].add(mass - upper)
        clipped = (mass * (jnp.abs(place - inside) > 1e-3)).sum(-1).mean()
        return labels.at[rows, below + 1].add(upper), clipped

    def in_units(self, outputs: Outputs) -> Array:
        return jax.nn.softmax(outputs) @ jnp.linspace(0, SUPPORT_UNITS, self.outputs)

    def unit(self, scaling: Scaling) -> Array:
        atoms = self.atoms(scaling)
        return (atoms[-1] - atoms[0]) / SUPPORT_UNITS

    def loss(
        self, outputs: Outputs, labels: Outputs, fractions: Array | None
    ) -> tuple[PerStep, PerStep]:
        entropy = jax.scipy.special.entr(labels).sum(-1)
        divergence = optax.softmax_cross_entropy(outputs, labels) - entropy
        return divergence, jnp.abs(divergence)


def _mixed(
    weights: Float[Array, "batch actions"], outputs: Float[Array, "batch actions outputs"]
) -> Outputs:
    if outputs.shape[-1] == 1:  # XLA sums slowly over an axis that is not the last.
        return (weights * outputs[..., 0]).sum(-1, keepdims=True)
    return (weights[..., None] * outputs).sum(1)


def head_of(s: Architecture) -> Head:
    if s.head == "scalar":
        return Scalar(huber=s.loss == "huber")
    if s.head == "categorical":
        bounds = None if s.v_min is None or s.v_max is None else (s.v_min, s.v_max)
        return Categorical(s.atoms, bounds)
    return Quantile(s.quantiles, implicit=s.head == "implicit")
