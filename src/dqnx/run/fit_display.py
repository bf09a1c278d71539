"""What a run on a log says: its first lines, a line for each evaluation, and its last."""

import time
from collections.abc import Iterator
from pathlib import Path

from dqnx.evaluation.held_out import MEASURES
from dqnx.run.display import Display
from dqnx.run.fit_plan import FitPlan
from dqnx.run.introduction import MOST_PARTS
from dqnx.run.result import Run
from dqnx.spaces.rows import listed
from dqnx.storage.metrics import HELD_OUT, Row

LINE_SECONDS = 1.0  # Evaluations come many times as often.


class FitDisplay(Display):
    def beat(self, row: Row, news: str = "") -> None:
        """No env can hold its rows up, so there is nothing to say between them."""

    def show(self, row: Row, new_best: bool) -> None:
        status = f"step {row['step']:>9,}"
        with self._lock:
            if self._bar:
                task = self._bar.task_ids[0]
                self._bar.update(task, completed=row["step"], description=status, refresh=True)
            if HELD_OUT + "value" in row:
                q, error, alike = (row[HELD_OUT + name] for name in MEASURES)
                status += f"  held out: Q {q:>7.4g}  error {error:>7.3g}  as logged {alike:.0%}"
            if "eval_return" in row:
                status += f"  greedy {row['eval_return']:>7.4g}"
            if time.monotonic() - self._said_at > LINE_SECONDS:
                self.say(f"{row['seconds']:6.1f} s  {status}")


def introduce(plan: FitPlan, folder: Path | None) -> Iterator[str]:
    learned, held = map(len, plan.halves)
    where = f", in {folder}" if folder else ""
    yield f"Fitting {learned:,} steps of {plan.name}, with {held:,} more held out{where}."
    for part in plan.layout.parts[:MOST_PARTS]:
        yield f"Reading {part.name} as {part.describe()}."
    if len(plan.layout.parts) > MOST_PARTS:
        yield "run.json lists the other parts of the observation."
    yield f"Choosing among {'; '.join(map(listed, plan.layout.actions.each_values[:MOST_PARTS]))}."


def conclude(run: Run) -> str | None:
    if run.stopped_by == "plateau":
        return f"Stopped at update {run.updates:,}: the held-out episodes show no more progress."
    if run.stopped_by == "minutes":
        return f"Stopped at update {run.updates:,}: its {run.settings.minutes:g} minutes are up."
    if run.stopped_by == "finished" and run.settings.auto_stop:
        return f"Stopped at the limit of {run.updates:,} updates. Give steps to go on."
    return None
