"""How actions are picked while training. The built-in ways are parts like a user's own:

Softmax(temperature, HeldActions(share, EachEnv(epsilon_greedy)))
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dqnx.replay.flags import TERMINAL
from dqnx.replay.steps import Steps
from dqnx.settings.schedule import Ramp
from dqnx.xla.dials import Dial
from dqnx.xla.keys import HOLD, SOFTMAX

Actions = Int[Array, " env"]

ZETA_EXPONENT = 1.7
LONGEST_HOLD = 50
MEAN_PHASE = 500  # steps between an env's draws of whether it holds actions
# Until this many rewards have been informative, every env holds actions, with ε at least this.
ENOUGH_SIGNALS, SEARCHING_EPSILON = 20, 0.5
NOVELTY_TURN, NOVELTY_EPSILON = 2000, 0.01  # steps of each env; ε while it seeks


class View(NamedTuple):
    """What an explorer is shown at one step of all envs."""

    q: Float[Array, "env actions"]  # −inf for a masked action
    epsilon: Float[Array, " env"]
    keys: Array  # one for each env
    steps: Int[Array, ""]
    unit: Float[Array, ""]  # the size of values that the network sees as 1
    env: Any = (
        None  # each one's number. An env whose action has several rows is shown once for each.
    )
    novelty: Any = None  # with that setting: how much that is new each action promises


class Explorer(abc.ABC):
    """JAX code with two kinds of state, each any tree of arrays. Its `memory` changes as it
    chooses, and its `knowledge` as steps are stored. Both are saved with a run."""

    def first_memory(self, envs: int) -> Any:
        return None

    def first_knowledge(self) -> Any:
        return None

    def observe(self, knowledge: Any, steps: Steps) -> Any:
        return knowledge

    @abc.abstractmethod
    def choose(self, view: View, memory: Any, knowledge: Any) -> tuple[Actions, Any]:
        """Each env's action index, and the new memory."""


@dataclasses.dataclass(frozen=True)
class EachEnv(Explorer):
    """A function `(q, epsilon, key) -> action` for one env."""

    function: Callable[..., Any]

    def choose(self, view: View, memory: None, knowledge: None) -> tuple[Actions, None]:
        return jax.vmap(self.function)(view.q, view.epsilon, view.keys), None


@dataclasses.dataclass(frozen=True)
class EachEnvWithMemory(Explorer):
    """A function `(q, epsilon, key, memory) -> (action, memory)` for one env."""

    function: Callable[..., Any]
    memory: Any

    def first_memory(self, envs: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.repeat(jnp.asarray(leaf)[None], envs, 0), self.memory)

    def choose(self, view: View, memory: Any, knowledge: None) -> tuple[Actions, Any]:
        return jax.vmap(self.function)(view.q, view.epsilon, view.keys, memory)


def epsilon_greedy(q: Float[Array, " actions"], epsilon: Array, key: Array) -> Int[Array, ""]:
    chance, candidate = draw_candidate(q > -jnp.inf, key)
    return jnp.where(takes_candidate(chance, epsilon, q[candidate], q.max()), candidate, q.argmax())


def draw_candidate(allowed: Bool[Array, " actions"], key: Array) -> tuple[Array, Array]:
    """A chance to compare with ε, and a random allowed action."""
    uniform = jax.random.uniform(key, (1 + len(allowed),))
    return uniform[0], jnp.where(allowed, uniform[1:], -1).argmax()


def takes_candidate(chance: Any, epsilon: Any, its_q: Any, best_q: Any) -> Any:
    """It also wins a tie: an agent that knows nothing must not stand still."""
    return (chance < epsilon) | (its_q == best_q)


EPSILON_GREEDY = EachEnv(epsilon_greedy)


class Around(Explorer):
    """A base for an explorer that wraps another, and has no state of its own."""

    inner: Explorer

    def first_memory(self, envs: int) -> Any:
        return self.inner.first_memory(envs)

    def first_knowledge(self) -> Any:
        return self.inner.first_knowledge()

    def observe(self, knowledge: Any, steps: Steps) -> Any:
        return self.inner.observe(knowledge, steps)

    def choose(self, view: View, memory: Any, knowledge: Any) -> tuple[Actions, Any]:
        return self.inner.choose(view, memory, knowledge)


@dataclasses.dataclass(frozen=True)
class Softmax(Around):
    """Shows `inner` values whose best is a draw from softmax(q / temperature), in value units.

    Near ties are tried often, at little cost, where a small ε would hardly ever compare them.
    """

    temperature: Dial[float]
    inner: Explorer = EPSILON_GREEDY
    starts: Dial[int] = 0  # It is 0 until this step, and full at twice it.

    def choose(self, view: View, memory: Any, knowledge: Any) -> tuple[Actions, Any]:
        temperature = view.unit * Ramp.late_rise(self.temperature, self.starts).at(view.steps)
        noise = jax.random.gumbel(jax.random.fold_in(view.keys[0], SOFTMAX), view.q.shape)
        return self.inner.choose(view._replace(q=view.q + temperature * noise), memory, knowledge)


@dataclasses.dataclass(frozen=True)
class SeekNovelty(Around):
    """Half of the envs, in turns, go by novelty in place of Q. So the two need no common unit, and
    Q is learned from the env's rewards alone."""

    inner: Explorer = EPSILON_GREEDY

    def choose(self, view: View, memory: Any, knowledge: Any) -> tuple[Actions, Any]:
        turn = view.steps // (NOVELTY_TURN * (view.env[-1] + 1))
        seeks = (view.env + turn) % 2 == 0
        q = jnp.where(seeks[:, None], view.novelty, view.q)
        # What is new lies at the end of a long way, which random actions would leave.
        epsilon = jnp.where(seeks, jnp.minimum(view.epsilon, NOVELTY_EPSILON), view.epsilon)
        return self.inner.choose(view._replace(q=q, epsilon=epsilon), memory, knowledge)


class Nested(NamedTuple):
    """An explorer's own state, beside that of the one that it wraps."""

    own: Any
    inner: Any


@dataclasses.dataclass(frozen=True)
class HeldActions(Explorer):
    """In phases, repeats each action that `inner` takes by ε for a heavy-tailed time.

    This is εz-greedy (Dabney et al. 2021). It reaches states that dithering never does.
    """

    share: Dial[float]
    inner: Explorer = EPSILON_GREEDY
    highest_epsilon: Dial[float] = 1.0
    search_share: Dial[float] = 1.0  # in place of `share`, while rewards have told nothing

    def first_memory(self, envs: int) -> Nested:
        """For each env: whether it is in a phase of holding, the action, and the steps left."""
        return Nested(jnp.zeros((envs, 3), jnp.int32), self.inner.first_memory(envs))

    def first_knowledge(self) -> Nested:
        """The last reward, and the count of informative ones."""
        return Nested(jnp.zeros(2), self.inner.first_knowledge())

    def observe(self, knowledge: Nested, steps: Steps) -> Nested:
        """A reward sets one path apart from another if it differs from the one before, or ends a
        stream of rewards."""
        rewards = steps.reward.ravel()
        changed = rewards != jnp.concatenate([knowledge.own[:1], rewards[:-1]])
        informative = changed | ((steps.flags.ravel() & TERMINAL > 0) & (rewards != 0))
        own = jnp.stack([rewards[-1], knowledge.own[1] + informative.sum()])
        return Nested(own, self.inner.observe(knowledge.inner, steps))

    def choose(self, view: View, memory: Nested, knowledge: Nested) -> tuple[Actions, Nested]:
        searching = knowledge.own[1] < ENOUGH_SIGNALS
        least_epsilon = jnp.minimum(SEARCHING_EPSILON, self.highest_epsilon) * searching
        view = view._replace(epsilon=jnp.maximum(view.epsilon, least_epsilon))
        proposed, inner = self.inner.choose(view, memory.inner, knowledge.inner)
        envs = len(view.q)
        searching &= jnp.arange(envs) < self.search_share * envs
        hold = jax.vmap(self._hold)
        actions, own = hold(view.q, view.epsilon, view.keys, proposed, memory.own, searching)
        return actions, Nested(own, inner)

    def _hold(
        self, q: Array, epsilon: Array, key: Array, proposed: Array, memory: Array, searching: Array
    ) -> tuple[Array, Array]:
        holding, held, left = memory
        length_draw, phase_draw = jax.random.uniform(jax.random.fold_in(key, HOLD), (2,))
        phase_draw *= MEAN_PHASE  # Under 1, a new phase begins, and the draw is uniform again.
        holding = jnp.where(phase_draw < 1, phase_draw < self.share, holding)
        goes_on = (left > 0) & (q[held] > -jnp.inf)
        action = jnp.where(goes_on, held, proposed)
        # The inverse of a power law's tail.
        length = jnp.minimum(length_draw ** (-1 / (ZETA_EXPONENT - 1)), LONGEST_HOLD)
        chance, _ = draw_candidate(q > -jnp.inf, key)
        holds = (chance < epsilon) & ((holding > 0) | searching)
        left = jnp.where(goes_on, left, jnp.where(holds, length.astype(jnp.int32), 1)) - 1
        return action, jnp.stack([holding, action, left])
