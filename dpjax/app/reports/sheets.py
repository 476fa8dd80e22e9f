"""The CSV files of one fit, and writing any table so that a spreadsheet opens it as it is."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas

from dpjax.app.tables import cells
from dpjax.growth.fit import GrowthFit
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.overview import kept_proportions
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


def proportions(fit: MixtureFit) -> pandas.DataFrame:
    """A line for each stratum and group: the rows that are in both, and the share's posterior."""
    band, names = kept_proportions(fit), pandas.Index(fit.stratum_names, dtype=object)
    cells = names.get_indexer(fit.strata) * band.mean.shape[1] + fit.partition()
    stratum, group = np.indices(band.mean.shape).reshape(2, -1)
    counts = np.bincount(cells, minlength=band.mean.size)
    shares = {name: part.ravel() for name, part in band._asdict().items()}
    return pandas.DataFrame({"stratum": names[stratum], "group": group, "rows": counts, **shares})
