"""Runs each side of a benchmark in a process of its own, one at a time."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from unittest import mock

HERE = Path(__file__).parent
CARTPOLE, PONG = "CartPole-v1", "PongNoFrameskip-v4"
REQUIREMENTS = {
    "peers": [
        *("torch==2.13.0", "stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "sbx-rl==0.28.0"),
        *("gymnasium[box2d]", "ale-py", "opencv-python-headless", "popgym"),
    ],
    "d3rlpy": ["torch==2.13.0", "d3rlpy==2.8.1", "Box2D", "pygame"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],  # rejax fails with gymnax 1.x
    "gymnax": ["--editable", f"{HERE.parent}[gymnax]"],  # gymnax pins an older Gymnasium
}


_SCRATCH = tempfile.TemporaryDirectory()


def new_folder():
    return tempfile.mkdtemp(dir=_SCRATCH.name)


def no_cache():
    """Within this, commands compile afresh."""
    return mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=new_folder())


def python_of(name):
    """The interpreter of a virtualenv beside this file, which is made on first use."""
    folder = HERE / f".venv-{name}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[name]], check=True)
        ready.touch()
    return python


def timed(*command, limit=None):
    """The seconds that a whole command takes, and its output; None for one that hit `limit`."""
    started = time.perf_counter()
    try:
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return limit, None
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - started, done


def job(script, python, limit=None, **arguments):
    seconds, done = timed(python, HERE / script, json.dumps(arguments), limit=limit)
    return {"seconds": seconds} | (json.loads(done.stdout.splitlines()[-1]) if done else {})


def ours(python=sys.executable, **arguments):
    return job("side_dqnx.py", python, **arguments)


def sb3(**arguments):
    return job("side_sb3.py", python_of("peers"), **arguments)


def peer_to_target(env, target, settings, seed, limit, env_kwargs=None):
    arguments = {"env": env, "env_kwargs": env_kwargs or {}, "target": target, "seed": seed}
    return job("side_to_target.py", python_of("peers"), limit, settings=settings, **arguments)


def command(*words):
    return timed(sys.executable, "-m", "dqnx", *words)


def train_and_score(env, *flags, episodes, agent="", twin=None):
    """Times the whole `dqnx train` command, then scores its agent on fresh episodes: of the same
    env, and of the one that the `eval` flags in `twin` name."""

    def score(*flags):
        done = command("eval", Path(out) / agent, "--episodes", episodes, "--json", *flags)[1]
        return json.loads(done.stdout)["mean"]

    with tempfile.TemporaryDirectory() as out:
        seconds, done = command("train", env, "--out", out, *flags)
        scores = {"score": score()} | ({"twin": score(*twin)} if twin else {})
    return {
        "seconds": seconds,
        "steps": int(done.stdout.split()[0].replace(",", "")),
        "confirmed": "confirm the target" in done.stderr,
    } | scores


def seeds(options):
    return range(options.first_seed, options.first_seed + options.seeds)
