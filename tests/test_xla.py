"""What is only there for speed gives the same results."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from helpers import array, close
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dqnx.learning import bellman
from dqnx.model.layers import LineMaxima
from dqnx.xla import convolution, fusion, gpu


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


def test_a_gpus_memory_is_taken_as_needed_unless_the_user_says(monkeypatch, tmp_path):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    (tmp_path / "jax_plugins").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    for variables, then in ({}, "false"), ({name: "true"}, "true"):
        monkeypatch.setattr(os, "environ", variables)
        gpu.prepare_gpu()
        assert variables[name] == then
