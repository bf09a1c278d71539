"""Steps envs from Python, and rebuilds their open episodes after a resume."""

import array
import logging
import time
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dqnx.acting.rollout import Rollout
from dqnx.envs.base import Pool
from dqnx.errors import BadValue, RunError
from dqnx.feeds.base import Feed
from dqnx.feeds.stepper import Stepper
from dqnx.replay.flags import ENDED
from dqnx.replay.steps import EVENT_BYTES, event_packer, pack_step
from dqnx.seeds import derive_seed
from dqnx.signals import StopRequest
from dqnx.spaces.actions import Index

# The longest episode that is played again to rebuild its env.
MAX_REPLAYED_STEPS = 100_000
# However slow the env, the loop gets a turn this often, for what is due by the clock.
TURN_SECONDS = 30.0


class PythonFeed(Feed):
    def __init__(self, stepper: Stepper, pool: Pool, replayable: bool):
        self.stepper, self.pool, self.events = stepper, pool, bytearray()
        self.state = state = stepper.state
        self.endings = []
        self._rollout = Rollout(state.pair.actor.model, pool.size, stepper.choose)
        self._episodes_begun = [0] * pool.size
        self._seeds = [self._seed(env) for env in range(pool.size)]  # of each one's next episode
        # Each open episode: its first frame's checksum, then each action and checksum.
        self._trails = [array.array("I") for _ in range(pool.size)]
        self._rows = state.pair.learner.ring.rows
        self._pack_event = event_packer(self._rows)
        self._trail_limit = (1 + self._rows) * MAX_REPLAYED_STEPS if replayable else 0

    @property
    def between_episodes(self) -> bool:
        return not any(self._rollout.stacks)

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        state, rollout = self.state, self._rollout
        turn_ends = time.monotonic() + TURN_SECONDS
        while state.steps < steps and state.episodes < episodes and not stop.pausing:
            memory = state.memory
            try:
                if b"" in rollout.stacks:
                    self._begin(env for env, stack in enumerate(rollout.stacks) if not stack)
                actions, explored = rollout.act()
                outcomes = self.pool.step(actions)
            except BaseException as error:
                # The step never happened, so a resumed run chooses it again in the same way.
                state.memory = memory
                if isinstance(error, BadValue):
                    raise RunError(f"At step {state.steps + 1 + error.env:,}, {error}") from error
                raise
            self.whole = False
            for env, (next_frame, reward, flags) in enumerate(outcomes):
                action, flags = actions[env], flags | explored[env]
                frame, next_frame, flags = self._step(env, action, next_frame, flags)
                event = self._pack_event(action, reward, flags)
                self.events += event[:EVENT_BYTES]
                self.stepper.add(pack_step(event, frame, next_frame), flags)
                if flags & ENDED and (numbers := self.pool.final_numbers(env)):
                    self.endings.append(numbers)
            self.whole = True
            if time.monotonic() > turn_ends:
                return

    def abandon_episodes(self) -> None:
        for env in range(self.pool.size):
            self._rollout.end(env)

    def snapshot(self) -> dict[str, Any]:
        pairs = zip(self._trails, self._rollout.stacks, strict=True)
        return {
            "stepper": self.stepper.snapshot(),
            "begun": np.array(self._episodes_begun),
            "trails": [np.array(trail if playing else [], np.uint32) for trail, playing in pairs],
            "tails": self._tails(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.stepper.restore(snapshot["stepper"])
        self._episodes_begun = snapshot["begun"].tolist()
        trails = {env: t.tolist() for env, t in enumerate(snapshot["trails"]) if len(t)}
        playing = {env for env, trail in trails.items() if len(trail) <= self._trail_limit}
        for env in playing:
            self._episodes_begun[env] -= 1
        self._seeds = [self._seed(env) for env in range(self.pool.size)]
        self._begin(sorted(playing))
        while playing := {env for env in playing if self._retraces(env, trails[env])}:
            self._replay_step({env: self._next_action(env, trails[env]) for env in playing})
        for env, tails in enumerate(snapshot["tails"] or ()):
            self._rollout.restore_tails(env, *map(np.ndarray.tobytes, tails))
        if cut := sum(not self._rollout.stacks[env] for env in trails):
            logging.getLogger("dqnx").warning(
                "The env's state could not be rebuilt, so %d open %s ended as truncated.",
                cut,
                "episode" if cut == 1 else "episodes",
            )

    def close(self) -> None:
        self.stepper.close()
        self.pool.close()

    def _seed(self, env: int) -> int:
        return derive_seed(self.state.seed, "train", env, self._episodes_begun[env])

    def _begin(self, envs: Iterable[int]) -> None:
        for env, frame in self.pool.reset_all({env: self._seeds[env] for env in envs}).items():
            self._episodes_begun[env] += 1
            self._rollout.begin(env, frame)
            self._trails[env] = array.array("I", [zlib.crc32(frame)])
            self._seeds[env] = self._seed(env)
            self.pool.expect(env, self._seeds[env])

    def _tails(self) -> list[list[np.ndarray]] | None:
        if self.state.pair.actor.model.tail is None:
            return None
        each = map(self._rollout.tails, range(self.pool.size))
        return [[np.frombuffer(tail, np.uint8) for tail in tails] for tails in each]

    def _next_action(self, env: int, wanted: list[int]) -> Index:
        at = len(self._trails[env])
        return wanted[at] if self._rows == 1 else wanted[at : at + self._rows]

    def _step(
        self, env: int, action: Index, next_frame: bytes, flags: int
    ) -> tuple[bytes, bytes, int]:
        if len(self._trails[env]) <= self._trail_limit:
            checksum = zlib.crc32(next_frame)
            self._trails[env].extend((action, checksum) if self._rows == 1 else (*action, checksum))
        return self._rollout.step(env, next_frame, flags)

    def _retraces(self, env: int, wanted: list[int]) -> bool:
        """Whether the env has more of `wanted` to play. One that strays from it is given up."""
        trail = self._trails[env]
        if trail[-1] != wanted[len(trail) - 1]:
            self._rollout.end(env)
        return bool(self._rollout.stacks[env]) and len(trail) < len(wanted)

    def _replay_step(self, actions: dict[int, Index]) -> None:
        outcomes = self.pool.step([actions.get(env) for env in range(self.pool.size)])
        for env, action in actions.items():
            next_frame, _, flags = outcomes[env]
            self._step(env, action, next_frame, flags)
