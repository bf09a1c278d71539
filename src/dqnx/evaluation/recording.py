"""`record`: an agent's play as a log."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx.acting.rollout import Rollout, greedy
from dqnx.agent import Agent, as_agent
from dqnx.envs.games.source import GameSource
from dqnx.envs.gym_pool import close_env, mask_reader, reset_env
from dqnx.errors import InputError
from dqnx.evaluation.episodes import step_cap
from dqnx.evaluation.scoring import source_for
from dqnx.logs.cells import PARQUET
from dqnx.logs.dataset import Dataset
from dqnx.replay.flags import TERMINAL, checked_ending
from dqnx.seeds import derive_seed
from dqnx.settings.parsing import parse_value
from dqnx.spaces import Actions
from dqnx.spaces.checks import checked_reward
from dqnx.spaces.reading import leaves_of
from dqnx.spaces.rows import column_names, folded
from dqnx.storage.files import output_path
from dqnx.storage.tables import write_table

MOST_COLUMNS = 4096


def record(
    agent: Agent | str | Path,
    env: Any = None,
    *,
    episodes: int = 100,
    out: str | Path | None = None,
    epsilon: float = 0.0,
    seed: int = 0,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
) -> Dataset:
    """Plays fresh episodes, with a share `epsilon` of random actions, and gives their steps.

    `out` is a new .csv or .parquet file for them, which `Dataset.read` takes back.
    """
    agent, seed = as_agent(agent), derive_seed(parse_value("seed", seed), "record")
    episodes, epsilon = parse_value("eval_episodes", episodes), parse_value("epsilon_end", epsilon)
    cap = parse_value("eval_max_steps", max_steps or agent.settings.eval_max_steps)
    path = None if out is None else output_path(out, ".csv", *PARQUET)
    if path and path.exists():
        raise InputError(f"{path} exists, and a log is never overwritten. Choose another name.")
    with source_for(agent, env, env_kwargs, wrappers) as source, contextlib.ExitStack() as stack:
        if isinstance(source, GameSource):
            raise InputError(f"{source.name} is a game, and a log holds the steps of one player.")
        agent, space = agent.meeting(source), source.space_seen(agent.settings)
        if path and (size := sum(np.prod(x.shape) for _, x in leaves_of(space))) > MOST_COLUMNS:
            raise InputError(
                f"An observation has {size:,.0f} values, too many for a table. In Python, "
                "dqnx.record without out= gives a Dataset of any size."
            )
        game = source.single(agent.settings, None)
        if not source.one_copy:
            stack.callback(close_env, game)
        player = _Explorer(agent, game, space, epsilon, seed)
        played = [player.play(number, step_cap(source, cap)) for number in range(episodes)]
    steps = jax.tree.map(lambda *arrays: np.concatenate(arrays), *played)
    if path:
        write_table(path, _columns(steps))
    for name in "observations", "next_observations":
        steps[name] = _nested(steps[name])
    return Dataset(**steps, observation_space=space, action_space=source.action_space)


class _Explorer:
    """Plays ε-greedily in each row of Q-values, and knows the chance of what it does."""

    def __init__(self, agent: Agent, env: Any, space: Any, epsilon: float, seed: int):
        self.env, self.epsilon, self.seed = env, epsilon, seed
        self.layout, self.read_mask = agent.model.layout, mask_reader(env)
        self.paths = [path for path, _ in leaves_of(space)]
        self.rollout = Rollout(agent.model, 1, greedy(agent.model, agent.stack_values(1)))

    def play(self, number: int, cap: int) -> dict[str, Any]:
        """The arguments of `Dataset`, with observations by the path of each leaf."""
        rollout, actions = self.rollout, self.layout.actions
        draws = np.random.default_rng(derive_seed(self.seed, "actions", number))
        frame, seen = self._look(*reset_env(self.env, derive_seed(self.seed, number)), False)
        rollout.begin(0, frame)
        views, steps, flags = [seen], [], 0
        while not flags:
            _, q, carry = rollout.choose(rollout.stacks[0])
            index, chance = self._choose(q[0], draws)
            if carry is not None:
                rollout.remember([0], [index], carry)
            action = actions.action(index)
            logged = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(action)])
            observation, reward, terminated, truncated, info = self.env.step(action)
            flags = checked_ending(terminated, truncated) or checked_ending(0, len(views) == cap)
            frame, seen = self._look(observation, info, flags > 0)
            rollout.step(0, frame, flags)
            views.append(seen)
            ended = bool(flags & TERMINAL)
            steps.append((logged, checked_reward(reward), ended, flags > 0 and not ended, chance))
        names = "actions", "rewards", "terminated", "truncated", "probabilities"
        arrays: dict[str, Any] = dict(zip(names, map(np.array, zip(*steps)), strict=True))  # noqa: B905
        for name, tree in jax.tree.map(lambda *rows: np.stack(rows), *views).items():
            arrays[name] = jax.tree.map(lambda array: array[:-1], tree)
            arrays[f"next_{name}"] = jax.tree.map(lambda array: array[1:], tree)
        return arrays

    def _look(self, observation: Any, info: Any, ended: bool) -> tuple[bytes, dict[str, Any]]:
        layout, allowed = self.layout, None
        seen: dict[str, Any] = {"observations": {p: _leaf(observation, p) for p in self.paths}}
        if layout.masked:
            mask = self.read_mask(info)
            allowed = layout.checked_mask(observation, mask, ended)
            if not layout.holds_mask:
                seen["masks"] = _as_mask(layout.actions, allowed)
        return layout.encode(observation, allowed), seen

    def _choose(self, q: np.ndarray, draws: np.random.Generator) -> tuple[Any, float]:
        actions, choices, chance = self.layout.actions, [], 1.0
        for row in actions.as_rows(q):
            best, allowed = row.argmax(), np.flatnonzero(row > -np.inf)
            explores = draws.random() < self.epsilon
            choices.append(int(allowed[draws.integers(len(allowed))] if explores else best))
            chance *= self.epsilon / len(allowed) + (1 - self.epsilon) * (choices[-1] == best)
        return choices if actions.in_rows else choices[0], chance


def _leaf(observation: Any, path: tuple[Any, ...]) -> np.ndarray:
    """A copy, since an env may use its array again."""
    return _leaf(observation[path[0]], path[1:]) if path else np.array(observation)


def _nested(leaves: dict[tuple[Any, ...], np.ndarray]) -> Any:
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    members = {k: _nested({p[1:]: v for p, v in leaves.items() if p[0] == k}) for k in keys}
    return tuple(members.values()) if isinstance(next(iter(keys)), int) else members


def _as_mask(actions: Actions, allowed: np.ndarray) -> np.ndarray:
    """The flags that `Actions.allowed` turns into these."""
    flags = np.zeros(actions.count, bool)
    flags[actions.mask_entries(actions.count)[allowed]] = True
    return flags


def _columns(steps: dict[str, Any]) -> dict[str, np.ndarray]:
    def spread(path: tuple[Any, ...], array: np.ndarray) -> dict[str, np.ndarray]:
        entries = array.reshape(len(array), -1).T
        entries = entries.astype(np.uint8) if entries.dtype == bool else entries
        return dict(zip(column_names(path, len(entries)), entries.copy(), strict=True))

    ends = steps["terminated"] | steps["truncated"]
    names = {"action": "actions", "reward": "rewards", "terminated": "terminated"}
    names |= {"truncated": "truncated", "probability": "probabilities", "mask": "masks"}
    own: dict[str, np.ndarray] = {}
    for name, argument in names.items():
        own |= spread((name,), steps[argument]) if argument in steps else {}
    columns = {"episode": np.cumsum(ends) - ends}
    for path, array in steps["observations"].items():
        # A key such as "reward" must not take that column's place.
        taken = len(path) == 1 and folded(path[0]) in ("episode", *names)
        columns |= spread(("observation", *path) if taken else path, array)
    return columns | own
