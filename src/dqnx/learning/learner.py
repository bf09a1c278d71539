"""The one learner: `store` steps and `update` from them. Variants are its parts."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, UInt32

from dqnx.learning.augment import Augmentation
from dqnx.learning.averaging import Averaging
from dqnx.learning.optimizers import Optimizer
from dqnx.learning.pace import Pace
from dqnx.learning.statistics import Statistics, Tracked
from dqnx.learning.targets import Target, TargetNetwork, follow_unit, target_policy
from dqnx.learning.terms import Passes, Term
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.readers import Reader
from dqnx.replay.ring import Replay, Ring
from dqnx.replay.samplers import Sampler
from dqnx.replay.steps import Steps
from dqnx.xla.keys import AUGMENT, LABEL, LEARN, READ, stream_key
from dqnx.xla.packing import Packed

# The updates of a group share one draw from replay and one pass of the target network.
GROUP_STEPS = 2048
GROUP_INPUTS = 1 << 20


class LearnerState(NamedTuple):
    """All but the policy, which the actor shares."""

    target: Target
    average: Packed | None
    optimizer: optax.OptState
    replay: Replay
    sampler: Any
    tracked: Tracked
    seed: UInt32[Array, ""]
    updates: Int[Array, ""]
    episodes: Int[Array, ""]
    diverged_at: Int[Array, ""]  # the first step with a loss that was not finite, or 0
    sums: Float[Array, " columns"]  # the count of groups, then the sum of each column's means
    terms: tuple[Any, ...] = ()  # the state of each


class Examples(NamedTuple):
    """What each update of a group learns from."""

    stack: Stacks
    action: Int[Array, "update batch ..."]
    labels: tuple[Any, ...]  # each term's
    first: Bool[Array, "update sequence time"] | None
    weight: Float[Array, "update batch"] | None
    key: Array | None
    augmentation: Any


@dataclasses.dataclass(frozen=True)
class QLearner:
    model: Model
    ring: Ring
    sampler: Sampler
    reader: Reader
    terms: tuple[Term, ...]  # The first one labels the values, and so sets their unit.
    target_network: TargetNetwork
    augmentation: Augmentation
    optimizer: Optimizer
    averaging: Averaging
    statistics: Statistics
    pace: Pace
    batch_size: int

    def first(self, policy: Policy, seed: UInt32[Array, ""]) -> LearnerState:
        zero = jnp.zeros((), jnp.int32)
        return LearnerState(
            target=self.target_network.first(policy.weights),
            average=self.averaging.first(policy.weights),
            optimizer=self.optimizer.first(policy.weights),
            replay=self.ring.empty(),
            sampler=self.sampler.empty(),
            tracked=self.statistics.first(policy.scaling, self.ring.num_envs),
            seed=seed,
            updates=zero,
            episodes=zero,
            diverged_at=zero,
            sums=jnp.zeros(1 + len(self.columns)),
            terms=tuple(term.first() for term in self.terms),
        )

    def store(
        self, policy: Policy, state: LearnerState, steps: Steps
    ) -> tuple[Policy, LearnerState]:
        scaling, tracked = self.statistics.follow(policy.scaling, state.tracked, steps)
        replay = self.ring.store(state.replay, steps)
        sampler = self.sampler.admit(state.sampler, replay, state.replay.oldest, steps.flags.size)
        terms = tuple(
            term.observe(own, self.model, scaling, steps)
            for term, own in zip(self.terms, state.terms, strict=True)
        )
        state = state._replace(replay=replay, sampler=sampler, tracked=tracked, terms=terms)
        return policy._replace(scaling=scaling), state

    def update(
        self, policy: Policy, state: LearnerState, count: Any
    ) -> tuple[Policy, LearnerState]:
        """Takes `count` updates, a whole number of groups, whether or not steps have come."""
        replay = state.replay  # It stays outside the loop, which only reads it.
        policy, state = jax.lax.fori_loop(
            0,
            count // self.group,
            lambda _, pair: self._update_group(replay, *pair),
            (policy, state._replace(replay=None)),  # type: ignore[arg-type]
        )
        return policy, state._replace(replay=replay)

    def _update_group(
        self, replay: Replay, online: Policy, state: LearnerState
    ) -> tuple[Policy, LearnerState]:
        step, key = self.pace.step_after(state.updates), self._group_key(state)
        label_key, descent_key = jax.random.split(jax.random.fold_in(key, LABEL))
        target = self.target_network.move(state.target, online.weights, step, state.episodes)

        # Sample and read.
        shape = (self.group, self.batch_size // self.reader.span)
        starts, weights = self.sampler.draw(state.sampler, replay, key, shape, step)
        read_key = jax.random.fold_in(key, READ)
        batch = self.reader.read(self.ring, replay, starts.ravel(), step, read_key)

        # Label.
        passes = Passes.of(self.model, online, target_policy(target, online), batch, label_key)
        (values, *labels), means = self._labels(state, passes)
        copies = target.weights, state.average
        online, (lagged, average), values = follow_unit(self.model, online, copies, values)

        # Descend.
        def by_update(tree: Any) -> Any:
            return jax.tree.map(lambda x: x.reshape(self.group, -1, *x.shape[1:]), tree)

        examples = Examples(
            stack=by_update(batch.stack),
            action=by_update(batch.action),
            labels=by_update((values, *labels)),
            first=by_update(batch.first),
            weight=self._row_weights(weights, by_update(batch.present)),
            key=jax.random.split(descent_key, self.group) if self.model.draws_at_random else None,
            augmentation=self.augmentation.draw(jax.random.fold_in(key, AUGMENT), self.group, step),
        )
        descend: Any = functools.partial(self._descend, online, self.optimizer.rate_at(step))
        learned, (losses, errors) = jax.lax.scan(
            descend, (online.weights, state.optimizer), examples
        )

        # Revise.
        errors = errors.reshape(*shape, -1).mean(-1)
        sampler = self.sampler.revise(state.sampler, starts, errors)
        average = self.averaging.follow(average, learned[0], self.group, state.updates + self.group)
        target = target._replace(weights=lagged)
        state = state._replace(target=target, average=average, sampler=sampler)
        state = self._counted(state, step, means | {"loss": losses.mean()})
        return online._replace(weights=learned[0]), state._replace(optimizer=learned[1])

    def _labels(self, state: LearnerState, passes: Passes) -> tuple[list[Any], dict[str, Array]]:
        pairs = zip(self.terms, state.terms, strict=True)
        labelled = [term.label(own, self.model, passes) for term, own in pairs]
        means = {name: mean for _, each in labelled for name, mean in each.items()}
        return [labels for labels, _ in labelled], means

    def _row_weights(self, of_starts: Array | None, present: Array | None) -> Array | None:
        if of_starts is None:
            return present
        weights = jnp.repeat(of_starts, self.reader.span, -1)
        return weights if present is None else weights * present

    def _descend(
        self,
        online: Policy,
        rate: Array,
        learned: tuple[Packed, optax.OptState],
        examples: Examples,
    ) -> tuple[tuple[Packed, optax.OptState], tuple[Array, Array]]:
        """One gradient step. Gives the new weights and state, then the loss and each error."""
        model = self.model
        noise, levels = (None, None) if examples.key is None else jax.random.split(examples.key)
        fractions = model.head.fractions(levels)
        augment = functools.partial(self.augmentation.apply, examples.augmentation)
        inputs = model.inputs(online.scaling, examples.stack, augment)
        recall = model.recall(examples.stack, examples.first)

        def mean_loss(weights: Packed) -> tuple[Array, Array]:
            forward = model.network(weights)(inputs, fractions, noise, recall)
            each = [
                term.loss(model, forward, examples.action, labels, fractions)
                for term, labels in zip(self.terms, examples.labels, strict=True)
            ]
            losses, errors = (functools.reduce(jnp.add, part) for part in zip(*each, strict=True))
            return (losses if examples.weight is None else losses * examples.weight).mean(), errors

        loss_and_errors, gradient = jax.value_and_grad(mean_loss, has_aux=True)(learned[0])
        return self.optimizer.step(*learned, gradient, rate), loss_and_errors

    def _group_key(self, state: LearnerState) -> Array:
        skipped_groups = self.pace.skipped_blocks * self.pace.gradient_steps // self.group
        return stream_key(state.seed, LEARN, skipped_groups + state.updates // self.group)

    def _counted(self, state: LearnerState, step: Array, means: dict[str, Array]) -> LearnerState:
        newly_diverged = ~jnp.isfinite(means["loss"]) & (state.diverged_at == 0)
        return state._replace(
            updates=state.updates + self.group,
            diverged_at=jnp.where(newly_diverged, step, state.diverged_at),
            sums=state.sums + jnp.stack([jnp.ones(()), *(means[name] for name in self.columns)]),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return ("loss", *(name for term in self.terms for name in term.columns))

    @functools.cached_property
    def group(self) -> int:
        """The most updates that divide a block evenly, and whose batches stay in the cache."""
        inputs = sum(map(math.prod, self.model.shapes.values()))
        most = min(GROUP_STEPS, GROUP_INPUTS // inputs) // self.batch_size
        sizes = range(1, most + 1 if self.target_network.lags else 0)
        return max((size for size in sizes if self.pace.gradient_steps % size == 0), default=1)

    @property
    def dense_products(self) -> int:
        """Multiplications in an update's largest layer, or 0 if there are convolutions."""
        return 0 if self.model.convolves else self.batch_size * self.model.largest_layer
