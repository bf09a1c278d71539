"""A tree of arrays as named tensors, and back. Nothing is listed by hand."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from dqnx.errors import InputError
from dqnx.storage.formats import Tensors


def to_tensors(tree: Any) -> Tensors:
    """Copies, since a view would stop JAX from updating the original in place."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(at): np.array(jax.random.key_data(x) if _is_key(x) else x) for at, x in leaves}


def from_tensors(like: Any, tensors: Tensors, path: Path) -> Any:
    """Fills the tree `like`. Its NumPy leaves may change length; the rest must match."""

    def fill(at: Any, leaf: Any) -> Any:
        stored = tensors.get(_name(at))
        if stored is not None and _is_key(leaf):
            return jax.random.wrap_key_data(jax.device_put(stored), impl=jax.random.key_impl(leaf))
        if stored is None or not (isinstance(leaf, np.ndarray) or stored.shape == leaf.shape):
            raise _mismatch(path, _name(at))
        return jax.device_put(stored) if isinstance(leaf, jax.Array) else stored

    for extra in tensors.keys() - {_name(at) for at, _ in jax.tree.leaves_with_path(like)}:
        raise _mismatch(path, extra)
    return jax.tree.map_with_path(fill, like)


def _mismatch(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} does not fit at {name}: was it made with another network, exploration or env?"
    )


def _name(at: Any) -> str:
    return jax.tree_util.keystr(at, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
