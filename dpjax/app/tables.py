"""A table of cells, whose columns are found by name and read as numbers or text."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas

from dpjax.app import cells

_ABSENT = r"|NA|NaN|#N/A|#[A-Z/0]+[!?]"  # the last are a spreadsheet's errors
_COUNTER_NAMES = ("", "id", "index", "row", "rownames", "no", "#", "unnamed: 0")


@dataclasses.dataclass
class Table:
    """The cells below the header. `body`'s index holds the row numbers that the user sees."""

    source: str
    names: list[str]
    body: pandas.DataFrame
    decimal: str | None = None
    semicolons: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of_frame(cls, frame: pandas.DataFrame, source: str) -> "Table":
        """A table whose columns already have types."""
        body = {
            j: c if c.dtype.kind in "iufb" else cells.trimmed(c)
            for j, (_, c) in enumerate(frame.items())
        }
        return cls(
            source,
            list(map(str, frame.columns)),
            pandas.DataFrame(body).set_axis(range(1, len(frame) + 1)),
        )

    def find(self, wanted: str | int) -> int:
        """A column by name, in any letter case, or by its position from 1."""
        word = str(wanted).strip()
        for fold in (str, lambda name: re.sub(r"[\s_-]+", " ", name.casefold())):
            found = [j for j, name in enumerate(self.names) if fold(name) == fold(word)]
            if len(found) > 1:
                raise ValueError(
                    f"{self.source} has several columns named {word!r}; give a position"
                )
            if found and isinstance(wanted, str):
                return found[0]
        if word.isdecimal() and 1 <= int(word) <= len(self.names):
            return int(word) - 1
        listed = ", ".join(map(repr, self.names[:30]))
        raise ValueError(
            f"{self.source} has no column {word!r}. "
            f"It has {listed}, or positions 1 to {len(self.names)}"
        )

    def find_all(self, wanted: Sequence[str | int]) -> list[int]:
        """Several columns. An entry that is no column's name may list several, with commas."""
        lists = [[w] if isinstance(w, int) or w in self.names else w.split(",") for w in wanted]
        return [self.find(word) for words in lists for word in words]

    def name(self, column: int) -> str:
        """A column's name, or its position if it has none."""
        return self.names[column] or str(column + 1)

    def measurements(self, text_too: bool = False) -> list[int]:
        """The columns to use by default: not those that are all text, empty or row numbers."""
        used: list[int] = []
        left: list[int] = []
        for j, name in enumerate(self.names):
            column = self.body[j]
            usable = (text_too or cells.has_numbers(column)) and not cells.is_missing(column).all()
            if usable and len(self.names) > 1 and name.casefold() in _COUNTER_NAMES:
                counts = (np.diff(cells.to_numbers(column, ".")) == 1).all()
                usable = not counts and name.casefold() != "id" and bool(name or j)
            (used if usable else left).append(j)
        if not used:
            raise ValueError(f"{self.source} has no column of numbers")
        if left:
            self.notes.append(
                "Not used, being empty, text, ids or row numbers: "
                f"{', '.join(map(self.name, left))}."
            )
        return used

    def numbers(self, columns: Sequence[int], missing: np.ndarray | bool = False) -> np.ndarray:
        """(rows, columns) floats. A cell may be missing, and is then NaN, only where `missing`."""
        chosen = [self.body[j] for j in columns]
        decimal = self.decimal or cells.decimal_mark(
            [self.body[j] for j in self.body], self.semicolons
        )
        if not isinstance(decimal, str):
            own = cells.decimal_mark(chosen, self.semicolons)
            if not isinstance(own, str):
                raise ValueError(
                    f"{self._cell(columns[own[0]], own[1])}, where the mark could be a decimal "
                    'mark or separate thousands; set the decimal mark with --decimal "." or ","'
                )
            decimal = own
        values = np.column_stack([cells.to_numbers(column, decimal) for column in chosen])
        bad = ~np.isfinite(values)
        if np.any(missing):
            bad &= ~(
                np.column_stack([cells.is_missing(c) for c in chosen])
                & np.reshape(missing, (-1, 1))
            )
        if bad.any():
            row, j = np.argwhere(bad)[0]
            raise ValueError(f"{self._cell(columns[j], row)}, where a number is needed")
        return values

    def text(
        self, column: int, missing: np.ndarray | bool = False, absent: str = _ABSENT
    ) -> np.ndarray:
        """A column as text. A cell may match `absent`, and is then None, only where `missing`."""
        values = cells.trimmed(self.body[column])
        lacking = values.str.fullmatch(f"(?:{absent})").to_numpy(bool)
        if len(bad := np.flatnonzero(lacking & ~np.asarray(missing))):
            raise ValueError(f"{self._cell(column, bad[0])}, where a value is needed")
        words = np.array(values.to_numpy(object))
        words[lacking] = None
        return words

    def ids(self, column: int, missing: np.ndarray) -> np.ndarray:
        """A column of ids: integers if every row that is not `missing` has one, and else text."""
        words = self.text(column, missing, f"{_ABSENT}|[Nn]/[Aa]")
        numbers = {word: cells.whole_number(word or "") for word in set(words)}
        if any(numbers[word] is None for word in set(words[~missing])):
            return words
        return np.array([numbers[word] for word in words], object)

    def _cell(self, column: int, row: int) -> str:
        value = cells.trimmed(self.body[column].iloc[[row]]).iloc[0]
        what = f"holds {value!r:.60}" if value else "is empty"
        return f"{self.source}: row {self.body.index[row]}, column {self.name(column)!r} {what}"
