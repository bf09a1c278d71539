"""The state of an actor and its learner, held between compiled calls."""

import math
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError, RunError
from dqnx.feeds.pair import ActorLearner
from dqnx.model.model import Policy
from dqnx.seeds import derive_seed
from dqnx.xla.memory import free_bytes
from dqnx.xla.programs import Program

# Gradients, the optimizer's scratch space and copies for agents, in units of the weights.
WORKING_COPIES = 4


class RunState:
    def __init__(self, pair: ActorLearner, seed: int, start: Policy | None):
        bytes_needed(pair, start)
        self.pair, self.seed = pair, derive_seed(seed, "learner")
        first = Program(ActorLearner.first, pair)(np.uint32(self.seed), start)
        self.published, self.learner, self.memory = first
        self.steps = self.episodes = 0
        # What another thread is making of `published` and `learner`, if one is.
        self.learning: Future | None = None

    def settle(self) -> None:
        """Waits until `published` and `learner` are up to date."""
        if self.learning:
            self.published, self.learner = self.learning.result()
            self.learning = None

    @property
    def updates(self) -> int:
        """Those that the steps so far have made due."""
        return self.pair.learner.pace.updates_by(self.steps)

    @property
    def epsilon(self) -> float:
        return self.pair.actor.epsilon.at(self.steps, self.episodes)

    def host_policy(self) -> Policy:
        self.check_sound()
        weights, scaling = self.published.policy
        policy = jax.tree.map(np.array, Policy(self.learner.average or weights, scaling))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            raise _diverged("weights are", self.steps)
        return policy

    def check_sound(self) -> None:
        self.settle()
        if step := int(self.learner.diverged_at):
            raise _diverged("loss is", step)

    def take_columns(self) -> dict[str, float]:
        """The log's counts, and its means over the updates since the last call."""
        self.check_sound()
        learner = self.pair.learner
        groups, *sums = np.asarray(self.learner.sums).tolist()
        zeros = jax.device_put(np.zeros(1 + len(sums), np.float32))
        self.learner = self.learner._replace(sums=zeros)
        totals = zip(learner.columns, sums, strict=True)
        return {name: total / groups for name, total in totals if groups} | {
            "step": self.steps,
            "episodes": self.episodes,
            "updates": self.updates,
            "target_updates": learner.target_network.moves_by(self.steps, self.episodes),
            "epsilon": self.epsilon,
        }

    def snapshot(self) -> dict[str, Any]:
        self.settle()
        return {
            "published": self.published,
            "learner": self.learner,
            "memory": self.memory,
            "counts": np.array([self.steps, self.episodes]),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.published, self.learner = snapshot["published"], snapshot["learner"]
        self.memory = snapshot["memory"]
        self.steps, self.episodes = snapshot["counts"].tolist()


def bytes_needed(pair: ActorLearner, start: Policy | None = None) -> int:
    """Refuses a run that cannot fit."""
    published, state, _ = Program(ActorLearner.first, pair).eval_shape(np.uint32(0), start)
    learner, model = pair.learner, pair.learner.model
    replay = _size((state.replay, state.sampler))
    network = _size(state) - replay + (1 + WORKING_COPIES) * _size(published)
    widths = sum(model.architecture.net_arch) + sum(map(math.prod, model.shapes.values()))
    batch = 16 * learner.batch_size * (widths + model.layout.actions.count * model.head.outputs)
    if replay + network + batch > (free := free_bytes()):
        need, what, cure = max(
            (replay, "replay", f"Lower buffer_size ({learner.ring.size:,})."),
            (network, "the network", "Lower net_arch or conv_arch."),
            (batch, "a batch", f"Lower batch_size ({learner.batch_size:,})."),
        )
        raise InputError(
            f"This run cannot fit in memory: {what} needs {need / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB is free. {cure}"
        )
    return replay + network + batch


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _diverged(what: str, step: int) -> RunError:
    return RunError(
        f"Training diverged: the {what} not finite at step {step:,}. "
        "Lower learning_rate, or turn on max_grad_norm, scale_observations and scale_values."
    )
