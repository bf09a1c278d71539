"""The DQN update: label a batch with Bellman targets, then descend on the loss."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from dqnx.errors import InputError
from dqnx.learning import bellman
from dqnx.learning.augment import Shift
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.ring import Batch
from dqnx.settings import Settings
from dqnx.xla.packing import Packed


class Examples(NamedTuple):
    """What one gradient step learns from."""

    stack: Stacks
    action: Int[Array, " batch"]
    label: Float[Array, "batch outputs"]
    weight: Float[Array, " batch"] | None
    key: Array | None  # for noisy layers and drawn quantile levels
    shift: Shift | None


class Health(NamedTuple):
    """Means over a batch, for the log."""

    q_mean: Array
    q_spread: Array
    dead_units: Array
    clipped_targets: Array


def label(
    model: Model,
    rule: bellman.TargetRule,
    online: Policy,
    target: Policy,
    batch: Batch,
    key: Array,
) -> tuple[Float[Array, "batch outputs"], Health]:
    online_noise, target_noise = jax.random.split(key)
    next_outputs, features = model.outputs(target, batch.next_stack, target_noise)
    ahead = bellman.Lookahead(
        next_target=model.masked_mean(next_outputs, target.scaling, batch.next_stack),
        next_online=model.q_values(online, batch.next_stack, online_noise),
        target=model.q_values(target, batch.stack, target_noise),
        action=batch.action,
        discount=batch.discount,
        unit=jnp.broadcast_to(model.head.unit(target.scaling), batch.action.shape),
    )
    ruling = jax.vmap(rule)(ahead)
    weights, bonus = ruling if isinstance(ruling, tuple) else (ruling, 0.0)
    if weights.shape != ahead.next_target.shape:
        raise InputError(f"target= must give one weight for each action, not {weights.shape[1:]}.")
    labels, clipped = model.head.target(
        next_outputs, weights, batch.reward + bonus, batch.discount, target.scaling
    )
    values = ahead.next_target.max(-1)
    dead = (features <= 0).all(0).mean()
    return labels, Health(values.mean(), values.std(), dead, clipped)


def descend(
    model: Model,
    optimizer: optax.GradientTransformation,
    rate: Array,
    online: Policy,
    optimizer_state: optax.OptState,
    examples: Examples,
) -> tuple[Packed, optax.OptState, Float[Array, ""], Float[Array, " batch"]]:
    """One gradient step. Gives the new weights and state, the loss, and each step's error."""
    noise, levels = (None, None) if examples.key is None else jax.random.split(examples.key)
    fractions = model.head.fractions(levels)
    inputs = model.inputs(online.scaling, examples.stack, examples.shift)

    def mean_loss(weights: Packed) -> tuple[Array, Array]:
        outputs, _ = model.network(weights)(inputs, fractions, noise)
        taken = examples.action[:, None] == jnp.arange(outputs.shape[1])
        outputs = jnp.where(taken[..., None], outputs, 0).sum(1)
        losses, errors = model.head.loss(outputs, examples.label, fractions)
        return (losses if examples.weight is None else losses * examples.weight).mean(), errors

    (loss, errors), gradient = jax.value_and_grad(mean_loss, has_aux=True)(online.weights)
    direction, optimizer_state = optimizer.update(gradient, optimizer_state)
    weights = jax.tree.map(lambda w, d: w - rate * d, online.weights, direction)
    return weights, optimizer_state, loss, errors


def rule_of(s: Settings) -> bellman.TargetRule:
    if s.munchausen:
        return bellman.Munchausen(s.munchausen_alpha, s.munchausen_tau, s.double)
    return bellman.double if s.double else bellman.plain


def optimizer_of(s: Settings) -> optax.GradientTransformation:
    """The direction of a step; its size follows the schedule."""
    direction = {
        "sgd": optax.identity(),
        "adam": optax.scale_by_adam(eps=s.adam_epsilon),
        # Mnih et al. add 0.01 to the variance of a gradient that is summed over 32 samples.
        "rmsprop": optax.scale_by_stddev(decay=0.95, eps=0.01 / 32**2),
    }[s.optimizer]

    def clip(gradient: Packed, _: object) -> Packed:
        # Optax's own clip divides every entry, in a pass of its own.
        norm = jnp.sqrt(sum(map(_squared_length, gradient)))
        factor = s.max_grad_norm / jnp.maximum(norm, s.max_grad_norm)
        return tuple(part * factor for part in gradient)

    return optax.chain(optax.stateless(clip) if s.max_grad_norm else optax.identity(), direction)


def _squared_length(array: Array) -> Array:
    # XLA stores all the squares before it sums them, so a large array is folded first.
    folds = math.gcd(array.size, 16) if array.size > 1_000_000 else 1
    return jnp.sum(sum(jnp.square(piece) for piece in jnp.split(array.ravel(), folds)))
