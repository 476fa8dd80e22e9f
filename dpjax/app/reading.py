"""Reading CSV, TSV, Parquet and xlsx files as people save them."""

import io
import re
import zipfile
from pathlib import Path

import pandas

from dpjax.app import cells, layout
from dpjax.app.tables import Table

MOST_BYTES = 4e9
_HEAD = 200
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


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
    note = f"Read {path.name} from row {grid.index[0]}; what is above it was taken for a title."
    notes = [note] if start else []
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
            "pick one with rows by --sheet"
        )
    return sheets[names[0]].apply(cells.trimmed)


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
            dtype=cells.TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(2_000_000 // width, 1),
        )
        return pandas.concat([piece.apply(cells.trimmed) for piece in pieces]), separator
    except pandas.errors.ParserError as error:
        raise ValueError(f"{path.name} is not a regular table: {str(error).strip()}") from error
