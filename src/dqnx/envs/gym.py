"""Any env with Gymnasium's interface, and how many copies of it there can be."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium

from dqnx.envs import chance, goals, wrappers
from dqnx.envs.base import Habits, Pool, Source
from dqnx.envs.copies import Probe
from dqnx.envs.gym_pool import GymPool, close_env, mask_reader, reset_env
from dqnx.envs.workers import WorkerPool
from dqnx.errors import BadValue, InputError
from dqnx.replay.hindsight import Goals
from dqnx.settings import Settings
from dqnx.spaces import Layout


class GymSource(Source):
    """`first` is an env that is already open. Without `make`, it is the only one."""

    def __init__(self, name: str, first: Any, make: Callable[..., Any] | None, public: bool):
        self.name, self.public, self._make, self._spare = name, public, make, [first]
        self.one_copy = make is None
        self.replayable = self.takes_workers = not self.one_copy
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.time_limit = wrappers.time_limit_of(first)
        try:
            observation, info = reset_env(first, 0)
            self.first_observation = copy.deepcopy(observation)
            self.first_mask = copy.deepcopy(mask_reader(first)(info))
            self.masked, self.has_goals = self.first_mask is not None, goals.has_goals(first)
        except BaseException:
            self.close()
            raise

    def examine(self, layout: Layout, workers: int = 0, training: bool = False) -> None:
        super().examine(layout)
        if training:
            wrappers.refuse_normalizers(self._spare[0])
        if self.one_copy:
            return
        with contextlib.suppress(BadValue):  # a fault of the run, which names its step
            self.habits = self._probe(layout, training)
        if self.habits.shared and workers:
            self._check_processes_are_apart(layout)

    def pool(self, layout: Layout, s: Settings, size: int) -> Pool:
        if s.workers and not self.one_copy:
            self.close()
            share = functools.partial(_new_pool, self.name, self._make, layout)
            return WorkerPool(share, size, min(s.workers, size))
        if self.one_copy or (self.habits.shared and size == 1):
            self._spare = self._spare or [_new_copy(self.name, self._make)]
            return GymPool(self._spare[:], layout, owned=False)
        self.close()
        return _new_pool(self.name, self._make, layout, 0, size)

    def goals(self, layout: Layout) -> Goals:
        self._spare = self._spare or [_new_copy(self.name, self._make)]
        # What a goal pays is only a sum, which still works once this copy has been closed.
        return goals.python_goals(self._spare[0], layout)

    def single(self, s: Settings, render_mode: str | None) -> gymnasium.Env:
        if self._make is None:
            return self._spare[0]
        if render_mode is None:
            return self._spare.pop() if self._spare else self._make()
        self.close()
        try:
            return self._make(render_mode=render_mode)
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            return self._make()  # it may set its mode by itself

    def close(self) -> None:
        while self._spare and not self.one_copy:
            close_env(self._spare.pop())

    def _probe(self, layout: Layout, training: bool) -> Habits:
        """The copies that are tried are not used again, unless no other can be had."""
        envs = self._spare
        means = wrappers.running_means(envs[0])
        first = Probe(GymPool(envs[:1], layout), layout).alone(0)
        if first is None:
            return Habits()  # The run will meet the same error, and show it.
        moved = {name for name, _ in set(wrappers.running_means(envs[0])) - set(means)}
        try:
            envs.append(_new_copy(self.name, self._make))
        except InputError:
            return Habits(shared=True, follows_seed=False)
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) == 1:
            envs.pop()
            raise InputError(
                f"{self.name} returned the same env twice. Return a new one each time, "
                "or pass the one instance itself."
            )
        try:
            with contextlib.suppress(Exception):  # If it cannot start, the probe sees that too.
                reset_env(envs[1], 0)  # as the first has been
            habits = Probe(GymPool(envs, layout), layout).habits(first)
            if training and moved and not habits.follows_seed:
                raise wrappers.keeps_statistics(min(moved))
            may_repeat = habits.may_repeat and not chance.draws_at_reset(envs[0])
            return dataclasses.replace(habits, may_repeat=may_repeat)
        finally:
            while envs:
                # Closing one copy of a shared simulator may have closed the other.
                with contextlib.suppress(Exception):
                    close_env(envs.pop())

    def _check_processes_are_apart(self, layout: Layout) -> None:
        self.close()
        share = functools.partial(_new_pool, self.name, self._make, layout)
        with contextlib.suppress(InputError), contextlib.closing(WorkerPool(share, 2, 2)) as pool:
            probe = Probe(pool, layout)
            if (first := probe.alone(0)) is not None and not probe.habits(first).shared:
                return
        raise InputError(
            f"Only one copy of {self.name} can run at a time, even in separate processes. "
            "Leave workers out."
        )


def _new_copy(name: str, make: Any) -> Any:
    try:
        return make()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot make another copy of {name}: {type(error).__name__}: {error}. "
            "To use only one, pass an instance of the env."
        ) from error


def _new_pool(name: str, make: Any, layout: Layout, first_index: int, size: int) -> Pool:
    with contextlib.ExitStack() as unfinished:
        envs = []
        for _ in range(size):
            envs.append(_new_copy(name, make))
            unfinished.callback(close_env, envs[-1])
        unfinished.pop_all()
    return GymPool(envs, layout, first_index=first_index)
