"""The one learner: `init`, `act` and `learn`, pure functions over one state tree."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, UInt32

from dqnx.acting.explorers import (
    ENOUGH_CLUES,
    Exploration,
    HeldActions,
    blurred,
    count_clues,
    epsilon_greedy,
)
from dqnx.learning import pace as schedules
from dqnx.learning import terms as update
from dqnx.learning.augment import draw_shifts
from dqnx.learning.bellman import TargetRule
from dqnx.model import outliers
from dqnx.model import scaling as scale
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.flags import ENDED, EXPLORED, FIRST, TERMINAL
from dqnx.replay.ring import Replay, Ring, Transitions
from dqnx.replay.samplers import Prioritized, Uniform
from dqnx.xla.fusion import one_copy_of
from dqnx.xla.keys import ACT, INIT, LEARN, stream_key, stream_keys
from dqnx.xla.packing import Packed

# The updates of a group share one draw from replay and one pass of the target network.
GROUP_STEPS = 2048
GROUP_INPUTS = 1 << 20

# What `Training.sums` adds up over groups, after their count.
SUMMED = ("loss", *update.Health._fields)


class Training(NamedTuple):
    """All state but the policy."""

    target: Packed | None
    optimizer: optax.OptState
    replay: Replay
    sampler: Any
    running_returns: Float[Array, " env"] | None
    distances: outliers.Distances | None
    seed: UInt32[Array, ""]
    episodes: Int[Array, ""]
    target_updates: Int[Array, ""]
    diverged_at: Int[Array, ""]  # the first step with a loss that was not finite, or 0
    sums: Float[Array, " summed"]


class Algorithm:
    def __init__(self, model: Model, rule: TargetRule | None, exploration: Exploration | None):
        self.model = model
        self.settings = s = model.settings
        self.rule = rule or update.rule_of(s)
        built_in = (
            HeldActions(s.held_actions, s.epsilon_start) if s.held_actions else epsilon_greedy
        )
        self.exploration: Any = exploration or built_in
        self.blurs = s.temperature > 0 and exploration is None
        self.optimizer = update.optimizer_of(s)
        # Steps are stored a chunk at a time, and a chunk ends wherever updates may fall due.
        chunk = 1 if s.train_freq % s.num_envs else s.train_freq // s.num_envs
        frame = (model.layout.words, model.layout.word)
        self.ring = Ring(s.buffer_size, s.num_envs, chunk, s.frame_stack, *frame, s.forget_first)
        self.sampler: Any = Prioritized(self.ring, s.priority_alpha) if s.prioritized else Uniform()
        self.has_target = s.target_update_interval != 0
        self.group = self._group_size()

    def init(self, seed: UInt32[Array, ""], policy: Policy | None) -> tuple[Policy, Training]:
        policy = policy or self.model.new_policy(stream_key(seed, INIT, 0))
        if isinstance(self.exploration, HeldActions):
            policy = policy._replace(clues=jnp.zeros(2))
        zero, tracked = jnp.zeros((), jnp.int32), policy.scaling.returns is not None
        numbers = policy.scaling.inputs.get("numbers")
        return policy, Training(
            target=policy.weights if self.has_target else None,
            optimizer=self.optimizer.init(policy.weights),
            replay=self.ring.empty(),
            sampler=self.sampler.empty(),
            running_returns=jnp.zeros(self.settings.num_envs) if tracked else None,
            distances=None if numbers is None else outliers.no_distances(len(numbers.mean)),
            seed=seed,
            episodes=zero,
            target_updates=zero,
            diverged_at=zero,
            sums=jnp.zeros(1 + len(SUMMED)),
        )

    @property
    def dense_products(self) -> int:
        """Multiplications in an update's largest layer, or 0 if there are convolutions."""
        return self.settings.batch_size * self.model.largest_dense

    def new_memory(self) -> Any:
        """The exploration's state for every env."""
        memory, envs = getattr(self.exploration, "memory", None), self.settings.num_envs
        return jax.tree.map(lambda leaf: jnp.repeat(jnp.asarray(leaf)[None], envs, 0), memory)

    def act(
        self, policy: Policy, memory: Any, stacks: Stacks, clock: UInt32[Array, " 4"]
    ) -> tuple[Int[Array, " env"], Bool[Array, " env"], Any]:
        """Each env's action, whether it is not the greedy one, and the new memory.

        `clock` is the seed, and the counts of actions drawn, steps and episodes.
        """
        seed, draws, steps, episodes = clock
        keys = stream_keys(seed, ACT, draws + jnp.arange(len(stacks), dtype=jnp.uint32))
        q = self.model.q_values(policy, stacks, jax.random.fold_in(keys[0], 1))
        q = one_copy_of(q)
        epsilon = jnp.broadcast_to(schedules.epsilon(self.settings, steps, episodes), len(q))
        explore = self.exploration
        if policy.clues is not None:
            explore = dataclasses.replace(explore, searching=policy.clues[1] < ENOUGH_CLUES)
        seen = q
        if self.blurs:
            unit = self.model.head.unit(policy.scaling)
            temperature = unit * schedules.temperature(self.settings, steps)
            seen = blurred(q, temperature, jax.random.fold_in(keys[0], 3))
        if memory is None:
            actions = jax.vmap(explore)(seen, epsilon, keys)
        else:
            actions, memory = jax.vmap(explore)(seen, epsilon, keys, memory)
        chosen = jnp.where(actions[:, None] == jnp.arange(q.shape[1]), q, -jnp.inf).max(-1)
        # A user's own exploration cannot break a mask either.
        actions = jnp.where(chosen > -jnp.inf, actions, q.argmax(-1)).astype(jnp.int32)
        return actions, (chosen > -jnp.inf) & (chosen < q.max(-1)), memory

    def learn(
        self, policy: Policy, state: Training, steps: Transitions, blocks: int | None = None
    ) -> tuple[Policy, Training]:
        """Stores a chunk of steps, and takes the blocks of updates that are then owed.

        A caller that knows their number can spare a tiny network the cost of a loop.
        """
        s = self.settings
        done = schedules.blocks(s, state.replay.step_count)
        policy, state = self._store(policy, state, steps)
        owed = schedules.blocks(s, state.replay.step_count) - done if blocks is None else blocks
        first, groups = schedules.first_block(s) + done, s.gradient_steps // self.group

        def learn_group(index: Array, pair: tuple[Policy, Training]) -> tuple[Policy, Training]:
            index += first * groups
            return self._learn_group(index, index // groups, state.replay, *pair)

        learned = state._replace(replay=None)  # type: ignore[arg-type]
        if blocks != 0:
            policy, learned = jax.lax.fori_loop(0, owed * groups, learn_group, (policy, learned))
        episodes = state.episodes + (steps.flags & ENDED != 0).sum()
        return policy, learned._replace(replay=state.replay, episodes=episodes)

    def _store(
        self, policy: Policy, state: Training, steps: Transitions
    ) -> tuple[Policy, Training]:
        s = self.settings
        if s.clip_rewards:
            steps = steps._replace(reward=jnp.clip(steps.reward, -1, 1))
        frames = steps.frame.reshape(-1, self.ring.words)
        scaling, distances = self._follow_inputs(policy.scaling, state.distances, frames)
        returns, running = scaling.returns, state.running_returns
        if returns is not None and running is not None:
            discounts = jnp.where(steps.flags & TERMINAL, 0, s.gamma)
            returns, running = scale.follow_returns(returns, running, steps.reward, discounts)
        if policy.clues is not None:
            clues = count_clues(policy.clues, steps.reward, steps.flags & TERMINAL > 0)
            policy = policy._replace(clues=clues)
        replay = self.ring.store(state.replay, steps)
        sampler = self.sampler.admit(state.sampler, replay, state.replay.oldest)
        policy = policy._replace(scaling=scaling._replace(returns=returns))
        return policy, state._replace(
            replay=replay, sampler=sampler, running_returns=running, distances=distances
        )

    def _follow_inputs(
        self, scaling: scale.Scaling, distances: outliers.Distances | None, frames: Array
    ) -> tuple[scale.Scaling, outliers.Distances | None]:
        if scaling.origin is not None:
            terms = self.model.layout.decode(frames)["numbers"]
            origin = jax.lax.cond(
                scaling.inputs["numbers"].seen == 0,
                lambda: terms[outliers.median_rows(terms[..., 0]), jnp.arange(terms.shape[1])],
                lambda: scaling.origin,
            )
            scaling = scaling._replace(origin=origin)
        seen, inputs = self.model.features(scaling, frames), dict(scaling.inputs)
        if distances is not None:
            distances, inputs["numbers"], seen["numbers"] = outliers.screen(
                distances, inputs["numbers"], seen["numbers"]
            )
        inputs = {name: scale.observe(moments, seen[name]) for name, moments in inputs.items()}
        return scaling._replace(inputs=inputs), distances

    def _learn_group(
        self, index: Array, block: Array, replay: Replay, policy: Policy, state: Training
    ) -> tuple[Policy, Training]:
        s, step = self.settings, (block + 1) * self.settings.train_freq
        state = self._move_target(policy, state, step)
        key, shape = stream_key(state.seed, LEARN, index), (self.group, s.batch_size)
        beta = schedules.priority_beta(s, step)
        starts, weights = self.sampler.draw(state.sampler, replay, key, shape, beta)
        stop_flags = FIRST | EXPLORED if s.n_steps_greedy else FIRST
        limit = schedules.n_steps(s, step)
        batch = self.ring.read(replay, starts.ravel(), s.gamma, s.n_steps, stop_flags, limit)

        target = policy._replace(weights=state.target or policy.weights)
        label_key, descent_key = jax.random.split(jax.random.fold_in(key, 1))
        labels, health = update.label(self.model, self.rule, policy, target, batch, label_key)
        if policy.scaling.unit is not None:
            policy, state = self._follow_unit(policy, state, labels)
            labels /= scale.unit_of(policy.scaling)

        rate = schedules.learning_rate(s, step)
        stack, action, labels = (
            x.reshape(*shape, *x.shape[1:]) for x in (batch.stack, batch.action, labels)
        )
        keys = (
            jax.random.split(descent_key, self.group) if s.noisy or s.head == "implicit" else None
        )
        share = schedules.shifted_share(s, step)
        shifts = draw_shifts(jax.random.fold_in(key, 2), self.group, share) if s.max_shift else None

        def descend(pair: tuple[Packed, Any], examples: update.Examples) -> tuple[Any, Any]:
            online = policy._replace(weights=pair[0])
            result = update.descend(self.model, self.optimizer, rate, online, pair[1], examples)
            return result[:2], result[2:]

        (online, optimizer), (losses, errors) = jax.lax.scan(
            descend,
            (policy.weights, state.optimizer),
            update.Examples(stack, action, labels, weights, keys, shifts),
        )
        sound = jnp.isfinite(losses.mean()) | (state.diverged_at > 0)
        return policy._replace(weights=online), state._replace(
            optimizer=optimizer,
            sampler=self.sampler.revise(state.sampler, starts, errors),
            diverged_at=jnp.where(sound, state.diverged_at, step),
            sums=state.sums + jnp.stack([jnp.ones(()), losses.mean(), *health]),
        )

    def _move_target(self, policy: Policy, state: Training, step: Array) -> Training:
        if not self.has_target:
            return state
        due = schedules.target_updates(self.settings, step, state.episodes)

        def move(round_: Any, target: Any) -> Packed:
            # `round_` is 0, but without it XLA would scale the weights outside the loop, always.
            kept = (1 - self.settings.tau) ** (due - state.target_updates + round_)
            return jax.tree.map(
                lambda old, new: kept * old + (1 - kept) * new, target, policy.weights
            )

        if len(policy.weights) == 1:  # So small that moving by nothing is cheaper than asking.
            target = move(0, state.target)
        else:  # A loop of one round or none: unlike `cond`, it never copies what it leaves alone.
            rounds = jnp.minimum(due - state.target_updates, 1)
            target = jax.lax.fori_loop(0, rounds, move, state.target)
        return state._replace(target=target, target_updates=due)

    def _follow_unit(
        self, policy: Policy, state: Training, labels: Array
    ) -> tuple[Policy, Training]:
        """Moves the value unit towards the labels' size, and leaves every Q as it was."""
        old = policy.scaling.unit
        assert old is not None
        scaling = policy.scaling._replace(unit=scale.follow_targets(old, labels))
        factor = old / scale.unit_of(scaling)

        def rescale(weights: Packed) -> Packed:
            return self.model.pack(self.model.network(weights).scale_outputs(factor))

        target = state.target and rescale(state.target)
        return Policy(rescale(policy.weights), scaling, policy.clues), state._replace(target=target)

    def _group_size(self) -> int:
        s = self.settings
        inputs = sum(map(math.prod, self.model.shapes.values()))
        most = min(GROUP_STEPS, GROUP_INPUTS // inputs) // s.batch_size if self.has_target else 1
        return max(size for size in range(1, max(most, 1) + 1) if s.gradient_steps % size == 0)


def algorithm_of(
    model: Model, rule: TargetRule | None, exploration: Exploration | None
) -> Algorithm:
    # As in `model_of`, nothing that holds a user's code is kept.
    built_in = rule is None and exploration is None
    return (_cached_algorithm if built_in else Algorithm)(model, rule, exploration)


_cached_algorithm = functools.lru_cache(maxsize=16)(Algorithm)
