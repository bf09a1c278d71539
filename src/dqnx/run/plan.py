"""A run that is ready to begin: everything that could be checked before any work has been."""

import contextlib
import dataclasses
from typing import Any

from dqnx.agent import Agent
from dqnx.envs.base import Source
from dqnx.envs.compiled import CompiledSource, Framed
from dqnx.envs.sources import open_source
from dqnx.errors import InputError
from dqnx.evaluation.episodes import Evaluator
from dqnx.feeds.base import Feed
from dqnx.feeds.compiled import CompiledFeed
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.python import PythonFeed
from dqnx.feeds.state import RunState
from dqnx.feeds.stepper import Stepper
from dqnx.learning.pace import MAX_UPDATES
from dqnx.run import build, choices
from dqnx.run.recorder import board_writer
from dqnx.settings import Settings, check_preset, parse_settings
from dqnx.settings.env_kwargs import objects_in
from dqnx.settings.resolution import side_effects
from dqnx.signals import StopRequest
from dqnx.spaces import Layout, Part
from dqnx.storage.folder import Manifest
from dqnx.usercode import OwnParts, describe


@dataclasses.dataclass(frozen=True)
class Plan:
    settings: Settings
    layout: Layout
    source: Source
    eval_source: Source
    pair: ActorLearner
    own: OwnParts
    start: Agent | None
    # For a new run: its preset, and a sentence for each setting that a given one has changed.
    preset: str | None = None
    side_effects: tuple[str, ...] = ()

    @property
    def shares_env(self) -> bool:
        """Whether evaluation would disturb an episode that training has open."""
        s, source = self.settings, self.source
        one_simulator = source.habits.shared and s.num_envs == 1 and not s.workers
        return one_simulator or (source.one_copy and self.eval_source is source)

    @property
    def manifest(self) -> Manifest:
        s, needs = self.settings, self.own.names()
        apart = self.eval_source is not self.source
        if not self.source.public:
            needs["env"] = self.source.name
        if apart and not self.eval_source.public:
            needs["eval_env"] = self.eval_source.name
        if self.source.wrappers:
            needs["wrappers"] = f"[{', '.join(map(describe, self.source.wrappers))}]"
        if objects := objects_in(s.env_kwargs):
            needs["env_kwargs"] = f"{{{', '.join(objects)}}}"
        eval_env = self.eval_source.name if apart else None
        return Manifest(s, self.source.name, eval_env, dataclasses.asdict(self.layout), needs)


def plan_run(
    stack: contextlib.ExitStack,
    env: Any,
    preset: str | None,
    code: dict[str, Any],
    settings: dict[str, Any],
    reading: tuple[Part, ...] | None = None,
) -> Plan:
    """`code` holds the arguments of `train` that are the user's own. `stack` closes the envs."""
    preset, given = check_preset(preset), parse_settings(settings)
    start, own = choices.starting_agent(code.get("init"), OwnParts.among(code))
    source = stack.enter_context(
        open_source(env, given.get("env_kwargs", {}), code.get("wrappers"))
    )
    source.cluster = code.get("ray")
    reading = reading or choices.choose_reading(source, given, start)
    source.examine(source.layout(Settings(), reading), given.get("workers", 0), training=True)
    s = choices.choose_settings(source, reading, preset, given, own, start)
    if s.steps and (s.learning_starts >= s.steps or not build.pace_of(s).updates_by(s.steps)):
        raise InputError(
            f"No update would happen in {s.steps:,} steps, with learning_starts "
            f"{s.learning_starts:,} and train_freq {s.train_freq:,}. Raise steps, or lower those."
        )
    plan = plan_with(stack, s, source.layout(s, reading), source, code.get("eval_env"), own, start)
    effects = side_effects(source.task(reading), preset, given, s)
    return dataclasses.replace(plan, preset=preset, side_effects=effects)


def plan_with(
    stack: contextlib.ExitStack,
    s: Settings,
    layout: Layout,
    source: Source,
    eval_env: Any,
    own: OwnParts,
    start: Agent | None,
) -> Plan:
    """For settings and a layout that are already decided."""
    if s.workers and not source.takes_workers:
        raise InputError(f"{source.name} does not step in Python, so it takes no workers.")
    if not s.minutes and build.pace_of(s).updates_by(s.steps or 0) > MAX_UPDATES:
        raise InputError(f"A run takes at most {MAX_UPDATES:,} updates. Lower gradient_steps.")
    if s.tensorboard:
        board_writer()
    eval_source = source
    # An `eval_env` gets no `env_kwargs`, so it is the training env only where there are none.
    same = eval_env is source.given or (isinstance(eval_env, str) and eval_env == source.name)
    if eval_env is not None and (s.env_kwargs or not same):
        eval_source = stack.enter_context(open_source(eval_env, {}, source.wrappers))
        eval_source.cluster = source.cluster
        eval_source.check_fits(layout, s, "The env", "eval_env")
        eval_source.examine(layout)
    pair = build.actor_learner(layout, s, own, source.goals(layout) if s.hindsight else None)
    return Plan(s, layout, source, eval_source, pair, own, start)


def open_feed(plan: Plan) -> Feed:
    s, source = plan.settings, plan.source
    state = RunState(plan.pair, s.seed, plan.start.policy if plan.start else None)
    if isinstance(source, CompiledSource):
        return CompiledFeed(state, Framed(source.env, plan.layout))
    pool = source.pool(plan.layout, s, s.num_envs)
    return PythonFeed(Stepper(state, s.overlap), pool, source.replayable)


def open_evaluator(plan: Plan, stop: StopRequest) -> Evaluator:
    s, source = plan.settings, plan.eval_source
    pool = source.pool(plan.layout, s, min(s.eval_episodes, source.evaluation_width))
    return Evaluator(pool, source, s.eval_max_steps, stop)
