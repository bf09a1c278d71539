"""The default on tasks of many kinds, with no setting but `steps`."""

import sys
from statistics import median

from harness import HERE, job, seeds

VIEW = {"wrappers": ["minigrid.wrappers:ImgObsWrapper"]}
FIVE_BINS = {"wrappers": ["gymnasium.wrappers:DiscretizeAction(bins=5)"]}
OWN = f"{HERE}/suite_envs.py"

# Each has an env, its steps, and what it takes to make that env.
TUNED_ON = {
    "CartPole": ("CartPole-v1", 100_000, {}),
    "Acrobot": ("Acrobot-v1", 100_000, {}),
    "MountainCar": ("MountainCar-v0", 100_000, {}),
    "LunarLander": ("LunarLander-v3", 150_000, {}),
    "DoorKey-6x6": ("minigrid:MiniGrid-DoorKey-6x6-v0", 150_000, VIEW),
    "KeyCorridorS3R1": ("minigrid:MiniGrid-KeyCorridorS3R1-v0", 500_000, VIEW),
    "Inventory": (f"{OWN}:Inventory", 100_000, {}),
    "Snake": (f"{OWN}:Snake", 200_000, {}),
    "Indicators": (f"{OWN}:Indicators", 100_000, {}),
    "FlappyBird": (
        "flappy_bird_gymnasium:FlappyBird-v0",
        250_000,
        {"env_kwargs": {"use_lidar": False}},
    ),
    "Taxi": ("Taxi-v4", 60_000, {}),
    "Pendulum": ("Pendulum-v1", 40_000, FIVE_BINS),
}
# These are run only to report. Do not look at them while choosing a default.
HELD_OUT = {
    "LavaGapS6": ("minigrid:MiniGrid-LavaGapS6-v0", 80_000, VIEW),
    "Unlock": ("minigrid:MiniGrid-Unlock-v0", 100_000, VIEW),
    "FrozenLake8x8": ("FrozenLake8x8-v1", 100_000, {}),
    "Blackjack": ("Blackjack-v1", 50_000, {}),
    "MountainCarContinuous": ("MountainCarContinuous-v0", 60_000, FIVE_BINS),
    "CliffWalkingSlippery": ("CliffWalkingSlippery-v1", 60_000, {}),
}


def suite(options):
    """The default's scores on many tasks. It needs minigrid and flappy-bird-gymnasium."""
    for task in options.games or TUNED_ON | HELD_OUT:
        arguments = {"task": task, "seeds": [*seeds(options)], "settings": {}}
        runs = job("side_suite.py", sys.executable, **arguments)["runs"]
        scores, symptoms = [run["score"] for run in runs], [run["symptoms"] for run in runs]
        print(
            f"{task}: median {median(scores):.3g} of {[round(score, 2) for score in scores]}, "
            f"in {median(run['seconds'] for run in runs):.0f} s each; symptoms {symptoms}",
            flush=True,
        )
