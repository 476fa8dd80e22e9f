"""What a cell holds: a typed number, a number in any common spelling, or no value."""

import contextlib
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas

TEXT = "string[pyarrow]"
ERRORS = r"#N/A|#[A-Z/0]+[!?]"  # a spreadsheet's
_MISSING = rf"(?i:|na|n/a|nan|null|none|<na>|--|[.?–—-]|{ERRORS})"
_GAP = "[ '’\u00a0\u2009\u202f]"
_SPELLINGS = {  # by decimal mark: with thousands separated, or without
    mark: rf"[+−-]?(?:[1-9]\d?\d?(?:(?:[{group}]\d\d\d)+|(?:{_GAP}\d\d\d)+)(?:[{mark}]\d*)?"
    rf"|(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+−-]?\d+)?)".replace(r"\d", "[0-9]")
    for mark, group in {".": ",", ",": "."}.items()
}
is_number = re.compile("|".join(_SPELLINGS.values())).fullmatch  #: under either decimal mark


def is_word(cell: str) -> bool:
    """Whether text is neither a number nor a sign that there is no value."""
    return not is_number(cell) and not re.fullmatch(_MISSING, cell)


def whole_number(cell: str) -> int | None:
    """The integer in a cell such as 7, 7.0 or 7E+00; None for 007 and others that say more."""
    cell = unicodedata.normalize("NFKC", cell)
    if not re.fullmatch(r"(0|[1-9]\d{0,14})([.,]00?)?|\d([.,]\d+)?[Ee]\+0\d", cell):
        return None
    return int(value) if (value := float(cell.replace(",", "."))).is_integer() else None


def shown(column: pandas.Series) -> pandas.Series:
    """Every cell as text, without the white space around it."""
    return column.astype(TEXT).fillna("").str.strip()


def is_missing(column: pandas.Series) -> np.ndarray:
    """Which cells say that there is no value."""
    return shown(column).str.fullmatch(_MISSING).to_numpy(bool)


def count_numbers(column: pandas.Series) -> tuple[int, int]:
    """How many cells are numbers, and how many different words the others hold."""
    if (rest := column[np.isnan(to_numbers(column, "."))]).empty:
        return len(column), 0
    rest = rest[np.isnan(to_numbers(rest, ","))]
    return len(column) - len(rest), shown(rest)[~is_missing(rest)].nunique()


def decimal_mark(column: pandas.Series) -> str | None:
    """The mark that a column shows. A stray 2,5 does not make thousands of many like 1.234."""
    point, comma = (abs(to_numbers(column, mark)) for mark in ".,")
    lead = np.isfinite(point).sum() - np.isfinite(comma).sum()
    thousands = point > comma if lead > 0 else comma > point
    return ("." if lead > 0 else ",") if 2 * abs(lead) > thousands.sum() else None


def to_numbers(column: pandas.Series, decimal: str) -> np.ndarray:
    """The cells as float64, with NaN for those that are not numbers. `decimal` is for text."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype != TEXT:
        typed = np.array([c if type(c) in (int, float, Decimal) else np.nan for c in column], float)
        return np.where(np.isnan(typed), to_numbers(shown(column), decimal), typed)
    with contextlib.suppress(ValueError):
        if decimal == ".":
            return column.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    plain = column.where(column.str.fullmatch(_SPELLINGS[decimal])).str.replace("−", "-")
    plain = plain.str.replace(f"[^0-9eE+{decimal}-]", "", regex=True).str.replace(",", ".")
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def as_text(value: object) -> object:
    """`value` in a form that a spreadsheet will not run as a formula."""
    risky = isinstance(value, str) and re.match(r"\s*[=+@-]", value) and not is_number(value)
    return f"'{value}" if risky else value
