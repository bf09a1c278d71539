"""A run's first lines and its last: what was decided for the user."""

from collections.abc import Iterator
from pathlib import Path

from dqnx.run.plan import Plan
from dqnx.run.result import Run
from dqnx.settings import Settings
from dqnx.settings.declaration import MAX_STEPS

_KINDS = {"vector": "vectors", "grid": "grids", "compiled_grid": "grids in JAX", "pixels": "pixels"}
MOST_PARTS = 24


def introduce(plan: Plan, folder: Path | None) -> Iterator[str]:
    s, source, parts = plan.settings, plan.source, plan.layout.parts
    verb, preset = "Training" if plan.preset else "Resuming", plan.preset
    yield f"{verb} {source.name} {_budget(s)}" + (f", in {folder}." if folder else ".")
    for part in parts[:MOST_PARTS]:
        yield f"Reading {part.name} as {part.describe()}."
    if len(parts) > MOST_PARTS:
        yield f"run.json lists {len(parts) - MOST_PARTS} more parts of the observation."
    if preprocessing := source.describe(s):
        yield preprocessing
    kind = _KINDS[source.task(parts).kind]
    if source.cost.slow:
        verb = "waiting" if source.cost.waits else "computing"
        yield f"The env is slow: a step takes {1000 * source.cost.step:,.1f} ms, mostly {verb}."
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
    yield from _features(plan)
    if plan.contest:
        yield plan.contest.describe()
    if s.workers:
        where = f"on the Ray cluster at {source.cluster}" if source.cluster else "on this machine"
        yield f"The envs step in worker processes {where} (workers={s.workers})."
    elif source.stays_because:
        yield f"The envs stay in this process, since {source.stays_because}."
    yield from plan.side_effects


def conclude(run: Run) -> str | None:
    s = run.settings
    if run.stopped_by == "target_return":
        return f"Fresh episodes confirm the target of {s.target_return:g}."
    if run.stopped_by == "minutes":
        return f"Stopped at step {run.steps:,}: its {s.minutes:g} minutes are up."
    if run.stopped_by == "plateau":
        return f"Stopped at step {run.steps:,}: the score is no longer improving."
    if run.stopped_by == "finished" and s.auto_stop:
        unrewarded = any(finding.symptom == "no_signal" for finding in run.diagnose())
        state = "no reward has been found" if unrewarded else "the score may still be improving"
        return f"Stopped at the limit of {run.steps:,} steps, though {state}. Give steps to go on."
    return None


def _features(plan: Plan) -> Iterator[str]:
    """Those that the env's spaces turn on."""
    s, actions = plan.settings, plan.layout.actions
    if plan.source.task(plan.layout.parts).continuous and not plan.layout.log:
        yield f"Continuous actions are cut into {s.bins} values for each dimension (bins)."
    elif actions.in_rows:
        yield f"Each of an action's {actions.rows:,} dimensions has its own row of Q-values."
    if s.hindsight:
        yield "Steps are also replayed with the goals that they achieved (hindsight)."


def _budget(s: Settings) -> str:
    count = f"{s.steps:,} steps" if s.steps else f"{s.episodes:,} episodes"
    if s.minutes:
        return f"for {s.minutes:g} minutes" + ("" if s.steps == MAX_STEPS else f" or {count}")
    return "while it improves" if s.auto_stop else f"for {count}"
