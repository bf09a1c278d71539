"""dqnx on a GPU: beside PyTorch, and beside the same machine's CPU."""

import importlib.util
import os
import sys
from unittest import mock

from harness import CARTPOLE, PONG, job, no_cache, ours, python_of

# For each env's default: the steps that hold the compiling, and the steps in all.
CASES = {
    CARTPOLE: (4096, 40_960),
    PONG: (4096, 20_480),
    "pgx/minatar-breakout": (25_600, 256_000),
}


def _default_on(env, **variables):
    warm_steps, steps = CASES[env]
    with no_cache(), mock.patch.dict(os.environ, variables):
        run = ours(job="rate", env=env, warm_steps=warm_steps, settings={"steps": steps})
    return f"{run['rate']:,.0f} ({run['warm_up']:.1f} s of warm-up)"


def gpu(options):
    """The Nature update against PyTorch's, and the defaults against the CPU."""
    has_torch = importlib.util.find_spec("torch")
    own = job("side_gpu.py", sys.executable, side="dqnx", seconds=3)
    python = sys.executable if has_torch else python_of("peers")
    peer = job("side_gpu.py", python, side="torch", seconds=3)
    print(
        f"Updates a second: dqnx {own['rate']:,.0f} on {own['device']}, "
        f"PyTorch {peer['rate']:,.0f} on {peer['device']}: {own['rate'] / peer['rate']:.1f}x",
        flush=True,
    )
    for env in options.games or CASES:
        print(
            f"Steps a second of {env}: {_default_on(env)} on {own['device']}, "
            f"{_default_on(env, JAX_PLATFORMS='cpu')} on the CPU",
            flush=True,
        )
