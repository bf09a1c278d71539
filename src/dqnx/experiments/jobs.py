"""One run of a sweep or a search, as a job that any worker can take."""

import dataclasses
import io
import json
import logging
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from dqnx.errors import InputError
from dqnx.seeds import derive_seed
from dqnx.storage.files import write_atomic
from dqnx.storage.folder import RunFolder
from dqnx.training.api import resume, train
from dqnx.training.deploy import evaluate

SCORE_FILE = "score.json"
# Scoring plays this many times the episodes of one of the run's evaluations.
SCORE_ROUNDS = 5
_CODE = ("eval_env", "network", "target", "exploration", "env_kwargs")


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    env: Any
    arguments: dict[str, Any]  # of `train`
    # For each evaluation in turn, the best greedy return so far below which the run is given up.
    bars: tuple[float | None, ...] = ()

    def result(self) -> dict[str, Any] | None:
        """What `run` gave, if it has finished."""
        file = self.folder / SCORE_FILE
        return json.loads(file.read_bytes()) if file.exists() else None

    def run(self) -> dict[str, Any]:
        """Trains, or goes on training, then scores the best agent on fresh episodes."""
        logging.getLogger("dqnx").setLevel(logging.ERROR)
        home, given = RunFolder(self.folder), self.arguments
        shared: dict[str, Any] = {
            "callback": self._pruner(home) if self.bars else None,
            "progress": False,
        }
        if home.holds_run():
            shared |= {name: given.get(name) for name in _CODE}
            run = resume(self.folder, env=self.env, **shared)
        else:
            run = train(self.env, out=self.folder, **given, **shared)
        greedy = run.metrics["eval_return"]
        result: dict[str, Any] = {"greedy": greedy[greedy == greedy].tolist()}
        if run.stopped_by != "callback":
            on_own = given.get("eval_env") is None
            exam = {
                "env": self.env if on_own else given["eval_env"],
                "env_kwargs": given.get("env_kwargs") if on_own else None,
                "episodes": SCORE_ROUNDS * run.settings.eval_episodes,
                "seed": derive_seed(run.settings.seed, "score"),
            }
            scored = evaluate(run.agent, **exam)
            result |= {"score": scored.mean, "returns": scored.returns.tolist()}
        write_atomic(self.folder / SCORE_FILE, json.dumps(result).encode())
        return result

    def _pruner(self, home: RunFolder) -> Any:
        def callback(progress: Any) -> bool:
            if progress.eval_return is None:
                return False
            greedy = [v for row in home.read_rows() if (v := row["eval_return"]) == v]
            bar = self.bars[len(greedy) - 1] if len(greedy) <= len(self.bars) else None
            return bar is not None and max(greedy) < bar

        return callback


def attempt(job: Job) -> dict[str, Any]:
    """A job's result, or its error in words: the error itself may not survive the way back."""
    try:
        return job.run()
    except Exception as error:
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
    last = ["state/checkpoint.safetensors", SCORE_FILE]
    with zipfile.ZipFile(io.BytesIO(files)) as archive:
        order = {"run.json": -1} | {name: place + 1 for place, name in enumerate(last)}
        for name in sorted(archive.namelist(), key=lambda name: order.get(name, 0)):
            path = folder / name
            if folder.resolve() not in path.resolve().parents:
                raise InputError(f"A worker sent back {name!r}, which is outside its run folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, archive.read(name))
