"""Reading CSV, TSV, Parquet and xlsx files as people save them."""

import gzip
import io
import warnings
from pathlib import Path

import pandas

from dpjax.app.configs.config import Data
from dpjax.app.tables import cells, delimited, layout
from dpjax.app.tables.table import Table

MOST_BYTES = 4e9


def read_table(path: Path, data: Data) -> Table:
    """The table in a file, without its empty rows and any title above it."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        content = _unpack(path)
    except Exception as error:  # the libraries raise many kinds
        problem = "is damaged, or cannot be read as CSV, xlsx or Parquet"
        raise ValueError(f"{path.name} {problem}: {error!s:.200}") from error
    if isinstance(content, pandas.DataFrame):
        return Table.of_frame(content.reset_index(drop=not any(content.index.names)), path.name)
    notes: list[str] = []
    try:
        if isinstance(content, dict):
            grid, separator = _sheet(content, data.sheet), ""
        else:
            grid, separator = delimited.read(content, data, notes)
        text = grid if separator else grid.apply(cells.shown)
        quoted = isinstance(content, bytes) and 2 * content.count(b'\n"') > content.count(b"\n")
        names, rows = layout.locate(text, data.header, quoted, separator == " ", notes)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    kept = [j for j in grid if names.get(j) or (text[j][rows] != "").any()]
    labels = [names.get(j, "") if names else str(i + 1) for i, j in enumerate(kept)]
    body = grid.loc[rows, kept].set_axis(range(len(kept)), axis=1)
    return Table(path.name, labels, body, data.decimal, separator == ";", notes)


def _unpack(path: Path) -> bytes | pandas.DataFrame | dict[str, pandas.DataFrame]:
    """Text, a Parquet file's frame, or a workbook's sheets with each cell in its own type."""
    with path.open("rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek()[:2] == b"\x1f\x8b" else stored
        if file.seek(0, io.SEEK_END) > MOST_BYTES:
            raise ValueError(f"it holds more than the limit of {MOST_BYTES / 1e9:g} GB")
        file.seek(0)
        raw = file.read()
    if raw.startswith(b"PAR1\x15"):  # the signature, and the first byte of any Thrift header
        return pandas.read_parquet(io.BytesIO(raw))
    if not raw.startswith(b"PK\x03\x04"):
        return raw
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        return pandas.read_excel(io.BytesIO(raw), None, header=None, dtype=object, na_filter=False)


def _sheet(sheets: dict[str, pandas.DataFrame], name: str | None) -> pandas.DataFrame:
    """The sheet of this name, or the only one with numbers."""
    names = [n for n, grid in sheets.items() if grid.size and name in (None, n)]
    numeric = [n for n in names if any(map(cells.is_number, map(str, sheets[n].values[1:].flat)))]
    if len(chosen := numeric or names) != 1:
        raise ValueError(f"it has the sheets {list(sheets)}; pick one with rows by --sheet")
    return sheets[chosen[0]].fillna("#ERROR!").rename(lambda row: row + 1)  # errors come as NaN
