"""What users act with, save and load."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx import usercode
from dqnx.acting.rollout import Rollout, greedy
from dqnx.errors import InputError
from dqnx.model import host
from dqnx.model.model import Model, Policy, model_of
from dqnx.model.onnx import to_onnx
from dqnx.settings import Settings, restore_settings, storable
from dqnx.spaces import Layout
from dqnx.spaces.interface import Interface
from dqnx.spaces.seats import Seat
from dqnx.storage.files import output_path, read_tensors, write_atomic, write_tensors
from dqnx.storage.folder import RunFolder
from dqnx.storage.trees import from_tensors, to_tensors

# Larger batches go through in pieces of this many input bytes, or rows, to stay in the CPU's cache.
PIECE_BYTES, PIECE_ROWS = 1 << 19, 4096
# The mask in a frame. A real one is applied afterwards.
_EVERYTHING: Any = True
_FORBIDDEN = np.float32(-np.inf)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agent:
    """A greedy policy that takes the env's raw observations. It never changes."""

    model: Model
    policy: Policy  # as NumPy arrays
    settings: Settings
    env: str | None = None
    # What making that env again needs from the user: any of "env", "env_kwargs", "wrappers".
    needs: tuple[str, ...] = ()
    step: int = 0
    score: float | None = None  # in the evaluation at that step, if there was one
    wrappers: tuple[Any, ...] = ()  # of that env, until the agent is saved

    def act(self, observation: Any, mask: Any = None, player: Any = None) -> Any:
        """The best allowed action for one observation, or an array of them for a batch.

        In a game, `player` names the seat. It may be left out if all seats have the same spaces.
        """
        seat = self._seat(player)
        _check_has_mask(self.model.layout, mask)
        q = self.q_values(observation, mask, player)
        best = seat.actions.best(q)
        return seat.actions.actions(best) if q.ndim > 1 else seat.actions.action(best.tolist())

    def q_values(self, observation: Any, mask: Any = None, player: Any = None) -> np.ndarray:
        """One value for each action, in reward units. With a mask, −inf for those it forbids.

        Where each dimension has its own row, the rows lie end to end.
        """
        layout, seat, stack = self.model.layout, self._seat(player), self.settings.frame_stack
        observation, mask = seat.observation(observation), seat.mask(observation, mask, stack > 1)
        if self._host_q and stack == 1 and not layout.lead_of(observation):
            q = self._host_q(layout.encode(observation, _EVERYTHING))[0]
        else:
            q = self._apply(self.model.compiled_q, observation)
        allowed = _allowed(layout, observation, mask, q.shape[:-1])
        return q if allowed is None else np.where(allowed, q, _FORBIDDEN)[..., seat.entries]

    def start(self, player: Any = None) -> "Player":
        """A player for one episode, which takes single observations and keeps the frame stack
        and the memory. In a game, each seat needs its own."""
        return Player(self, player)

    def distribution(self, observation: Any, player: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The returns [actions, k] that the head predicts, and the probability of each."""
        seat = self._seat(player)
        both = self._apply(self.model.compiled_distribution, seat.observation(observation))
        return both[..., 0, seat.entries, :], both[..., 1, seat.entries, :]

    def meeting(self, env: Interface) -> "Agent":
        """An agent that was made from a log takes on that env's masks and its form of actions."""
        return self.with_layout(env.layout_for(self.model.layout, self.settings))

    def with_layout(self, layout: Layout) -> "Agent":
        if layout == self.model.layout:
            return self
        model = model_of(layout, self.settings, self.model.make_torso)
        return dataclasses.replace(self, model=model)

    @property
    def network(self) -> Any:
        """The Equinox module, with NumPy arrays as its weights."""
        return self.model.network(self.policy.weights)

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.policy.weights)

    def save(self, path: str | Path) -> None:
        facts = {
            "layout": dataclasses.asdict(self.model.layout),
            "settings": storable(self.settings),
            "own_network": self.model.make_torso is not None,
            **{name: getattr(self, name) for name in _STORED},
        }
        weights = self.model.packing.unpack(self.policy.weights)
        tensors = to_tensors({"network": weights, "scaling": self.policy.scaling})
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(path, "agent", tensors, facts)

    def __repr__(self) -> str:
        return f"Agent(env={self.env!r}, step={self.step}, parameters={self.parameters})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Agent, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def stack_values(self, rows: int) -> Callable[[bytes], np.ndarray]:
        """The quickest function from that many stacks of frames to `Model.q_and_carry`."""
        if self._host_q and host.suits(self.model, rows):
            return self._host_q
        model, policy = self.model, self._device_policy
        return lambda stacks: np.asarray(model.compiled_q(policy, model.as_stacks(stacks)))

    def _seat(self, player: Any) -> Seat:
        return self._unnamed if player is None else Seat.named(self.model.layout, player)

    @functools.cached_property
    def _unnamed(self) -> Seat:
        return Seat.named(self.model.layout, None)

    @functools.cached_property
    def _device_policy(self) -> Policy:
        return jax.device_put(self.policy)

    @functools.cached_property
    def _host_q(self) -> host.HostQ | None:
        return host.HostQ(self.model, self.policy) if host.suits(self.model, 1) else None

    def _apply(self, function: Callable[..., Any], observation: Any) -> np.ndarray:
        layout, stack = self.model.layout, self.settings.frame_stack
        if self.model.tail:
            raise InputError(
                "This agent has a memory, so it must see a whole episode in order: "
                "player = agent.start(), then player.act(observation) at each step."
            )
        lead = layout.lead_of(observation)
        if not lead and stack == 1:
            frame = self.model.as_stacks(layout.encode(observation, _EVERYTHING))
            return np.asarray(function(self._device_policy, frame))[0].copy()
        if stack > 1 and lead[-1:] != (stack,):
            raise InputError(
                f"This agent sees {stack} stacked observations. "
                "agent.start() gives a player that stacks them, and "
                "dqnx.make_env(env, agent=agent) an env that does."
            )
        stacks = layout.rows(observation, _EVERYTHING, lead).reshape(-1, stack, layout.words)
        # A power of two, so that few sizes are ever compiled.
        wanted = min(len(stacks), PIECE_ROWS, PIECE_BYTES // (stack * layout.nbytes))
        size = 1 << max(wanted - 1, 0).bit_length()
        results = []
        for start in range(0, max(len(stacks), 1), size):
            piece = stacks[start : start + size]
            spare = np.zeros((size - len(piece), *piece.shape[1:]), piece.dtype)
            padded = np.concatenate([piece, spare]) if len(spare) else piece
            results.append(np.asarray(function(self._device_policy, padded))[: len(piece)])
        batch = lead[:-1] if stack > 1 else lead
        return np.concatenate(results).reshape(*batch, *results[0].shape[1:])


class Player:
    """Plays one episode greedily. Show it each observation once, in order."""

    def __init__(self, agent: Agent, player: Any = None):
        self._model, self._player = agent.model, player
        model = agent.model
        self._rollout = Rollout(model, 1, greedy(model, agent.stack_values(1)))
        self.q_values: np.ndarray | None = None  # those that the last action was chosen from

    def act(self, observation: Any, mask: Any = None, player: Any = None) -> Any:
        layout, rollout = self._model.layout, self._rollout
        seat = Seat.named(layout, self._player if player is None else player)
        _check_has_mask(layout, mask)
        observation, mask = seat.observation(observation), seat.mask(observation, mask)
        # These come first, so that a refused observation or mask changes nothing.
        frame = layout.encode(observation, _EVERYTHING)
        allowed = _allowed(layout, observation, mask)
        if rollout.stacks[0]:
            rollout.step(0, frame, 0)
        else:
            rollout.begin(0, frame)
        _, q, carry = rollout.choose(rollout.stacks[0])
        q = q[0] if allowed is None else np.where(allowed, q[0], _FORBIDDEN)
        self.q_values, best = q[seat.entries], layout.actions.best(q).tolist()
        if carry is not None:
            rollout.remember([0], [best], carry)
        return seat.action(best)


def _check_has_mask(layout: Layout, mask: Any) -> None:
    needed = layout.seats.masks_beside if layout.seats else layout.masked and not layout.holds_mask
    if mask is None and needed:
        raise InputError(
            "This agent was trained with action masks: call act(observation, mask=...)."
        )


def _allowed(layout: Layout, observation: Any, mask: Any, lead: tuple[int, ...] = ()) -> Any:
    allowed = layout.allowed(observation, mask, lead)
    if allowed is not None and layout.actions.stuck(allowed).any():
        raise InputError("The action mask allows no action.")
    return allowed


_STORED = ("env", "needs", "step", "score")


def load(path: Any, *, network: Any = None) -> Agent:
    """Opens an agent file, or the best agent of a run folder.

    An agent trained with a `network=` of the user's own needs it again: files hold no code.
    """
    path = RunFolder(path).path
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        folder = RunFolder(path)
        if not folder.best.exists() and not folder.last.exists():
            folder.read_manifest()
            raise InputError(f"{path} holds no agent yet. Resume the run to get one.")
        path = folder.best if folder.best.exists() else folder.last
    tensors, facts = read_tensors(path, "agent")
    if facts["own_network"] and network is None:
        raise InputError(
            f"{path} was trained with a network of your own, and files hold no code. "
            "Give it again: network=..., or --network file.py:name."
        )
    settings = restore_settings(facts["settings"])
    model = model_of(Layout.from_dict(facts["layout"]), settings, usercode.find(network))
    like = {"network": model.packing.example, "scaling": jax.eval_shape(model.new_scaling)}
    tree = from_tensors(like, tensors, path)
    policy = Policy(model.packing.pack(tree["network"], np), tree["scaling"])
    stored: dict[str, Any] = {name: facts[name] for name in _STORED} | {
        "needs": tuple(facts["needs"])
    }
    return Agent(model, policy, settings, **stored)


def as_agent(agent: Agent | str | Path, network: Any = None) -> Agent:
    """An agent as it is, or the one in a `Run`, a file or a run folder."""
    agent = getattr(agent, "agent", agent)
    if not isinstance(agent, Agent | str | os.PathLike):
        raise InputError(f"Give an agent, an agent file or a run folder, not {agent!r}.")
    return agent if isinstance(agent, Agent) else load(agent, network=network)


def export(agent: Agent | str | Path, file: str | Path) -> Path:
    """Writes an ONNX model. Its inputs are `observation` (or one for each key) and `mask`; its
    outputs are `q_values` and `action`."""
    path = output_path(file, ".onnx")
    agent = as_agent(agent)
    write_atomic(path, to_onnx(agent.model, agent.policy))
    return path
