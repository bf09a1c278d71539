"""Says in plain words what a log shows to be wrong, and which setting to try."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from dqnx.settings import Settings
from dqnx.storage.metrics import Columns, reward_range


@dataclasses.dataclass(frozen=True)
class Finding:
    symptom: str
    seen: str
    advice: str

    def __str__(self) -> str:
        return f"{self.seen} {self.advice}"


class Log:
    """The views of a log that the checks share."""

    def __init__(self, columns: Columns, settings: Settings):
        self.columns, self.settings = columns, settings
        self.greedy = self.values("eval_return")
        self.random, self.random_std = self.last("random_return"), self.last("random_std")

    def values(self, name: str) -> np.ndarray:
        column = self.columns[name]
        return column[~np.isnan(column)]

    def last(self, name: str) -> float:
        """NaN if it was never logged, which makes every comparison false."""
        values = self.values(name)
        return float(values[-1]) if len(values) else math.nan

    def recent(self, name: str) -> float:
        values = self.values(name)
        return float(values[-max(len(values) // 10, 3) :].mean()) if len(values) else math.nan

    def error(self, std: float) -> float:
        return std / math.sqrt(self.settings.eval_episodes)

    @property
    def luck(self) -> float:
        """What one rare loss that an evaluation was spared adds to its mean."""
        risk = reward_range(self.values("reward_min"), self.values("reward_max"))
        return risk / self.settings.eval_episodes

    @property
    def learned(self) -> bool:
        """Whether the latest greedy play clearly beats random play."""
        noise = math.hypot(self.error(self.last("eval_std")), self.error(self.random_std))
        return self.last("eval_return") > self.random + 2 * noise


def diagnose(columns: Columns, settings: Settings) -> list[Finding]:
    log = Log(columns, settings)
    found = ((check.__name__, check(log)) for check in _CHECKS)
    return [Finding(symptom, *words) for symptom, words in found if words]


Words = tuple[str, str] | None
FAINTEST_DISCOUNT = 0.02
TELLING_HISTORY = 0.2


def _advice(otherwise: str, **changes: object) -> str:
    """Names the changes that are not False: those that the run does not have already."""
    named = [f"{name}={value}" for name, value in changes.items() if value is not False]
    return f"Try {' and '.join(named)}." if named else otherwise


def no_signal(log: Log) -> Words:
    low, high, timeouts = (log.values(n) for n in ("reward_min", "reward_max", "timeout_share"))
    if not len(low) or low.min() != high.max() or ((timeouts < 1).any() and low[0] != 0):
        return None
    endings = "Every episode timed out" if len(timeouts) else "No episode ended"
    if (timeouts < 1).any():
        endings = "Episodes ended"
    s, advice = log.settings, "Train for more steps, or reward progress."
    if not s.novelty:
        advice = "Try novelty=True, which heads for what has not been seen."
        if not s.held_actions:
            advice += " Or try held_actions=0.25: repeating random actions reaches further."
        elif s.held_search == 1:
            advice += " Or try held_actions=0: repeating random actions can miss varied ways."
    return f"{endings}, and every reward was {low[0]:g}: there was nothing to learn from.", advice


def needs_memory(log: Log) -> Words:
    gains = log.values("history_gain")
    if log.settings.memory or not len(gains) or not np.median(gains) > TELLING_HISTORY:
        return None
    return (
        f"What came before explains {np.median(gains):.0%} of the variance of a step's outcome "
        "that the observation does not.",
        "Try memory=True.",
    )


def short_sighted(log: Log) -> Words:
    s, highest = log.settings, log.columns["reward_max"]
    top = log.values("reward_max").max(initial=0)
    waits = log.columns["reward_wait"][highest >= 0.9 * top]
    if not (top > 0 and len(log.greedy) and np.isfinite(waits).any()):
        return None
    # An agent may beat random play on small rewards, and still never go for the large one.
    if log.learned and log.greedy.max() >= top / 2:
        return None
    wait = float(np.nanmedian(waits))
    if not s.gamma**wait < FAINTEST_DISCOUNT:
        return None
    return (
        f"The largest rewards take about {wait:,.0f} steps to come, and gamma={s.gamma:g} leaves "
        f"{s.gamma**wait:.1g} of its worth over that time.",
        f"Try gamma={1 - float(f'{1 / wait:.1g}'):.10g}.",
    )


def collapse(log: Log) -> Words:
    if len(log.greedy) < 3:
        return None
    best, latest = log.greedy.max(), log.greedy[-2:].max()
    spread = log.values("eval_std")[[int(log.greedy.argmax()), -1]]
    noise = max(3 * log.error(math.hypot(*spread)), log.luck)
    if not best - latest > max((best - log.random) / 2, noise):
        return None
    if best <= log.random + 2 * log.error(log.random_std):
        return None
    return (
        f"The greedy return reached {best:.4g}, then fell to {log.greedy[-1]:.4g}.",
        "The best agent is kept. "
        + _advice(
            "For a steadier run, lower learning_rate.", averaging=not log.settings.averaging and 0.1
        ),
    )


def exploding_q(log: Log) -> Words:
    s, q = log.settings, log.last("q_mean")
    rewards = np.abs([*log.values("reward_min"), *log.values("reward_max"), 0]).max()
    rewards = min(rewards, 1) if s.clip_rewards else rewards
    limit = rewards / (1 - s.gamma) if s.gamma < 1 else math.inf
    predicted, earned = log.last("eval_q"), log.last("eval_earned")
    if rewards and abs(q) > 1.5 * limit:
        seen = f"Q has reached {q:.4g}, and no policy can earn more than ±{limit:.4g}."
    elif rewards and predicted - earned > 5 * max(abs(earned), rewards) and not log.learned:
        seen = f"Q predicts {predicted:.4g}, and the discounted return earned is {earned:.4g}."
    else:
        return None
    lags = s.target_update_interval != 0
    return seen, _advice(
        "Lower learning_rate.", double=not s.double, target_update_interval=not lags and 500
    )


def one_action(log: Log) -> Words:
    share, dead = log.last("eval_top_action"), log.recent("dead_units")
    spread, size = log.recent("q_spread"), abs(log.recent("q_mean"))
    if log.learned or not (share > 0.99 and (dead > 0.9 or spread <= 1e-3 * size)):
        return None
    return (
        f"Greedy play takes one action {share:.0%} of the time. Q differs by {spread:.2g} between "
        f"states, and {dead:.0%} of the units are dead.",
        _advice(
            "Lower learning_rate.",
            normalize=not log.settings.normalize,
            scale_observations=not log.settings.scale_observations,
        ),
    )


def greedy_worse(log: Log) -> Words:
    if len(log.greedy) < 2:
        return None
    exploring, greedy = log.recent("exploring_return"), log.greedy[-2:].max()
    noise = log.error(max(log.last("eval_std"), log.random_std))
    telling = max(abs(exploring - log.random) / 2, 3 * noise, 0.05 * abs(exploring), 1e-9)
    if not exploring - greedy > telling:
        return None
    return (
        f"Greedy play scores {greedy:.4g}, and exploring play {exploring:.4g}: "
        "it relies on random actions to get unstuck.",
        "If one observation hides part of the state, try memory=True; else train for more steps.",
    )


def clipped_support(log: Log) -> Words:
    share, s = log.recent("clipped_targets"), log.settings
    if not share > 0.25:
        return None
    return (
        f"{share:.0%} of the categorical targets fall outside the atoms.",
        "Widen v_min and v_max" + (", or leave them unset." if s.v_min is not None else "."),
    )


def no_better_than_random(log: Log) -> Words:
    if len(log.greedy) < 2 or no_signal(log):
        return None
    advice = (
        "Train for more steps, and check that the observation shows what the reward depends on."
    )
    if not log.settings.novelty and not log.values("reward_max").max(initial=0) > 0:
        advice += " If there is a reward that it has not found, try novelty=True."
    noise = math.hypot(log.error(log.last("eval_std")), log.error(log.random_std)) + log.luck
    # A few noisy evaluations can hide progress that the many training episodes show.
    gain = log.recent("exploring_return") - next(iter(log.values("exploring_return")), math.nan)
    if not log.greedy.max() <= log.random or gain > 0.1 * log.random_std > 0:
        if not log.greedy[-2:].max() < log.random - max(2 * noise, 0.05 * abs(log.random)):
            return None
        seen = f"The run ends at {log.greedy[-1]:.4g}, below a random policy's {log.random:.4g}."
        return seen, advice
    return (
        f"The best greedy return, {log.greedy.max():.4g}, is no better than a random policy's, "
        f"{log.random:.4g}. (Judge by this, not by the loss, which often rises in a good run.)",
        advice,
    )


_CHECKS: tuple[Callable[[Log], Words], ...] = (
    no_signal,
    needs_memory,
    short_sighted,
    no_better_than_random,
    collapse,
    exploding_q,
    one_action,
    greedy_worse,
    clipped_support,
)
