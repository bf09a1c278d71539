"""`train` and `resume`."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqnx.agent import Agent
from dqnx.envs.base import Source
from dqnx.envs.sources import is_public_id, open_source
from dqnx.errors import InputError
from dqnx.learning import pace as schedules
from dqnx.run import plan as setup
from dqnx.run.display import Display
from dqnx.run.introduction import introduce
from dqnx.run.loop import Loop
from dqnx.run.recorder import Recorder, board_writer
from dqnx.run.result import Progress, Run
from dqnx.settings import Settings, check_preset, parse_settings, storable
from dqnx.spaces import Layout, Part
from dqnx.storage.files import damaged
from dqnx.storage.folder import RunFolder

Callback = Callable[[Progress], Any]


def train(
    env: Any,
    *,
    preset: str | None = None,
    out: str | Path | None = None,
    eval_env: Any = None,
    init: Agent | str | Path | None = None,
    callback: Callback | None = None,
    network: Any = None,
    target: Any = None,
    exploration: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains a DQN on `env`: an id, `file.py:name`, a function that makes an env, or one env.

    `out` is a new run folder; without it nothing is written. `init` gives the first weights and
    scaling. `callback` gets each log row as a `Progress`, and stops the run by returning True.
    `network`, `target` and `exploration` replace the built-in parts. `dqnx.Settings` lists the
    settings.
    """
    folder = None if out is None else RunFolder(out)
    parts = {"network": network, "target": target, "exploration": exploration}
    code = {"eval_env": eval_env, "init": init} | parts
    return begin(env, preset, folder, code, settings, callback, progress)


def begin(
    env: Any,
    preset: str | None,
    folder: RunFolder | None,
    code: dict[str, Any],
    settings: dict[str, Any],
    callback: Callback | None,
    progress: bool,
    reading: tuple[Part, ...] | None = None,
) -> Run:
    """`train`, which a study calls with the reading that it began with."""
    init, parts = code.get("init"), setup.Parts(*map(code.get, vars(setup.Parts())))
    with contextlib.ExitStack() as stack:
        if folder:
            folder.check_unused(init)
        plan = plan_run(stack, env, preset, code.get("eval_env"), init, parts, settings, reading)
        if plan.settings.tensorboard and folder is None:
            raise InputError("tensorboard writes into the run folder. Give out= too.")
        if folder:
            stack.enter_context(folder.locked())
            folder.check_unused(init)
            users_init = folder.init.exists()
            if plan.start and not users_init:
                plan.start.save(folder.init)
            folder.write_manifest(plan.manifest())
        try:
            return _carry_out(plan, folder, callback, progress, check_preset(preset))
        except InputError:
            if folder and not folder.checkpoint.exists():
                folder.discard_run(keep_init=users_init)
            raise


def resume(
    folder: str | Path | Run,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    env: Any = None,
    eval_env: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    callback: Callback | None = None,
    network: Any = None,
    target: Any = None,
    exploration: Any = None,
    progress: bool = True,
) -> Run:
    """Goes on with a run as if it had never stopped. `steps` or `episodes` is a new total.

    Files hold no code, so whatever was the user's own in `train` is given again.
    """
    home, parts = RunFolder(folder), setup.Parts(network, target, exploration)
    home.read_manifest()
    with contextlib.ExitStack() as stack:
        stack.enter_context(home.locked())
        manifest = home.read_manifest()
        if manifest.env is None:
            raise InputError(f"{home.path} holds a Learner. Open it with dqnx.Learner.load.")
        home.check_resumable()
        code = {"env": env, "eval_env": eval_env, "env_kwargs": env_kwargs}
        setup.check_needs(manifest, vars(parts) | code)
        for given, stored in (env, manifest.env), (eval_env, manifest.eval_env):
            if given is None and stored and not is_public_id(stored):
                raise damaged(home.path, f"it gives the code {stored!r} as a plain env id")
        s = _extended(home, manifest.settings, steps, episodes)
        extra = parse_settings({"env_kwargs": env_kwargs})["env_kwargs"]
        s = dataclasses.replace(s, env_kwargs=s.env_kwargs | extra)
        source = stack.enter_context(
            open_source(manifest.env if env is None else env, s.env_kwargs)
        )
        if source.one_copy and s.num_envs > 1:
            raise InputError(f"This run has {s.num_envs} envs. Give a function that makes one.")
        eval_env = manifest.eval_env if eval_env is None else eval_env
        start, _ = setup.starting_agent(home.init if home.init.exists() else None, parts)
        layout = Layout.from_dict(manifest.layout)
        source.check_fits(layout, s, "The run", "this env")
        source.examine(layout, s.workers)
        plan = setup.Plan(s, layout, source, _eval_source(stack, source, eval_env, s), parts, start)
        if home.config_was_edited(manifest.settings):
            logging.getLogger("dqnx").warning(
                "%s was edited, but a run keeps the settings that it began with.", home.config
            )
        if storable(s) != storable(manifest.settings) or not home.config.exists():
            home.write_manifest(dataclasses.replace(manifest, settings=s))
        return _carry_out(plan, home, callback, progress, None)


def plan_run(
    stack: contextlib.ExitStack,
    env: Any,
    preset: str | None,
    eval_env: Any,
    init: Any,
    parts: setup.Parts,
    settings: dict[str, Any],
    reading: tuple[Part, ...] | None = None,
) -> setup.Plan:
    """Checks everything that can be checked before any work."""
    check_preset(preset)
    given = parse_settings(settings)
    start, parts = setup.starting_agent(init, parts)
    source = stack.enter_context(open_source(env, given.get("env_kwargs", {})))
    reading = reading or setup.choose_reading(source, given, start)
    source.examine(source.layout(Settings(), reading), given.get("workers", 0), training=True)
    s = setup.choose_settings(source, reading, preset, given, parts, start)
    if s.steps and (s.learning_starts >= s.steps or not schedules.updates(s, s.steps)):
        raise InputError(
            f"No update would happen in {s.steps:,} steps, with learning_starts "
            f"{s.learning_starts:,} and train_freq {s.train_freq:,}. Raise steps, or lower those."
        )
    if s.tensorboard:
        board_writer()
    evaluated = _eval_source(stack, source, eval_env, s)
    return setup.Plan(s, source.layout(s, reading), source, evaluated, parts, start)


def _eval_source(stack: contextlib.ExitStack, source: Source, eval_env: Any, s: Settings) -> Source:
    """An `eval_env` gets no `env_kwargs`, so it is the training env only where there are none."""
    same = eval_env is source.given or (isinstance(eval_env, str) and eval_env == source.name)
    if eval_env is None or (same and not s.env_kwargs):
        return source
    return stack.enter_context(open_source(eval_env, {}))


def _extended(home: RunFolder, s: Settings, steps: int | None, episodes: int | None) -> Settings:
    total = parse_settings({"steps": steps, "episodes": episodes})
    if not total:
        return s
    facts = home.checkpoint.facts()
    for unit, count in total.items():
        if count is not None and count < min(facts.get(unit, 0), getattr(s, unit) or 1 << 62):
            raise InputError(
                f"{unit} is the run's new total, and it already has {facts[unit]:,}, not {count:,}."
            )
    # Asking for more of a run that met its target means going past that target.
    solved = facts.get("marks", {}).get("solved")
    return dataclasses.replace(s, **total, target_return=None if solved else s.target_return)


def _carry_out(
    plan: setup.Plan,
    folder: RunFolder | None,
    callback: Callback | None,
    shown: bool,
    preset: str | None,
) -> Run:
    """`preset` is None for a run that goes on."""
    s, display = plan.settings, Display(plan.settings, shown)
    loop = Loop(plan, Recorder(folder), display, callback)
    length = f"{s.steps:,} steps" if s.steps else f"{s.episodes:,} episodes"
    place = f" in {folder.path}" if folder else ""
    display.say(f"{'Training' if preset else 'Resuming'} {plan.source.name} for {length}{place}.")
    for line in introduce(plan, preset):
        display.say(line)
    run = loop.run()
    if run.stopped_by == "target_return":
        display.say(f"Fresh episodes confirm the target of {s.target_return:g}.")
    for finding in run.diagnose():
        display.say(f"Diagnosis: {finding}")
    return run
