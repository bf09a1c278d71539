"""`Dataset`: logged steps, from wherever they come."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from dqnx.errors import InputError
from dqnx.logs import minari
from dqnx.logs.arrays import read_arrays
from dqnx.logs.log import Log
from dqnx.logs.table import read_table
from dqnx.spaces.rows import LogForm, folded

Names = str | Sequence[str] | None


class Dataset:
    """Logged steps, with a row of each array for each step, in order of time.

    The spaces follow from the values, unless they are given. `probabilities` are those that the
    logged actions had.
    """

    def __init__(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        probabilities: Any = None,
        masks: Any = None,
        next_masks: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
    ):
        needed = {"observations": observations, "next_observations": next_observations}
        needed |= {"actions": actions, "rewards": rewards, "terminated": terminated}
        optional = {"truncated": truncated, "probabilities": probabilities}
        optional |= {"masks": masks, "next_masks": next_masks}
        given = needed | {name: value for name, value in optional.items() if value is not None}
        self.log = read_arrays(given, observation_space, action_space)

    @classmethod
    def read(
        cls,
        source: Any,
        *,
        episode: str | None = None,
        action: Names = None,
        reward: str | None = None,
        terminated: str | None = None,
        truncated: str | None = None,
        probability: str | None = None,
        observation: Names = None,
        mask: Names = None,
        categories: Names = None,
        choices: Sequence[Any] | None = None,
        ends: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> "Dataset":
        """Reads a CSV or Parquet file, a DataFrame, or "minari:ID".

        A table has a row for each step, in order of time within each episode. A keyword names a
        column that is called otherwise. The other columns, or those in `observation`, are the
        observation; text in them, and in `categories` also a number, is a category. Without a
        `terminated` column, `ends` says whether episodes end ("terminal") or were "cut".
        `choices` lists all actions in an env's or a mask's order.
        """
        form = LogForm(
            *(episode, _names(action), reward, terminated, truncated, probability),
            *(_names(observation), _names(mask), _names(categories), _choices(choices)),
            ends=_one_of("ends", ends, "terminal", "cut"),
            decimal=_one_of("decimal", decimal, ".", ","),
            encoding=_one_of("encoding", encoding, "utf-8", "utf-16", "latin-1"),
        )
        if not _is_minari(source):
            return cls.of(read_table(source, form))
        if form != LogForm():
            raise InputError("A Minari dataset has no columns to name, and says how episodes end.")
        return cls.of(minari.read_minari(source))

    @classmethod
    def of(cls, log: Log) -> "Dataset":
        data = object.__new__(cls)
        data.log = log
        return data

    @property
    def episodes(self) -> int:
        return len(self.log.returns)

    @property
    def returns(self) -> np.ndarray:
        """Each episode's sum of rewards."""
        return self.log.returns

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the observation, in the order in which `act` takes their values."""
        return self.log.columns

    def __len__(self) -> int:
        return self.log.size

    def __repr__(self) -> str:
        mean = f"{self.returns.mean():.6g}"
        return f"Dataset(rows={len(self)}, episodes={self.episodes}, mean_return={mean})"


def as_log(data: Any, form: LogForm | None = None, **keywords: Any) -> Log:
    """Of a dataset, or of what `Dataset.read` takes. `form` is how an agent's own log was read."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if isinstance(data, Dataset):
        if keywords:
            raise InputError(f"This Dataset is read already. Give {min(keywords)} to Dataset.read.")
        return data.log
    remembered = dataclasses.asdict(form) if form and not _is_minari(data) else {}
    return Dataset.read(data, **remembered | keywords).log


def _is_minari(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(minari.PREFIX)


def _names(names: Names) -> tuple[str, ...] | None:
    return None if names is None else (names,) if isinstance(names, str) else (*map(str, names),)


def _choices(choices: Sequence[Any] | None) -> tuple[tuple[str, ...], ...] | None:
    """As text, and for each action column."""
    if choices is None:
        return None
    if isinstance(choices, str) or not len(choices):
        raise InputError(f"choices must list the actions, and is {choices!r}.")
    return tuple((*map(str, each),) for each in (choices if np.ndim(choices[0]) else [choices]))


def _one_of(name: str, value: str | None, *known: str) -> str | None:
    if value is not None and folded(value) not in known:
        raise InputError(f"{name} must be {' or '.join(map(repr, known))}, not {value!r}.")
    return value and folded(value)
