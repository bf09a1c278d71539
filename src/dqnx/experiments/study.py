"""What sweeps and searches share: checks before any work, and a folder that remembers its jobs."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dqnx import usercode
from dqnx.agent import load
from dqnx.analysis.table import cell_text
from dqnx.errors import InputError
from dqnx.experiments.jobs import Job
from dqnx.settings import Settings, parse_settings, storable
from dqnx.settings.parsing import parse_number
from dqnx.storage.files import write_atomic
from dqnx.storage.folder import RunFolder
from dqnx.training.api import plan_run
from dqnx.training.setup import Parts

NOT_SETTINGS = ("preset", "eval_env", "init", "network", "target", "exploration")


def count(name: str, value: Any) -> int:
    return parse_number(name, value, int, 1, 100_000)


def portable(env: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same with files read here, since a worker may not see them."""

    def found(value: Any) -> Any:
        return usercode.find(value) if isinstance(value, str) and ".py:" in value else value

    sent = {name: found(v) if name in NOT_SETTINGS else v for name, v in arguments.items()}
    if isinstance(sent.get("init"), str | Path):
        sent["init"] = load(sent["init"], network=sent.get("network"))
    return found(env), sent


def check(env: Any, arguments: dict[str, Any]) -> Settings:
    """Refuses what `train` would refuse, and gives the settings that it would use."""
    settings = {name: value for name, value in arguments.items() if name not in NOT_SETTINGS}
    preset, eval_env, init, *parts = (arguments.get(name) for name in NOT_SETTINGS)
    with contextlib.ExitStack() as stack:
        plan = plan_run(stack, env, preset, eval_env, init, Parts(*parts), settings)
        if plan.source.one_copy:
            raise InputError("Many runs need many envs. Give an id, or a function that makes one.")
    return plan.settings


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` over `base`. A setting replaces its twin."""
    result: dict[str, Any] = {}
    for layer in base, changes:
        result |= {name: value for name, value in layer.items() if name in NOT_SETTINGS}
        result |= parse_settings({n: v for n, v in layer.items() if n not in NOT_SETTINGS})
    return result


def fingerprint(env: Any, arguments: dict[str, Any], settings: Settings) -> dict[str, Any]:
    named = {
        n: usercode.describe(v) for n in NOT_SETTINGS[1:] if (v := arguments.get(n)) is not None
    }
    return json.loads(json.dumps({"env": usercode.describe(env)} | named | storable(settings)))


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", text).strip("._")[:100] or "_"


@contextlib.contextmanager
def claim(out: str | Path, kind: str, plans: dict[str, dict[str, Any]]) -> Iterator[Path]:
    """Locks `out`. `plans` says what each of its subfolders is for: more may be added later, but
    finished runs must never pass for runs with other settings."""
    home = RunFolder(out)
    with home.locked():
        file = home.path / f"{kind}.json"
        if not file.exists() and any(home.path.glob("[!.]*")):
            raise InputError(
                f"{home.path} is not empty, and holds no {kind}. Choose another folder."
            )
        known = json.loads(file.read_bytes()) if file.exists() else {}
        for name in sorted(known.keys() & plans.keys()):
            for key in sorted(known[name].keys() | plans[name].keys()):
                was, now = known[name].get(key), plans[name].get(key)
                if was != now:
                    raise InputError(
                        f"{home.path} holds a {kind} with {key}={was}, and this one has {now}. "
                        "Choose another folder."
                    )
        write_atomic(file, json.dumps(known | plans).encode())
        yield home.path


def announce(job: Job, result: dict[str, Any], root: Path, tally: str) -> None:
    if "error" in result:
        outcome = f"failed: {result['error']}"
    else:
        outcome = f"{result['score']:.6g}" if "score" in result else "stopped early"
    print(cell_text(f"[{tally}] {job.folder.relative_to(root)}: {outcome}"), file=sys.stderr)
