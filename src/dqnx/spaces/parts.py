"""One leaf of an observation, and how it is read."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from dqnx.errors import BadValue
from dqnx.settings.presets import Kind
from dqnx.spaces import rows

Path = tuple[str | int, ...]
# A board is symbols on a grid. Like an image it is convolved, but as a plane for each code.
Role = Literal["numbers", "symbols", "board", "image"]

MAX_GRID_SIDE = 24
MASK_KEYS = ("action_mask", "action_masks")


@dataclasses.dataclass(frozen=True)
class Part:
    """Files store these fields, so a new one's default must mean what was done before it."""

    path: Path
    role: Role
    shape: tuple[int, ...]
    dtype: str
    # Symbols: the first value and the number of values of each entry.
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    # Images and boards: the axis of their height (width follows it), and their highest value.
    height_axis: int = 0
    peak: float = 1.0
    # Boards: the codes, in rising order. A value between two is shared between their planes.
    levels: tuple[float, ...] = ()
    # Numbers: how many float32 terms add up to each one, and whether they are the action mask.
    terms: int = 1
    is_mask: bool = False
    # Symbols: whether an entry with very many values is read as a few remainders.
    by_remainders: bool = False
    # A column of a log: where it begins among the `width` values of a row.
    place: int = 0
    width: int = 0
    # Symbols of a log: the word or the number that each one stands for.
    categories: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[self.height_axis : self.height_axis + 2]

    @property
    def spatial(self) -> bool:
        return self.role in ("image", "board")

    @property
    def planes(self) -> int:
        """Inputs for each cell and channel. The lowest code needs none."""
        return max(len(self.levels) - 1, 1)

    @property
    def stored_dtype(self) -> np.dtype:
        if self.role == "symbols":
            return np.dtype(np.int32)
        small_codes = self.planes > 1 and self.levels[0] >= 0 and self.levels[-1] <= 255
        whole = np.dtype(self.dtype).kind != "f"
        as_bytes = self.dtype in ("uint8", "bool") or (small_codes and whole)
        return np.dtype(np.uint8 if self.spatial and as_bytes else np.float32)

    def find_in(self, observation: Any) -> Any:
        leaf = self._leaf_of(observation)
        if self.categories:
            return rows.codes_of(leaf, self.categories, self.name)
        return rows.numbers_of(leaf, self.name) if self.width else leaf

    def _leaf_of(self, observation: Any) -> Any:
        if self.width:
            return rows.pick(observation, str(self.path[0]), self.shape, self.place, self.width)
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError) as error:
            raise BadValue(f"{self.name} is missing from the observation.") from error
        return observation

    def lead_in(self, observation: Any) -> tuple[int, ...]:
        """The batch and stack axes in front of this part's own."""
        shape = np.shape(self.find_in(observation))
        return shape[: max(len(shape) - len(self.shape), 0)]

    def describe(self) -> str:
        size = "×".join(map(str, self.shape)) or "1"
        plural = "s" * (self.size > 1)
        if self.is_mask:
            return "the action mask"
        if self.categories:
            return f"a category: {rows.listed(self.categories, most=6)}"
        if self.role == "image":
            return f"an image of {size}"
        if self.role == "board":
            return f"a board of {size} symbols, with {len(self.levels)} codes"
        if self.role == "symbols":
            return f"{size} symbol{plural} of up to {max(self.sizes):,} values"
        return f"{size} number{plural}"


def name_of(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def kind_of(parts: tuple[Part, ...]) -> Kind:
    images = [part for part in parts if part.role == "image"]
    if any(image.peak == 255 or max(image.sides) > MAX_GRID_SIDE for image in images):
        return "pixels"
    return "grid" if any(part.spatial for part in parts) else "vector"
