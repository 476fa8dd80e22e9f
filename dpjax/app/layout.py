"""Where a table lies in a file: its separator, its first row, and whether that is a header."""

import collections
import csv

import numpy as np
import pandas

from dpjax.app.cells import MISSING, is_number

NO_SEPARATOR = "\x1f"


def split(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each line. A space stands for any run of white space."""
    lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a field too long for one cell: this is not the separator
        return [[line] for line in lines]


def find_separator(lines: list[str], decimal: str | None, source: str) -> str:
    """The first separator that cuts most lines into the same number of cells."""
    body = lines[len(lines) // 3 :]
    for separator in "\t;|, ":
        rows = split(lines, separator)
        widths = collections.Counter(map(len, rows[-len(body) :]))
        width = max(widths, key=lambda w: (widths[w], w))
        if width == 1 or separator == decimal:
            continue
        if separator == " " and not any(map(is_number, rows[-1])):
            continue  # one column of text
        if separator == "," and all(_spaced_numbers(line) for line in lines[-3:]):
            continue  # decimal commas
        first = next(line for line, row in zip(lines, rows, strict=True) if len(row) == width)
        # Under a header of one cell, "1,5" or "1 500" may be one number.
        if len(rows[0]) < width and all(is_number(line.strip()) for line in [first, *body[1:]]):
            if separator == " " or len(widths) > 1:
                continue
            if decimal is None:
                raise ValueError(
                    f"{source}: {first!r} could be one number or two columns; set the "
                    'decimal mark with --decimal "," for one, or "." for two'
                )
        return separator
    return NO_SEPARATOR


def _spaced_numbers(line: str) -> bool:
    return ", " not in line and len(line.split()) > 1 and all(map(is_number, line.split()))


def find_start(head: pandas.DataFrame, header: bool | None, source: str) -> tuple[int, bool]:
    """Which of the first non-empty rows begins the table, and whether it is a header."""
    text, line_numbers = head.to_numpy(object), head.index.to_numpy()
    filled, number = text != "", np.vectorize(is_number, otypes=[bool])(text)
    words = ~number & ~np.isin(np.char.lower(text.astype(str)), MISSING)
    body = slice(len(text) // 3, None)
    used = filled[body].mean(0) > 0.5
    numeric = number[body].sum(0) >= np.maximum(words[body].sum(0), 1)
    width, corner, cells = used.sum(), used.argmax(), filled[:, used].sum(1)
    # A row is full if it lacks at most one cell; of two cells, only the first may be lacking.
    full = (cells >= max(width - 1, min(width, 2))) | (
        (cells == 1) & (width == 2) & ~filled[:, corner]
    )
    start = int(full.argmax())
    if not numeric.any():  # all text: a header is a row that does not come again
        recurs = any(cell in text[start + 1 :, j] for j, cell in enumerate(text[start]) if cell)
        return start, not recurs if header is None else header

    wordy = words[:, numeric].any(1)
    is_data = number[:, numeric].any(1) & ~wordy
    lead = np.flatnonzero((full & wordy)[: (is_data & full).argmax()])
    if not len(lead):
        counts_columns = width > 1 and list(text[start, used]) == list(map(str, range(width)))
        if header or (header is None and counts_columns and "." in "".join(text[body].flat)):
            return start, True
        is_title = wordy | (words.any(1) & ~full & ~is_data)
        return int((~is_title).argmax()), False

    def is_title_row(row: int) -> bool:
        """Of several full rows of text, those above an empty row or that read like prose."""
        first, last = text[row, corner], lead[-1]
        prose = " " in first and (width == 1 or words[row].sum() != words[last].sum())
        spaced = line_numbers[last] - line_numbers[row] > last - row
        return bool(row != last and (prose or spaced or first.startswith("#")))

    row = next(row for row in lead.tolist() if not is_title_row(row))
    if header is None and number[row, numeric].any():
        column = (words[row] & numeric).argmax()
        raise ValueError(
            f"{source}: row {line_numbers[row]}, column {column + 1} holds {text[row, column]!r} "
            "beside numbers; correct it, or pass --header if that row is the header"
        )
    return row, header is not False
