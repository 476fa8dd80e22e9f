"""Users' strata: their names, and which one each row is in."""

from typing import Any, NamedTuple, Self

import numpy as np

from dpjax.core import checks
from dpjax.core.wording import option

MOST_STRATA = 1_000_000


class Stratification(NamedTuple):
    """Row i is in the stratum `names[codes[i]]`."""

    codes: np.ndarray
    names: tuple[Any, ...]  #: numbers or text: sorted, or in the order of a pandas Categorical
    column: str | None = None  #: the name of the column that they came from

    @classmethod
    def of(cls, strata: Any, num_rows: int) -> Self:
        """From a name for each row."""
        import pandas

        values = _vector(strata, num_rows)
        if (gaps := _is_missing(values)).any():
            raise ValueError(
                f"{option('strata')} is missing in row {gaps.argmax()} (rows count from 0); leave "
                "such rows out, or give them a stratum of their own"
            )
        codes, names = pandas.factorize(values, sort=True)
        checks.count("the number of strata", len(names), 1, MOST_STRATA)
        column = getattr(strata, "name", None)
        return cls(codes, tuple(map(_plain, names)), None if column is None else str(column))

    @property
    def sizes(self) -> np.ndarray:
        """The rows in each stratum."""
        return np.bincount(self.codes)

    def explained(self, points: np.ndarray) -> float:
        """The largest share of a column's variance that lies between strata, less two errors."""
        (n, d), count = points.shape, len(self.names)
        if n < count + 2 or not d:
            return 0.0
        means = np.stack([np.bincount(self.codes, column) / self.sizes for column in points.T], 1)
        within = np.square(points - means[self.codes]).sum(0) / (n - count)
        error = np.sqrt(2 * (count - 1) / (n - count) / (n + 1))
        return float(1 - (within / points.var(0, ddof=1)).min() - 2 * error)

    def codes_for(self, strata: Any, num_rows: int) -> np.ndarray:
        """Those of new rows, from one name or one for each. None is a new stratum: the last + 1."""
        import pandas

        values = _vector([strata] * num_rows if np.ndim(strata) == 0 else strata, num_rows)
        codes, names = pandas.factorize(values.mask(_is_missing(values)))
        known = {name: code for code, name in enumerate(self.names)}
        if unknown := [name for name in map(_plain, names) if name not in known]:
            some = ", ".join(map(repr, self.names[:5])) + ", ..." * (len(self.names) > 5)
            raise ValueError(
                f"the fit has no stratum {unknown[0]!r}, only {some}; give None for a new stratum"
            )
        return np.array([*(known[_plain(name)] for name in names), len(known)])[codes]


def taken_from(data: Any, strata: Any) -> tuple[Any, Any]:
    """The data without any column that holds the strata, and the strata."""
    columns = list(getattr(data, "columns", ()))
    if isinstance(strata, str):
        if strata not in columns:
            has = f"its columns are {columns!r:.200}" if columns else "they have no column names"
            raise ValueError(f"{option('strata')} names no column of the data: {strata!r}; {has}")
        held, strata = [strata], data[strata]
    else:  # as data, such a column would make a group of each stratum
        held = [] if strata is None else [name for name in columns if _same(data[name], strata)]
    if not held:
        return data, strata
    strata = strata if getattr(strata, "name", None) in held else data[held[0]]
    return data[[name for name in columns if name not in held]], strata


def _same(column: Any, strata: Any) -> bool:
    import pandas

    if np.shape(column) != np.shape(strata):
        return False
    first, second = (pandas.Series(np.asarray(own, object)) for own in (column, strata))
    return bool(first.equals(second))


def _vector(strata: Any, num_rows: int) -> Any:
    import pandas

    if np.shape(strata) not in ((num_rows,), (num_rows, 1)):
        raise ValueError(
            f"{option('strata')} must have one entry for each of the {num_rows:,} rows; got shape "
            f"{np.shape(strata)}"
        )
    if not isinstance(strata, (list, pandas.Series, pandas.Categorical)) or np.ndim(strata) > 1:
        strata = np.ravel(strata)
    return pandas.Series(strata)


def _is_missing(values: Any) -> np.ndarray:
    return np.asarray(values.isna() | values.isin([""]))


def _plain(name: Any) -> Any:
    """As JSON holds it."""
    name = name.item() if isinstance(name, (np.number, np.bool_)) else name
    return name if type(name) in (int, float, bool) else str(name)
