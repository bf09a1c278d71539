"""`evaluate` and `make_env`: a trained agent meets an env again."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from dqnx import usercode
from dqnx.agent import Agent, as_agent
from dqnx.envs.base import Source
from dqnx.envs.games.lobby import Invite
from dqnx.envs.games.source import GameSource
from dqnx.envs.gym_pool import close_env
from dqnx.envs.sources import is_env, is_public_id, open_source
from dqnx.errors import InputError
from dqnx.evaluation.episodes import Evaluation, Evaluator, step_cap
from dqnx.evaluation.guests import invitation
from dqnx.evaluation.matches import Lineup, Match, Matches
from dqnx.evaluation.rules import play_rule
from dqnx.model.model import model_of
from dqnx.seeds import derive_seed
from dqnx.settings import Settings, Task, parse_settings, resolve
from dqnx.settings.env_kwargs import objects_in
from dqnx.settings.parsing import parse_value
from dqnx.spaces import Layout


class Stacked(gymnasium.wrappers.FrameStackObservation):
    """The frame stack of an agent. An episode's first frame stands in for those before it."""


def evaluate(
    agent: Agent | str | Path | Callable[..., Any],
    env: Any = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
) -> Evaluation:
    """Plays `episodes` greedy episodes, none of which training has seen.

    `env` defaults to the id that the agent was trained on. An episode is cut at `max_steps`.
    `agent` may also be a plain function from an observation, and `mask` if it takes one, to an
    action. In a game it takes each seat in turn against `opponent`, and the result is a `Match`.
    With no opponent it meets random play if the seats are rivals, and else takes them all.
    """
    episodes = parse_value("eval_episodes", episodes)
    seed = derive_seed(parse_value("seed", seed), "test")
    if not callable(agent):
        agent = as_agent(agent)
        max_steps = max_steps or agent.settings.eval_max_steps
        opened = source_for(agent, env, env_kwargs, wrappers)
    elif env is None:
        raise InputError("A function knows no env. Name one with env=... or --env.")
    else:
        opened = open_source(env, parse_value("env_kwargs", env_kwargs), wrappers)
    with opened as source:
        cap = parse_value("eval_max_steps", max_steps or 0)
        if isinstance(source, GameSource):
            return _evaluate_in_game(agent, source, opponent, episodes, seed, cap)
        if opponent is not None:
            raise InputError(f"{source.name} has one player, so it takes no opponent.")
        if not isinstance(agent, Agent):
            return _evaluate_rule(agent, source, episodes, seed, cap)
        agent = agent.meeting(source)
        source.examine(agent.model.layout)
        size = min(episodes, source.evaluation_width)
        with contextlib.closing(source.pool(agent.model.layout, agent.settings, size)) as pool:
            return Evaluator(pool, source, cap).greedy(agent, episodes, seed)


def _evaluate_rule(
    rule: Callable[..., Any], source: Source, episodes: int, seed: int, max_steps: int
) -> Evaluation:
    # Only Atari's preprocessing reads these settings.
    game = source.single(resolve(Task("pixels", atari=True), None, {}), None)
    seeds = [derive_seed(seed, n) for n in range(episodes)]
    try:
        return play_rule(rule, game, seeds, step_cap(source, max_steps))
    finally:
        if not source.one_copy:
            close_env(game)


def _evaluate_in_game(
    player: Any, source: GameSource, opponent: Any, games: int, seed: int, cap: int
) -> Match:
    agent = player if isinstance(player, Agent) else None
    s = agent.settings if agent else resolve(source.task(source.parts()), None, {})
    model = agent.model if agent else model_of(source.layout(s), s, None)
    own = None if agent else invitation(player, model.layout)
    lineup = Lineup(opponent_in(source, model.layout, s, opponent), own, uses_network=bool(agent))
    size = min(games, source.evaluation_width)
    with contextlib.closing(source.pool(model.layout, s, size)) as pool:
        return Matches(pool, None, cap).play(model, agent, lineup, games, seed)


def opponent_in(source: GameSource, layout: Layout, s: Settings, opponent: Any) -> Invite | None:
    if opponent is None and s.players != "team" and "rivals" in (s.players, source.relation):
        opponent = "random"
    return None if opponent is None else invitation(opponent, layout)


def make_env(
    env: Any = None,
    *,
    agent: Agent | None = None,
    render_mode: str | None = None,
    wrappers: Any = None,
    **env_kwargs: Any,
) -> gymnasium.Env:
    """One Gymnasium env with the agent's preprocessing, or the default's. Rewards are its own."""
    opened = functools.partial(source_for, agent) if agent else open_source
    with opened(env, env_kwargs, wrappers) as source:
        if isinstance(source, GameSource):
            raise InputError(
                f"{source.name} is a game, which needs no preprocessing: make it yourself."
            )
        s = agent.settings if agent else resolve(source.task(source.parts()), None, {})
        single = source.single(s, render_mode)
    return Stacked(single, s.frame_stack) if s.frame_stack > 1 else single


def source_for(agent: Agent, env: Any, env_kwargs: dict[str, Any] | None, wrappers: Any) -> Source:
    """An env for an agent, with no frames stacked."""
    env = env.env if isinstance(env, Stacked) else env
    kwargs = parse_settings({"env_kwargs": env_kwargs})["env_kwargs"]
    if env is None:
        if agent.env is None or "env" in agent.needs or not is_public_id(agent.env):
            trained = f"was trained on {agent.env}, which is code" if agent.env else "names no env"
            raise InputError(f"This agent {trained}. Name the env yourself with env=... or --env.")
        env = agent.env
    if _is_trained_on(agent, env):
        # Format 1 does not say which keys held objects.
        if "env_kwargs" in agent.needs and not kwargs and not objects_in(agent.settings.env_kwargs):
            raise InputError("This agent's env_kwargs held objects. Give those again.")
        kwargs = agent.settings.env_kwargs | kwargs
        if wrappers is None and agent.wrappers:
            wrappers = agent.wrappers
        if wrappers is None and "wrappers" in agent.needs:
            raise InputError(
                "This agent's env had wrappers, and files hold no code. Give them again with "
                "wrappers=... or --wrapper."
            )
    source = open_source(env, kwargs, wrappers)
    try:
        source.check_fits(agent.model.layout, agent.settings, "The agent", source.name)
    except InputError:
        source.close()
        raise
    return source


def _is_trained_on(agent: Agent, env: Any) -> bool:
    """The same code goes by `Env`, `file.py:Env` and `./file.py:Env`. An id needs no version."""
    if agent.env is None or is_env(env):
        return False
    name, trained = (text.rpartition(":")[2] for text in (usercode.describe(env), agent.env))
    return name in (trained, trained.rpartition("-v")[0])
