"""How each part of an observation is read, and that nothing in it is lost."""

import functools

import jax
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from helpers import QUICK, quick, train
from hypothesis import given, settings
from hypothesis import strategies as st

import dqnx
from dqnx.model import outliers, scaling
from dqnx.model.symbols import one_hot_of, planes_of
from dqnx.spaces import kind_of, parts_of

NOISE = np.random.default_rng(0).random(100_000)


def first(space, highest):
    values = np.resize(NOISE, space.shape) * highest
    return (values if highest <= 1 and space.dtype.kind == "f" else values.round()).astype(
        space.dtype
    )


@pytest.mark.parametrize(
    ("space", "highest", "role", "kind"),
    [
        (Box(-1e10, 1e10, (30, 16)), 100, "numbers", "vector"),
        (Box(0, 1, (100, 16)), 1, "numbers", "vector"),
        (Box(0, 1, (32, 32)), 1, "numbers", "vector"),
        (Box(0, 1, (4, 5, 5)), 1, "numbers", "vector"),
        (Box(-np.inf, np.inf, (4, 64, 64)), 1, "numbers", "vector"),
        (Box(0, 10**6, (10, 10), int), 3, "numbers", "vector"),
        (Box(0, 255, (100, 16), np.uint8), 255, "numbers", "vector"),
        (spaces.MultiBinary((100, 16)), 1, "numbers", "vector"),
        (Box(-1, 1, (3, 3), np.int8), 1, "symbols", "vector"),
        (Box(0, 3, (8, 8), int), 3, "board", "grid"),
        (Box(0, 3, (8, 8)), 3, "board", "grid"),
        (Box(0, 7, (20, 10), np.uint8), 7, "board", "grid"),
        (Box(0, 4, (40, 40), int), 4, "board", "grid"),
        (Box(0, 255, (7, 7, 3), np.uint8), 10, "board", "grid"),
        (Box(0, 255, (25, 25, 3), np.uint8), 10, "board", "grid"),
        (Box(0, 1, (10, 10, 4), bool), 1, "board", "grid"),
        (Box(0, 255, (16, 16, 3), np.uint8), 255, "image", "pixels"),
        (Box(0, 255, (32, 32, 1), np.uint8), 0, "image", "pixels"),
        (Box(0, 255, (4, 128, 64), np.uint8), 255, "image", "pixels"),
        (Box(0, 1, (84, 84)), 1, "image", "pixels"),
        (Box(0, 1, (3, 32, 32)), 1, "image", "pixels"),
    ],
    ids=str,
)
def test_what_a_box_is_taken_for(space, highest, role, kind):
    parts = parts_of(space, first=first(space, highest))
    assert (parts[0].role, kind_of(parts)) == (role, kind)


@pytest.mark.slow
def test_read_as_names_keys_and_the_first_lines_say_what_was_decided(capsys):
    inner = spaces.Dict(map=Box(0, 3, (6, 6), int), view=Box(0, 1, (8, 8)))
    space = spaces.Dict(day=spaces.Discrete(7), floor=Box(1, 9, (), int), world=inner)
    read_as = {"day": "numbers", "floor": "symbols", "world": {"view": "image"}}
    run = dqnx.train(lambda: probes.Cue(space), read_as=read_as, steps=640, num_envs=4)
    # A slow start, such as a GPU's, first says that it is preparing.
    lines = [line for line in capsys.readouterr().err.splitlines() if " s  preparing" not in line]
    assert lines[1:6] == [
        "Reading observation['day'] as 1 number.",
        "Reading observation['floor'] as 1 symbol of up to 9 values.",
        "Reading observation['world']['map'] as a board of 6×6 symbols, with 4 codes.",
        "Reading observation['world']['view'] as an image of 8×8.",
        "The default for grids, on 4 copies of the env.",
    ]
    assert run.settings.read_as["world.view"] == "image"


def test_beside_a_picture_a_board_is_not_pooled_or_shrunk():
    space = spaces.Dict(a=Box(0, 2, (12, 12), int), b=Box(0, 255, (40, 40), np.uint8))
    agent = dqnx.Learner(space, spaces.Discrete(2), max_image_size=10, buffer_size=64).agent
    ends = {name: type(each[-1]).__name__ for name, each in agent.network.torso.branches.items()}
    assert ends == {"image0": "Flatten", "image1": "LineMaxima"}
    assert agent.model.shapes == {"image0": (12, 12, 2), "image1": (10, 10, 1)}


def window(bit, draws):
    rows = draws.uniform(1e6, 5e6, (12, 16))
    rows[-1, 1] = bit
    return rows


def spiking(bit, draws, share=0.03, spike=-1e7):
    return [spike if draws.random() < share else (2 * bit - 1) * draws.uniform(0.2, 1)]


@pytest.mark.parametrize(
    ("space", "show", "least"),
    [
        (Box(-1e10, 1e10, (12, 16)), window, 0.97),
        (Box(0, 2e12, (1,), np.float64), lambda bit, _: [1.7e12 + bit], 1),
        (Box(0, 2e9, (1,)), lambda bit, _: np.array([1.7e9 + bit]), 1),
        (Box(0, 2**59, (1,), np.int64), lambda bit, _: [2**58 + 12345 + bit], 1),
        (Box(0, 2**31 - 1, (1,), np.int32), lambda bit, _: np.int32([100_000_001 + bit]), 1),
        (Box(-np.inf, np.inf, (1,)), spiking, 0.95),
        (spaces.Discrete(100_000), lambda bit, draws: 251 * draws.integers(20) + 70_000 * bit, 1),
    ],
    ids=["window", "timestamps", "sloppy", "ids", "int32", "spikes", "many"],
)
@pytest.mark.slow
def test_the_default_finds_a_bit_that_is_easily_lost(space, show, least):
    make = functools.partial(probes.Guess, space, show)
    agent = train(make, steps=5000, eval_every=0).last
    assert dqnx.evaluate(agent, make, episodes=300).mean >= least


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([0.001, 0.02, 0.06]), st.sampled_from([1e4, -1e12]))
def test_wild_readings_do_not_move_the_statistics(seed, share, spike):
    draws = np.random.default_rng(seed)
    clean = np.stack([draws.normal(5, 2, 6400), draws.random(6400) < 0.002], -1).astype("f4")
    wild = clean.copy()
    wild[(draws.random(6400) < share) | (np.arange(6400) < 12), 0] = spike
    moments = follow(wild.reshape(100, 64, 2))
    assert abs(moments.mean[0] - 5) < 1.5 and 1 < np.sqrt(moments.variance[0]) < 6
    np.testing.assert_allclose(moments.variance[1], clean[:, 1].var(), rtol=1e-3)


@jax.jit
def follow(batches):
    def add(state, batch):
        distances, moments, batch = outliers.screen(*state, batch)
        return (distances, scaling.observe(moments, batch)), None

    return jax.lax.scan(add, (outliers.no_distances(2), scaling.no_moments((2,))), batches)[0][1]


def test_each_code_has_a_plane_and_other_values_lie_between():
    (board,) = parts_of(Box(0, 255, (7, 7), np.uint8), first=np.eye(7) * 9)
    planes = planes_of(board)(np.uint8([[0], [1], [15], [75], [255]]), np)
    np.testing.assert_array_equal(
        planes[:, [0, 14, 15]], [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0.75, 0.25], [0, 0, 1]]
    )
    assert planes.sum(-1).tolist() == [0, 1, 1, 1, 1]


def test_very_many_symbols_take_few_inputs_and_stay_apart():
    one_hot = one_hot_of(parts_of(spaces.Discrete(100_000, start=-7)))
    inputs = one_hot(np.arange(-7, 99_993, 9)[:, None])
    assert inputs.shape[1] < 1000 and (inputs.sum(-1) == 4).all()
    assert len({row.tobytes() for row in inputs}) == len(inputs)


class Cells(probes.Probe):
    """Fill three cells. The mask is part of the observation."""

    observation_space = spaces.Dict(left=spaces.Discrete(4), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def begin(self):
        self.free = np.ones(3, np.int8)
        return {"left": 3, "action_mask": self.free.copy()}, {}

    def move(self, action):
        assert self.free[action], "a masked action was played"
        self.free[action] = 0
        seen = {"left": self.free.sum(), "action_mask": self.free.copy()}
        return seen, 1, not self.free.any(), False, {}


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.slow
def test_a_mask_in_the_observation_is_obeyed(stack, tmp_path):
    agent = quick(Cells, steps=200, eval_every=100, frame_stack=stack).agent
    masks = np.eye(3, dtype=np.int8)
    if stack > 1:
        masks = np.stack([1 - masks, masks], 1)
    batch = {"left": np.ones(masks.shape[:-1], int), "action_mask": masks}
    assert agent.act(batch).tolist() == [0, 1, 2]
    assert agent.act({key: value[2] for key, value in batch.items()}) == 2
    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "cells.onnx"))
    assert session.run(["action"], batch)[0].tolist() == [0, 1, 2]
    learner = dqnx.Learner(Cells.observation_space, Cells.action_space, **QUICK)
    assert {learner.act({"left": 1, "action_mask": [0, 1, 0]}) for _ in range(20)} == {1}


def test_a_mask_of_another_length_is_refused_with_the_cure():
    with pytest.raises(dqnx.InputError, match=r'read_as=\{"action_mask": "numbers"\}'):
        dqnx.Learner(Cells.observation_space, spaces.Discrete(5))
    learner = dqnx.Learner(
        Cells.observation_space, spaces.Discrete(5), read_as="action_mask=numbers"
    )
    assert learner.agent.q_values({"left": 0, "action_mask": [0, 0, 0]}).shape == (5,)


@pytest.mark.parametrize(
    ("space", "good", "bad", "words"),
    [
        (spaces.Discrete(5), 0, 7, "holds 7, and its space says 0 to 4"),
        (Box(0, 3, (6, 6), int), 1, -1, "holds -1, and its space says 0 to 3"),
        (Box(0, 255, (30, 30), np.uint8), 1.0, 0.5, "not bytes"),
        (Box(0, 1, (2,)), 0.0, 1e20, r"Entry 0 of observation is 1e\+20"),
        (Cells.observation_space["action_mask"], 1, 0, "allows no action"),
    ],
    ids=["symbol", "code", "byte", "size", "mask"],
)
@pytest.mark.slow
def test_a_compiled_env_gets_the_errors_of_a_python_one(space, good, bad, words):
    masked = isinstance(space, spaces.MultiBinary)

    def seen(t, xp):
        values = xp.full(space.shape, xp.where(t == 3, bad, good))
        return {"action_mask": values} if masked else values

    class Compiled(dqnx.CompiledEnv):
        observation_space = spaces.Dict(action_mask=space) if masked else space
        action_space = spaces.Discrete(3)

        def reset(self, key):
            return 0, seen(0, jax.numpy)

        def step(self, t, action, key):
            return t + 1, seen(t + 1, jax.numpy), 0.0, False, False

    class Python(probes.Probe):
        observation_space, action_space = Compiled.observation_space, Compiled.action_space

        def begin(self):
            return seen(0, np), {}

        def move(self, action):
            return seen(self.t, np), 0.0, False, False, {}

    for env in Python, Compiled:
        with pytest.raises(dqnx.RunError, match=f"At step 3, env 0: .*{words}"):
            quick(env, conv_arch=[2, 3, 3], buffer_size=16)
