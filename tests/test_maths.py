import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dqnx
from dqnx.acting.explorers import HeldActions, epsilon_greedy
from dqnx.learning import bellman
from dqnx.learning import pace as schedules
from dqnx.learning.terms import optimizer_of
from dqnx.model import heads, scaling
from dqnx.model.layers import Dense, LineMaxima
from dqnx.settings import Settings, Task, resolve
from dqnx.xla import convolution, fusion

UNSCALED = scaling.Scaling({}, None, None)
close = np.testing.assert_allclose


def array(*values):
    return jnp.array(values, jnp.float32)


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


@pytest.mark.parametrize(("huber", "losses"), [(False, [0.25, 9]), (True, [0.125, 2.5])])
def test_scalar_losses(huber, losses):
    found, errors = heads.Scalar(huber).loss(array([1], [5]), array([1.5], [2]), None)
    assert (found.tolist(), errors.tolist()) == (losses, [0.5, 3])


@pytest.mark.parametrize(
    ("reward", "discount", "expected", "clipped"),
    [
        (0, 0, [0, 1, 0], 0),
        (0.25, 0, [0, 0.75, 0.25], 0),
        (0, 1, [0.2, 0.3, 0.5], 0),
        (0.5, 1, [0.1, 0.25, 0.65], 0.5),
    ],
)
def test_categorical_projection(reward, discount, expected, clipped):
    logits = jnp.log(array([[0.2, 0.3, 0.5], [0.8, 0.1, 0.1]]))
    labels, share = heads.Categorical(3, (-1, 1)).target(
        logits, array([1, 0]), array(reward), array(discount), UNSCALED
    )
    close(labels[0], expected, atol=1e-6)
    close(share, clipped, atol=1e-6)


def test_quantile_loss_by_hand():
    head = heads.Quantile(2, implicit=False)
    # Level 1/4 at 0 has errors 0.5 and 3; level 3/4 at 2 has −1.5 and 1.
    expected = (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 1.0 + 0.75 * 0.5) / 2
    close(head.loss(array([0, 2]), array([0.5, 3]), head.fractions())[0], [expected])


def test_quantile_gradient_matches_autodiff():
    outputs, labels = 2 * jax.random.normal(jax.random.key(0), (2, 3, 5))
    levels = heads.Quantile(5, implicit=False).fractions()

    def textbook(outputs):
        errors = labels[:, None] - outputs[..., None]
        return (jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors)).mean(-1).sum()

    found = jax.grad(lambda x: heads.quantile_huber(x, labels, levels).sum())(outputs)
    close(found, jax.grad(textbook)(outputs), atol=1e-6)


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
    rule = optimizer_of(Settings(optimizer=optimizer, max_grad_norm=clip))
    gradient = (array(3), array(-4))
    close(np.ravel(rule.update(gradient, rule.init(gradient))[0]), direction, rtol=1e-4)


def test_schedules():
    assert dqnx.linear_schedule(1.0, 0.1, 1_000_000, 250_000) == pytest.approx(0.775)
    assert dqnx.linear_schedule(1.0, 0.1, 1_000_000, 2_000_000) == 0.1
    textbook = resolve(Task("vector"), "textbook", {})
    for episode in range(0, 400, 7):
        expected = max(0.05, 0.3 * (1 - episode / 300))
        assert schedules.epsilon(textbook, 0, episode) == pytest.approx(expected)


def test_n_steps_falls_to_its_floor_unless_a_length_is_given():
    def lengths(**given):
        s = resolve(Task("pixels"), None, given)
        period = s.n_steps_period
        return [schedules.n_steps(s, step) for step in (0, period - 1, period, 3 * period, 10**9)]

    assert lengths() == [5, 5, 4, 2, 2]
    assert lengths(n_steps=3) == [3] * 5
    assert lengths(n_steps=1, n_steps_period=10) == [1] * 5


def test_epsilon_greedy_shares_under_a_mask():
    keys = jax.random.split(jax.random.key(0), 20_000)
    actions = jax.vmap(lambda key: epsilon_greedy(array(-np.inf, 1, 2, 0), 0.3, key))(keys)
    close(np.bincount(actions) / len(keys), [0, 0.1, 0.8, 0.1], atol=0.01)
    assert actions.min() == 1


@pytest.mark.parametrize(("share", "shortest", "longest"), [(0.0, 1, 20), (1.0, 50, 500)])
def test_held_actions_make_long_runs(share, shortest, longest):
    def step(memory, key):
        action, memory = HeldActions(share)(array(0, 0, -np.inf), 1.0, key, memory)
        return memory, action

    keys = jax.random.split(jax.random.key(0), 10_000)
    actions = jax.lax.scan(step, HeldActions.memory, keys)[1]
    assert actions.max() == 1
    assert shortest <= np.diff(np.flatnonzero(np.diff(actions))).max() <= longest


def test_running_moments_match_numpy():
    data = np.random.default_rng(0).normal([1000, 0, 0.1], [1, 1e-3, 0], (640, 3)).astype("f4")
    moments = scaling.no_moments((3,))
    for batch in data.reshape(10, 64, 3):
        moments = scaling.observe(moments, batch)
    close(moments.mean, data.mean(0, dtype=float), rtol=1e-4)
    close(moments.variance, data.var(0, dtype=float), rtol=1e-3)
    assert scaling.standardize(moments, data[0])[2] == 0


@pytest.mark.parametrize(("rows", "outputs"), [(16, 2), (4, 9)])
def test_dense_gradients_match_autodiff(rows, outputs):
    generator = np.random.default_rng(0)
    x, weight = generator.normal(size=(rows, 5)), generator.normal(size=(5, outputs))

    def gradients(product):
        return jax.grad(lambda *both: jnp.sin(product(*both)).sum(), (0, 1))(x, weight)

    found = gradients(lambda x, weight: Dense(weight, jnp.zeros(outputs))(x))
    for one, other in zip(found, gradients(jnp.matmul), strict=True):
        close(one, other, atol=1e-5)


@settings(max_examples=10)
@given(
    sides=st.tuples(st.integers(8, 21), st.integers(8, 21)),
    kernel=st.integers(1, 8),
    stride=st.integers(1, 4),
)
@example(sides=(12, 14), kernel=4, stride=4)
def test_fast_convolution_gradients_match_lax(sides, kernel, stride):
    generator = np.random.default_rng(0)
    images, weights = (generator.normal(size=s) for s in ((2, *sides, 3), (kernel, kernel, 3, 4)))

    def reference(images, weights, stride):
        edges = [(0, (kernel - side) % stride) for side in sides]
        return convolution.by_lax(jnp.pad(images, [(0, 0), *edges, (0, 0)]), weights, stride)

    def results(convolve):
        def value(images, weights):
            return jnp.sin(convolve(images, weights, stride)).sum()

        return jax.tree.leaves(jax.jit(jax.value_and_grad(value, (0, 1)))(images, weights))

    for found, expected in zip(results(convolution.convolve), results(reference), strict=True):
        close(found, expected, atol=2e-3)


def test_a_large_batch_is_convolved_like_a_small_one():
    generator = np.random.default_rng(0)
    images, kernel = (generator.normal(size=s) for s in ((32, 83, 84, 4), (8, 8, 4, 32)))
    convolve = jax.jit(lambda images: convolution.convolve(images, kernel, 4))
    close(convolve(images)[:1], convolve(images[:1]), atol=2e-3)


@pytest.mark.parametrize("size", [5, 1_000_001, 1_600_000])
def test_a_gradient_is_clipped_by_its_whole_length(size):
    optimizer = optimizer_of(Settings(optimizer="sgd", max_grad_norm=1.0))
    gradient = (jnp.full(size, 3 / size**0.5), jnp.array([4.0]))
    close(optimizer.update(gradient, optimizer.init(gradient))[0][1], [0.8], rtol=1e-4)


def test_off_the_cpu_nothing_is_compared_with_its_own_maximum(monkeypatch):
    def both(q, x):
        pooled = jax.grad(lambda x: LineMaxima()(x).sum())(x)
        return bellman.greedy(q), pooled, fusion.computed_once(jnp.sin, q)

    arguments = array([1, 3, 3], [-np.inf, 0, -1]), np.random.default_rng(0).random((2, 3, 4, 2))
    expected = both(*arguments)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.tree.map(close, both(*arguments), expected)
    traced = str(jax.make_jaxpr(both)(*arguments))
    assert "argmax" in traced and "reduce_max" not in traced and "cond" not in traced
