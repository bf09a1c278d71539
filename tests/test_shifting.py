import jax
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import train

import dqnx
from dqnx.learning import pace as schedules
from dqnx.learning.augment import draw_shifts, shifted
from dqnx.model import scaling
from dqnx.settings import Settings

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
    shifts = draw_shifts(jax.random.key(0), 20_000, 0.5)
    seen = jax.vmap(lambda shift: move(dot, None, MAX_SHIFT, shift)[0])(shifts).mean(0).squeeze()
    expected = np.zeros((HEIGHT, WIDTH))
    expected[2:7, 4:9] = 0.5 / 25
    expected[4, 6] += 0.5
    np.testing.assert_allclose(seen, expected, rtol=0.2)


def test_the_share_waits_and_then_rises():
    s = Settings(shifted_share=0.5, shift_starts=100)
    shares = [schedules.shifted_share(s, step) for step in (0, 100, 150, 200, 900)]
    assert shares == [0, 0, 0.25, 0.5, 0.5]
    assert schedules.shifted_share(Settings(shifted_share=0.5), 0) == 0.5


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


def test_the_default_learns_exact_places_while_it_shifts():
    run = train(Pixel, steps=3000, shift_starts=0, eval_every=0, buffer_size=3000)
    assert dqnx.evaluate(run.last, Pixel, episodes=20).mean == 1
