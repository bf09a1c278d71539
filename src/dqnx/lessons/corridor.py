"""The textbook agent on the corridor."""

import numpy as np

from dqnx.envs.corridor import LEFT, RIGHT, Corridor
from dqnx.evaluation.scoring import evaluate
from dqnx.lessons import common
from dqnx.lessons.common import EPISODES, GAMMA, OVER_SEEDS, play, q_table, textbook
from dqnx.lessons.reference import TabularQ, exact_q
from dqnx.lessons.result import Result, Spread, Table
from dqnx.reports.curves import new_plot

EVERY = 50


def run() -> Result:
    env = Corridor()
    exact, goal = exact_q(env, GAMMA), env.length - 1
    small = textbook(env, 0, net_arch=[8])
    untrained = [(state, *map(float, row)) for state, row in enumerate(q_table(small, env))]

    learner, returns, history, progress = textbook(env, 0), [], [], []
    for episode, total in enumerate(play(learner, env, EPISODES), 1):
        returns.append(total)
        history.append(q_table(learner, env))
        if episode % EVERY == 0:
            right = history[-1][:, RIGHT].tolist()
            progress.append(
                (episode, np.mean(returns[-EVERY:]), learner.epsilon, right[0], right[3])
            )
    q, rights = history[-1], np.array(history)[:, :goal, RIGHT]
    table = TabularQ(env.length, 2, gamma=GAMMA)
    list(play(table, env, EPISODES))
    final: list[tuple] = [
        (state, *(float(values[state, a]) for a in (LEFT, RIGHT) for values in (q, table.q, exact)))
        for state in range(env.length)
    ]
    final[-1] = (f"{goal} (goal: meaningless)", *final[-1][1:])

    errors = np.abs(common.learning_curves(env, EPISODES)[:, -1] - exact)[:, :goal].max(1)
    # The episode from which each state's value stays within 5% of the exact one.
    off = np.abs(rights / exact[:goal, RIGHT] - 1) > 0.05
    settled = [int(np.flatnonzero(column).max(initial=-1)) + 2 for column in off.T]
    order = "back from the goal" if settled == sorted(settled, reverse=True) else "in no neat order"

    figure, (values, rewards) = new_plot(2)
    for state in range(goal):
        (line,) = values.plot(range(1, EPISODES + 1), rights[:, state], label=f"state {state}")
        values.axhline(exact[state, RIGHT], color=line.get_color(), linestyle=":")
    values.set(title="Q(right); dotted: exact", xlabel="episode")
    values.legend(frameon=False)
    rewards.plot(range(1, EPISODES + 1), returns, ".", markersize=3)
    rewards.set(title="Exploring return", xlabel="episode")
    sources = [
        f"{side}: {source}" for side in ("left", "right") for source in ("DQN", "table", "exact")
    ]
    return Result(
        {
            "untrained": Table("An untrained 5-8-2 network", ("state", "left", "right"), untrained),
            "training": Table(
                "The textbook run (5-16-2)",
                ("episode", "mean reward", "ε", "Q(0, right)", "Q(3, right)"),
                progress,
            ),
            "final": Table("Final Q", ("state", *sources), final),
            "errors": Table(
                f"Largest error in Q: {OVER_SEEDS}",
                ("action", "error"),
                [("left", Spread.of(errors[:, LEFT])), ("right", Spread.of(errors[:, RIGHT]))],
            ),
        },
        [
            f"The untrained network has {small.agent.parameters} parameters, against the table's "
            f"{table.q.size} entries.",
            f"Values settle {order}: states 3, 2, 1 and 0 are within 5% from episodes "
            f"{', '.join(map(str, settled[::-1]))}.",
            f"The error for left, which is tried only when exploring, is "
            f"{common.compared(*errors.T)} that for right.",
            "No step starts at the goal, so nothing ever trains its row.",
            f"The greedy return is {evaluate(learner.agent, Corridor, episodes=1).mean:g}. The "
            f"exploring return of the last {EVERY} episodes is {progress[-1][1]:.3g}.",
        ],
        figure,
    )
