"""The record of steps that passes from an actor to the learner, and the one way it is packed.

A step's event is its action, reward and flags, as three 32-bit words. An action of several rows
adds a word for each further row. Packed for the learner, the step's two frames follow.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

EVENT_WORDS = 3  # all that the log takes
FLAGS_WORD = 2
_EVENT = struct.Struct("=ifi")
pack_event = _EVENT.pack
EVENT_BYTES = _EVENT.size


def event_packer(rows: int) -> Callable[[Any, float, int], bytes]:
    if rows == 1:
        return pack_event
    pack = struct.Struct(f"{_EVENT.format}{rows - 1}i").pack
    return lambda action, reward, flags: pack(action[0], reward, flags, *action[1:])


class Steps(NamedTuple):
    frame: Shaped[Array, "time env words"]
    action: Int[Array, "time env ..."]
    reward: Float[Array, "time env"]
    flags: Int[Array, "time env"]
    next_frame: Shaped[Array, "time env words"]

    @property
    def events(self) -> Int[Array, "time env words"]:
        action = self.action.reshape(*self.flags.shape, -1)
        head = jnp.stack([action[..., 0], self.reward.view(jnp.int32), self.flags], -1)
        return jnp.concatenate([head, action[..., 1:]], -1)


class Events(NamedTuple):
    action: Any
    reward: Any
    flags: Any


def split_events(words: Any) -> Events:
    """Of int32 [..., words], in NumPy or in JAX."""
    action = words[..., 0]
    if words.shape[-1] > EVENT_WORDS:
        action = words[..., np.r_[0, EVENT_WORDS : words.shape[-1]]]
    return Events(action, words[..., 1].view(np.float32), words[..., FLAGS_WORD])


def unpack_events(packed: bytes, envs: int) -> Events:
    """Each is [time, env]."""
    return split_events(np.frombuffer(packed, np.int32).reshape(-1, envs, EVENT_WORDS))


def pack_step(event: bytes, frame: bytes, next_frame: bytes) -> bytes:
    return event + frame + next_frame


def flags_of(packed_step: bytes | bytearray) -> int:
    return _EVENT.unpack_from(packed_step)[FLAGS_WORD]


def event_words(rows: int) -> int:
    return EVENT_WORDS + rows - 1


def packed_size(frame_bytes: int, rows: int) -> int:
    return 4 * event_words(rows) + 2 * frame_bytes


def unpack_steps(packed: Shaped[Array, "time env words"], rows: int) -> Steps:
    event, frames = jnp.split(packed, [4 * event_words(rows) // packed.dtype.itemsize], axis=-1)
    frame, next_frame = jnp.split(frames, 2, axis=-1)
    return Steps(frame, *split_events(event.view(jnp.int32)), next_frame)
