"""The only code that turns settings into parts. Each part gets its own values, and no others."""

import dataclasses
from collections.abc import Callable
from typing import Any

from dqnx import usercode
from dqnx.acting import explorers
from dqnx.acting.actor import Actor, Epsilon
from dqnx.errors import InputError
from dqnx.feeds.pair import ActorLearner
from dqnx.learning import augment, bellman, targets
from dqnx.learning.averaging import Averaging
from dqnx.learning.conservative import Conservative
from dqnx.learning.learner import QLearner
from dqnx.learning.novelty import Novelty
from dqnx.learning.optimizers import Optimizer
from dqnx.learning.pace import Pace
from dqnx.learning.statistics import Statistics
from dqnx.learning.team import TeamDifference
from dqnx.learning.terms import TemporalDifference
from dqnx.model.model import Model, model_of
from dqnx.replay import samplers
from dqnx.replay.hindsight import Goals, Hindsight
from dqnx.replay.readers import NStep, Reader, Sequences
from dqnx.replay.ring import Ring
from dqnx.replay.teammates import Teammates
from dqnx.run import plateau
from dqnx.run.cadence import Cadence
from dqnx.settings import Settings
from dqnx.settings.declaration import MAX_STEPS
from dqnx.settings.schedule import Ramp
from dqnx.spaces import Layout
from dqnx.usercode import OwnParts


def actor_learner(
    layout: Layout, s: Settings, own: OwnParts, goals: Goals | None = None, lanes_per_env: int = 1
) -> ActorLearner:
    network, rule, exploration = (usercode.find(part) for part in own)
    model = model_of(layout, s, None if network is None else _callable("network", network))
    explorer = explorer_of(s) if exploration is None else _own_explorer(exploration)
    rule = rule_of(s) if rule is None else _OwnFunction(_callable("target", rule))
    actor = Actor(model, explorer, epsilon_of(s))
    return ActorLearner(actor, _learner(model, s, rule, goals, lanes_per_env), s.clip_rewards)


def epsilon_of(s: Settings) -> Epsilon:
    in_episodes = s.epsilon_steps is None
    length = s.epsilon_episodes if in_episodes else s.epsilon_steps
    ramp = Ramp(s.epsilon_start, s.epsilon_end, length or 0, in_episodes=in_episodes)
    return Epsilon(ramp, random_steps=s.learning_starts if s.random_warmup else 0)


def explorer_of(s: Settings) -> explorers.Explorer:
    explorer: explorers.Explorer = explorers.EPSILON_GREEDY
    if s.held_actions:
        explorer = explorers.HeldActions(s.held_actions, explorer, s.epsilon_start, s.held_search)
    if s.novelty:
        explorer = explorers.SeekNovelty(explorer)
    if s.temperature:
        explorer = explorers.Softmax(s.temperature, explorer, s.temperature_starts)
    return explorer


def rule_of(s: Settings) -> bellman.TargetRule:
    if s.munchausen:
        return bellman.Munchausen(s.munchausen_alpha, s.munchausen_tau, s.double)
    return bellman.double if s.double else bellman.plain


def reader_of(s: Settings, has_absences: bool = False) -> NStep | Sequences:
    if s.sequence_length:
        return Sequences(s.gamma, s.sequence_length, s.trace_decay, s.n_steps_greedy)
    shortest = min(s.n_steps_floor, s.n_steps) if s.n_steps_period else s.n_steps
    length = Ramp(s.n_steps, shortest, over=(s.n_steps - shortest) * s.n_steps_period)
    return NStep(s.gamma, length, s.n_steps_greedy, has_absences)


def target_network_of(s: Settings) -> targets.TargetNetwork:
    if s.target_update_episodes:
        return targets.Lagging(s.tau, s.target_update_episodes, in_episodes=True)
    if s.target_update_interval:
        return targets.Lagging(s.tau, s.target_update_interval)
    return targets.NoTarget()


def augmentation_of(s: Settings) -> augment.Augmentation:
    if not s.max_shift:
        return augment.Unchanged()
    return augment.Shifts(s.max_shift, Ramp.late_rise(s.shifted_share, s.shift_starts))


def optimizer_of(s: Settings) -> Optimizer:
    floor = s.learning_rate_floor if s.learning_rate_steps else 1.0
    decay = Ramp(1.0, floor, s.learning_rate_steps)
    return Optimizer(s.optimizer, s.learning_rate, decay, s.adam_epsilon, s.max_grad_norm)


def pace_of(s: Settings) -> Pace:
    return Pace(s.train_freq, s.gradient_steps, s.learning_starts)


def cadence_of(s: Settings) -> Cadence:
    return Cadence(
        steps=min((s.steps or MAX_STEPS) * (plateau.LONGEST if s.auto_stop else 1), MAX_STEPS),
        episodes=s.episodes or MAX_STEPS,
        log_every=s.log_every,
        checkpoint_every=s.checkpoint_every,
        eval_every=s.eval_every,
        eval_share=s.eval_share,
        eval_limit=s.eval_limit,
        eval_episodes=s.eval_episodes,
        target_return=s.target_return,
    )


def _learner(
    model: Model, s: Settings, rule: bellman.TargetRule, goals: Goals | None, lanes_per_env: int
) -> QLearner:
    # Steps are stored a chunk at a time, and a chunk ends wherever updates may fall due.
    lanes = s.num_envs * lanes_per_env
    chunk = 1 if s.train_freq % lanes else s.train_freq // lanes
    frames, rows = (model.words, model.layout.word), model.layout.actions.rows
    ring = Ring(s.buffer_size, lanes, chunk, s.frame_stack, *frames, s.forget_first, rows)
    inner = reader_of(s, has_absences=lanes_per_env > 1)
    reader: Reader = inner
    values = TemporalDifference(rule)
    if s.players == "team":
        reader = Teammates(inner, lanes_per_env)
        values = TeamDifference(rule, lanes_per_env, inner.span)
    if goals:
        reader = Hindsight(inner, goals, s.hindsight_share)
    sampler: samplers.Sampler = samplers.Uniform()
    if s.prioritized:
        beta = Ramp(s.priority_beta, 1.0, s.priority_beta_steps)
        sampler = samplers.Prioritized(ring, s.priority_alpha, beta)
    conservative = [Conservative(s.conservatism, s.conservatism_tau)] if s.conservatism else []
    return QLearner(
        model=model,
        ring=ring,
        sampler=sampler,
        reader=reader,
        terms=(values, *[Novelty()] * s.novelty, *conservative),
        target_network=target_network_of(s),
        augmentation=augmentation_of(s),
        optimizer=optimizer_of(s),
        averaging=Averaging(s.averaging),
        statistics=Statistics(model, s.gamma, goals),
        pace=pace_of(s),
        batch_size=max(s.batch_size // reader.span, 1) * reader.span,
    )


# A user's code may have changed since it was last traced. These two equal nothing but themselves,
# so no compiled code is shared with an earlier run.
@dataclasses.dataclass(frozen=True, eq=False)
class _OwnFunction:
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class _OwnExplorer(explorers.Around):
    inner: explorers.Explorer


def _own_explorer(exploration: Any) -> explorers.Explorer:
    """A function for one env is shorthand for an explorer. Its `memory` is its first state."""
    if callable(exploration):
        memory = getattr(exploration, "memory", None)
        if memory is None:
            return _OwnExplorer(explorers.EachEnv(exploration))
        return _OwnExplorer(explorers.EachEnvWithMemory(exploration, memory))
    if not isinstance(exploration, explorers.Explorer):
        raise InputError(
            "exploration= must be a function or an Explorer, or name one as file.py:name."
        )
    return _OwnExplorer(exploration)


def _callable(name: str, part: Any) -> Any:
    if not callable(part):
        raise InputError(f"{name}= must be callable, or name a callable as file.py:name.")
    return part
