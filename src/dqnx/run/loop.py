"""The one loop: let a driver advance to the next thing that is due, then do that thing."""

import contextlib
import dataclasses
import math
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dqnx.agent import Agent
from dqnx.errors import InputError, Interrupted, RunError
from dqnx.evaluation.episodes import Abandoned
from dqnx.evaluation.judge import Judge, target_may_be_met
from dqnx.learning import pace as schedules
from dqnx.run import tally
from dqnx.run.display import Display
from dqnx.run.plan import Plan
from dqnx.run.recorder import Recorder
from dqnx.run.result import Progress, Reason, Run
from dqnx.settings.declaration import MAX_STEPS
from dqnx.signals import StopRequest
from dqnx.storage import metrics


@dataclasses.dataclass
class Marks:
    """The steps at which things were last done. A checkpoint stores them."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    seconds: float = 0.0
    solved: bool = False
    evaluation_steps: int = 0  # how many all the logged evaluations have played


class Loop:
    def __init__(self, plan: Plan, recorder: Recorder, display: Display, callback: Callable | None):
        self.plan, self.settings = plan, plan.settings
        self.recorder, self.display, self.callback = recorder, display, callback
        self.marks, self.stop = Marks(), StopRequest(lambda: self._waiting and self.driver.whole)
        self._open_episodes = np.zeros((2, self.settings.num_envs))
        self._waiting = False
        with contextlib.ExitStack() as stack:
            self.driver = stack.enter_context(contextlib.closing(plan.driver()))
            self.core = self.driver.core
            if self.settings.eval_every:  # Now, so that an env that cannot be made costs no work.
                self._judge = Judge(plan.evaluator(self.stop), self.settings)
                stack.callback(self._judge.evaluator.pool.close)
            stack.callback(recorder.close)
            self._open = stack.pop_all()
        self._began = time.monotonic()

    def run(self) -> Run:
        """Goes on from the folder's checkpoint, if it has one."""
        with self._open, contextlib.ExitStack() as stack:
            self._restore()
            stack.enter_context(self.stop.listening(signal.SIGINT, signal.SIGTERM))
            stack.enter_context(self.display.live())
            try:
                reason = self._until_stopped()
            except Abandoned:
                reason = "interrupted"
            except BaseException:
                # An env's error or a callback's leaves the state whole, so the run can go on.
                if self.driver.whole and self.core.steps > self.marks.saved:
                    with contextlib.suppress(Exception):
                        self._save()
                raise
            last = self._save()
            best = self.recorder.leader or last
            if reason in ("finished", "callback"):
                try:
                    best = self._playoff(last, best)
                except Abandoned:
                    reason = "interrupted"
            run = self._result(best, last, reason)
        if reason == "interrupted":
            where = f"Resume {run.folder} to go on" if run.folder else "This error's `run` has it"
            error = Interrupted(f"Stopped at step {run.steps:,}. {where}.")
            error.run = run
            raise error
        return run

    @contextlib.contextmanager
    def _waiting_on_env(self) -> Iterator[None]:
        """An env may hang. A signal that breaks in here still leaves state that can be saved."""
        self._waiting = True
        try:
            yield
        except KeyboardInterrupt as error:
            if not self.driver.whole:
                raise
            raise Abandoned from error
        finally:
            self._waiting = False

    def _until_stopped(self) -> Reason:
        s, marks = self.settings, self.marks
        while not (marks.solved and s.target_return is not None):
            self._advance()
            if self.stop.requested:
                return "interrupted"
            spent = (
                self.core.steps >= self._steps_limit or self.core.episodes >= self._episode_limit
            )
            row = self._log_if_due(spent)
            answer = row and self.callback and self.callback(Progress(row, self._agent_at))
            if not marks.solved and (spent or answer is True or answer is np.True_):
                return "finished" if spent else "callback"
            if self.core.steps >= _next(marks.saved, s.checkpoint_every):
                self._save()
        return "target_return"

    @property
    def _steps_limit(self) -> int:
        return self.settings.steps or MAX_STEPS

    @property
    def _episode_limit(self) -> int:
        return self.settings.episodes or MAX_STEPS

    @property
    def _next_evaluation(self) -> int:
        s, after = self.settings, self.marks.evaluated
        # With a target, a skipped evaluation could cost more training than it saves.
        if s.eval_share and s.target_return is None:
            after = max(after, int(min(self.marks.evaluation_steps / s.eval_share, MAX_STEPS)))
        return _next(after, s.eval_every)

    def _advance(self) -> None:
        s, marks, episodes = self.settings, self.marks, self._episode_limit
        evaluation = self._next_evaluation
        if self.core.steps >= evaluation and self._env_is_busy():
            evaluation, episodes = MAX_STEPS, self.core.episodes + 1
        due = (_next(marks.logged, s.log_every), _next(marks.saved, s.checkpoint_every), evaluation)
        with self._waiting_on_env():
            self.driver.advance(min(self._steps_limit, *due), episodes, self.stop)

    def _env_is_busy(self) -> bool:
        """Whether evaluation must wait, because training is using the only env."""
        return self.plan.shares_env and not self.driver.between_episodes

    def _log_if_due(self, spent: bool) -> metrics.Row | None:
        s, marks, core = self.settings, self.marks, self.core
        evaluate = core.steps >= self._next_evaluation and not self._env_is_busy()
        evaluate |= spent and s.eval_every > 0 and marks.evaluated < core.steps
        log = core.steps >= _next(marks.logged, s.log_every) or (
            spent and marks.logged < core.steps
        )
        if not evaluate and not log:
            return None
        # Nothing is marked as done until the evaluation, which can be abandoned, is over.
        open_episodes = self._open_episodes.copy()
        row = tally.summarize(bytes(self.driver.events), open_episodes)
        if not self._env_is_busy():
            evaluate |= target_may_be_met(s, self.recorder.rows, row, core.steps - marks.evaluated)
        new_best = False
        if evaluate:
            evaluated, new_best = self._evaluate(row)
            row |= evaluated
        row |= core.take_health() | {
            "step": core.steps,
            "episodes": core.episodes,
            "updates": schedules.updates(s, core.steps),
            "target_updates": schedules.target_updates(s, core.steps, core.episodes),
            "seconds": round(self._seconds(), 3),
            "epsilon": schedules.epsilon(s, core.steps, core.episodes),
        }
        self._open_episodes, marks.logged = open_episodes, core.steps
        self.driver.events.clear()
        self.recorder.add(row)
        self.display.show(row, new_best)
        return row

    def _evaluate(self, tallied: metrics.Row) -> tuple[metrics.Row, bool]:
        if self._env_is_busy():
            self.driver.abandon_episodes()
        agent, leader = self._agent(), self.recorder.leader
        with self._waiting_on_env():
            row, played = self._judge.score(agent, with_baseline=not self.marks.evaluated)
            agent = dataclasses.replace(agent, score=row["eval_return"])
            solved = self.settings.target_return is not None and self._judge.confirms_target(
                agent, _risk([*self.recorder.rows, tallied])
            )
        # Of equal scores, the later agent has learned more.
        leads = solved or not leader or (agent.score, agent.step) >= (leader.score, leader.step)
        if leads:
            self.recorder.keep_leader(agent)
        self.marks.evaluated, self.marks.solved = agent.step, solved
        self.marks.evaluation_steps += played
        return row, leads

    def _playoff(self, last: Agent, leader: Agent) -> Agent:
        """Comes after the checkpoint and changes nothing in it, so resuming is not affected."""
        winner, rows = leader, self.recorder.rows
        if leader.step != last.step:
            with self._waiting_on_env():
                score = self._judge.playoff(last, leader, _risk(rows))
            if score is not None:
                logged = [
                    r.get("eval_return", math.nan) for r in rows[-1:] if r["step"] == last.step
                ]
                score = next(filter(math.isfinite, logged), score)
                winner = dataclasses.replace(last, score=score)
                self.display.say(
                    f"On fresh episodes, the agent of step {leader.step:,} is not clearly better "
                    "than the last, which is kept."
                )
        self.recorder.keep_winner(winner)
        return winner

    def _agent(self) -> Agent:
        return self.plan.agent(self.core.host_policy(), self.core.steps)

    def _agent_at(self, step: int) -> Agent:
        if step != self.core.steps:
            raise InputError(
                f"Training has gone on from step {step:,}. Read agent in the callback."
            )
        return self._agent()

    def _seconds(self) -> float:
        return self.marks.seconds + time.monotonic() - self._began

    def _snapshot(self) -> dict[str, Any]:
        return {
            "core": self.core.snapshot(),
            "driver": self.driver.snapshot(),
            "events": np.array(self.driver.events, np.uint8),
            "open_episodes": self._open_episodes,
        }

    def _save(self) -> Agent:
        last, self.marks.saved = self._agent(), self.core.steps
        marks = dataclasses.replace(self.marks, seconds=self._seconds())
        try:
            counts = {"steps": self.core.steps, "episodes": self.core.episodes}
            self.recorder.save(last, self._snapshot(), counts | {"marks": vars(marks)})
        except OSError as error:
            folder = self.recorder.folder
            good = (
                " The one before it is still good." if folder and folder.checkpoint.exists() else ""
            )
            raise RunError(
                f"Cannot write the checkpoint at step {last.step:,}: {error}.{good}"
            ) from error
        return last

    def _restore(self) -> None:
        folder, rows = self.recorder.folder, 0
        if folder and folder.checkpoint.exists():
            state, facts = folder.checkpoint.load(self._snapshot())
            self.core.restore(state["core"])
            self.driver.restore(state["driver"])
            self.driver.events = bytearray(state["events"])
            self._open_episodes = state["open_episodes"]
            self.marks, rows = Marks(**facts["marks"]), facts["rows"]
            self.marks.solved &= self.settings.target_return is not None
        network = self.plan.algorithm.model.make_torso
        self.recorder.open(self.marks.logged, rows, network, self.settings.tensorboard)

    def _result(self, best: Agent, last: Agent, reason: Reason) -> Run:
        core, folder = self.core, self.recorder.folder
        return Run(
            agent=best,
            last=last,
            settings=self.settings,
            steps=core.steps,
            episodes=core.episodes,
            updates=schedules.updates(self.settings, core.steps),
            metrics=metrics.to_columns(self.recorder.rows),
            stopped_by=reason,
            folder=folder.path if folder else None,
        )


def _risk(rows: list[metrics.Row]) -> float:
    ends = ([row.get(name, math.nan) for row in rows] for name in ("reward_min", "reward_max"))
    return metrics.reward_range(*ends)


def _next(done_at: int, period: int) -> int:
    """The step at which something with this period is next due."""
    return (done_at // period + 1) * period if period else MAX_STEPS + 1
