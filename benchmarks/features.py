"""Memory, wide and continuous actions, goals, novelty and games: the time to each task's score."""

import sys
from statistics import median
from typing import Any, NamedTuple

from harness import HERE, job, peer_to_target, seeds
from suite_envs import best_inventory_return
from zoo import TUNED_PPO

OWN, SUITE = f"{HERE}/feature_envs.py", f"{HERE}/suite_envs.py"
MEMORY = {"memory": True}


class Task(NamedTuple):
    env: str
    target: float | None  # the return at which the run stops
    seconds: float  # at which it stops anyway
    settings: dict[str, Any] = {}  # noqa: RUF012
    score: str = "return"  # or a number in the last info, or a judge in side_features.py
    episodes: int = 100


def popgym(name, target, seconds):
    return Task(f"{OWN}:popgym", target, seconds, MEMORY | {"env_kwargs": {"name": name}})


def inventory(products, share, seconds):
    settings = {"env_kwargs": {"products": products}}
    return Task(f"{SUITE}:Inventory", share * best_inventory_return(products), seconds, settings)


def bits(count, target, seconds):
    settings = {"env_kwargs": {"bits": count}}
    return Task(f"{OWN}:BitFlipping", target, seconds, settings, "is_success", 200)


TASKS = {
    "recall": {
        "PoleNoVelocity": Task(f"{OWN}:pole_without_velocities", 475, 20, MEMORY),
        "RepeatPreviousEasy": popgym("RepeatPreviousEasy", 0.98, 30),
        "RepeatFirstEasy": popgym("RepeatFirstEasy", 0.98, 30),
        "LongCue": Task(f"{OWN}:LongCue", 0.96, 45, MEMORY, "is_success"),
        "RepeatPreviousMedium": popgym("RepeatPreviousMedium", 0.8, 300),
        "CountRecallEasy": popgym("CountRecallEasy", 0.3, 300),
        "MemoryS7": Task(f"{OWN}:small_view_memory", 0.87, 300, MEMORY, "is_success"),
        "CartPole": Task("CartPole-v1", 475, 60, MEMORY),
        "Acrobot": Task("Acrobot-v1", -100, 60, MEMORY),
        "MountainCar": Task("MountainCar-v0", -110, 60, MEMORY),
        "LunarLander": Task("LunarLander-v3", 200, 90, MEMORY),
    },
    "control": {
        "Inventory8": inventory(8, 0.95, 60),
        "Inventory30": inventory(30, 0.9, 180),
        "Pendulum": Task("Pendulum-v1", -165, 10),
        "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 240, 30),
        "BipedalWalker": Task("BipedalWalker-v3", 290, 180, episodes=10),
        "Hopper": Task("Hopper-v5", 2300, 300, episodes=10),
        "HalfCheetah": Task("HalfCheetah-v5", 6000, 300, episodes=10),
    },
    "sparse": {
        "Bits15": bits(15, -7, 20),
        "Bits40": bits(40, -20.5, 300),
        "FetchReach": Task("gymnasium_robotics:FetchReach-v4", -4, 120, {}, "is_success", 40),
        "DeepSea30": Task(f"{OWN}:DeepSea", 0.98, 600, {"novelty": True, "steps": 300_000}),
    },
    "rivals": {
        "TicTacToe": Task("pettingzoo.classic.tictactoe_v3:env", None, 60, {}, "lost_positions"),
        "ConnectFour": Task("pgx/connect_four", None, 300, {}, "against_search", 200),
        "ConnectFourInPython": Task("pettingzoo.classic.connect_four_v3:env", None, 60, {}, "wins"),
        "Othello": Task("pgx/othello", None, 300, {}, "wins", 200),
        "Foraging": Task(
            "lbforaging:Foraging-8x8-2p-2f-coop-v3", 0.47, 900, {"steps": 4_000_000}, "team"
        ),
        "Spread": Task("mpe2.simple_spread_v4:parallel_env", None, 120),
        "SpreadIndependent": Task(
            "mpe2.simple_spread_v4:parallel_env", None, 120, {"players": "independent"}
        ),
    },
}

# rl-baselines3-zoo's settings where it has them, and else each library's own.
_LSTM = {"algorithm": "sb3_contrib.RecurrentPPO", "policy": "MlpLstmPolicy"}
_SAC, _PPO = {"algorithm": "sbx.SAC"}, {"algorithm": "sbx.PPO"}
_WIDE_SAC = _SAC | {"learning_rate": 7.3e-4, "learning_starts": 10_000, "net_arch": [400, 300]}
PEERS = {
    "PoleNoVelocity": [_LSTM | TUNED_PPO["CartPole-v1"] | {"normalize": True}],
    "RepeatPreviousEasy": [_LSTM | {"envs": 8}],
    "RepeatFirstEasy": [_LSTM | {"envs": 8}],
    "Pendulum": [
        _SAC | {"learning_rate": 1e-3},
        _PPO | {"envs": 4, "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3},
    ],
    "LunarLanderContinuous": [_WIDE_SAC | {"tau": 0.01}, _PPO | TUNED_PPO["LunarLander-v3"]],
    "BipedalWalker": [
        _WIDE_SAC | {"tau": 0.02, "gamma": 0.98, "train_freq": 64, "gradient_steps": 64},
        _PPO | {"envs": 32, "gamma": 0.999, "clip_range": 0.18, "normalize": True},
    ],
    "Bits15": [{"algorithm": "stable_baselines3.DQN", "policy": "MultiInputPolicy", "her": True}],
}


def _part(group, about):
    def run(options):
        for name, task in TASKS[group].items():
            if not options.games or name in options.games:
                _compare(name, task, options)

    run.__name__, run.__doc__ = group, about
    return run


def _compare(name, task, options):
    runs = []
    for seed in seeds(options):
        runs.append(job("side_features.py", sys.executable, seed=seed, **task._asdict()))
        print(f"  {name} dqnx, seed {seed}: {runs[-1]}", flush=True)
    seconds = median(run["trained_in"] for run in runs)
    print(f"{name}: {median(run['score'] for run in runs):.4g} after {seconds:.1f} s", flush=True)
    for peer in PEERS.get(name, []) if options.give_up else []:
        limit, env_kwargs = options.give_up * seconds, task.settings.get("env_kwargs", {})
        result = peer_to_target(task.env, task.target, peer, options.first_seed, limit, env_kwargs)
        ratio = f"{'' if result.get('solved') else 'over '}{result['seconds'] / seconds:.1f}x"
        print(f"  {peer['algorithm']}: {result}; {ratio} as long", flush=True)


recall = _part("recall", "memory=True. It needs popgym and minigrid.")
control = _part("control", "Wide and continuous actions. It needs mujoco.")
sparse = _part("sparse", "Hindsight and novelty. It needs gymnasium-robotics.")
rivals = _part("rivals", "Games and teams. It needs lbforaging and mpe2.")
