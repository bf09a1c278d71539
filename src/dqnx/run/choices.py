"""Decides a run's reading and settings from its env, what was given, and its `init` agent."""

import dataclasses
from typing import Any

from dqnx.agent import Agent, as_agent
from dqnx.errors import InputError
from dqnx.logs.episodes import Episodes
from dqnx.settings import Settings, check_preset, resolve
from dqnx.settings.architecture import FIXED_BY_AGENT
from dqnx.spaces import Part
from dqnx.spaces.interface import Interface
from dqnx.storage.folder import Manifest
from dqnx.usercode import OwnParts

# For very large observations, the default replay shrinks to this. A given size never does.
DEFAULT_REPLAY_BYTES = 1 << 32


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
    own: OwnParts,
    start: Agent | None,
) -> Settings:
    for rule in ("double", "munchausen"):
        if own.target is not None and given.get(rule):
            raise InputError(f"target= replaces the built-in rule, so {rule} would do nothing.")
    if own.target is not None:
        given = given | {"double": False}  # so that the run's own config can be given again
    if start:
        for name in FIXED_BY_AGENT:
            had = getattr(start.settings, name)
            if given.get(name, had) != had:
                raise InputError(f"The init agent has {name}={had}, so it cannot be {given[name]}.")
        given = given | {name: getattr(start.settings, name) for name in FIXED_BY_AGENT}
    s = resolve(interface.task(reading), preset, given)
    layout = interface.layout(s, reading)
    if "buffer_size" not in given and check_preset(preset) == "default":
        fits = max(DEFAULT_REPLAY_BYTES // layout.nbytes, s.train_freq, s.num_envs)
        s = dataclasses.replace(s, buffer_size=min(s.buffer_size, fits))
    return s


def with_room_for(logged: Episodes, s: Settings, given: bool, beside: int) -> Settings:
    """A replay that holds a log, and `beside` more steps."""
    # Each episode has one more frame than steps, and storing repeats a few steps to fill a piece.
    needed = len(logged) + len(logged.starts) + (len(logged) // 64 + 2) * s.num_envs + s.train_freq
    if given and s.buffer_size < needed:
        raise InputError(f"This log needs a buffer_size of {needed:,}. Raise it, or leave it out.")
    # Logs of much the same size then share their compiled code.
    coarse = 1 << max(needed.bit_length() - 3, 0)
    size = -(-needed // coarse) * coarse + beside
    return s if given else dataclasses.replace(s, buffer_size=size)


def starting_agent(init: Any, own: OwnParts) -> tuple[Agent | None, OwnParts]:
    """The agent that `init=` names, and the parts with that agent's own network."""
    if init is None:
        return None, own
    agent = as_agent(init, own.network)
    return agent, own._replace(network=own.network or agent.model.make_torso)


def check_needs(manifest: Manifest, given: dict[str, Any]) -> None:
    """Files hold no code, so the user must bring exactly the code that the run began with."""
    for name, was in manifest.needs.items():
        if given.get(name) is None:
            flag = "--wrapper" if name == "wrappers" else f"--{name.replace('_', '-')}"
            raise InputError(
                f"This run used {name}={was}. Files hold no code, and none that they name is run: "
                f"give it again with {name}=... or {flag}."
            )
    for name in {*OwnParts._fields, "wrappers", "opponent"} - manifest.needs.keys():
        if given.get(name) is not None:
            raise InputError(f"This run began without {name}=, and cannot change to one.")
