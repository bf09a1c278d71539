"""The spaces of an env, and how they meet an agent's layout."""

import math
from typing import Any

from dqnx.errors import InputError
from dqnx.settings import Settings, Task
from dqnx.spaces.action_spaces import actions_of, is_continuous
from dqnx.spaces.actions import Actions
from dqnx.spaces.layout import Layout
from dqnx.spaces.meeting import met
from dqnx.spaces.parts import MAX_GRID_SIDE, Part, kind_of, name_of
from dqnx.spaces.reading import ReadAs, leaves_of, parts_of, still_reads


class Interface:
    observation_space: Any
    action_space: Any
    masked = False  # a mask comes beside each observation
    first_observation: Any = None
    first_mask: Any = None

    def parts(self, read_as: ReadAs = None) -> tuple[Part, ...]:
        return parts_of(self.observation_space, read_as, self.first_observation)

    def actions(self, s: Settings) -> Actions:
        return actions_of(self.action_space, s)

    def task(self, parts: tuple[Part, ...]) -> Task:
        kind = kind_of(parts)
        large = any(part.role == "board" and min(part.sides) > MAX_GRID_SIDE for part in parts)
        sizes = self.actions(Settings()).sizes
        lengths = [part.size for part in parts if part.is_mask]
        lengths += getattr(self.first_mask, "shape", None) or [len(self.first_mask or ())]
        return Task(
            kind,
            large_board=large and kind == "grid",
            continuous=is_continuous(self.action_space),
            dimensions=len(sizes),
            joint_masks=len(sizes) > 1 and math.prod(sizes) in lengths,
        )

    def layout(self, s: Settings, parts: tuple[Part, ...] | None = None) -> Layout:
        """With `parts`, the observation is read as those have decided."""
        parts = parts or self.parts(s.read_as)
        masked = self.masked or any(part.is_mask for part in parts)
        return Layout(parts, self.actions(s), masked, s.max_image_size)

    def layout_for(self, layout: Layout, s: Settings) -> Layout:
        """An agent's layout in this env. Only one that was made from a log changes."""
        if not layout.log:
            return layout
        return met(layout, self.space_seen(s), self.actions(s), self.masked)

    def check_fits(self, layout: Layout, s: Settings, who: str, where: str) -> None:
        """Refuses a layout that was made for other spaces."""
        if layout.log:
            try:
                self.layout_for(layout, s)
            except InputError as error:
                raise InputError(f"{who} does not fit {where}: {error}") from error
            return
        leaves, actions = dict(leaves_of(self.space_seen(s))), self.actions(s)
        same_leaves = list(leaves) == [part.path for part in layout.parts]
        if (
            same_leaves
            and all(still_reads(part, leaves[part.path]) for part in layout.parts)
            and actions == layout.actions
            and layout.masked == (self.masked or layout.holds_mask)
        ):
            return
        expected = ", ".join(f"{part.name} as {part.describe()}" for part in layout.parts)
        found = ", ".join(f"{name_of(path)} in {_brief(leaf)}" for path, leaf in leaves.items())
        raise InputError(
            f"{who} has {expected} and {layout.actions.describe()}"
            f"{' with masks' * layout.masked}, but {where} has {found} and "
            f"{actions.describe()}{' with masks' * self.masked}."
        )

    def space_seen(self, s: Settings) -> Any:
        """The observation space after any preprocessing."""
        return self.observation_space


def _brief(leaf: Any) -> str:
    text = str(leaf)
    return text if len(text) < 60 else f"{type(leaf).__name__} of shape {leaf.shape}"
