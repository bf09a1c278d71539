"""The one loop: let the feed advance to the next thing that is due, then do that thing."""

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
from dqnx.run import build, looking_back, tally
from dqnx.run.cadence import Marks
from dqnx.run.display import Display
from dqnx.run.recorder import Recorder
from dqnx.run.result import Progress, Reason, Run
from dqnx.run.seams import Planned
from dqnx.signals import StopRequest
from dqnx.storage import metrics


class Loop:
    def __init__(
        self, plan: Planned, recorder: Recorder, display: Display, callback: Callable | None
    ):
        s = plan.settings
        self.plan, self.cadence, self.marks = plan, build.cadence_of(s), Marks()
        self.recorder, self.display, self.callback = recorder, display, callback
        self.stop = StopRequest(may_break=lambda: self._waiting and self.feed.whole)
        self._waiting = False
        self._open_episodes = np.zeros((2, plan.pair.learner.ring.num_envs))
        with contextlib.ExitStack() as stack:
            self.feed = stack.enter_context(contextlib.closing(plan.open_feed()))
            self.state = self.feed.state
            if s.eval_every:  # Now, so that an env that cannot be made costs no work.
                self.scorer, self.ranker = plan.open_judge(stack, self.stop)
            stack.callback(recorder.close)
            self._opened = stack.pop_all()
        self._began = time.monotonic()

    def run(self) -> Run:
        """Goes on from the folder's checkpoint, if it has one."""
        with self._opened:
            self._restore()
            seconds_left = 60 * (self.plan.settings.minutes or math.inf) - self._seconds()
            with (
                self.stop.listening(signal.SIGINT, signal.SIGTERM),
                self.stop.pausing_after(seconds_left),
                self.display.live(self._position),
            ):
                reason = self._train()
                last = self._save()
                best = self.recorder.leader or last
                if reason not in ("interrupted", "target_return"):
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

    def _train(self) -> Reason:
        try:
            return self._until_stopped()
        except Abandoned:
            return "interrupted"
        except BaseException:
            # An env's error or a callback's leaves the state whole, so the run can go on.
            if self.feed.whole and self.state.steps > self.marks.saved:
                with contextlib.suppress(Exception):
                    self._save()
            raise

    def _until_stopped(self) -> Reason:
        state, cadence, marks = self.state, self.cadence, self.marks
        while not marks.solved:
            if self._has_levelled_off():
                return "plateau"
            limits = cadence.next_stop(marks, state.steps, state.episodes, self._env_is_busy)
            with self._waiting_on_env():
                self.feed.advance(*limits, self.stop)
            out_of_time = self.stop.pausing
            if self.stop.requested:
                return "interrupted"
            spent = cadence.is_spent(state.steps, state.episodes)
            row = self._log_if_due(spent or out_of_time)
            called_off = row is not None and self._calls_off(row)
            if not marks.solved and (spent or out_of_time or called_off):
                return "finished" if spent else "minutes" if out_of_time else "callback"
            if cadence.saves(marks, state.steps):
                self._save()
        return "target_return"

    def _has_levelled_off(self) -> bool:
        s, steps = self.plan.settings, self.state.steps
        if not (s.auto_stop and s.steps and steps == self.marks.evaluated > 0):
            return False
        if s.target_return is not None and steps < s.steps:  # The user expects more.
            return False
        return self.plan.has_levelled_off(metrics.to_columns(self.recorder.rows), steps, s.steps)

    def _calls_off(self, row: metrics.Row) -> bool:
        """Only True stops a run: a callback may return something by accident."""
        answer = self.callback(Progress(row, self._agent_at)) if self.callback else None
        return answer is True or answer is np.True_

    @contextlib.contextmanager
    def _waiting_on_env(self) -> Iterator[None]:
        """An env may hang. A signal that breaks in here still leaves state that can be saved."""
        self._waiting = True
        try:
            yield
        except KeyboardInterrupt as error:
            if not self.feed.whole:
                raise
            raise Abandoned from error
        finally:
            self._waiting = False

    @property
    def _env_is_busy(self) -> bool:
        return self.plan.shares_env and not self.feed.between_episodes

    def _log_if_due(self, spent: bool) -> metrics.Row | None:
        cadence, marks, steps, busy = self.cadence, self.marks, self.state.steps, self._env_is_busy
        evaluates = cadence.evaluates(marks, steps, spent, busy)
        if not evaluates and not cadence.logs(marks, steps, spent):
            return None
        # Nothing is marked as done until the evaluation, which can be abandoned, is over.
        open_episodes = self._open_episodes.copy()
        row = tally.summarize(bytes(self.feed.events), open_episodes)
        if self.plan.settings.players == "rivals":  # What one wins, another loses.
            row.pop("exploring_return", None)
        row |= metrics.mean_numbers(self.feed.endings, metrics.INFO)
        hopeful = cadence.target_may_be_met(self.recorder.rows, row, steps - marks.evaluated)
        if evaluates and looking_back.is_due(marks.evaluated, steps, cadence.target_return):
            row |= looking_back.history_columns(self.state)
        if evaluates or (hopeful and not busy and cadence.affords_confirming(marks, steps, row)):
            row |= self._evaluate(row)
        row |= self.state.take_columns() | {"seconds": round(self._seconds(), 3)}
        self._open_episodes, marks.logged = open_episodes, steps
        self.feed.events.clear()
        self.feed.endings.clear()
        self.recorder.add(row)
        leader = self.recorder.leader
        self.display.show(row, new_best=leader is not None and leader.step == steps)
        return row

    def _evaluate(self, tallied: metrics.Row) -> metrics.Row:
        if self._env_is_busy:
            self.feed.abandon_episodes()
        agent, leader, target = self._agent(), self.recorder.leader, self.cadence.target_return
        with self._waiting_on_env():
            if self.ranker:
                self.ranker.allow(self.cadence.allowance(self.marks, agent.step))
            row, played = self.scorer.score(agent, with_baseline=not self.marks.evaluated)
            if self.ranker is None:
                self.marks.evaluated = agent.step
                return row
            agent = dataclasses.replace(agent, score=row["eval_return"])
            solved = False
            if target is not None and row["eval_return"] >= target:
                solved = self.ranker.confirms(agent, target, _risk([*self.recorder.rows, tallied]))
            leads = solved or not leader or self.ranker.prefers(agent, leader, row)
        if leads:
            self.recorder.keep_leader(agent)
        self.marks.evaluated, self.marks.solved = agent.step, solved
        self.marks.evaluation_steps += self.ranker.charge(played)
        return row

    def _playoff(self, last: Agent, leader: Agent) -> Agent:
        """Comes after the checkpoint and changes nothing in it, so resuming is not affected."""
        winner, rows, score = leader, self.recorder.rows, None
        if leader.step != last.step and self.ranker:
            with self._waiting_on_env():
                self.ranker.allow(self.cadence.allowance(self.marks, last.step))
                score = self.ranker.playoff(last, leader, _risk(rows))
        if score is not None:
            if rows and self.marks.evaluated == rows[-1]["step"] == last.step:
                score = rows[-1]["eval_return"]
            winner = dataclasses.replace(last, score=score)
            self.display.say(
                f"On fresh episodes, the agent of step {leader.step:,} is not clearly better "
                "than the last, which is kept."
            )
        self.recorder.keep_winner(winner)
        return winner

    def _agent(self) -> Agent:
        return self.plan.agent(self.state.host_policy(), self.state.steps)

    def _agent_at(self, step: int) -> Agent:
        if step != self.state.steps:
            raise InputError(
                f"Training has gone on from step {step:,}. Read agent in the callback."
            )
        return self._agent()

    def _position(self) -> metrics.Row:
        counts = {"step": self.state.steps, "episodes": self.state.episodes}
        return counts | {"epsilon": self.state.epsilon, "seconds": self._seconds()}

    def _seconds(self) -> float:
        return self.marks.seconds + time.monotonic() - self._began

    def _snapshot(self) -> dict[str, Any]:
        return {
            "state": self.state.snapshot(),
            "feed": self.feed.snapshot(),
            "events": np.array(self.feed.events, np.uint8),
            "open_episodes": self._open_episodes,
        }

    def _save(self) -> Agent:
        last, self.marks.saved = self._agent(), self.state.steps
        marks = dataclasses.replace(self.marks, seconds=self._seconds())
        facts: dict[str, Any] = {
            "steps": self.state.steps,
            "episodes": self.state.episodes,
            "marks": vars(marks),
        }
        facts["endings"] = self.feed.endings
        try:
            self.recorder.save(last, self._snapshot(), facts)
        except OSError as error:
            message = f"Cannot write the checkpoint at step {last.step:,}: {error}."
            if self.recorder.folder and self.recorder.folder.checkpoint.exists():
                message += " The one before it is still good."
            raise RunError(message) from error
        return last

    def _restore(self) -> None:
        folder, rows = self.recorder.folder, 0
        if folder and folder.checkpoint.exists():
            snapshot, facts = folder.checkpoint.load(self._snapshot())
            self.state.restore(snapshot["state"])
            self.feed.restore(snapshot["feed"])
            self.feed.events = bytearray(snapshot["events"])
            self.feed.endings = facts["endings"]
            self._open_episodes = snapshot["open_episodes"]
            self.marks, rows = Marks(**facts["marks"]), facts["rows"]
            self.marks.solved &= self.cadence.target_return is not None
        network = self.plan.pair.actor.model.make_torso
        self.recorder.open(self.marks.logged, rows, network, self.plan.settings.tensorboard)

    def _result(self, best: Agent, last: Agent, reason: Reason) -> Run:
        state, folder = self.state, self.recorder.folder
        return Run(
            agent=best,
            last=last,
            settings=self.plan.settings,
            steps=state.steps,
            episodes=state.episodes,
            updates=state.updates,
            metrics=metrics.to_columns(self.recorder.rows),
            stopped_by=reason,
            folder=folder.path if folder else None,
        )


def _risk(rows: list[metrics.Row]) -> float:
    ends = ([row.get(name, math.nan) for row in rows] for name in ("reward_min", "reward_max"))
    return metrics.reward_range(*ends)
