"""A run's first lines: what was decided for the user."""

from collections.abc import Iterator
from pathlib import Path

from dqnx.run.plan import Plan
from dqnx.spaces import kind_of

_KINDS = {"vector": "vectors", "grid": "grids", "pixels": "pixels"}
MOST_PARTS = 24


def introduce(plan: Plan, folder: Path | None) -> Iterator[str]:
    s, source, parts = plan.settings, plan.source, plan.layout.parts
    verb, preset = "Training" if plan.preset else "Resuming", plan.preset
    length = f"{s.steps:,} steps" if s.steps else f"{s.episodes:,} episodes"
    yield f"{verb} {source.name} for {length}" + (f" in {folder}." if folder else ".")
    for part in parts[:MOST_PARTS]:
        yield f"Reading {part.name} as {part.describe()}."
    if len(parts) > MOST_PARTS:
        yield f"run.json lists {len(parts) - MOST_PARTS} more parts of the observation."
    if preprocessing := source.describe(s):
        yield preprocessing
    kind = _KINDS[kind_of(parts)]
    settings = {
        None: "The run's own settings",
        "default": f"The default for {kind}",
        "plain": "The given settings",
    }.get(preset, f"The preset {preset} for {kind}")
    copies = "1 copy" if s.num_envs == 1 else f"{s.num_envs:,} copies"
    reason = ""
    if source.habits.shared:
        reason = ", since two cannot run side by side in one process"
    elif source.habits.own_order and s.num_envs == 1:
        reason = ", since it ignores its seed and each copy would play the same episodes"
    yield f"{settings}, on {copies} of the env{reason}."
    yield from plan.side_effects
