import itertools

import gymnasium as gym
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import QUICK, quick, same_weights, train

import dqnx
from dqnx.model.layers import LineMaxima

HEADS = ["scalar", "categorical", "quantile", "implicit"]
SWITCHES = ["double", "dueling", "noisy", "prioritized", "munchausen", "n_steps", "scale_values"]
# These rows put every pair of settings in all their states.
COMBINATIONS = [
    {"head": HEADS[index // 2]}
    | {name: int(bit) + (name == "n_steps") for name, bit in zip(SWITCHES, bits, strict=True)}
    for index, bits in enumerate(
        ["1111111", "0000000", "1110000", "0001111", "1001100", "0110011", "0101010", "1010101"]
    )
]


def test_the_combinations_cover_every_pair():
    for one, other in itertools.combinations(["head", *SWITCHES], 2):
        seen = {(row[one], row[other]) for row in COMBINATIONS}
        assert len(seen) == len({a for a, _ in seen}) * 2, (one, other)


class Everything(probes.Probe):
    """A picture beside a symbol and a vector, with a mask: the symbol names the paying action."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (8, 8, 1), np.uint8),
        cue=spaces.Discrete(2),
        time=spaces.Box(0, 2, (1,)),
    )
    action_space = spaces.Discrete(3)

    def begin(self):
        self.cue = self.np_random.integers(2)
        seen = {"picture": np.full((8, 8, 1), 9 * self.t), "cue": self.cue, "time": [self.t]}
        return seen, {"action_mask": [1, 1, 0]}

    def move(self, action):
        assert action < 2
        reward = float(action == self.cue)
        seen, info = self.begin()
        return seen, reward, self.t == 2, False, info


@pytest.mark.parametrize("switches", COMBINATIONS, ids=str)
@pytest.mark.slow
def test_variants_combine_learn_and_resume_exactly(switches, tmp_path):
    settings = switches | {"steps": 1200, "conv_arch": [4, 4, 4], "learning_rate": 3e-3}
    settings |= {"max_shift": 0.25, "pool_lines": True} if switches["double"] else {}
    whole = quick(Everything, **settings)
    assert dqnx.evaluate(whole.last, Everything, episodes=20).mean == 2
    quick(Everything, **settings | {"steps": 501}, out=tmp_path)
    resumed = dqnx.resume(tmp_path, env=Everything, steps=1200, progress=False)
    assert same_weights(dqnx.load(tmp_path / "last.safetensors"), whole.last)
    assert resumed.updates == whole.updates


@pytest.mark.parametrize("head", HEADS[1:])
@pytest.mark.slow
def test_distributional_heads_recover_a_two_point_return(head):
    agent = quick(probes.Coin, head=head, scale_values=True, epsilon_end=1).last
    returns, chances = agent.distribution([0])
    for point in (0, 10):
        assert chances[0][np.abs(returns[0] - point) < 1].sum() == pytest.approx(0.5, abs=0.1)
    assert chances[1][np.abs(returns[1] - 2) < 0.5].sum() > 0.95
    np.testing.assert_allclose(agent.q_values([0]), [5, 2], atol=0.5)


@pytest.mark.parametrize("head", HEADS[1:])
@pytest.mark.parametrize("reward", [1e-3, -1000])
def test_heads_need_no_tuning_to_the_rewards(head, reward):
    run = quick(probes.Constant, env_kwargs={"reward": reward}, head=head, scale_values=True)
    np.testing.assert_allclose(run.last.q_values([0]), 10 * reward, rtol=0.05)


def test_importance_weights_remove_the_bias_of_priorities():
    class Lottery(probes.Probe):
        def move(self, action):
            return probes.ZERO, 10 * (self.np_random.random() < 0.1), True, False, {}

    def mean_q(**beta):
        return quick(Lottery, prioritized=True, priority_alpha=1, **beta).last.q_values([0]).mean()

    assert mean_q(priority_beta=1) == pytest.approx(1, abs=0.3)
    assert mean_q(priority_beta=0) > 2


def test_dueling_does_not_mix_a_batch():
    agent = quick("CartPole-v1", dueling=True, steps=100).last
    batch = np.random.default_rng(0).normal(size=(5, 4))
    np.testing.assert_allclose(agent.q_values(batch)[2], agent.q_values(batch[2]), atol=1e-5)


def test_noise_explores_but_greedy_play_is_steady():
    settings = QUICK | {"noisy": True, "epsilon_start": 0, "epsilon_end": 0, "random_warmup": False}
    learner = dqnx.Learner(spaces.Box(-1, 1, (3,)), spaces.Discrete(8), **settings)
    assert len({learner.act([1, 1, 1]) for _ in range(50)}) > 1
    assert len({learner.agent.q_values([1, 1, 1]).tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize("still_weight", [0, 0.25])
def test_still_weight_fades_what_stacked_frames_share(still_weight):
    def q_values(frames, **settings):
        space, values = (
            spaces.Box(0, 1, (16, 16)),
            QUICK | {"frame_stack": 3, "read_as": "image"} | settings,
        )
        return dqnx.Learner(space, spaces.Discrete(2), **values).agent.q_values(frames)

    frames = np.random.default_rng(0).random((3, 16, 16), np.float32)
    faded = frames - (1 - still_weight) * frames.mean(0)
    found = q_values(frames, still_weight=still_weight)
    np.testing.assert_allclose(found, q_values(faded), atol=1e-6)
    assert np.abs(found - q_values(frames)).max() > 1e-4


def test_line_maxima_keep_each_channels_rows_and_columns():
    x = np.zeros((1, 2, 3, 2), np.float32)
    x[0, 1, 0, 0], x[0, 1, 2, 0], x[0, 0, 1, 1] = 5, 3, 7
    lines = [[0, 7], [5, 0], [5, 0], [0, 7], [3, 0]]
    np.testing.assert_array_equal(LineMaxima()(x), np.reshape(lines, (1, -1)))


@pytest.mark.parametrize(("init_range", "bound"), [(0, 0.5 / 4), (0.3, 0.3)])
def test_conv_init_sizes_kernels_unless_init_range_is_given(init_range, bound):
    settings = QUICK | {"conv_arch": [16, 4, 4], "conv_init": 0.5, "init_range": init_range}
    settings["read_as"] = "image"
    learner = dqnx.Learner(spaces.Box(0, 255, (16, 16), np.uint8), spaces.Discrete(2), **settings)
    conv = learner.agent.network.torso.branches["image0"][0]
    assert 0.95 * bound < np.abs(conv.kernel).max() <= bound
    assert not conv.bias.any()


@pytest.mark.slow
def test_rainbow_solves_cartpole():
    run = train("CartPole-v1", preset="rainbow", target_return=475)
    assert run.stopped_by == "target_return"
    assert dqnx.evaluate(run.agent, episodes=100).mean >= 425


def test_the_nature_network_has_its_published_size():
    space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
    learner = dqnx.Learner(space, spaces.Discrete(4), preset="nature", frame_stack=4, buffer_size=9)
    assert learner.agent.parameters == 1_686_180
