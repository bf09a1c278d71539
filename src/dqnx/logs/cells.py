"""A CSV file, a Parquet file or a DataFrame as columns of numbers and of words. DuckDB reads it.

Queries name a column by its position, so no text of the user's is ever part of one.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqnx.errors import InputError, import_extra
from dqnx.spaces.rows import folded

HEADER_WITHIN = 50  # rows
# In bytes. It is read on all cores, and then no cell can hold a line break.
LARGE_FILE = 1 << 26
PARQUET = (".parquet", ".pq")
# Every cell is text until it is checked, and the header is a row like any other.
_CSV = """FROM read_csv(getvariable('path'), encoding = getvariable('encoding'), header = false,
    all_varchar = true, null_padding = true, comment = '', hive_partitioning = false,
    parallel = getvariable('parallel'))"""
_BLANKS = "' ' || chr(9) || chr(160)"
_NUMBER_TYPES = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*")
_CURES = {
    "unicode": ' Save it as UTF-8, or give encoding="latin-1" or "utf-16" (--encoding).',
    "sniffing": " Save it again as CSV, with one kind of line ending and all quotes closed.",
}


class Words(NamedTuple):
    spellings: list[str]  # "" is an empty cell
    numbers: np.ndarray  # what each spelling is as a number, or NaN
    codes: np.ndarray


def connect(what: str) -> Any:
    duckdb = import_extra("duckdb", "logs", what)
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=offline | {"temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextlib.contextmanager
def open_table(
    source: Any, known_name: str, decimal: str | None, encoding: str | None
) -> Iterator["Cells"]:
    """`known_name` is that of a column, by which the header is told from a title above it."""
    with connect("Reading a table") as connection:
        import duckdb

        try:
            yield Cells(connection, source, known_name, decimal == ",", encoding or "utf-8")
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Possible ")[0].split())[:400]
            cure = next((cure for sign, cure in _CURES.items() if sign in cause.lower()), "")
            raise InputError(f"Cannot read {name_of(source)}: {cause}{cure}") from error


def name_of(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


class Cells:
    """The rows under the header. Columns go by their position."""

    def __init__(self, connection: Any, source: Any, known_name: str, comma: bool, encoding: str):
        self._connection, self._comma = connection, comma
        path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        if path is None:
            self._rows = _in_memory(connection, source)
        elif not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
        elif path.suffix.lower() in PARQUET:
            self._rows = connection.read_parquet(_literal(path), hive_partitioning=False)
        else:
            options = {"path": _literal(path), "encoding": encoding}
            for name, value in (options | {"parallel": path.stat().st_size > LARGE_FILE}).items():
                connection.execute(f"SET VARIABLE {name} = ?", [value])
            self._rows = connection.sql(_CSV)
        self.names, self._skipped = list(self._rows.columns), 0
        self._types = [str(kind) for kind in self._rows.types]
        if path and path.suffix.lower() not in PARQUET:
            self._find_header(known_name)
        # pandas writes its index as a column, with one of these names or with none.
        index = re.compile(r"Unnamed: \d+|__index_level_\d+__")
        self.names = ["" if index.fullmatch(name) else _unescaped(name) for name in self.names]

    def holds_lists(self, place: int) -> bool:
        return self._types[place].endswith("]")

    def holds_text(self, place: int) -> bool:
        """By its first rows. A cell that is no number takes long to read as one."""
        top = self._rows.limit(HEADER_WITHIN, self._skipped)
        cell = f"TRY_CAST(replace(#{place + 1}::VARCHAR, ',', '.') AS DOUBLE)"
        return (
            self._types[place] == "VARCHAR" and not top.aggregate(f"count({cell})").fetchall()[0][0]
        )

    def numbers(self, places: list[int]) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Each column, with NaN for whatever is no number, and whether each row holds anything."""
        named = max(place for place, name in enumerate(self.names) if name) + 1
        filled = [*map(self._is_filled, range(len(self.names)))]
        tests = (" OR ".join(["false", *each]) for each in (filled[:named], filled[named:]))
        *columns, used, overfull = self._fetch([*map(self._number, places), *tests])
        if overfull.any():
            raise InputError(
                f"Row {overfull.argmax() + 1:,} under the header has more cells than that has "
                "names. If a cell holds the separator, as a decimal comma may, put it in quotes."
            )
        return dict(zip(places, columns, strict=True)), used

    def words(self, places: list[int]) -> dict[int, Words]:
        if not places:
            return {}
        run = self._connection.execute
        texts = (f"{self._text(place)} AS c{place}" for place in places)
        self._rows.project(", ".join(texts)).create("texts")
        found = {}
        for place in places:
            run(f"CREATE TYPE words AS ENUM (SELECT DISTINCT c{place} FROM texts ORDER BY 1)")
            listed = self._connection.sql("SELECT unnest(enum_range(NULL::words))")
            columns = listed.project(f"#1 AS word, {self._parsed('#1', '#1')} AS n").fetchnumpy()
            codes = run(f"SELECT enum_code(c{place}::words) AS code FROM texts").fetchnumpy()
            spellings = [*map(_unescaped, columns["word"])]
            found[place] = Words(spellings, columns["n"], codes["code"][self._skipped :])
            run("DROP TYPE words")
        run("DROP TABLE texts")
        return found

    def lists(self, place: int) -> np.ndarray:
        """A column whose cells are lists, as [rows, entries]. A short list ends in NaN."""
        longest = self._rows.aggregate(f"max(len(#{place + 1}))").fetchall()[0][0] or 1
        entries = (f"TRY_CAST(#{place + 1}[{entry + 1}] AS DOUBLE)" for entry in range(longest))
        return np.stack(self._fetch([f"coalesce({entry}, 'NaN')" for entry in entries]), -1)

    def text_at(self, place: int, row: int) -> str:
        return self._rows.project(self._text(place)).limit(1, row + self._skipped).fetchall()[0][0]

    def _fetch(self, expressions: list[str]) -> list[np.ndarray]:
        named = (f"{expression} AS c{number}" for number, expression in enumerate(expressions))
        columns = self._rows.project(", ".join(named)).fetchnumpy()
        return [np.asarray(column)[self._skipped :] for column in columns.values()]

    def _text(self, place: int) -> str:
        cell = f"#{place + 1}"
        if self._types[place] in ("FLOAT", "DOUBLE"):
            cell = f"nullif({cell}, 'NaN')"
        return f"coalesce(trim({cell}::VARCHAR, {_BLANKS}), '')"

    def _is_filled(self, place: int) -> str:
        # Trimming is slow, and what begins with a visible sign needs none.
        plain = f"#{place + 1} BETWEEN '!' AND '~'" if self._types[place] == "VARCHAR" else "false"
        return f"CASE WHEN {plain} THEN true ELSE {self._text(place)} <> '' END"

    def _number(self, place: int) -> str:
        if _NUMBER_TYPES.fullmatch(self._types[place]):
            return f"coalesce(#{place + 1}::DOUBLE, 'NaN')"
        return self._parsed(f"#{place + 1}::VARCHAR", self._text(place))

    def _parsed(self, cell: str, text: str) -> str:
        if self._comma:  # A point is then no part of a number: it may set thousands apart.
            cell, text = (f"translate({each}, ',.', '.x')" for each in (cell, text))
        truth = f"CASE lower({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        quick, careful = (f"TRY_CAST({each} AS DOUBLE)" for each in (cell, text))
        # Only a CASE keeps DuckDB from trimming every cell.
        return (
            f"CASE WHEN {quick} NOTNULL THEN {quick} ELSE coalesce({careful}, {truth}, 'NaN') END"
        )

    def _find_header(self, known_name: str) -> None:
        top = self._rows.limit(HEADER_WITHIN).fetchall() or [()]
        rows = [[(cell or "").strip() for cell in row] for row in top]
        named = (row for row in rows if folded(known_name) in map(folded, row))
        self.names = next(named, max(rows, key=lambda row: sum(map(bool, row))))
        self._skipped = rows.index(self.names) + 1


def _in_memory(connection: Any, table: Any) -> Any:
    if hasattr(table, "iloc"):
        return connection.from_df(table)
    if hasattr(table, "__arrow_c_stream__"):
        return connection.from_arrow(table)
    raise InputError(
        f'A log is a CSV or Parquet file, a DataFrame or "minari:ID", not {name_of(table)}. '
        "dqnx.Dataset(...) takes arrays."
    )


def _literal(path: Path) -> str:
    """DuckDB would take a name for a pattern, or for an address."""
    return glob.escape(str(path.resolve()))


def escaped(text: str) -> str:
    """A spreadsheet runs a cell that begins with one of these signs, unless a ' comes first."""
    return f"'{text}" if re.match(r"'*\s*[=+\-@]", text) else text


def _unescaped(text: str) -> str:
    return text[1:] if text[:1] == "'" and escaped(text[1:]) == text else text
