"""Explorers, the actor and the rollout."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import array, close, quick, same_weights, train
from hypothesis import given, settings
from hypothesis import strategies as st

import dqnx
from dqnx.acting import explorers, rollout
from dqnx.acting.explorers import HeldActions, Nested, View, epsilon_greedy
from dqnx.acting.host import HostActor
from dqnx.replay.flags import ENDED, TERMINAL
from dqnx.replay.readers import NStep
from dqnx.replay.ring import Ring
from dqnx.replay.steps import Steps
from dqnx.run import build
from dqnx.settings import Task, resolve
from dqnx.settings.schedule import Ramp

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
    steps = jnp.uint32([0, 99, 100, 150, 200, 900])
    assert Ramp.late_rise(0.5, 100).at(steps).tolist() == [0, 0, 0, 0.25, 0.5, 0.5]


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


def test_epsilon_greedy_shares_under_a_mask():
    keys = jax.random.split(jax.random.key(0), 20_000)
    actions = jax.vmap(lambda key: epsilon_greedy(array(-np.inf, 1, 2, 0), 0.3, key))(keys)
    close(np.bincount(actions) / len(keys), [0, 0.1, 0.8, 0.1], atol=0.01)
    assert actions.min() == 1


@pytest.mark.parametrize(("share", "shortest", "longest"), [(0.0, 1, 20), (1.0, 50, 500)])
def test_held_actions_make_long_runs(share, shortest, longest):
    explorer, found_rewards = HeldActions(share), Nested(array(0, 99), None)

    def step(memory, key):
        view = View(array([0, 0, -np.inf]), array(1), key[None], 0, 1.0)
        actions, memory = explorer.choose(view, memory, found_rewards)
        return memory, actions[0]

    keys = jax.random.split(jax.random.key(0), 10_000)
    actions = jax.lax.scan(step, explorer.first_memory(1), keys)[1]
    assert actions.max() == 1
    assert shortest <= np.diff(np.flatnonzero(np.diff(actions))).max() <= longest


@pytest.mark.parametrize(
    ("rewards", "terminal", "count"),
    [([-1, -1, -1], 0, 1), ([0, 0, 0], 1, 0), ([1, 1, 1], 1, 2), ([0, 1, 0], 0, 2)],
)
def test_informative_rewards_are_counted(rewards, terminal, count):
    explorer, flags = HeldActions(0.5), jnp.array([[0, 0, terminal * TERMINAL]])
    steps = Steps(None, None, array(rewards), flags, None)
    assert explorer.observe(explorer.first_knowledge(), steps).own.tolist() == [rewards[-1], count]


@pytest.mark.slow
def test_the_default_explorer_can_be_composed_by_hand():
    def own_epsilon_greedy(q, epsilon, key):
        return epsilon_greedy(q, epsilon, key)

    held = dqnx.explorers.HeldActions(
        0.25, dqnx.explorers.EachEnv(own_epsilon_greedy), search_share=0.5
    )
    settings = {"steps": 640, "eval_every": 0}
    by_hand = train("CartPole-v1", exploration=dqnx.explorers.Softmax(0.3, held), **settings)
    assert same_weights(by_hand.last, train("CartPole-v1", temperature=0.3, **settings).last)


class InTurn(explorers.Explorer):
    """Takes the actions in turn until 64 steps are stored, and then only the first."""

    def first_memory(self, envs):
        return jnp.zeros(envs, int)

    def first_knowledge(self):
        return jnp.zeros((), int)

    def observe(self, knowledge, steps):
        return knowledge + steps.action.size

    def choose(self, view, memory, knowledge):
        return jnp.where(knowledge < 64, memory % 2, 0), memory + 1


def in_turn(q, epsilon, key, memory):
    return jnp.where(memory < 64, memory % 2, 0), memory + 1


in_turn.memory = 0


@pytest.mark.parametrize("exploration", [InTurn(), in_turn])
@pytest.mark.slow
def test_an_explorers_own_state_is_kept_across_a_resume(exploration, tmp_path):
    taken = []

    class Noting(probes.Constant):
        def move(self, action):
            taken.append(action)
            return probes.ZERO, 0, True, False, {}

    env = Noting()
    quick(env, steps=33, exploration=exploration, out=tmp_path)
    dqnx.resume(tmp_path, env=env, steps=80, exploration=exploration, progress=False)
    assert taken[10:] == [0, 1] * 32 + [0] * 16  # The first ten time the env.


def test_the_host_actor_picks_what_the_actor_picks(monkeypatch):
    settings = {"steps": 300, "num_envs": 2, "epsilon_steps": 100}
    on_host = quick("CartPole-v1", **settings).last
    assert HostActor.suits(
        build.actor_learner(on_host.model.layout, on_host.settings, [None] * 3).actor, 2
    )
    monkeypatch.setattr(HostActor, "suits", lambda *_: False)
    assert same_weights(quick("CartPole-v1", **settings).last, on_host)


@settings(max_examples=5)
@given(st.integers(1, 4), st.lists(st.booleans(), min_size=9, max_size=9))
def test_every_form_of_the_frame_stack_is_the_same(depth, endings):
    class Numbered(probes.Probe):
        count = 0

        def begin(self):
            self.count += 1
            return np.float32([self.count]), {}

        def move(self, action):
            return self.begin()[0], 0, False, bool(action), {}

    agent = dqnx.Learner(
        SEEN, Numbered.action_space, preset="plain", frame_stack=depth, buffer_size=9
    ).agent
    env, lanes = dqnx.make_env(Numbered, agent=agent), rollout.Rollout(agent.model, 1, None)
    ring, expected, rows = Ring(9, 1, 9, depth, 1, np.dtype("f4")), [], []
    for ends in endings:
        if not lanes.stacks[0]:
            seen = np.reshape(env.reset()[0], (depth, 1))
            lanes.begin(0, seen[-1].tobytes())
            compiled = rollout.begun_stacks(agent.model, seen[-1:])
        assert lanes.stacks[0] == seen.tobytes() == np.asarray(compiled).tobytes()
        expected.append(seen)
        seen = np.reshape(env.step(ends)[0], (depth, 1))
        frame, _, flags = lanes.step(0, seen[-1].tobytes(), ENDED * ends)
        compiled = rollout.stepped_stacks(compiled, seen[-1:])
        rows.append((np.frombuffer(frame, "f4"), 0, 0.0, flags, seen[-1]))
    steps = Steps(*(jnp.array(column)[:, None] for column in zip(*rows, strict=True)))
    batch = NStep(1.0, Ramp(1, 1)).read(ring, ring.store(ring.empty(), steps), jnp.arange(9), 0)
    np.testing.assert_array_equal(batch.stack, expected)


def test_a_player_keeps_the_stack_of_its_own_episode():
    agent = quick(probes.Recall, frame_stack=2).last
    players = [agent.start(), agent.start()]
    for cue, player in enumerate(players):
        player.act([1 + cue])
    with pytest.raises(dqnx.InputError, match="allows no action"):
        players[0].act([0], mask=[0, 0])
    assert [player.act([0]) for player in players] == [0, 1]
    assert agent.start().act([1], mask=[0, 1]) == 1
