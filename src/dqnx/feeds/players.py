"""Steps games from Python. Each seat that the network plays is a lane of the replay."""

import collections
import json
import logging
import zlib
from typing import Any

import numpy as np

from dqnx.acting.rollout import Rollout
from dqnx.envs.base import Pool
from dqnx.envs.games.lobby import Chosen, Finished, Invite, Lobby, Sitting
from dqnx.errors import BadValue, RunError
from dqnx.feeds.base import Feed
from dqnx.feeds.stepper import Stepper
from dqnx.replay.flags import ABSENT, EXPLORED, FIRST, TERMINAL
from dqnx.replay.steps import EVENT_BYTES, event_packer, flags_of, pack_step, packed_size
from dqnx.seeds import derive_seed
from dqnx.signals import StopRequest

# A game may be this many steps ahead of replay, so that all games usually move together.
LEAD = 8
MAX_REPLAYED_MOVES = 100_000


class PlayersFeed(Feed):
    """Replay takes one step from each lane in turn, and players do not move that evenly. So steps
    wait in a queue for each lane, and a seat that is out of the game has its place filled.

    With `invite`, the network takes one seat of each game, in rotation, and guests take the rest.
    """

    def __init__(
        self, stepper: Stepper, table: Pool, invite: Invite | None, is_team: bool, replayable: bool
    ):
        self.stepper, self.table, self.state = stepper, table, stepper.state
        self.events, self.endings = bytearray(), []
        model, ring = self.state.pair.actor.model, self.state.pair.learner.ring
        assert model.layout.seats
        self._seats, self._width = len(model.layout.seats.names), ring.num_envs // table.size
        self._invite, self._is_team, self._replayable = invite, is_team, replayable
        self._lobby = Lobby(table, Rollout(model, ring.num_envs, self._choose))
        self._queues: list[collections.deque[bytes]] = [
            collections.deque() for _ in range(ring.num_envs)
        ]
        self._pack_event, self._step_bytes = (
            event_packer(ring.rows),
            packed_size(model.frame_bytes, ring.rows),
        )
        no_action = np.full(model.layout.actions.index_shape, -1).tolist()
        self._absence = self._pack_event(no_action, 0.0, ABSENT | FIRST | TERMINAL)
        self._draws, self._begun = 0, [0] * table.size
        self._trails: dict[int, list[list[Any]]] = {}  # each open game's moves so far

    @property
    def between_episodes(self) -> bool:
        return not self._lobby.sittings

    def advance(self, steps: int, episodes: int, stop: StopRequest) -> None:
        state = self.state
        while state.steps < steps and state.episodes < episodes and not stop.pausing:
            if not all(self._queues):
                self._move()
                continue
            self.whole = False
            for queue in self._queues:
                packed = queue.popleft()
                self.events += packed[:EVENT_BYTES]
                self.stepper.add(packed, flags_of(packed))
            self.whole = True

    def abandon_episodes(self) -> None:
        for game in list(self._lobby.sittings):
            self._lobby.leave(game)
            self._fill_absences(game)

    def snapshot(self) -> dict[str, Any]:
        lobby = self._lobby
        facts = {
            "draws": self._draws,
            "begun": self._begun,
            "games": [[g, self._trails[g], self._checksum(g)] for g in lobby.sittings],
            "notes": [[lane, note] for lane, (_, note) in lobby.awaited.items()],
        }
        return {
            "stepper": self.stepper.snapshot(),
            "facts": _as_array(json.dumps(facts).encode()),
            "queues": [_as_array(b"".join(queue)) for queue in self._queues],
            "tails": [[*map(_as_array, lobby.rollout.tails(n))] for n in range(len(self._queues))],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.stepper.restore(snapshot["stepper"])
        facts, lobby = json.loads(snapshot["facts"].tobytes()), self._lobby
        self._draws, self._begun = facts["draws"], facts["begun"]
        for queue, stored in zip(self._queues, snapshot["queues"], strict=True):
            queue.extend(map(np.ndarray.tobytes, stored.reshape(-1, self._step_bytes)))
        cut = [game for game, *rest in facts["games"] if not self._replays(game, *rest)]
        for game in cut:
            if game in lobby.sittings:
                lobby.leave(game)
            self._fill_absences(game)
        for lane, note in facts["notes"]:
            if lane in lobby.awaited:
                lobby.awaited[lane] = lobby.awaited[lane][0], note
        for lane, tails in enumerate(snapshot["tails"]):
            lobby.rollout.restore_tails(lane, *map(np.ndarray.tobytes, tails))
        if cut:
            logging.getLogger("dqnx").warning(
                "Open games that could not be played again end as truncated: %d.", len(cut)
            )

    def close(self) -> None:
        self.stepper.close()
        self.table.close()

    def _choose(self, stacks: bytes) -> Any:
        return self.stepper.choose(stacks, self._draws)

    def _lanes_of(self, game: int) -> range:
        return range(game * self._width, (game + 1) * self._width)

    def _move(self) -> None:
        lobby, memory, lengths = self._lobby, self.state.memory, [*map(len, self._queues)]
        width = self._width
        games = [
            g for g in range(self.table.size) if min(lengths[g * width : (g + 1) * width]) < LEAD
        ]
        try:
            for game in games:
                if game not in lobby.sittings:
                    self._begin(game)
            chosen = lobby.choose(games)
            outcomes = lobby.play(chosen)
        except BaseException as error:
            # The moves never happened, so a resumed run chooses them again in the same way.
            self.state.memory = memory
            if isinstance(error, BadValue):
                raise RunError(f"At step {self.state.steps:,}, {error}") from error
            raise
        self.whole = False
        self._draws += len(lengths)
        for game in games:
            if len(self._trails[game]) <= MAX_REPLAYED_MOVES:
                self._trails[game].append(list(chosen.moves[game].items()))
            self._queue(lobby.settle(game, chosen, outcomes))
            if not lobby.sittings[game].movers:
                lobby.leave(game)
            self._fill_absences(game)
            if game in lobby.sittings:
                lobby.seat_movers(game)
        self.whole = True

    def _begin(self, game: int) -> None:
        number = self._begun[game]
        seed, seats = derive_seed(self.state.seed, "train", game, number), range(self._seats)
        lanes, guests = dict(zip(seats, self._lanes_of(game), strict=False)), {}
        if self._invite:
            lanes = {(game + number) % self._seats: game}
            guests = {seat: self._invite(seed, seat) for seat in seats if seat not in lanes}
        self._lobby.begin(game, seed, Sitting(lanes, guests, np.zeros(self._seats)))
        if not self._lobby.sittings[game].movers:
            self._lobby.leave(game)
            raise BadValue("after a reset, no player is to move.").in_env(game)
        self._lobby.seat_movers(game)
        self._begun[game], self._trails[game] = number + 1, []

    def _queue(self, finished: list[Finished]) -> None:
        # Teammates' returns must end together.
        shared = EXPLORED * (self._is_team and any(step.note for step in finished))
        for lane, action, note, reward, flags, frame, next_frame in finished:
            event = self._pack_event(action, reward, flags | note | shared)
            self._queues[lane].append(pack_step(event, frame, next_frame))

    def _fill_absences(self, game: int) -> None:
        """So a game's lanes stay level, and teammates' steps lie side by side in replay."""
        lanes, stacks = self._lanes_of(game), self._lobby.rollout.stacks
        if absent := [self._queues[lane] for lane in lanes if not stacks[lane]]:
            longest = max((self._queues[lane] for lane in lanes), key=len)
            for queue in absent:
                for _ in range(len(longest) - len(queue)):
                    # Any real frames will do, since nothing is learned from them.
                    queue.append(self._absence + longest[-1][len(self._absence) :])

    def _checksum(self, game: int) -> int:
        return zlib.crc32(b"".join(turn.frame for turn in self._lobby.sittings[game].movers))

    def _replays(self, game: int, trail: list[list[Any]], checksum: int) -> bool:
        if not self._replayable or len(trail) > MAX_REPLAYED_MOVES:
            return False
        lobby = self._lobby
        self._begun[game] -= 1
        self._begin(game)
        self._trails[game] = trail
        for moves in map(dict, trail):
            sitting = lobby.sittings.get(game)
            if sitting is None or [turn.seat for turn in sitting.movers] != list(moves):
                return False
            for turn in sitting.movers:
                if turn.seat in sitting.guests:  # It may have a past of its own.
                    sitting.guests[turn.seat](turn)
            chosen = Chosen({game: moves})
            try:
                outcomes = lobby.play(chosen)
            except Exception:  # It has gone another way, where that move is not allowed.
                return False
            lobby.settle(game, chosen, outcomes)
            lobby.seat_movers(game)
        return game in lobby.sittings and self._checksum(game) == checksum


def _as_array(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)
