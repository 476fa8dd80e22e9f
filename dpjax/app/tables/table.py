"""A table of cells, whose columns are found by name and read as numbers or text."""

import dataclasses
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas

from dpjax.app.tables import cells

_ABSENT = f"|NA|NaN|{cells.ERRORS}"
_ROW = "subj|subject|patient|participant|sample|specimen|child|person|animal|record|row|obs|case"
_ID = rf"(.* )?(id|uuid)( \d+)?|({_ROW}) ?(id|no|nr|number|names?)|subject|unnamed 0.*"
_NUMBERED = rf"|id .*|{_ROW}|(.* )?(no|nr|number)|index|idx|(level|unnamed) \d+"


@dataclasses.dataclass
class Table:
    """The cells below the header, typed if the file types them, by the rows that the user sees."""

    source: str
    names: list[str]
    body: pandas.DataFrame
    decimal: str | None = None
    semicolons: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of_frame(cls, frame: pandas.DataFrame, source: str) -> "Table":
        """A table whose columns already have types."""
        body = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(range(1, len(frame) + 1))
        return cls(source, list(map(str, frame.columns)), body)

    def find(self, wanted: str | int) -> int:
        """A column by name, in any letter case, or by its position from 1."""
        word = str(wanted).strip()
        for fold in (str, _folded):
            found = [j for j, name in enumerate(self.names) if fold(name) == fold(word)]
            if len(found) > 1:
                raise ValueError(f"{self.source} has several columns {word!r}; give a position")
            if found and isinstance(wanted, str):
                return found[0]
        if word.isdecimal() and 1 <= int(word) <= len(self.names):
            return int(word) - 1
        choices = f"{listed(map(repr, self.names))}, or positions 1 to {len(self.names)}"
        raise ValueError(f"{self.source} has no column {word!r}. It has {choices}")

    def find_all(self, wanted: Sequence[str | int], after: Sequence[int] = ()) -> list[int]:
        """Different columns. An entry that is no column's name may list several, with commas."""
        lists = [[w] if isinstance(w, int) or w in self.names else w.split(",") for w in wanted]
        found = [*after, *(self.find(word) for words in lists for word in words)]
        if not found or len(set(found)) < len(found):
            raise ValueError(f"name each column once; got {list(map(self.name, found))}")
        return found

    def name(self, column: int) -> str:
        """A column's name, or its position if it has none."""
        return self.names[column] or str(column + 1)

    def is_id(self, column: int) -> bool:
        """Whether a column names or counts the rows, rather than measuring them."""
        name, values = self.names[column], self.body[column]
        words = _folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        if re.fullmatch(_ID, words) or name == "...1" or not any(self.names[: column + 1]):
            return True
        if any(cells.whole_number(str(cell)) is None for cell in values.iloc[:20]):
            return False
        numbers = cells.to_numbers(values, ".")
        rises, gaps = (np.diff(numbers) > 0).all(), np.diff(np.sort(numbers))
        if re.fullmatch(_NUMBERED, words) or (name in ("X", "X.1") and "Y" not in self.names):
            return bool(rises or (column == 0 and gaps.all()))
        return len(numbers) > 9 and bool((gaps == 1).all() or (rises and name == "1"))

    def is_text(self, column: int) -> bool:
        """Whether a column holds words, rather than numbers and perhaps a stray word."""
        numbers, words = cells.count_numbers(self.body[column])
        return bool(words) and numbers <= words

    def measurements(
        self, text_too: bool = False, or_text: bool = False, aside: Sequence[int] = ()
    ) -> list[int]:
        """The columns to use by default: those of numbers, but for ids and counters.

        With `or_text`, a table that has none gives its columns of text. Those `aside` have
        another use.
        """
        body = self.body.drop(columns=list(aside))
        kinds = ((j, cells.count_numbers(column)) for j, column in body.items())
        usable = [j for j, (numbers, words) in kinds if numbers > words or (text_too and words)]
        used = [j for j in usable if body.shape[1] == 1 or not self.is_id(j)]
        unused = listed(self.names[j] or f"column {j + 1}" for j in body.drop(columns=used))
        if not used and or_text:
            return self.measurements(text_too=True, aside=aside)
        if not used:
            raise ValueError(f"{self.source} has no column of numbers, only text or ids: {unused}")
        if unused:
            self.notes.append(f"Not used, being empty, text, ids or row numbers: {unused}.")
        return used

    def numbers(self, columns: Sequence[int], missing: np.ndarray | bool = False) -> np.ndarray:
        """(rows, columns) floats. A cell may be missing, and is then NaN, only where `missing`."""
        marks = {j: self.decimal or cells.decimal_mark(c) for j, c in self.body.items()}
        full = (j for j, c in self.body.items() if 2 * cells.count_numbers(c)[0] > len(c))
        shown = {mark for j in full if (mark := marks[j])}
        values = [cells.to_numbers(self.body[j], marks[j] or self._mark(j, shown)) for j in columns]
        for j, bad in zip(columns, ~np.isfinite(values), strict=True):
            if bad.any() and (bad := bad & ~(cells.is_missing(self.body[j]) & missing)).any():
                raise ValueError(f"{self._cell(j, bad.argmax())}, where a number is needed")
        return np.column_stack(values)

    def text(self, j: int, missing: np.ndarray | bool = False, absent: str = _ABSENT) -> np.ndarray:
        """A column as text. A cell may match `absent`, and is then None, only where `missing`."""
        values = cells.shown(self.body[j])
        lacking = values.str.fullmatch(f"(?:{absent})").to_numpy(bool)
        if (bad := lacking & ~np.asarray(missing)).any():
            raise ValueError(f"{self._cell(j, bad.argmax())}, where a value is needed")
        return values.mask(lacking).to_numpy(object, na_value=None)

    def ids(self, column: int, missing: np.ndarray) -> np.ndarray:
        """A column of ids: integers if every row that is not `missing` has one, and else text."""
        words = self.text(column, missing, f"{_ABSENT}|[Nn]/[Aa]")
        numbers = {word: cells.whole_number(word or "") for word in set(words)}
        are_text = any(numbers[word] is None for word in set(words[~missing]))
        return words if are_text else np.array([numbers[word] for word in words], object)

    def _mark(self, column: int, shown: set[str]) -> str:
        """The decimal mark of a column that shows none, given those that full columns show."""
        point, comma = (abs(cells.to_numbers(self.body[column], mark)) for mark in ".,")
        doubt = (point > comma) | (point < comma)
        if doubt.any() and len(shown) != 1 and (shown or self.semicolons or (point > comma).any()):
            cell = self._cell(column, doubt.argmax())
            raise ValueError(f"{cell}, where a decimal mark may mean thousands; set --decimal")
        return max(shown, default=".")

    def _cell(self, column: int, row: np.intp) -> str:
        value = cells.shown(self.body[column].iloc[[row]]).iloc[0]
        what = f"holds {value!r:.60}" if value else "is empty"
        return f"{self.source}: row {self.body.index[row]}, column {self.name(column)!r} {what}"


def listed(items: Iterable[object]) -> str:
    """The first few items, for a message."""
    return textwrap.shorten(", ".join(map(str, items)), 400, placeholder=" and more")


def _folded(name: str) -> str:
    return re.sub(r"[\s_.:#-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
