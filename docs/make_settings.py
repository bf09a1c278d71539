"""Writes settings.md from the settings' declaration."""

from pathlib import Path

from dqnx.settings import DECLARED, Task, resolve
from dqnx.settings.declaration import EVERYDAY
from dqnx.storage.metrics import COLUMNS

PAGE = Path(__file__).with_name("settings.md")
SHOWN = {
    "vectors": (Task("vector"), None),
    "grids": (Task("grid"), None),
    "grids in JAX": (Task("compiled_grid"), None),
    "pixels": (Task("pixels"), None),
    "vanilla": (Task("vector"), "vanilla"),
}
INTRODUCTION = """\
# Settings

<!-- Written by make_settings.py. -->

Each name is a keyword, a flag (`--learning-rate`) and a key in a `--config` file. Later wins: the
preset, the file, the flags. A switch is turned off with `--no-double` or `--double false`.

The everyday settings are in bold, and `dqnx train --help` shows only them; `--help-all` shows all.
Where giving one setting changes another, the run's first lines say so. Giving both keeps both.

Counts and periods are in transitions summed over all envs, up to a billion. `steps` is rounded up
to a multiple of `num_envs`. A setting in episodes and its twin in steps replace each other. Updates
are due in blocks of `gradient_steps`, at each multiple of `train_freq` from `learning_starts` on.

The columns give the default for each [kind of observation](environments.md#spaces), and the
`vanilla` preset on vectors. [Atari](atari.md) also turns on `frame_stack=4`, `clip_rewards` and
`life_loss`, and [changes four values](atari.md#other-images) of the default.
"""


def _text(value):
    if isinstance(value, tuple):
        return (" / " if value and isinstance(value[0], tuple) else ",").join(map(_text, value))
    return "" if value is None or value == {} else str(value).lower()


def page():
    resolved = [resolve(task, preset, {}) for task, preset in SHOWN.values()]
    lines, group = [INTRODUCTION.rstrip()], None
    for name, field in DECLARED.items():
        if field.metadata["group"] != group:
            group = field.metadata["group"]
            lines += [
                "",
                f"## {group.capitalize()}",
                "",
                f"| Name | Meaning | {' | '.join(SHOWN)} |",
            ]
            lines.append("|---" * (2 + len(SHOWN)) + "|")
        values = " | ".join(_text(getattr(settings, name)) for settings in resolved)
        shown = f"**`{name}`**" if name in EVERYDAY else f"`{name}`"
        about, dropped = field.metadata["about"], field.metadata["drops"]
        about += f" Giving it turns a preset's `{dropped}` off." if dropped else ""
        lines.append(f"| {shown} | {about} | {values} |")
    lines += ["", "## Log columns", "", "| Column | Meaning |", "|---|---|"]
    lines += [f"| `{name}` | {about} |" for name, about in COLUMNS.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
