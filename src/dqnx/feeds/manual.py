"""Takes steps from a loop of the user's own, for one env or for several at once."""

import dataclasses
import zlib
from typing import Any, NamedTuple

import numpy as np

from dqnx.acting.rollout import Rollout
from dqnx.feeds.interleaving import OrderWatch
from dqnx.feeds.stepper import Stepper
from dqnx.replay.flags import ENDED, EXPLORED
from dqnx.replay.steps import event_packer, flags_of, pack_step, packed_size
from dqnx.signals import interrupt_deferred
from dqnx.spaces.actions import Index

MOST_KNOWN_STARTS = 1024


class Step(NamedTuple):
    frame: bytes
    action: Index
    reward: float
    flags: int
    next_frame: bytes


@dataclasses.dataclass
class Lane:
    """What is known of one env, beside its stack."""

    acted_on: bytes = b""  # the frame that `act` was last given, with its mask
    greedy: Index = -1  # the action that it then chose, if that was the best
    ended_at: bytes = b""  # the observation that the last step ended its episode with
    # Packed steps. Replay takes one from each env in turn, so some wait for the others'.
    waiting: bytearray = dataclasses.field(default_factory=bytearray)


class ManualFeed:
    """With `vectorized`, the envs may be those of a Gymnasium vector env."""

    def __init__(self, stepper: Stepper, vectorized: bool):
        self.stepper, self.state, self.vectorized = stepper, stepper.state, vectorized
        model, envs = self.state.pair.actor.model, self.state.pair.learner.ring.num_envs
        self._rollout, self._trial = (Rollout(model, envs, self._choose) for _ in range(2))
        self._lanes = [Lane() for _ in range(envs)]
        in_order = model.frame_stack > 1 or model.tail
        self._orders = [OrderWatch(model.frame_stack) for _ in range(envs) if in_order]
        self._draws = 0
        self._known_starts: set[int] = set()
        self._step_bytes = packed_size(model.frame_bytes, model.layout.actions.rows)
        self._pack_event = event_packer(model.layout.actions.rows)
        self._remembers = model.tail is not None
        self._seen_bytes = model.layout.observation_bytes

    @property
    def steps(self) -> int:
        waiting = sum(len(lane.waiting) for lane in self._lanes) // self._step_bytes
        return self.state.steps + waiting

    @property
    def ended(self) -> list[bool]:
        """For each env, whether it may still be showing the end of an episode."""
        return [self.vectorized and bool(lane.ended_at) for lane in self._lanes]

    def act(self, frames: list[bytes]) -> list[Index]:
        """Only `observe` moves an episode on, so this may be asked about any frames."""
        trial = self._trial
        trial.stacks[:] = self._rollout.stacks
        for env, frame in enumerate(frames):
            self._show(trial, env, frame)
        actions, explored = trial.act()
        self._draws += len(frames)
        for env, lane in enumerate(self._lanes):
            lane.acted_on, lane.greedy = frames[env], -1 if explored[env] else actions[env]
        return actions

    def observe(self, steps: list[Step], has_masks: bool) -> None:
        """Without `has_masks`, a frame takes the mask that `act` was given for it."""
        for env, order in enumerate(self._orders):
            left_at, seen = self._seen(self._rollout.newest(env)), self._seen(steps[env].frame)
            order.note(seen, left_at if left_at not in (b"", seen) else None)
        # Learning gives the old state up, so Ctrl-C before the new one is kept would lose both.
        if self.stepper.learns_within(len(steps)):
            with interrupt_deferred():
                self._store(steps, has_masks)
        else:
            self._store(steps, has_masks)

    def snapshot(self) -> dict[str, Any]:
        def as_array(data: bytes | bytearray) -> np.ndarray:
            return np.array(bytearray(data), np.uint8)

        lanes = [
            {
                "stack": as_array(stack),
                "acted_on": as_array(lane.acted_on),
                "greedy": np.array(lane.greedy),
                "ended_at": as_array(lane.ended_at),
                "waiting": as_array(lane.waiting),
            }
            for stack, lane in zip(self._rollout.stacks, self._lanes, strict=True)
        ]
        return {
            "stepper": self.stepper.snapshot(),
            "lanes": lanes,
            "draws": np.array(self._draws),
            "known_starts": np.array(sorted(self._known_starts), np.uint32),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.stepper.restore(snapshot["stepper"])
        self._draws = int(snapshot["draws"])
        self._known_starts = set(snapshot["known_starts"].tolist())
        for env, stored in enumerate(snapshot["lanes"]):
            self._rollout.stacks[env] = stored["stack"].tobytes()
            self._lanes[env] = Lane(
                acted_on=stored["acted_on"].tobytes(),
                greedy=stored["greedy"].tolist(),
                ended_at=stored["ended_at"].tobytes(),
                waiting=bytearray(stored["waiting"]),
            )

    def _store(self, steps: list[Step], has_masks: bool) -> None:
        real = [env for env, step in enumerate(steps) if self._open(env, step, has_masks)]
        if self._remembers and real:  # The steps need not be those that `act` chose.
            carries = self.stepper.carries(self._rollout.joined())[real]
            self._rollout.remember(real, [steps[env].action for env in real], carries)
        for env in real:
            self._take(env, steps[env])
        for lane, step in zip(self._lanes, steps, strict=True):
            lane.acted_on, lane.greedy = b"", -1
            lane.ended_at = self._seen(step.next_frame) if step.flags & ENDED else b""
        # No env gains more than one step in a call, so at most one round becomes complete.
        queues = [lane.waiting for lane in self._lanes]
        if all(queues):
            for queue in queues:
                packed = queue[: self._step_bytes]
                del queue[: self._step_bytes]
                self.stepper.add(packed, flags_of(packed))

    def _choose(self, stacks: bytes) -> tuple[list[Index], list[int], Any]:
        return self.stepper.choose(stacks, self._draws + 1)

    def _open(self, env: int, step: Step, has_masks: bool) -> bool:
        """Shows the rollout the step's first frame, if it is a real step."""
        lane, frame = self._lanes[env], step.frame
        if (
            not has_masks
            and frame != lane.acted_on
            and self._seen(frame) == self._seen(lane.acted_on)
        ):
            frame = lane.acted_on
        if self.vectorized and self._only_resets(env, step):
            return False
        self._show(self._rollout, env, frame)
        return True

    def _take(self, env: int, step: Step) -> None:
        lane = self._lanes[env]
        flags = step.flags | EXPLORED * (step.action != lane.greedy)
        frame, next_frame, flags = self._rollout.step(env, step.next_frame, flags)
        event = self._pack_event(step.action, step.reward, flags)
        lane.waiting += pack_step(event, frame, next_frame)

    def _only_resets(self, env: int, step: Step) -> bool:
        """By default, a vector env spends the step after an ending on its reset. That step goes
        from the final observation to a first one, and pays nothing."""
        if self._rollout.stacks[env]:
            return False
        seen = self._seen(step.frame)
        idle = seen == self._lanes[env].ended_at and step.reward == 0 and not step.flags
        if idle and zlib.crc32(seen) not in self._known_starts:
            return True
        if len(self._known_starts) < MOST_KNOWN_STARTS:
            self._known_starts.add(zlib.crc32(seen))
        return False

    def _show(self, rollout: Rollout, env: int, frame: bytes) -> None:
        """An episode goes on if its last step ended at this observation. The mask may differ."""
        newest = rollout.newest(env)
        if newest == frame:
            return
        if self._seen(newest) == self._seen(frame):
            rollout.replace_newest(env, frame)
        else:
            rollout.begin(env, frame)

    def _seen(self, frame: bytes) -> bytes:
        return frame[: self._seen_bytes]
