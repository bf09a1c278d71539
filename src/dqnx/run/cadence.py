"""What is due when: log rows, evaluations, checkpoints and the end. It only counts."""

import dataclasses
import itertools
import math
from collections.abc import Iterable

from dqnx.settings.declaration import MAX_STEPS
from dqnx.storage.metrics import Row

# Once exploring is halfway to the target, a period has up to this many evaluations.
EVALUATIONS_NEAR_TARGET = 4


@dataclasses.dataclass
class Marks:
    """The steps at which things were last done. A checkpoint stores them."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    seconds: float = 0.0
    solved: bool = False
    evaluation_steps: int = 0  # how many all the logged evaluations have played


@dataclasses.dataclass(frozen=True)
class Cadence:
    """`env_is_busy` says that training has the only env in mid-episode, so evaluation must wait."""

    steps: int
    episodes: int
    log_every: int
    checkpoint_every: int
    eval_every: int
    eval_share: float
    target_return: float | None

    def is_spent(self, steps: int, episodes: int) -> bool:
        return steps >= self.steps or episodes >= self.episodes

    def next_stop(
        self, marks: Marks, steps: int, episodes: int, env_is_busy: bool
    ) -> tuple[int, int]:
        """The counts of steps and of episodes, either of which brings something due."""
        log, save = _next(marks.logged, self.log_every), _next(marks.saved, self.checkpoint_every)
        evaluation = self._next_evaluation(marks)
        if steps >= evaluation and env_is_busy:
            return min(self.steps, log, save), episodes + 1
        return min(self.steps, log, save, evaluation), self.episodes

    def logs(self, marks: Marks, steps: int, spent: bool) -> bool:
        return steps >= _next(marks.logged, self.log_every) or (spent and marks.logged < steps)

    def evaluates(self, marks: Marks, steps: int, spent: bool, env_is_busy: bool) -> bool:
        if spent:
            return self.eval_every > 0 and marks.evaluated < steps
        return steps >= self._next_evaluation(marks) and not env_is_busy

    def saves(self, marks: Marks, steps: int) -> bool:
        return steps >= _next(marks.saved, self.checkpoint_every)

    def target_may_be_met(self, rows: list[Row], row: Row, waited: int) -> bool:
        """Whether to evaluate at `row`, though only `waited` steps have passed since last time."""
        if self.target_return is None:
            return False
        if row.get("exploring_return", -math.inf) >= self.target_return:
            return True
        if not 0 < self.eval_every <= EVALUATIONS_NEAR_TARGET * waited:
            return False
        # Exploring returns trail the greedy score: they are older, and have random actions.
        first, latest = _first_return(rows), _first_return(itertools.chain([row], reversed(rows)))
        return latest > (first + self.target_return) / 2

    def _next_evaluation(self, marks: Marks) -> int:
        after = marks.evaluated
        # With a target, a skipped evaluation could cost more training than it saves.
        if self.eval_share and self.target_return is None:
            after = max(after, int(min(marks.evaluation_steps / self.eval_share, MAX_STEPS)))
        return _next(after, self.eval_every)


def _next(done_at: int, period: int) -> int:
    """The step at which something with this period is next due."""
    return (done_at // period + 1) * period if period else MAX_STEPS + 1


def _first_return(rows: Iterable[Row]) -> float:
    returns = (row.get("exploring_return", math.nan) for row in rows)
    return next(filter(math.isfinite, returns), math.nan)
