"""`Learner`: for a loop of the user's own, or for logged data."""

import dataclasses
import operator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx.agent import Agent
from dqnx.errors import InputError
from dqnx.feeds.manual import ManualFeed, Step
from dqnx.feeds.state import RunState
from dqnx.feeds.stepper import Stepper
from dqnx.model.model import Policy
from dqnx.replay.flags import checked_ending
from dqnx.run import build, choices
from dqnx.settings import Settings, Task, parse_settings
from dqnx.spaces import Layout, Part
from dqnx.spaces.checks import checked_reward
from dqnx.spaces.interface import Interface
from dqnx.storage.folder import Manifest, RunFolder
from dqnx.usercode import OwnParts


@dataclasses.dataclass
class OwnEnv(Interface):
    """Envs that the user steps."""

    observation_space: Any
    action_space: Any
    vectorized: bool
    masked: bool = False

    def task(self, parts: tuple[Part, ...]) -> Task:
        # Masks come with the steps, and may have a flag for each combination.
        return dataclasses.replace(
            super().task(parts), one_copy=not self.vectorized, joint_masks=True
        )


class Learner:
    """Takes steps from anywhere, and takes the updates that they make due.

    With `num_envs`, `act` and `observe` take a batch with a row for each env, and the spaces are
    those of one. Observations are single ones even with `frame_stack`. A step that does not start
    where its env's last one ended begins a new episode.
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
        start, own = choices.starting_agent(init, OwnParts(network, target, exploration))
        # A learner may live long in a changing world, where an average would lag ever further.
        given = {"averaging": 0.0} | parse_settings(settings)
        if given.get("hindsight"):
            raise InputError("hindsight needs the env's compute_reward, so only train has it.")
        masked = start is not None and start.model.layout.masked
        env = OwnEnv(observation_space, action_space, vectorized="num_envs" in given, masked=masked)
        reading = choices.choose_reading(env, given, start)
        s = choices.choose_settings(env, reading, preset, given, own, start)
        self._begin(env.layout(s, reading), s, own, env.vectorized, start.policy if start else None)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """An exploring action. Once given a mask, the learner needs one with every step."""
        layout = self._layout_for(mask)
        is_batch = self._is_batch(observation)
        frames = _frames(layout, observation, mask, self._feed.ended, is_batch)
        self._adopt(layout)
        actions = self._feed.act(frames)
        if is_batch:
            return layout.actions.actions(np.array(actions))
        return layout.actions.action(actions[0])

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Stores a step, and takes the updates now owed. A step that is refused changes nothing.

        `next_mask` says what is allowed in `next_observation`. `mask` is only needed for a step
        that `act` did not choose, at the start of an episode.
        """
        layout, is_batch = self._layout_for(mask, next_mask), self._is_batch(observation)
        if is_batch:
            if layout.actions.form:  # A vector env has an array for each member.
                action = _split(action, self.settings.num_envs)
            columns = {"action": action, "reward": reward, "terminated": terminated}
            columns["truncated"] = (
                [False] * self.settings.num_envs if truncated is False else truncated
            )
            rows = list(zip(*map(self._one_for_each_env, columns.items()), strict=True))
        elif type(reward) is not float and np.size(reward) > 1:
            raise InputError(
                "This is a batch of steps. For several envs, give the Learner num_envs."
            )
        else:
            rows = [(action, reward, terminated, truncated)]
        events = [
            (layout.actions.index(a), checked_reward(r), checked_ending(*e)) for a, r, *e in rows
        ]
        ended = [flags > 0 for *_, flags in events]
        next_frames = _frames(layout, next_observation, next_mask, ended, is_batch)
        frames = _frames(layout, observation, mask, [True] * len(rows), is_batch)
        self._adopt(layout)
        steps = [Step(frames[env], *event, next_frames[env]) for env, event in enumerate(events)]
        self._feed.observe(steps, has_masks=mask is not None)
        if self._state.steps % self.settings.log_every < len(steps):
            self._state.check_sound()

    @property
    def agent(self) -> Agent:
        """The greedy agent as it is now; further learning does not change it."""
        model = self._state.pair.actor.model
        return Agent(model, self._state.host_policy(), self.settings, step=self.steps)

    @property
    def steps(self) -> int:
        return self._feed.steps

    @property
    def episodes(self) -> int:
        return self._state.episodes

    @property
    def updates(self) -> int:
        return self._state.updates

    @property
    def epsilon(self) -> float:
        return self._state.epsilon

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
            home.write_manifest(Manifest(self.settings, None, None, layout, self._own.names()))
            facts = {"steps": self.steps, "vectorized": self._feed.vectorized}
            home.checkpoint.save(self._snapshot(), facts)
            self._homes[home.path] = home, self.steps
            agent.save(home.last)

    @classmethod
    def load(
        cls, folder: str | Path, *, network: Any = None, target: Any = None, exploration: Any = None
    ) -> "Learner":
        """A learner that goes on exactly as the saved one would have."""
        home = RunFolder(Path(folder).expanduser().resolve())
        manifest, own = home.read_manifest(), OwnParts(network, target, exploration)
        if manifest.env is not None or manifest.data:
            kind = "train" if manifest.env else "fit"
            raise InputError(f"{folder} holds a run of {kind}. Go on with dqnx.resume.")
        choices.check_needs(manifest, own._asdict())
        home.check_resumable()
        learner = cls.__new__(cls)
        learner._begin(Layout.from_dict(manifest.layout), manifest.settings, own, False, None)
        with home.locked():
            snapshot, facts = home.checkpoint.load(learner._snapshot())
        learner._state.restore(snapshot["state"])
        learner._feed.restore(snapshot["feed"])
        learner._feed.vectorized = facts["vectorized"]
        learner._homes[home.path] = home, learner.steps
        return learner

    def _begin(
        self, layout: Layout, s: Settings, own: OwnParts, vectorized: bool, start: Policy | None
    ) -> None:
        self.settings, self._layout, self._own = s, layout, own
        self._state = RunState(build.actor_learner(layout, s, own), s.seed, start)
        self._feed = ManualFeed(Stepper(self._state, overlap=False), vectorized)
        self._homes: dict[Path, tuple[RunFolder, int]] = {}

    def _snapshot(self) -> dict[str, Any]:
        return {"state": self._state.snapshot(), "feed": self._feed.snapshot()}

    def _is_batch(self, observation: Any) -> bool:
        """With `num_envs=1`, a step may come alone or as a batch of one."""
        if not self._feed.vectorized:
            return False
        return self.settings.num_envs > 1 or self._layout.lead_of(observation) == (1,)

    def _one_for_each_env(self, named: tuple[str, Any]) -> list[Any]:
        name, values = named
        if np.shape(values)[:1] != (self.settings.num_envs,):
            raise InputError(
                f"{name} has shape {np.shape(values)}, and needs a row for each of the "
                f"{self.settings.num_envs} envs."
            )
        return np.asarray(values).tolist()

    def _layout_for(self, mask: Any, next_mask: Any = None) -> Layout:
        if self._layout.masked or (mask is None and next_mask is None):
            return self._layout
        if self.steps:
            raise InputError("This learner's steps so far had no masks, so it cannot take one now.")
        return dataclasses.replace(self._layout, masked=True)

    def _adopt(self, layout: Layout) -> None:
        if layout is not self._layout:
            start = self._state.host_policy()
            self._begin(layout, self.settings, self._own, self._feed.vectorized, start)


def _split(actions: Any, envs: int) -> np.ndarray:
    rows = np.empty(envs, object)
    for env in range(envs):
        rows[env] = jax.tree.map(operator.itemgetter(env), actions)
    return rows


def _frames(
    layout: Layout, observation: Any, mask: Any, ended: list[bool], is_batch: bool
) -> list[bytes]:
    if not is_batch:
        allowed = layout.checked_mask(observation, mask, ended[0]) if layout.masked else None
        return [layout.encode(observation, allowed)]
    lead = (len(ended),)
    allowed = layout.checked_mask(observation, mask, ended, lead) if layout.masked else None
    return [row.tobytes() for row in layout.rows(observation, allowed, lead)]
