"""Each command: a call into the library, and its result in words. Heavy imports wait until here."""

import contextlib
import functools
import gc
import json
import re
import shlex
from pathlib import Path
from typing import Any

import dqnx
from dqnx import usercode
from dqnx.errors import InputError
from dqnx.settings import DECLARED, check_preset, parse_settings, read_config


def train(env: str, out: str | None, **options: Any) -> None:
    """Train an agent, and keep the run in a folder."""
    _run_in_folder("train", env, env, out, options)


def fit(data: str, out: str | None, **options: Any) -> None:
    """Learn from a log, with no env, and keep the run in a folder."""
    _run_in_folder("fit", data, Path(data).stem, out, options)


def estimate(run: str, network: str | None, as_json: bool, **options: Any) -> None:
    """Estimate an agent's discounted return from a log alone."""
    result = _api("estimate")(_api("load")(run, network=network), **options)
    print(json.dumps(vars(result)) if as_json else result)


def record(run: str, network: str | None, **options: Any) -> None:
    """Write an agent's play as a log."""
    data = _api("record")(_api("load")(run, network=network), **options)
    print(
        f"Wrote {options['out']}: {len(data):,} rows in {data.episodes:,} episodes, "
        f"with a mean return of {data.returns.mean():.6g}."
    )


def _run_in_folder(
    function: str, subject: str, name: str, out: str | None, options: dict[str, Any]
) -> None:
    arguments, run_training = _training_arguments(options), _api(function)
    from dqnx.storage.folder import RunFolder

    folder = Path(out) if out else RunFolder.unused_path(name)
    try:
        _print_run(run_training(subject, out=folder, **arguments))
    finally:
        if not out and not RunFolder(folder).holds_run():
            (folder / ".lock").unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
                folder.parent.rmdir()


def resume(**options: Any) -> None:
    """Go on after a stop or a crash, or extend a finished run."""
    _print_run(_api("resume")(**options))


def evaluate(run: str, network: str | None, as_json: bool, **options: Any) -> None:
    """Score an agent's greedy play, or a rule given as file.py:name, on fresh episodes."""
    is_rule = ".py:" in run and not Path(run).exists()
    player = usercode.find(run) if is_rule else _api("load")(run, network=network)
    result = _api("evaluate")(player, **options)
    seats = getattr(result, "seats", {})
    if as_json:
        lists = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        lists["info"] = result.info
        if seats:
            lists["seats"] = {name: record._asdict() for name, record in seats.items()}
        print(json.dumps({"mean": result.mean, "std": result.std, "capped": result.capped} | lists))
    else:
        print(
            f"Mean return {result.mean:.6g} over {len(result.returns)} greedy episodes "
            f"(std {result.std:.3g}, from {result.returns.min():.6g} to {result.returns.max():.6g})"
        )
        for name, value in result.info.items():
            print(f"Mean {name} {value:.6g}")
        for name, (wins, draws, losses) in seats.items() if "points" in result.info else ():
            print(f"As {name}: {wins} won, {draws} drawn, {losses} lost")


def play(run: str, network: str | None, **options: Any) -> None:
    """Record the agent playing, with its Q-values beside the picture."""
    returns = _api("play")(_api("load")(run, network=network), **options)
    print(f"Wrote {options['video']}. Return: {', '.join(f'{value:.6g}' for value in returns)}")


def report(folders: list[str], out: str) -> None:
    """Write one HTML page with curves, comparison and diagnosis."""
    print(_api("report")(*folders, out=out))


def export(run: str, network: str | None, file: str) -> None:
    """Write an agent as an ONNX model, to deploy without JAX."""
    print(_api("export")(_api("load")(run, network=network), file))


def sweep(envs: list[str], vary: list[str], **options: Any) -> int:
    """Compare settings over seeds."""
    grid: dict[str, list[str]] = {}
    for word in vary:
        name, sign, values = word.partition("=")
        if not sign or name in grid:
            raise InputError(f"--vary takes NAME=A,B once for each name, not {word!r}.")
        # A comma inside brackets belongs to one value, as in net_arch=[64,64],[128].
        grid[name] = re.findall(r"(?:\[.*?\]+|\{.*?\}+|[^,])+", values)
    arguments = _training_arguments(options)
    result = _api("sweep")(envs, vary=grid, **arguments)
    print(result)
    return int(bool(result.failures))


def tune(env: str, **options: Any) -> None:
    """Search for settings, and check the winner against the default."""
    print(_api("tune")(env, **_training_arguments(options)))


def lesson(name: str | None, out: str, as_json: bool) -> None:
    """Run one of the textbook's experiments."""
    from dqnx import lessons

    if name is None:
        width = max(map(len, lessons.LESSONS))
        lines = (f"{name:{width}}  {about}" for name, about in lessons.LESSONS.items())
        print(json.dumps(lessons.LESSONS) if as_json else "\n".join(lines))
        return
    result = lessons.run(name, out)
    print(result.to_json() if as_json else result)


@functools.cache
def _api(name: str) -> Any:
    """Loading JAX makes many objects that live as long as the process. Keeping the garbage
    collector off them, now and at exit, saves a fifth of a short command's time."""
    gc.disable()
    try:
        return getattr(dqnx, name)
    finally:
        gc.freeze()
        gc.enable()


def _training_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Lays the flags over the config file."""
    config = options.pop("config")
    preset, settings = read_config(config) if config else (None, {})
    if preset == "plain" and options["target"]:
        settings.pop("double", None)  # Format 1 wrote the default's, though the rule replaced it.
    settings |= parse_settings({n: options.pop(n) for n in list(options) if n in DECLARED})
    return options | settings | {"preset": check_preset(options["preset"] or preset)}


def _print_run(run: Any) -> None:
    best = run.agent
    score = (
        ""
        if best.score is None
        else f" Best greedy return {best.score:.6g}, at step {best.step:,}."
    )
    steps = f"{run.steps:,} steps, " if best.env else ""  # A run on a log takes none.
    print(f"{steps}{run.updates:,} updates.{score}")
    print(f"Run folder: {shlex.quote(str(run.folder))}")
