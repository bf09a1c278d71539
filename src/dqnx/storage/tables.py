"""Writes steps as the table that `Dataset.read` takes."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np

from dqnx.logs.cells import PARQUET, connect, escaped
from dqnx.storage.files import write_atomic


def write_table(path: Path, columns: dict[str, np.ndarray]) -> None:
    """Every column holds numbers, so only a name could be taken for a formula."""
    if path.suffix.lower() not in PARQUET:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(escaped, columns))
        writer.writerows(zip(*(values.astype(str) for values in columns.values()), strict=True))
        write_atomic(path, text.getvalue().encode())
        return
    with connect("Writing Parquet") as connection, tempfile.TemporaryDirectory() as folder:
        connection.register("steps", {escaped(name): values for name, values in columns.items()})
        connection.table("steps").write_parquet(f"{folder}/steps")
        write_atomic(path, Path(folder, "steps").read_bytes())
