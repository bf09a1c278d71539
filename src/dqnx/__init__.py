"""Deep Q-Networks on JAX. Each name loads on first use, so importing this does not load JAX."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from dqnx.errors import InputError, Interrupted, RunError

if TYPE_CHECKING:
    from dqnx.agent import Agent, load
    from dqnx.api import resume, train
    from dqnx.envs.compiled import CompiledEnv
    from dqnx.evaluation.scoring import evaluate, make_env
    from dqnx.evaluation.video import play
    from dqnx.learning.bellman import double_td_target, td_error, td_target
    from dqnx.learning.pace import linear_schedule
    from dqnx.lessons.reference import TabularQ, exact_q
    from dqnx.model.onnx import export
    from dqnx.reports.report import report
    from dqnx.run.own_loop import Learner
    from dqnx.run.result import Run
    from dqnx.settings import Settings
    from dqnx.studies.sweep import sweep
    from dqnx.studies.tune import tune

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "CompiledEnv",
    "InputError",
    "Interrupted",
    "Learner",
    "Run",
    "RunError",
    "Settings",
    "TabularQ",
    "double_td_target",
    "evaluate",
    "exact_q",
    "export",
    "linear_schedule",
    "load",
    "make_env",
    "play",
    "report",
    "resume",
    "sweep",
    "td_error",
    "td_target",
    "train",
    "tune",
]

_HOMES = {
    "agent": ("Agent", "load"),
    "envs.compiled": ("CompiledEnv",),
    "learning.bellman": ("double_td_target", "td_error", "td_target"),
    "learning.pace": ("linear_schedule",),
    "model.onnx": ("export",),
    "reports.report": ("report",),
    "studies.sweep": ("sweep",),
    "studies.tune": ("tune",),
    "evaluation.video": ("play",),
    "lessons.reference": ("TabularQ", "exact_q"),
    "settings": ("Settings",),
    "api": ("resume", "train"),
    "evaluation.scoring": ("evaluate", "make_env"),
    "run.own_loop": ("Learner",),
    "run.result": ("Run",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dqnx.{home}"), name)
    raise AttributeError(f"module 'dqnx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


gymnasium.register("dqnx/Corridor-v0", entry_point="dqnx.envs.corridor:Corridor")
