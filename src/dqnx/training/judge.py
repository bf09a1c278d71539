"""Evaluates a run's agents: for the log, against the target, and against each other."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from dqnx.agent import Agent
from dqnx.seeds import derive_seed
from dqnx.settings import Settings
from dqnx.storage.metrics import Row
from dqnx.training.evaluation import Evaluation, Evaluator

RANDOM_EPISODES = 10
# Confirming a target takes this many episodes or this many steps, and at most twice that.
# Fewer would often miss a policy's rare failures.
CONFIRM_EPISODES, CONFIRM_STEPS = 100, 15_000
FULL_MARGIN_EPISODES = 30
# Once exploring is halfway to the target, a period has up to this many evaluations.
EVALUATIONS_NEAR_TARGET = 4
# A playoff ends after this many evaluations of each agent, or with the round that passes this share
# of the run's steps or this many steps.
PLAYOFF_ROUNDS, PLAYOFF_SHARE, PLAYOFF_STEPS = 50, 0.1, 30_000


class Judge:
    def __init__(self, evaluator: Evaluator, settings: Settings):
        self.evaluator, self.settings = evaluator, settings

    def score(self, agent: Agent, with_baseline: bool) -> tuple[Row, int]:
        """The log's columns, and the steps that the agent played for them."""
        result, s = self._play(agent, agent.step, 0), self.settings
        row = {
            "eval_return": result.mean,
            "eval_std": result.std,
            "eval_q": result.predicted_q,
            "eval_earned": result.earned,
            "eval_top_action": float(result.action_shares.max()),
        }
        if with_baseline:
            episodes = min(s.eval_episodes, RANDOM_EPISODES)
            random = self.evaluator.random(agent, episodes, derive_seed(s.seed, "random"))
            row |= {"random_return": random.mean, "random_std": random.std}
        return row, int(result.lengths.sum())

    def confirms_target(self, agent: Agent) -> bool:
        """Plays fresh episodes until their mean is clearly at the target, or is below it."""
        target, returns = self.settings.target_return, np.zeros(0)
        if target is None or agent.score is None or agent.score < target:
            return False
        steps = 0
        for round_ in itertools.count(1):
            result = self._play(agent, agent.step, round_)
            returns, steps = np.append(returns, result.returns), steps + result.lengths.sum()
            effort = max(len(returns) / CONFIRM_EPISODES, steps / CONFIRM_STEPS)
            # Up to two standard errors, since evaluating again and again gives luck many tries.
            # That margin on a handful of long episodes would raise the target itself.
            margin = 2 * min(len(returns) / FULL_MARGIN_EPISODES, 1) * _error(returns)
            if effort >= 1 and returns.mean() - margin >= target:
                return True
            if returns.mean() < target or (effort >= 2 and len(returns) > 1):
                break
        return False

    def wins_playoff(self, last: Agent, best: Agent) -> bool:
        """Whether `best` owes its lead to luck: the top of many noisy scores usually does."""
        gaps, steps, most = np.zeros(0), 0, min(PLAYOFF_SHARE * last.step, PLAYOFF_STEPS)
        for round_ in range(PLAYOFF_ROUNDS):
            ours, theirs = (self._play(agent, "playoff", round_) for agent in (last, best))
            gaps = np.append(gaps, ours.returns - theirs.returns)
            steps += int(ours.lengths.sum() + theirs.lengths.sum())
            if steps > most or abs(gaps.mean()) > 3 * _error(gaps):
                break
        return bool(gaps.mean() > 0)

    def _play(self, agent: Agent, *stream: int | str) -> Evaluation:
        seed = derive_seed(self.settings.seed, "evaluation", *stream)
        return self.evaluator.greedy(agent, self.settings.eval_episodes, seed)


def target_may_be_met(s: Settings, rows: list[Row], row: Row, waited: int) -> bool:
    """Whether to evaluate at `row`, though only `waited` steps have passed since the last time."""
    if s.target_return is None:
        return False
    if row.get("exploring_return", -math.inf) >= s.target_return:
        return True
    if not 0 < s.eval_every <= EVALUATIONS_NEAR_TARGET * waited:
        return False
    # Exploring returns trail the greedy score: they are from older policies, with random actions.
    first, latest = _first_return(rows), _first_return(itertools.chain([row], reversed(rows)))
    return latest > (first + s.target_return) / 2


def _first_return(rows: Iterable[Row]) -> float:
    returns = (row.get("exploring_return", math.nan) for row in rows)
    return next(filter(math.isfinite, returns), math.nan)


def _error(samples: np.ndarray) -> float:
    return float(samples.std(ddof=1) / math.sqrt(len(samples))) if len(samples) > 1 else math.inf
