"""Finds the object that a user names as `file.py:name` or `package.module:name`."""

import ast
import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from dqnx.errors import InputError, missing_extra, nearest


class OwnParts(NamedTuple):
    """The parts that a user's code can replace, each as an object or as `file.py:name`."""

    network: Any = None
    target: Any = None
    exploration: Any = None

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "OwnParts":
        return cls(*map(arguments.get, cls._fields))

    def names(self) -> dict[str, str]:
        return {name: describe(part) for name, part in self._asdict().items() if part is not None}


def import_module(where: str) -> ModuleType:
    if where.endswith(".py"):
        path = Path(where).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"There is no file {where}.")
        return _run_file(path, path.stat().st_mtime_ns)
    # The `dqnx` command, unlike `python`, does not look in the current folder by itself.
    _search_also(Path.cwd())
    try:
        return importlib.import_module(where)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        if getattr(error, "name", None) == "pettingzoo":
            raise missing_extra(where, "pettingzoo") from error
        raise InputError(f"Cannot import {where!r}: {error}.") from error


def find(reference: Any) -> Any:
    """The object that `reference` names. Anything but a string is already that object."""
    if not isinstance(reference, str):
        return reference
    where, _, name = reference.rpartition(":")
    if not where:
        raise InputError(f"{reference!r} must have the form file.py:name or package.module:name.")
    module = import_module(where)
    if not hasattr(module, name):
        raise InputError(f"{where} defines no {name!r}.{nearest(name, dir(module))}")
    return getattr(module, name)


def find_wrappers(wrappers: Any) -> tuple[Any, ...]:
    """Each is a class or a function from an env to an env, or names one, with any arguments after
    the env: `gymnasium.wrappers:TimeLimit(max_episode_steps=50)`."""
    if wrappers is None:
        return ()
    return tuple(map(_find_wrapper, wrappers if isinstance(wrappers, list | tuple) else [wrappers]))


def _find_wrapper(reference: Any) -> Any:
    if not isinstance(reference, str):
        if not callable(reference):
            raise InputError(
                f"A wrapper is a class or a function, or names one, not {reference!r}."
            )
        return reference
    name, bracket, rest = reference.strip().partition("(")
    wrapper = _find_wrapper(find(name if ":" in name else ":".join(name.rsplit(".", 1))))
    if not bracket:
        return wrapper
    try:
        call: Any = ast.parse(f"call({rest}", mode="eval").body
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError) as error:
        raise InputError(
            f"The arguments in {reference!r} must be plain values, such as 5 or ['image']."
        ) from error
    return _WithArguments(name, wrapper, arguments, keywords)


class _WithArguments:
    def __init__(self, name: str, wrapper: Any, arguments: list[Any], keywords: dict[str, Any]):
        self.__name__, self.call = name, (wrapper, arguments, keywords)

    def __call__(self, env: Any) -> Any:
        wrapper, arguments, keywords = self.call
        return wrapper(env, *arguments, **keywords)


def describe(thing: Any) -> str:
    """A name to show for a reference, function, class or instance."""
    if isinstance(thing, str):
        return thing
    return getattr(thing, "__name__", type(getattr(thing, "unwrapped", thing)).__name__)


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@functools.cache
def _run_file(path: Path, modified: int) -> ModuleType:
    """Runs a file once for each saved version of it."""
    spec = importlib.util.spec_from_file_location(f"dqnx_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _search_also(path.parent)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    # Workers, also those on other machines, cannot import it by name.
    cloudpickle.register_pickle_by_value(module)
    return module
