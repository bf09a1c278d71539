"""Takes an agent along logged episodes, which are frames: its stacks, and what it remembers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.flags import FIRST, TERMINAL
from dqnx.xla.runtime import tuned_jit

PIECE_ROWS, PIECE_INPUTS = 2048, 1 << 21


def remembered(model: Model, policy: Policy, episodes: Episodes) -> Episodes:
    """With memory, adds to each frame the tail that this policy would have had on seeing it."""
    tail = model.tail
    if tail is None:
        return episodes
    frames = np.pad(episodes.seen, ((0, 0), (0, model.words - model.layout.words)))
    episodes = dataclasses.replace(episodes, seen=frames)
    goes_on, width = episodes.flags & TERMINAL == 0, model.layout.words

    def hand_on(steps: np.ndarray, carry: np.ndarray) -> None:
        tails = tail.pack(episodes.action[steps], carry)
        frames[episodes.after[steps][goes_on[steps]], width:] = tails[goes_on[steps]]

    earlier, carry = _earlier(episodes), np.zeros((1, 2 * tail.units), np.float32)
    for steps, count in _pieces(model, len(episodes)):
        hand_on(steps[:count], np.zeros((count, carry.shape[1]), np.float32))  # the last actions
        stacks = _stacks(model, frames, earlier, episodes.before[steps])
        first = episodes.flags[steps] & FIRST > 0
        carry = np.asarray(_compiled(_carries, model)(policy, stacks, first, carry[-1]))[:count]
        hand_on(steps[:count], carry)
    return episodes


def at_each_frame(
    function: Callable[[Model, Policy, Stacks], Any],
    model: Model,
    policy: Policy,
    episodes: Episodes,
    then: Callable[[Any], Any] = lambda piece: piece,
    frames: np.ndarray | None = None,
) -> Any:
    """What `function` gives for the stack that ends in each frame, or in those `frames`, as NumPy
    arrays. `then` can shrink each piece of them before the next is made."""
    episodes, policy = remembered(model, policy, episodes), jax.device_put(policy)
    earlier, compiled = _earlier(episodes), _compiled(function, model)
    frames = np.arange(len(earlier)) if frames is None else frames
    results = [
        then(jax.device_get(compiled(policy, _stacks(model, episodes.seen, earlier, frames[rows]))))
        for rows, _ in _pieces(model, len(frames))
    ]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(frames)], *results)


def features(model: Model, policy: Policy, stacks: Stacks) -> Array:
    return model.forward(policy, stacks).features


def _carries(model: Model, policy: Policy, stacks: Stacks, first: Array, carry: Array) -> Any:
    start = jnp.broadcast_to(carry, (len(stacks), len(carry)))
    return model.forward(policy, stacks, first=first[None], carry=start).carry


@functools.lru_cache(maxsize=32)
def _compiled(function: Callable[..., Any], model: Model) -> Any:
    return tuned_jit(functools.partial(function, model))


def _pieces(model: Model, count: int) -> Iterator[tuple[np.ndarray, int]]:
    """Numbers up to `count`, in pieces of one size, and how many of each are not padding."""
    inputs = sum(map(math.prod, model.shapes.values()))
    size = max(min(PIECE_ROWS, PIECE_INPUTS // inputs), 1)
    for start in range(0, count, size):
        yield np.minimum(start + np.arange(size), count - 1), min(size, count - start)


def _earlier(episodes: Episodes) -> np.ndarray:
    """The frame before each one. An episode's first stands in for those before it."""
    earlier, goes_on = np.arange(len(episodes.seen)), episodes.flags & TERMINAL == 0
    earlier[episodes.after[goes_on]] = episodes.before[goes_on]
    return earlier


def _stacks(model: Model, frames: np.ndarray, earlier: np.ndarray, rows: np.ndarray) -> Any:
    columns = [rows]
    for _ in range(model.frame_stack - 1):
        columns.insert(0, earlier[columns[0]])
    return frames[np.stack(columns, 1)]
