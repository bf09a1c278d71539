"""Puts a run together from its env, its settings and the user's own parts."""

import dataclasses
from typing import Any

from dqnx import usercode
from dqnx.agent import Agent, as_agent
from dqnx.envs.base import Source
from dqnx.envs.compiled import CompiledSource, Framed
from dqnx.errors import InputError
from dqnx.evaluation.episodes import Evaluator
from dqnx.feeds.base import Driver
from dqnx.feeds.compiled import CompiledDriver
from dqnx.feeds.python import PythonDriver
from dqnx.feeds.state import Core
from dqnx.feeds.stepper import Stepper
from dqnx.learning.learner import Algorithm, algorithm_of
from dqnx.model.model import Policy, model_of
from dqnx.settings import Settings, check_preset, resolve
from dqnx.settings.declaration import MODEL_SETTINGS
from dqnx.settings.env_kwargs import objects_in
from dqnx.signals import StopRequest
from dqnx.spaces import Layout, Part
from dqnx.spaces.interface import Interface
from dqnx.storage.folder import Manifest

# For very large observations, the default replay shrinks to this. A given size never does.
DEFAULT_REPLAY_BYTES = 1 << 32


@dataclasses.dataclass(frozen=True)
class Parts:
    """The user's own code, each as an object or as `file.py:name`."""

    network: Any = None
    target: Any = None
    exploration: Any = None

    def names(self) -> dict[str, str]:
        return {part: usercode.describe(v) for part, v in vars(self).items() if v is not None}

    def algorithm(self, layout: Layout, s: Settings) -> Algorithm:
        found = {part: usercode.find(value) for part, value in vars(self).items()}
        for part, value in found.items():
            if value is not None and not callable(value):
                raise InputError(f"{part}= must be callable, or name a callable as file.py:name.")
        model = model_of(layout, s, found["network"])
        return algorithm_of(model, found["target"], found["exploration"])


def choose_reading(
    interface: Interface, given: dict[str, Any], start: Agent | None
) -> tuple[Part, ...]:
    """An agent goes on reading observations as it did."""
    if start is None:
        return interface.parts(given.get("read_as"))
    layout = start.model.layout
    interface.check_fits(layout, start.settings, "The init agent", "this env")
    if given.get("read_as") not in (None, start.settings.read_as):
        wanted = interface.parts(given["read_as"])
        for had, part in zip(layout.parts, wanted, strict=True):
            if had.role != part.role:
                raise InputError(
                    f"The init agent reads {had.name} as {had.describe()}. Leave read_as out."
                )
    return layout.parts


def choose_settings(
    interface: Interface,
    reading: tuple[Part, ...],
    preset: str | None,
    given: dict[str, Any],
    parts: Parts,
    start: Agent | None,
) -> Settings:
    for rule in ("double", "munchausen"):
        if parts.target is not None and given.get(rule):
            raise InputError(f"target= replaces the built-in rule, so {rule} would do nothing.")
    if parts.target is not None:
        given = given | {"double": False}  # so that the run's own config can be given again
    if start:
        for name in MODEL_SETTINGS:
            had = getattr(start.settings, name)
            if given.get(name, had) != had:
                raise InputError(f"The init agent has {name}={had}, so it cannot be {given[name]}.")
        given = given | {name: getattr(start.settings, name) for name in MODEL_SETTINGS}
    s = resolve(interface.task(reading), preset, given)
    layout = interface.layout(s, reading)
    if "buffer_size" not in given and check_preset(preset) == "default":
        fits = max(DEFAULT_REPLAY_BYTES // layout.nbytes, s.train_freq, s.num_envs)
        s = dataclasses.replace(s, buffer_size=min(s.buffer_size, fits))
    return s


def starting_agent(init: Any, parts: Parts) -> tuple[Agent | None, Parts]:
    """The agent that `init=` names, and the parts with that agent's own network."""
    if init is None:
        return None, parts
    agent = as_agent(init, parts.network)
    return agent, dataclasses.replace(parts, network=parts.network or agent.model.make_torso)


def check_needs(manifest: Manifest, given: dict[str, Any]) -> None:
    """Files hold no code, so the user must bring exactly the code that the run began with."""
    for name, was in manifest.needs.items():
        if given.get(name) is None:
            raise InputError(
                f"This run used {name}={was}. Files hold no code, and none that they name is run: "
                f"give it again with {name}=... or --{name.replace('_', '-')}."
            )
    for name in vars(Parts()).keys() - manifest.needs.keys():
        if given.get(name) is not None:
            raise InputError(f"This run began without {name}=, and cannot change to one.")


@dataclasses.dataclass
class Plan:
    """A run that is ready to begin."""

    settings: Settings
    layout: Layout
    source: Source
    eval_source: Source
    parts: Parts
    start: Agent | None

    def __post_init__(self) -> None:
        if self.eval_source is not self.source:
            self.eval_source.check_fits(self.layout, self.settings, "The env", "eval_env")
            self.eval_source.examine(self.layout)
        if self.settings.workers and not self.source.takes_workers:
            raise InputError(f"{self.source.name} does not step in Python, so it takes no workers.")
        self.algorithm = self.parts.algorithm(self.layout, self.settings)

    @property
    def shares_env(self) -> bool:
        """Whether evaluation would disturb an episode that training has open."""
        s, source = self.settings, self.source
        one_simulator = source.habits.shared and s.num_envs == 1 and not s.workers
        return one_simulator or (source.one_copy and self.eval_source is source)

    def manifest(self) -> Manifest:
        s, needs = self.settings, self.parts.names()
        apart = self.eval_source is not self.source
        if not self.source.public:
            needs["env"] = self.source.name
        if apart and not self.eval_source.public:
            needs["eval_env"] = self.eval_source.name
        if objects := objects_in(s.env_kwargs):
            needs["env_kwargs"] = f"{{{', '.join(objects)}}}"
        eval_env = self.eval_source.name if apart else None
        return Manifest(s, self.source.name, eval_env, dataclasses.asdict(self.layout), needs)

    def agent(self, policy: Policy, step: int) -> Agent:
        needs = tuple(name for name in ("env", "env_kwargs") if name in self.manifest().needs)
        return Agent(self.algorithm.model, policy, self.settings, self.source.name, needs, step)

    def driver(self) -> Driver:
        s, source, start = self.settings, self.source, self.start.policy if self.start else None
        if isinstance(source, CompiledSource):
            core = Core(self.algorithm, s.seed, start)
            return CompiledDriver(core, Framed(source.env, self.layout))
        stepper = Stepper(self.algorithm, s.seed, start, s.overlap)
        return PythonDriver(stepper, source.pool(self.layout, s, s.num_envs), source.replayable)

    def evaluator(self, stop: StopRequest) -> Evaluator:
        s, source = self.settings, self.eval_source
        pool = source.pool(self.layout, s, min(s.eval_episodes, source.evaluation_width))
        return Evaluator(pool, source, s.eval_max_steps, stop)
