"""Evaluates a run's agents: for the log, against the target, and against each other."""

import itertools
import math

import numpy as np

from dqnx.agent import Agent
from dqnx.evaluation.episodes import REPEATED_STEPS, Evaluation, Evaluator
from dqnx.evaluation.matches import Matches
from dqnx.seeds import derive_seed
from dqnx.storage.metrics import EVAL_INFO, Row

RANDOM_EPISODES, RANDOM_STEPS = 10, 5000
# Confirming a target takes this many episodes or this many steps, and at most twice that.
# Fewer would often miss a policy's rare failures.
CONFIRM_EPISODES, CONFIRM_STEPS = 100, 15_000
FULL_MARGIN_EPISODES = 30
# A playoff takes at most this share of the run's steps, and this many, beyond its first round.
PLAYOFF_SHARE, PLAYOFF_STEPS = 0.1, 30_000
# A loss that is common enough to undo a lead is all but sure to show once the lead, summed over
# the episodes, is this many times that loss.
UNSEEN_LOSSES = 4
# Of an allowance: what a score may take, and what random play may take of the rest.
SCORE_SHARE, RANDOM_SHARE = 0.5, 0.25
# A score that was cut short may trail the leader's by this share of it, and still count as equal.
CUT_SHORT_DOUBT = 0.25


class Judge:
    """`risk` is what one unlucky step can cost. An agent that has not met it yet may still."""

    def __init__(self, evaluator: Evaluator | Matches, seed: int, episodes: int):
        self.evaluator, self.seed, self.episodes = evaluator, seed, episodes
        self._exact: dict[int, Evaluation] = {}  # by step, where playing again would add nothing
        self._began, self._allowance = 0, math.inf
        self._length, self._doubt = 0.0, 0.0  # of the last score's episodes, and of that score

    def allow(self, steps: float) -> None:
        """Limits what is played from now on. A score still gets one episode."""
        self._began, self._allowance = self.evaluator.steps, steps

    def charge(self, scored: int) -> int:
        """What counts against a run: the steps of a score, or under a limit all since `allow`."""
        return scored if self._allowance == math.inf else self.evaluator.steps - self._began

    @property
    def _left(self) -> float:
        return self._allowance - (self.evaluator.steps - self._began)

    def score(self, agent: Agent, with_baseline: bool) -> tuple[Row, int]:
        """The log's columns, and the steps that the agent played for them."""
        # With a target, the allowance is better spent on confirming it.
        share = SCORE_SHARE if agent.settings.target_return is None else 0.0
        most = share * self._left if self._left < math.inf else math.inf
        result = self._play(agent, self.episodes, most, agent.step, 0)
        self._length = float(result.lengths.mean())
        self._doubt = CUT_SHORT_DOUBT if len(result.returns) < self.episodes else 0.0
        row = {
            "eval_return": result.mean,
            "eval_std": result.std,
            "eval_q": result.predicted_q,
            "eval_earned": result.earned,
            "eval_top_action": float(result.action_shares.max()),
        }
        row |= {EVAL_INFO + name: value for name, value in result.info.items()}
        if with_baseline:
            episodes = min(self.episodes, RANDOM_EPISODES)
            if result.exact:  # The baseline should cost no more than the agent's own play.
                episodes = min(episodes, max(RANDOM_STEPS // result.lengths[0], 1))
            seed = derive_seed(self.seed, "random")
            random = self.evaluator.random(agent, episodes, seed, RANDOM_SHARE * self._left)
            row |= {"random_return": random.mean, "random_std": random.std}
        return row, int(result.lengths[0] if agent.step in self._exact else result.lengths.sum())

    def confirms(self, agent: Agent, target: float, risk: float) -> bool:
        """Plays fresh episodes until their mean is clearly at the target, or is below it."""
        episodes = max(CONFIRM_EPISODES, UNSEEN_LOSSES * risk / abs(agent.score or math.inf))
        if self._left < math.inf:
            return self._confirms_within_allowance(agent, target, math.ceil(episodes))
        returns, steps = np.zeros(0), 0
        for round_ in itertools.count(1):
            result = self._play(agent, self.episodes, math.inf, agent.step, round_)
            returns, steps = np.append(returns, result.returns), steps + result.lengths.sum()
            effort = max(len(returns) / episodes, steps / CONFIRM_STEPS)
            # Up to two standard errors, since evaluating again and again gives luck many tries.
            # That margin on a handful of long episodes would raise the target itself.
            margin = 2 * min(len(returns) / FULL_MARGIN_EPISODES, 1) * _error(returns)
            if effort >= 1 and returns.mean() - margin >= target:
                return True
            if returns.mean() < target or (effort >= 2 and len(returns) > 1):
                break
        return False

    def _confirms_within_allowance(self, agent: Agent, target: float, most: int) -> bool:
        """On an evaluation's episodes or more, with the full margin. Too few are not begun."""
        returns, rounds = np.zeros(0), itertools.count(1)
        while len(returns) < most and self._left >= self.episodes * self._length:
            result = self._play(agent, self.episodes, self._left, agent.step, next(rounds))
            returns = np.append(returns, result.returns)
            if returns.mean() < target:
                break
            if len(returns) >= self.episodes and returns.mean() - 2 * _error(returns) >= target:
                return True
        return False

    def prefers(self, agent: Agent, leader: Agent, row: Row) -> bool:
        """Of equal scores, the later agent has learned more."""
        bar = leader.score and leader.score - self._doubt * abs(leader.score)
        return (agent.score, agent.step) >= (bar, leader.step)

    def playoff(self, last: Agent, leader: Agent, risk: float) -> float | None:
        """The top of many noisy scores is usually lucky, and the last agent has learned more.

        Gives the last agent's mean if it is the one to keep.
        """
        ours, theirs, steps = np.zeros(0), np.zeros(0), 0
        budget = min(PLAYOFF_SHARE * last.step, PLAYOFF_STEPS, self._left)
        if self._left <= 2 * (self.evaluator.time_limit or 0):
            return None
        episodes, exact = self.episodes, True
        for round_ in itertools.count():
            both = [self._play(last, episodes, self._left / 2, "playoff", round_)]
            both.append(self._play(leader, len(both[0].returns), self._left, "playoff", round_))
            pairs = len(both[1].returns)
            ours = np.append(ours, both[0].returns[:pairs])
            theirs = np.append(theirs, both[1].returns)
            steps += int(sum(result.lengths.sum() for result in both))
            exact &= both[0].exact and both[1].exact
            leads = theirs - ours
            clear = abs(leads.mean()) > 3 * _error(leads) + UNSEEN_LOSSES * risk / len(leads)
            tied = len(leads) >= CONFIRM_EPISODES and not leads.any()
            episodes = min(len(leads), int((budget - steps) * len(leads) / steps))
            if clear or tied or episodes < 1 or (exact and steps >= 2 * REPEATED_STEPS):
                break
        leader_stays = leads.mean() >= 0 if exact else leads.sum() > risk
        return None if leader_stays else float(ours.mean())

    def _play(
        self, agent: Agent, episodes: int, most_steps: float, *stream: int | str
    ) -> Evaluation:
        known = self._exact.get(agent.step)
        if known and len(known.returns) == episodes:
            return known
        seed = derive_seed(self.seed, "evaluation", *stream)
        result = self.evaluator.greedy(agent, episodes, seed, most_steps)
        if result.exact and result.lengths[0] >= REPEATED_STEPS:
            self._exact[agent.step] = result
        return result


def _error(samples: np.ndarray) -> float:
    return float(samples.std(ddof=1) / math.sqrt(len(samples))) if len(samples) > 1 else math.inf
