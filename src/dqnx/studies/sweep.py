"""A grid of settings and envs, over seeds. Each cell is an ordinary run folder."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dqnx import usercode
from dqnx.errors import InputError
from dqnx.settings.parsing import parse_value, setting_name
from dqnx.studies import study
from dqnx.studies.comparison import Comparison, compare
from dqnx.studies.jobs import Job
from dqnx.studies.runners import Runner, open_runner


def sweep(
    env: Any,
    *,
    out: str | Path,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 5,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    **arguments: Any,
) -> Comparison:
    """Trains each combination in `vary` with `seeds` seeds, on one env or on a list of them.

    `vary` maps settings, `preset` or parts to their values; `arguments` go to every `train`. Scores
    come from fresh episodes. The same call again finishes what is unfinished.
    """
    seeds, slots = study.count("seeds", seeds), jobs and study.count("jobs", jobs)
    envs = list(env) if isinstance(env, list | tuple) else [env]
    rows, names, designs = _rows(vary or {}), {}, {}
    for label, each in zip(_distinct(map(usercode.describe, envs)), envs, strict=True):
        slow = None
        for name, changes in rows.items():
            where = f"{study.folder_name(label)}/{study.folder_name(name)}"
            designs[where] = study.design(each, study.merged(arguments, changes), slow)
            names[where], slow = (label, name), designs[where].task.slow
    with (
        study.claim(out, "sweep", designs) as root,
        open_runner(ray, slots, designs.values()) as runner,
    ):
        if progress:
            study.announce_side_effects(designs.values())
        cells = [
            (*names[where], design.job(root / where / f"seed-{seed}", seed=seed))
            for where, design in designs.items()
            for seed in range(design.settings.seed, design.settings.seed + seeds)
        ]
        return run_cells(runner, cells, root, progress)


def run_cells(
    runner: Runner, cells: list[tuple[str, str, Job]], root: Path, progress: bool
) -> Comparison:
    """Each cell is an env's name, a row's name and a job."""
    results = {}
    for job, result in runner.run(job for *_, job in cells):
        results[job.folder] = result
        if progress:
            study.announce(job, result, root, f"{len(results)}/{len(cells)}")
    scores: dict[str, dict[str, list[float]]] = {}
    for env, name, job in cells:
        row = scores.setdefault(env, {}).setdefault(name, [])
        row += [results[job.folder]["score"]] if "score" in results[job.folder] else []
    return compare(scores, {path: r["error"] for path, r in results.items() if "error" in r})


def _rows(vary: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    axes = []
    for spelling, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"vary needs a list of values for {spelling}, not {values!r}.")
        name = spelling.replace("-", "_")
        if name not in study.NOT_SETTINGS:
            name = setting_name(spelling)
            values = [parse_value(name, value) for value in values]
        if name == "seed":
            raise InputError("Seeds are not varied by name. Set seeds, and seed for the first.")
        labels = _distinct(f"{name}={_label(value)}" for value in values)
        axes.append([(label, name, value) for label, value in zip(labels, values, strict=True)])
    return {
        ",".join(label for label, _, _ in row) or "default": {name: v for _, name, v in row}
        for row in itertools.product(*axes)
    }


def _label(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_label, value))
    return usercode.describe(value) if callable(value) else str(value)


def _distinct(labels: Any) -> list[str]:
    """Numbers the labels that would share a folder, as two lambdas do."""
    seen: collections.Counter[str] = collections.Counter()
    result = []
    for label in labels:
        seen[key := study.folder_name(label).lower()] += 1
        result.append(label if seen[key] == 1 else f"{seen[key]}-{label}")
    return result
