"""What the text in a table's cells means: numbers in any common spelling, or missing values."""

import re
import unicodedata

import numpy as np
import pandas

MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", ".", "-", "--", "?", "<na>", "–", "—")

TEXT = "string[pyarrow]"

_POWER = r"(?:[eE][+-]?\d+)?"
_SPELLINGS = {
    ".": r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)" + _POWER,
    ",": r"[+-]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)" + _POWER,
}
_SPACED_THOUSANDS = "(\\d)[ '’\u00a0\u202f](\\d{3})"
_ANY_NUMBER = re.compile("|".join(_SPELLINGS.values()))


def trimmed(column: pandas.Series) -> pandas.Series:
    """A column as text, without the white space around each cell."""
    return column.astype(TEXT).fillna("").str.strip()


def is_number(cell: str) -> bool:
    """Whether one cell is a number under either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(re.sub(_SPACED_THOUSANDS, r"\1\2", cell.replace("−", "-"))))


def whole_number(cell: str) -> int | None:
    """The integer in a cell such as 7, 7.0 or 7E+00; None for 007 and others that say more."""
    cell = unicodedata.normalize("NFKC", cell)
    if not re.fullmatch(r"(0|[1-9]\d{0,14})([.,]00?)?|\d([.,]\d+)?[Ee]\+0\d", cell):
        return None
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() else None


def is_missing(column: pandas.Series) -> np.ndarray:
    """Which cells say that there is no value."""
    if column.dtype.kind in "iufb":
        return column.isna().to_numpy()
    return column.str.lower().isin(MISSING).to_numpy(bool)


def has_numbers(column: pandas.Series) -> bool:
    """Whether any cell is a number."""
    if column.dtype.kind in "iufb":
        return True
    return any(map(is_number, column[:20])) or bool(
        _tidy(column).str.fullmatch(_ANY_NUMBER.pattern).any()
    )


def decimal_mark(columns: list[pandas.Series], semicolons: bool) -> str | tuple[int, int]:
    """The columns' decimal mark, or the (column, row) of a cell that reads two ways."""
    votes, doubt = dict.fromkeys(_SPELLINGS, 0), None
    texts = [(j, column) for j, column in enumerate(columns) if column.dtype.kind not in "iufb"]
    if not semicolons and not any(
        column.str.contains(",", regex=False).any() for _, column in texts
    ):
        return "."
    for j, column in texts:
        column = _tidy(column)
        point, comma = (
            column.str.fullmatch(pattern).to_numpy(bool) for pattern in _SPELLINGS.values()
        )
        votes["."] += (point & ~comma).sum()
        votes[","] += (comma & ~point).sum()
        either = np.flatnonzero(point & comma & column.str.contains("[.,]").to_numpy(bool))
        doubt = doubt or ((j, int(either[0])) if len(either) else None)
    if doubt and not any(votes.values()):
        return doubt
    return "," if votes[","] > votes["."] else "."


def to_numbers(column: pandas.Series, decimal: str) -> np.ndarray:
    """The cells as float64, with NaN for those that are not numbers."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan)
    if decimal == ".":
        try:
            return column.astype("float64[pyarrow]").to_numpy(float)
        except ValueError:
            pass
    column = _tidy(column)
    plain = column.str.replace("," if decimal == "." else ".", "", regex=False)
    plain = plain.str.replace(",", ".", regex=False)
    valid = column.str.fullmatch(_SPELLINGS[decimal])
    return plain.where(valid, "nan").to_numpy(object).astype(float)


def _tidy(column: pandas.Series) -> pandas.Series:
    column = column.str.replace("−", "-", regex=False)
    for _ in range(2):  # matches cannot overlap, so one pass leaves every second separator
        column = column.str.replace(_SPACED_THOUSANDS, r"\1\2", regex=True)
    return column


def as_text(value: object) -> object:
    """`value` in a form that a spreadsheet will not run as a formula."""
    if (
        isinstance(value, str)
        and value.lstrip().startswith(("=", "+", "-", "@"))
        and not is_number(value)
    ):
        return "'" + value
    return value
