"""The commands' arguments. The flags for settings come from their declaration."""

import argparse
import typing
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import dqnx
from dqnx.cli import commands
from dqnx.errors import InputError, nearest
from dqnx.settings import DECLARED, PRESETS
from dqnx.settings.declaration import EVERYDAY
from dqnx.settings.fitting import EVERYDAY_IN_FIT
from dqnx.settings.parsing import BOOLEANS, refuse_foreign_name
from dqnx.usercode import OwnParts

_ENV = "a Gymnasium, ALE/, gymnax/ or pgx/ id, or file.py:name"
_RAY = "put the workers on this Ray cluster"
_DATA = "a CSV or Parquet file, or minari:ID"
_RUN = "a run folder or an agent file"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any):
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_parts(self, *parts: str) -> None:
        for part in parts or OwnParts._fields:
            self.add_argument(f"--{part}", metavar="FILE.py:NAME", help=f"your own {part}= part")

    def add_wrappers(self) -> None:
        about = 'put around the env, as "module:Name" or "module:Name(size=5)"; may be repeated'
        self.add_argument("--wrapper", dest="wrappers", action="append", metavar="NAME", help=about)

    def add_opponent(self) -> None:
        about = "plays a game's other seats: random, a run folder, an agent file or file.py:name"
        self.add_argument("--opponent", metavar="WHO", help=about)

    def add_agent(self) -> None:
        self.add_argument("run", help=_RUN)
        self.add_parts("network")

    def add_episodes_of_agent(self, episodes: int) -> None:
        self.add_agent()
        self.add_argument("--env", help=f"{_ENV} (default: the agent's own)")
        self.add_argument("--env-kwargs", nargs="+", action=Words, metavar="KEY=VALUE")
        self.add_wrappers()
        self.add_argument("--episodes", default=episodes, help=f"(default: {episodes})")
        self.add_argument("--seed", default=0)
        self.add_argument("--max-steps", help="cut an episode at this length")

    def add_log(self) -> None:
        self.add_argument("data", help=_DATA)
        add = self.add_argument_group("how the log is read").add_argument
        for name in "episode", "reward", "terminated", "truncated", "probability":
            add(f"--{name}", metavar="COL", help=f"if that column is not called {name}")
        for name, about in {
            "action": "the action's column, or one for each dimension",
            "observation": "the observation's columns (default: all others)",
            "mask": "a column for each action, which says whether it was allowed",
            "categories": "columns in which a number is only a name",
        }.items():
            add(f"--{name}", nargs="+", action="extend", metavar="COL", help=about)
        add("--choices", nargs="+", metavar="X", help="all actions, in an env's or a mask's order")
        add("--ends", metavar="terminal|cut", help="whether episodes really end, or were cut")
        add("--decimal", metavar=".|,", help="the decimal mark")
        add("--encoding", metavar="utf-8|utf-16|latin-1")

    def add_training(
        self, show_all: bool, everyday: Sequence[str] = EVERYDAY, parts: Sequence[str] = ()
    ) -> None:
        self.add_argument("--help-all", action="help", help="show every setting")
        self.add_argument("--preset", help=f"one of {', '.join(PRESETS)}")
        self.add_argument("--config", metavar="FILE.toml", help="settings; flags win over it")
        self.add_argument("--eval-env", help="evaluate on this env instead")
        self.add_wrappers()
        self.add_argument("--init", help=f"start from the weights and scaling of {_RUN}")
        self.add_parts(*parts)
        self.add_quiet()
        groups: dict[str, Any] = {}
        for name, field in DECLARED.items():
            title = f"settings: {field.metadata['group']}" if show_all else "everyday settings"
            group = groups[title] = groups.get(title) or self.add_argument_group(title)
            flag = f"--{name.replace('_', '-')}"
            options: dict[str, Any] = {"default": argparse.SUPPRESS}
            about, kind = field.metadata["about"], typing.get_origin(field.type)
            about = about if show_all or name in everyday else argparse.SUPPRESS
            if field.type is bool:
                group.add_argument(
                    flag, nargs="?", const=True, metavar="BOOL", help=about, **options
                )
                hidden: dict[str, Any] = options | {"help": argparse.SUPPRESS, "dest": name}
                group.add_argument(f"--no-{flag[2:]}", action="store_false", **hidden)
            elif kind in (tuple, dict) or name == "read_as":
                group.add_argument(
                    flag, nargs="+", action=Words, metavar="X", help=about, **options
                )
            else:
                choices = "|".join(typing.get_args(field.type)) if kind is typing.Literal else "N"
                group.add_argument(flag, metavar=choices, help=about, **options)

    def add_quiet(self) -> None:
        self.add_argument("--quiet", dest="progress", action="store_false", help="show no progress")

    def add_cluster(self, show_all: bool) -> None:
        self.add_argument("--out", required=True, metavar="DIR", help="the same DIR again goes on")
        self.add_argument("--jobs", help="runs at once (default: one for each core)")
        self.add_argument("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")
        self.add_training(show_all)


class Words(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        setattr(namespace, self.dest, " ".join(values))


def build(show_all: bool = False) -> tuple[Parser, dict[str, Parser]]:
    root = Parser(prog="dqnx", description="Trains Deep Q-Networks, with no tuning.")
    root.add_argument("--version", action="version", version=f"dqnx {dqnx.__version__}")
    subparsers = root.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, function: Callable[..., Any]) -> Parser:
        parser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        parser.set_defaults(command=function)
        return parser

    parser = command("train", commands.train)
    parser.add_argument("env", help=_ENV)
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    parser.add_argument("--ray", metavar="HOST:PORT", help=_RAY)
    parser.add_argument("--data", metavar="LOG", help=f"put in replay first: {_DATA}")
    parser.add_opponent()
    parser.add_training(show_all)

    parser = command("fit", commands.fit)
    parser.add_log()
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    parser.add_training(show_all, EVERYDAY_IN_FIT, ("network", "target"))

    parser = command("estimate", commands.estimate)
    parser.add_agent()
    parser.add_log()
    parser.add_argument(
        "--gamma", default=argparse.SUPPRESS, help="the discount (default: the agent's)"
    )
    parser.add_argument("--seed", default=0)
    parser.add_argument("--json", dest="as_json", action="store_true")

    parser = command("record", commands.record)
    parser.add_episodes_of_agent(100)
    parser.add_argument("--out", required=True, metavar="FILE", help="a new .csv or .parquet")
    parser.add_argument("--epsilon", default=0.0, help="the share of random actions (default: 0)")

    parser = command("resume", commands.resume)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--steps", help="a new total")
    parser.add_argument("--episodes", help="a new total, in episodes")
    parser.add_argument("--minutes", help="a new total, in minutes")
    parser.add_wrappers()
    parser.add_argument("--env", help="the env again, if it is your own code")
    parser.add_argument("--env-kwargs", nargs="+", action=Words, metavar="KEY=VALUE")
    parser.add_argument("--eval-env", help="the same for the evaluation env")
    parser.add_argument("--workers", help="processes that step the envs from now on")
    parser.add_argument("--ray", metavar="HOST:PORT", help=_RAY)
    parser.add_opponent()
    parser.add_parts()
    parser.add_quiet()

    parser = command("eval", commands.evaluate)
    parser.add_episodes_of_agent(100)
    parser.add_opponent()
    parser.add_argument("--json", dest="as_json", action="store_true")

    parser = command("play", commands.play)
    parser.add_episodes_of_agent(1)
    parser.add_opponent()
    parser.add_argument("--video", required=True, metavar="FILE", help="a .gif or .mp4 to write")

    parser = command("report", commands.report)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders of runs")
    parser.add_argument("--out", default="report.html", metavar="FILE.html")

    parser = command("export", commands.export)
    parser.add_agent()
    parser.add_argument("file", metavar="FILE.onnx")

    parser = command("sweep", commands.sweep)
    parser.add_argument("envs", nargs="+", metavar="env", help=_ENV)
    parser.add_argument(
        "--vary", action="extend", nargs="+", default=[], metavar="NAME=A,B", help="values to try"
    )
    parser.add_argument("--seeds", default=5, help="runs of each combination (default: 5)")
    parser.add_cluster(show_all)

    parser = command("tune", commands.tune)
    parser.add_argument("env", help=_ENV)
    parser.add_argument("--trials", default=30, help="(default: 30)")
    parser.add_argument("--seeds", default=5, help="fresh seeds that check the winner (default: 5)")
    parser.add_cluster(show_all)

    parser = command("lesson", commands.lesson)
    parser.add_argument("name", nargs="?", help="(default: list them)")
    parser.add_argument("--out", default="lessons", metavar="DIR", help="where the plot goes")
    parser.add_argument("--json", dest="as_json", action="store_true")
    return root, subparsers.choices


def parse(arguments: Sequence[str]) -> tuple[Callable[..., int | None], dict[str, Any]]:
    words = [_with_hyphens(word) for word in arguments] or ["--help"]
    root, parsers = build(show_all="--help-all" in words)
    if words[0] not in parsers and not words[0].startswith("-"):
        raise InputError(f"There is no command {words[0]!r}.{nearest(words[0], parsers)}")
    namespace, unknown = root.parse_known_args(_join_negatives(_close_switches(words)))
    if unknown:
        parser, word = parsers[words[0]], unknown[0].partition("=")[0]
        hint = nearest(word, parser._option_string_actions) if word.startswith("--") else ""
        refuse_foreign_name(word.lstrip("-").replace("-", "_"))
        raise InputError(f"`{parser.prog}` does not take {word}.{hint}")
    options = vars(namespace)
    return options.pop("command"), options


def _with_hyphens(word: str) -> str:
    flag, sign, value = word.partition("=")
    return flag.replace("_", "-") + sign + value if word.startswith("--") else word


def _close_switches(words: list[str]) -> list[str]:
    """In `--double CartPole-v1`, argparse would take the env for the switch's value."""
    switches = {
        _with_hyphens(f"--{name}") for name, field in DECLARED.items() if field.type is bool
    }
    return [
        f"{word}=true" if word in switches and following.lower() not in BOOLEANS else word
        for word, following in zip(words, [*words[1:], ""], strict=True)
    ]


def _join_negatives(words: list[str]) -> list[str]:
    """argparse would read a value such as -1e2 as a flag."""
    joined: list[str] = []
    for word in words:
        negative = word[:1] == "-" and word[1:2].isdigit()
        if negative and joined and joined[-1].startswith("--") and "=" not in joined[-1]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
