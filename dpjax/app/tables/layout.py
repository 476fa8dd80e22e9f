"""Where a table lies in a grid of text: its header, its rows, and which name is whose."""

import re

import numpy as np
from pandas import DataFrame, Index, Series

from dpjax.app.tables.cells import TEXT, is_number, is_word, to_numbers
from dpjax.app.tables.table import listed

_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_numbers, _words = (np.vectorize(test, otypes=[bool]) for test in (is_number, is_word))


def locate(
    grid: DataFrame, header: bool | None, quoted: bool, spaced: bool, notes: list[str]
) -> tuple[dict[int, str], Index]:
    """The names, and the rows of data. Absent fields are NA.

    `quoted` rows start with a quote, and `spaced` ones were split at spaces.
    """
    fields, text = grid.count(axis=1), grid.fillna("")
    filled = (text != "").sum(axis=1)[lambda count: count > 0]
    first = text[0][filled.index]
    alone = first.str.match("#[^A-Z]|#.* |```") & (filled == 1)  # but not #N/A
    comment = alone | first.str.match("#[ #]|#$|sep=")
    if (rows := first.index[~comment]).empty:
        raise ValueError("it is empty")
    top, names, numeric = _start(grid.loc[rows[:200]], header, quoted, spaced)
    if (rows := rows[rows > top if names else rows >= top]).empty:
        raise ValueError("it has a header but no rows")
    body, usual = text.loc[rows], fields[rows].mode().max()
    above = first.index[first.index < top].max()
    if not names and header is not False and comment.get(above):  # as np.savetxt marks a header
        line = "\t".join(grid.loc[above].dropna()).lstrip("# ")
        splits = line.split("\t"), re.split(r"[,;\s]+", line.strip())
        names = next((s for s in splits if len(s) == usual and any(map(is_word, s))), [])
        top = above if names else top
    if skipped := list(first.index.difference(rows).difference([top])):
        notes.append(f"Rows skipped as titles or comments: {listed(skipped)}.")
    if _TOTAL.fullmatch(label := next(filter(None, body.iloc[-1]))) and (first == label).sum() < 2:
        raise ValueError(f"row {rows[-1]} holds {label!r} and is not data; remove it")
    # A separator too many or too few moves numbers into other columns.
    width = len(names) or usual
    if np.count_nonzero(names) > fields[rows].max() or filled[rows].median() > width:
        raise ValueError(f"row {top} has {width} names for {usual} fields; name each column once")
    long = body.loc[(body.loc[:, width:] != "").any(axis=1), ~numeric | (grid.columns >= width)]
    if len(bad := long.index[_numbers(long).any(1)]):
        raise ValueError(f"row {bad[0]} has more numbers than the header has names")
    if len(bad := rows[fields[rows] <= np.flatnonzero(numeric).max(initial=0)]):
        raise ValueError(f"row {bad[0]} has too few fields; remove it, or write NA in the gaps")
    return dict(enumerate(names)), rows


def _start(
    head: DataFrame, header: bool | None, quoted: bool, spaced: bool
) -> tuple[int, list[str], np.ndarray]:
    """The first row of the table, its names if it is a header, and the columns of numbers."""
    text, fields = np.array(head.fillna(""), object), np.array(head.count(axis=1))
    short = np.flatnonzero(fields != fields[-1]).max(initial=0)
    if fields[short] == fields[-1] - 1 and _has_row_names(text[short:, : fields[-1]], quoted):
        text[short], fields[short] = ["", *text[short, :-1]], fields[-1]
    below, number, word = slice((len(text) + 1) // 3, None), _numbers(text), _words(text)
    used = (text[below] != "").mean(0) > 0.5
    numeric = number[below].sum(0) >= np.maximum(word[below].sum(0), 1)
    has_number, has_word = (number & numeric).any(1), (word & numeric).any(1)
    # A header may lack one name, or those of the first columns. A title starts at the left.
    filled = text[:, used] != ""
    full = filled.sum(1) >= max(used.sum() - 1, min(used.sum(), 2))
    full |= (filled[:, -1:] & ~filled[:, :1]).any(1)
    is_title = ~full & ((word.any(1) & ~has_number) | np.roll(has_word & full, -1))
    row = int(np.argmin(has_word | is_title))
    named = _are_labels(text[row:, numeric & number[row]], corner=text[row, 0])
    if not numeric.any():  # all text: a header is a row that does not come again
        named = not any(cell in text[row + 1 :, j] for j, cell in enumerate(text[row]) if cell)
    elif above := [r for r in range(row) if full[r]]:
        # The header is the first of these, but for titles: set apart, of another width, or prose.
        blanks = head.index - np.arange(len(text))
        misfit = (fields > np.median(fields)) | ~filled[:, 1:].all(1)
        prose = [used.sum() == 1 and " " in cell for cell in text[:, 0]]
        if spaced and text[above[0], 0][:1].isupper() and _are_names(text[above[-1], used]):
            prose = [r < above[-1] for r in range(len(text))]  # spaces cut a title into cells too
        best = min(above, key=lambda r: (-blanks[r], has_number[r], misfit[r], prose[r]))
        apart = misfit[best] or blanks[row] > blanks[best]
        if not apart or (named is False and header is not False):
            row, named = best, None if has_number[best] else True
    cells = list(text[row, : fields[row]])
    if header is None and named is None:
        question = f"row {head.index[row]} ({listed(cells)}) may be a header or data"
        raise ValueError(f"{question}; correct it, or pass --header or --no-header")
    return head.index[row], cells if (named if header is None else header) else [], numeric & used


@np.errstate(all="ignore")
def _are_labels(text: np.ndarray, corner: str) -> bool | None:
    """Whether a first row of numbers names its columns, as years do; None if it may."""
    if not text[1:].size:
        return False
    x = to_numbers(Series(text.ravel(), dtype=TEXT).str.replace(",", "."), ".")
    x, whole = x.reshape(text.shape), np.vectorize(str.isdecimal)(text)
    top, low, high = x[0], np.fmin.reduce(x[1:]), np.fmax.reduce(x[1:])
    unlike = (whole[0] & ~whole[1:].any(0)) | (top < 2 * low - high) | (top > 2 * high - low)
    counts = whole[0].all() and (np.diff(top) == 1).all() and (top[0] == 0 or len(top) > 2)
    years = whole[0].all() and len(top) > 1 and (np.diff([1800, *top, 2200]) > 0).all()
    if counts and top[0] == 0 and (not corner or (len(top) > 1 and unlike.all())):
        return True  # the default labels of pandas
    return None if counts or years or (len(x) > 5 and unlike.mean() > 0.5) else False


def _are_names(cells: np.ndarray) -> bool:
    """Whether a row of words could name the columns: they all differ, and start with letters."""
    return len(set(cells)) == len(cells) and all(cell[:1].isalpha() for cell in cells)


def _has_row_names(text: np.ndarray, quoted: bool) -> bool:
    """Whether the rows below a header that lacks one name begin with their own, as R's do."""
    first, second, last = text[1:, [0, 1, -1]].T
    under_a_title = _numbers(text[-1]).any() and not _numbers(text[1]).any()
    if under_a_title or len(set(first)) < len(first) or not any(last):
        return False
    if quoted or not all(map(str.isdecimal, first)):
        return quoted or (all(map(is_word, first)) and is_number(last[0]) is not None)
    are_ids = text[0, 0].lower().endswith("id") and "." in "".join(second)
    return all(np.diff(first.astype(float)) > 0) and not are_ids
