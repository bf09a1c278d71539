"""Sums the steps between two log rows into what the log says about exploring."""

import numpy as np

from dqnx.replay.flags import ENDED, FIRST, TERMINAL
from dqnx.replay.steps import unpack_events
from dqnx.storage.metrics import Row

NEAR_TOP = 0.1  # as a share of the rewards' range


def summarize(events: bytes, running: np.ndarray) -> Row:
    """`running` [2, env] is each open episode's return and length; it is updated in place."""
    if not events:
        return {}
    _, rewards, flags = unpack_events(events, running.shape[1])
    # totals[:, t] is what each env had gathered before time t.
    gains = np.stack([rewards, np.ones(rewards.shape)])
    totals = np.concatenate([np.zeros((2, 1, gains.shape[2])), gains], 1).cumsum(1)
    starts = np.maximum.accumulate(np.where(flags & FIRST, np.arange(len(flags))[:, None], -1))
    bases = np.where(starts < 0, -running[:, None], np.take_along_axis(totals, starts[None], 1))
    so_far = totals[:, 1:] - bases
    running[:] = so_far[:, -1]
    row = {"reward_min": float(rewards.min()), "reward_max": float(rewards.max())}
    row["reward_wait"] = _wait_for_top_rewards(rewards, lengths=so_far[1])
    if (ended := flags & ENDED > 0).any():
        row["exploring_return"], row["episode_length"] = so_far[:, ended].mean(1).tolist()
        row["timeout_share"] = float(np.mean(flags[ended] & TERMINAL == 0))
    return row


def _wait_for_top_rewards(rewards: np.ndarray, lengths: np.ndarray) -> float:
    """Both are [time, env]. `lengths` counts the steps of each episode so far."""
    top = rewards >= rewards.max() - NEAR_TOP * np.ptp(rewards)
    envs, times = np.nonzero(top.T)
    since_last = np.where(np.diff(envs, prepend=-1) == 0, np.diff(times, prepend=0), np.inf)
    return float(np.minimum(since_last, lengths[times, envs]).mean())
