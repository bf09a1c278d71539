"""Atari games with the standard preprocessing: many through ale-py's vector env, or one alone."""

import math
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, AtariEnv, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces

from dqnx.envs.base import Outcome, Pool, Source
from dqnx.errors import InputError, nearest
from dqnx.replay.flags import ENDED, TERMINAL, ending
from dqnx.settings import Settings, Task
from dqnx.settings.parsing import parse_number
from dqnx.spaces import Layout, Part, parts_of
from dqnx.spaces.reading import ReadAs

FRAME_SKIP = 4
# FIRE is held until sticky actions can swallow it no more often than this.
MISSED_SERVES = 1e-6
ENDLESS_FRAMES = 2**31 - 1
_FROM_ID = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_NUMBERS: dict[str, Any] = {
    "repeat_action_probability": (float, 0, 1),
    "max_num_frames_per_episode": (int, FRAME_SKIP, ENDLESS_FRAMES),
    "noop_max": (int, 0, 10_000),
}


class Referee:
    """Keeps one game moving: serves after a lost life, and cuts a game that goes nowhere."""

    def __init__(self, source: "AtariSource", idle_steps: int):
        self.fire, self.idle_steps = source.fire, idle_steps
        sticky = min(source.options["repeat_action_probability"], 0.9)
        # The emulator's own FIRE at a reset lasts one frame, which only sticky actions can swallow.
        self.first_serve = math.ceil(math.log(MISSED_SERVES, sticky) / FRAME_SKIP) if sticky else 0
        self.start(0)

    def start(self, lives: int) -> None:
        self.lives, self.idle, self.lost_life = lives, 0, False
        self.serving = self.first_serve

    def action(self, chosen: int) -> int:
        return self.fire if self.serving > 0 and self.fire is not None else chosen

    def cuts(self, reward: float, lives: int) -> bool:
        self.lost_life, self.lives = lives < self.lives, lives
        self.serving = max(self.first_serve, 1) if self.lost_life else self.serving - 1
        self.idle = 0 if reward or self.lost_life else self.idle + 1
        return self.idle == self.idle_steps > 0


class AtariSource(Source):
    public = True
    replayable = False
    widest_evaluation = 16

    def __init__(self, spec: gymnasium.envs.registration.EnvSpec, env_kwargs: dict[str, Any]):
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.name = spec.id
        self.options: dict[str, Any] = {name: spec.kwargs[name] for name in _FROM_ID}
        self.options["noop_max"] = 30
        known = [name for name in self.options if name != "game"]
        for name in env_kwargs.keys() - known:
            raise InputError(
                f"Atari takes the env_kwargs {', '.join(known)}, not {name}.{nearest(name, known)}"
            )
        self.options |= env_kwargs
        # As in ale-py's single env, None and 0 mean no limit.
        self.options["max_num_frames_per_episode"] = (
            self.options["max_num_frames_per_episode"] or ENDLESS_FRAMES
        )
        for name, (kind, *bounds) in _NUMBERS.items():
            self.options[name] = parse_number(name, self.options[name], kind, *bounds)
        self.time_limit = self.options["max_num_frames_per_episode"] // FRAME_SKIP
        game = AtariEnv(spec.kwargs["game"], full_action_space=self.options["full_action_space"])
        meanings = game.get_action_meanings()
        self.fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self.action_space = game.action_space

    def parts(self, read_as: ReadAs = None) -> tuple[Part, ...]:
        if read_as not in (None, "image"):
            raise InputError("An Atari screen is an image. Leave read_as out.")
        return self.layout(Settings()).parts

    def task(self, parts: tuple[Part, ...]) -> Task:
        return Task("pixels", atari=True)

    def layout(self, s: Settings, parts: tuple[Part, ...] | None = None) -> Layout:
        return super().layout(s, parts_of(self.space_seen(s), "image"))

    def space_seen(self, s: Settings) -> spaces.Box:
        return spaces.Box(0, 255, (s.atari_size, s.atari_size), np.uint8)

    def describe(self, s: Settings) -> str:
        return (
            f"Atari: {s.atari_size}×{s.atari_size} grey, a step is {FRAME_SKIP} frames (maximum of "
            f"the last 2), stacks of {s.frame_stack}, "
            f"sticky actions {self.options['repeat_action_probability']}, "
            f"up to {self.options['noop_max']} no-ops, FIRE at the start and after a lost life"
            + (f", cut after {s.idle_steps:,} steps with no reward" if s.idle_steps else "")
            + f". Learning: rewards {'clipped' if s.clip_rewards else 'unclipped'}, a lost life "
            f"{'ends' if s.life_loss else 'does not end'} the return. "
            "Scores: whole games, unclipped."
        )

    def pool(self, layout: Layout, s: Settings, size: int) -> Pool:
        return AtariPool(self, layout, s, size)

    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        return AtariGame(self, s, render_mode)


class AtariPool(Pool):
    def __init__(self, source: AtariSource, layout: Layout, s: Settings, size: int):
        self.size, self.layout, self.life_loss = size, layout, s.life_loss
        # Every option is named: the defaults differ between ale-py's ways of making this env, and
        # its own life and reward handling would hide the true score.
        self.games = AtariVectorEnv(
            num_envs=size,
            num_threads=min(size, os.cpu_count() or 1),
            autoreset_mode="SameStep",
            img_height=s.atari_size,
            img_width=s.atari_size,
            grayscale=True,
            stack_num=1,
            frameskip=FRAME_SKIP,
            maxpool=True,
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=True,
            **source.options,
        )
        self.referees = [Referee(source, s.idle_steps) for _ in range(size)]
        # The first screen and lives of games that ALE has already restarted.
        self.started: dict[int, tuple[np.ndarray, int]] = {}
        self.seeded = False

    def reset(self, index: int, seed: int) -> bytes:
        """Seeding loads the cartridge again, which takes as long as 400 steps. So only the first
        call seeds, and each emulator's own generator goes on from there."""
        if not self.seeded:
            self.seeded = True
            seeds = np.random.default_rng(seed).integers(1 << 31, size=self.size)
            self._note_started(range(self.size), *self.games.reset(seed=seeds))
        if index not in self.started:
            mask = np.arange(self.size) == index
            self._note_started([index], *self.games.reset(options={"reset_mask": mask}))
        screen, lives = self.started.pop(index)
        self.referees[index].start(lives)
        return self.layout.encode(screen)

    def step(self, actions: Sequence[int | None]) -> list[Outcome]:
        pressed = [
            referee.action(a or 0) for referee, a in zip(self.referees, actions, strict=True)
        ]
        screens, rewards, terminated, truncated, info = self.games.step(np.array(pressed))
        self.started = {}
        outcomes = []
        for index, referee in enumerate(self.referees):
            flags, screen = ending(terminated[index], truncated[index]), screens[index, 0]
            if flags:
                self._note_started([index], screens, info)
                screen = info["final_obs"][index, 0]
            else:
                flags = ENDED * referee.cuts(rewards[index], int(info["lives"][index]))
                flags |= TERMINAL * (referee.lost_life and self.life_loss)
            outcomes.append((self.layout.encode(screen), float(rewards[index]), flags))
        return outcomes

    def _note_started(self, indices: Any, screens: np.ndarray, info: dict[str, Any]) -> None:
        self.started |= {i: (screens[i, 0], int(info["lives"][i])) for i in indices}


class AtariGame(gymnasium.Env):
    """What one env of `AtariPool` does, on an emulator that can also render."""

    metadata: ClassVar = {"render_modes": ["human", "rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, source: AtariSource, s: Settings, render_mode: str | None):
        options = dict(source.options)
        self.noop_max = options.pop("noop_max")
        self.game = AtariEnv(frameskip=1, obs_type="grayscale", render_mode=render_mode, **options)
        self.ale, self.render_mode = self.game.ale, render_mode
        self.get_action_meanings = self.game.get_action_meanings
        self.referee = Referee(source, s.idle_steps)
        self.observation_space = source.space_seen(s)
        self.action_space = source.action_space
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self.rows, self.columns = (_area_weights(n, s.atari_size) for n in self.screens.shape[1:])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.game.reset(seed=seed)
        presses = [Action.NOOP] * int(self.np_random.integers(max(self.noop_max, 1)))
        for action in presses if self.referee.fire is None else [Action.FIRE, *presses[1:]]:
            self.ale.act(action)
        self.screens[:] = self.ale.getScreenGrayscale()
        self.referee.start(self.ale.lives())
        return self._observation(), {"lives": self.ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        total, action = 0.0, self.referee.action(int(action))
        for frame in range(FRAME_SKIP):
            self.screens[frame % 2], reward, terminated, truncated, _ = self.game.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        truncated = self.referee.cuts(total, self.ale.lives()) or truncated
        return self._observation(), total, terminated, truncated, {"lives": self.ale.lives()}

    def render(self) -> Any:
        return self.game.render()

    def _observation(self) -> np.ndarray:
        return np.rint(self.rows @ self.screens.max(0) @ self.columns.T).astype(np.uint8)


def _area_weights(old: int, new: int) -> np.ndarray:
    """[new, old]: the share of each new pixel that each old one covers."""
    covered = np.clip(np.linspace(0, old, new + 1)[:, None] - np.arange(old), 0, 1)
    return (np.diff(covered, axis=0) * new / old).astype(np.float32)
