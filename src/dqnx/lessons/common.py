"""What the lessons share: the corridor, the textbook agent, and comparing over seeds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from dqnx.envs.corridor import RIGHT, Corridor
from dqnx.lessons.reference import exact_q
from dqnx.run.own_loop import Learner
from dqnx.settings import PRESETS

SEEDS = range(10)
OVER_SEEDS = f"median (lowest to highest) of {len(SEEDS)} seeds"
GAMMA, EPISODES = (PRESETS["textbook"]["vector"][name] for name in ("gamma", "episodes"))
CONVERGED = 0.05  # the largest error in Q that counts as learned
# Each step is learned as it arrives, and then gone.
NO_REPLAY = {"buffer_size": 1, "learning_starts": 1}


def textbook(env: Any, seed: int, **changes: Any) -> Learner:
    spaces = env.observation_space, env.action_space
    return Learner(*spaces, preset="textbook", seed=seed, **changes)


def play(learner: Any, env: Any, episodes: int) -> Iterator[float]:
    """Acts and learns, and yields each episode's return."""
    for _ in range(episodes):
        (seen, _), total, over = env.reset(), 0.0, False
        while not over:
            action = learner.act(seen)
            following, reward, terminated, truncated, _ = env.step(action)
            learner.observe(seen, action, reward, following, terminated, truncated)
            seen, total, over = following, total + reward, terminated or truncated
        yield total


def q_table(learner: Learner, env: Corridor) -> np.ndarray:
    return learner.agent.q_values(np.array([env.observation(s) for s in range(env.length)]))


def right_errors(q: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The largest error in Q(right), over the states before the goal."""
    return np.abs(q - exact)[..., :-1, RIGHT].max(-1)


def learning_curves(env: Corridor, every: int = 10, **changes: Any) -> np.ndarray:
    """Q [seed, time, state, action] after each `every` episodes of a textbook run."""

    def curve(seed: int) -> list[np.ndarray]:
        learner = textbook(env, seed, **changes)
        episodes = enumerate(play(learner, env, EPISODES), 1)
        return [q_table(learner, env) for episode, _ in episodes if episode % every == 0]

    return np.array([curve(seed) for seed in SEEDS])


def error_curves(env: Corridor, **changes: Any) -> np.ndarray:
    return right_errors(learning_curves(env, **changes), exact_q(env, GAMMA))


def converged(errors: np.ndarray) -> str:
    return f"{(errors < CONVERGED).sum()} of {len(errors)}"


def compared(ours: Any, theirs: Any) -> str:
    """'larger than', 'smaller than' or 'not clearly different from', by a rank test over seeds."""
    if stats.mannwhitneyu(ours, theirs).pvalue > 0.05:
        return "not clearly different from"
    return "larger than" if np.median(ours) > np.median(theirs) else "smaller than"


def draw_seeds(ax: Any, curves: dict[str, np.ndarray], end: float, **labels: Any) -> None:
    """Each entry is [seed, time]: its median, in a band from its lowest seed to its highest."""
    for name, values in curves.items():
        x = np.linspace(0, end, values.shape[1] + 1)[1:]
        (line,) = ax.plot(x, np.median(values, 0), label=name)
        ax.fill_between(x, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, lw=0)
    ax.set(**labels)
    ax.legend(frameon=False, fontsize="small")


def draw_errors(ax: Any, errors: dict[str, np.ndarray], title: str) -> None:
    labels = {"xlabel": "episode", "ylabel": "largest error in Q(right)", "yscale": "log"}
    draw_seeds(ax, errors, EPISODES, title=title, **labels)
