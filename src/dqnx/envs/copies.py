"""Plays a few steps on two copies of an env, to learn whether copies can be trusted."""

import itertools
import time

import numpy as np

from dqnx.envs import chance
from dqnx.envs.base import Habits, Pool
from dqnx.errors import InputError
from dqnx.replay.flags import ENDED
from dqnx.seeds import derive_seed
from dqnx.spaces import Layout

STEPS = 10
# A difference counts if it shows this many times running: in an env that repeats, and in one that
# does not, where chance alone then explains it once in 2²⁴ times.
ROUNDS, NOISY_ROUNDS = 2, 12
# In a noisy env only the clock may give sharing away, so the other copy runs its episode out.
BURST_STEPS, BURST_SECONDS = 2000, 0.05

# The bytes of each step, or None if the env raised an error.
Trace = np.ndarray | None


class Player:
    """Plays one copy at random, by the same draws each time."""

    def __init__(self, pool: Pool, layout: Layout, lane: int, stream: int):
        self.pool, self.layout, self.lane = pool, layout, lane
        self._seeds = (derive_seed("probe", stream, number) for number in itertools.count())
        self._draws = np.random.default_rng(stream // 2)
        self._frame = b""  # nothing between episodes

    @property
    def playing(self) -> bool:
        return bool(self._frame)

    def begin(self) -> bytes:
        self._frame = self._frame or self.pool.reset(self.lane, next(self._seeds))
        return self._frame

    def step(self) -> bytes:
        scores = 1 + self._draws.random(self.layout.actions.count)
        if self.layout.masked:
            scores *= self.layout.decode(np.frombuffer(self._frame, self.layout.word))["mask"]
        action = self.layout.actions.best(scores).tolist()
        actions = [action if n == self.lane else None for n in range(self.pool.size)]
        frame, reward, flags = self.pool.step(actions)[self.lane]
        self._frame = b"" if flags & ENDED else frame
        return frame + np.array([reward, flags]).tobytes()


class Probe:
    """Streams 0 and 1 have the same actions and other seeds. Stream 2 has other actions too."""

    def __init__(self, pool: Pool, layout: Layout):
        self.pool, self.layout = pool, layout

    def alone(self, lane: int, stream: int = 0) -> Trace:
        return self._play(Player(self.pool, self.layout, lane, stream), stream, None, False)

    def habits(self, first: np.ndarray) -> Habits:
        """`first` is what lane 0 has played alone. Lane 1 has yet to play."""
        twin, again = self.alone(1), self._alone_or_again()
        if twin is None or again is None or self._is_disturbed(first, again):
            return Habits(shared=True, follows_seed=False)
        follows_seed, twins_agree = same(first, again), same(first, twin)
        return Habits(
            follows_seed=follows_seed,
            own_order=twins_agree and not follows_seed,
            may_repeat=follows_seed and twins_agree and same(first, self.alone(1, stream=1)),
            twins_agree=twins_agree,
        )

    def _is_disturbed(self, first: np.ndarray, again: np.ndarray) -> bool:
        """Whether some byte is always the same when a copy plays alone, and never in company."""
        suspects, noisy = first == again, not same(first, again)
        for round_ in range(NOISY_ROUNDS):
            players = Player(self.pool, self.layout, 0, 0), Player(self.pool, self.layout, 1, 2)
            together = self._play(players[0], 0, players[1], burst=noisy)
            suspects &= together is None or together != first
            if not suspects.any():
                return False
            if (alone := self._alone_or_again()) is None:
                return True
            suspects, noisy = suspects & (alone == first), noisy or not same(alone, first)
            if not noisy and round_ + 1 == ROUNDS:
                break
        return bool(suspects.any())

    def _alone_or_again(self) -> Trace:
        """One error may be the env's own. Two, after it has played well, are the other copy's."""
        trace = self.alone(0)
        return self.alone(0) if trace is None else trace

    def _play(self, player: Player, stream: int, other: Player | None, burst: bool) -> Trace:
        steps = []
        try:
            with chance.globals_kept():
                chance.seed_globals(stream)
                for step in range(STEPS):
                    frame = player.begin()
                    if other:
                        with chance.globals_kept():
                            _interrupt(other, BURST_STEPS if burst and step == 0 else 1)
                    steps.append(frame + player.step())
        except InputError:
            raise
        except Exception:
            return None
        return np.frombuffer(b"".join(steps), np.uint8)


def _interrupt(other: Player, most_steps: int) -> None:
    other.begin()
    deadline = time.monotonic() + BURST_SECONDS
    for _ in range(most_steps):
        other.step()
        if not other.playing or time.monotonic() > deadline:
            break


def same(one: Trace, other: Trace) -> bool:
    return one is not None and other is not None and np.array_equal(one, other)
