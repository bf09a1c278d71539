"""Tells a user's env or part from another of the same name, in any process."""

import contextlib
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from dqnx import usercode
from dqnx.agent import Agent
from dqnx.envs.chance import GENERATORS

# A digest for each piece of the code and of the data that it reaches, by the piece's name.
Fingerprint = dict[str, str]

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


def fingerprint(things: dict[str, Any]) -> Fingerprint:
    """A library's own code counts by its name alone, so that it can be upgraded."""
    walk = _Walk()
    return {
        path: hashlib.blake2b(text, digest_size=8).hexdigest()
        for name, thing in things.items()
        for path, text in walk.pieces(_behind(thing), name)
    }


def _behind(thing: Any) -> Any:
    """The code that a name or a registered id stands for."""
    if not isinstance(thing, str):
        return thing
    module, _, name = thing.rpartition(":")
    with contextlib.suppress(Exception):  # Opening the env says why it cannot be imported.
        if module and hasattr(usercode.import_module(module), name):
            return usercode.find(thing)
    spec = gymnasium.registry.get(name)
    if spec is None or "ale_py" in str(spec.entry_point):  # Atari's ids come with their import.
        return thing
    return _behind(spec.entry_point), spec.kwargs, spec.max_episode_steps


class _Walk:
    def __init__(self) -> None:
        self._met: dict[int, Any] = {}  # The objects are kept, so that no id is used twice.

    def pieces(self, thing: Any, path: str) -> Iterator[tuple[str, bytes]]:
        if thing is None or isinstance(thing, str | bytes | int | float | complex | Path):
            yield path, repr(thing).encode()
        elif isinstance(thing, np.ndarray | np.generic | jax.Array):
            is_key = isinstance(thing, jax.Array) and "key" in str(thing.dtype)
            array = np.asarray(jax.random.key_data(thing) if is_key else thing)  # type: ignore[arg-type]
            data = self._whole(array.tolist()) if array.dtype == object else array.tobytes()
            yield path, f"{array.dtype}{array.shape}".encode() + data
        elif isinstance(thing, tuple):  # Python may or may not share equal ones.
            yield path, b"(%b)" % b",".join(map(self._whole, thing))
        elif isinstance(thing, type | types.FunctionType) and _is_librarys(thing):
            yield path, thing.__qualname__.encode()
        elif id(thing) in self._met:
            yield path, b"as before"
        else:
            self._met[id(thing)] = thing
            members = _members(thing)
            yield path, f"{type(thing).__name__} {sorted(members)}".encode() + self._content(thing)
            for name, member in members.items():
                yield from self.pieces(member, f"{path}.{name}")

    def _whole(self, thing: Any) -> bytes:
        return b"|".join(text for _, text in self.pieces(thing, ""))

    def _content(self, thing: Any) -> bytes:
        """What an object holds beside its named members."""
        if isinstance(thing, types.CodeType):
            return self._whole((thing.co_code, thing.co_consts, thing.co_names))
        if isinstance(thing, set | frozenset):
            return b",".join(sorted(map(self._whole, thing)))
        if isinstance(thing, list | dict):
            return self._whole(tuple(thing.items() if isinstance(thing, dict) else thing))
        if not _members(thing) and not isinstance(thing, (*GENERATORS, types.ModuleType)):
            with contextlib.suppress(Exception):  # A lock or a socket has only its type.
                reduced = thing.__reduce_ex__(4)
                return self._whole(tuple([*r] if isinstance(r, Iterator) else r for r in reduced))
        return b""


def _members(thing: Any) -> dict[str, Any]:
    if isinstance(thing, Agent):
        return {"weights": jax.tree.leaves(thing.policy)}
    if isinstance(thing, functools.partial):
        return {"function": thing.func, "arguments": thing.args} | thing.keywords
    if isinstance(thing, types.MethodType):
        return {"function": thing.__func__, "self": thing.__self__}
    if isinstance(thing, property):
        return {"function": thing.fget}
    if isinstance(thing, types.FunctionType):
        return _reached_by(thing)
    if isinstance(thing, type):
        own = {n: v for n, v in vars(thing).items() if callable(v) or not n.startswith("__")}
        own.pop("_abc_impl", None)
        return own | {"bases": thing.__bases__}
    if hasattr(thing, "__wrapped__"):  # a static method, or a function under jit or a cache
        return {"function": thing.__wrapped__}
    if isinstance(thing, gymnasium.Space) or not _is_librarys(type(thing)):
        own = {n: v for n, v in getattr(thing, "__dict__", {}).items() if n != "_np_random"}
        return own and own | {"class": type(thing)}
    return {}


def _reached_by(function: types.FunctionType) -> dict[str, Any]:
    code = function.__code__
    reached = {"code": code, "defaults": (function.__defaults__, function.__kwdefaults__)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            reached[name] = cell.cell_contents
    names = sorted(set(_names_in(code)))
    reached |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    for prefix, module in list(reached.items()):
        if isinstance(module, types.ModuleType) and not _is_librarys(module):
            reached |= {f"{prefix}.{n}": vars(module)[n] for n in names if n in vars(module)}
    return reached


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _is_librarys(thing: Any) -> bool:
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    return file.startswith(_LIBRARIES) if file else name in sys.builtin_module_names
