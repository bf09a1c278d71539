"""Plays whole greedy episodes, each with a seed of its own, apart from training."""

import dataclasses
import logging
import math
import zlib
from collections.abc import Callable

import numpy as np

from dqnx.acting.rollout import Rollout, greedy
from dqnx.agent import Agent
from dqnx.envs.base import Outcome, Pool, Source
from dqnx.errors import BadValue, RunError
from dqnx.replay.flags import ENDED, TERMINAL
from dqnx.seeds import derive_seed
from dqnx.settings import Settings
from dqnx.signals import StopRequest
from dqnx.storage.metrics import mean_numbers

UNLIMITED_ENV_CAP = 10_000
# Episodes that leave nothing to chance are played for this many steps, and then only counted.
REPEATED_STEPS = 1000

Values = Callable[[bytes], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    lengths: np.ndarray
    capped: int  # episodes that the step cap ended
    action_shares: np.ndarray
    predicted_q: float  # the mean over all steps of the taken action's Q
    earned: float  # the same mean of the discounted return that followed
    exact: bool  # every episode was the same, and the env drew no random number
    info: dict[str, float]  # the mean of each number in the episodes' last info

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.3g}, episodes={len(self.returns)})"


@dataclasses.dataclass(slots=True)
class Episode:
    """Sums that grow step by step, so that a long episode takes no memory."""

    total: float = 0.0
    length: int = 0
    capped: bool = False
    predicted: float = 0.0
    earned: float = 0.0
    reach: float = 1.0  # the summed discount with which the next reward counts for the steps so far
    checksum: int = 0
    info: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, q: float, outcome: Outcome, s: Settings, cap: int) -> bool:
        """Whether the episode is over."""
        _, reward, flags = outcome
        self.total += reward
        self.length += 1
        self.predicted += q
        over = flags & ENDED > 0 or self.length == cap
        if over and not flags & TERMINAL:
            reward = q  # After a time limit the rest is unknown, and Q stands in for it.
        elif s.clip_rewards:
            reward = max(-1.0, min(reward, 1.0))
        self.earned += self.reach * reward
        self.reach = 1.0 if flags & TERMINAL else 1 + s.gamma * self.reach
        self.capped = over and not flags & ENDED
        return over


def step_cap(source: Source, max_steps: int) -> int:
    """By default one step past the env's own limit, which then ends the episode by itself."""
    return max_steps or (source.time_limit or UNLIMITED_ENV_CAP - 1) + 1


class Abandoned(Exception):
    """A stop was requested while an env was playing."""


class Evaluator:
    def __init__(self, pool: Pool, source: Source, max_steps: int, stop: StopRequest | None = None):
        self.pool, self.stop = pool, stop or StopRequest()
        self.cap = step_cap(source, max_steps)
        self._may_repeat, self._has_repeated = source.habits.may_repeat, False
        self._warned = False
        self.time_limit = source.time_limit
        self.steps = 0  # that its envs have played

    def greedy(
        self, agent: Agent, episodes: int, seed: int, most_steps: float = math.inf
    ) -> Evaluation:
        """Plays fewer episodes, and at least one, where more might pass `most_steps`."""
        until = self.steps + most_steps
        values, counts = agent.stack_values(self.pool.size), [0] * agent.model.layout.actions.count
        seeds = [derive_seed(seed, number) for number in range(episodes)]
        played, exact = self._play_while_alike(values, agent, seeds, counts, until)
        if exact:
            played += played[-1:] * (episodes - len(played))
        # An env that changes with no chance involved goes through its own data, within one copy.
        lanes = 1 if self._may_repeat else self.pool.size
        if not played or self._affords(until, played, 1):
            played += self._play(values, agent, seeds[len(played) :], counts, lanes, until)
        result = summed(played, counts, exact)
        if result.capped and not self._warned:
            self._warned = True
            logging.getLogger("dqnx").warning(
                "%d of %d evaluation episodes did not end, and were cut at the cap of %s steps "
                "(eval_max_steps).",
                *(result.capped, len(played), f"{self.cap:,}"),
            )
        return result

    def random(
        self, agent: Agent, episodes: int, seed: int, most_steps: float = math.inf
    ) -> Evaluation:
        """Uniform among the allowed actions."""
        layout, generator = agent.model.layout, np.random.default_rng(seed)

        def values(joined: bytes) -> np.ndarray:
            stacks = agent.model.as_stacks(joined)
            allowed = layout.decode(stacks[:, -1])["mask"] if layout.masked else 1
            return (1 + generator.random((len(stacks), layout.actions.count))) * allowed

        seeds, counts = [derive_seed(seed, n) for n in range(episodes)], [0] * layout.actions.count
        played = self._play(values, agent, seeds, counts, self.pool.size, self.steps + most_steps)
        return summed(played, counts, False)

    def _affords(self, until: float, ended: list[Episode], more: int) -> bool:
        """Whether `more` episodes will be over before the count of steps is `until`."""
        if until == math.inf:
            return True
        longest = 2 * max((episode.length for episode in ended), default=self.cap)
        return self.steps + more * min(longest, self.time_limit or self.cap) <= until

    def _play_while_alike(
        self, values: Values, agent: Agent, seeds: list[int], counts: list[int], until: float
    ) -> tuple[list[Episode], bool]:
        """Plays one episode at a time, and says whether the rest would be the same again."""
        played: list[Episode] = []
        if not self._may_repeat:
            return played, False
        for seed in seeds:
            if played and not self._affords(until, played, 1):
                return played, False
            played += self._play(values, agent, [seed], counts, lanes=1, watched=True)
            if not self._may_repeat or played[-1] != played[0]:
                return played, False
            self._has_repeated |= len(played) > 1
            if self._has_repeated and len(played) * played[0].length >= REPEATED_STEPS:
                break
        return played, self._has_repeated

    def _play(
        self,
        values: Values,
        agent: Agent,
        seeds: list[int],
        counts: list[int],
        lanes: int,
        until: float = math.inf,
        watched: bool = False,
    ) -> list[Episode]:
        """Every episode that begins is played out, so short ones are not favoured. `counts` gains
        each action. A `watched` episode plays alone, and shows whether chance had a part."""
        pool, choices = self.pool, agent.model.layout.actions
        rollout = Rollout(agent.model, pool.size, greedy(agent.model, values))
        episodes: list[Episode] = []
        playing: dict[int, Episode] = {}
        ended: list[Episode] = []
        has_room = True
        try:
            while True:
                if self.stop.requested:
                    raise Abandoned
                if has_room:
                    starting: dict[int, int] = {}
                    for lane in (lane for lane in range(lanes) if lane not in playing):
                        affordable = not episodes or self._affords(until, ended, len(playing) + 1)
                        if affordable and len(episodes) < len(seeds):
                            starting[lane], playing[lane] = seeds[len(episodes)], Episode()
                            episodes.append(playing[lane])
                    if not playing:
                        break
                    for lane, frame in pool.reset_all(starting).items():
                        rollout.begin(lane, frame)
                        generators = pool.generator_states(lane) if watched else None
                    has_room = False
                actions, q = rollout.act()
                outcomes, best_q = pool.step(actions), choices.best_value(q).tolist()
                self.steps += len(playing)
                for lane, episode in list(playing.items()):
                    frame, _, flags = outcomes[lane]
                    rollout.step(lane, frame, flags)
                    if choices.in_rows:
                        for entry in (choices.row_starts + actions[lane]).tolist():
                            counts[entry] += 1
                    else:
                        counts[actions[lane]] += 1
                    if watched:
                        episode.checksum = zlib.crc32(frame, episode.checksum)
                    if episode.add(best_q[lane], outcomes[lane], agent.settings, self.cap):
                        episode.info = pool.final_numbers(lane) if flags & ENDED else {}
                        rollout.end(lane)
                        ended.append(playing.pop(lane))
                        has_room = True
        except BadValue as error:
            raise RunError(f"In the evaluation at step {agent.step:,}, {error}") from error
        if watched and pool.generator_states(0) != generators:
            self._may_repeat = False
        return episodes


def summed(episodes: list[Episode], counts: list[int], exact: bool) -> Evaluation:
    lengths = np.array([episode.length for episode in episodes])
    return Evaluation(
        returns=np.array([episode.total for episode in episodes]),
        lengths=lengths,
        capped=sum(episode.capped for episode in episodes),
        action_shares=np.array(counts) / sum(counts),
        predicted_q=sum(episode.predicted for episode in episodes) / int(lengths.sum()),
        earned=sum(episode.earned for episode in episodes) / int(lengths.sum()),
        exact=exact,
        info=mean_numbers([episode.info for episode in episodes]),
    )
