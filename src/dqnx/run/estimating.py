"""`estimate`: fitted Q evaluation, by the same learner that `fit` drives."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array

from dqnx.agent import Agent, as_agent
from dqnx.errors import InputError, nearest
from dqnx.evaluation.off_policy import Estimate, estimate_from
from dqnx.feeds.along import at_each_frame
from dqnx.feeds.dataset import DatasetFeed
from dqnx.feeds.state import RunState
from dqnx.logs.dataset import as_log
from dqnx.logs.episodes import Episodes
from dqnx.logs.frames import framed
from dqnx.model.model import Model, Policy, Stacks
from dqnx.replay.flags import TERMINAL
from dqnx.run import build, choices
from dqnx.seeds import derive_seed
from dqnx.settings.fitting import VALUE_FITS, VALUE_SETTINGS
from dqnx.settings.parsing import parse_value
from dqnx.signals import StopRequest
from dqnx.spaces import Actions, Layout, Part
from dqnx.spaces.rows import LogForm
from dqnx.usercode import OwnParts

MOST_STEPS = 500_000  # Of a larger log, a sample of the episodes says as much.


def estimate(
    agent: Agent | str | Path,
    data: Any,
    *,
    gamma: float | None = None,
    seed: int = 0,
    **keywords: Any,
) -> Estimate:
    """The agent's discounted return from the log's first states, with no env.

    `data` is a `Dataset`, or what `Dataset.read` takes. That is read as the agent's own log was,
    but for any `keywords`. `gamma` is by default the agent's. Raises `dqnx.Uncovered` if the log
    cannot support a number.
    """
    agent, seed = as_agent(agent), parse_value("seed", seed)
    gamma = agent.settings.gamma if gamma is None else parse_value("gamma", gamma)
    for name in keywords.keys() - LogForm.keywords():
        raise InputError(f"estimate takes no {name}.{nearest(name, LogForm.keywords())}")
    log = as_log(data, agent.model.layout.log, **keywords)
    if log.shuffled:
        raise InputError(
            f"Most steps of {log.name} do not lead to the next one's observation, so where "
            "episodes begin is unknown. Give them in order of time, an episode after another."
        )
    steps = framed(log, agent.model.layout, any_action=True)
    if len(steps) > MOST_STEPS:
        steps = steps.take(steps.shuffled_steps(derive_seed(seed, "sample"))[:MOST_STEPS])
    if gamma == 1 and not (steps.flags & TERMINAL).any():
        raise InputError("No episode really ends, so the return needs a gamma below 1 (--gamma).")
    return estimate_from(agent, steps, gamma, functools.partial(_fit_values, gamma, seed))


def _fit_values(
    gamma: float, seed: int, steps: Episodes, views: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With only the agent's own steps, and so one action, Q-learning learns the agent's values."""
    layout = Layout(
        (Part((), "numbers", views.shape[1:], "float32"),), Actions((1,), (0,), (), "i")
    )
    steps = dataclasses.replace(
        steps, seen=steps.seen.view(layout.word), action=np.zeros(len(steps), np.int32)
    )
    s = dataclasses.replace(VALUE_SETTINGS, gamma=gamma)
    pair = build.actor_learner(layout, choices.with_room_for(steps, s, False, 0), OwnParts())
    every_view = dataclasses.replace(steps, seen=views.view(layout.word))
    for fit in range(VALUE_FITS):
        state = RunState(pair, derive_seed(seed, "estimate", fit), None)
        DatasetFeed(state, steps, np.ones(len(steps))).advance(s.steps or 0, 0, StopRequest())
        yield at_each_frame(_features_and_value, pair.actor.model, state.host_policy(), every_view)


def _features_and_value(model: Model, policy: Policy, stacks: Stacks) -> tuple[Array, Array]:
    forward = model.forward(policy, stacks)
    return forward.features, model.head.mean(forward.outputs, policy.scaling)[:, 0]
