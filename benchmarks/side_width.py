"""One feature of dqnx, timed through Python beside its floor. Jobs and results are JSON.

A floor is the env's own time, plus the network's arithmetic at the measured matrix rate.
"""

import contextlib
import functools
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil

import dqnx
from dqnx.envs.compiled import CompiledSource
from dqnx.envs.sources import open_source
from dqnx.model.layers import Conv, Dense
from dqnx.xla.convolution import output_side


def seconds_each(function, seconds=0.3):
    function()
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        function()
        calls += 1
    return elapsed / calls


@functools.cache
def products_a_second():
    square, product = jax.numpy.ones((1024, 1024)), jax.jit(jax.numpy.matmul)
    return 1024**3 / seconds_each(lambda: product(square, square).block_until_ready())


def forward_seconds(agent):
    """The arithmetic of one observation's Q-values."""
    network, products = agent.network, 0
    for name, branch in network.torso.branches.items():
        sides = agent.model.shapes[name][:2]
        for conv in (layer for layer in branch if isinstance(layer, Conv)):
            sides = [output_side(side, len(conv.kernel), conv.stride) for side in sides]
            products += math.prod(sides) * conv.kernel.size
    products += sum(x.weight.size for x in network.torso.layers if isinstance(x, Dense))
    products += sum(x.size for x in jax.tree.leaves(network.memory) if x.ndim > 1)
    passes = agent.settings.quantiles if network.embedding else 1
    return (products + passes * network.output.weight.size) / products_a_second()


def env_seconds(env, agent):
    """One step of the env alone, with its share of resets."""
    s = agent.settings
    with open_source(env, s.env_kwargs) as source:
        if isinstance(source, CompiledSource):
            keys = jax.random.split(jax.random.key(0), s.num_envs)
            step, actions = jax.vmap(source.env.step), np.zeros(s.num_envs, np.int32)
            play = jax.jit(
                lambda x: jax.lax.fori_loop(0, 100, lambda _, x: step(x, actions, keys)[0], x)
            )
            states = jax.jit(jax.vmap(source.env.reset))(keys)[0]
            return seconds_each(lambda: jax.block_until_ready(play(states))) / 100 / s.num_envs
        if source.task(source.parts()).atari:
            games = source.pool(agent.model.layout, s, s.num_envs).games
            games.reset()
            return seconds_each(lambda: games.step(np.zeros(s.num_envs, int))) / s.num_envs
        game = source.single(s, None)
        game.reset()
        actions = [game.action_space.sample() for _ in range(100)]

        def play():
            for action in actions:
                if any(game.step(action)[2:4]):
                    game.reset()

        return seconds_each(play) / len(actions)


def train(env, settings, seconds=1.0):
    """A step, once learning has begun."""
    marks = []

    def mark(progress):
        if progress.updates:
            marks.append((progress.steps, time.perf_counter()))
        return len(marks) > 2 and marks[-1][1] - marks[1][1] > seconds

    plain = {"eval_every": 0, "steps": 10**8, "log_every": 1024, "progress": False}
    agent = dqnx.train(env, **plain | settings, callback=mark).last
    s, (steps, elapsed) = agent.settings, np.subtract(marks[-1], marks[1])
    # A sample takes three passes to learn from, and one or more to label.
    passes = 1 + s.batch_size * s.gradient_steps / s.train_freq * (4 + s.double + s.munchausen)
    return elapsed / steps, env_seconds(env, agent) + passes * forward_seconds(agent)


def new_agent(env, settings):
    game = dqnx.make_env(env, **settings.get("env_kwargs", {}))
    agent = dqnx.Learner(game.observation_space, game.action_space, **settings).agent
    return agent, game.observation_space


def act(env, settings, rows):
    agent, space = new_agent(env, settings)
    seen = (gymnasium.vector.utils.batch_space(space, rows) if rows > 1 else space).sample()
    return seconds_each(lambda: agent.act(seen)), rows * forward_seconds(agent)


def own_loop(env, settings):
    """A step of `Learner.act` and `observe`."""
    game = dqnx.make_env(env)
    learner = dqnx.Learner(game.observation_space, game.action_space, **settings)

    def play():
        seen, _ = game.reset()
        for _ in range(1024):
            action = learner.act(seen)
            following, reward, terminated, truncated, _ = game.step(action)
            learner.observe(seen, action, reward, following, terminated, truncated)
            seen = game.reset()[0] if terminated or truncated else following

    return seconds_each(play, 1) / 1024, train(env, settings | {"num_envs": 1})[0]


def evaluate(env, run, episodes):
    """A step of evaluation, setting up included."""
    agent = dqnx.load(run)
    dqnx.evaluate(agent, episodes=episodes, max_steps=2)
    started = time.perf_counter()
    steps = dqnx.evaluate(agent, episodes=episodes).lengths.sum()
    elapsed = time.perf_counter() - started
    return elapsed / steps, env_seconds(env, agent) + forward_seconds(agent)


def play(run):
    """A frame of video, beside the env's drawing alone."""
    agent, frames = dqnx.load(run), 200
    game = dqnx.make_env(agent=agent, render_mode="rgb_array")
    game.reset()
    with tempfile.TemporaryDirectory() as folder:
        record = functools.partial(dqnx.play, agent, Path(folder) / "x.gif", max_steps=frames)
        return seconds_each(record) / frames, seconds_each(game.render)


def checkpoint(env, settings, steps, part):
    """Saving or loading a replay, beside writing or reading as many plain bytes."""
    game = dqnx.make_env(env, **settings.get("env_kwargs", {}))
    settings = settings | {"buffer_size": steps, "learning_starts": 2 * steps}
    learner = dqnx.Learner(game.observation_space, game.action_space, **settings)
    seen, _ = game.reset()
    for _ in range(steps):
        learner.observe(seen, 0, 0.0, seen, False)
    with tempfile.TemporaryDirectory() as scratch:
        folder, plain = Path(scratch) / "run", Path(scratch) / "plain"
        learner.save(folder)
        data = os.urandom(sum(file.stat().st_size for file in folder.rglob("*")))

        def write():
            with plain.open("wb") as file:
                file.write(data)
                os.fsync(file.fileno())

        if part == "save":
            save = seconds_each(lambda: learner.save(tempfile.mkdtemp(dir=scratch)), 0.1)
            return save, seconds_each(write, 0.1)
        write()
        return seconds_each(lambda: dqnx.Learner.load(folder)), seconds_each(plain.read_bytes)


def long_run(env, settings):
    """Seconds a step and resident bytes, in each tenth of a run."""
    marks, process = [], psutil.Process()

    def mark(progress):
        marks.append((progress.steps, time.perf_counter(), process.memory_info().rss))

    with tempfile.TemporaryDirectory() as out:
        dqnx.train(env, **settings, out=out, progress=False, callback=mark)
    tenths = np.array(marks)[np.linspace(1, len(marks) - 1, 11).astype(int)]
    steps, seconds, _ = np.diff(tenths, axis=0).T
    return (seconds / steps).tolist(), tenths[1:, 2].tolist()


if __name__ == "__main__":
    jobs = {f.__name__: f for f in (train, act, own_loop, evaluate, play, checkpoint, long_run)}
    job = json.loads(sys.argv[1])
    with contextlib.redirect_stdout(sys.stderr):
        measured, floor = jobs[job.pop("job")](**job)
    print(json.dumps({"measured": measured, "floor": floor}))
