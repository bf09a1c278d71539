"""Logged steps: they fill replay at once, and then only updates are left to take."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from dqnx.feeds.along import remembered
from dqnx.feeds.base import Feed
from dqnx.feeds.merit import doubts, merit_of_states
from dqnx.feeds.pair import ActorLearner
from dqnx.feeds.state import RunState
from dqnx.learning.learner import QLearner
from dqnx.logs.episodes import Episodes
from dqnx.model.model import Model, Policy
from dqnx.replay.flags import EXPLORED, FIRST, merit_flags
from dqnx.replay.ring import Ring
from dqnx.replay.samplers import Listed
from dqnx.replay.steps import Steps
from dqnx.signals import StopRequest
from dqnx.xla.programs import Program

PIECE_STEPS, PIECE_BYTES = 1 << 14, 1 << 24
# Rows that are learned from in one call, between which a signal is noticed.
CALL_ROWS = 1 << 15
# What is remembered at each step is worked out again once it has been replayed this often.
REPLAYS_OF_A_MEMORY = 4


class DatasetFeed(Feed):
    """No step is collected, so `state.steps` is only the clock that the updates follow."""

    def __init__(self, state: RunState, episodes: Episodes, merit: np.ndarray):
        self.state, self.events, self.endings = state, bytearray(), []
        learner, model = state.pair.learner, state.pair.learner.model
        sees_history = model.tail or model.frame_stack > 1  # A frame alone is then no state.
        flags = merit_flags(merit if sees_history else merit * doubts(model.layout, episodes))
        self._episodes = dataclasses.replace(episodes, flags=flags | episodes.flags)
        rows_a_step = learner.batch_size * learner.pace.gradient_steps / learner.pace.train_freq
        self._stride = max(round(CALL_ROWS / rows_a_step), 1)
        strides = round(REPLAYS_OF_A_MEMORY * len(episodes) / CALL_ROWS)
        self._refresh_every = self._stride * max(strides, 1)
        self._recalling = self._policy_to_recall_with()
        fill_replay(state, self._episodes)
        if isinstance(learner.sampler, Listed):
            weights = merit_of_states(model, state.published.policy, episodes, merit)
            state.learner = state.learner._replace(sampler=learner.sampler.listing(weights))

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        state = self.state
        while state.steps < steps and not stop.pausing:
            self.whole, updates = False, state.updates
            state.steps = min((state.steps // self._stride + 1) * self._stride, steps)
            policy, state.learner = _compiled(state.pair)[2](
                state.published.policy, state.learner, state.updates - updates
            )
            state.published = state.published._replace(policy=policy)
            if self._recalling and state.steps % self._refresh_every == 0:
                self._recalling = self._policy_to_recall_with()
                self._refresh()
            self.whole = True

    def snapshot(self) -> dict[str, Any]:
        return {"recalling": self._recalling}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """A checkpoint writes each row of replay only once, so its memories are old."""
        self._recalling = snapshot["recalling"]
        if self._recalling:
            self._refresh()

    def _policy_to_recall_with(self) -> Policy | None:
        if self.state.pair.learner.model.tail is None:
            return None
        return jax.tree.map(np.array, self.state.published.policy)

    def _refresh(self) -> None:
        """Stores the same steps in the same places."""
        state, store = self.state, _compiled(self.state.pair)[1]
        assert self._recalling
        counts = {name: np.int32(0) for name in ("frame_count", "step_count", "oldest")}
        replay = state.learner.replay._replace(**counts)
        for steps in _pieces(state.pair, self._recalling, self._episodes):
            replay = store(replay, steps)
        state.learner = state.learner._replace(replay=replay)


def fill_replay(state: RunState, episodes: Episodes) -> None:
    store, policy = _compiled(state.pair)[0], state.published.policy
    for steps in _pieces(state.pair, policy, episodes):
        policy, state.learner = store(policy, state.learner, steps)
    state.published = state.published._replace(policy=policy)


def stored_steps(count: int, lanes: int, model: Model) -> tuple[int, int, int]:
    """The pieces, their length and the lanes in which that many steps are stored. A few steps
    come twice, so that all pieces have one shape."""
    pieces = -(-count // max(min(PIECE_STEPS, PIECE_BYTES // model.frame_bytes), 64, lanes))
    return pieces, -(-count // (pieces * lanes)), lanes


def _pieces(pair: ActorLearner, policy: Policy, episodes: Episodes) -> Iterator[Steps]:
    model, count = pair.learner.model, len(episodes)
    pieces, length, lanes = stored_steps(count, pair.learner.ring.num_envs, model)
    episodes = remembered(model, policy, episodes)
    for piece in range(pieces):
        times = piece * length + np.arange(length)[:, None]
        steps = (times + np.arange(lanes) * pieces * length) % count
        # Whoever made the log, it was not this agent's greedy play.
        flags = episodes.flags[steps] | EXPLORED | FIRST * (times == 0)
        reward: Any = episodes.reward[steps]
        yield Steps(
            episodes.seen[episodes.before[steps]],
            episodes.action[steps],
            reward.clip(-1, 1) if pair.clip_rewards else reward,
            flags.astype(np.int32),
            episodes.seen[episodes.after[steps]],
        )


@functools.lru_cache(maxsize=16)
def _compiled(pair: ActorLearner) -> tuple[Program, Program, Program]:
    learner = pair.learner
    return (
        Program(QLearner.store, learner, donate=(1,)),
        Program(Ring.store, learner.ring, donate=(0,)),
        Program(QLearner.update, learner, learner.dense_products, donate=(1,)),
    )
