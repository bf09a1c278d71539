"""Heads, layers and scaling, and the model's NumPy form."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import probes
import pytest
from helpers import array, close

import dqnx
from dqnx.model import encoders, heads, host, layers, onnx, scaling
from dqnx.model.layers import Dense

UNSCALED = scaling.Scaling({}, None, None)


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


def final_kinds(base):
    """Those that dqnx itself defines."""
    return {kind for kind in base.__subclasses__() if kind.__module__.startswith("dqnx.")}


def test_each_other_form_says_what_it_does_with_every_layer():
    assert final_kinds(layers.Layer) == set(onnx.EMITTERS) == {*host.FORMS, *host.LEFT_TO_JAX}
    assert final_kinds(encoders.Encoder) == set(onnx.ENCODERS) >= host.ENCODERS
    assert final_kinds(heads.Head) == set(onnx.MEANS) >= host.HEADS


def test_a_layer_that_numpy_does_not_list_is_left_to_jax(monkeypatch):
    model = dqnx.Learner(probes.Probe.observation_space, probes.Probe.action_space).agent.model
    assert host.suits(model, 1)
    monkeypatch.delitem(host.FORMS, layers.RMSNorm)
    assert not host.suits(model, 1)
