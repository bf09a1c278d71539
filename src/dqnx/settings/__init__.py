"""The settings, their checks and the presets."""

from dqnx.settings.declaration import DECLARED, Settings
from dqnx.settings.files import read_config, restore_settings, storable, to_toml
from dqnx.settings.parsing import parse_settings
from dqnx.settings.presets import PRESETS
from dqnx.settings.resolution import Task, check_preset, resolve

__all__ = [
    "DECLARED",
    "PRESETS",
    "Settings",
    "Task",
    "check_preset",
    "parse_settings",
    "read_config",
    "resolve",
    "restore_settings",
    "storable",
    "to_toml",
]
