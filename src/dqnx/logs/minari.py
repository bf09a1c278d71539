"""A dataset in Minari's local store, as episodes. Its env, if it names one, is not needed."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError, import_extra
from dqnx.logs.arrays import read_arrays
from dqnx.logs.log import Log, side_by_side

PREFIX = "minari:"


def read_minari(name: str) -> Log:
    minari, id_ = import_extra("minari", "minari", "A Minari dataset"), name.removeprefix(PREFIX)
    try:
        stored = minari.load_dataset(id_, download=False)
    except FileNotFoundError as error:
        raise InputError(
            f"Minari has no dataset {id_!r} on this computer. `minari list local` shows those that "
            "it has, and `minari download ID` fetches one."
        ) from error
    except ValueError as error:
        raise InputError(f"Minari cannot open {id_!r}: {error}") from error
    episodes = [_steps(episode) for episode in stored.iterate_episodes()]
    if not episodes:
        raise InputError(f"{name} holds no episode.")
    joined = jax.tree.map(lambda *arrays: np.concatenate(arrays), *episodes)
    log = read_arrays(joined, stored.observation_space, stored.action_space)
    return dataclasses.replace(log, name=name)


def _steps(episode: Any) -> dict[str, Any]:
    """Minari keeps one more observation than there are steps."""
    steps = {
        "actions": side_by_side(jax.tree.leaves(episode.actions)),
        "rewards": episode.rewards,
        "terminated": episode.terminations,
        "truncated": np.arange(len(episode)) == len(episode) - 1,
    }
    seen = {"observations": episode.observations, "masks": (episode.infos or {}).get("action_mask")}
    for name, tree in seen.items():
        if tree is not None:
            steps[name] = jax.tree.map(lambda array: array[:-1], tree)
            steps[f"next_{name}"] = jax.tree.map(lambda array: array[1:], tree)
    return steps
