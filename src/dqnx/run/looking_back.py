"""Hands a run's newest steps to the measure of whether it needs a memory."""

import jax
import numpy as np
import threadpoolctl

from dqnx.feeds.state import RunState
from dqnx.replay.flags import ABSENT, FIRST
from dqnx.reports.history import Stretch, history_gain
from dqnx.storage.metrics import Row

STEPS, MOST_FEATURES = 8000, 2048
# A run with a target is often over by then, and then has no use for advice.
PATIENCE = 100_000


def is_due(evaluated: int, steps: int, target_return: float | None) -> bool:
    """At an evaluation, each time the steps have grown eightfold."""
    grown = steps.bit_length() // 3 > evaluated.bit_length() // 3
    return grown and (target_return is None or steps > PATIENCE)


def history_columns(state: RunState) -> Row:
    """Nothing for an agent that has a memory, or whose observations are too wide to tell."""
    model, ring = state.pair.learner.model, state.pair.learner.ring
    width = model.frame_stack * sum(int(np.prod(encoder.shape)) for encoder in model.encoders)
    if model.tail or model.layout.actions.in_rows or model.layout.seats or width > MOST_FEATURES:
        return {}
    state.settle()
    replay = state.learner.replay
    count = int(replay.step_count)
    times = min(STEPS, count - int(replay.oldest)) // ring.num_envs
    if times < 8:
        return {}
    steps = (count - 1 - np.arange(times * ring.num_envs))[::-1].reshape(times, -1).T.ravel()
    # On a CPU these are views, and so cost nothing.
    on_host = replay._replace(records=np.asarray(replay.records), frames=np.asarray(replay.frames))  # type: ignore[arg-type]
    records = ring.records_at(on_host, steps)  # type: ignore[arg-type]
    scaling, event = jax.device_get(state.published.policy.scaling), ring.events_of(records)

    def features(stacks: np.ndarray) -> np.ndarray:
        each = model.features(scaling, stacks).values()  # type: ignore[arg-type]
        return np.hstack([np.float32(part).reshape(len(stacks), -1) for part in each])

    first = (event.flags & (FIRST | ABSENT) > 0) | (np.arange(len(steps)) % times == 0)
    before, after = (read(on_host, records) for read in (ring.stack_before, ring.stack_after))
    stretch = Stretch(features(before), features(after), event.action, event.reward, first)  # type: ignore[arg-type]
    # The products are small, and threads that wait for a busy core take many times as long.
    with threadpoolctl.threadpool_limits(1, "blas"):
        return {"history_gain": history_gain(stretch)}
