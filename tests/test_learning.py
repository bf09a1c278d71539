"""The parts of the learner, against sums by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
import stored
from gymnasium import spaces
from helpers import array, close, same_weights, train

import dqnx
from dqnx.learning import bellman
from dqnx.learning.augment import Shifts, shifted
from dqnx.model import scaling
from dqnx.run import build
from dqnx.settings import Settings
from dqnx.settings.schedule import Ramp


def test_td_targets_and_errors():
    assert dqnx.td_target(2, 0.9, [4, 7, 1]) == pytest.approx(8.3)
    assert dqnx.td_error(dqnx.td_target(2, 0.9, [4, 7, 1], terminated=True), 5) == -3
    assert dqnx.double_td_target(0, 1, [6, 5], [4, 8]) == 4
    assert dqnx.td_target(0, 0.9, [-np.inf, 1, 2]) == pytest.approx(1.8)
    assert dqnx.td_target([1, 1], 0.5, [[2, 4], [2, 4]], [False, True]).tolist() == [3, 1]
    assert bellman.greedy(array(-np.inf, 2, 2)).tolist() == [0, 1, 0]


def test_no_gradient_flows_through_the_target():
    assert jax.grad(lambda q: dqnx.td_target(1.0, 0.9, q))(array(1, 2)).tolist() == [0, 0]


def test_munchausen_by_hand():
    # With τ = 1, π(·|s) = (1/4, 3/4) and π(·|s′) = (1/2, 1/2).
    now, following = array(0, np.log(3)), array(2, 2)
    ahead = bellman.Lookahead(following, array(0, 99), now, 1, 0.5, 1.0)
    weights, bonus = bellman.Munchausen(0.9, 1.0, double=False)(ahead)
    close(weights, [0.5, 0.5])
    close(bonus, 0.9 * np.log(0.75) + 0.5 * np.log(2), rtol=1e-5)
    weights, bonus = bellman.Munchausen(0.9, 1.0, double=True)(ahead._replace(action=0))
    close(weights, [0, 1], atol=1e-6)
    close(bonus, -0.9, rtol=1e-5)  # log(1/4) is clipped at −1


@pytest.mark.parametrize(
    ("optimizer", "clip", "direction"),
    [
        ("sgd", 0, [3, -4]),
        ("sgd", 1, [0.6, -0.8]),
        ("sgd", 10, [3, -4]),
        ("adam", 0, [1, -1]),
        ("rmsprop", 0, np.array([1, -1]) / np.sqrt(0.05 - 0.05**2)),
    ],
)
def test_first_optimizer_step(optimizer, clip, direction):
    found = first_direction((array(3), array(-4)), optimizer=optimizer, max_grad_norm=clip)
    close(np.ravel(found), direction, rtol=1e-4)


def first_direction(gradient, **settings):
    optimizer, zeros = (
        build.optimizer_of(Settings(**settings)),
        jax.tree.map(jnp.zeros_like, gradient),
    )
    return optimizer.step(zeros, optimizer.first(zeros), gradient, rate=-1.0)[0]


@pytest.mark.parametrize("size", [5, 1_000_001, 1_600_000])
def test_a_gradient_is_clipped_by_its_whole_length(size):
    gradient = (jnp.full(size, 3 / size**0.5), jnp.array([4.0]))
    close(first_direction(gradient, optimizer="sgd", max_grad_norm=1.0)[1], [0.8], rtol=1e-4)


HEIGHT, WIDTH, REACH, MAX_SHIFT = 9, 13, 2, 0.25


RANDOM = np.random.default_rng(0)


STACK = RANDOM.integers(256, size=(2, 3, HEIGHT, WIDTH, 2), dtype=np.uint8)


MOMENTS = scaling.observe(scaling.no_moments(STACK.shape[2:]), STACK[0])


move = jax.jit(shifted, static_argnums=2)


@pytest.mark.parametrize(("down", "right"), [(0, 0), (1, 0), (0, -1), (2, -2), (-2, 2), (-2, -2)])
def test_a_shift_moves_all_frames_alike_and_marks_what_came_in(down, right):
    stack, moments = move(STACK, MOMENTS, MAX_SHIFT, np.float32([down, right]) / REACH)
    inside = np.zeros((HEIGHT, WIDTH), bool)
    inside[max(down, 0) : HEIGHT + min(down, 0), max(right, 0) : WIDTH + min(right, 0)] = True
    before = np.asarray(scaling.standardize(MOMENTS, STACK))
    after = np.asarray(scaling.standardize(moments, stack))
    expected = np.roll(before, (down, right), (2, 3))
    np.testing.assert_allclose(after[:, :, inside], expected[:, :, inside], atol=1e-5)
    unmarked = (after - ~inside[..., None]).reshape(6, -1)
    np.testing.assert_allclose(np.sort(unmarked), np.sort(before.reshape(6, -1)), atol=1e-5)


def test_every_shift_within_reach_is_equally_likely_in_its_share_of_updates():
    dot = np.zeros((1, 1, HEIGHT, WIDTH, 1), np.uint8)
    dot[..., 4, 6, :] = 1
    shifts = Shifts(MAX_SHIFT, Ramp(0.5, 0.5)).draw(jax.random.key(0), 20_000, 0)
    seen = jax.vmap(lambda shift: move(dot, None, MAX_SHIFT, shift)[0])(shifts).mean(0).squeeze()
    expected = np.zeros((HEIGHT, WIDTH))
    expected[2:7, 4:9] = 0.5 / 25
    expected[4, 6] += 0.5
    np.testing.assert_allclose(seen, expected, rtol=0.2)


def test_the_share_waits_and_then_rises():
    def share(**settings):
        return build.augmentation_of(Settings(max_shift=0.1, shifted_share=0.5, **settings)).share

    late = share(shift_starts=100)
    assert [late.at(step) for step in (0, 100, 150, 200, 900)] == [0, 0, 0.25, 0.5, 0.5]
    assert share().at(0) == 0.5


def test_an_image_too_small_for_a_whole_pixel_stays():
    assert shifted(STACK, MOMENTS, 0.1, np.ones(2))[0] is STACK


class Pixel(probes.Probe):
    """One lit pixel, in one of two neighbouring places: the place names the paying action."""

    observation_space = spaces.Box(0, 255, (28, 28), np.uint8)
    action_space = spaces.Discrete(2)

    def begin(self):
        self.place = self.np_random.integers(2)
        image = np.zeros((28, 28), np.uint8)
        image[13, 13 + self.place] = 255
        return image, {}

    def move(self, action):
        reward = float(action == self.place)
        return self.begin()[0], reward, True, False, {}


@pytest.mark.slow
def test_the_default_learns_exact_places_while_it_shifts():
    run = train(Pixel, steps=3000, shift_starts=0, eval_every=0, buffer_size=3000)
    assert dqnx.evaluate(run.last, Pixel, episodes=20).mean == 1


@pytest.mark.parametrize(
    ("schedule", "late", "early"),
    [
        ("shift_starts", 10**6, 0),
        ("temperature_starts", 10**6, 0),
        ("n_steps_period", 10**6, 100),
        ("forget_first", 0, 500),
    ],
)
@pytest.mark.slow
def test_each_schedule_of_the_pixel_default_reaches_the_run(schedule, late, early):
    def learned(value):
        settings = {"steps": 768, "buffer_size": 800, "net_arch": [8], "conv_arch": [2, 4, 4]}
        settings |= {"shifted_share": 1, "shift_starts": 10**6, "n_steps_greedy": False}
        settings |= {"epsilon_steps": 1, "held_actions": 0, "eval_every": 0, "num_envs": 4}
        return train(stored.RUNS["pixels"][0], **settings | {schedule: value}).last

    assert not same_weights(learned(late), learned(early))
