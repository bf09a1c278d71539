"""Runs a compiled env inside the compiled loop, many chunks to a call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dqnx.envs.compiled import Fault, Framed
from dqnx.errors import RunError
from dqnx.feeds.base import Driver
from dqnx.feeds.state import Core
from dqnx.learning.learner import Algorithm
from dqnx.model.model import Policy, Stacks
from dqnx.replay.flags import ENDED, EXPLORED, FIRST
from dqnx.replay.ring import Transitions
from dqnx.signals import StopRequest
from dqnx.xla.fusion import computed_once
from dqnx.xla.keys import ENV, stream_key, stream_keys
from dqnx.xla.runtime import tuned_jit

# Python must get a turn often enough to answer Ctrl-C.
UPDATES_PER_CALL, STEPS_PER_CALL = 256, 1 << 14


class World(NamedTuple):
    states: Any
    stacks: Stacks
    first: Int[Array, " env"]
    pending: Transitions  # the chunk that is being filled


class Carry(NamedTuple):
    world: World
    memory: Any
    steps: Int[Array, ""]
    episodes: Int[Array, ""]
    events: Int[Array, "time env 3"]
    faults: Float[Array, "env 3"]  # of the last step, or of the reset after it


class CompiledDriver(Driver):
    def __init__(self, core: Core, framed: Framed):
        self.core, self.events, self._framed = core, bytearray(), framed
        s = core.algorithm.settings
        steps = min(STEPS_PER_CALL, UPDATES_PER_CALL * s.train_freq // s.gradient_steps)
        self._times = max(steps // s.num_envs, 1)
        self._world, faults = jax.jit(functools.partial(_start, core.algorithm, framed))(core.seed)
        self._check(faults, 0)
        run = functools.partial(_run, core.algorithm, framed, self._times)
        self._run = tuned_jit(run, core.algorithm.dense_products, donate_argnums=(0, 1, 2, 3))

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        core, envs = self.core, self.core.algorithm.settings.num_envs
        while core.steps < steps and core.episodes < episodes and not stop.requested:
            limits = (
                core.steps,
                core.episodes,
                min(steps, core.steps + self._times * envs),
                episodes,
            )
            self.whole = False
            core.policy, core.training, carry = self._run(
                core.policy, core.training, self._world, core.memory, np.array(limits, np.int32)
            )
            times = (int(carry.steps) - core.steps) // envs
            self._world, core.memory = carry.world, carry.memory
            core.steps, core.episodes = int(carry.steps), int(carry.episodes)
            self.events += np.asarray(carry.events)[:times].tobytes()
            self._check(carry.faults, core.steps - envs)
            self.whole = True

    def _check(self, faults: Fault, steps_before: int) -> None:
        for env in np.flatnonzero(np.asarray(faults)[:, 0])[:1].tolist():
            error = self._framed.complaint(faults[env]).in_env(env)
            raise RunError(f"At step {steps_before + 1 + env:,}, {error}") from error

    def snapshot(self) -> dict[str, Any]:
        return {"world": self._world}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._world = snapshot["world"]


def _start(algorithm: Algorithm, framed: Framed, seed: Array) -> tuple[World, Fault]:
    ring = algorithm.ring
    keys = jax.random.split(stream_key(seed, ENV, 0), ring.num_envs)
    states, frames, faults = jax.vmap(framed.reset)(keys)
    rows = jnp.zeros((ring.chunk, *frames.shape), frames.dtype)
    counts = jnp.zeros(rows.shape[:2], jnp.int32)
    pending = Transitions(rows, counts, counts.astype(jnp.float32), counts, rows)
    first = jnp.full(ring.num_envs, FIRST, jnp.int32)
    return World(states, jnp.repeat(frames[:, None], ring.stack, 1), first, pending), faults


def _run(
    algorithm: Algorithm,
    framed: Framed,
    times: int,
    policy: Policy,
    training: Any,
    world: World,
    memory: Any,
    limits: Int[Array, " 4"],
) -> tuple[Policy, Any, Carry]:
    steps, episodes, last_step, last_episode = limits
    ring = algorithm.ring
    chunk_steps = ring.chunk * ring.num_envs

    def wanted(carry: Carry) -> Array:
        sound = ~carry.faults[:, 0].any()
        return (carry.steps < last_step) & (carry.episodes < last_episode) & sound

    def round_(state: tuple[Policy, Any, Carry]) -> tuple[Policy, Any, Carry]:
        policy, training, carry = state
        full_at = (carry.steps // chunk_steps + 1) * chunk_steps
        carry = jax.lax.while_loop(
            lambda carry: wanted(carry) & (carry.steps < full_at),
            functools.partial(_step, algorithm, framed, policy, training.seed, steps),
            carry,
        )
        # A loop of one round or none: `cond` would copy the replay.
        policy, training = jax.lax.fori_loop(
            0,
            (carry.steps == full_at).astype(jnp.int32),
            lambda _, pair: algorithm.learn(pair[0], pair[1], carry.world.pending),
            (policy, training),
        )
        return policy, training, carry

    events = jnp.zeros((times, ring.num_envs, 3), jnp.int32)
    carry = Carry(world, memory, steps, episodes, events, jnp.zeros((ring.num_envs, 3)))
    return jax.lax.while_loop(lambda state: wanted(state[2]), round_, (policy, training, carry))


def _step(
    algorithm: Algorithm, framed: Framed, policy: Policy, seed: Array, start: Array, carry: Carry
) -> Carry:
    world, ring, envs = carry.world, algorithm.ring, algorithm.ring.num_envs
    counts = jnp.stack([carry.steps, carry.steps, carry.episodes]).astype(jnp.uint32)
    clock = jnp.concatenate([seed[None], counts])
    actions, explored, memory = algorithm.act(policy, carry.memory, world.stacks, clock)

    def keys(purpose: int) -> Array:
        counters = 2 * (carry.steps + jnp.arange(envs)) + 1 + purpose
        return stream_keys(seed, ENV, counters)

    states, frames, rewards, flags, faults = jax.vmap(framed.step)(world.states, actions, keys(0))
    # Else XLA draws the observations again for each of their uses, and in a slow order.
    frames = computed_once(lambda frames: frames, frames)
    marks = flags | world.first | explored * EXPLORED
    step = Transitions(world.stacks[:, -1], actions, rewards, marks, frames)
    at = carry.steps // envs % ring.chunk
    pending = jax.tree.map(lambda chunk, row: chunk.at[at].set(row), world.pending, step)
    event = jnp.stack([actions, rewards.view(jnp.int32), marks], -1)
    events = carry.events.at[(carry.steps - start) // envs].set(event)

    ended = flags & ENDED > 0

    def restart(going: Any) -> Any:
        states, frames, at_reset = jax.vmap(framed.reset)(keys(1))
        first_fault = jnp.where(faults[:, :1] > 0, faults, at_reset)
        fresh = states, jnp.repeat(frames[:, None], ring.stack, 1), first_fault
        return jax.vmap(
            lambda ended, *both: jax.tree.map(lambda *x: jax.lax.select(ended, *x), *both)
        )(ended, fresh, going)

    stacks = jnp.concatenate([world.stacks[:, 1:], frames[:, None]], 1)
    going = states, stacks, faults
    states, stacks, faults = jax.lax.cond(ended.any(), restart, lambda going: going, going)
    world = World(states, stacks, ended.astype(jnp.int32) * FIRST, pending)
    return Carry(world, memory, carry.steps + envs, carry.episodes + ended.sum(), events, faults)
