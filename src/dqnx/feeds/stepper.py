"""Drives an actor and its learner from Python, one step at a time."""

import functools
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.acting.actor import Clock, Published
from dqnx.acting.host import HostActor
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.state import RunState
from dqnx.learning.learner import LearnerState
from dqnx.replay.flags import ENDED, EXPLORED
from dqnx.replay.steps import unpack_steps
from dqnx.xla.programs import Program
from dqnx.xla.runtime import TINY_PRODUCTS

_CLOCK = struct.Struct(f"={len(Clock._fields)}I")


class Stepper:
    """With `overlap`, a chunk is learned on another thread while the next one is collected.

    Acting is then always exactly one chunk behind, so timing never changes the result.
    """

    def __init__(self, state: RunState, overlap: bool):
        self.state, self._ring = state, state.pair.learner.ring
        self._act = Program(_act, state.pair)
        self._absorb = functools.cache(functools.partial(_absorbing, state.pair, overlap))
        self._thread = ThreadPoolExecutor(1, "dqnx-learner") if overlap else None
        self._acting = state.published
        self._host = None
        if HostActor.suits(state.pair.actor, self._ring.num_envs):
            self._host = HostActor(state.pair.actor, state.seed, state.published.policy)
        self._epsilon_at, self._pace = state.pair.actor.epsilon.at, state.pair.learner.pace
        self._pending = bytearray()
        self._remembers = state.pair.actor.model.tail is not None
        self._is_tiny = 0 < state.pair.learner.dense_products < TINY_PRODUCTS
        self._chunk_steps = self._ring.chunk * self._ring.num_envs

    def choose(self, stacks: bytes, draws: int | None = None) -> tuple[list[Any], list[int], Any]:
        """Each env's action index, its EXPLORED flag and its carry. `draws` numbers the random
        choice, which by default the step does."""
        state = self.state
        draws = state.steps if draws is None else draws
        if self._host:
            epsilon = self._epsilon_at(state.steps, state.episodes)
            return self._host.choose(self._acting.policy, stacks, draws, epsilon)
        # One array, since each one costs a few microseconds to pass.
        packet = _CLOCK.pack(state.seed, draws, state.steps, state.episodes) + stacks
        words = np.frombuffer(packet, self._ring.word)
        choices, state.memory = self._act(self._acting, state.memory, words)
        choices, rows = np.asarray(choices), self._ring.rows
        actions = choices[:, 1] if rows == 1 else choices[:, 1 : 1 + rows]
        carry = choices[:, 1 + rows :].view(np.float32) if self._remembers else None
        return actions.tolist(), choices[:, 0].tolist(), carry

    def carries(self, stacks: bytes) -> np.ndarray:
        """The same carries, with nothing chosen."""
        model = self.state.pair.actor.model
        both = np.asarray(model.compiled_q(self._acting.policy, model.as_stacks(stacks)))
        return both[:, model.layout.actions.count :]

    def add(self, packed_step: bytes | bytearray, flags: int) -> None:
        """Takes one step of the next env in turn."""
        state = self.state
        self._pending += packed_step
        state.steps += 1
        state.episodes += flags & ENDED > 0
        if state.steps % self._chunk_steps == 0:
            self._absorb_pending()

    def learns_within(self, steps: int) -> bool:
        return self.state.steps % self._chunk_steps + steps >= self._chunk_steps

    def snapshot(self) -> dict[str, Any]:
        return {
            "acting": self._acting if self._thread else None,
            "pending": np.array(self._pending, np.uint8),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """After the state itself."""
        self._acting = snapshot["acting"] or self.state.published
        self._pending = bytearray(snapshot["pending"])

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()

    def _absorb_pending(self) -> None:
        state, ring = self.state, self._ring
        rows = np.frombuffer(self._pending, ring.word).reshape(ring.chunk, ring.num_envs, -1)
        self._pending = bytearray()
        if self._thread:
            state.settle()
            state.learning = self._thread.submit(
                self._absorb(None), state.published, state.learner, rows
            )
        else:
            updates = self._updates_owed() if self._is_tiny else None
            learned = self._absorb(updates)(state.published, state.learner, rows)
            state.published, state.learner = learned
        self._acting = state.published

    def _updates_owed(self) -> int:
        steps, updates_by = self.state.steps, self._pace.updates_by
        return updates_by(steps) - updates_by(steps - self._chunk_steps)


def _act(pair: ActorLearner, published: Published, memory: Any, packet: Array) -> tuple[Array, Any]:
    ring = pair.learner.ring
    clock, stacks = jnp.split(packet, [_CLOCK.size // packet.dtype.itemsize])
    stacks = stacks.reshape(-1, ring.stack, ring.words)
    acted = pair.actor.act(published, memory, stacks, Clock(*clock.view(jnp.uint32)))
    columns = [acted.explored * EXPLORED, acted.actions]
    if acted.carry is not None:
        columns.append(acted.carry.view(jnp.int32))
    return jnp.column_stack(columns), acted.memory


def _absorb(
    plan: tuple[ActorLearner, int | None], published: Published, state: LearnerState, rows: Array
) -> tuple[Published, LearnerState]:
    pair, updates = plan
    return pair.absorb(published, state, unpack_steps(rows, pair.learner.ring.rows), updates)


def _absorbing(pair: ActorLearner, overlap: bool, updates: int | None) -> Program:
    if overlap:  # The old policy is still acting, and the envs need the other core.
        return Program(_absorb, (pair, updates), donate=(1,))
    return Program(_absorb, (pair, updates), pair.learner.dense_products, donate=(0, 1))
