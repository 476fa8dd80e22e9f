"""The CSV files of one fit, and writing any table so that a spreadsheet opens it as it is."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas

from dpjax.app.tables import cells
from dpjax.growth.fit import GrowthFit
from dpjax.results import files


def write_csv(table: pandas.DataFrame, path: Path) -> None:
    """Write a table in which no text can run as a formula."""
    safe = table.copy()
    for j, dtype in enumerate(table.dtypes):
        if dtype.kind not in "iufb":
            safe.isetitem(j, table.iloc[:, j].map(cells.as_text))
    text = safe.rename(columns=cells.as_text).to_csv(index=False, lineterminator="\n")
    # Spreadsheets need the byte-order mark to read anything but ASCII as UTF-8.
    files.write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def clusters(fit: Any, identifiers: dict[str, Any]) -> pandas.DataFrame:
    """Each row's or subject's group and certainty, beside the input's unused columns."""
    found = {"cluster": fit.partition(), "certainty": fit.certainty().round(4)}
    if isinstance(fit, GrowthFit):
        slopes = {f"slope_{k}": values for k, values in enumerate(fit.slopes().mean.T)}
        knots = {f"knot_{k}": values for k, values in enumerate(fit.knots().mean.T)}
        return pandas.DataFrame({"subject": fit.subjects, **found, **slopes, **knots})
    kept = {
        f"input_{name}" if name in (*found, "row") else name: values
        for name, values in identifiers.items()
    }
    return pandas.DataFrame({"row": np.arange(1, len(fit.data) + 1), **kept, **found})
