"""Actions of several dimensions, and continuous ones."""

import itertools

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import QUICK, assert_resumes_exactly, close, quick, same_weights, train
from hypothesis import given
from hypothesis import strategies as st

import dqnx
from dqnx.spaces.action_spaces import actions_of

ROWS = {"max_joint_actions": 0}
NESTED = spaces.Dict(
    move=spaces.Box(-2, 2, (2,)),
    gear=spaces.Discrete(3, start=1),
    more=spaces.Tuple([spaces.MultiBinary(4), spaces.MultiDiscrete([2, 4])]),
)
LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[0, 5]]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 3, (), np.float64),
        spaces.Box(np.float32([0, 2]), np.float32([0.1, 2])),
        spaces.Box(0, 1000, (1,), np.int32),
        spaces.Box(-2, 2, (1,), np.int8),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("ba"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=3,
)


class Orders(probes.Probe):
    """One step. Each dimension pays its own choice, but choice 2 is masked in the first."""

    action_space = spaces.MultiDiscrete([3, 2, 4])
    MASK = (np.int8([1, 1, 0]), np.int8([1, 1]), np.int8([1, 1, 1, 1]))

    def begin(self):
        return probes.ZERO, {"action_mask": self.MASK}

    def move(self, action):
        assert action[0] != 2
        return probes.ZERO, float(action.sum()), self.t == 2, False, {"action_mask": self.MASK}


class Aim(probes.Probe):
    """Pays for an action near a tenth of the way to the side that it shows."""

    action_space = spaces.Box(-1, 1, (2,))

    def begin(self):
        self.side = self.np_random.choice([-1.0, 1.0])
        return np.float32([self.side]), {}

    def move(self, action):
        assert self.action_space.contains(action)
        missed = abs(action[0] - self.side / 10) + abs(action[1] - 1)
        return np.float32([self.side]), -float(missed), self.t == 3, False, {}


class JaxOrders(dqnx.CompiledEnv):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (1,)))

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, state, action, key):
        return state, jnp.zeros(1), action["a"] - action["b"][0], True, False


@given(SPACES, st.sampled_from([0, 1 << 20]), st.integers(0, 99))
def test_every_index_is_an_action_of_the_space_and_comes_back(space, joint, seed):
    actions = actions_of(space, dqnx.Settings(max_joint_actions=joint, bin_power=2))
    indices = actions.best(np.random.default_rng(seed).random((3, actions.count)))
    batch = actions.actions(indices)
    for row, index in enumerate(indices.tolist()):
        action = actions.action(index)
        assert space.contains(action)
        assert actions.index(action) == index
        np.testing.assert_equal(jax.tree.map(lambda x, row=row: x[row], batch), action)
    assert (actions.taken(indices).sum(-1) == actions.rows).all()


def test_bins_are_even_when_given_and_finer_near_zero_by_default():
    def values(**settings):
        agent = train(Aim, steps=512, eval_every=0, **settings).last
        return agent.model.layout.actions.values[0]

    close(values(bins=5), [-1, -0.5, 0, 0.5, 1])
    usual = np.array(values())
    assert (usual[0], usual[-1], 0 in usual) == (-1, 1, True)
    assert usual[usual > 0].min() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("head", ["scalar", "quantile", "categorical"])
def test_rows_learn_the_value_of_the_best_allowed_combination(head):
    agent = quick(Orders, head=head, dueling=True, gamma=0.5, **ROWS).last
    assert agent.act([0], Orders.MASK).tolist() == [1, 1, 3]
    q = agent.q_values([0], Orders.MASK)
    assert (q.shape, q[2]) == ((9,), -np.inf)
    if head == "scalar":
        # Half of the steps end the episode, which the observation does not show: Q = 5 + Q / 4.
        close(q[[1, 4, 8]].mean(), 20 / 3, atol=0.4)


@pytest.mark.slow
def test_the_default_learns_small_actions_and_extreme_ones_and_resumes(tmp_path):
    assert_resumes_exactly(Aim, tmp_path, 1000, steps=2000, eval_every=0)
    run = dqnx.resume(tmp_path, env=Aim, steps=8000, progress=False)
    # Q is the mean of two rows. Returns that ran on through held actions would make this 1.6.
    close(np.ptp(run.last.q_values([1])[:7]) / 2, 1.09, atol=0.25)
    close(run.last.act([[-1], [1]]), [[-0.1, 1], [0.1, 1]], atol=0.05)


def test_a_mask_for_each_combination_keeps_the_joint_table():
    class Pairs(probes.Probe):
        action_space = spaces.MultiDiscrete([9, 9])

        def action_masks(self):
            return np.eye(9).ravel()

        def move(self, action):
            assert action[0] == action[1]
            return probes.ZERO, 0.0, True, False, {}

    assert train(Pairs, steps=512, eval_every=0).last.q_values([0]).shape == (81,)
    with pytest.raises((dqnx.InputError, dqnx.RunError), match="max_joint_actions=81"):
        train(Pairs, steps=512, **ROWS)


def test_a_row_with_nothing_allowed_is_refused():
    agent = quick(Orders, steps=64, **ROWS).last
    with pytest.raises(dqnx.InputError, match="allows no action"):
        agent.act([0], [1, 1, 1, 0, 0, 1, 1, 1, 1])


@pytest.mark.slow
def test_a_compiled_env_takes_a_dict_of_actions():
    run = quick(JaxOrders, steps=1500, eval_every=1500, **ROWS)
    assert run.agent.score == 3


@pytest.mark.slow
def test_workers_change_nothing():
    one, other = (quick(Orders, steps=200, num_envs=2, workers=n, **ROWS).last for n in (0, 2))
    assert same_weights(one, other)


@pytest.mark.slow
@pytest.mark.parametrize("joint", [0, 1 << 20])
def test_files_and_onnx_keep_nested_actions(joint, tmp_path):
    space, settings = spaces.Box(-1, 1, (3,)), QUICK | {"max_joint_actions": joint, "bins": 3}
    settings |= {"dueling": True, "bin_detail": 0.5}
    learner = dqnx.Learner(space, NESTED, num_envs=2, **settings)
    seen = np.random.default_rng(0).uniform(-1, 1, (40, 2, 3)).astype(np.float32)
    for now, following in itertools.pairwise(seen):
        actions = learner.act(now)
        assert gym.vector.utils.batch_space(NESTED, 2).contains(actions)
        learner.observe(now, actions, actions["gear"], following, [False, False])
    learner.save(tmp_path / "learner")
    agent = dqnx.Learner.load(tmp_path / "learner").agent
    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "agent.onnx"))
    names = ["action.gear", "action.more.0", "action.more.1", "action.move"]
    exported = session.run(names, {"observation": seen[:, 0]})
    np.testing.assert_equal(exported, jax.tree.leaves(learner.agent.act(seen[:, 0])))
    (q,) = session.run(["q_values"], {"observation": seen[:, 0]})
    close(q, agent.q_values(seen[:, 0]), atol=1e-4)
    close(q[0], agent.q_values(seen[0, 0]), atol=1e-4)


@pytest.mark.slow
def test_many_rows_keep_q_within_what_can_be_earned():
    """No step has the best choice in all of thirty rows, yet the target does."""

    class Switches(probes.Probe):
        action_space = spaces.MultiDiscrete([5] * 30)

        def move(self, action):
            return probes.ZERO, 1 + action.mean() / 4, False, self.t == 50, {}

    agent = train(Switches, steps=20_000, gamma=0.9, epsilon_end=0.3, eval_every=0).last
    close(agent.q_values([0]).max(), 20, rtol=0.1)
    assert agent.act([0]).mean() > 3.5


@pytest.mark.parametrize(
    ("env", "line"), [(Aim, "cut into 5 values"), (Orders, "3 dimensions has its own row")]
)
def test_the_first_lines_say_how_actions_are_chosen(env, line, capsys):
    quick(env, progress=True, **ROWS)
    assert line in capsys.readouterr().err
