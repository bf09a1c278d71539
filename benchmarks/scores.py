"""What dqnx's defaults, presets and variants score in a given time."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

from harness import CARTPOLE, HERE, PONG, ours, seeds, train_and_score
from zoo import THRESHOLDS

ATARI_GAMES = ("Pong", "Breakout", "Boxing")
# Each game's weight, random score and human score (Aitchison et al. 2022).
ATARI_5 = {
    "BattleZone": (0.3820, 2360, 37187.5),
    "DoubleDunk": (0.0679, -18.55, -16.4),
    "NameThisGame": (0.3108, 2292.35, 8049),
    "Phoenix": (0.1241, 761.4, 7242.6),
    "Qbert": (0.0805, 163.88, 13455),
}
MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
# Seconds of training: about what the default needs, so that a gain or a loss can show.
ALLOWED_SECONDS = {"Acrobot-v1": 2, "MountainCar-v0": 2, "LunarLander-v3": 4}
SWITCHES = [
    {},
    {"double": False},
    {"dueling": False},
    {"n_steps": 1},
    {"prioritized": True},
    {"noisy": True},
    {"munchausen": True},
    *({"head": head} for head in ("categorical", "quantile", "implicit")),
]


def pong(options):
    """Seconds to a score of 18, whole command."""
    runs = []
    for seed in seeds(options):
        runs.append(train_and_score(PONG, "--target-return", 18, "--seed", seed, episodes=8))
        print(f"  {runs[-1]}", flush=True)
    print(f"Pong to 18: median {median(run['seconds'] for run in runs):.0f} s")


def _show_score(game, run):
    original = f", {run['twin']:.1f} on the original" if "twin" in run else ""
    print(
        f"{game}: {run['score']:.1f}{original} "
        f"after {run['steps']:,} steps in {run['seconds']:.0f} s",
        flush=True,
    )


def _million_steps(game, seed):
    flags = (f"ALE/{game}-v5", "--steps", 1_000_000, "--seed", seed)
    return train_and_score(*flags, episodes=32, agent="last.safetensors")


def games(options):
    """The last agent's score after a million steps, with sticky actions."""
    for game in options.games or ATARI_GAMES:
        _show_score(game, _million_steps(game, options.first_seed))


def atari5_score(scores):
    """An estimate of the median human-normalized score over 57 games, in percent."""
    total = 0
    for game, (weight, random, human) in ATARI_5.items():
        percent = 100 * (scores[game] - random) / (human - random)
        total += weight * math.log10(1 + max(percent, 0))
    return 10**total - 1


def atari5(options):
    """The Atari-5 score, from five games that are played as in `games`."""

    def score(game):
        run = _million_steps(game, options.first_seed)
        print(f"{game}: {run['score']:.1f} in {run['seconds']:.0f} s", flush=True)
        return run["score"]

    # Only scores are compared, so the games may share a machine that has the cores.
    with ThreadPoolExecutor(max(os.cpu_count() // 3, 1)) as pool:
        scores = dict(zip(ATARI_5, pool.map(score, ATARI_5), strict=True))
    print(f"Atari-5: {atari5_score(scores):.1f}")


def minatar(options):
    """Scores after 3.2M steps, on pgx's games and on the minatar package's."""
    for game in options.games or MINATAR_GAMES:
        flags = (f"pgx/minatar-{game}", "--steps", 3_200_000, "--seed", options.first_seed)
        twin = ("--env", f"{HERE}/envs.py:minatar", "--env-kwargs", json.dumps({"game": game}))
        _show_score(game, train_and_score(*flags, episodes=100, twin=twin))


def rainbow(options):
    """How often the preset solves two tasks."""
    for task in (CARTPOLE, "Acrobot-v1"):
        flags = (task, "--preset", "rainbow", "--target-return", THRESHOLDS[task])
        runs = [train_and_score(*flags, "--seed", seed, episodes=100) for seed in seeds(options)]
        print(task, *(f"{run['score']:.1f} in {run['seconds']:.0f} s" for run in runs), sep=" | ")


def switches(options):
    """The vector default with each variant switched, at equal time."""
    for settings in SWITCHES:
        job = {"tasks": ALLOWED_SECONDS, "settings": settings, "seeds": [*seeds(options)]}
        scores = ours(job="scores", **job)["scores"]
        cells = (f"{task} {mean(x):.0f} {[*map(round, x)]}" for task, x in scores.items())
        print(settings or "default", *cells, sep=" | ", flush=True)
