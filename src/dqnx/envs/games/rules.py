"""Turn-based and simultaneous games as one stream of turns."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

from dqnx.errors import InputError
from dqnx.replay.flags import checked_ending
from dqnx.spaces.checks import checked_reward


class Turn(NamedTuple):
    """A player is to move, or, if `flags` say so, has finished."""

    seat: int
    observation: Any
    mask: Any
    reward: float  # all that has come since its last move, on anybody's turn
    flags: int
    frame: bytes = b""  # once a table has encoded it


class Game(abc.ABC):
    """It is over when nobody is to move."""

    env: Any
    names: tuple[str, ...]
    spaces: list[tuple[Any, Any]]  # each seat's observations and actions

    @abc.abstractmethod
    def reset(self, seed: int) -> list[Turn]: ...

    @abc.abstractmethod
    def step(self, actions: dict[int, Any]) -> list[Turn]:
        """Takes an action for each seat that is to move."""


class _PettingZoo(Game):
    def __init__(self, env: Any):
        self.env, self._agents = env, list(env.possible_agents)
        self.names = tuple(map(str, self._agents))
        self._seats = {agent: seat for seat, agent in enumerate(self._agents)}
        self.spaces = [(env.observation_space(a), env.action_space(a)) for a in self._agents]

    def _turn(self, agent: Any, seen: Any, reward: Any, ended: Any, cut: Any, info: Any) -> Turn:
        if agent not in self._seats:
            raise InputError(f"The agent {agent!r} plays, and is not among possible_agents.")
        mask = info.get("action_mask") if isinstance(info, Mapping) else None
        flags = checked_ending(ended, cut)
        return Turn(self._seats[agent], seen, mask, checked_reward(reward), flags)


class TurnBased(_PettingZoo):
    def reset(self, seed: int) -> list[Turn]:
        self.env.reset(seed=seed)
        return self._until_a_move()

    def step(self, actions: dict[int, Any]) -> list[Turn]:
        self.env.step(*actions.values())
        return self._until_a_move()

    def _until_a_move(self) -> list[Turn]:
        turns: list[Turn] = []
        while self.env.agents:
            turns.append(self._turn(self.env.agent_selection, *self.env.last()))
            if not turns[-1].flags:
                break
            if len(turns) > len(self.names):
                raise InputError(
                    "An agent that has finished stays in env.agents after its step(None). "
                    "Call self._was_dead_step(action) for it."
                )
            self.env.step(None)
        return turns


class Parallel(_PettingZoo):
    def reset(self, seed: int) -> list[Turn]:
        seen, infos = self.env.reset(seed=seed)
        self._playing: list[Any] = []
        return self._turns(seen, {}, {}, {}, infos)

    def step(self, actions: dict[int, Any]) -> list[Turn]:
        return self._turns(*self.env.step({self._agents[seat]: a for seat, a in actions.items()}))

    def _turns(self, seen: Any, rewards: Any, ended: Any, cut: Any, infos: Any) -> list[Turn]:
        agents = list(dict.fromkeys([*self._playing, *self.env.agents]))
        if missing := [agent for agent in agents if agent not in seen]:
            raise InputError(f"The env gave no observation for {missing[0]!r}, who is playing.")
        turns = [
            self._turn(a, seen[a], rewards.get(a, 0.0), ended.get(a), cut.get(a), infos.get(a))
            for a in agents
        ]
        self._playing = [agent for agent, turn in zip(agents, turns, strict=True) if not turn.flags]
        return turns


class InTuples(Game):
    """A Gymnasium env with a member for each player in its observations, actions and rewards, as
    in level-based foraging."""

    def __init__(self, env: Any):
        self.env, self.spaces = env, list(zip(env.observation_space, env.action_space, strict=True))
        self.names = tuple(f"player_{seat}" for seat in range(len(self.spaces)))

    def reset(self, seed: int) -> list[Turn]:
        seen, _ = self.env.reset(seed=seed)
        return [Turn(seat, own, None, 0.0, 0) for seat, own in enumerate(seen)]

    def step(self, actions: dict[int, Any]) -> list[Turn]:
        seen, rewards, ended, cut, _ = self.env.step(tuple(actions[s] for s in sorted(actions)))
        flags = checked_ending(ended, cut)
        paid = rewards if hasattr(rewards, "__len__") else [rewards] * len(seen)
        return [Turn(s, own, None, checked_reward(paid[s]), flags) for s, own in enumerate(seen)]


def rules_of(env: Any) -> Any:
    """The class that makes a `Game` of this env, or None if it has a single player."""
    if isinstance(env, type):
        return None
    if isinstance(env, Game):
        return lambda game: game
    if callable(getattr(env, "observation_space", None)):
        if not hasattr(env, "possible_agents"):
            raise InputError("A PettingZoo env needs possible_agents: every player it can have.")
        return TurnBased if hasattr(env, "agent_iter") else Parallel
    players = getattr(getattr(env, "unwrapped", None), "n_agents", None)
    both = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    in_tuples = players and all(isinstance(getattr(s, "spaces", None), tuple) for s in both)
    return InTuples if in_tuples else None
