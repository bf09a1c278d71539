"""Judges the agents of a run that has no env, on logged episodes that it never learns from."""

import functools

import numpy as np

from dqnx.agent import Agent
from dqnx.evaluation.judge import Judge
from dqnx.feeds.along import at_each_frame
from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model
from dqnx.replay.flags import FIRST, TERMINAL
from dqnx.spaces import Layout
from dqnx.storage.metrics import HELD_OUT, Columns, Row

HELD_SHARE, MOST_HELD = 0.05, 4096  # steps
MEASURES = "value", "error", "agreement"
SMOOTHING = 2  # evaluations
# What counts as a change: a share of the values' size, of the error, and of all actions.
SETTLED_VALUE, LEAST_GAIN, LEAST_AGREEMENT_GAIN = 0.05, 0.05, 0.005


def split(episodes: Episodes, seed: int) -> tuple[Episodes, Episodes]:
    """Those to learn from, and those held out: whole episodes, unless one is far too long."""
    steps = episodes.shuffled_steps(seed)
    wanted = int(np.clip(HELD_SHARE * len(steps), 1, MOST_HELD))
    starts = np.flatnonzero(episodes.flags[steps[wanted : 2 * wanted + 1]] & FIRST)
    held = wanted + (int(starts[0]) if len(starts) else 0)
    return episodes.take(np.sort(steps[held:])), episodes.take(steps[:held])


class HeldOutJudge:
    """Steps count by their `merit`. `watcher` plays an env for the curves, and decides nothing."""

    def __init__(self, episodes: Episodes, merit: np.ndarray, watcher: tuple[Judge, Layout] | None):
        self.episodes, self.merit, self.watcher = episodes, merit, watcher

    def score(self, agent: Agent, with_baseline: bool) -> tuple[Row, int]:
        row = {HELD_OUT + name: float(value) for name, value in self._measures(agent).items()}
        if self.watcher:
            judge, layout = self.watcher
            row |= judge.score(agent.with_layout(layout), with_baseline)[0]
        return row, 0

    def _measures(self, agent: Agent) -> dict[str, float]:
        steps, s, actions = self.episodes, agent.settings, agent.model.layout.actions
        q = at_each_frame(Model.q_values, agent.model, agent.policy, steps)
        now, values = q[steps.before], actions.best_value(q)
        taken = np.where(actions.taken(steps.action), now, 0).sum(-1) / actions.rows
        reward = steps.reward.clip(-1, 1) if s.clip_rewards else steps.reward
        target = reward + np.where(steps.flags & TERMINAL, 0, s.gamma * values[steps.after])
        mean = functools.partial(np.average, weights=self.merit)
        return {
            "value": mean(values[steps.before]),
            "error": np.sqrt(mean(np.square(target - taken))),
            "agreement": mean(actions.by_row(actions.best(now) == steps.action).mean(-1)),
        }


def has_settled(log: Columns, steps: int, usual_steps: int) -> bool:
    """Whether the last third of the run has changed nothing for the better.

    Values take long to spread, and the errors are small until they have. So those must have come
    to rest too.
    """
    judged = np.isfinite(log[HELD_OUT + "value"])
    earlier = np.flatnonzero(judged & (log["step"] <= 2 * steps / 3))
    if steps < usual_steps or len(earlier) < SMOOTHING:
        return False
    then, now = earlier[-SMOOTHING:], np.flatnonzero(judged)[-SMOOTHING:]
    value, error, agreement = (
        [log[HELD_OUT + name][rows].mean() for rows in (then, now)] for name in MEASURES
    )
    size = np.hypot(value[1], np.nan_to_num(log["q_spread"][-1])) + error[1]
    return bool(
        abs(value[1] - value[0]) <= SETTLED_VALUE * size
        and error[0] - error[1] <= max(LEAST_GAIN * error[0], SETTLED_VALUE * size / 100)
        and agreement[1] - agreement[0] <= LEAST_AGREEMENT_GAIN
    )
