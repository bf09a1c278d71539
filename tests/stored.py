"""Small runs whose files stand for what users have stored.

`python tests/stored.py FOLDER` writes them with the installed dqnx, and records what each does
after a short resume. Run it once for each released format. The envs here must never change.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import dqnx

STOP, END = 296, 424


class Drift(gym.Env):
    """Random observations, and a reward that depends on the last one and on the action."""

    action_space = spaces.Discrete(3)

    def __init__(self, space, masks=False):
        self.observation_space, self.masks = space, masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._draw()

    def step(self, action):
        reward, self.t = float(action == self.wanted) - 0.1 * self.t, self.t + 1
        seen, info = self._draw()
        return seen, reward, self.t > 4 and self.wanted == 0, self.t == 11, info

    def _draw(self):
        self.wanted = int(self.np_random.integers(3))
        info = {"action_mask": np.arange(3) != (self.wanted + 1) % 3} if self.masks else {}
        return self._fill(self.observation_space), info

    def _fill(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self._fill(space[key]) for key in sorted(space)}
        if isinstance(space, spaces.Discrete):
            return self.wanted
        shares = (self.np_random.random(space.shape) + self.wanted) / 3
        values = np.minimum(space.high, 999.0) * shares
        return (values if space.dtype.kind == "f" else values.round()).astype(space.dtype)


class JaxDrift(dqnx.CompiledEnv):
    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def reset(self, key):
        seen = jax.random.uniform(key, (3,))
        return (seen, 0), seen

    def step(self, state, action, key):
        seen, t = jax.random.uniform(key, (3,)), state[1] + 1
        return (seen, t), seen, state[0][action], jnp.all(seen > 0.6), t == 9


def drift(space, masks=False):
    return lambda: Drift(space, masks)


VECTOR = spaces.Box(0, 1, (3,))
SMALL = {"num_envs": 2, "net_arch": [8], "buffer_size": 200, "learning_starts": 64}
SMALL |= {"train_freq": 16, "gradient_steps": 2, "batch_size": 16, "target_update_interval": 16}
SMALL |= {"tau": 0.2, "eval_every": 128, "eval_episodes": 2, "log_every": 64}
CONVOLVED = {"conv_arch": [[4, 4, 4]], "buffer_size": 48}
RUNS = {
    "pixels": (drift(spaces.Box(0, 255, (28, 28), np.uint8)), CONVOLVED | {"frame_stack": 2}),
    "planes": (drift(spaces.Box(0, 1, (6, 6, 2), bool)), CONVOLVED),
    "codes": (drift(spaces.Box(0, 3, (6, 6), np.int64)), CONVOLVED),
    "table": (drift(spaces.Box(0, 1e10, (2, 5, 5))), CONVOLVED),
    "doubles": (drift(spaces.Box(0, np.inf, (3,), np.float64)), {}),
    "masks": (drift(spaces.Dict(place=spaces.Discrete(3), speed=VECTOR), masks=True), {}),
    "mask_key": (drift(spaces.Dict(action_mask=spaces.Box(0, 1, (3,)), speed=VECTOR)), {}),
    "compiled": (JaxDrift, {}),
    "categorical": (drift(VECTOR), {"head": "categorical", "atoms": 11, "noisy": True}),
    "quantile": (drift(VECTOR), {"head": "quantile", "quantiles": 4, "optimizer": "rmsprop"}),
    "implicit": (drift(VECTOR), {"head": "implicit", "quantiles": 4, "overlap": False}),
    "priorities": (drift(VECTOR), {"prioritized": True, "munchausen": True}),
    "wide": (drift(VECTOR), {"net_arch": [126, 160], "overlap": False}),
}
SWEEP = SMALL | {"vary": {"double": [False, True]}, "seeds": 2, "steps": END, "progress": False}


def q_values(agent, env):
    """On the first observations of a few episodes."""
    game = dqnx.make_env(env, agent=agent)
    return [agent.q_values(game.reset(seed=seed)[0]).tolist() for seed in range(3)]


def resume_run(name, folder):
    env = RUNS[name][0]
    stored = q_values(dqnx.load(folder), env)
    run = dqnx.resume(folder, env=env, steps=END, progress=False)
    log = {column: run.metrics[column][-3:].tolist() for column in ("step", "episodes", "loss")}
    return {"stored": stored, "resumed": q_values(run.last, env)} | log


def feed(learner, episodes):
    """Ends in mid-episode."""
    env = Drift(VECTOR, masks=True)
    for episode in episodes:
        seen, info = env.reset(seed=episode)
        for _ in range(3 if episode == episodes[-1] else 11):
            mask = info["action_mask"]
            action = learner.act(seen, mask)
            following, reward, terminated, truncated, info = env.step(action)
            step = (seen, action, reward, following, terminated, truncated)
            learner.observe(*step, mask=mask, next_mask=info["action_mask"])
            seen = following
            if terminated or truncated:
                break


def resume_learner(folder):
    learner, env = dqnx.Learner.load(folder), drift(VECTOR, masks=True)
    stored = q_values(learner.agent, env)
    feed(learner, range(100, 115))
    return {"stored": stored, "resumed": q_values(learner.agent, env), "steps": learner.steps}


def sweep(folder):
    result = dqnx.sweep(RUNS["codes"][0], out=folder, conv_arch=[[4, 4, 4]], **SWEEP)
    assert not result.failures, result
    return sorted(folder.glob("*/*/seed-*"))


def resume_sweep(folder):
    return {
        f"{cell.parent.name}/{cell.name}": q_values(
            dqnx.load(cell / "last.safetensors"), RUNS["codes"][0]
        )
        for cell in sweep(folder)
    }


def write_unfinished_sweep(folder):
    """One cell is done, one is stopped half way, and two have not begun."""
    _, halted, *unbegun = sweep(folder)
    for cell in halted, *unbegun:
        shutil.rmtree(cell)
    shutil.rmtree(unbegun[0].parent)
    settings = SMALL | {"conv_arch": [[4, 4, 4]], "double": False, "seed": 1, "steps": END}
    stop = {"callback": lambda progress: progress.steps >= 256, "progress": False}
    dqnx.train(RUNS["codes"][0], out=halted, **settings, **stop)


def resume(name, folder):
    if name in RUNS:
        return resume_run(name, folder)
    return {"learner": resume_learner, "sweep": resume_sweep}[name](folder)


def write(root):
    for name, (env, settings) in RUNS.items():
        dqnx.train(env, out=root / name, steps=STOP, progress=False, **SMALL | settings)
    settings = SMALL | {"num_envs": 1, "frame_stack": 2}
    learner = dqnx.Learner(VECTOR, Drift.action_space, **settings)
    feed(learner, range(40))
    learner.save(root / "learner")
    write_unfinished_sweep(root / "sweep")
    expected = {}
    for name in [*RUNS, "learner", "sweep"]:
        with tempfile.TemporaryDirectory() as scratch:
            expected[name] = resume(name, shutil.copytree(root / name, Path(scratch, name)))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
    (root / "resumed.json").write_text(f"{{\n{lines}\n}}\n")
    for lock in root.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
