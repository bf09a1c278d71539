"""Quantities that follow from the count of steps or episodes alone."""

from typing import Any

from dqnx.settings import Settings


def linear_schedule(start: float, end: float, duration: int, step: Any) -> Any:
    """From `start` at step 0 to `end` at `duration`, and `end` from then on."""
    # Only operators, so that plain numbers and traced arrays both work.
    share_left = (step < duration) * (1 - step / max(duration, 1))
    return end + (start - end) * share_left


def epsilon(s: Settings, steps: Any, episodes: Any) -> Any:
    if s.epsilon_steps is None:
        value = linear_schedule(s.epsilon_start, s.epsilon_end, s.epsilon_episodes or 0, episodes)
    else:
        value = linear_schedule(s.epsilon_start, s.epsilon_end, s.epsilon_steps, steps)
    return value + (1 - value) * (steps < s.learning_starts) if s.random_warmup else value


def learning_rate(s: Settings, steps: Any) -> Any:
    floor = s.learning_rate_floor if s.learning_rate_steps else 1.0
    return s.learning_rate * linear_schedule(1.0, floor, s.learning_rate_steps, steps)


def n_steps(s: Settings, steps: Any) -> Any:
    if not s.n_steps_period:
        return s.n_steps
    floor = min(s.n_steps_floor, s.n_steps)
    above = s.n_steps - floor - steps // s.n_steps_period
    return floor + above * (above > 0)


def priority_beta(s: Settings, steps: Any) -> Any:
    return linear_schedule(s.priority_beta, 1.0, s.priority_beta_steps, steps)


def shifted_share(s: Settings, steps: Any) -> Any:
    return _late_rise(s.shifted_share, s.shift_starts, steps)


def temperature(s: Settings, steps: Any) -> Any:
    return _late_rise(s.temperature, s.temperature_starts, steps)


def _late_rise(full: float, start: int, steps: Any) -> Any:
    """0 until `start`, and `full` from twice that."""
    return linear_schedule(0.0, full, start, (steps > start) * (steps - start))


def target_updates(s: Settings, steps: Any, episodes: Any) -> Any:
    if s.target_update_episodes:
        return episodes // s.target_update_episodes
    return steps // s.target_update_interval if s.target_update_interval else 0


def first_block(s: Settings) -> int:
    """Block b is due at step (b + 1) · train_freq. Those before learning starts are skipped."""
    return max(s.learning_starts - 1, 0) // s.train_freq


def blocks(s: Settings, steps: Any) -> Any:
    """The blocks of updates that are due after this many steps."""
    count = steps // s.train_freq - first_block(s)
    return count * (count > 0)


def updates(s: Settings, steps: int) -> int:
    return blocks(s, steps) * s.gradient_steps
