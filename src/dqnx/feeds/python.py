"""Steps envs from Python, and rebuilds their open episodes after a resume."""

import array
import logging
import zlib
from typing import Any

import numpy as np

from dqnx.envs.base import Pool
from dqnx.errors import BadValue, RunError
from dqnx.feeds.base import Driver
from dqnx.feeds.stepper import Stepper
from dqnx.replay.flags import ENDED, FIRST
from dqnx.seeds import derive_seed
from dqnx.signals import StopRequest

# The longest episode that is played again to rebuild its env.
MAX_REPLAYED_STEPS = 100_000


class PythonDriver(Driver):
    core: Stepper

    def __init__(self, core: Stepper, pool: Pool, replayable: bool):
        self.core, self.pool, self.events = core, pool, bytearray()
        self._trail_limit = 2 * MAX_REPLAYED_STEPS if replayable else 0
        self._depth = core.algorithm.settings.frame_stack
        # For each env: what it sees (nothing between episodes), and the episodes it has begun.
        self._stacks = [b""] * pool.size
        self._begun = [0] * pool.size
        self._first = [FIRST] * pool.size
        # The open episode: its first frame's checksum, then each action and checksum.
        self._trails = [array.array("I") for _ in range(pool.size)]

    @property
    def between_episodes(self) -> bool:
        return not any(self._stacks)

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        core, stacks = self.core, self._stacks
        while core.steps < steps and core.episodes < episodes and not stop.requested:
            memory = core.memory
            try:
                while b"" in stacks:
                    self._begin(stacks.index(b""))
                actions, explored = core.choose(b"".join(stacks), core.steps)
                outcomes = self.pool.step(actions)
            except BaseException as error:
                # The step never happened, so a resumed run chooses it again in the same way.
                core.memory = memory
                if isinstance(error, BadValue):
                    raise RunError(f"At step {core.steps + 1 + error.env:,}, {error}") from error
                raise
            self.whole = False
            for env, (frame, reward, flags) in enumerate(outcomes):
                marks = flags | self._first[env] | explored[env]
                seen = stacks[env][-len(frame) :]
                self.events += core.add(seen, actions[env], reward, marks, frame)
                self._moved(env, actions[env], frame, flags)
            self.whole = True

    def abandon_episodes(self) -> None:
        self._stacks[:] = [b""] * self.pool.size

    def snapshot(self) -> dict[str, Any]:
        open_trails = (t if s else [] for t, s in zip(self._trails, self._stacks, strict=True))
        return {
            "begun": np.array(self._begun),
            "trails": [np.array(trail, np.uint32) for trail in open_trails],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._begun = snapshot["begun"].tolist()
        trails = {env: t.tolist() for env, t in enumerate(snapshot["trails"]) if len(t)}
        playing = {env for env, trail in trails.items() if len(trail) <= self._trail_limit}
        for env in sorted(playing):
            self._begun[env] -= 1
            self._begin(env)
        while playing := {env for env in playing if self._retraces(env, trails[env])}:
            self._replay_step({env: trails[env][len(self._trails[env])] for env in playing})
        if cut := sum(not self._stacks[env] for env in trails):
            logging.getLogger("dqnx").warning(
                "The env's state could not be rebuilt, so %d open episode%s ended as truncated.",
                cut,
                "s" * (cut > 1),
            )

    def close(self) -> None:
        super().close()
        self.pool.close()

    def _begin(self, env: int) -> None:
        frame = self.pool.reset(env, derive_seed(self.core.seed, "train", env, self._begun[env]))
        self._begun[env] += 1
        self._stacks[env], self._first[env] = frame * self._depth, FIRST
        self._trails[env] = array.array("I", [zlib.crc32(frame)])

    def _retraces(self, env: int, wanted: list[int]) -> bool:
        """Whether the env has more of `wanted` to play. One that strays from it is given up."""
        trail = self._trails[env]
        if trail[-1] != wanted[len(trail) - 1]:
            self._stacks[env] = b""
        return bool(self._stacks[env]) and len(trail) < len(wanted)

    def _replay_step(self, actions: dict[int, int]) -> None:
        outcomes = self.pool.step([actions.get(env) for env in range(self.pool.size)])
        for env, action in actions.items():
            self._moved(env, action, outcomes[env][0], outcomes[env][2])

    def _moved(self, env: int, action: int, frame: bytes, flags: int) -> None:
        self._stacks[env] = b"" if flags & ENDED else self._stacks[env][len(frame) :] + frame
        self._first[env] = 0
        if len(self._trails[env]) <= self._trail_limit:
            self._trails[env].extend((action, zlib.crc32(frame)))
