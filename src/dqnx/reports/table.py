"""Plain-text tables."""

from collections.abc import Sequence
from typing import Any


def cell_text(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    # A user's name must not steer the terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The first column is aligned left, the others right."""
    cells = [[cell_text(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )
