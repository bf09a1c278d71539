"""A run that learns from a log, ready to begin."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from dqnx.agent import Agent
from dqnx.envs.base import Source
from dqnx.envs.sources import open_source
from dqnx.errors import InputError
from dqnx.evaluation import held_out
from dqnx.feeds.dataset import DatasetFeed
from dqnx.feeds.merit import merits
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.state import RunState
from dqnx.logs.episodes import Episodes
from dqnx.logs.frames import framed
from dqnx.logs.interface import LogInterface
from dqnx.logs.log import Log
from dqnx.model.model import Policy
from dqnx.replay.samplers import Listed
from dqnx.run import build, choices
from dqnx.run.plan import needs_of, open_env_judge
from dqnx.run.recorder import board_writer
from dqnx.seeds import derive_seed
from dqnx.settings import Settings, check_preset, parse_settings
from dqnx.settings.fitting import for_fitting
from dqnx.signals import StopRequest
from dqnx.spaces import Layout
from dqnx.storage.folder import Manifest
from dqnx.storage.metrics import Columns
from dqnx.usercode import OwnParts

# Of steps to draw from. In a small log, even the least favoured step then has a place.
SHORTEST_LIST = 1 << 19


@dataclasses.dataclass(frozen=True)
class FitPlan:
    settings: Settings
    layout: Layout
    logged: Episodes
    name: str
    eval_source: Source | None
    pair: ActorLearner
    own: OwnParts
    start: Agent | None
    shares_env = False

    @functools.cached_property
    def halves(self) -> tuple[Episodes, Episodes]:
        """The episodes to learn from, and those held out."""
        return held_out.split(self.logged, derive_seed(self.settings.seed, "held out"))

    @functools.cached_property
    def merits(self) -> list[np.ndarray]:
        """Of the steps of each half, by the standard of the first."""
        return [merits(half, self.halves[0], self.settings.favour_good) for half in self.halves]

    @property
    def manifest(self) -> Manifest:
        watched, layout = self.eval_source, dataclasses.asdict(self.layout)
        needs = self.own.names() | (needs_of(watched, "eval_env") if watched else {})
        eval_env = watched.name if watched else None
        return Manifest(self.settings, None, eval_env, layout, needs, self.name)

    def open_feed(self) -> DatasetFeed:
        state = RunState(self.pair, self.settings.seed, self.start.policy if self.start else None)
        return DatasetFeed(state, self.halves[0], self.merits[0])

    def open_judge(
        self, stack: contextlib.ExitStack, stop: StopRequest
    ) -> tuple[held_out.HeldOutJudge, None]:
        watcher = None
        if source := self.eval_source:
            layout = source.layout_for(self.layout, self.settings)
            watcher = open_env_judge(source, layout, self.settings, stack, stop), layout
        return held_out.HeldOutJudge(self.halves[1], self.merits[1], watcher), None

    def has_levelled_off(self, log: Columns, steps: int, usual_steps: int) -> bool:
        return held_out.has_settled(log, steps, usual_steps)

    def agent(self, policy: Policy, step: int) -> Agent:
        return Agent(self.pair.actor.model, policy, self.settings, step=step)


def plan_fit(
    stack: contextlib.ExitStack,
    log: Log,
    preset: str | None,
    code: dict[str, Any],
    settings: dict[str, Any],
) -> FitPlan:
    """`code` holds the arguments of `fit` that are the user's own."""
    preset, given = check_preset(preset), parse_settings(settings)
    start, own = choices.starting_agent(code.get("init"), OwnParts.among(code))
    interface = LogInterface(log)
    reading = start.model.layout.parts if start else interface.parts(given.get("read_as"))
    values = for_fitting(interface.task(reading), preset, given, len(log.episodes))
    s = choices.choose_settings(interface, reading, preset, values, own, start)
    layout = start.model.layout if start else interface.layout(s, reading)
    logged = framed(log, layout)
    if len(logged) < 2:
        raise InputError(f"{log.name} has one step: too few to learn from and to hold out.")
    if s.steps and not build.pace_of(s).updates_by(s.steps):
        raise InputError(f"No update would happen in {s.steps:,} steps. Raise steps.")
    s = choices.with_room_for(logged, s, "buffer_size" in given, beside=0)
    return plan_fit_with(stack, s, layout, logged, log.name, code, own, start)


def plan_fit_with(
    stack: contextlib.ExitStack,
    s: Settings,
    layout: Layout,
    logged: Episodes,
    name: str,
    code: dict[str, Any],
    own: OwnParts,
    start: Agent | None,
) -> FitPlan:
    """For settings and a layout that are already decided."""
    if s.tensorboard:
        board_writer()
    watched = None
    if code.get("eval_env") is not None:
        watched = stack.enter_context(open_source(code["eval_env"], {}, code.get("wrappers")))
        watched.check_fits(layout, s, "The agent", "eval_env")
        watched.examine(watched.layout_for(layout, s))
    elif code.get("wrappers"):
        raise InputError("In fit, wrappers go around eval_env. Give one, or leave them out.")
    pair = build.actor_learner(layout, s, own)
    if s.favour_good and not s.prioritized:
        listed = Listed(max(2 * s.buffer_size, SHORTEST_LIST))
        pair = dataclasses.replace(pair, learner=dataclasses.replace(pair.learner, sampler=listed))
    return FitPlan(s, layout, logged, name, watched, pair, own, start)
