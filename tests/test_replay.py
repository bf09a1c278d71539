import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dqnx.replay import ring as ring_module
from dqnx.replay import sum_tree
from dqnx.replay.flags import ENDED, EXPLORED, FIRST, TERMINAL
from dqnx.replay.readers import NStep
from dqnx.replay.ring import Ring
from dqnx.replay.samplers import Prioritized, Uniform
from dqnx.replay.steps import Steps
from dqnx.settings.schedule import Ramp

WORD = np.dtype(np.uint32)
KEY = jax.random.key(0)


def stream(generator, envs, stack, end_chance):
    """Yields, for each time, every env's step as a plain record. Each frame is a new number."""
    numbers, seen = iter(range(1, 10**6)), [None] * envs
    while True:
        row = []
        for env in range(envs):
            first = seen[env] is None
            before = [next(numbers)] * stack if first else seen[env]
            after = [*before[1:], next(numbers)]
            ends = generator.random() < end_chance
            flags = FIRST * first | ENDED * ends | EXPLORED * (generator.random() < 0.2)
            flags |= TERMINAL * (generator.random() < (0.5 if ends else 0.05))
            action, reward = int(generator.integers(3)), float(generator.integers(-3, 4))
            row.append((before, action, reward, flags, after))
            seen[env] = None if ends else after
        yield row


def as_chunk(rows):
    def column(pick, dtype):
        return np.array([[pick(step) for step in row] for row in rows], dtype)

    return Steps(
        column(lambda step: step[0][-1:], WORD),
        column(lambda step: step[1], np.int32),
        column(lambda step: step[2], np.float32),
        column(lambda step: step[3], np.int32),
        column(lambda step: step[4][-1:], WORD),
    )


def window(steps, start, envs, gamma, n, stop_flags):
    """The naive twin of `NStep`."""
    total, discount = 0.0, 1.0
    for taken, step in enumerate(steps[start::envs][:n]):
        if taken and step[3] & stop_flags:
            break
        total, discount, last = total + discount * step[2], discount * gamma, step
        if step[3] & TERMINAL:
            discount = 0.0
            break
    return steps[start][0], steps[start][1], total, discount, last[4]


@settings(max_examples=20)
@given(
    size=st.integers(12, 60),
    envs=st.integers(1, 3),
    chunk=st.integers(1, 4),
    stack=st.integers(1, 4),
    n=st.integers(1, 4),
    end_chance=st.sampled_from([0.0, 0.2, 1.0]),
    tight=st.booleans(),
    stop_flags=st.sampled_from([FIRST, FIRST | EXPLORED]),
    spare=st.integers(0, 2),
    forget=st.sampled_from([0, 7, 30, 1000]),
)
@pytest.mark.slow
def test_replay_is_a_plain_list(
    size, envs, chunk, stack, n, end_chance, tight, stop_flags, spare, forget
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ring_module, "ROOMY_BYTES", 0 if tight else 1 << 30)
        ring = Ring(size * 4 if tight else size, envs, chunk, stack, 1, WORD, forget)
        sampler = Prioritized(ring, 1.0, Ramp(1, 1))
        rows, steps = stream(np.random.default_rng(size), envs, stack, end_chance), []
        replay, priorities = ring.empty(), sampler.empty()

        @jax.jit
        def store(replay, priorities, chunk):
            after = ring.store(replay, chunk)
            held = jnp.minimum(after.oldest + jnp.arange(ring.size), after.step_count - 1)
            reader = NStep(0.5, Ramp(n + spare, n, over=spare), greedy=stop_flags != FIRST)
            batch = reader.read(ring, after, held, step=jnp.array(9))
            return after, sampler.admit(priorities, after, replay.oldest, chunk.flags.size), batch

        while len(steps) < 2.5 * ring.size:
            new = [next(rows) for _ in range(chunk)]
            steps += [step for row in new for step in row]
            replay, priorities, batch = store(replay, priorities, as_chunk(new))
            held = range(int(replay.oldest), len(steps))
            wanted = max(len(steps) - forget, len(steps) // 3, ring.size // 5, envs * chunk)
            wanted = min(wanted, len(steps), ring.size)
            assert min(wanted, ring.size // 2 if tight else wanted) <= len(held) <= wanted
            batch = batch._replace(stack=batch.stack[..., 0], next_stack=batch.next_stack[..., 0])
            found = list(zip(*(np.asarray(x).tolist() for x in batch[:5]), strict=True))
            found = found[: len(held)]
            assert found == [window(steps, start, envs, 0.5, n, stop_flags) for start in held]
            drawable = np.flatnonzero(np.asarray(priorities.tree[0]))
            assert drawable.tolist() == sorted(start % ring.size for start in held)


def filled(rewards, last_flags=0, size=10):
    ring = Ring(size, 1, len(rewards), 1, 1, WORD)
    flags = [FIRST] + [0] * (len(rewards) - 2) + [last_flags]
    rows = [[([t], 0, reward, flags[t], [t + 1])] for t, reward in enumerate(rewards)]
    return ring, ring.store(ring.empty(), as_chunk(rows))


@pytest.mark.parametrize(("flags", "target"), [(ENDED, 5.5), (ENDED | TERMINAL, 3.5)])
def test_n_steps_at_an_episodes_end(flags, target):
    ring, replay = filled([2, 3], flags)
    replay = ring.store(replay, as_chunk([[([7], 0, 99, FIRST, [8])], [([8], 0, 99, 0, [9])]]))
    batch = NStep(0.5, Ramp(3, 3)).read(ring, replay, jnp.array([0]), step=0)
    assert batch.reward + batch.discount * 8 == target
    assert batch.next_stack.item() == 2


def test_uniform_draws_cover_what_is_held_and_nothing_else():
    _, replay = filled([0] * 5)
    steps, weights = Uniform().draw(None, replay, KEY, (10, 1000), 1.0)
    np.testing.assert_allclose(np.bincount(steps.ravel()) / steps.size, [0.2] * 5, atol=0.02)
    assert weights is None


@pytest.mark.slow
def test_priorities_do_not_drift_over_many_updates():
    ring, replay = filled([0] * 4, size=1000)
    sampler, steps = Prioritized(ring, 1.0, Ramp(1, 1)), jnp.arange(4)

    def churn(index, state):
        errors = 10 ** jax.random.uniform(jax.random.key(index), (4,), minval=-6, maxval=6)
        return sampler.revise(state, steps, errors)

    state = jax.lax.fori_loop(0, 1000, churn, sampler.empty())
    state = sampler.revise(state, steps, jnp.array([1.0, 2, 3, 4]))
    drawn, weights = sampler.draw(state, replay, KEY, (1, 10_000), 1.0)
    np.testing.assert_allclose(np.bincount(drawn[0]) / 10_000, [0.1, 0.2, 0.3, 0.4], atol=1e-3)
    np.testing.assert_allclose(weights[0], 1 / (drawn[0] + 1), rtol=1e-3)


@settings(max_examples=8)
@given(size=st.integers(1, 5000), seed=st.integers(0, 99))
@pytest.mark.slow
def test_the_sum_tree_matches_a_cumulative_sum(size, seed):
    generator, values, tree = np.random.default_rng(seed), np.zeros(size), sum_tree.empty(size)
    update = jax.jit(sum_tree.update)
    for _ in range(5):
        leaves = generator.permutation(size)[:8]
        values[leaves] = generator.integers(0, 9, len(leaves)) + (np.arange(len(leaves)) == 0)
        tree = update(tree, leaves, values[leaves].astype(np.float32))
    shares = (np.arange(values.sum()) + 0.5) / values.sum()
    found, _ = jax.jit(functools.partial(sum_tree.find, tree))(np.float32([*shares, 0, 1]))
    assert found[:-2].tolist() == np.repeat(np.arange(size), values.astype(int)).tolist()
    assert values[np.asarray(found)].all()


def test_a_million_atari_steps_take_under_7_5_gb():
    ring = Ring(1_000_000, 16, 4, 4, 84 * 84, np.dtype(np.uint8))
    leaves = jax.tree.leaves(jax.eval_shape(ring.empty))
    assert 7.0e9 < sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) < 7.5e9
