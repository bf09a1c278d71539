import gymnasium as gym
import jax
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import QUICK, quick, train
from hypothesis import given, settings
from hypothesis import strategies as st

import dqnx
from dqnx.model.host import HostQ
from dqnx.model.model import model_of
from dqnx.spaces import Layout, kind_of, parts_of
from dqnx.spaces.action_spaces import actions_of

sizes = st.integers(2, 4)
leaves = st.one_of(
    st.builds(spaces.Discrete, sizes, start=st.integers(-3, 3)),
    st.builds(
        lambda n: spaces.MultiDiscrete(n, start=[-1] * len(n)),
        st.lists(sizes, min_size=1, max_size=3),
    ),
    st.builds(spaces.MultiBinary, st.sampled_from([3, (2, 2), (6, 6)])),
    st.builds(
        lambda shape, dtype: spaces.Box(0, {"bool": 1, "uint8": 255}.get(dtype, 9), shape, dtype),
        st.sampled_from([(), (3,), (2, 3), (2, 2, 2), (9, 7), (3, 8, 8), (8, 8, 3), (2, 6, 6, 3)]),
        st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint8", "bool"]),
    ),
)
observation_spaces = st.recursive(
    leaves,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("abc"), inner, min_size=1))
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(observation_spaces)
def test_frames_keep_every_value_one_at_a_time_and_in_batches(space):
    layout = Layout(parts_of(space), actions_of(spaces.Discrete(3), dqnx.Settings()), masked=True)
    space.seed(0)
    samples, mask = [space.sample() for _ in range(3)], np.array([True, False, True])
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *samples)
    rows = layout.rows(batch, mask, layout.lead_of(batch))
    assert rows.tobytes() == b"".join(layout.encode(sample, mask) for sample in samples)
    bare = Layout(layout.parts, layout.actions)
    assert bare.encode(samples[0]) == bare.rows(samples[0], None, ()).tobytes()
    fields = layout.decode(rows[0])
    assert fields.pop("mask").tolist() == [1, 0, 1]
    found, expected = (
        np.sort(np.concatenate([np.ravel(leaf).astype("f4") for leaf in jax.tree.leaves(tree)]))
        for tree in (fields, samples[0])
    )
    np.testing.assert_array_equal(found, expected)


@settings(max_examples=8)
@given(observation_spaces, st.sampled_from([1, 2]))
@pytest.mark.slow
def test_generated_spaces_train_unwrapped(tmp_path_factory, space, stack):
    def make():
        return probes.Cue(space)

    folder = tmp_path_factory.mktemp("run")
    quick(
        make, steps=600, learning_rate=3e-3, scale_observations=True, frame_stack=stack, out=folder
    )
    agent = dqnx.load(folder)
    assert dqnx.evaluate(agent, make, episodes=10).mean == 1
    env = dqnx.make_env(make, agent=agent)
    assert env.step(agent.act(env.reset(seed=0)[0]))[1] == 1


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), 6),
        (spaces.MultiBinary(3), 8),
    ],
)
def test_action_spaces(space, count):
    agent = quick(lambda: probes.Cue(spaces.Discrete(2), space), steps=800).last
    env = probes.Cue(spaces.Discrete(2), space)
    np.testing.assert_array_equal(agent.act(np.array(env.cues)), env.answers)
    assert agent.q_values(0).shape == (count,) and space.contains(agent.act(0))
    actions = actions_of(space, dqnx.Settings())
    assert [actions.index(actions.action(index)) for index in range(count)] == list(range(count))


def test_key_order_and_loose_types_do_not_matter():
    members = [("b", spaces.Discrete(2)), ("a", spaces.Box(-np.inf, np.inf, (2,), np.float64))]
    one, other = (
        dqnx.Learner(spaces.Dict(m), spaces.Discrete(2), preset="vanilla").agent
        for m in (members, members[::-1])
    )
    expected = one.q_values({"a": np.array([1.0, 2.0]), "b": np.int8(1)})
    np.testing.assert_array_equal(other.q_values({"b": 1, "a": [1, 2]}), expected)
    assert one.q_values({"b": np.zeros(0, int), "a": np.zeros((0, 2))}).shape == (0, 2)


@pytest.mark.parametrize(
    ("shape", "high", "dtype", "kind", "stored"),
    [
        ((3, 64, 48), 255, np.uint8, "pixels", 3 * 64 * 48),
        ((64, 48, 3), 1, np.float32, "pixels", 3 * 64 * 48 * 4),
        ((10, 10, 4), 1, bool, "grid", 400),
        ((5, 5), 1, np.float32, "vector", 100),
    ],
)
def test_kinds_and_bytes_stored(shape, high, dtype, kind, stored):
    parts = parts_of(spaces.Box(0, high, shape, dtype))
    assert (
        kind_of(parts),
        Layout(parts, actions_of(spaces.Discrete(2), dqnx.Settings())).nbytes,
    ) == (kind, stored)


def test_an_image_is_scaled_once_in_either_channel_order():
    image = np.random.default_rng(0).integers(256, size=(12, 10, 3), dtype=np.uint8)
    forms = [(image, 255), (np.moveaxis(image, -1, 0), 255), (np.float32(image / 255), 1)]
    shared = {"preset": "vanilla", "buffer_size": 10, "net_arch": [8], "conv_arch": [4, 3, 1]}
    shared["read_as"] = "image"
    q = [
        dqnx.Learner(
            spaces.Box(0, high, x.shape, x.dtype), spaces.Discrete(2), **shared
        ).agent.q_values(x)
        for x, high in forms
    ]
    np.testing.assert_allclose(q[1:], [q[0]] * 2, atol=1e-6)


@pytest.mark.parametrize("wrong", [-2, 3, 0.5])
def test_a_symbol_outside_its_space_is_named_alone_and_in_a_batch(wrong):
    space = spaces.MultiDiscrete([2, 4], start=[0, -1])
    agent = dqnx.Learner(space, spaces.Discrete(2), **QUICK).agent
    assert agent.act(np.array([[0, -1], [1, 2]], np.int8)).shape == (2,)
    for seen in ([1, wrong], [[0, -1], [1, wrong]]):
        with pytest.raises(dqnx.InputError, match=f"holds {wrong}, and its space says -1 to 2"):
            agent.act(seen)


class OldStep(probes.Probe):
    def move(self, action):
        return probes.ZERO, 0, False, {}


class OldReset(probes.Probe):
    def reset(self):
        return probes.ZERO


class WrongShape(probes.Constant):
    observation_space = spaces.Box(0, 1, (3,))


def with_spaces(seen, actions=probes.Probe.action_space):
    return type("Env", (probes.Constant,), {"observation_space": seen, "action_space": actions})


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (with_spaces(spaces.Discrete(2), spaces.Box(0, np.inf)), "have no bounds"),
        (OldStep, "old gym API"),
        (lambda: gym.wrappers.TimeLimit(OldStep(), 5), "old gym API"),
        (OldReset, "old gym API"),
        (WrongShape, r"shape \(1,\), and its space says \(3,\)"),
        (with_spaces(spaces.Text(4)), "Text space"),
        (
            with_spaces(spaces.Dict(x=spaces.Discrete(2), say=spaces.Text(4))),
            r"'say'.*FilterObservation\(\['x'\]\)",
        ),
        (with_spaces(spaces.Discrete(2), spaces.MultiBinary(5000)), "not 1 to 4,096"),
        (lambda shared=probes.Constant(): shared, "same env twice"),  # noqa: B008
        (lambda: None, "An env has reset, step"),
    ],
)
def test_envs_that_cannot_work_are_refused_and_leave_no_run(env, words, tmp_path):
    with pytest.raises(dqnx.InputError, match=words):
        train(env, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir() if file.name != ".lock"] == []


@settings(max_examples=12)
@given(
    space=observation_spaces.filter(lambda space: kind_of(parts_of(space)) == "vector"),
    switches=st.fixed_dictionaries(
        {name: st.booleans() for name in ("normalize", "dueling", "scale_observations", "noisy")}
    ),
    head=st.sampled_from(["scalar", "quantile"]),
    stack=st.integers(1, 2),
)
def test_numpy_and_jax_give_the_same_q(space, switches, head, stack):
    layout = Layout(parts_of(space), actions_of(spaces.Discrete(3), dqnx.Settings()), masked=True)
    s = dqnx.Settings(**switches, head=head, frame_stack=stack, scale_values=True, net_arch=(8, 8))
    model, generator = model_of(layout, s, None), np.random.default_rng(0)
    shapes = jax.eval_shape(model.new_policy, jax.random.key(0))
    policy = jax.tree.map(lambda x: np.float32(generator.normal(size=x.shape)), shapes)
    policy = policy._replace(scaling=jax.tree.map(np.abs, policy.scaling))
    masks = generator.random((4 * stack, 3)) < 0.7
    stacks = b"".join(layout.encode(space.sample(), mask) for mask in masks)
    expected = model.compiled_q(policy, model.as_stacks(stacks))
    for rows in (1, 4):
        found = HostQ(model, policy)(stacks[: len(stacks) * rows // 4])
        np.testing.assert_allclose(found, expected[:rows], rtol=1e-3, atol=1e-4)
