"""Runs a compiled env inside the compiled loop, many chunks to a call."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dqnx.acting.actor import Clock, Published
from dqnx.acting.rollout import begun_stacks, stepped_stacks
from dqnx.envs.compiled import Fault, Framed
from dqnx.errors import RunError
from dqnx.feeds.base import Feed
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.state import RunState
from dqnx.learning.learner import LearnerState
from dqnx.model.model import Stacks
from dqnx.replay.flags import ENDED, EXPLORED, FIRST
from dqnx.replay.steps import EVENT_WORDS, Steps
from dqnx.signals import StopRequest
from dqnx.xla.fusion import computed_once
from dqnx.xla.keys import ENV, stream_key, stream_keys
from dqnx.xla.programs import Program

# Python must get a turn often enough to answer Ctrl-C.
UPDATES_PER_CALL, STEPS_PER_CALL = 256, 1 << 14
# Each step of each env has two keys.
_STEP_KEY, _RESET_KEY = 1, 2


class World(NamedTuple):
    states: Any
    stacks: Stacks
    first: Int[Array, " env"]
    pending: Steps  # the chunk that is being filled


class Carry(NamedTuple):
    world: World
    memory: Any
    steps: Int[Array, ""]
    episodes: Int[Array, ""]
    events: Int[Array, "time env 3"]
    faults: Float[Array, "env 3"]  # of the last step, or of the reset after it


class CompiledFeed(Feed):
    def __init__(self, state: RunState, framed: Framed):
        self.state, self.events, self._framed = state, bytearray(), framed
        self.endings, learner = [], state.pair.learner
        steps_for_updates = (
            UPDATES_PER_CALL * learner.pace.train_freq // learner.pace.gradient_steps
        )
        self._envs = learner.ring.num_envs
        self._times = max(min(STEPS_PER_CALL, steps_for_updates) // self._envs, 1)
        loop = _Loop(state.pair, framed, self._times)
        self._world, faults = jax.jit(loop.first_world)(state.seed)
        self._check(faults, 0)
        self._run = Program(_Loop.run, loop, learner.dense_products, donate=(0, 1, 2, 3))

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        state, envs = self.state, self._envs
        while state.steps < steps and state.episodes < episodes and not stop.pausing:
            last_step = min(steps, state.steps + self._times * envs)
            limits = np.array([state.steps, state.episodes, last_step, episodes], np.int32)
            self.whole = False
            state.published, state.learner, carry = self._run(
                state.published, state.learner, self._world, state.memory, limits
            )
            times = (int(carry.steps) - state.steps) // envs
            self._world, state.memory = carry.world, carry.memory
            state.steps, state.episodes = int(carry.steps), int(carry.episodes)
            self.events += np.asarray(carry.events)[:times].tobytes()
            self._check(carry.faults, state.steps - envs)
            self.whole = True

    def snapshot(self) -> dict[str, Any]:
        return {"world": self._world}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._world = snapshot["world"]

    def _check(self, faults: Fault, steps_before: int) -> None:
        faulty = np.flatnonzero(np.asarray(faults)[:, 0]).tolist()
        if faulty:
            error = self._framed.complaint(faults[faulty[0]]).in_env(faulty[0])
            raise RunError(f"At step {steps_before + 1 + error.env:,}, {error}") from error


@dataclasses.dataclass(frozen=True, eq=False)
class _Loop:
    pair: ActorLearner
    framed: Framed
    times: int  # the most time steps in one call

    def first_world(self, seed: Array) -> tuple[World, Fault]:
        ring = self.pair.learner.ring
        keys = jax.random.split(stream_key(seed, ENV, 0), ring.num_envs)
        states, frames, faults = jax.vmap(self.framed.reset)(keys)
        model = self.pair.actor.model
        rows = jnp.zeros((ring.chunk, ring.num_envs, ring.words), frames.dtype)
        counts = jnp.zeros(rows.shape[:2], jnp.int32)
        actions = jnp.zeros((*counts.shape, *model.layout.actions.index_shape), jnp.int32)
        pending = Steps(rows, actions, counts.astype(jnp.float32), counts, rows)
        first = jnp.full(ring.num_envs, FIRST, jnp.int32)
        return World(states, begun_stacks(model, frames), first, pending), faults

    def run(
        self,
        published: Published,
        learner: LearnerState,
        world: World,
        memory: Any,
        limits: Int[Array, " 4"],
    ) -> tuple[Published, LearnerState, Carry]:
        steps, episodes, last_step, last_episode = limits
        ring = self.pair.learner.ring
        chunk_steps = ring.chunk * ring.num_envs

        def wanted(carry: Carry) -> Array:
            sound = ~carry.faults[:, 0].any()
            return (carry.steps < last_step) & (carry.episodes < last_episode) & sound

        def fill_and_absorb(state: tuple[Any, ...]) -> tuple[Published, LearnerState, Carry]:
            published, learner, carry = state
            full_at = (carry.steps // chunk_steps + 1) * chunk_steps
            carry = jax.lax.while_loop(
                lambda carry: wanted(carry) & (carry.steps < full_at),
                lambda carry: self._step(published, learner.seed, steps, carry),
                carry,
            )
            # A loop of one round or none: `cond` would copy the replay.
            absorbed = jax.lax.fori_loop(
                0,
                (carry.steps == full_at).astype(jnp.int32),
                lambda _, both: self.pair.absorb(both[0], both[1], carry.world.pending),
                (published, learner),
            )
            return *absorbed, carry

        events = jnp.zeros((self.times, ring.num_envs, EVENT_WORDS), jnp.int32)
        carry = Carry(world, memory, steps, episodes, events, jnp.zeros((ring.num_envs, 3)))
        start = published, learner, carry
        return jax.lax.while_loop(lambda state: wanted(state[2]), fill_and_absorb, start)

    def _step(self, published: Published, seed: Array, first_step: Array, carry: Carry) -> Carry:
        world, ring = carry.world, self.pair.learner.ring
        envs, steps = ring.num_envs, carry.steps.astype(jnp.uint32)
        clock = Clock(seed, draws=steps, steps=steps, episodes=carry.episodes.astype(jnp.uint32))
        actor, model = self.pair.actor, self.pair.actor.model
        actions, explored, memory, kept = actor.act(published, carry.memory, world.stacks, clock)

        def keys(purpose: int) -> Array:
            return stream_keys(seed, ENV, 2 * (carry.steps + jnp.arange(envs)) + purpose)

        stepped = jax.vmap(self.framed.step)(world.states, actions, keys(_STEP_KEY))
        states, frames, rewards, flags, faults = stepped
        # Else XLA draws the observations again for each of their uses, and in a slow order.
        frames = computed_once(lambda frames: frames, frames)
        if model.tail:
            frames = jnp.concatenate([frames, model.tail.pack(actions, kept, jnp)], -1)
        all_flags = flags | world.first | explored * EXPLORED
        step = Steps(world.stacks[:, -1], actions, rewards, all_flags, frames)
        place = carry.steps // envs % ring.chunk
        pending = jax.tree.map(lambda chunk, row: chunk.at[place].set(row), world.pending, step)
        events = carry.events.at[(carry.steps - first_step) // envs].set(
            step.events[:, :EVENT_WORDS]
        )

        ended = flags & ENDED > 0

        def restart(going: Any) -> Any:
            states, frames, at_reset = jax.vmap(self.framed.reset)(keys(_RESET_KEY))
            first_faults = jnp.where(faults[:, :1] > 0, faults, at_reset)
            fresh = states, begun_stacks(model, frames), first_faults
            return jax.vmap(_select)(ended, fresh, going)

        going = states, stepped_stacks(world.stacks, frames), faults
        states, stacks, faults = jax.lax.cond(ended.any(), restart, lambda going: going, going)
        world = World(states, stacks, ended.astype(jnp.int32) * FIRST, pending)
        return Carry(
            world, memory, carry.steps + envs, carry.episodes + ended.sum(), events, faults
        )


def _select(first: Array, one: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jax.lax.select(first, a, b), one, other)
