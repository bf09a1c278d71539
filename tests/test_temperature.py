import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dqnx
from dqnx.learning import pace as schedules
from dqnx.settings import Settings, Task, resolve

SEEN, ACTIONS = spaces.Box(0, 1, (1,)), spaces.Discrete(3)
NO_EPSILON = {"epsilon_start": 0, "epsilon_end": 0, "random_warmup": False, "held_actions": 0}


def shares(learner, mask=None):
    actions = [learner.act([1], mask) for _ in range(2000)]
    return np.bincount(actions, minlength=3) / len(actions)


@pytest.mark.parametrize("mask", [None, [1, 0, 1]])
def test_actions_follow_a_softmax_of_the_allowed_values(mask):
    settings = {"temperature": 0.5, "scale_values": False, "scale_observations": False}
    learner = dqnx.Learner(SEEN, ACTIONS, **NO_EPSILON, **settings)
    seen = shares(learner, mask)
    weights = np.exp(learner.agent.q_values([1]) / 0.5) * (mask or 1)
    np.testing.assert_allclose(seen, weights / weights.sum(), atol=0.04)
    assert (seen > 0).tolist() == [bool(allowed) for allowed in mask or [1, 1, 1]]


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_near_ties_are_tried_and_bad_actions_are_not_whatever_the_unit(unit):
    learner = dqnx.Learner(SEEN, ACTIONS, temperature=0.5, **NO_EPSILON)
    for action in [0, 1, 2] * 700:
        learner.observe([1], action, unit * [1, 0.97, 0][action], [1], True)
    best, near, bad = shares(learner)
    assert min(best, near) > 0.15
    assert bad == 0


def test_the_temperature_rises_from_its_start_on_an_unsigned_clock():
    s = Settings(temperature=0.5, temperature_starts=100)
    steps = jnp.uint32([0, 99, 100, 150, 200, 900])
    assert schedules.temperature(s, steps).tolist() == [0, 0, 0, 0.25, 0.5, 0.5]


def test_an_exploration_of_ones_own_sees_the_true_values():
    learner = dqnx.Learner(
        SEEN, ACTIONS, exploration=lambda q, *_: q.argmax(), temperature=9, scale_values=False
    )
    assert shares(learner)[learner.agent.act([1])] == 1


@pytest.mark.parametrize("given", [{"scale_values": False}, {"head": "categorical"}])
def test_the_default_temperature_needs_a_unit_that_follows_the_values(given):
    assert resolve(Task("pixels"), None, {}).temperature > 0
    assert resolve(Task("pixels"), None, given).temperature == 0
    assert resolve(Task("pixels"), None, given | {"temperature": 0.2}).temperature == 0.2
