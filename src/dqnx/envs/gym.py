"""Any env with Gymnasium's interface, and how many copies of it there can be."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import psutil

from dqnx.envs import chance, goals, wrappers
from dqnx.envs.base import Habits, Pool, Source
from dqnx.envs.copies import Probe, Trace, same
from dqnx.envs.cost import Stopwatch, TimedPool
from dqnx.envs.gym_pool import GymPool, close_env, mask_reader, reset_env
from dqnx.envs.placement import in_workers
from dqnx.envs.workers import WorkerPool
from dqnx.errors import BadValue, InputError
from dqnx.processes import cores, family_bytes
from dqnx.replay.hindsight import Goals
from dqnx.settings import Settings
from dqnx.spaces import Layout

# The share of the free memory that training's workers may take by themselves. Their spares and
# evaluation's workers may take as much again, each.
WORKERS_MEMORY = 0.25


class GymSource(Source):
    """`first` is an env that is already open. Without `make`, it is the only one."""

    def __init__(self, name: str, first: Any, make: Callable[..., Any] | None, public: bool):
        self.name, self.public, self._make, self._spare = name, public, make, [first]
        self.one_copy = make is None
        self.replayable = self.takes_workers = not self.one_copy
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self._first_trace: Trace = None
        # If not, this env is only evaluated on, and a run's workers were not meant for it.
        self._trains = False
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
        self._trains, watch = training or workers > 0, Stopwatch()
        with contextlib.suppress(BadValue):  # a fault of the run, which names its step
            if not self.one_copy:
                self.habits = self._probe(layout, training, watch)
            elif training:
                _timed_probe(self._spare, layout, watch).alone(0)
        self.cost = watch.cost()
        if self.habits.shared and workers:
            self._check_processes_are_apart(layout)
        alone = self.one_copy or self.habits.shared or self.habits.own_order
        if training and self.cost.slow and not (workers or self.cluster or alone):
            self.helpful_workers = self._try_a_worker(layout)

    def pool(self, layout: Layout, s: Settings, size: int) -> Pool:
        if workers := self._workers_in(layout, s, size):
            self.close()
            share = functools.partial(_new_pool, self.name, self._make, layout)
            standby = self.cost.slow_reset and self.habits.follows_seed and self.habits.twins_agree
            return in_workers(share, size, workers, self.cluster, standby)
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

    def _probe(self, layout: Layout, training: bool, watch: Stopwatch) -> Habits:
        """The copies that are tried are not used again, unless no other can be had."""
        envs = self._spare
        means = wrappers.running_means(envs[0])
        first = self._first_trace = _timed_probe(envs[:1], layout, watch).alone(0)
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
            habits = _timed_probe(envs, layout, watch).habits(first)
            if training and moved and not habits.follows_seed:
                raise wrappers.keeps_statistics(min(moved))
            may_repeat = habits.may_repeat and not chance.draws_at_reset(envs[0])
            return dataclasses.replace(habits, may_repeat=may_repeat)
        finally:
            while envs:
                # Closing one copy of a shared simulator may have closed the other.
                with contextlib.suppress(Exception):
                    close_env(envs.pop())

    def _workers_in(self, layout: Layout, s: Settings, size: int) -> int:
        if self.one_copy:
            return 0
        if self.cluster and not s.workers:
            raise InputError("ray puts the workers on a cluster, and workers is 0. Raise it.")
        if self.habits.shared and size > max(s.workers, 1):
            raise InputError(
                f"Copies of {self.name} disturb each other, so each of the {size} needs a process "
                f"of its own. Set workers={size}."
            )
        if self._trains or self.cluster or not s.workers:
            return s.workers
        return s.workers if size > 1 and self.cost.slow and self._try_a_worker(layout) else 0

    def _try_a_worker(self, layout: Layout) -> int:
        """How many workers would help: none if the env is not the same in another process."""
        self.close()
        share = functools.partial(_new_pool, self.name, self._make, layout, kind=_Trial)
        try:
            with contextlib.closing(WorkerPool(share, [1])) as pool:
                trace, size = pool.ask("trial", 0)
        except Exception as error:
            cause = str(error.__cause__ or error).strip().rpartition("\n")[2]
            self.stays_because = f"a worker could not make one ({cause.rstrip('.')})"
            return 0
        repeats = self.habits.follows_seed and self.habits.twins_agree
        if trace is None or (repeats and not same(trace, self._first_trace)):
            self.stays_because = "one played differently in a worker"
            return 0
        fit = int(WORKERS_MEMORY * psutil.virtual_memory().available / size)
        return fit if self.cost.waits or self.cost.slow_reset else min(fit, cores())

    def _check_processes_are_apart(self, layout: Layout) -> None:
        self.close()
        share = functools.partial(_new_pool, self.name, self._make, layout)
        with contextlib.suppress(InputError), contextlib.closing(WorkerPool(share, [1, 1])) as pool:
            probe = Probe(pool, layout)
            if (first := probe.alone(0)) is not None and not probe.habits(first).shared:
                return
        raise InputError(
            f"Only one copy of {self.name} can run at a time, even in separate processes. "
            "Leave workers out."
        )


class _Trial(GymPool):
    def trial(self, index: int) -> tuple[Trace, int]:
        """The probe's first steps, and the memory that it took to play them."""
        return Probe(self, self.layout).alone(index), family_bytes()


def _timed_probe(envs: list[Any], layout: Layout, watch: Stopwatch) -> Probe:
    return Probe(TimedPool(GymPool(envs, layout), watch), layout)


def _new_copy(name: str, make: Any) -> Any:
    try:
        return make()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot make another copy of {name}: {type(error).__name__}: {error}. "
            "To use only one, pass an instance of the env."
        ) from error


def _new_pool(
    name: str, make: Any, layout: Layout, first_index: int, size: int, kind: type[GymPool] = GymPool
) -> Pool:
    with contextlib.ExitStack() as unfinished:
        envs = []
        for _ in range(size):
            envs.append(_new_copy(name, make))
            unfinished.callback(close_env, envs[-1])
        unfinished.pop_all()
    return kind(envs, layout, first_index=first_index)
