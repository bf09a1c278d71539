"""The learner's state, held between compiled calls. Every way of driving it builds on this."""

import functools
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError, RunError
from dqnx.learning.learner import SUMMED, Algorithm
from dqnx.model.model import Policy
from dqnx.seeds import derive_seed
from dqnx.xla.memory import free_bytes

# Gradients, the optimizer's scratch space and copies for agents, in units of the weights.
WORKING_COPIES = 4


class Core:
    def __init__(self, algorithm: Algorithm, seed: int, start: Policy | None):
        self.algorithm = algorithm
        self.seed = derive_seed(seed, "learner")
        bytes_needed(algorithm, start)
        state = _compiled_init(algorithm)(np.uint32(self.seed), start)
        self.policy, self.training, self.memory = state
        self.steps = self.episodes = 0

    def settle(self) -> None:
        """Waits until `policy` and `training` are up to date."""

    def host_policy(self) -> Policy:
        self.check_sound()
        policy = jax.tree.map(np.array, self.policy._replace(clues=None))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            raise _diverged("weights are", self.steps)
        return policy

    def check_sound(self) -> None:
        self.settle()
        if step := int(self.training.diverged_at):
            raise _diverged("loss is", step)

    def take_health(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        self.check_sound()
        count, *sums = np.asarray(self.training.sums).tolist()
        zeros = jax.device_put(np.zeros(1 + len(sums), np.float32))
        self.training = self.training._replace(sums=zeros)
        return {name: total / count for name, total in zip(SUMMED, sums, strict=True) if count}

    def snapshot(self) -> dict[str, Any]:
        self.settle()
        counts = np.array([self.steps, self.episodes])
        return {name: getattr(self, name) for name in _TREES} | {"counts": counts}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.policy, self.training, self.memory = (snapshot[name] for name in _TREES)
        self.steps, self.episodes = snapshot["counts"].tolist()

    def close(self) -> None:
        pass


_TREES = ("policy", "training", "memory")


@functools.lru_cache(maxsize=16)
def _compiled_init(algorithm: Algorithm) -> Any:
    return jax.jit(lambda seed, start: (*algorithm.init(seed, start), algorithm.new_memory()))


def _diverged(what: str, step: int) -> RunError:
    return RunError(
        f"Training diverged: the {what} not finite at step {step:,}. "
        "Lower learning_rate, or turn on max_grad_norm, scale_observations and scale_values."
    )


def bytes_needed(algorithm: Algorithm, start: Policy | None = None) -> int:
    """Refuses a run that cannot fit."""
    policy, training, _ = _compiled_init(algorithm).eval_shape(np.uint32(0), start)

    def size(tree: Any) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    s, model = algorithm.settings, algorithm.model
    replay = size((training.replay, training.sampler))
    network = size((policy, training)) - replay + WORKING_COPIES * size(policy)
    widths = sum(s.net_arch) + sum(map(np.prod, model.shapes.values()))
    batch = 16 * s.batch_size * (widths + model.layout.actions.count * model.head.outputs)
    needs = {
        "replay": (replay, f"Lower buffer_size ({s.buffer_size:,})."),
        "the network": (network, "Lower net_arch or conv_arch."),
        "a batch": (batch, f"Lower batch_size ({s.batch_size:,})."),
    }
    if replay + network + batch > (free := free_bytes()):
        what = max(needs, key=lambda name: needs[name][0])
        raise InputError(
            f"This run cannot fit in memory: {what} needs {needs[what][0] / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB is free. {needs[what][1]}"
        )
    return int(replay + network + batch)
