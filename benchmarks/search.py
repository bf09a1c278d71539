"""Opponents that search, to judge agents of tic-tac-toe and connect four from outside."""

import functools
import random

import numpy as np

LINES = [
    *((start, start + 1, start + 2) for start in (0, 3, 6)),
    *((start, start + 3, start + 6) for start in (0, 1, 2)),
    *((0, 4, 8), (2, 4, 6)),
]


def ways_to_beat(choose):
    """The positions of tic-tac-toe in which `choose(observation, seat)` has lost, over every line
    of play against it from either seat."""

    @functools.cache
    def losses(mover, waiter, turn, seat):
        if any(waiter.issuperset(line) for line in LINES):
            return frozenset([(mover, waiter)] if turn == seat else [])
        free = [cell for cell in range(9) if cell not in mover | waiter]
        if free and turn == seat:
            planes = np.int8([[cell in mover, cell in waiter] for cell in range(9)])
            seen = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.max(1)}
            free = [choose(seen, seat)]
        later = (losses(waiter, mover | {cell}, 1 - turn, seat) for cell in free)
        return frozenset().union(*later)

    return sum(len(losses(frozenset(), frozenset(), 0, seat)) for seat in (0, 1))


def four_in_a_row(depth, seed=0):
    """Plays pgx's connect four by a full search of that many moves, with random ties."""
    draws = random.Random(seed)

    def has_won(stones):  # Seven bits for each column, from the bottom up.
        pairs = ((stones & stones >> shift, shift) for shift in (1, 6, 7, 8))
        return any(pair & pair >> 2 * shift for pair, shift in pairs)

    def drops(taken):
        free = (column for column in range(7) if not taken >> 7 * column + 5 & 1)
        return {column: (taken + (1 << 7 * column)) & ~taken for column in free}

    def worth(mover, taken, stone, left, enough):
        """Of dropping `stone`. A sooner win counts for more."""
        if has_won(mover | stone):
            return left
        other, taken, best = taken ^ mover, taken | stone, None
        for reply in drops(taken).values() if left > 1 else ():
            value = worth(other, taken, reply, left - 1, np.inf if best is None else -best)
            best = value if best is None else max(best, value)
            if best > enough:
                break
        return -(best or 0)

    def move(observation):
        mover, other = (
            sum(1 << 7 * int(c) + 5 - int(r) for r, c in np.argwhere(observation[..., plane]))
            for plane in (0, 1)
        )
        taken = mover | other
        values = {c: worth(mover, taken, stone, depth, np.inf) for c, stone in drops(taken).items()}
        return draws.choice([c for c, value in values.items() if value == max(values.values())])

    return move
