"""The tasks of the benchmark on logs: their agents, their logs, and true scores."""

import functools

import gymnasium as gym
import numpy as np
from scipy.stats import poisson
from suite_envs import Inventory

import dqnx
from dqnx.replay.flags import ENDED, TERMINAL

# Each has an env, the steps that make its expert, and the period of the agents kept on the way.
TASKS = {
    "CartPole": ("CartPole-v1", 50_000, 512),
    "LunarLander": ("LunarLander-v3", 150_000, 2048),
    "Taxi": ("Taxi-v4", 60_000, 1024),
    "Stock": (functools.partial(Inventory, 1), 30_000, 512),
}
# The agent behind each kind of log, and its share of random actions. Mixed logs have a third of
# their rows from each.
POLICIES = {"random": ("expert", 1.0), "middling": ("middling", 0.1), "expert": ("expert", 0.0)}
GAMMA = 0.99

# Episodes for a true score.
EPISODES = {"CartPole": 20, "LunarLander": 100, "Taxi": 300, "Stock": 100}


def true_score(task, agent):
    return dqnx.evaluate(agent, TASKS[task][0], episodes=EPISODES[task]).mean


def _taxi_value(agent, epsilon):
    """Exact, from the env's own table."""
    taxi, states = gym.make("Taxi-v4").unwrapped, np.arange(500)
    masks = np.array([taxi.action_mask(state) for state in states])
    chances = (1 - epsilon) * np.eye(6)[agent.act(states, mask=masks)]
    chances += epsilon * masks / masks.sum(1, keepdims=True)
    moves, rewards = np.zeros((500, 500)), np.zeros(500)
    for (state, action), chance in np.ndenumerate(chances):
        ((_, following, reward, ends),) = taxi.P[state][action]
        rewards[state] += chance * reward
        moves[state, following] += chance * GAMMA * (not ends)
    return taxi.initial_state_distrib @ np.linalg.solve(np.eye(500) - moves, rewards)


def _stock_value(agent, epsilon):
    """Exact. A demand of over 12 has next to no chance."""
    stocks, demands = np.arange(13), poisson.pmf(np.arange(13), 1)
    chances = (1 - epsilon) * np.eye(5)[agent.act(stocks[:, None]).ravel()] + epsilon / 5
    moves, rewards = np.zeros((13, 13)), np.zeros(13)
    for (stock, order, demand), chance in np.ndenumerate(chances[..., None] * demands):
        filled = min(stock + order, 12)
        left = max(filled - demand, 0)
        rewards[stock] += chance * (3 * (filled - left) - order - 0.3 * left)
        moves[stock, left] += chance * GAMMA
    return np.linalg.solve(np.eye(13) - moves, rewards)[:6].mean()


def true_value(task, agent, epsilon=0.0):
    """The discounted return with no time limit, which is what `estimate` gives."""
    if exact := {"Taxi": _taxi_value, "Stock": _stock_value}.get(task):
        return exact(agent, epsilon)
    options = {"episodes": EPISODES[task], "env_kwargs": {"max_episode_steps": 1200}}
    log = dqnx.record(agent, TASKS[task][0], epsilon=epsilon, **options)
    return returns_of(_arrays(log.log.episodes), GAMMA).mean()


def train_agents(task, folder):
    """The default's agent, and those on its way that scored nearest to a quarter, a half and
    three quarters of its lead on random play."""
    env, steps, period = TASKS[task]
    kept = []

    def keep(progress):
        if len(kept) < 30:
            kept.append(progress.agent)

    run = dqnx.train(env, steps=steps, log_every=period, callback=keep, progress=False)
    low, high = np.nanmax(run.metrics["random_return"]), run.agent.score
    shares = np.array([dqnx.evaluate(agent, env, episodes=20).mean for agent in kept])
    shares = (shares - low) / (high - low)
    run.agent.save(folder / f"{task}-expert.safetensors")
    for name, share in ("middling", 0.5), ("poor", 0.2), ("fair", 0.8):
        nearest = np.abs(shares - share).argmin()
        kept[nearest].save(folder / f"{task}-{name}.safetensors")
        shares[shares == shares[nearest]] = np.inf


def play(task, folder, kind, rows, seed):
    """Whole episodes of one policy, with at least that many rows, as the arguments of `Dataset`."""
    name, epsilon = POLICIES[kind]
    agent, pieces = dqnx.load(folder / f"{task}-{name}.safetensors"), []
    while (count := sum(map(len, pieces))) < rows:
        episodes = 1 + (len(pieces) and (rows - count) * sum(p.episodes for p in pieces) // count)
        options = {"episodes": min(episodes, 20 * len(pieces) ** 3 + 1), "epsilon": epsilon}
        pieces.append(dqnx.record(agent, TASKS[task][0], seed=1000 * seed + len(pieces), **options))
    return [_arrays(piece.log.episodes) for piece in pieces]


def _arrays(steps):
    seen, masks = steps.seen
    arrays = {"observations": seen[steps.before], "next_observations": seen[steps.after]}
    if masks is not None:
        arrays |= {"masks": masks[steps.before], "next_masks": masks[steps.after]}
    ends = {"terminated": steps.flags & TERMINAL > 0, "truncated": steps.flags & ENDED > 0}
    rest = {"actions": steps.action, "rewards": steps.reward, "probabilities": steps.probability}
    return arrays | ends | rest


def log_file(task, folder, kind, rows, seed):
    """Made on first use. It is cut at that many rows."""
    file = folder / f"{task}-{kind}-{rows}-{seed}.npz"
    if file.exists():
        return file
    if kind == "mixed":
        parts = [(log_file(task, folder, each, rows, seed), -(-rows // 3)) for each in POLICIES]
        pieces = [_first(np.load(part), count) for part, count in parts]
    else:
        pieces = play(task, folder, kind, rows, seed)
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    np.savez(file, **_first(joined, rows))
    return file


def _first(arrays, rows):
    first = {name: arrays[name][:rows] for name in arrays}
    first["truncated"][-1] = True
    return first


def returns_of(arrays, gamma=1.0):
    """Of each episode."""
    episodes = np.split(arrays["rewards"], np.flatnonzero(arrays["truncated"])[:-1] + 1)
    return np.array([rewards @ gamma ** np.arange(len(rewards)) for rewards in episodes])
