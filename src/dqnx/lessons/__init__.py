"""The textbook's experiments, as short programs on the library's own learner."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from dqnx.errors import InputError, nearest

if TYPE_CHECKING:
    from dqnx.lessons.result import Result

LESSONS = {
    "corridor": "The textbook agent learns the five-state corridor, beside a table and Q*.",
    "shared-weights": "One update moves every state's Q, and narrow training forgets.",
    "replay-buffer": "What a small buffer holds, and what its batches look like.",
    "no-target": "Training without the frozen copy: where it is harmless, and where not.",
    "no-replay": "Learning from each step once, as it happens.",
    "longer-corridor": "Ten states: the error on states that were held out of training.",
    "scalar-state": "The state as one number.",
    "double": "Overestimation under noisy rewards, plain and double.",
    "cost": "The arithmetic and the parameters of a network, against a table's.",
    "fixed-point": "Q ← 1 + 0.9·Q, with frozen, moving and differentiated targets.",
}


def run(name: str, out: str | Path = "lessons") -> "Result":
    """Runs a lesson, and saves its plot in the folder `out`."""
    if name not in LESSONS:
        raise InputError(f"There is no lesson {name!r}.{nearest(name, LESSONS)}")
    from dqnx.storage.files import output_path
    from dqnx.xla.runtime import prepare_jax

    prepare_jax()
    path = output_path(Path(out) / f"{name}.png", ".png")
    result = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").run()
    result.save_plot(path)
    return result
