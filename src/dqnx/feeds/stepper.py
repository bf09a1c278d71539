"""Feeds the learner from Python, one step at a time."""

import functools
import struct
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.acting.host import HostActor
from dqnx.feeds.state import Core
from dqnx.learning import pace as schedules
from dqnx.learning.learner import Algorithm, Training
from dqnx.model.model import Policy
from dqnx.replay.flags import ENDED, EXPLORED
from dqnx.replay.ring import Transitions
from dqnx.xla.runtime import TINY_PRODUCTS, tuned_jit

# A step's action, reward and flags. Its two frames follow.
EVENT = struct.Struct("=ifi")
CLOCK = struct.Struct("=4I")


class Stepper(Core):
    """With `overlap`, a chunk is learned on another thread while the next one is collected.

    Acting is then always exactly one chunk behind, so timing never changes the result.
    """

    def __init__(self, algorithm: Algorithm, seed: int, start: Policy | None, overlap: bool):
        super().__init__(algorithm, seed, start)
        self._act, self._learn = compiled_steps(algorithm, overlap)
        self._thread = ThreadPoolExecutor(1, "dqnx-learner") if overlap else None
        self._learning: Future | None = None
        self._acting = self.policy
        quick = HostActor.suits(algorithm)
        self._host = HostActor(algorithm, self.seed, self.policy) if quick else None
        self._pending = bytearray()
        self._tiny = 0 < algorithm.dense_products < TINY_PRODUCTS
        ring = algorithm.ring
        self._chunk_shape = (ring.chunk, ring.num_envs, -1)
        self._chunk_steps = ring.chunk * ring.num_envs

    def choose(self, stacks: bytes, draw: int) -> list[list[int]]:
        """Each env's action index, and its EXPLORED flag. `draw` numbers the random choice."""
        if self._host:
            epsilon = schedules.epsilon(self.algorithm.settings, self.steps, self.episodes)
            return self._host.choose(self._acting, stacks, draw, epsilon)
        # One array, since each one costs a few microseconds to pass.
        packet = CLOCK.pack(self.seed, draw, self.steps, self.episodes) + stacks
        words = np.frombuffer(packet, self.algorithm.ring.word)
        choices, self.memory = self._act(self._acting, self.memory, words)
        return np.asarray(choices).tolist()

    def add(self, frame: bytes, action: int, reward: float, flags: int, next_frame: bytes) -> bytes:
        """Takes one step of the next env in turn, and gives its packed event."""
        event = EVENT.pack(action, reward, flags)
        self._pending += event + frame + next_frame
        self.steps += 1
        self.episodes += flags & ENDED > 0
        if self.steps % self._chunk_steps == 0:
            self._learn_pending()
        return event

    @property
    def next_step_learns(self) -> bool:
        return (self.steps + 1) % self._chunk_steps == 0

    def settle(self) -> None:
        if self._learning:
            self.policy, self.training = self._learning.result()
            self._learning = None

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "acting": self._acting if self._thread else None,
            "pending": np.array(self._pending, np.uint8),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._acting = snapshot["acting"] or self.policy
        self._pending = bytearray(snapshot["pending"])

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()

    def _blocks_owed(self) -> int:
        s = self.algorithm.settings
        return schedules.blocks(s, self.steps) - schedules.blocks(s, self.steps - self._chunk_steps)

    def _learn_pending(self) -> None:
        rows = np.frombuffer(self._pending, self.algorithm.ring.word).reshape(self._chunk_shape)
        self._pending = bytearray()
        if self._thread:
            self.settle()
            self._learning = self._thread.submit(self._learn, self.policy, self.training, rows)
        else:
            blocks = self._blocks_owed() if self._tiny else None
            self.policy, self.training = self._learn(self.policy, self.training, rows, blocks)
        self._acting = self.policy


@functools.lru_cache(maxsize=16)
def compiled_steps(algorithm: Algorithm, overlap: bool) -> tuple[Any, Any]:
    def act(policy: Policy, memory: Any, packet: Array) -> tuple[Array, Any]:
        clock, stacks = jnp.split(packet, [CLOCK.size // packet.dtype.itemsize])
        stacks = stacks.reshape(-1, algorithm.ring.stack, algorithm.ring.words)
        actions, explored, memory = algorithm.act(policy, memory, stacks, clock.view(jnp.uint32))
        return jnp.stack([actions, explored * EXPLORED]), memory

    def learn(
        policy: Policy, training: Training, rows: Array, blocks: int | None = None
    ) -> tuple[Policy, Training]:
        event, frames = jnp.split(rows, [EVENT.size // rows.dtype.itemsize], axis=-1)
        action, reward, flags = jnp.unstack(event.view(jnp.int32), axis=-1)
        frame, next_frame = jnp.split(frames, 2, axis=-1)
        steps = Transitions(frame, action, reward.view(jnp.float32), flags, next_frame)
        return algorithm.learn(policy, training, steps, blocks)

    if overlap:  # The old policy is still acting, and the envs need the other core.
        return tuned_jit(act), tuned_jit(learn, donate_argnums=1)
    products = algorithm.dense_products
    return tuned_jit(act), tuned_jit(learn, products, static_argnums=3, donate_argnums=(0, 1))
