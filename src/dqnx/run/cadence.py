"""What is due when: log rows, evaluations, checkpoints and the end. It only counts, but
for checkpoints, which change nothing and so may follow the clock."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterable

from dqnx.settings.declaration import MAX_STEPS
from dqnx.storage.metrics import Row

# Once exploring is halfway to the target, a period has up to this many evaluations.
EVALUATIONS_NEAR_TARGET = 4
# The most work that a crash may cost, beyond an evaluation that is under way.
SAVE_SECONDS = 120.0


@dataclasses.dataclass
class Marks:
    """The steps at which things were last done. A checkpoint stores them."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    seconds: float = 0.0
    solved: bool = False
    evaluation_steps: int = 0  # how many all the logged evaluations have played


class SaveTimer:
    def __init__(self) -> None:
        self._saved: int | None = None
        self._since = time.monotonic()

    def is_due(self, saved: int) -> bool:
        """`saved` is the step of the last checkpoint. A new one starts the time again."""
        if self._saved not in (None, saved):
            self._since = time.monotonic()
        self._saved = saved
        return time.monotonic() - self._since >= SAVE_SECONDS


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
    eval_limit: float = 0.0
    eval_episodes: int = 1
    timer: SaveTimer = dataclasses.field(default_factory=SaveTimer, compare=False)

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
        late = self.timer.is_due(marks.saved) and self.checkpoint_every > 0 and steps > marks.saved
        return late or steps >= _next(marks.saved, self.checkpoint_every)

    def allowance(self, marks: Marks, steps: int) -> float:
        """The steps that evaluations of any kind may still play."""
        return self.eval_limit * steps - marks.evaluation_steps if self.eval_limit else math.inf

    def affords_confirming(self, marks: Marks, steps: int, row: Row) -> bool:
        """A score and its confirmation, in episodes twice as long as those of `row`."""
        need = 2 * (1 + self.eval_episodes) * row.get("episode_length", math.inf)
        return self.allowance(marks, steps) >= need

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
        if self.eval_limit:
            # The rest is kept for the last evaluation and the playoff, or to confirm the target.
            share = self.eval_limit / (2 if self.target_return is None else 8)
            after = max(after, int(min(marks.evaluation_steps / share, MAX_STEPS)))
        return _next(after, self.eval_every)


def _next(done_at: int, period: int) -> int:
    """The step at which something with this period is next due."""
    return (done_at // period + 1) * period if period else MAX_STEPS + 1


def _first_return(rows: Iterable[Row]) -> float:
    returns = (row.get("exploring_return", math.nan) for row in rows)
    return next(filter(math.isfinite, returns), math.nan)
