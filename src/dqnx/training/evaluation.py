"""Plays whole greedy episodes, each with a seed of its own, apart from training."""

import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from dqnx.agent import Agent
from dqnx.envs.base import Pool, Source
from dqnx.errors import BadValue, RunError
from dqnx.flags import ENDED, TERMINAL
from dqnx.seeds import derive_seed
from dqnx.settings import Settings
from dqnx.training.signals import StopRequest

UNLIMITED_ENV_CAP = 10_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    lengths: np.ndarray
    capped: int  # episodes that the step cap ended
    action_shares: np.ndarray
    predicted_q: float  # the mean over all steps of the taken action's Q
    earned: float  # the same mean of the discounted return that followed

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.3g}, episodes={len(self.returns)})"


class Abandoned(Exception):
    """A stop was requested during an evaluation."""


class Evaluator:
    def __init__(self, pool: Pool, source: Source, max_steps: int, stop: StopRequest | None = None):
        self.pool, self.stop = pool, stop or StopRequest()
        # One step past the env's own limit, which then ends the episode by itself.
        self.cap = max_steps or (source.time_limit or UNLIMITED_ENV_CAP - 1) + 1
        self._warned = False

    def greedy(self, agent: Agent, episodes: int, seed: int) -> Evaluation:
        result = self._play(agent.stack_values(self.pool.size), agent, episodes, seed)
        if result.capped and not self._warned:
            self._warned = True
            logging.getLogger("dqnx").warning(
                "%d of %d evaluation episodes did not end, and were cut at the cap of %s steps "
                "(eval_max_steps).",
                *(result.capped, episodes, f"{self.cap:,}"),
            )
        return result

    def random(self, agent: Agent, episodes: int, seed: int) -> Evaluation:
        """Uniform among the allowed actions."""
        layout, generator = agent.model.layout, np.random.default_rng(seed)

        def values(joined: bytes) -> np.ndarray:
            stacks = agent.model.as_stacks(joined)
            allowed = layout.decode(stacks[:, -1])["mask"] if layout.masked else 1
            return (1 + generator.random((len(stacks), layout.actions.count))) * allowed

        return self._play(values, agent, episodes, seed)

    def _play(
        self, values: Callable[[bytes], np.ndarray], agent: Agent, episodes: int, seed: int
    ) -> Evaluation:
        """Every episode that begins is played out, so short ones are not favoured."""
        pool, model, s = self.pool, agent.model, agent.settings
        stacks = [bytes(model.layout.nbytes * s.frame_stack)] * pool.size
        playing: dict[int, tuple[int, list[tuple[float, float, int]]]] = {}
        sums, begun = np.zeros((episodes, 5)), 0
        counts = [0] * model.layout.actions.count
        try:
            while playing or begun < episodes:
                if self.stop.requested:
                    raise Abandoned
                for env in range(pool.size) if begun < episodes else ():
                    if env not in playing and begun < episodes:
                        stacks[env] = pool.reset(env, derive_seed(seed, begun)) * s.frame_stack
                        playing[env], begun = (begun, []), begun + 1
                q = values(b"".join(stacks))
                best, top = q.argmax(-1).tolist(), q.max(-1).tolist()
                outcomes = pool.step([a if env in playing else None for env, a in enumerate(best)])
                for env, (episode, steps) in list(playing.items()):
                    frame, reward, flags = outcomes[env]
                    stacks[env] = stacks[env][len(frame) :] + frame
                    steps.append((top[env], reward, flags))
                    counts[best[env]] += 1
                    if flags & ENDED or len(steps) == self.cap:
                        sums[episode] = _sum_up(playing.pop(env)[1], s)
        except BadValue as error:
            raise RunError(f"In the evaluation at step {agent.step:,}, {error}") from error
        returns, lengths, capped, predicted, earned = sums.T
        total = lengths.sum()
        shares = np.array(counts) / total
        return Evaluation(
            returns.copy(),
            lengths.astype(int),
            int(capped.sum()),
            shares,
            float(predicted.sum() / total),
            float(earned.sum() / total),
        )


def _sum_up(steps: list[tuple[float, float, int]], s: Settings) -> tuple[float, ...]:
    """An episode's return, length, whether it was capped, and its summed Q and earnings."""
    # After a time limit the rest is unknown, and the last Q stands in for it.
    last_q, _, last_flags = steps[-1]
    ahead = earned = 0.0 if last_flags & TERMINAL else last_q
    for _, reward, flags in reversed(steps if last_flags & TERMINAL else steps[:-1]):
        reward = max(-1.0, min(reward, 1.0)) if s.clip_rewards else reward
        ahead = reward if flags & TERMINAL else reward + s.gamma * ahead
        earned += ahead
    q, rewards, _ = zip(*steps, strict=True)
    return sum(rewards), len(steps), not last_flags & ENDED, sum(q), earned
