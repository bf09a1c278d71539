"""Joins the small arrays of a tree into one for each dtype.

XLA pays about a microsecond for each array in each operation and each call, which is most of a
small network's time. Large arrays stay apart, since joining them would copy them.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Checkpoints hold packed arrays, so changing this takes a migration.
SMALL = 20_000
Packed = tuple[Array, ...]


class Packing:
    def __init__(self, example: Any):
        self.example = example
        self.leaves, self.structure = jax.tree.flatten(example)
        groups: dict[Any, list[int]] = {}
        for index, leaf in enumerate(self.leaves):
            groups.setdefault(leaf.dtype.name if leaf.size <= SMALL else index, []).append(index)
        self.groups = list(groups.values())

    def pack(self, tree: Any, xp: Any = jnp) -> Packed:
        leaves = jax.tree.leaves(tree)
        return tuple(
            xp.concatenate([leaves[i].ravel() for i in group]) if group[1:] else leaves[group[0]]
            for group in self.groups
        )

    def unpack(self, packed: Packed) -> Any:
        """Takes JAX's arrays or NumPy's."""
        leaves = list(self.leaves)
        for array, group in zip(packed, self.groups, strict=True):
            shapes = [self.leaves[index].shape for index in group]
            ends = list(itertools.accumulate(map(math.prod, shapes)))
            split = jnp.split if isinstance(array, jax.Array) else np.split
            pieces = split(array, ends[:-1]) if group[1:] else [array]
            for index, shape, piece in zip(group, shapes, pieces, strict=True):
                leaves[index] = piece.reshape(shape)
        return jax.tree.unflatten(self.structure, leaves)
