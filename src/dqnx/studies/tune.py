"""Searches settings with Optuna, then checks the winner against the default on fresh seeds."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dqnx import usercode
from dqnx.errors import InputError, RunError, import_extra
from dqnx.seeds import derive_seed
from dqnx.settings import to_toml
from dqnx.storage.files import write_atomic
from dqnx.studies import study
from dqnx.studies.comparison import Comparison
from dqnx.studies.jobs import Job
from dqnx.studies.runners import Runner, open_runner
from dqnx.studies.sweep import run_cells

# Poor trials are stopped once this many have finished, and after this share of their evaluations.
TRIALS_BEFORE_PRUNING, WARMUP_SHARE = 3, 0.25
RANDOM_TRIALS = 8


@dataclasses.dataclass(frozen=True)
class Tuning:
    winner: dict[str, Any]  # the best trial's changes to the default
    confirmed: bool  # whether it also beat the default on fresh seeds
    comparison: Comparison
    config: Path
    trials: list[dict[str, Any]]

    def __repr__(self) -> str:
        changes = ", ".join(f"{name}={value}" for name, value in self.winner.items())
        stopped = sum("score" not in trial and "error" not in trial for trial in self.trials)
        failed = sum("error" in trial for trial in self.trials)
        verdict = "holds the winner" if self.confirmed else "keeps the default, which was no worse"
        return (
            f"{len(self.trials)} trials, {stopped} stopped early, {failed} failed. "
            f"The best: {changes}\n\n{self.comparison}\n\n{self.config} {verdict}."
        )


def tune(
    env: Any,
    *,
    out: str | Path,
    trials: int = 30,
    seeds: int = 5,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    **arguments: Any,
) -> Tuning:
    """Searches the settings that `arguments` leave open, and writes `out/config.toml`.

    The same call again finishes an interrupted search; more `trials` extend it.
    """
    optuna = import_extra("optuna", "tune", "Tuning")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials, seeds = study.count("trials", trials), study.count("seeds", seeds)
    label, slots = usercode.describe(env), jobs and study.count("jobs", jobs)
    designs = {"trials": study.design(env, study.merged(arguments, {}))}
    if not _space(optuna.distributions, designs["trials"]):
        raise InputError("Every setting that tune searches is already given.")
    with (
        study.claim(out, "search", designs) as root,
        open_runner(ray, slots, designs.values()) as runner,
    ):
        design, base = designs["trials"], designs["trials"].settings
        search = Search(optuna, root, design, _space(optuna.distributions, design))
        results = search.run(runner, trials, progress)
        scored = [number for number, result in enumerate(results) if "score" in result]
        if not scored:
            raise RunError(f"Every trial failed. The first: {results[0].get('error')}")
        # Of equal scores, the run that got there sooner.
        best = max(scored, key=lambda n: (results[n]["score"], sum(results[n]["greedy"])))
        winner, cells = results[best]["settings"], []
        for name, changes in ("default", {}), (f"trial-{best}", winner):
            for index in range(seeds):
                seed = derive_seed(base.seed, "check", index)
                job = design.job(root / "check" / name / f"seed-{index}", **changes, seed=seed)
                cells.append((label, name, job))
        comparison = run_cells(runner, cells, root, progress)
        default, tuned = comparison.rows
        confirmed = len(tuned.scores) == seeds and not tuned.iqm <= default.iqm
        chosen = dataclasses.replace(base, **winner) if confirmed else base
        write_atomic(root / "config.toml", to_toml(chosen).encode())
    return Tuning(winner, confirmed, comparison, root / "config.toml", results)


def _space(distributions: Any, design: study.Design) -> dict[str, Any]:
    s = design.settings

    def around(value: float, factor: float, high: float = np.inf) -> Any:
        if isinstance(value, int):
            return distributions.IntDistribution(
                max(int(value / factor), 1), int(value * factor), log=True
            )
        return distributions.FloatDistribution(value / factor, min(value * factor, high), log=True)

    def among(*values: Any) -> Any:
        return distributions.CategoricalDistribution(list(dict.fromkeys(values)))

    space = {
        "learning_rate": around(s.learning_rate, 10, 1),
        "gamma": among(s.gamma, 0.9, 0.97, 0.99, 0.997),
        "n_steps": among(s.n_steps, 1, 3, 5, 10),
        "batch_size": among(s.batch_size, max(s.batch_size // 2, 1), 2 * s.batch_size),
    }
    if not s.noisy:
        space["epsilon_end"] = distributions.FloatDistribution(0.002, 0.2, log=True)
        space["held_actions"] = among(s.held_actions, 0.0, 0.25, 0.75)
        space |= {"epsilon_steps": around(s.epsilon_steps, 5)} if s.epsilon_steps else {}
    if s.tau < 1:
        space["tau"] = around(s.tau, 10, 1)
    elif s.target_update_interval:
        space["target_update_interval"] = around(s.target_update_interval, 30)
    return {name: values for name, values in space.items() if name not in design.given}


@dataclasses.dataclass
class Search:
    """The trials' folders are the whole state: Optuna is told their results again on a restart."""

    optuna: Any
    root: Path
    design: study.Design
    space: dict[str, Any]

    def run(self, runner: Runner, trials: int, progress: bool) -> list[dict[str, Any]]:
        file = self.root / "trials.json"
        chosen: list[dict[str, Any]] = json.loads(file.read_bytes()) if file.exists() else []
        base_seed = self.design.settings.seed
        sampler = self.optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=derive_seed(base_seed, "tune", len(chosen))
        )
        search = self.optuna.create_study(direction="maximize", sampler=sampler)
        results: dict[int, dict[str, Any]] = {}

        def jobs() -> Iterator[Job]:
            for number in range(max(trials, len(chosen))):
                if number < len(chosen):
                    search.enqueue_trial(chosen[number])
                trial = search.ask(self.space)
                if number == len(chosen):
                    chosen.append(trial.params)
                    write_atomic(file, json.dumps(chosen, indent=1).encode())
                folder, seed = (
                    self.root / "trials" / str(number),
                    derive_seed(base_seed, "trial", number),
                )
                # Trials are compared evaluation by evaluation, so none may skip one.
                in_full = {"eval_share": 0, "eval_limit": 0}
                job = self.design.job(folder, **chosen[number], seed=seed, **in_full)
                yield dataclasses.replace(job, bars=_bars(results))

        states = self.optuna.trial.TrialState
        for job, result in runner.run(jobs()):
            number = int(job.folder.name)
            results[number] = result | {"settings": chosen[number]}
            if "score" in result:
                search.tell(number, result["score"])
            else:
                search.tell(number, state=states.FAIL if "error" in result else states.PRUNED)
            if progress:
                study.announce(job, result, self.root, f"{len(results)}/{max(trials, len(chosen))}")
        return [results[number] for number in sorted(results)]


def _bars(results: dict[int, dict[str, Any]]) -> tuple[float | None, ...]:
    """The median rule: at each evaluation, the median of the finished trials' best so far.

    Workers get these with their job, so they need no line back to the search.
    """
    curves = [r["greedy"] for r in results.values() if "score" in r and r["greedy"]]
    if len(curves) < TRIALS_BEFORE_PRUNING:
        return ()
    length = max(map(len, curves))
    best = [np.maximum.accumulate(np.pad(c, (0, length - len(c)), "edge")) for c in curves]
    bars = np.median(best, axis=0).tolist()
    return tuple(None if i + 1 < WARMUP_SHARE * length else bar for i, bar in enumerate(bars))
