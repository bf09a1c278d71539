"""Runs a compiled env inside the compiled loop, many chunks to a call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from dqnx.envs.compiled import Framed
from dqnx.errors import RunError
from dqnx.flags import ENDED, EXPLORED, FIRST
from dqnx.fusion import computed_once
from dqnx.keys import ENV, stream_key, stream_keys
from dqnx.learning.algorithm import Algorithm
from dqnx.learning.model import Policy, Stacks
from dqnx.replay.ring import Transitions
from dqnx.runtime import tuned_jit
from dqnx.training.core import Core
from dqnx.training.driver import Driver
from dqnx.training.signals import StopRequest

# Python must get a turn often enough to answer Ctrl-C.
UPDATES_PER_CALL, STEPS_PER_CALL = 256, 1 << 14
_FIELDS = ("reward", "observation")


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
    fault: Int[Array, " 2"]  # the first step with a value that is not finite, and its field


class CompiledDriver(Driver):
    def __init__(self, core: Core, framed: Framed):
        self.core, self.events = core, bytearray()
        s = core.algorithm.settings
        steps = min(STEPS_PER_CALL, UPDATES_PER_CALL * s.train_freq // s.gradient_steps)
        self._times = max(steps // s.num_envs, 1)
        self._world = jax.jit(functools.partial(_start, core.algorithm, framed))(core.seed)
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
            core.policy, core.training, carry = self._run(
                core.policy, core.training, self._world, core.memory, np.array(limits, np.int32)
            )
            times = (int(carry.steps) - core.steps) // envs
            self._world, core.memory = carry.world, carry.memory
            core.steps, core.episodes = int(carry.steps), int(carry.episodes)
            self.events += np.asarray(carry.events)[:times].tobytes()
            step, field = np.asarray(carry.fault).tolist()
            if step:
                self.whole = False
                raise RunError(
                    f"At step {step:,}, env {(step - 1) % envs}: "
                    f"The {_FIELDS[field]} is NaN or infinite."
                )

    def snapshot(self) -> dict[str, Any]:
        return {"world": self._world}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._world = snapshot["world"]


def _start(algorithm: Algorithm, framed: Framed, seed: Array) -> World:
    ring = algorithm.ring
    keys = jax.random.split(stream_key(seed, ENV, 0), ring.num_envs)
    states, frames = jax.vmap(framed.reset)(keys)
    rows = jnp.zeros((ring.chunk, *frames.shape), frames.dtype)
    counts = jnp.zeros(rows.shape[:2], jnp.int32)
    pending = Transitions(rows, counts, counts.astype(jnp.float32), counts, rows)
    first = jnp.full(ring.num_envs, FIRST, jnp.int32)
    return World(states, jnp.repeat(frames[:, None], ring.stack, 1), first, pending)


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
        return (carry.steps < last_step) & (carry.episodes < last_episode) & (carry.fault[0] == 0)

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
    carry = Carry(world, memory, steps, episodes, events, jnp.zeros(2, jnp.int32))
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

    states, frames, rewards, flags = jax.vmap(framed.step)(world.states, actions, keys(0))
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
        states, frames = jax.vmap(framed.reset)(keys(1))
        fresh = states, jnp.repeat(frames[:, None], ring.stack, 1)
        return jax.vmap(
            lambda ended, *both: jax.tree.map(lambda *x: jax.lax.select(ended, *x), *both)
        )(ended, fresh, going)

    stacks = jnp.concatenate([world.stacks[:, 1:], frames[:, None]], 1)
    states, stacks = jax.lax.cond(ended.any(), restart, lambda going: going, (states, stacks))
    world = World(states, stacks, ended.astype(jnp.int32) * FIRST, pending)
    fault = _fault(framed, carry.steps, step)
    return Carry(world, memory, carry.steps + envs, carry.episodes + ended.sum(), events, fault)


def _fault(framed: Framed, steps: Array, step: Transitions) -> Int[Array, " 2"]:
    bad_reward = bad = ~jnp.isfinite(step.reward)
    for frames in (step.frame, step.next_frame):
        for field in framed.layout.decode(frames).values():
            bad |= ~jnp.isfinite(field).reshape(len(frames), -1).all(-1)
    env = bad.argmax()
    return jnp.stack([bad.any() * (steps + 1 + env), 1 - bad_reward[env]]).astype(jnp.int32)
