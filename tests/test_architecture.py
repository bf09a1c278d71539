"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import dqnx

# Each may import only from those before it.
ORDER = [
    *("errors", "colors", "seeds", "signals", "processes", "usercode", "settings", "xla"),
    *(
        "spaces",
        "replay",
        "logs",
        "model",
        "acting",
        "learning",
        "envs",
        "feeds",
        "storage",
        "agent",
    ),
    *("evaluation", "reports", "run", "api", "studies", "lessons", "cli", "__main__"),
]
SOURCE = Path(dqnx.__file__).parent
FILES = [file for file in sorted(SOURCE.rglob("*.py")) if file != SOURCE / "__init__.py"]


def imported(file):
    """Dotted names, also of imports inside functions."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def package_of(file):
    return Path(file.relative_to(SOURCE).parts[0]).stem


def test_a_package_imports_only_from_those_before_it():
    assert {*map(package_of, FILES)} == set(ORDER)
    backwards = [
        (file.relative_to(SOURCE), name)
        for file in FILES
        for name in imported(file)
        if name.startswith("dqnx.")
        and ORDER.index(name.split(".")[1]) > ORDER.index(package_of(file))
    ]
    assert backwards == []


@pytest.mark.parametrize("package", ["replay", "acting", "learning", "feeds"])
def test_parts_get_their_own_values_and_never_the_settings(package):
    names = {name for file in FILES if package_of(file) == package for name in imported(file)}
    assert {name for name in names if ".settings." in name} <= {"dqnx.settings.schedule.Ramp"}
