"""Draws leaves in proportion to their values, in O(log n).

Each node has 16 children: few levels, and each level is one vector operation for a whole batch.
A parent is always summed afresh from its children, so the sums cannot drift.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

FAN = 16
# Leaves first. Row r of a level holds the children of node r of the next.
Tree = tuple[Float[Array, "parent child"], ...]


def empty(size: int) -> Tree:
    levels: list[Array] = []
    while size > 1 or not levels:
        size = -(-size // FAN)
        levels.append(jnp.zeros((size, FAN)))
    return tuple(levels)


def update(tree: Tree, leaves: Int[Array, " batch"], values: Float[Array, " batch"]) -> Tree:
    """Sets leaves. One that is named twice gets the larger value, on any device."""
    at = jnp.divmod(leaves, FAN)
    levels = [tree[0].at[at].set(0).at[at].max(values)]
    for level in tree[1:]:
        if len(levels[-1]) <= len(leaves):
            sums = jnp.pad(levels[-1].sum(-1), (0, level.size - len(levels[-1])))
            levels.append(sums.reshape(level.shape))
        else:
            nodes = leaves // FAN ** len(levels)
            levels.append(level.at[jnp.divmod(nodes, FAN)].set(levels[-1][nodes].sum(-1)))
    return tuple(levels)


def find(tree: Tree, shares: Float[Array, " batch"]) -> tuple[Array, Array]:
    """The leaf at each share, from 0 to 1, of the total, and its value, which is never 0."""
    mass = shares * tree[-1].sum()
    nodes = jnp.zeros(len(shares), jnp.int32)
    earlier = np.triu(np.ones((FAN, FAN), np.float32), 1)
    for level in reversed(tree):
        children = level[nodes]
        before = jnp.matmul(children, earlier, precision="highest")
        reached = (before <= mass[:, None]) & (children > 0)
        child = jnp.where(reached, jnp.arange(FAN), 0).max(-1)
        mass -= jnp.take_along_axis(before, child[:, None], -1)[:, 0]
        nodes = nodes * FAN + child
    return nodes, jnp.take_along_axis(children, child[:, None], -1)[:, 0]
