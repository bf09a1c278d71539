"""Judges the agents of a run that has no env, on logged episodes that it never learns from."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.agent import Agent
from dqnx.evaluation.judge import Judge
from dqnx.feeds.along import at_each_frame
from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.flags import FIRST, TERMINAL
from dqnx.spaces import Layout
from dqnx.storage.metrics import HELD_OUT, Columns, Row

HELD_SHARE, MOST_HELD = 0.05, 4096  # steps
SMOOTHING = 2  # evaluations


def split(episodes: Episodes, seed: int) -> tuple[Episodes, Episodes]:
    """Those to learn from, and those held out: whole episodes, unless one is far too long."""
    steps = episodes.shuffled_steps(seed)
    wanted = int(np.clip(HELD_SHARE * len(steps), 1, MOST_HELD))
    starts = np.flatnonzero(episodes.flags[steps[wanted : 2 * wanted + 1]] & FIRST)
    held = wanted + (int(starts[0]) if len(starts) else 0)
    return episodes.take(np.sort(steps[held:])), episodes.take(steps[:held])


class HeldOutJudge:
    """`watcher` plays an env for the log alone: nothing is decided by what it sees."""

    def __init__(self, episodes: Episodes, watcher: tuple[Judge, Layout] | None):
        self.episodes, self.watcher = episodes, watcher

    def score(self, agent: Agent, with_baseline: bool) -> tuple[Row, int]:
        row = {HELD_OUT + name: float(value) for name, value in self._measures(agent).items()}
        if self.watcher:
            judge, layout = self.watcher
            row |= judge.score(agent.with_layout(layout), with_baseline)[0]
        return row, 0

    def _measures(self, agent: Agent) -> dict[str, float]:
        steps, s, actions = self.episodes, agent.settings, agent.model.layout.actions
        q, unit = at_each_frame(_q_and_unit, agent.model, agent.policy, steps)
        now, values = q[steps.before], actions.best_value(q)
        taken = np.where(actions.taken(steps.action), now, 0).sum(-1) / actions.rows
        reward = steps.reward.clip(-1, 1) if s.clip_rewards else steps.reward
        target = reward + np.where(steps.flags & TERMINAL, 0, s.gamma * values[steps.after])
        from dqnx.learning.conservative import surprise

        return {
            "value": values[steps.before].mean(),
            "error": np.sqrt(np.square(target - taken).mean()),
            "agreement": (actions.best(now) == steps.action).mean(),
            "bias": (target - taken).mean(),
            "unit": unit[0],
            "surprise": surprise(actions, now / unit[0] / s.conservatism_tau, steps.action).mean(),
        }


def has_settled(log: Columns, steps: int, usual_steps: int) -> bool:
    return steps >= usual_steps


def _q_and_unit(model: Model, policy: Policy, stacks: Stacks) -> tuple[Array, Array]:
    unit = jnp.broadcast_to(model.head.unit(policy.scaling), len(stacks))
    return model.q_values(policy, stacks), unit
