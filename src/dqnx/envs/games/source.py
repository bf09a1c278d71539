"""A game as a `Source`."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from dqnx.envs.base import Pool, Source
from dqnx.envs.compiled import CompiledEnv
from dqnx.envs.games.pgx_games import PgxGame, SelfPlay
from dqnx.envs.games.rules import Game, rules_of
from dqnx.envs.games.survey import Survey, random_action, survey
from dqnx.envs.games.table import Table
from dqnx.envs.gym_pool import close_env
from dqnx.envs.placement import in_workers
from dqnx.errors import InputError
from dqnx.settings import Settings, Task
from dqnx.spaces import Layout, Part, parts_of
from dqnx.spaces.action_spaces import actions_of, is_continuous
from dqnx.spaces.reading import ReadAs
from dqnx.spaces.seats import PLAYER, Seats

# Kinds of seats share one list of outputs, so each has a joint table of at most this many.
MOST_ACTIONS_OF_A_KIND = 1 << 16
FIRST_MOVES = 100  # in which each kind of seat may show an observation


class GameSource(Source):
    """`first` is an env that is already open. Without `make`, it is the only one."""

    widest_evaluation = 32

    def __init__(self, name: str, first: Any, make: Callable[..., Any] | None, public: bool):
        self.name, self.public, self._make = name, public, make
        self.game: Game = rules_of(first)(first)
        self.one_copy, self._is_pgx = make is None, isinstance(first, PgxGame)
        self.replayable = not self.one_copy
        self.takes_workers = not (self.one_copy or self._is_pgx)
        self._open = True
        self._kind_spaces = [
            s for n, s in enumerate(self.game.spaces) if s not in self.game.spaces[:n]
        ]
        self._kinds = tuple(map(self._kind_spaces.index, self.game.spaces))
        self._first_views, self._masks_beside = self._first_moves()
        self.masked = self._masks_beside or any(self._kinds)
        self._told: bool | None = True if any(self._kinds) else None

    @property
    def told(self) -> bool:
        """Whether the network is told the seat. pgx shows each player the game from their side."""
        if self._told is None:
            self._told = not (self._is_pgx or len(self._kinds) == 1 or self._survey.seat_shows)
        return self._told

    @property
    def relation(self) -> str:
        return "rivals" if self._is_pgx else self._survey.players

    @property
    def observation_space(self) -> Any:  # type: ignore[override]
        if not self.told:
            return self._kind_spaces[0][0]
        members = {self._key(kind): both[0] for kind, both in enumerate(self._kind_spaces)}
        return spaces.Dict(members | {PLAYER: spaces.Discrete(len(self._kinds) + 1)})

    @property
    def action_space(self) -> Any:  # type: ignore[override]
        return self._kind_spaces[0][1]

    def parts(self, read_as: ReadAs = None) -> tuple[Part, ...]:
        if not self.told:
            return parts_of(self.observation_space, read_as, self._first_views.get(0))
        parts = list(parts_of(spaces.Dict({PLAYER: self.observation_space[PLAYER]})))
        for kind, (space, _) in enumerate(self._kind_spaces):
            for part in parts_of(space, read_as, self._first_views.get(kind)):
                is_mask = part.is_mask and not any(self._kinds)  # Else each seat's is joined in.
                path = (self._key(kind), *part.path)
                parts.append(dataclasses.replace(part, path=path, is_mask=is_mask))
        return tuple(sorted(parts, key=lambda part: part.path[0]))

    def actions(self, s: Settings) -> Any:
        each = self._actions_of_kinds(s)
        whole = spaces.Discrete(sum(a.count for a in each)) if each else self.action_space
        return actions_of(whole, s)

    def layout(self, s: Settings, parts: tuple[Part, ...] | None = None) -> Layout:
        layout, actions = super().layout(s, parts), self._actions_of_kinds(s)
        beside = self._masks_beside and not layout.holds_mask
        seats = Seats(self.game.names, self._kinds, self.told, actions, beside)
        return dataclasses.replace(layout, seats=seats)

    def task(self, parts: tuple[Part, ...]) -> Task:
        return dataclasses.replace(
            super().task(parts),
            continuous=any(is_continuous(actions) for _, actions in self._kind_spaces),
            seats=len(self._kinds),
            players=self.relation,
            compiled_game=isinstance(self.game, PgxGame) and self.game.in_the_open,
        )

    def adopt(self, layout: Layout, who: str) -> None:
        """Shows frames as an agent of that layout has learned them."""
        if layout.seats is None:
            raise InputError(f"{who} was trained alone, and {self.name} is a game.")
        if (layout.seats.names, layout.seats.kinds) != (self.game.names, self._kinds):
            had, has = (", ".join(names) for names in (layout.seats.names, self.game.names))
            raise InputError(f"{who} knows the seats {had}, and {self.name} has {has}.")
        self._told = layout.seats.told

    def check_fits(self, layout: Layout, s: Settings, who: str, where: str) -> None:
        self.adopt(layout, who)
        super().check_fits(layout, s, who, where)

    def self_play(self, s: Settings) -> CompiledEnv | None:
        """The game inside the compiled loop, where one lane has both seats' moves in turn. So the
        seats can keep no past of their own, and may hide nothing from each other."""
        game = self.game
        plain = s.players == "rivals" and s.frame_stack == 1 and not s.memory
        return SelfPlay(game) if plain and isinstance(game, PgxGame) and game.in_the_open else None

    def pool(
        self, layout: Layout, s: Settings, size: int, trains: bool = False, for_guests: bool = True
    ) -> Pool:
        if self._make is None:
            return Table([self.game], layout, trains, for_guests, owned=False)
        share = functools.partial(_new_table, self._make, layout, trains, for_guests)
        if self.takes_workers and s.workers:
            return in_workers(share, size, s.workers, self.cluster)
        return share(0, size)

    def single(self, s: Settings, render_mode: str | None) -> Any:
        if self._make is None or self._is_pgx:
            return self.game if self._is_pgx else self.game.env
        self.close()  # First, since closing one copy may shut down what all draw with.
        try:
            return self._make(**{"render_mode": render_mode} if render_mode else {})
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            return self._make()

    def close(self) -> None:
        if self._open and not self.one_copy:
            self._open = False
            close_env(self.game.env)

    @functools.cached_property
    def _survey(self) -> Survey:
        return survey(self.game)

    def _key(self, kind: int) -> str:
        return Seats((), self._kinds, True).key_of(kind)

    def _actions_of_kinds(self, s: Settings) -> tuple[Any, ...]:
        if not any(self._kinds):
            return ()
        joint = dataclasses.replace(s, max_joint_actions=MOST_ACTIONS_OF_A_KIND)
        each = tuple(actions_of(actions, joint) for _, actions in self._kind_spaces)
        if any(actions.in_rows for actions in each):
            raise InputError(
                f"Where seats have different spaces, each may have up to "
                f"{MOST_ACTIONS_OF_A_KIND:,} combinations of actions. Lower bins."
            )
        return each

    def _first_moves(self) -> tuple[dict[int, Any], bool]:
        """An observation of each kind, and whether masks come beside them."""
        views: dict[int, Any] = {}
        actions = [actions_of(space, Settings()) for _, space in self.game.spaces]
        turns, draws, has_masks = self.game.reset(0), np.random.default_rng(0), False
        for _ in range(FIRST_MOVES):
            movers = [turn for turn in turns if not turn.flags]
            for turn in movers:
                views.setdefault(self._kinds[turn.seat], copy.deepcopy(turn.observation))
                has_masks |= turn.mask is not None
            if not movers or len(views) == len(self._kind_spaces):
                break
            turns = self.game.step(
                {t.seat: random_action(actions[t.seat], t, draws) for t in movers}
            )
        if not views:
            raise InputError(f"After a reset of {self.name}, no player is to move.")
        return views, has_masks


def _new_table(
    make: Any, layout: Layout, trains: bool, for_guests: bool, first_index: int, size: int
) -> Table:
    games = [rules_of(env)(env) for env in (make() for _ in range(size))]
    return Table(games, layout, trains, for_guests, first_index=first_index)
