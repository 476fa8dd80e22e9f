"""Reading CSV, TSV, Parquet and xlsx files as people save them."""

import dataclasses
import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas

from dpjax.app import cells, layout

MOST_BYTES = 4e9
_HEAD = 200
_TEXT = "string[pyarrow]"
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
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
            j: c if c.dtype.kind in "iufb" else _text(c) for j, (_, c) in enumerate(frame.items())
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
                f"Not used, being empty, text, ids or row numbers: "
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
                    f"{self._cell(columns[own[0]], own[1])}, where the mark "
                    f"could be a decimal mark "
                    'or separate thousands; set the decimal mark with --decimal "." or ","'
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

    def text(self, column: int, missing: np.ndarray | bool = False) -> np.ndarray:
        """A column as text. A cell may be empty, and is then None, only where `missing`."""
        values = _text(self.body[column])
        absent = values.isin(("", "NA", "#N/A", "NaN")).to_numpy(bool)
        if len(bad := np.flatnonzero(absent & ~np.asarray(missing))):
            raise ValueError(f"{self._cell(column, bad[0])}, where a value is needed")
        words = np.array(values.to_numpy(object))
        words[absent] = None
        return words

    def _cell(self, column: int, row: int) -> str:
        value = _text(self.body[column].iloc[[row]]).iloc[0]
        what = f"holds {value!r:.60}" if value else "is empty"
        return f"{self.source}: row {self.body.index[row]}, column {self.name(column)!r} {what}"


def read_table(
    path: Path, *, header: bool | None = None, decimal: str | None = None, sheet: str | None = None
) -> Table:
    """The table in a file, without its empty rows and any title above it."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path.name} is larger than the limit of {MOST_BYTES / 1e9:g} GB")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        frame = pandas.read_parquet(path)
        return Table.of_frame(frame.reset_index(drop=not any(frame.index.names)), path.name)
    if magic in (b"\xd0\xcf\x11\xe0", b"\x1f\x8b\x08\x00", b"\x1f\x8b\x08\x08"):
        raise ValueError(f"{path.name} is compressed or an old .xls file; save it as CSV or xlsx")
    grid, separator = (
        (_sheet(path, sheet), "") if magic == b"PK\x03\x04" else _delimited(path, decimal)
    )
    grid.index += 1
    filled = (grid != "").to_numpy(bool)
    comment = grid[0].str.match(r"#(?:$|[^A-Z])|#.* ").to_numpy(bool) & (filled.sum(1) == 1)
    keep = filled.any(1) & ~comment
    if not keep.any():
        raise ValueError(f"{path.name} is empty")
    start, has_header = layout.find_start(grid[keep][:_HEAD], header, path.name)
    grid = grid[keep][start:]
    grid = grid.loc[:, (grid != "").any()]
    grid.columns = range(grid.shape[1])
    names = grid.iloc[0].tolist() if has_header else [str(j + 1) for j in grid.columns]
    if len(grid) <= has_header:
        raise ValueError(f"{path.name} has a header but no rows")
    if _TOTAL.fullmatch(label := grid.iloc[-1, 0]) and (grid[0] == label).sum() == 1:
        raise ValueError(
            f"{path.name}: row {grid.index[-1]} holds {label!r} and is not data; remove it"
        )
    if has_header and separator and not names[-1]:
        names = _align(names, grid[1:], path.name)
    notes = [
        f"Read {path.name} from row {grid.index[0]}; what is above it was taken for a title."
    ] * (start > 0)
    return Table(path.name, names, grid[int(has_header) :], decimal, separator == ";", notes)


def _align(names: list[str], body: pandas.DataFrame, source: str) -> list[str]:
    """The names of a header that is shorter than some row. R leaves out that of its row numbers."""
    last = body[len(names) - 1]
    if body[0].tolist() == list(map(str, range(1, len(body) + 1))) and (last != "").all():
        return ["", *names[:-1]]
    if len(extra := last[last.map(cells.is_number)]):
        raise ValueError(
            f"{source}: row {extra.index[0]} has more numbers than the header has names"
        )
    return names


def _text(column: pandas.Series) -> pandas.Series:
    return column.astype(_TEXT).fillna("").str.strip()


def _sheet(path: Path, sheet: str | None) -> pandas.DataFrame:
    try:
        sheets = pandas.read_excel(
            path,
            sheet_name=None,
            header=None,
            dtype=object,
            engine="openpyxl",
            keep_default_na=False,
        )
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise ValueError(f"{path.name} cannot be read as an xlsx workbook") from error
    names = [
        name for name, grid in sheets.items() if (len(grid) > 1 if sheet is None else name == sheet)
    ]
    if len(names) > 1 and sheet is None:
        names = [
            name
            for name in names
            if any(map(cells.is_number, map(str, sheets[name].to_numpy().flat)))
        ] or names
    if len(names) != 1:
        raise ValueError(
            f"{path.name} has the sheets {', '.join(map(repr, sheets))}; "
            f"pick one with rows by --sheet"
        )
    return sheets[names[0]].apply(_text)


def _delimited(path: Path, decimal: str | None) -> tuple[pandas.DataFrame, str]:
    """All cells as text, and the separator."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    text = re.sub("\r\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
    if not text.strip() or "\0" in text:
        raise ValueError(f"{path.name} is empty, or is not a text table")
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = "\n" + text[declared.end() :] if declared else text
    lines = [line for line in text[:4_000_000].split("\n", 2 * _HEAD)[: 2 * _HEAD] if line.strip()]
    separator = declared[1] if declared else layout.find_separator(lines, decimal, path.name)
    width = max(map(len, layout.split(lines, separator)))
    try:
        pieces = pandas.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width + 1),
            dtype=_TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(2_000_000 // width, 1),
        )
        return pandas.concat([piece.apply(_text) for piece in pieces]), separator
    except pandas.errors.ParserError as error:
        raise ValueError(f"{path.name} is not a regular table: {str(error).strip()}") from error
