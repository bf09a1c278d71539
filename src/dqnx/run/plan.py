"""A run that is ready to begin: everything that could be checked before any work has been."""

import contextlib
import dataclasses
import math
from typing import Any

from dqnx.agent import Agent
from dqnx.envs.base import Source
from dqnx.envs.compiled import CompiledSource, Framed
from dqnx.envs.games.source import GameSource
from dqnx.envs.sources import open_source
from dqnx.errors import InputError
from dqnx.evaluation.episodes import Evaluator
from dqnx.evaluation.judge import Judge
from dqnx.feeds.base import Feed
from dqnx.feeds.compiled import CompiledFeed
from dqnx.feeds.dataset import fill_replay, stored_steps
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.python import PythonFeed
from dqnx.feeds.state import RunState
from dqnx.feeds.stepper import Stepper
from dqnx.learning.pace import MAX_UPDATES
from dqnx.logs.dataset import as_log
from dqnx.logs.episodes import Episodes
from dqnx.logs.frames import framed
from dqnx.model.model import Policy
from dqnx.reports.diagnosis import Log
from dqnx.run import build, choices, plateau
from dqnx.run.contest import Contest
from dqnx.run.recorder import board_writer
from dqnx.settings import Settings, check_preset, parse_settings
from dqnx.settings.env_kwargs import objects_in
from dqnx.settings.resolution import side_effects
from dqnx.signals import StopRequest
from dqnx.spaces import Layout, Part
from dqnx.storage.folder import Manifest
from dqnx.storage.metrics import Columns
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
    logged: Episodes | None = None  # steps that lie in replay from the start
    data: str | None = None  # their name
    contest: Contest | None = None  # if the env is a game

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
        needs |= needs_of(self.source, "env")
        needs |= needs_of(self.eval_source, "eval_env") if apart else {}
        if self.contest and self.contest.opponent_name:
            needs["opponent"] = self.contest.opponent_name
        if objects := objects_in(s.env_kwargs):
            needs["env_kwargs"] = f"{{{', '.join(objects)}}}"
        eval_env = self.eval_source.name if apart else None
        layout = dataclasses.asdict(self.layout)
        return Manifest(s, self.source.name, eval_env, layout, needs, self.data)

    def open_feed(self) -> Feed:
        s, source = self.settings, self.source
        state = RunState(self.pair, s.seed, self.start.policy if self.start else None)
        if self.logged:
            fill_replay(state, self.logged)
        if self.contest:
            return self.contest.open_feed(state)
        if isinstance(source, CompiledSource):
            return CompiledFeed(state, Framed(source.env, self.layout))
        pool = source.pool(self.layout, s, s.num_envs)
        return PythonFeed(Stepper(state, s.overlap), pool, source.replayable)

    def open_judge(self, stack: contextlib.ExitStack, stop: StopRequest) -> tuple[Judge, Judge]:
        if self.contest:
            judge = self.contest.open_judge(self.eval_source, stack, stop)
        else:
            judge = open_env_judge(self.eval_source, self.layout, self.settings, stack, stop)
        return judge, judge

    def has_levelled_off(self, log: Columns, steps: int, usual_steps: int) -> bool:
        return plateau.has_levelled_off(Log(log, self.settings), steps, usual_steps)

    def agent(self, policy: Policy, step: int) -> Agent:
        model, source = self.pair.actor.model, self.source
        needs = (name for name in ("env", "env_kwargs", "wrappers") if name in self.manifest.needs)
        return Agent(
            model, policy, self.settings, source.name, tuple(needs), step, wrappers=source.wrappers
        )

    def with_log(self, logged: Episodes, name: str) -> "Plan":
        if self.contest:
            raise InputError("data= is a log of one player, and cannot join a game.")
        learner = self.pair.learner
        given = math.prod(stored_steps(len(logged), learner.ring.num_envs, learner.model))
        pair = dataclasses.replace(self.pair, given_steps=given)
        return dataclasses.replace(self, pair=pair, logged=logged, data=name)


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
    if code.get("opponent") is not None and isinstance(source, GameSource):
        given = {"players": "independent"} | given
    reading = reading or choices.choose_reading(source, given, start)
    source.examine(source.layout(Settings(), reading), given.get("workers", 0), training=True)
    s = choices.choose_settings(source, reading, preset, given, own, start)
    if s.steps and (s.learning_starts >= s.steps or not build.pace_of(s).updates_by(s.steps)):
        raise InputError(
            f"No update would happen in {s.steps:,} steps, with learning_starts "
            f"{s.learning_starts:,} and train_freq {s.train_freq:,}. Raise steps, or lower those."
        )
    effects, layout = (
        side_effects(source.task(reading), preset, given, s),
        source.layout(s, reading),
    )
    known = start.model.layout if start and start.model.layout.log else layout
    if known.log:
        layout = source.layout_for(known, s)
        effects += _unknown_actions(layout, source.layout(s, reading))
    log = None if code.get("data") is None else as_log(code["data"], known.log)
    if log:
        logged = framed(log, dataclasses.replace(layout, actions=known.actions))
        s = choices.with_room_for(logged, s, "buffer_size" in given, beside=s.buffer_size)
    plan = plan_with(stack, s, layout, source, code, own, start)
    plan = plan.with_log(logged, log.name) if log else plan
    return dataclasses.replace(plan, preset=preset, side_effects=effects)


def plan_with(
    stack: contextlib.ExitStack,
    s: Settings,
    layout: Layout,
    source: Source,
    code: dict[str, Any],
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
    eval_source, eval_env = source, code.get("eval_env")
    # An `eval_env` gets no `env_kwargs`, so it is the training env only where there are none.
    same = eval_env is source.given or (isinstance(eval_env, str) and eval_env == source.name)
    if eval_env is not None and (s.env_kwargs or not same):
        eval_source = stack.enter_context(open_source(eval_env, {}, source.wrappers))
        eval_source.cluster = source.cluster
        eval_source.check_fits(layout, s, "The env", "eval_env")
        eval_source.examine(layout)
    contest = Contest.of(source, layout, s, code.get("opponent"))
    goals = source.goals(layout) if s.hindsight else None
    pair = build.actor_learner(layout, s, own, goals, contest.lanes_per_env if contest else 1)
    return Plan(s, layout, source, eval_source, pair, own, start, contest=contest)


def open_env_judge(
    source: Source, layout: Layout, s: Settings, stack: contextlib.ExitStack, stop: StopRequest
) -> Judge:
    pool = source.pool(layout, s, min(s.eval_episodes, source.evaluation_width))
    stack.callback(pool.close)
    return Judge(Evaluator(pool, source, s.eval_max_steps, stop), s.seed, s.eval_episodes)


def needs_of(source: Source, argument: str) -> dict[str, str]:
    """What the user must give again to make that env."""
    needs = {} if source.public else {argument: source.name}
    if source.wrappers:
        needs["wrappers"] = f"[{', '.join(map(describe, source.wrappers))}]"
    return needs


def _unknown_actions(layout: Layout, of_env: Layout) -> tuple[str, ...]:
    known, there = (sum(each.actions.sizes) for each in (layout, of_env))
    if known >= there:
        return ()
    return (
        f"The init agent's log had only {known} of the env's {there} actions, and it keeps to "
        "those. To try all, fit it with choices= or action_space=.",
    )
