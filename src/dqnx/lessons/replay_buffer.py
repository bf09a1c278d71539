"""The library's own replay, filled by a biased random walk."""

import math

import jax
import numpy as np

from dqnx.envs.corridor import GOAL_REWARD, Corridor
from dqnx.lessons import common
from dqnx.lessons.common import GAMMA, OVER_SEEDS, SEEDS
from dqnx.lessons.result import Result, Spread, Table
from dqnx.replay.flags import FIRST, ending
from dqnx.replay.readers import NStep
from dqnx.replay.ring import Replay, Ring
from dqnx.replay.samplers import Uniform
from dqnx.replay.steps import Steps
from dqnx.reports.curves import new_plot
from dqnx.settings.schedule import Ramp

EPISODES, LONGEST, GO_RIGHT, BATCH, BATCHES = 6, 10, 0.7, 8, 2000
RING = Ring(size=100, num_envs=1, chunk=1, stack=1, words=1, word=np.dtype(np.uint32))
_ONE_STEP = NStep(GAMMA, Ramp(1, 1))
_store = jax.jit(RING.store)


def fill(seed: int) -> Replay:
    env, random, replay = Corridor(), np.random.default_rng(seed), RING.empty()
    for _ in range(EPISODES):
        state, _ = env.reset()
        for step in range(LONGEST):
            action = int(random.random() < GO_RIGHT)
            following, reward, terminated, _, _ = env.step(action)
            flags = ending(terminated, False) | FIRST * (step == 0)
            frame, next_frame = np.array([state, following], RING.word).reshape(2, 1, 1, 1)
            rest = (np.array([[value]]) for value in (action, reward, flags))
            replay, state = _store(replay, Steps(frame, *rest, next_frame)), following  # type: ignore[call-arg,arg-type]
            if terminated:
                break
    return replay


def run() -> Result:
    measured = []
    for seed in reversed(SEEDS):
        replay = fill(seed)
        held = int(replay.step_count)
        read = jax.tree.map(np.asarray, _ONE_STEP.read(RING, replay, np.arange(RING.size), 0))  # type: ignore[arg-type]
        states, at_goal = read.stack[:held, 0, 0].astype(int), read.reward[:held] == GOAL_REWARD
        key = jax.random.key(seed)
        drawn = np.asarray(Uniform().draw(None, replay, key, (BATCHES, BATCH), 0)[0])
        uses = np.bincount(drawn.ravel(), minlength=held) / BATCHES
        measured.append(
            {
                "steps stored": held,
                "of which reached the goal": at_goal.sum(),
                "batches with a duplicate": np.mean([len(set(batch)) < BATCH for batch in drawn]),
                "the same, by the birthday formula": 1 - math.perm(held, BATCH) / held**BATCH,
                "uses of each goal step in 100 batches": 100 * uses[at_goal].mean(),
                "correlation of neighbours in the stream": _neighbours(states[None]),
                "correlation of neighbours in a batch": _neighbours(states[drawn]),
            }
        )
    columns = {name: [row[name] for row in measured] for name in measured[0]}
    held_, goals, duplicates, _, reuse, stream, batch = (np.median(c) for c in columns.values())
    example = [
        (
            step,
            states[step],
            "LR"[read.action[step]],
            float(read.reward[step]),
            read.next_stack[step].item(),
        )
        for step in drawn[0]
    ]
    figure, axes = new_plot(2)
    for ax, title, order in zip(
        axes, ("The stream", "Batches"), (states, states[drawn.ravel()[:held]]), strict=True
    ):
        ax.plot(order, ".-")
        ax.set(title=title, xlabel="position", ylabel="state", yticks=range(4))
    return Result(
        {
            "batch": Table(
                f"One batch of {BATCH}, from a buffer of {RING.size} that holds {held} steps",
                ("step", "state", "action", "reward", "next state"),
                example,
            ),
            "figures": Table(
                f"{EPISODES} episodes, {BATCHES} batches: {OVER_SEEDS}",
                ("figure", "value"),
                [(name, Spread.of(values)) for name, values in columns.items()],
            ),
        },
        [
            f"Batches are drawn with replacement, and {duplicates:.0%} hold some step twice.",
            f"Of {held_:g} steps, {goals:g} reached the goal. Each is learned from {reuse:.0f} "
            "times in 100 batches; without replay it would be once.",
            f"Neighbouring states correlate by {batch:.2f} in a batch, which is "
            f"{common.compared(*list(columns.values())[:-3:-1])} the stream's {stream:.2f}.",
        ],
        figure,
    )


def _neighbours(rows: np.ndarray) -> float:
    return float(np.corrcoef(rows[:, :-1].ravel(), rows[:, 1:].ravel())[0, 1])
