"""What sweeps and searches share: checks before any work, and a folder that remembers its jobs."""

import contextlib
import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dqnx import usercode
from dqnx.agent import load
from dqnx.errors import InputError
from dqnx.feeds.state import bytes_needed
from dqnx.reports.table import cell_text
from dqnx.run.plan import plan_run
from dqnx.settings import (
    Settings,
    Task,
    check_preset,
    parse_settings,
    resolve,
    restore_settings,
    storable,
)
from dqnx.settings.architecture import FIXED_BY_AGENT
from dqnx.settings.env_kwargs import objects_in
from dqnx.settings.parsing import parse_number
from dqnx.settings.resolution import retasked, side_effects
from dqnx.spaces import Layout, kind_of
from dqnx.storage import formats
from dqnx.storage.files import read_json, write_json
from dqnx.storage.folder import RunFolder
from dqnx.studies.fingerprint import Fingerprint, fingerprint
from dqnx.studies.jobs import Job
from dqnx.xla.gpu import prepare_gpu

CODE = ("eval_env", "init", "wrappers", *usercode.OwnParts._fields)
NOT_SETTINGS = ("preset", *CODE)


@dataclasses.dataclass(frozen=True)
class Design:
    """One row of a study: runs that differ only in their seed."""

    env: Any
    code: dict[str, Any]
    preset: str
    given: dict[str, Any]
    task: Task
    settings: Settings
    layout: Layout
    fingerprint: Fingerprint
    bytes_needed: int
    side_effects: tuple[str, ...]

    def job(self, folder: Path, **changes: Any) -> Job:
        """Every setting is named, so that no later default can change a study half way."""
        settings = self.settings.as_dict() | changes
        if "target" in self.code:
            settings |= {"double": False, "munchausen": False}
        return Job(folder, self.env, self.code, settings, self.layout.parts)

    def record(self) -> dict[str, Any]:
        settings = storable(self.settings)
        record = {
            "names": {n: usercode.describe(v) for n, v in ({"env": self.env} | self.code).items()},
            "given": {"preset": self.preset} | {name: settings[name] for name in self.given},
            "settings": settings,
            "layout": dataclasses.asdict(self.layout),
            "fingerprint": self.fingerprint,
        }
        return json.loads(json.dumps(record))


def count(name: str, value: Any) -> int:
    return parse_number(name, value, int, 1, 100_000)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` over `base`. A setting replaces its twin."""
    result: dict[str, Any] = {}
    for layer in base, changes:
        for name in sorted(layer.keys() & {"opponent", "data", "callback"}):
            raise InputError(f"A sweep or a search takes no {name}=. Call train for each run.")
        result |= {name: value for name, value in layer.items() if name in NOT_SETTINGS}
        result |= parse_settings({n: v for n, v in layer.items() if n not in NOT_SETTINGS})
    return result


def design(env: Any, arguments: dict[str, Any], slow: bool | None = None) -> Design:
    """Refuses what `train` would refuse. Files are read here, since a worker may not see them.

    `slow` stands in for the clock, which must not tell two rows of one env apart.
    """
    # This process only checks, and must leave a GPU's memory to the jobs.
    prepare_gpu()
    env, preset = _found(env), check_preset(arguments.get("preset"))
    code = {name: arguments[name] for name in CODE if arguments.get(name) is not None}
    code |= {name: _found(value) for name, value in code.items() if name != "wrappers"}
    if "wrappers" in code:
        code["wrappers"] = usercode.find_wrappers(arguments["wrappers"])
    if isinstance(code.get("init"), str | Path):
        code["init"] = load(code["init"], network=code.get("network"))
    given = {name: value for name, value in arguments.items() if name not in NOT_SETTINGS}
    given = {"auto_stop": False} | given  # Runs are compared at equal steps.
    kwargs = given.get("env_kwargs", {})
    own = {"env": env} | code | {f"env_kwargs.{key}": kwargs[key] for key in objects_in(kwargs)}
    before = fingerprint(own)
    with contextlib.ExitStack() as stack:
        plan = plan_run(stack, env, preset, code, given)
    if plan.source.one_copy:
        raise InputError("Many runs need many envs. Give an id, or a function that makes one.")
    # What changed while the env played is its state, and says nothing about which env it is.
    steady = dict(sorted(before.items() & fingerprint(own).items()))
    timed = plan.source.task(plan.layout.parts)
    # The jobs already fill the cores, so only an env that waits gains from workers.
    workers = timed.workers if plan.source.cost.waits else 0
    task = dataclasses.replace(timed, slow=timed.slow if slow is None else slow, workers=workers)
    parsed = parse_settings(given)
    s = retasked(plan.settings, timed, task, preset, parsed)
    need, effects = bytes_needed(plan.pair), side_effects(task, preset, parsed, s)
    return Design(env, code, preset, given, task, s, plan.layout, steady, need, effects)


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", text).strip("._")[:100] or "_"


@contextlib.contextmanager
def claim(out: str | Path, kind: str, designs: dict[str, Design]) -> Iterator[Path]:
    """Locks `out`. `designs` says what each of its subfolders is for: more may be added later, but
    finished runs must never pass for runs of another experiment.

    A design that was begun before is replaced, in place, by what it was then.
    """
    home = RunFolder(out)
    with home.locked():
        file = home.path / f"{kind}.json"
        if not file.exists() and any(home.path.glob("[!.]*")):
            raise InputError(
                f"{home.path} is not empty, and holds no {kind}. Choose another folder."
            )
        rows = read_json(file, "study", unmarked_format=1)["rows"] if file.exists() else {}
        for name in sorted(rows.keys() & designs.keys()):
            try:
                designs[name] = _as_begun(designs[name], rows[name], (home.path / name).parent)
            except InputError as error:
                raise InputError(
                    f"{home.path} holds a {kind} with {error} Choose another folder."
                ) from error
        write_json(file, {"rows": rows | {name: each.record() for name, each in designs.items()}})
        yield home.path


def announce(job: Job, result: dict[str, Any], root: Path, tally: str) -> None:
    if "error" in result:
        outcome = f"failed: {result['error']}"
    else:
        outcome = f"{result['score']:.6g}" if "score" in result else "stopped early"
    print(cell_text(f"[{tally}] {job.folder.relative_to(root)}: {outcome}"), file=sys.stderr)


def announce_side_effects(designs: Iterable[Design]) -> None:
    for line in dict.fromkeys(line for each in designs for line in each.side_effects):
        print(line, file=sys.stderr)


def _found(value: Any) -> Any:
    return usercode.find(value) if isinstance(value, str) and ".py:" in value else value


def _as_begun(now: Design, row: dict[str, Any], siblings: Path) -> Design:
    record, settings = now.record(), restore_settings(row["settings"])
    _check_same(row["names"], record["names"])
    for piece, digest in row.get("fingerprint", {}).items():
        if now.fingerprint.get(piece, digest) != digest:
            raise InputError(f"other code or data, in {piece}.")
    layout = Layout.from_dict(row["layout"]) if "layout" in row else _layout_in(siblings, now)
    if [p.shape for p in layout.parts] != [p.shape for p in now.layout.parts] or (
        layout.actions != now.layout.actions
    ):
        raise InputError("an env that has other spaces.")
    begun = dataclasses.replace(settings, env_kwargs=now.settings.env_kwargs)
    if row.get("given") != record["given"]:
        expected = _settings_then(now, layout, begun) if "given" not in row else now.settings
        stored = json.loads(json.dumps(storable(expected)))
        if "given" not in row:
            stored["env_kwargs"] = formats.env_kwargs_1(stored["env_kwargs"])
        _check_same(row["settings"], {name: stored[name] for name in row["settings"]})
    return dataclasses.replace(now, settings=begun, layout=layout)


def _check_same(was: dict[str, Any], now: dict[str, Any]) -> None:
    for key in sorted(was.keys() | now.keys()):
        if was.get(key) != now.get(key):
            raise InputError(f"{key}={was.get(key)}, and this one has {now.get(key)}.")


def _layout_in(folder: Path, now: Design) -> Layout:
    """Format 1 has it only in the runs."""
    runs = (RunFolder(file.parent).read_manifest() for file in folder.rglob("run.json"))
    return next((Layout.from_dict(run.layout) for run in runs), now.layout)


def _settings_then(now: Design, layout: Layout, begun: Settings) -> Settings:
    """What this command meant in format 1."""
    task, given = Task(kind_of(layout.parts), now.task.atari), dict(now.given)
    if "init" in now.code:
        given |= {name: getattr(now.settings, name) for name in FIXED_BY_AGENT}
    then = resolve(task, now.preset, given, formats.defaults_1(now.preset, task.kind))
    shrunk = "buffer_size" not in given and begun.buffer_size * layout.nbytes > 4e9
    return dataclasses.replace(then, buffer_size=begun.buffer_size) if shrunk else then
