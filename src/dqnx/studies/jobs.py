"""One run of a sweep or a search, as a job that any worker can take."""

import contextlib
import dataclasses
import io
import json
import logging
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dqnx.api import begin, resume
from dqnx.errors import InputError
from dqnx.evaluation.scoring import evaluate
from dqnx.seeds import derive_seed
from dqnx.spaces import Part
from dqnx.storage.files import write_atomic
from dqnx.storage.folder import RunFolder

SCORE_FILE = "score.json"
# Scoring plays this many times the episodes of one of the run's evaluations.
SCORE_ROUNDS = 5


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    env: Any
    code: dict[str, Any]  # the arguments of `train` that are the user's own
    settings: dict[str, Any]
    reading: tuple[Part, ...]
    # For each evaluation in turn, the best greedy return so far below which the run is given up.
    bars: tuple[float | None, ...] = ()

    def result(self) -> dict[str, Any] | None:
        """What `run` gave, if it has finished."""
        # A score that is missing or damaged is made again, from the run.
        with contextlib.suppress(FileNotFoundError, ValueError):
            result = json.loads((self.folder / SCORE_FILE).read_bytes())
            return result if isinstance(result, dict) and "greedy" in result else None
        return None

    def run(self) -> dict[str, Any]:
        """Trains, or goes on training, then scores the best agent on fresh episodes."""
        logging.getLogger("dqnx").setLevel(logging.ERROR)
        home, code, kwargs = RunFolder(self.folder), self.code, self.settings["env_kwargs"]
        callback = self._pruner(home) if self.bars else None
        if home.holds_run():
            again = {name: value for name, value in code.items() if name != "init"}
            run = resume(
                home.path,
                env=self.env,
                env_kwargs=kwargs,
                callback=callback,
                progress=False,
                **again,
            )
        else:
            run = begin(self.env, "plain", home, code, self.settings, callback, False, self.reading)
        greedy = run.metrics["eval_return"]
        result: dict[str, Any] = {"greedy": greedy[greedy == greedy].tolist()}
        if run.stopped_by != "callback":
            on_own = "eval_env" not in code
            exam = {
                "env": self.env if on_own else code["eval_env"],
                "env_kwargs": kwargs if on_own else {},
                "wrappers": code.get("wrappers"),
                "episodes": SCORE_ROUNDS * run.settings.eval_episodes,
                "seed": derive_seed(run.settings.seed, "score"),
            }
            # An agent would bring its own env_kwargs to an eval_env of the same name.
            scored = evaluate(
                run.agent if on_own else dataclasses.replace(run.agent, env=None), **exam
            )
            result |= {"score": scored.mean, "returns": scored.returns.tolist()}
        write_atomic(self.folder / SCORE_FILE, json.dumps(result).encode())
        return result

    def _pruner(self, home: RunFolder) -> Any:
        def callback(progress: Any) -> bool:
            if progress.eval_return is None:
                return False
            logged = home.read_log()[0]["eval_return"]
            greedy = logged[np.isfinite(logged)].tolist() or [progress.eval_return]
            bar = self.bars[len(greedy) - 1] if len(greedy) <= len(self.bars) else None
            return bar is not None and max(greedy) < bar

        return callback


def attempt(job: Job) -> dict[str, Any]:
    """A job's result, or its error in words: the error itself may not survive the way back."""
    try:
        return job.run()
    except (Exception, SystemExit) as error:
        return {"error": f"{type(error).__name__}: {error}"}


def attempt_elsewhere(job: Job, files: bytes) -> tuple[dict[str, Any], bytes]:
    """The same on a machine that shares no disk: the folder travels there and back."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(files, Path(scratch))
        return attempt(dataclasses.replace(job, folder=Path(scratch))), pack(Path(scratch))


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(folder.rglob("[!.]*")):
            if file.is_file():
                archive.write(file, file.relative_to(folder))
    return buffer.getvalue()


def unpack(files: bytes, folder: Path) -> None:
    """The files that commit something go last, so a stop half way leaves a folder that resumes."""
    last = ["state/checkpoint.safetensors", "last.safetensors", SCORE_FILE]
    with zipfile.ZipFile(io.BytesIO(files)) as archive:
        order = {"run.json": -1} | {name: place + 1 for place, name in enumerate(last)}
        for name in sorted(archive.namelist(), key=lambda name: order.get(name, 0)):
            path = folder / name
            if folder.resolve() not in path.resolve().parents:
                raise InputError(f"A worker sent back {name!r}, which is outside its run folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, archive.read(name))
