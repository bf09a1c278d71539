"""One self-contained HTML page: curves, comparison and diagnosis of any number of runs."""

import collections
import dataclasses
import logging
import math
import os
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dqnx.colors import COLORS
from dqnx.errors import InputError
from dqnx.reports import chart
from dqnx.reports.curves import panels_of
from dqnx.reports.diagnosis import Log, diagnose
from dqnx.reports.statistics import interquartile_mean
from dqnx.storage import metrics
from dqnx.storage.files import output_path, write_atomic
from dqnx.storage.folder import Manifest, RunFolder
from dqnx.usercode import OwnParts


@dataclasses.dataclass(frozen=True)
class LoggedRun:
    path: Path
    manifest: Manifest
    log: metrics.Columns

    @property
    def settings(self) -> dict[str, Any]:
        """All that tells runs apart, but the seed."""
        values = self.manifest.settings.as_dict() | {"eval_env": self.manifest.eval_env}
        own = {name: self.manifest.needs.get(name) for name in OwnParts._fields}
        return {name: value for name, value in (values | own).items() if name != "seed"}


def report(*folders: Any, out: str | Path = "report.html") -> Path:
    """Writes the page for run folders, or for folders that hold them. Runs may still be going."""
    path = output_path(out, ".html", ".htm")
    by_env, problems = collections.defaultdict(list), []
    for home in dict.fromkeys(
        home for folder in folders for home in _find_runs(RunFolder(folder).path)
    ):
        folder = RunFolder(home)
        try:
            run = LoggedRun(home, folder.read_manifest(), folder.read_log()[0])
            by_env[run.manifest.env or run.manifest.data or "Learner"].append(run)
        except InputError as error:  # Other programs write files named run.json too.
            problems.append(error)
    if not by_env:
        raise problems[0] if problems else InputError("Name the run folders to report on.")
    for problem in problems:
        logging.getLogger("dqnx").warning("Left out of the report: %s", problem)
    source = (resources.files(__package__) / "report.html.jinja").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        sections=[_section(env, runs) for env, runs in by_env.items()], colors=COLORS, box=chart
    )
    write_atomic(path, page.encode(errors="replace"))
    return path


def _find_runs(folder: Path) -> list[Path]:
    found = sorted(file.parent for file in folder.rglob("run.json"))
    if not found:
        raise InputError(f"{folder} {'holds no run' if folder.exists() else 'does not exist'}.")
    return found


def _section(env: str, runs: list[LoggedRun]) -> dict[str, Any]:
    alike = collections.defaultdict(list)
    for run in runs:
        alike[repr(run.settings)].append(run)
    groups, first = [_group(members) for members in alike.values()], runs[0].settings
    differing = [name for name in first if any(g["settings"][name] != first[name] for g in groups)]
    logs = [[run.log for run in members] for members in alike.values()]
    return {
        "env": env,
        "groups": groups,
        "differing": differing,
        "shared": {k: v for k, v in first.items() if k not in differing and v is not None},
        "findings": [
            (run.path, finding)
            for run in runs
            for finding in diagnose(run.log, run.manifest.settings)
        ],
        "charts": [chart.lay_out(panel, logs) for panel in panels_of([run.log for run in runs])],
    }


def _group(runs: list[LoggedRun]) -> dict[str, Any]:
    logs = [Log(run.log, run.manifest.settings) for run in runs]
    figures = [
        (
            log.last("seconds"),
            max(log.greedy, default=math.nan),
            log.last("eval_return"),
            log.random,
        )
        for log in logs
    ]
    steps, s = max(int(run.log["step"].max(initial=0)) for run in runs), runs[0].manifest.settings
    names = [str(run.path) for run in runs]
    return {
        "name": names[0] if len(runs) == 1 else os.path.commonprefix(names) + "*",  # noqa: RUF071
        "runs": runs,
        "settings": runs[0].settings,
        "steps": steps,
        "unfinished": not (s.auto_stop or s.minutes)
        and s.target_return is None
        and steps < (s.steps or 0),
        "figures": [_middle(column) for column in np.array(figures).T],
    }


def _middle(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(interquartile_mean(known)) if len(known) else math.nan
