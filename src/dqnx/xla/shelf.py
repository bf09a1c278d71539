"""Keeps compiled programs on disk, under a name that is known before anything is traced.

JAX's own cache is named by the traced program, and tracing is most of a short run. A name here
covers dqnx's source, the libraries, JAX's options and the machine. No name can cover a user's
code, so whatever holds some is not kept, and is traced in every run.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import math
import os
import pickle
import platform
import sys
import threading
import types
import uuid
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

SHELF_BYTES = 64 << 20
_LIBRARIES = ("jax", "jaxlib", "numpy", "equinox", "optax")
_WORTH_CACHING = "jax_persistent_cache_min_compile_time_secs"
_COMPILING = threading.Lock()
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))


def _edit_times() -> list[int | None]:
    return [file.stat().st_mtime_ns if file.exists() else None for file in _SOURCES]


_EDITED_AT = _edit_times()


def recipe_of(code: Any) -> bytes | None:
    """Functions and their parts as a digest, or None if they hold code from outside dqnx."""
    written = io.BytesIO()
    try:
        _RecipeWriter(written).dump(code)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError, ValueError):
        return None
    return hashlib.sha256(written.getvalue()).digest()


def name_of(recipe: bytes, shapes: str) -> str:
    device = _device()
    setting = (
        _installation(),
        (str(device), device.device_kind, device.client.platform_version),
        os.environ.get("XLA_FLAGS"),
        sorted(option for option in jax.config.values.items() if option[0] != _WORTH_CACHING),
    )
    return hashlib.sha256(recipe + f"{shapes}{setting}".encode()).hexdigest()


def folder() -> Path | None:
    """None where JAX's cache is off or remote, or dqnx's files are no longer those that run."""
    options = jax.config.values
    cache = options["jax_compilation_cache_dir"]
    if not cache or "://" in cache or not options["jax_enable_compilation_cache"]:
        return None
    return Path(cache, "dqnx-programs") if _edit_times() == _EDITED_AT else None


def load(name: str) -> jax.stages.Compiled | None:
    if not (shelf := folder()):
        return None
    with contextlib.suppress(OSError):  # It may be read-only.
        os.utime(shelf / name)
    try:
        code, in_tree, out_tree = pickle.loads(zlib.decompress((shelf / name).read_bytes()))
        return serialize_executable.deserialize_and_load(
            code, in_tree, out_tree, _device().client, [_device()]
        )
    except (OSError, zlib.error, jax.errors.JaxRuntimeError):  # Absent or damaged: compile it.
        return None


def add(name: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    with _COMPILING:
        usual = jax.config.values[_WORTH_CACHING]
        jax.config.update(_WORTH_CACHING, math.inf)  # JAX need not keep a second copy.
        try:
            compiled = lowered.compile()
        finally:
            jax.config.update(_WORTH_CACHING, usual)
    if shelf := folder():
        _store(shelf / name, compiled)
    return compiled


def _store(file: Path, compiled: jax.stages.Compiled) -> None:
    # A full disk, or a device whose programs cannot be saved, only costs the next run time.
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        data = zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)), 1)
        if len(data) > SHELF_BYTES:
            return
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.with_name(uuid.uuid4().hex)
        unfinished.write_bytes(data)
        unfinished.replace(file)
        _drop_least_used(file.parent)


class _RecipeWriter(pickle.Pickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.fast = True  # Equal values then give equal bytes, whichever objects they share.

    def reducer_override(self, value: Any) -> Any:
        code = value if isinstance(value, type | types.FunctionType) else type(value)
        if code.__module__.partition(".")[0] not in ("dqnx", "builtins", "numpy", "copyreg"):
            raise pickle.PicklingError(f"{code} may change unseen")
        if dataclasses.is_dataclass(value) and value is not code:  # without its cached properties
            return code, tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return NotImplemented


def _device() -> Any:
    """Where a new array goes."""
    return jax.device_put(np.int32(0)).device


@functools.cache
def _installation() -> tuple[Any, ...]:
    source = hashlib.sha256()
    for file in _SOURCES:
        source.update(file.read_bytes())
    versions = [__import__(library).__version__ for library in _LIBRARIES]
    processor = platform.node(), np.show_config(mode="dicts").get("SIMD Extensions")
    return source.hexdigest(), sys.version, versions, processor


def _drop_least_used(shelf: Path) -> None:
    files = [(file.stat(), file) for file in shelf.iterdir()]
    size = 0
    for facts, file in sorted(files, key=lambda entry: -entry[0].st_mtime):
        size += facts.st_size
        if size > SHELF_BYTES:
            file.unlink()
