"""The learner for a loop of the user's own, or for logged data."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from dqnx.agent import Agent
from dqnx.errors import InputError
from dqnx.feeds.interleaving import OrderWatch
from dqnx.feeds.stepper import Stepper
from dqnx.learning import pace as schedules
from dqnx.model.model import Policy
from dqnx.replay.flags import ENDED, EXPLORED, FIRST, checked_ending
from dqnx.run import plan as setup
from dqnx.settings import Settings, Task, parse_settings
from dqnx.signals import interrupt_deferred
from dqnx.spaces import Layout, Part
from dqnx.spaces.checks import checked_reward
from dqnx.spaces.interface import Interface
from dqnx.storage.folder import Manifest, RunFolder


@dataclasses.dataclass
class OwnEnv(Interface):
    """An env that the user steps."""

    observation_space: Any
    action_space: Any
    masked: bool

    def task(self, parts: tuple[Part, ...]) -> Task:
        return dataclasses.replace(super().task(parts), one_copy=True)


class Learner:
    """Takes one env's steps, one at a time, and takes the updates that they make due.

    Observations are single ones even with `frame_stack`. A step that does not start where the
    last one ended begins a new episode, so without stacks logged steps may come in any order.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        preset: str | None = None,
        init: Agent | str | Path | None = None,
        network: Any = None,
        target: Any = None,
        exploration: Any = None,
        **settings: Any,
    ):
        self._draws: int
        self._stack: bytes
        self._order: OrderWatch
        start, parts = setup.starting_agent(init, setup.Parts(network, target, exploration))
        masked = start is not None and start.model.layout.masked
        env, given = OwnEnv(observation_space, action_space, masked), parse_settings(settings)
        reading = setup.choose_reading(env, given, start)
        s = setup.choose_settings(env, reading, preset, given, parts, start)
        self._begin(env.layout(s, reading), s, parts, start.policy if start else None)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """An exploring action. Once given a mask, the learner needs one with every step."""
        layout = self._layout_for(mask)
        frame = _frame(layout, observation, mask, ended=False)
        self._adopt(layout)
        self._draws += 1
        (action,), (explored,) = self._core.choose(self._stack_at(frame), self._draws)
        self._greedy, self._acted_on = -1 if explored else action, frame
        return layout.actions.action(action)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Stores a step, and takes the updates now owed. A step that is refused changes nothing.

        `next_mask` says what is allowed in `next_observation`. `mask` is only needed for a step
        that `act` did not choose, at the start of an episode.
        """
        layout = self._layout_for(mask, next_mask)
        if type(reward) is not float and np.size(reward) > 1:
            raise InputError("observe takes one step, and this is a batch. Call it for each step.")
        flags, reward = checked_ending(terminated, truncated), checked_reward(reward)
        next_frame = _frame(layout, next_observation, next_mask, ended=flags > 0)
        frame, index = _frame(layout, observation, mask, ended=True), layout.actions.index(action)
        self._adopt(layout)
        if mask is None and self._seen_in(frame) == self._seen_in(self._acted_on):
            frame = self._acted_on  # It has the mask that `act` was given.
        stack, continues = self._stack_at(frame), self._continues(frame)
        if self.settings.frame_stack > 1:
            left = None if continues or not self._stack else self._seen_in(self._stack)
            self._order.note(self._seen_in(frame), left)
        flags |= FIRST * (not continues) | EXPLORED * (index != self._greedy)
        # Learning gives the old state up, so Ctrl-C before the new one is kept would lose both.
        with interrupt_deferred() if self._core.next_step_learns else contextlib.nullcontext():
            self._core.add(frame, index, reward, flags, next_frame)
            self._stack = b"" if flags & ENDED else stack[len(frame) :] + next_frame
            self._greedy, self._acted_on = -1, b""
        if self.steps % self.settings.log_every == 0:
            self._core.check_sound()

    @property
    def agent(self) -> Agent:
        """The greedy agent as it is now; further learning does not change it."""
        model = self._core.algorithm.model
        return Agent(model, self._core.host_policy(), self.settings, step=self.steps)

    @property
    def steps(self) -> int:
        return self._core.steps

    @property
    def episodes(self) -> int:
        return self._core.episodes

    @property
    def updates(self) -> int:
        return schedules.updates(self.settings, self.steps)

    @property
    def epsilon(self) -> float:
        return schedules.epsilon(self.settings, self.steps, self.episodes)

    def save(self, folder: str | Path) -> None:
        """Saves everything. Saving to the same folder again writes only the new steps."""
        home, agent = RunFolder(Path(folder).expanduser().resolve()), self.agent
        with home.locked():
            if home.path in self._homes and home.checkpoint.exists():
                home, saved_at = self._homes[home.path]
                if home.checkpoint.facts()["steps"] != saved_at:
                    raise InputError(f"Another learner has since saved to {home.path}.")
            elif home.path not in self._homes:
                home.check_unused()
            self._homes.setdefault(home.path, (home, self.steps))
            layout = dataclasses.asdict(self._layout)
            home.write_manifest(Manifest(self.settings, None, None, layout, self._parts.names()))
            home.checkpoint.save(self._snapshot(), {"steps": self.steps})
            self._homes[home.path] = home, self.steps
            agent.save(home.last)

    @classmethod
    def load(
        cls, folder: str | Path, *, network: Any = None, target: Any = None, exploration: Any = None
    ) -> "Learner":
        """A learner that goes on exactly as the saved one would have."""
        home = RunFolder(Path(folder).expanduser().resolve())
        manifest, parts = home.read_manifest(), setup.Parts(network, target, exploration)
        if manifest.env is not None:
            raise InputError(f"{folder} holds a run of train. Go on with dqnx.resume.")
        setup.check_needs(manifest, vars(parts))
        home.check_resumable()
        learner = cls.__new__(cls)
        learner._begin(Layout.from_dict(manifest.layout), manifest.settings, parts, None)
        with home.locked():
            state, _ = home.checkpoint.load(learner._snapshot())
        learner._core.restore(state["core"])
        learner._stack, learner._acted_on = state["stack"].tobytes(), state["acted_on"].tobytes()
        learner._draws, learner._greedy = state["choices"].tolist()
        learner._homes[home.path] = home, learner.steps
        return learner

    def _begin(self, layout: Layout, s: Settings, parts: setup.Parts, start: Policy | None) -> None:
        self.settings, self._layout, self._parts = s, layout, parts
        self._core = Stepper(parts.algorithm(layout, s), s.seed, start, overlap=False)
        self._stack = b""  # what the env sees now; nothing between episodes
        self._draws, self._greedy, self._acted_on = 0, -1, b""
        self._order = OrderWatch(s.frame_stack)
        self._homes: dict[Path, tuple[RunFolder, int]] = {}

    def _snapshot(self) -> dict[str, Any]:
        return {
            "core": self._core.snapshot(),
            "stack": np.frombuffer(self._stack, np.uint8),
            "acted_on": np.frombuffer(self._acted_on, np.uint8),
            "choices": np.array([self._draws, self._greedy]),
        }

    def _layout_for(self, *masks: Any) -> Layout:
        if self._layout.masked or all(mask is None for mask in masks):
            return self._layout
        if self.steps:
            raise InputError("This learner's steps so far had no masks, so it cannot take one now.")
        return dataclasses.replace(self._layout, masked=True)

    def _adopt(self, layout: Layout) -> None:
        if layout is not self._layout:
            self._begin(layout, self.settings, self._parts, self._core.host_policy())

    def _seen_in(self, stack: bytes) -> bytes:
        """The newest frame without its mask, which comes last."""
        layout = self._layout
        return stack[-layout.nbytes :][: layout.nbytes - layout.masked * layout.fields[-1].nbytes]

    def _continues(self, frame: bytes) -> bool:
        """Whether the last step ended at this observation."""
        return self._seen_in(self._stack) == self._seen_in(frame)

    def _stack_at(self, frame: bytes) -> bytes:
        if self._continues(frame):
            return self._stack[: -len(frame)] + frame
        return frame * self.settings.frame_stack


def _frame(layout: Layout, observation: Any, mask: Any, ended: bool) -> bytes:
    allowed = layout.checked_mask(observation, mask, ended) if layout.masked else None
    return layout.encode(observation, allowed)
