"""Which column of a log is what."""

import dataclasses
import re
from collections.abc import Sequence

from dqnx.errors import InputError, nearest
from dqnx.spaces.rows import LogForm, folded, listed


@dataclasses.dataclass(frozen=True)
class Roles:
    """The positions of the columns."""

    episode: int
    action: list[int]
    reward: int
    terminated: int | None
    truncated: int | None
    probability: int | None
    mask: list[int]
    observation: list[int]
    following: list[int]  # a next_ column for each of those, or none at all
    categories: list[int]

    @property
    def used(self) -> list[int]:
        single = self.episode, self.reward, self.terminated, self.truncated, self.probability
        several = *self.action, *self.mask, *self.observation, *self.following
        return sorted({place for place in (*single, *several) if place is not None})


def roles_of(names: list[str], form: LogForm) -> Roles:
    header = _Header(names)
    # The named come first, so that reward="Action" takes that column from the actions.
    single = ("episode", "reward", "terminated", "truncated", "probability")
    named = {role: [getattr(form, role)] for role in single if getattr(form, role)}
    named |= {role: getattr(form, role) for role in ("action", "mask", "observation")}
    found = {role: header.take(role, wanted) for role, wanted in named.items() if wanted}
    for role in (*single, "action", "mask"):
        found[role] = found.get(role) or header.take_usual(role, several=role not in single)
        if not found[role] and role in ("episode", "action", "reward"):
            raise InputError(
                f"There is no column {role!r}: there are {listed(header.named) or 'none'}."
                f"{nearest(role, header.named)} Name it with {role}=... (--{role})."
            )
    if not found["terminated"] and form.ends is None:
        raise InputError(
            "There is no column 'terminated'. Name it with terminated=... (--terminated), or say "
            'how episodes end: ends="terminal" if nothing follows the last row, or ends="cut" if '
            "only the log stops there (--ends)."
        )
    observation = found.get("observation") or header.rest()
    if not observation:
        raise InputError("No column is left for the observation: what was known at each step.")
    first = {role: next(iter(found[role]), None) for role in single}
    return Roles(
        **first,  # type: ignore[arg-type]
        action=found["action"],
        mask=found["mask"],
        observation=observation,
        following=header.following(observation),
        categories=[header.place_of("categories", name) for name in form.categories or ()],
    )


class _Header:
    def __init__(self, names: list[str]):
        self.names, self.keys = names, [folded(name) for name in names]
        self.named = [name for name in names if name]
        self.taken: dict[int, str] = {}

    def place_of(self, role: str, name: str) -> int:
        if not name or folded(name) not in self.keys:
            raise InputError(
                f"{role} names {name!r}, and the columns are {listed(self.named)}."
                + nearest(name, self.named)
            )
        if self.keys.count(folded(name)) > 1:
            raise InputError(f"Several columns are called {name!r}. Rename all but one.")
        return self.keys.index(folded(name))

    def take(self, role: str, names: Sequence[str]) -> list[int]:
        places = [self.place_of(role, name) for name in names]
        for place in places:
            if place in self.taken:
                both = f"{self.taken[place]} and {role}"
                raise InputError(f"The column {self.names[place]!r} cannot be both {both}.")
            self.taken[place] = role
        return places

    def take_usual(self, role: str, several: bool) -> list[int]:
        """The column of that name, or else those called role_0, role_1 and so on."""
        free = [key for place, key in enumerate(self.keys) if place not in self.taken]
        if role in free:
            return self.take(role, [role])
        numbered = [key for key in free if several and re.fullmatch(rf"{role}_\d+", key)]
        return self.take(role, sorted(numbered, key=lambda key: int(key.rpartition("_")[2])))

    def rest(self) -> list[int]:
        free = [key for place, key in enumerate(self.keys) if key and place not in self.taken]
        later = {f"next{gap}{key}" for key in free for gap in "_ "}
        return self.take("observation", [key for key in free if key not in later])

    def following(self, observation: list[int]) -> list[int]:
        """A next_ column tells the future, so it must never pass for part of the observation."""
        free = {key: place for place, key in enumerate(self.keys) if place not in self.taken}
        keys = [self.keys[place] for place in observation]
        twins = [free.get(f"next_{key}", free.get(f"next {key}")) for key in keys]
        return [] if None in twins else twins  # type: ignore[return-value]
