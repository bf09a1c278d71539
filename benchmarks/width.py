"""Every feature, on small and large inputs, each beside its floor."""

import json
import os
import shutil
import sys
from pathlib import Path
from statistics import median

from harness import CARTPOLE, HERE, PONG, command, job, new_folder, no_cache, ours, timed

CANNED, MINATAR = f"{HERE}/envs.py:Canned", "pgx/minatar-breakout"
VARIANTS = [{name: True} for name in ("prioritized", "noisy", "munchausen")]
VARIANTS += [{"head": head} for head in ("categorical", "quantile", "implicit")]
SPACES = ["box", "wide", "discrete", "multi", "dict", "grid", "image", "photo"]


def canned(more=None, **env_kwargs):
    return CANNED, (more or {}) | {"env_kwargs": env_kwargs}


TRAINING = [
    *((CARTPOLE, {"preset": name}) for name in ("default", "vanilla", "rainbow")),
    ("dqnx/Corridor-v0", {"preset": "textbook"}),
    *((CARTPOLE, variant) for variant in VARIANTS),
    *((CARTPOLE, {"num_envs": count}) for count in (1, 3, 256)),
    *((CARTPOLE, {"buffer_size": size}) for size in (10_000, 1_000_000)),
    *(canned(space=space) for space in SPACES),
    *(canned(actions=count) for count in (2, 50, 1000)),
    canned(masks=True),
    *(canned(space=space, more={"memory": True}) for space in ("box", "wide", "grid", "image")),
    *(canned(space=space, more={"novelty": True}) for space in ("box", "wide", "image")),
    *((f"{HERE}/suite_envs.py:Inventory", {"env_kwargs": {"products": n}}) for n in (30, 300)),
    *((f"{HERE}/feature_envs.py:BitFlipping", {"env_kwargs": {"bits": n}}) for n in (20, 200)),
    ("Pendulum-v1", {}),
    ("BipedalWalker-v3", {}),
    ("LunarLander-v3", {}),
    (MINATAR, {"log_every": 8192}),
    (PONG, {}),
    (PONG, {"preset": "rainbow"}),
    (PONG, {"preset": "nature", "learning_starts": 64, "log_every": 64, "buffer_size": 10_000}),
]


def _show(title, measured, floor):
    print(f"{title:64}{measured * 1e6:12,.1f} µs {floor * 1e6:12,.1f} µs {measured / floor:6.1f}x")


def _time(options, kind, **arguments):
    words = str(arguments.get("settings", "")).translate(str.maketrans("", "", "{}'"))
    rest = [Path(str(value)).name for name, value in arguments.items() if name != "settings"]
    title = " ".join([kind, *rest, words.replace("env_kwargs: ", "")])[:63]
    if not options.only or any(word in title for word in options.only):
        result = job("side_width.py", sys.executable, job=kind, **arguments)
        _show(title, result["measured"], result["floor"])


def _trained(env, *flags):
    folder = new_folder()
    command("train", env, "--out", folder, *flags)
    return folder


def steps(options):
    """A training step with each preset, variant, space, env source and size."""
    for env, settings in TRAINING:
        _time(options, "train", env=env, settings=settings)
    for preset in ("default", "vanilla"):
        _time(options, "own_loop", env=CARTPOLE, settings={"preset": preset})


def calls(options):
    """Acting, evaluating, recording and checkpoints, from Python."""
    cases = [canned(space=space) for space in ("box", "discrete", "dict", "image")]
    for env, settings in [*cases, canned(actions=1000), (CARTPOLE, {"head": "categorical"})]:
        for rows in (1, 1000):
            _time(options, "act", env=env, settings=settings, rows=rows)
    for (env, settings), count in (canned(), 200_000), (canned(space="image"), 20_000):
        for part in ("save", "load"):
            _time(options, "checkpoint", env=env, settings=settings, steps=count, part=part)
    pole = _trained(CARTPOLE, "--target-return", 475)
    _time(options, "play", run=pole)
    _time(options, "evaluate", env=CARTPOLE, run=pole, episodes=100)
    for env, episodes in ("pgx/minatar-freeway", 50), (PONG, 8):
        run = _trained(env, "--steps", 1024, "--eval-every", 0)
        _time(options, "evaluate", env=env, run=run, episodes=episodes)


def commands(options):
    """Whole commands with a warm and a cold cache, beside importing their libraries."""
    floor = min(timed(sys.executable, "-c", "import equinox, gymnasium")[0] for _ in range(3))
    run, many, out = _trained(CARTPOLE, "--steps", 50_000), new_folder(), new_folder()
    for number in range(100):
        shutil.copytree(run, f"{many}/{number}", ignore=shutil.ignore_patterns("state"))
    cases = {
        "train --steps 512": lambda: ("train", CARTPOLE, "--steps", 512, "--out", new_folder()),
        "resume": lambda: ("resume", run),
        "eval --episodes 1": lambda: ("eval", run, "--episodes", 1),
        "export": lambda: ("export", run, f"{out}/x.onnx"),
        "play": lambda: ("play", run, "--video", f"{out}/x.gif", "--max-steps", 10),
        "report, 1 run": lambda: ("report", run, "--out", f"{out}/x.html"),
        "report, 100 runs": lambda: ("report", many, "--out", f"{out}/x.html"),
    }
    for title, words in cases.items():
        with no_cache():
            cold, warm = (command(*words())[0] for _ in range(2))
        print(f"{title:20} {warm:.2f} s ({warm / floor:.1f}x {floor:.2f} s), cold {cold:.2f} s")


def long(options):
    """Ten times the default's steps and replay: time and memory in each tenth of the run."""
    env, settings = canned()
    settings |= {"steps": 2_500_000, "buffer_size": 1_000_000}
    result = job("side_width.py", sys.executable, job="long_run", env=env, settings=settings)
    print("µs a step:", *(f"{seconds * 1e6:.0f}" for seconds in result["measured"]))
    print("MB:", *(f"{size / 1e6:.0f}" for size in result["floor"]))


def parallel(options):
    """Env workers, and a sweep on all cores against one run at a time."""
    alone, shared = (
        ours(
            job="rate",
            env=f"{HERE}/envs.py:Slow",
            warm_steps=400,
            settings={"steps": 2000, "workers": n},
        )["rate"]
        for n in (0, os.cpu_count())
    )
    print(f"Workers on an env of 5 ms a step: {shared / alone:.2f}x")
    flags = [CARTPOLE, "--steps", 50_000, "--out"]
    command("train", *flags, new_folder())
    single = median(command("train", *flags, new_folder(), "--seed", s)[0] for s in range(3))
    runs = 8
    one, every = (
        command("sweep", *flags, new_folder(), "--seeds", runs, "--jobs", jobs)[0] / runs
        for jobs in (1, os.cpu_count())
    )
    print(
        f"Sweep: {every:.1f} s a run; {single / every:.2f}x `dqnx train` in turn, "
        f"{one / every:.2f}x --jobs 1"
    )


def lessons(options):
    """Each lesson's whole command, with no cache."""
    for name in json.loads(command("lesson", "--json")[1].stdout):
        with no_cache():
            print(f"{name}: {command('lesson', name, '--out', new_folder())[0]:.1f} s")


def memory(options):
    """A million 84x84 steps: peak memory, and the time that checkpoints take."""
    print(job("side_memory.py", sys.executable))
