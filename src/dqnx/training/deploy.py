"""`evaluate` and `make_env`: a trained agent meets an env again."""

import contextlib
from pathlib import Path
from typing import Any

import gymnasium

from dqnx.agent import Agent, as_agent
from dqnx.envs.base import Source
from dqnx.envs.sources import is_public_id, open_source
from dqnx.errors import InputError
from dqnx.seeds import derive_seed
from dqnx.settings import parse_settings, resolve, storable
from dqnx.settings.parsing import parse_value
from dqnx.training.evaluation import Evaluation, Evaluator
from dqnx.training.setup import check_fits


class Stacked(gymnasium.wrappers.FrameStackObservation):
    """The frame stack of an agent. An episode's first frame stands in for those before it."""


def evaluate(
    agent: Agent | str | Path,
    env: Any = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> Evaluation:
    """Plays `episodes` greedy episodes, none of which training has seen.

    `env` defaults to the id that the agent was trained on. An episode is cut at `max_steps`.
    """
    agent = as_agent(agent)
    episodes, seed = parse_value("eval_episodes", episodes), parse_value("seed", seed)
    cap = parse_value("eval_max_steps", max_steps or agent.settings.eval_max_steps)
    with _source_for(agent, env.env if isinstance(env, Stacked) else env, env_kwargs) as source:
        size = min(episodes, source.evaluation_width)
        with contextlib.closing(source.pool(agent.model.layout, agent.settings, size)) as pool:
            return Evaluator(pool, source, cap).greedy(agent, episodes, derive_seed(seed, "test"))


def make_env(
    env: Any = None,
    *,
    agent: Agent | None = None,
    render_mode: str | None = None,
    **env_kwargs: Any,
) -> gymnasium.Env:
    """One Gymnasium env with the agent's preprocessing, or the default's. Rewards are its own."""
    with _source_for(agent, env, env_kwargs) if agent else open_source(env, env_kwargs) as source:
        s = agent.settings if agent else resolve(source.task(), None, {})
        single = source.single(s, render_mode)
    return Stacked(single, s.frame_stack) if s.frame_stack > 1 else single


def _source_for(agent: Agent, env: Any, env_kwargs: dict[str, Any] | None) -> Source:
    kwargs = parse_settings({"env_kwargs": env_kwargs})["env_kwargs"]
    if env is None:
        if agent.env is None or "env" in agent.needs or not is_public_id(agent.env):
            trained = f"was trained on {agent.env}, which is code" if agent.env else "names no env"
            raise InputError(f"This agent {trained}. Name the env yourself with env=... or --env.")
        env = agent.env
    name = env if isinstance(env, str) else getattr(env, "__name__", None)
    # The same code goes by `Env`, `file.py:Env` and `./file.py:Env`.
    if name and agent.env and name.rpartition(":")[2] == agent.env.rpartition(":")[2]:
        still_here = (
            agent.settings.env_kwargs.keys() - storable(agent.settings)["env_kwargs"].keys()
        )
        if "env_kwargs" in agent.needs and not kwargs and not still_here:
            raise InputError("This agent's env_kwargs held objects. Give those again.")
        kwargs = agent.settings.env_kwargs | kwargs
    source = open_source(env, kwargs)
    try:
        check_fits(agent.model.layout, source.layout(agent.settings), "The agent", source.name)
    except InputError:
        source.close()
        raise
    return source
