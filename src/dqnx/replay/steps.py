"""The record of steps that passes from an actor to the learner, and the one way it is packed.

A step's event is its action, reward and flags, as three 32-bit words. Packed for the learner, its
two frames follow.
"""

import struct
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

EVENT_WORDS = 3
_EVENT = struct.Struct("=ifi")
pack_event = _EVENT.pack


class Steps(NamedTuple):
    frame: Shaped[Array, "time env words"]
    action: Int[Array, "time env"]
    reward: Float[Array, "time env"]
    flags: Int[Array, "time env"]
    next_frame: Shaped[Array, "time env words"]

    @property
    def events(self) -> Int[Array, "time env 3"]:
        return jnp.stack([self.action, self.reward.view(jnp.int32), self.flags], -1)


class Events(NamedTuple):
    action: Any
    reward: Any
    flags: Any


def split_events(words: Any) -> Events:
    """Of int32 [..., 3], in NumPy or in JAX."""
    return Events(words[..., 0], words[..., 1].view(np.float32), words[..., 2])


def unpack_events(packed: bytes, envs: int) -> Events:
    """Each is [time, env]."""
    return split_events(np.frombuffer(packed, np.int32).reshape(-1, envs, EVENT_WORDS))


def pack_step(event: bytes, frame: bytes, next_frame: bytes) -> bytes:
    return event + frame + next_frame


def flags_of(packed_step: bytes | bytearray) -> int:
    return _EVENT.unpack_from(packed_step)[2]


def packed_size(frame_bytes: int) -> int:
    return _EVENT.size + 2 * frame_bytes


def unpack_steps(rows: Shaped[Array, "time env words"]) -> Steps:
    event, frames = jnp.split(rows, [_EVENT.size // rows.dtype.itemsize], axis=-1)
    frame, next_frame = jnp.split(frames, 2, axis=-1)
    return Steps(frame, *split_events(event.view(jnp.int32)), next_frame)
