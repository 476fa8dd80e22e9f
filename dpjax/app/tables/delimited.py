"""A text file's bytes as a grid of text cells."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest

import clevercsv
import pandas

from dpjax.app.configs.config import Data
from dpjax.app.tables.cells import TEXT, is_number

_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_ONE_COLUMN = "\x1f"
_DECIMAL_COMMA = re.compile(r'(?<!\S)-?\d+,\d+(?= )|(?<=[\d"] )-?\d+,\d+(?!\S)')  # among spaces


def read(raw: bytes, data: Data, notes: list[str]) -> tuple[pandas.DataFrame, str]:
    """The records by their line numbers, with NA for absent fields, and the separator."""
    text = re.sub("\r\n?", "\n", _decoded(raw, data.encoding, notes)).strip("\ufeff\x1a")
    if re.search(r'\\"(?![,;\t|\n]|"\w)', text):  # as R's write.table escapes a quote
        text = text.replace('\\"', '""')
    separator = _find_separator(text, data.decimal)
    records, pieces = _records(text, separator), []
    while batch := dict(islice(records, 10_000)):
        columns = dict(enumerate(zip_longest(*batch.values())))
        pieces.append(pandas.DataFrame(columns, index=list(batch), dtype=TEXT))
    return pandas.concat(pieces), separator


def _decoded(raw: bytes, given: str | None, notes: list[str]) -> str:
    """By a byte-order mark, the given encoding, or else as UTF-8 or Western European text."""
    marked = [name for name in _MARKED if raw.startswith("\ufeff".encode(name))]
    for name in marked[:1] or ([given] if given else ["utf-8", "windows-1252", "iso-8859-1"]):
        with contextlib.suppress(UnicodeError, LookupError):
            if "\0" not in (text := raw.decode(name)):
                if not given and "utf" not in name:
                    notes.append(f"Read as {name}; if names look wrong, set --encoding.")
                return text
    raise ValueError(f"it is not {given or 'plain'} text; set --encoding, or save it as CSV")


def _find_separator(text: str, decimal: str | None) -> str:
    """The separator of the first rows. Titles, comments and quoted text have no say."""
    lines = re.sub(" +", " ", re.sub('"[^"]*"', '"q"', text[:4_000_000])).split("\n")[:200]
    lines = [line.strip(" ") for line in lines if not re.match(r"\s*$|#[ #]|```", line)] or [""]
    body = lines[(len(lines) + 1) // 3 :]
    # Commas and spaces also occur inside cells, so they yield to a mark that is in as many lines.
    spread = {mark: sum(mark in line for line in lines) for mark in "\t;|, "}
    # Bars and semicolons may too, as in "A|B", so they yield to one that sets more numbers free.
    free = {mark: _in_numbers(body[:20], mark) for mark in spread}
    for mark in ";|":
        rivals = "\t;," if free[mark] else "\t;, "  # prose has numbers among spaces
        if any(spread[own] >= spread[mark] and free[own] > free[mark] for own in rivals):
            spread[mark] = 0
    marks = [mark for mark in "\t;|" if spread[mark] >= max(spread[","], len(body))]
    marks = marks or [mark for mark in spread if spread[mark] or mark == ","]
    sample = _DECIMAL_COMMA.sub("1.5", "\n".join(body)[:20_000])
    dialect = clevercsv.Detector().detect(re.sub(r"[^\s\w,;|.+-]", "", sample), delimiters=marks)
    mark = (dialect and dialect.delimiter) or _ONE_COLUMN
    # No dialect tells whether lines such as "New York", "1,5" or "1 500" are single cells.
    heading = next((line for line in reversed(lines) if not is_number(line)), "")
    if mark in heading or not all(map(is_number, body)):
        return mark if mark != " " or re.search(r'[\d"]', "".join(body)) else _ONE_COLUMN
    if mark == decimal or not all(mark in line for line in body):
        return _ONE_COLUMN
    if mark == "," and not decimal:
        raise ValueError(f"{body[0]!r} could be one number or two columns; set --decimal")
    repeats = len({line.split(mark)[0] for line in body}) < len(body)  # as row names would not
    return _ONE_COLUMN if mark == " " and heading and repeats else mark


def _in_numbers(lines: list[str], mark: str) -> int:
    """How many characters of these lines are in numbers, once they are split at `mark`."""
    cells = (cell.strip() for line in lines for cell in line.split(mark)[:100])
    return sum(len(cell) for cell in cells if is_number(cell))


def _records(text: str, separator: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each record, with the number of its first line."""
    lines = io.StringIO(text + "\n")
    unpadded = (" ".join(line.split()) + "\n" if separator == " " else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True)
    row, most_fields = 1, (20 * len(text) + 10**7) // (text.count("\n") + 1)
    try:
        for record in reader:
            if len(record) > most_fields:  # to which every other row would be padded
                raise ValueError(f"row {row} has {len(record):,} fields, far more than the others")
            # A quoted cell may have several lines, but not a row's separators, unless in prose.
            for cell in record if reader.line_num > row else ():
                parts = cell.replace("\n", separator).split(separator)
                prose = f"{separator} " in cell and not any(is_number(p.strip()) for p in parts)
                if "\n" in cell and cell.count(separator) >= len(record) - 1 and not prose:
                    raise csv.Error
            yield row, tuple(map(str.strip, record or [""]))
            row = reader.line_num + 1
    except csv.Error:
        raise ValueError(f'row {row} opens a quote (") and does not close it') from None
