"""`train`, `fit` and `resume`."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqnx.agent import Agent
from dqnx.envs.sources import is_public_id, open_source
from dqnx.errors import InputError
from dqnx.logs.dataset import as_log
from dqnx.run import choices, fit_display, introduction
from dqnx.run.display import Display, waiting
from dqnx.run.fit_display import FitDisplay
from dqnx.run.fit_plan import FitPlan, plan_fit, plan_fit_with
from dqnx.run.loop import Loop
from dqnx.run.plan import Plan, plan_run, plan_with
from dqnx.run.recorder import Recorder
from dqnx.run.result import Progress, Run
from dqnx.settings import Settings, parse_settings, storable
from dqnx.settings.declaration import MAX_STEPS
from dqnx.settings.resolution import with_workers
from dqnx.spaces import Layout, Part
from dqnx.spaces.rows import LogForm
from dqnx.storage.files import damaged
from dqnx.storage.folder import RunFolder
from dqnx.storage.logs import load_episodes, save_episodes
from dqnx.usercode import OwnParts

Callback = Callable[[Progress], Any]


def train(
    env: Any,
    *,
    preset: str | None = None,
    out: str | Path | None = None,
    eval_env: Any = None,
    wrappers: Any = None,
    init: Agent | str | Path | None = None,
    data: Any = None,
    opponent: Any = None,
    callback: Callback | None = None,
    network: Any = None,
    target: Any = None,
    exploration: Any = None,
    ray: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains a DQN on `env`: an id, `file.py:name`, a function that makes an env, or one env.

    `wrappers` are put around each copy of it. With no `steps`, `episodes` or `minutes`, the run
    goes on while it improves. `out` is a new run folder; without it nothing is written. `init`
    gives the first weights and scaling. `callback` gets each log row as a `Progress`, and stops the
    run by returning True. `network`, `target` and `exploration` replace the built-in parts.
    `data` is a log that lies in replay from the start. `ray` is the address of a cluster for the
    workers. In a game, `opponent` plays the other seats. `dqnx.Settings` lists the settings.
    """
    folder = None if out is None else RunFolder(out)
    code = {"eval_env": eval_env, "init": init, "wrappers": wrappers, "ray": ray, "data": data}
    code |= OwnParts(network, target, exploration)._asdict() | {"opponent": opponent}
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

    def make_plan(stack: contextlib.ExitStack) -> Plan:
        return plan_run(stack, env, preset, code, settings, reading)

    return _begin(make_plan, folder, code.get("init"), callback, progress)


def fit(
    data: Any,
    *,
    preset: str | None = None,
    out: str | Path | None = None,
    eval_env: Any = None,
    wrappers: Any = None,
    init: Agent | str | Path | None = None,
    callback: Callback | None = None,
    network: Any = None,
    target: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Learns from a log alone: a `Dataset`, or what `Dataset.read` takes, with its keywords.

    A step is one update here. With no `steps` or `minutes`, held-out episodes say when to stop.
    `eval_env`, with its `wrappers`, is played for the log's curves, and decides nothing. The other
    arguments are those of `train`.
    """
    folder = None if out is None else RunFolder(out)
    code = {"eval_env": eval_env, "init": init, "wrappers": wrappers}
    code |= {"network": network, "target": target}
    keywords = {name: settings.pop(name) for name in LogForm.keywords() if name in settings}

    def make_plan(stack: contextlib.ExitStack) -> FitPlan:
        return plan_fit(stack, as_log(data, **keywords), preset, code, settings)

    return _begin(make_plan, folder, init, callback, progress)


def _begin(
    make_plan: Callable[[contextlib.ExitStack], Plan | FitPlan],
    folder: RunFolder | None,
    init: Any,
    callback: Callback | None,
    progress: bool,
) -> Run:
    with contextlib.ExitStack() as stack:
        if folder:
            folder.check_unused(init)
        with waiting("preparing", progress):
            plan = make_plan(stack)
        if plan.settings.tensorboard and folder is None:
            raise InputError("tensorboard writes into the run folder. Give out= too.")
        if folder:
            stack.enter_context(folder.locked())
            folder.check_unused(init)
            users_init = folder.init.exists()
            if plan.start and not users_init:
                plan.start.save(folder.init)
            if plan.logged:
                save_episodes(folder.logged, plan.logged)
            folder.write_manifest(plan.manifest)
        try:
            return _carry_out(plan, folder, callback, progress)
        except InputError:
            if folder and not folder.checkpoint.exists():
                folder.discard_run(keep_init=users_init)
            raise


def resume(
    folder: str | Path | Run,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    minutes: float | None = None,
    env: Any = None,
    eval_env: Any = None,
    wrappers: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    opponent: Any = None,
    callback: Callback | None = None,
    network: Any = None,
    target: Any = None,
    exploration: Any = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Run:
    """Goes on with a run as if it had never stopped. A budget that is given is a new total.

    Files hold no code, so whatever was the user's own in `train` is given again. `workers` and
    `ray` say where the envs step from now on, which never changes the result.
    """
    home, own = RunFolder(folder), OwnParts(network, target, exploration)
    home.read_manifest()
    with contextlib.ExitStack() as stack:
        stack.enter_context(home.locked())
        manifest = home.read_manifest()
        if manifest.env is None and manifest.data is None:
            raise InputError(f"{home.path} holds a Learner. Open it with dqnx.Learner.load.")
        home.check_resumable()
        code = {"env": env, "eval_env": eval_env, "env_kwargs": env_kwargs, "opponent": opponent}
        code["wrappers"] = wrappers or None
        choices.check_needs(manifest, own._asdict() | code)
        for given, stored in (env, manifest.env), (eval_env, manifest.eval_env):
            if given is None and stored and not is_public_id(stored):
                raise damaged(home.path, f"it gives the code {stored!r} as a plain env id")
        s = _extended(home, manifest.settings, steps, episodes, minutes)
        extra = parse_settings({"env_kwargs": env_kwargs})["env_kwargs"]
        s = dataclasses.replace(s, env_kwargs=s.env_kwargs | extra)
        code["eval_env"] = manifest.eval_env if eval_env is None else eval_env
        start, _ = choices.starting_agent(home.init if home.init.exists() else None, own)
        layout, data = Layout.from_dict(manifest.layout), manifest.data
        plan: Plan | FitPlan
        if data and manifest.env is None:
            _refuse_for_fit(env=env, episodes=episodes, env_kwargs=extra, workers=workers, ray=ray)
            plan = plan_fit_with(
                stack, s, layout, load_episodes(home.logged), data, code, own, start
            )
        else:
            code |= {"env": manifest.env if env is None else env, "workers": workers, "ray": ray}
            with waiting("preparing", progress):
                plan = _plan_again(stack, s, layout, code, own, start)
            plan = plan.with_log(load_episodes(home.logged), data) if data else plan
        s = plan.settings
        if home.config_was_edited(manifest.settings):
            logging.getLogger("dqnx").warning(
                "%s was edited, but a run keeps the settings that it began with.", home.config
            )
        if storable(s) != storable(manifest.settings) or not home.config.exists():
            home.write_manifest(dataclasses.replace(manifest, settings=s))
        return _carry_out(plan, home, callback, progress)


def _plan_again(
    stack: contextlib.ExitStack,
    s: Settings,
    layout: Layout,
    code: dict[str, Any],
    own: OwnParts,
    start: Agent | None,
) -> Plan:
    source = stack.enter_context(open_source(code["env"], s.env_kwargs, code["wrappers"]))
    source.cluster = code["ray"]
    s = with_workers(s, source.workers_for_resume(s, code["workers"]))
    if source.one_copy and s.num_envs > 1:
        raise InputError(f"This run has {s.num_envs} envs. Give a function that makes one.")
    source.check_fits(layout, s, "The run", "this env")
    source.examine(layout, s.workers)
    return plan_with(stack, s, layout, source, code, own, start)


def _refuse_for_fit(**arguments: Any) -> None:
    for name in (name for name, value in arguments.items() if value):
        raise InputError(
            f"This run learns from a log, so it takes no {name}. To go on in an env, begin a new "
            "one: train(env, init=..., data=...)."
        )


def _extended(
    home: RunFolder, s: Settings, steps: int | None, episodes: int | None, minutes: float | None
) -> Settings:
    total = parse_settings({"steps": steps, "episodes": episodes})
    if not total and minutes is None:
        return s
    facts = home.checkpoint.facts()
    for unit, count in total.items():
        # The last round of the envs may have overshot the old total, which can be given again.
        same_total = count == getattr(s, unit) and not s.auto_stop
        if count is not None and count < facts.get(unit, 0) and not same_total:
            raise InputError(
                f"{unit} is the run's new total, and it already has {facts[unit]:,}, not {count:,}."
            )
    # Asking for more of a run that met its target means going past that target.
    solved = facts.get("marks", {}).get("solved")
    budget = (total or {"steps": MAX_STEPS, "episodes": None}) | parse_settings(
        {"minutes": minutes}
    )
    target = None if solved else s.target_return
    return dataclasses.replace(s, **budget, auto_stop=False, target_return=target)


def _carry_out(
    plan: Plan | FitPlan, folder: RunFolder | None, callback: Callback | None, shown: bool
) -> Run:
    words: Any = fit_display if isinstance(plan, FitPlan) else introduction
    display = (FitDisplay if isinstance(plan, FitPlan) else Display)(plan.settings, shown)
    with waiting("starting", shown):
        loop = Loop(plan, Recorder(folder), display, callback)
    for line in words.introduce(plan, folder.path if folder else None):
        display.say(line)
    run = loop.run()
    if ending := words.conclude(run):
        display.say(ending)
    for finding in run.diagnose():
        display.say(f"Diagnosis: {finding}")
    return run
