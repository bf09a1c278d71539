"""The checked values of a log's columns. What is broken or ambiguous is refused by its row."""

import re
from collections.abc import Callable

import numpy as np

from dqnx.errors import InputError
from dqnx.logs.cells import Cells
from dqnx.spaces.checks import MAX_REWARD, MAX_VALUE
from dqnx.spaces.reading import MOST_ONE_HOT
from dqnx.spaces.rows import folded

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "t"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "n", "f"), False)
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*|\d{1,2}:\d\d.*")
_FORMATTED = re.compile(r"[(+\-−–$€£¥'\s]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[%$€£¥)\s-]*")
_WITH_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_WITH_POINT = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")
EXACT_UP_TO = 2.0**53


class Values:
    """Of the rows that are not empty. `as_words` are the columns that hold categories, whatever
    they look like."""

    def __init__(self, cells: Cells, places: list[int], as_words: list[int], episode: int):
        self._cells, self._as_words = cells, as_words
        flat = [place for place in places if not cells.holds_lists(place)]
        texts = [place for place in flat if place in as_words or cells.holds_text(place)]
        numbers, filled = cells.numbers([place for place in flat if place not in texts])
        self.rows = np.flatnonzero(filled)
        if not len(self.rows):
            raise InputError("It has no rows under its header.")
        self._kept = slice(None) if filled.all() else self.rows
        numbers |= {place: cells.lists(place) for place in places if place not in flat}
        self._numbers = {place: numbers.pop(place)[self._kept] for place in list(numbers)}
        wordy = [
            place
            for place in flat
            if place in texts
            # An id with more digits than a float keeps would be merged with its neighbours.
            or not (abs(self._numbers[place]) < (EXACT_UP_TO if place == episode else np.inf)).all()
        ]
        self._words = {
            place: words._replace(codes=words.codes[self._kept])
            for place, words in cells.words(wordy).items()
        }

    def refusal(self, place: int, index: int, problem: str) -> InputError:
        """`index` counts the rows that are not empty."""
        row, name = int(self.rows[index]), self._cells.names[place]
        text = self._cells.text_at(place, row)
        cell = repr(text[:60]) if text else "an empty cell"
        return InputError(f"Row {row + 1:,} under the header has {cell} in {name!r}. {problem}")

    def refuse_any(self, place: int, flawed: np.ndarray, problem: str) -> None:
        if flawed.any():
            raise self.refusal(place, int(np.argwhere(flawed)[0, 0]), problem)

    def numbers(self, place: int, limit: float = MAX_VALUE, other_cure: str = "") -> np.ndarray:
        self._refuse_gaps(place)
        numbers = self._as_numbers(place)
        if (flawed := ~(abs(numbers) < limit)).any():
            index = int(np.argwhere(flawed)[0, 0])
            problem = _why_no_number(self._cells.text_at(place, int(self.rows[index])))
            if not np.isnan(numbers[index]).any():
                problem = "That is too large to learn from."
            raise self.refusal(place, index, problem + other_cure)
        return numbers

    def rewards(self, place: int) -> np.ndarray:
        return self.numbers(place, MAX_REWARD)

    def probabilities(self, place: int) -> np.ndarray:
        numbers = self.numbers(place)
        problem = "The chance that the logged action had must be above 0, and at most 1."
        self.refuse_any(place, (numbers <= 0) | (numbers > 1), problem)
        return numbers

    def flags(self, place: int) -> np.ndarray:
        problem = "It must be true or false, yes or no, or 1 or 0."
        if place not in self._words:
            numbers = self._numbers[place]
            self.refuse_any(place, (numbers != 0) & (numbers != 1), problem)
            return numbers == 1
        self.refuse_any(place, self._where(place, lambda word: folded(word) not in _FLAGS), problem)
        return self._where(place, lambda word: _FLAGS.get(folded(word), False))

    def ids(self, place: int) -> np.ndarray:
        self._refuse_gaps(place)
        return self._words[place].codes if place in self._words else self._numbers[place]

    def numbers_or_words(self, place: int) -> np.ndarray:
        """Words come as an array of objects, each in the commonest of its spellings."""
        if place not in self._words:
            return self.numbers(place)
        self._refuse_gaps(place)
        spellings, _, codes = self._words[place]
        if place not in self._as_words:
            leave_out = "Make it a number, such as the weekday, or leave it out with observation=."
            dates = self._where(place, lambda word: bool(_DATE.fullmatch(word)))
            self.refuse_any(place, dates, f"A date or a time never comes again. {leave_out}")
            numeric = self._where(place, lambda word: bool(_FORMATTED.fullmatch(word)))
            if numeric.any() or not np.isnan(self._as_numbers(place)).all():
                cure = " If the column holds categories, name it in categories= (--categories)."
                return self.numbers(place, other_cure=cure)
        counts = np.bincount(codes, minlength=len(spellings))
        commonest: dict[str, str] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            commonest.setdefault(folded(spellings[code]), spellings[code])
        if len(commonest) > MOST_ONE_HOT:
            raise InputError(
                f"The column {self._cells.names[place]!r} has {len(commonest):,} different words, "
                f"and categories can have {MOST_ONE_HOT:,}. Leave it out with observation=."
            )
        return np.array([commonest.get(folded(word)) for word in spellings], "O")[codes]

    def _as_numbers(self, place: int) -> np.ndarray:
        words = self._words.get(place)
        return self._numbers[place] if words is None else words.numbers[words.codes]

    def _where(self, place: int, test: Callable[[str], bool]) -> np.ndarray:
        spellings, _, codes = self._words[place]
        return np.array([*map(test, spellings)], bool)[codes]

    def _refuse_gaps(self, place: int) -> None:
        if place in self._words and "" in self._words[place].spellings:
            problem = "A value is missing: fill it in, or take its whole episode out."
            self.refuse_any(place, self._where(place, lambda word: not word), problem)


def _why_no_number(text: str) -> str:
    if _WITH_COMMA.fullmatch(text):
        return (
            'If that is a decimal comma, give decimal="," (--decimal ,). If it sets thousands '
            "apart, save the numbers without it."
        )
    if _WITH_POINT.fullmatch(text):
        return 'With decimal=",", a number has no point. Save all numbers in one way.'
    if _FORMATTED.fullmatch(text):
        return "Save plain numbers, with a plain minus and no units or marks between thousands."
    return "That is no number. Put one there, or take its whole episode out."
