"""How symbols become inputs. The tables serve JAX, NumPy and ONNX alike."""

from typing import Any, NamedTuple

import numpy as np

from dqnx.spaces import Part
from dqnx.spaces.reading import MOST_ONE_HOT

# No two values under their product, which is over 2³¹, share all four remainders.
PRIMES = (251, 241, 239, 233)


class OneHot(NamedTuple):
    """For each input: which symbol it looks at, and the value or remainder that turns it on."""

    owner: np.ndarray
    value: np.ndarray
    modulus: np.ndarray | None

    def __call__(self, symbols: Any) -> Any:
        looked_at = symbols if symbols.shape[-1] == 1 else symbols[..., self.owner]
        if self.modulus is not None:
            looked_at = looked_at % self.modulus
        return (looked_at == self.value).astype(np.float32)


def one_hot_of(parts: tuple[Part, ...]) -> OneHot:
    entries = [
        (start, PRIMES if part.by_remainders and size > MOST_ONE_HOT else (size,))
        for part in parts
        for start, size in zip(part.starts, part.sizes, strict=True)
    ]
    columns = [
        np.broadcast_arrays(owner, np.arange(start, start + size), size)
        for owner, (start, sizes) in enumerate(entries)
        for size in sizes
    ]
    owner, value, modulus = np.concatenate(columns, axis=1).astype(np.int32)
    if any(part.by_remainders for part in parts):
        return OneHot(owner, value % modulus, modulus)
    return OneHot(owner, value, None)


class Planes(NamedTuple):
    """Each plane is 1 at its code, and falls to 0 at the codes below and above it."""

    below: np.ndarray
    code: np.ndarray
    above: np.ndarray

    def __call__(self, board: Any, xp: Any) -> Any:
        """[..., channels] to [..., channels × planes]."""
        cells = board.astype(np.float32)[..., None]
        rise = (cells - self.below) / (self.code - self.below)
        fall = (self.above - cells) / (self.above - self.code)
        return xp.maximum(xp.minimum(rise, fall), 0).reshape(*board.shape[:-1], -1)


def planes_of(board: Part) -> Planes:
    levels = np.array([*board.levels, 2 * board.levels[-1] - board.levels[-2]], np.float32)
    return Planes(levels[:-2], levels[1:-1], levels[2:])
