"""A recurrent state: one layer, and the tail in which a frame carries that state.

With memory, a frame is followed by what the agent knew on seeing it: its last action, and the
layer's state. An episode's first tail is all zeros. So the state travels through rollouts, replay
and checkpoints with its frame, and cannot outlive its episode.
"""

import dataclasses
import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dqnx.model.layers import Dense, LeakyReLU, RMSNorm
from dqnx.spaces import Actions

SHORTEST_SCALE, LONGEST_SCALE = 3.0, 200.0  # in steps
STILL_SHARE = 0.3  # of the units, which begin with no rotation

Carry = Float[Array, "batch state"]  # the real parts, then the imaginary ones


class Recall(NamedTuple):
    last_action: Float[Array, "batch actions"]  # one-hot
    carry: Carry
    # If the batch is sequences of steps: which begin an episode. Only a sequence's first carry is
    # then read, and the others are computed.
    first: Bool[Array, "sequence time"] | None = None


@final
class Memory(eqx.Module):
    """A linear recurrent unit (Orvieto et al. 2023): complex numbers that each decay and rotate.

    Being linear, it holds the past legibly from the start, which a GRU has to learn to do.
    """

    log_rate: Float[Array, " units"]
    phase: Float[Array, " units"]
    see: Dense  # Not linear, so that what is kept may depend on the last action.
    write: Dense
    read: Dense

    def __init__(self, features: int, actions: int, units: int, width: int, key: Array):
        rate_key, see_key, write_key, read_key = jax.random.split(key, 4)
        scales = math.log(SHORTEST_SCALE), math.log(LONGEST_SCALE)
        self.log_rate = -jax.random.uniform(rate_key, (units,), jnp.float32, *scales)
        # Evenly spread, as in a Fourier series, they can pick out any one step of the past.
        self.phase = jnp.linspace(-STILL_SHARE / (1 - STILL_SHARE) * jnp.pi, jnp.pi, units).clip(0)
        seen = max(width // 2, 1)
        self.see = Dense.new(features + actions, seen, 0, False, see_key)
        self.write = Dense.new(seen, 2 * units, 0, False, write_key)
        self.read = Dense.new(seen + 2 * units, width, 0, False, read_key)

    def coefficients(self) -> tuple[Array, Array, Array]:
        """The new carry is `keep` · carry + `turn` · its swapped halves + `gain` · the input."""
        decay = jnp.exp(-jnp.exp(self.log_rate))
        cosine, sine = decay * jnp.cos(self.phase), decay * jnp.sin(self.phase)
        gain = jnp.sqrt(-jnp.expm1(-2 * jnp.exp(self.log_rate)))
        return jnp.tile(cosine, 2), jnp.concatenate([-sine, sine]), jnp.tile(gain, 2)

    def __call__(
        self, features: Float[Array, "batch features"], recall: Recall
    ) -> tuple[Float[Array, "batch width"], Carry]:
        seen = _activated(self.see(jnp.concatenate([features, recall.last_action], -1)))
        keep, turn, gain = self.coefficients()
        written = gain * self.write(seen)
        if recall.first is None:
            carry = keep * recall.carry + turn * _swapped(recall.carry) + written
        else:
            sequences, time = recall.first.shape
            in_time = written.reshape(sequences, time, -1).swapaxes(0, 1)
            goes_on = jnp.float32(~recall.first.T[..., None])
            carries = _unrolled(keep, turn, recall.carry[::time], in_time, goes_on)
            carry = carries.swapaxes(0, 1).reshape(written.shape)
        joined = jnp.concatenate([seen, RMSNorm()(carry)], -1)
        return _activated(self.read(joined)), carry


def _activated(x: Array) -> Array:
    return LeakyReLU()(RMSNorm()(x))


def _swapped(carry: Array) -> Array:
    return jnp.roll(carry, carry.shape[-1] // 2, -1)


@jax.custom_vjp
def _unrolled(keep: Array, turn: Array, start: Array, written: Array, goes_on: Array) -> Array:
    """The carries [time, sequence, state]."""

    def step(carry: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        carry = now[1] * (keep * carry + turn * _swapped(carry)) + now[0]
        return carry, carry

    return jax.lax.scan(step, start, (written, goes_on))[1]


def _unrolled_forward(*arguments: Array) -> tuple[Array, tuple[Array, ...]]:
    carries = _unrolled(*arguments)
    keep, turn, start, _, goes_on = arguments
    return carries, (keep, turn, start, goes_on, carries)


def _unrolled_backward(saved: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    """The same recurrence, turning backwards. Autodiff would sum the coefficients' gradients
    inside the loop, at several times the cost."""
    keep, turn, start, goes_on, carries = saved
    later_goes_on = jnp.roll(goes_on, -1, 0)
    total = _unrolled(keep, -turn, 0 * start, gradient[::-1], later_goes_on[::-1])[::-1]
    before = goes_on * jnp.concatenate([start[None], carries[:-1]])
    # As products, since XLA sums over a leading axis slowly.
    ones, state = jnp.ones(total.shape[0] * total.shape[1]), total.shape[-1]
    of_keep, of_turn = (ones @ (total * x).reshape(-1, state) for x in (before, _swapped(before)))
    return of_keep, of_turn, None, total, None  # The start is stored data.


_unrolled.defvjp(_unrolled_forward, _unrolled_backward)


@dataclasses.dataclass(frozen=True)
class Tail:
    """32-bit words: the last action's index plus 1 for each row, then the carry."""

    actions: Actions
    units: int
    word: np.dtype

    @property
    def nbytes(self) -> int:
        return 4 * (self.actions.rows + 2 * self.units)

    def pack(self, indices: Any, carry: Any, xp: Any = np) -> Any:
        """[lanes, words], in NumPy or in JAX."""
        last = self.actions.by_row(indices).astype(np.int32) + 1
        return xp.concatenate([last, carry.view(np.int32)], -1).view(self.word)

    def recall(self, frames: Array) -> Recall:
        words = frames[:, -self.nbytes // self.word.itemsize :].view(jnp.int32)
        last, carry = jnp.split(words, [self.actions.rows], -1)
        indices = (last - 1).reshape(len(last), *self.actions.index_shape)
        return Recall(jnp.float32(self.actions.taken(indices)), carry.view(jnp.float32))
