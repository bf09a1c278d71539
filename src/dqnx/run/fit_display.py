"""What a run on a log says: its first lines, a line for each evaluation, and its last."""

from collections.abc import Iterator
from pathlib import Path

from dqnx.run.display import Display
from dqnx.run.fit_plan import FitPlan
from dqnx.run.introduction import MOST_PARTS
from dqnx.run.result import Run
from dqnx.spaces.rows import listed
from dqnx.storage.metrics import HELD_OUT, Row


class FitDisplay(Display):
    def beat(self, row: Row, news: str = "") -> None:
        """No env can hold its rows up, so there is nothing to say between them."""

    def show(self, row: Row, new_best: bool) -> None:
        status = f"update {row['updates']:>9,}"
        if HELD_OUT + "value" in row:
            value, error, agreement = (row[HELD_OUT + n] for n in ("value", "error", "agreement"))
            status += f"  held out: Q {value:>7.4g}  error {error:>7.3g}  as logged {agreement:.0%}"
        greedy = f"  greedy {row['eval_return']:>7.4g}" if "eval_return" in row else ""
        self.say(f"{row['seconds']:6.1f} s  {status}{greedy}")
        if self._bar:
            self._bar.update(
                self._bar.task_ids[0], completed=row["step"], description="fitting", refresh=True
            )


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
    if run.stopped_by == "finished" and run.settings.auto_stop:
        return f"Stopped at the limit of {run.updates:,} updates. Give steps to go on."
    return None
