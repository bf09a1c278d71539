"""Plays a user's own rule, on the episodes that an agent would get."""

import inspect
from collections.abc import Callable
from typing import Any

from dqnx.envs.gym_pool import mask_reader, numbers_in, reset_env
from dqnx.evaluation.episodes import Episode, Evaluation, summed
from dqnx.spaces.checks import checked_reward


def play_rule(rule: Callable[..., Any], env: Any, seeds: list[int], cap: int) -> Evaluation:
    """A rule sees raw observations, and has no Q-values. So it needs no frames, and no rollout."""
    read_mask = mask_reader(env)
    takes_mask = "mask" in inspect.signature(rule).parameters
    episodes = []
    for seed in seeds:
        (observation, info), episode, ended = reset_env(env, seed), Episode(), False
        while not ended and episode.length < cap:
            action = rule(observation, mask=read_mask(info)) if takes_mask else rule(observation)
            observation, reward, terminated, truncated, info = env.step(action)
            episode.total += checked_reward(reward)
            episode.length += 1
            ended = bool(terminated or truncated)
        episode.capped, episode.info = not ended, numbers_in(info) if ended else {}
        episode.predicted = episode.earned = float("nan")
        episodes.append(episode)
    return summed(episodes, [], exact=False)
