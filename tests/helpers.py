import jax
import numpy as np

import dqnx

close = np.testing.assert_allclose

# Plain DQN that is small, and that settles on a probe env's values within a second.
QUICK = {
    "preset": "vanilla",
    "net_arch": [32],
    "steps": 3000,
    "gamma": 0.9,
    "learning_rate": 1e-2,
    "learning_rate_steps": 3000,
    "learning_rate_floor": 0.02,
    "learning_starts": 16,
    "buffer_size": 4000,
    "train_freq": 16,
    "gradient_steps": 16,
    "target_update_interval": 16,
    "loss": "squared",
    "epsilon_steps": 1000,
    "epsilon_end": 0.5,
    "eval_every": 0,
}


def train(env, **settings):
    return dqnx.train(env, **{"progress": False} | settings)


def quick(env, **settings):
    return train(env, **QUICK | settings)


def same_weights(one, other):
    pairs = zip(jax.tree.leaves(one.policy), jax.tree.leaves(other.policy), strict=True)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


def assert_same_log(one, other):
    for name in one.keys() - {"seconds"}:
        np.testing.assert_allclose(one[name], other[name], rtol=1e-9, err_msg=name)


def stop_at(steps):
    return lambda progress: progress.steps >= steps


def array(*values):
    return jax.numpy.array(values, np.float32)


def assert_resumes_exactly(env, folder, stop, **settings):
    """A run that is stopped and resumed ends with the weights and log of one that never was."""
    whole = train(env, **settings)
    train(env, out=folder, callback=stop_at(stop), **settings)
    resumed = dqnx.resume(folder, env=None if isinstance(env, str) else env, progress=False)
    assert same_weights(whole.last, resumed.last)
    assert_same_log(whole.metrics, resumed.metrics)
    return whole
